"""C functions from cffi and from Numba."""

import ctypes.util

import cffi
import numba
import numpy as np
import pytest

from tracejit import ShapeDtypeStruct, jit, vmap
from tracejit.extend import foreign_call


def test_cffi():
    ffi = cffi.FFI()
    ffi.cdef("double frexp(double, int *); int printf(char *, ...); double cabs(double _Complex);")
    library = ffi.dlopen(ctypes.util.find_library("m"))
    x, out = np.array([12.0, 0.3]), ShapeDtypeStruct((), np.int32)
    split = vmap(lambda x: foreign_call(library.frexp, x, out))
    for function in (split, jit(split)):
        np.testing.assert_array_equal(function(x), np.frexp(x))
    with pytest.raises(TypeError, match=r"int32 \*, but got uint32"):
        foreign_call(library.frexp, 1.0, ShapeDtypeStruct((), np.uint32))
    with pytest.raises(TypeError, match="fixed number of parameters"):
        foreign_call(library.printf, x)
    with pytest.raises(TypeError, match="neither a real number"):
        foreign_call(library.cabs, 1j)
    assert foreign_call(ffi.callback("unsigned char(_Bool, short)", lambda a, b: a - b), True, -200) == 201


def test_numba():
    @numba.cfunc("int64(CPointer(float32), int64, CPointer(float32))")
    def positives(x, n, out):
        count = 0
        for i in range(n):
            if x[i] > 0:
                out[count] = x[i]
                count += 1
        return count

    select = lambda x: foreign_call(positives, x, x.size, ShapeDtypeStruct(x.shape, x.dtype))
    for function in (select, jit(select)):
        count, kept = function(np.float32([1, -2, 3]))
        assert count == 2 and kept.tolist() == [1, 3, 0]
    with pytest.raises(TypeError, match=r"foreign_call\(positives\).*float32 \*, but got float64"):
        select(np.ones(3))
