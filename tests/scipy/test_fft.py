import itertools

import numpy as np
import pytest
import scipy.fft

from tests.numpy.tables import assert_same, complex_normal, normal
from tracejit.scipy import fft


@pytest.mark.parametrize("type", [1, 2, 3, 4])
def test_cosine_transforms_are_scipys(type):
    x, z = normal(4, 3), complex_normal(2, 4, 3, dtype=np.complex64)
    for name, norm in itertools.product(("dct", "idct"), (None, "ortho", "forward")):
        for function, args in ((name, (x, type, 5, 0, norm)), (name + "n", (z, type, (2, 6), None, norm))):
            assert_same(getattr(fft, function)(*args), getattr(scipy.fft, function)(*args), roundings=64)


def test_errors():
    with pytest.raises(ValueError, match="at least 2"):
        fft.dct(np.ones(1), 1)
    with pytest.raises(ValueError, match="each of the axes"):
        fft.dctn(np.ones((2, 2)), s=(2,), axes=(0, 1))
