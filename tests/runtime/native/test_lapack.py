import ctypes
import subprocess
import sys

import numpy as np
import pytest
from scipy.linalg import cython_lapack

import tracejit.numpy as tnp
from tracejit import jit
from tracejit.runtime.native.lapack import routine_address

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


@pytest.mark.parametrize("integer", ["int64_t", "long", "__pyx_t_5numpy_int64_t"])
def test_64_bit_integers_are_refused(integer, monkeypatch):
    """After the first case, the machine code may come from a cache."""
    signature = f"void (char *, {integer} *, double *, {integer} *, {integer} *)".encode()
    capsule = new_capsule(routine_address("dpotrf"), signature, None)
    monkeypatch.setitem(cython_lapack.__pyx_capi__, "dpotrf", capsule)
    routine_address.cache_clear()
    with pytest.raises(RuntimeError, match=r"dpotrf takes .* 64-bit integers"):
        jit(lambda a: tnp.linalg.cholesky(a))(np.eye(23))
    np.testing.assert_array_equal(tnp.linalg.cholesky(np.eye(23)), np.eye(23))


def test_an_address_is_found_without_importing_scipy_linalg_or_spoiling_it():
    program = """
import sys
from tracejit.runtime.native.lapack import routine_address
assert routine_address("dpotrf") and routine_address("dgemm") and "scipy.linalg" not in sys.modules
import scipy.linalg
assert "dpotrf" in scipy.linalg.cython_lapack.__pyx_capi__ and scipy.linalg.cholesky([[4.0]]) == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)
