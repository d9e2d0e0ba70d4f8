"""C functions come from the C library, or are made here from LLVM IR or from Python."""

import ctypes
import gc
import threading
import weakref
from ctypes import CFUNCTYPE, POINTER, c_bool, c_double, c_float, c_int, c_int8, c_size_t, c_uint16, c_void_p

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, export, grad, jit, lax, vmap
from tracejit.execution.backends import compilation, cpu
from tracejit.extend import InOut, foreign_call
from tracejit.runtime import cache
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import host

modes = pytest.mark.parametrize("mode", [lambda f: f, jit], ids=["eager", "jit"])
X = np.linspace(0.5, 4, 12)


def from_libc(name, returns, *parameters):
    function = ctypes.CDLL(None)[name]
    function.restype, function.argtypes = returns, parameters
    return function


cbrt = from_libc("cbrt", c_double, c_double)
frexpf = from_libc("frexpf", c_float, c_float, POINTER(c_int))
memmove = from_libc("memmove", None, c_void_p, c_void_p, c_size_t)


@modes
def test_scalars_go_by_value_and_results_follow_the_returned_one(mode):
    fraction, exponent = mode(lambda x: foreign_call(frexpf, x, ShapeDtypeStruct((), np.int32)))(
        np.float32(12)
    )
    assert (fraction.dtype, fraction, exponent.dtype, exponent) == (np.float32, 0.75, np.int32, 4)
    assert mode(lambda: foreign_call(cbrt, 0.1))() == cbrt(0.1)


@modes
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.bool_])
def test_arrays_go_in_c_order_and_what_is_not_written_is_zero(mode, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    y = mode(lambda x: foreign_call(memmove, ShapeDtypeStruct((7,), dtype), x.T, x.nbytes))(tnp.asarray(x))
    np.testing.assert_array_equal(y, np.array([*x.T.flat, 0], dtype), strict=True)


@modes
def test_in_out_changes_a_copy(mode):
    x = tnp.asarray(X)
    y, same = mode(lambda x: (foreign_call(memmove, InOut(x), -x, 16), x + 0))(x)
    assert y.tolist() == [*-X[:2], *X[2:]] and same.tolist() == x.tolist() == X.tolist()


@modes
def test_narrow_integers_are_extended(mode):
    text = """define zeroext i1 @f(i8 signext %a, i16 zeroext %b, i1 zeroext %c, ptr %out) {
      %x = sext i8 %a to i32
      %y = zext i16 %b to i32
      %sum = add i32 %x, %y
      store i32 %sum, ptr %out
      ret i1 %c
    }"""
    library = llvm_jit.Library([llvm_jit.object_code(text, host())], ["f"])
    f = CFUNCTYPE(c_bool, c_int8, c_uint16, c_bool, POINTER(c_int))(library["f"])
    call = mode(lambda a, b: foreign_call(f, -a, ~b, a > 0, ShapeDtypeStruct((), np.int32)))
    assert [x.item() for x in call(np.int8(3), np.uint16(1))] == [True, 65531]


@modes
def test_in_loops_and_batches(mode):
    root = lambda x: foreign_call(cbrt, x)

    def f(x):
        settled = vmap(lambda x: lax.while_loop(lambda x: x > 1.1, root, x))(x)
        return vmap(vmap(root))(x.reshape(3, 4)).ravel(), lax.map(root, x), settled

    expected = X
    while (expected > 1.1).any():
        expected = np.where(expected > 1.1, np.cbrt(expected), expected)
    np.testing.assert_allclose(mode(f)(X), [np.cbrt(X), np.cbrt(X), expected], rtol=1e-14)


def test_compiled_code_calls_no_python():
    mlir = tracejit.explain(lambda x: foreign_call(cbrt, x), np.float64(8)).mlir
    assert "llvm.call @foreign_0(" in mlir and str(ctypes.cast(cbrt, c_void_p).value) not in mlir


def test_every_call_is_made_on_the_callers_thread():
    threads = set()
    f = CFUNCTYPE(c_double, c_double)(lambda x: threads.add(threading.get_ident()) or x)
    y = jit(vmap(lambda x: tnp.sin(foreign_call(f, x.sum()) * x).sum()))(np.ones((64, 4096)))
    np.testing.assert_allclose(y, 4096 * np.sin(4096.0))
    assert threads == {threading.get_ident()}


def test_a_derivative_must_be_given():
    root = lambda x: foreign_call(cbrt, x)
    with pytest.raises(TypeError, match=r"foreign_call\(cbrt\).*custom_jvp"):
        grad(root)(8.0)
    smooth = tracejit.custom_jvp(root)
    smooth.defjvps(lambda t, y, x: t * y / (3 * x))
    np.testing.assert_allclose(jit(vmap(grad(smooth)))(X), np.cbrt(X) / (3 * X))


def test_code_keeps_its_function_alive():
    f = CFUNCTYPE(c_double, c_double)(lambda x: 2 * x)
    alive, holder = weakref.ref(f), [f]
    compiled = tracejit.make_ir(lambda x: foreign_call(holder.pop(), x))(X[0])
    executable = compilation.executable_for(compiled, cpu.BACKEND, ())
    del f, compiled
    tracejit.clear_caches()
    gc.collect()
    assert alive() is not None
    del executable
    gc.collect()
    assert alive() is None


def test_stored_code_is_linked_to_the_present_function(tmp_path, monkeypatch):
    written, counts = [], []
    monkeypatch.setattr(cache, "write", lambda *args, write=cache.write: written.append(write(*args)))
    pair = jit(lambda x: foreign_call(first, x) - 10 * foreign_call(second, x))
    with tracejit.config.override(cache_dir=tmp_path):
        for factor in (2, 3, 4):
            first, second = (CFUNCTYPE(c_double, c_double)(lambda x, k=k: k * x) for k in (factor, -1))
            assert pair(X[0]) == (factor + 10) * X[0]
            counts.append(len(written))
    assert counts == counts[:1] * 3 and written


def test_it_is_refused_on_a_gpu_and_in_files(tmp_path):
    root = lambda x: foreign_call(cbrt, x)
    with (
        tracejit.config.override(device="gpu-sim"),
        pytest.raises(NotImplementedError, match="only on the CPU"),
    ):
        jit(root)(X[0])
    for save in (export.save, export.save_c):
        with pytest.raises(ValueError, match=r"foreign_call\(cbrt\) calls an address in this process"):
            save(tmp_path / "root", root, X[0], **({"name": "root"} if save is export.save_c else {}))


OUT = ShapeDtypeStruct((), np.int32)


@pytest.mark.parametrize(
    ("function", "args", "message"),
    [
        (abs, (1,), "not a ctypes or cffi function pointer"),
        (ctypes.CDLL(None)["sin"], (1.0,), "Set its argtypes"),
        (CFUNCTYPE(c_int)(), (), "null pointer"),
        (ctypes.PYFUNCTYPE(c_int)(("Py_IsInitialized", ctypes.pythonapi)), (), "GIL"),
        (from_libc("malloc", c_void_p, c_size_t), (1,), "returns a pointer"),
        (from_libc("cbrtl", c_double, ctypes.c_longdouble), (1.0,), "neither a real number nor"),
        (from_libc("free", None, np.ctypeslib.ndpointer(flags="F")), (X,), "Fortran"),
        (from_libc("free", None, np.ctypeslib.ndpointer(np.float32)), (X,), r"float32 \*, but got float64"),
        (cbrt, (), r"expected 1 arguments for float64 \(float64\)"),
        (cbrt, (X,), "use vmap"),
        (cbrt, ("8",), "got a str"),
        (cbrt, (1j,), "got complex"),
        (cbrt, (OUT,), "must be passed by pointer"),
        (frexpf, (tnp.asarray(X)[0], OUT), "argument 0 is declared as float32, but got float64"),
        (frexpf, (1.0, ShapeDtypeStruct((), np.int16)), r"int32 \*, but got int16"),
        (memmove, (OUT, 1, 4), "dtype is open"),
        (memmove, (OUT, X, 4.0), "got float"),
        (memmove, (X, X, 4), "no result"),
    ],
)
def test_mistakes(function, args, message):
    with pytest.raises(TypeError, match=message):
        foreign_call(function, *args)


@modes
def test_an_integer_must_fit(mode):
    with pytest.raises(OverflowError):
        mode(lambda n: foreign_call(from_libc("abs", c_int, c_int), n))(2**31)
