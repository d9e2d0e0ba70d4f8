"""Indexing and `.at[]` against NumPy, on tables and on random indices."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import INTEGERS, agree, assert_same, every_way, normal, primitives, refuses, slopes
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing import interpreter
from tracejit.trace.tracing.tracer import Trace

ARRAYS = {
    "x": normal(3, 4),
    "v": np.arange(5.0),
    "i": np.array([-6, -1, 2, 5]),
    "k": np.array([1, 3, 1]),
    "e": normal(0, 2),
}
UPDATES = {
    "set": None,
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
}


def random_entry(rng, sizes):
    """One part of an index into axes of these sizes, and how many of them it uses."""
    size, kind = sizes[0], rng.integers(9)
    if kind == 0:
        return [None, None, True, False][rng.integers(4)], 0
    if kind == 1:
        used = min(rng.integers(1, 3), len(sizes))
        return rng.random(sizes[:used]) < 0.6, used
    if kind == 2 and size:
        return int(rng.integers(-size, size)), 1
    if kind in (3, 4) and size:
        shape = [(), (1,), (2,), (2,), (3, 1), (3, 2), (0,)][rng.integers(7)]
        return rng.integers(-size, size, shape).astype(["int8", "int32", "int64"][rng.integers(3)]), 1
    start, stop = (None if rng.random() < 0.6 else int(rng.integers(-5, 6)) for _ in range(2))
    return slice(start, stop, [None, None, 1, 2, -1, -2, 3][rng.integers(7)]), 1


def random_cases(seed, count):
    rng, cases = np.random.default_rng(seed), []
    while len(cases) < count:
        shape = tuple(
            int(n)
            for n in rng.choice([0, 1, 2, 3, 4, 5], rng.integers(5), p=[0.03, 0.12, 0.2, 0.25, 0.2, 0.2])
        )
        index, axis = [], 0
        while axis < len(shape) and rng.random() < 0.9:
            if rng.random() < 0.12 and not any(entry is ... for entry in index):
                entry, used = ..., int(rng.integers(len(shape) - axis + 1))
            else:
                entry, used = random_entry(rng, shape[axis:])
            index, axis = [*index, entry], axis + used
        x = rng.integers(-9, 9, shape).astype(np.float64)
        try:
            picked = x[tuple(index)]
        except IndexError:
            continue
        values = rng.integers(-3, 4, picked.shape[rng.integers(picked.ndim + 1) * rng.integers(2) :]).astype(
            np.float64
        )
        cases.append((x, tuple(index), values, list(UPDATES)[rng.integers(len(UPDATES))]))
    return cases


def updated(x, index, values, method):
    """The update, one element at a time in the order of the result."""
    places = np.arange(x.size).reshape(x.shape)[index]
    flat = x.flatten()
    for place, value in zip(np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel()):
        flat[place] = UPDATES[method](flat[place], value) if UPDATES[method] else value
    return flat.reshape(x.shape)


def is_positions(entry):
    return isinstance(entry, np.ndarray) and entry.dtype != bool


@pytest.mark.parametrize(("how", "count"), [("eager", 2000), ("traced", 1000), ("compiled", 100)])
def test_random_indices(how, count):
    cases = random_cases(count, count)

    def run(operands):
        results = []
        for (x, values, arrays), (_, index, _, method) in zip(operands, cases):
            given = iter(arrays)
            index = tuple(next(given) if is_positions(entry) else entry for entry in index)
            results.append((x[index], getattr(x.at[index], method)(values)))
        return results

    operands = [(tnp.asarray(x), values, list(filter(is_positions, index))) for x, index, values, _ in cases]
    results = (
        run(operands)
        if how == "eager"
        else tracejit.jit(run)(operands)
        if how == "compiled"
        else traced(run, operands)
    )
    for case, result in zip(cases, results):
        assert_same(
            result, (case[0][case[1]], updated(*case)), f"{case[0].shape} {case[1]} {case[3]}", roundings=0
        )


def traced(function, operands):
    """Trace with every operand abstract, and interpret the Program: much quicker than compiling."""
    leaves, structure = pytree.flatten(operands)
    leaves = [tnp.asarray(x) for x in leaves]
    with Trace("a test") as trace:
        results = function(pytree.unflatten(structure, [trace.add_input(x.type) for x in leaves]))
        outputs, layout = pytree.flatten(results)
        program, captured = trace.finish(outputs)
    return pytree.unflatten(layout, interpreter.evaluate(program, captured + leaves))


@every_way
def test_modes(compiled):
    table = """
        v.at[i].get(mode='clip') => v[[0, 4, 2, 4]]; v.at[i].get(mode='fill') => np.array([nan, 4, 2, nan])
        v.at[i].get(fill_value=7) => np.array([7.0, 4, 2, 7]); v.at[9].get(mode='clip') => v[4]
        v.at[2**70].get(mode='drop') => nan
        v.at[i].get(mode='fill', wrap_negative_indices=False) => np.array([nan, nan, 2, nan])
        k.at[i].get(mode='fill') => np.array([-2**63, 1, 1, -2**63]); (k > 1).at[5].get(mode='fill') => True
        x.at[::-2, i].get(mode='fill', fill_value=0) => x[::-2, [0, 3, 2, 0]] * [0, 1, 1, 0]
        x.at[i[:, None], k].get(mode='fill') => x[[0, 2, 2, 0]][:, k] * [[nan], [1], [1], [nan]]
        v.at[i].set(9, mode='drop') => np.array([0.0, 1, 9, 3, 9])
        v.at[i].add(1, mode='clip') => v + [1, 0, 1, 0, 2]; v.at[5].set(9, mode='drop') => v
        v.at[-9].set(9, mode='clip') => v + [9, 0, 0, 0, 0]; e.at[k].get(mode='fill') => np.full((3, 2), nan)
        e.at[k].set(1, mode='drop') => e; v[[2, 0]]; v[[]]; x[[k[0], 0], 1:]
        v.at[k].divide(2) => v / [1, 4, 1, 2, 1]; v.at[k].power(2) => v ** [1, 4, 1, 2, 1]
        k.at[0].divide(2) => k / [2, 1, 1]; v.at[k].apply(lambda y: y + 10) => v + [0, 20, 0, 10, 0]
        v.at[1:3].apply(np.negative) => v * [1, -1, -1, 1, 1]; k.at[0].set(2.0) => np.array([2, 3, 1])
        k.at[1].multiply(2.0) => np.array([1, 6, 1]); v.at[:2].set([7, 8]) => v + [7, 7, 0, 0, 0]
        v.at[v > 2].set(0) => v * (v <= 2); x.at[:, i > 0].add(1) => x + (i > 0)
        x.at[..., i > 0].apply(abs) => np.where(i > 0, abs(x), x); v[np.arange(5) > 2]
        x.at[0].set(x[None, 1]) => x[[1, 1, 2]]; v[np.zeros(2, int)]
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_every_index_dtype(compiled):
    arrays = {"v": np.arange(300.0)}
    rows = []
    for dtype in INTEGERS:
        limits = np.iinfo(dtype)
        arrays[dtype.name] = np.array([127, -1 if limits.min else 0, limits.max, limits.min], dtype)
        expected = [float(n % 300) if -300 <= n < 300 else np.nan for n in arrays[dtype.name].tolist()]
        rows += [f"v[{dtype}[:2]]", f"v.at[{dtype}].get(mode='fill') => np.array({expected})"]
    agree(rows, arrays, compiled)


@every_way
def test_a_bad_index_raises_with_its_line(compiled):
    wrap = tracejit.jit if compiled else lambda function: function
    x = tnp.zeros((2, 3))
    for function in (lambda i: x[:, i], lambda i: x.at[0, i].set(1), lambda i: (x[0, i], 0)[1]):
        for bad in (tnp.array([0, 3]), tnp.array(-4), tnp.array([2**64 - 1], np.uint64)):
            with pytest.raises(
                IndexError, match=rf"(?s)index {bad.ravel()[-1]} .* axis 1 with size 3.*mode=.*test_indexing"
            ):
                wrap(function)(bad)


def test_traced_masks_and_slices_are_refused():
    with pytest.raises(tracejit.errors.NonConcreteBooleanIndexError, match="where"):
        primitives(lambda x: x[x > 0], np.ones(3))
    with pytest.raises(tracejit.errors.NonConcreteBooleanIndexError):
        primitives(lambda x: x.at[x > 0].set(x[:2]), np.ones(3))
    with pytest.raises(IndexError, match="dynamic_slice"):
        primitives(lambda x, i: x[i : i + 2], np.ones(3), np.array(1))


def test_errors():
    table = """
        v[5] => IndexError index 5; v[-6] => IndexError; v[2**70] => IndexError
        x[0, 0, 0] => IndexError at most 2; e[0] => IndexError; x[..., ...] => IndexError one
        v[1.0] => TypeError; v[v] => TypeError astype; v['a'] => TypeError; v[::0] => ValueError step
        v[1.5:] => TypeError slice; v[i > 0] => IndexError mask; x[k[:2], k] => IndexError broadcast
        v.at[5].set(0) => IndexError; v.at[0].get(mode='wrap') => ValueError clip
        v.at[:2].set(v) => ValueError broadcast; e.at[k].get(mode='clip') => IndexError
        k.astype('int8').at[0].set(300) => OverflowError; x[[9], :0] => IndexError
        v.at[i > 0].set(0) => IndexError mask
    """
    refuses(table, ARRAYS)


def test_structure():
    x, i = np.ones((6, 6)), np.array(2)
    assert primitives(lambda x: x.at[1:-1, 1:-1].set(x[2:, 2:]), x) == ["slice", "scatter"]
    assert primitives(lambda x: x[1, ::-2], x) == ["slice", "reverse", "reshape"]
    assert primitives(lambda x: x.at[3].add(1), x) == ["scatter"]
    assert primitives(lambda x, i: x[i, 1:3], x, i) == [
        "check_index",
        "lt",
        "add",
        "select",
        "gather",
        "reshape",
    ]


@every_way
def test_gradients(compiled):
    def check(function, points, expected):
        np.testing.assert_array_equal(slopes(function, points, 1, compiled), expected)

    check(lambda x: x[[2, 0, 2]] * tnp.array([1, 10, 100]), [1, 2, 3], [10, 0, 101])
    check(lambda x: x.at[[1, 7]].get(mode="fill", fill_value=0), [1, 2, 3], [0, 1, 0])
    check(lambda x: tnp.zeros(2).at[[0, 0, 1]].set(x), [1, 2, 3], [0, 1, 1])
    check(lambda x: x.at[::2].multiply(x[1]), [1, 2, 3], [2, 5, 2])
    assert slopes(lambda x: x[x > 1] ** 2, [1, 2, 3]).tolist() == [0, 4, 6]
