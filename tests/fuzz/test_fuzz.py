"""The short run of the random-program test. `make fuzz` is the long one."""

import pytest

from tests.fuzz.checks import check


@pytest.mark.parametrize("seed", range(200))
def test_random_program(seed):
    check(seed)
