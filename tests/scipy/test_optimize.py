import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit.scipy.optimize import minimize


def test_each_way_of_ending():
    def fun(x, problem):
        valley = 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2
        barrier = (100 * x - tnp.log(x)).sum()  # the first trial step lands where it is NaN
        return tnp.where(problem == 0, valley, tnp.where(problem == 1, barrier, x.sum()))

    @tracejit.jit
    def run(x, problem, limit):
        return minimize(fun, x, (problem,), method="BFGS", tol=1e-9, options={"maxiter": limit})

    for start, problem, expected in (([-1.2, 1], 0, 1), ([0.5, 0.1], 1, 0.01)):
        result = run(np.array(start), problem, 100)
        assert result.success and result.status == 0 and result.nit < result.nfev < 80
        np.testing.assert_allclose(result.x, expected, 1e-8)
    assert run(np.zeros(2), 0, 3).status == 1
    assert run(-np.ones(2), 1, 100).status == 3
    assert run(np.zeros(2), 2, 100).status == 5


def test_errors():
    with pytest.raises(ValueError, match="BFGS"):
        minimize(tnp.sum, np.ones(2), method="CG")
    with pytest.raises(ValueError, match="vector"):
        minimize(tnp.sum, np.ones((2, 2)), method="BFGS")
    with pytest.raises(ValueError, match="gtol"):
        minimize(tnp.sum, np.ones(2), method="BFGS", options={"xtol": 1})
