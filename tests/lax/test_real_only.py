"""A function of real numbers refuses a complex one, and never drops its imaginary part."""

import pytest

from tracejit import lax


@pytest.mark.parametrize("function", [lax.lgamma, lax.digamma, lax.erf])
def test_complex_operands_are_refused(function):
    with pytest.raises(TypeError, match="real"):
        function(1 + 1j)
