import numpy as np
import scipy.linalg

import tracejit
from tests.numpy.linalg.matrices import adjoint, assert_close, check, operands, random
from tracejit.scipy import linalg


def test_against_scipy():
    table = """
    sl.hessenberg(a, calc_q=True); sl.schur(a, 'complex'); sl.polar(tall); sl.polar(wide, 'left')
    sl.qr_multiply(tall, b, 'left', True); sl.qr_multiply(wide, v); sl.expm_frechet(a / 9, p)
    sl.eigh_tridiagonal(v, v[1:], eigvals_only=True, select='i', select_range=(1, 2))
    """
    check(table, operands(4), "eager", sl=scipy.linalg)


def test_the_complex_schur_form_from_the_real_one():
    a = random(6, 6)
    real = scipy.linalg.schur(a)
    form, basis = map(np.asarray, linalg.rsf2csf(*real))
    assert real[0].diagonal(-1).any() and not np.tril(form, -1).any()
    assert_close((basis @ form @ adjoint(basis), basis @ adjoint(basis)), (a + 0j, np.eye(6) + 0j))
    assert_close(linalg.rsf2csf(a, a.T), scipy.linalg.rsf2csf(a, a.T))  # blocks that overlap


def test_polar_factors_have_derivatives_at_the_identity():
    change = random(3, 3)
    assert_close(
        tracejit.jvp(linalg.polar, (np.eye(3),), (change,))[1],
        ((change - change.T) / 2, (change + change.T) / 2),
    )
