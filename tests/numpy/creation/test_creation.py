"""Constructors, dtypes, and the promise that no result aliases a NumPy argument."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import DTYPES, agree, evaluate, every_way, lines, normal, refuses

ARRAYS = {"x": normal(2, 3), "v": normal(4), "n": np.arange(1, 4, dtype=np.int32), "s": normal(3, 3)}
CONSTRUCTORS = """
    np.zeros(3); np.ones((2, 0)); np.full((2, 3), 1.5); np.full(2, 7); np.full(2, True)
    np.empty(2) => np.zeros(2); np.zeros(2, float); np.ones(2, int); np.asarray(1.0); np.asarray(1)
    np.array([[1, 2.5]]); np.array([True, 2]); np.array([]); np.array(range(3)); np.array(1, ndmin=2)
    np.arange(5); np.arange(5, 0, -2); np.arange(3, 1); np.arange(0, 1, 0.1); np.arange(3.0)
    np.linspace(0, 1, 7); np.linspace(1, 2, 4, False, True); np.linspace(0, 1, 1); np.linspace(0, 1, 0)
    np.linspace(-3, 4, 6, dtype=int); np.logspace(0, 2, 5, base=2); np.geomspace(-1, -1000, 4)
    np.geomspace(1, 8, 3, endpoint=False); np.eye(3); np.eye(2, 4, 1); np.identity(2); np.tri(3, 4, -1)
    np.indices((2, 3)); np.indices((2, 3), sparse=True); np.mgrid[0:2, 1:4]; np.ogrid[0:1:3j, 0.0:2]
    np.mgrid[()]; np.eye(2, k=2**70); np.tri(2, 3, 2**70) => np.ones((2, 3))
    np.mgrid[:4]; np.tril_indices(3, -1); np.triu_indices(2, 1, 4); np.diag_indices(3)
    np.ix_([0, 1], [True, False])
"""


@every_way
def test_constructors(compiled):
    with tracejit.config.override(default_float="float64"):
        agree(CONSTRUCTORS, {}, compiled)


def test_constructors_give_strong_default_dtypes():
    for row, result in zip(
        lines(CONSTRUCTORS), evaluate([row.split(" => ")[0] for row in lines(CONSTRUCTORS)], {})
    ):
        for x in result if isinstance(result, list | tuple) else [result]:
            assert x.dtype in (np.float32, np.int64, bool) and not x.weak_type, row


@every_way
def test_from_arrays(compiled):
    table = """
        np.array([v[0], 1, v[1]]); np.array([[n, n]]); np.asarray(x, 'float16'); np.copy(x); x.astype(np.int8)
        np.zeros_like(n); np.ones_like(x, shape=2); np.full_like(n, 2.7); np.full((2, 4), v)
        np.empty_like(n) => n * 0; np.linspace(v, 2, 3, axis=-1); np.logspace(v[0], v, 3)
        np.meshgrid(v, n, v[:2]); np.float32(x); np.meshgrid(v, n, indexing='ij', sparse=True); np.diag(v)
        np.diag(n, -2); np.diag(x, 1); np.diag(x, -5); np.diagflat(x, 1); np.tril(x); np.triu(x[None], 1)
        np.tril(s, n[0]); np.trace(s, -1); np.vander(v, 3); np.diagonal(x[:, None] * v[:, None], 1, 2, 0)
        np.vander(v, increasing=True); np.diag_indices_from(s); np.tril_indices_from(x)
        np.triu_indices_from(x, 1); x.view('int64'); x.view('uint16'); n[:2].view('int64')
        (x > 0).view('int8'); np.frombuffer(b'ab', 'uint8'); np.arange(2**64 - 3, 2**64 - 1, dtype='uint64')
    """
    agree(table, ARRAYS, compiled)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype):
    kind = getattr(tnp, dtype.name)
    assert kind == dtype and dtype == kind and kind == dtype.type and np.dtype(kind) == dtype
    for x in (
        kind(1),
        tnp.ones((), kind),
        tnp.array([1], kind)[0],
        tnp.arange(2, dtype=kind)[1],
        tnp.eye(1, dtype=kind)[0, 0],
    ):
        assert x.dtype == dtype and x.item() == 1 and not x.weak_type
    assert tnp.issubdtype(kind, tnp.floating) == tnp.isdtype(kind, "real floating") == ("float" in dtype.name)
    assert tnp.issubdtype(dtype, tnp.integer) == tnp.isdtype(dtype, "integral") == ("int" in dtype.name)


def test_dtype_functions():
    assert (
        tnp.finfo(tnp.bfloat16).eps == 2**-7
        and tnp.finfo(float).bits == 32
        and tnp.iinfo(tnp.int8).min == -128
    )
    assert (
        tnp.promote_types(np.int64, np.float16) == np.float16
        and tnp.promote_types("uint8", "int8") == np.int16
    )
    assert tnp.result_type(np.int8, 1) == np.int8 and tnp.result_type(np.float16, float) == np.float16
    assert tnp.result_type(tnp.arange(2), float) == np.float32
    assert tracejit.dtypes.result_type(np.int8, 1.0, return_weak_type_flag=True) == (np.float64, True)
    assert tracejit.dtypes.canonicalize_dtype(float) == np.float32 and tnp.can_cast(np.int8, np.int16)
    assert tracejit.dtypes.issubdtype(tracejit.trace.dtypes.KEY, tracejit.dtypes.prng_key)
    assert not tracejit.dtypes.issubdtype(np.uint32, tracejit.dtypes.prng_key)
    assert tnp.broadcast_shapes((2, 1), 3, ()) == (2, 3) and tnp.zeros(1, tnp.float_).dtype == np.float32
    assert tnp.isscalar(1) and tnp.isscalar(tnp.ones(())) and not tnp.isscalar(tnp.ones(1))
    assert (tnp.shape([[1, 2]]), tnp.ndim(1), tnp.size(np.ones((2, 3)), 1)) == ((1, 2), 0, 3)
    assert tnp.asarray(np.float64(0.1)).dtype == tnp.asarray([np.float64(0.1), 2]).dtype == np.float64
    assert tnp.asarray([1e30, np.nan], np.int8).tolist() == [127, 0]


def test_errors():
    table = """
        np.zeros(-1) => ValueError negative; np.zeros(2.5) => TypeError integer
        np.zeros(2, 'U3') => TypeError; np.array([[1], [1, 2]]) => ValueError equal shapes
        np.array([v, x]) => ValueError equal shapes; np.array([300], 'int8') => OverflowError
        np.array([2**70]) => OverflowError; np.full(2, -1, 'uint8') => OverflowError
        np.array('a') => TypeError; np.array([None]) => TypeError; np.arange(0, 5, 0) => ValueError step
        np.arange(300, dtype='int8') => OverflowError; np.arange(v) => ValueError scalar
        np.full(3, v) => ValueError broadcast; np.zeros_like([1]) => TypeError asarray
        np.diag(x[None]) => ValueError; np.tril(v) => ValueError 2 axes
        np.asarray([1], copy=False) => ValueError copy; n.view('int64') => ValueError whole number
    """
    refuses(table, ARRAYS)


@pytest.mark.sweep
def test_no_result_aliases_a_numpy_argument():
    """Call every function in every simple way that it accepts, and look at the memory of the results."""
    floats, integers = np.ones((2, 2)), np.ones((2, 2), np.int64)
    extras = [(), (0,), (1,), ((),), ((2, 2),), (None, None), (floats,), (0, 1), ((0, 0), 1), (1, 0, 0)]
    called, passed_over = set(), ("gcd", "lcm", "from_dlpack")  # the last borrows by design
    for module in (tnp, tracejit.lax, tracejit.nn, tracejit.scipy.special):
        for name in module.__all__:
            function = getattr(module, name)
            if not getattr(function, "__module__", "").startswith("tracejit") or name in passed_over:
                continue
            for x in (floats, integers, floats > 0, np.ones(()), np.ones(1)):
                for args in [([x],), *((x, *extra) for extra in extras)]:
                    try:
                        results = function(*args)
                    except (
                        TypeError,
                        ValueError,
                        IndexError,
                        AttributeError,
                        NameError,
                        NotImplementedError,
                    ):
                        continue
                    for result in results if isinstance(results, list | tuple) else [results]:
                        if isinstance(result, tracejit.Array):
                            called.add(name)
                            assert not np.shares_memory(np.asarray(result), x), (name, args)
    assert len(called) > 280


def test_a_shape_may_be_any_iterable_of_integers():
    class Shape:
        def __iter__(self):
            return iter([2, 3])

    assert tnp.zeros(Shape()).shape == tnp.broadcast_to(1.0, Shape()).shape == (2, 3)
    assert tnp.arange(6).reshape(Shape()).shape == (2, 3)
    with pytest.raises(TypeError, match="expected an integer as a size, but got '23'"):
        tnp.zeros("23")
