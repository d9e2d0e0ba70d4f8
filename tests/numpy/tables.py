"""Running tables of expressions on tracejit, eagerly or in one compiled function, against an oracle."""

import warnings

import ml_dtypes
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp

every_way = pytest.mark.parametrize("compiled", [False, True, "gpu-sim"], ids=["eager", "jit", "gpu-sim"])

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
MODULES = {
    "np": tnp,
    "lax": tracejit.lax,
    "nn": tracejit.nn,
    "special": tracejit.scipy.special,
    "ops": tracejit.ops,
}
CONSTANTS = {"inf": np.inf, "nan": np.nan}


def normal(*shape, dtype=np.float64):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def complex_normal(*shape, dtype=np.complex128):
    parts = normal(2, *shape)
    return (parts[0] + 1j * parts[1]).astype(dtype)


def lines(text):
    """The expressions of a table, which has one or more to a line, separated by semicolons."""
    return [part.strip() for line in text.splitlines() for part in line.split(";") if part.strip()]


def evaluate(expressions, arrays, compiled=False):
    """In the expressions `np` is tracejit.numpy. The arrays are arguments, so nothing folds to a constant."""

    def run(operands):
        return [eval(text, {**MODULES, **CONSTANTS, **operands}) for text in expressions]

    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        return (tracejit.jit(run) if compiled else run)({name: tnp.asarray(x) for name, x in arrays.items()})


def oracle(expression, arrays, **modules):
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return eval(expression, {"np": np, **modules, **CONSTANTS, **arrays})


def assert_same(got, expected, label="", *, dtype=True, roundings=16):
    """Integers must be equal. Floats may differ by some roundings of values near 1 or their own size."""
    if isinstance(expected, list | tuple) and isinstance(got, list | tuple):
        assert len(got) == len(expected), label
        for one, other in zip(got, expected):
            assert_same(one, other, label, dtype=dtype, roundings=roundings)
        return
    assert isinstance(got, tracejit.Array), label
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, label
    assert not dtype or got.dtype == expected.dtype, f"{label}: {got.dtype}, not {expected.dtype}"
    if got.dtype.kind == "c":
        tolerance = roundings * float(np.finfo(got.dtype).eps)
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=label)
    elif got.dtype in FLOATS:
        tolerance = roundings * float(ml_dtypes.finfo(got.dtype).eps)
        np.testing.assert_allclose(
            got.astype(float), expected.astype(float), tolerance, tolerance, err_msg=label
        )
    else:
        np.testing.assert_array_equal(got, expected, err_msg=label)


def agree(table, arrays, compiled, *, dtype=True, roundings=16, **modules):
    """Check expressions against NumPy. `ours => theirs` gives the oracle an expression of its own."""
    rows = [row.split(" => ") for row in (lines(table) if isinstance(table, str) else table)]
    failures = []
    for row, got in zip(rows, evaluate([row[0] for row in rows], arrays, compiled)):
        try:
            assert_same(got, oracle(row[-1], arrays, **modules), row[0], dtype=dtype, roundings=roundings)
        except AssertionError as failure:
            failures.append(str(failure))
    assert not failures, "\n".join(failures)


def refuses(table, arrays):
    """Check rows of `expression => ErrorClass words`. Each error must also name the user's line."""
    for row in lines(table):
        expression, expected = row.split(" => ")
        kind, _, words = expected.partition(" ")
        with pytest.raises(Exception, match=words or None) as caught:
            evaluate([expression], arrays)
        assert kind in [base.__name__ for base in caught.type.__mro__], f"{expression}: {caught.value!r}"
        assert "\n  at <string>:1" in str(caught.value), f"{expression}: {caught.value!r}"


def ulps(got, exact):
    """The error of each result in units of its last place. Special values must match exactly."""
    got = np.asarray(got)
    with np.errstate(all="ignore"):
        rounded = np.asarray(exact).astype(got.dtype)
        error = np.abs(got.astype(exact.dtype) - exact) / np.spacing(np.abs(rounded)).astype(exact.dtype)
    same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.where(same, 0, np.where(np.isfinite(error), error, np.inf))


def primitives(function, *args):
    """The names of the equations that tracing a function records."""
    from tracejit.trace.rewriter import stage

    program = stage(lambda *operands: [function(*operands)], [tnp.asarray(x).type for x in args])
    return [equation.primitive.name for equation in program.equations]


def slopes(function, points, order=1, compiled=False):
    """A derivative of an element-wise function at each of some float64 points."""
    for _ in range(order):
        function = tracejit.grad(lambda x, inner=function: inner(x).sum())
    return np.asarray((tracejit.jit(function) if compiled else function)(tnp.asarray(points, np.float64)))
