"""`check_jvp` and `check_vjp`, of derivatives that are written in NumPy."""

import numpy as np
import pytest

from tracejit.test_util import check_jvp, check_vjp

X = np.array([0.5, 1.5])


def power(x, n):
    return np.asarray(x) ** n


def forward(error):
    return lambda args, tangents: (power(*args), error * 3 * power(args[0], 2) * tangents[0] + tangents[1])


def reverse(error):
    return lambda x, n: (power(x, n), lambda cotangent: (error * 3 * power(x, 2) * cotangent, 0))


@pytest.mark.parametrize(("check", "rule"), [(check_jvp, forward), (check_vjp, reverse)])
def test_only_the_right_derivative_passes(check, rule):
    check(power, rule(1), (X, 3))
    with pytest.raises(
        AssertionError, match=r"check_\w+\(power\), cubes: the \w+ derivative of the result is"
    ):
        check(power, rule(1.01), (X, 3), err_msg="cubes")
    with pytest.raises(AssertionError, match=r"holds float64\[1,2\], where float64\[2\] belongs"):
        check(power, rule(np.ones((1, 1))), (X, 3))
    with pytest.raises(TypeError, match="must return a pair"):
        check(power, lambda *args: X, (X, 3))
