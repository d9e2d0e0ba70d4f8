import numpy as np
import scipy.linalg

import tracejit
from tests.numpy.linalg.matrices import assert_close, operands, random
from tracejit.scipy import linalg


def test_sylvesters_equation_and_its_transpose():
    a, b, c = random(3, 3), random(2, 2), random(3, 2)
    x, pull = tracejit.vjp(lambda c: linalg.solve_sylvester(a, b, c), c)
    assert_close(
        (x, *pull(c)), (scipy.linalg.solve_sylvester(a, b, c), scipy.linalg.solve_sylvester(a.T, b.T, c))
    )


def test_square_roots_of_general_defective_and_singular_matrices():
    a, jordan = operands(3)["a"], np.eye(3, k=1)
    roots = np.asarray(linalg.sqrtm(np.stack([a, 4 * np.eye(3) + jordan, np.diag([0.0, 0, 4]), jordan])))
    assert_close(roots[0] @ roots[0], a + 0j)
    assert_close(roots[1], 2 * np.eye(3) + jordan / 4 - jordan @ jordan / 64 + 0j)
    assert_close(roots[2], np.diag([0j, 0, 2]))
    assert np.isnan(roots[3]).any()


def test_a_square_root_has_a_derivative_at_repeated_eigenvalues():
    change = random(2, 2)
    assert_close(tracejit.jvp(linalg.sqrtm, (4 * np.eye(2),), (change,))[1], change / 4 + 0j)


def test_funm_takes_repeated_eigenvalues_but_not_missing_eigenvectors():
    a = np.array([[1.0, 2, 6], [0, 2, 3], [0, 0, 1]])
    assert_close(linalg.funm(a, tracejit.numpy.exp), scipy.linalg.expm(a) + 0j)
    result, error = linalg.funm(np.eye(2) + np.eye(2, k=1), tracejit.numpy.exp, disp=False)
    assert np.isnan(result).all() and error == 1
