"""The cases of primitives that take parameters. Each function is (shape, dtype) -> Cases."""

import functools
import math

import numpy as np

import tracejit
from tests.primitives import oracles
from tests.primitives.oracles import rounded
from tests.primitives.rows import (
    BOOL,
    FLOAT64,
    FLOATS,
    INT32,
    INT64,
    KEY,
    LINE,
    NUMBERS,
    ORDERED,
    Case,
    Operand,
    between,
    eighths,
    factors,
    index,
)
from tracejit import lax
from tracejit.primitives import checks, elementwise, indexing, products, reductions, views
from tracejit.primitives.higher_order import callbacks
from tracejit.primitives.higher_order.composite import composite
from tracejit.runtime.host_functions import HostFunction
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE

DRAWS = {"set": between(-3, 3), "add": eighths, "mul": factors, "max": between(-3, 3), "min": between(-3, 3)}


def case(primitive, expected, operands, **params):
    return Case(functools.partial(primitive, **params), expected, operands, str(params))


def _ends(shape):
    """The first axis and the last."""
    return sorted({0, len(shape) - 1}) if shape else []


def _resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def _integers(low, high):
    return lambda rng, shape: rng.integers(low, high + 1, shape)


def select(shape, dtype):
    x = Operand(shape, dtype)
    yield case(elementwise.select, np.where, [Operand(shape, BOOL), x, x])


def convert(shape, dtype):
    for target in ORDERED if shape == LINE else (BOOL, INT32, FLOAT64):
        expected = functools.partial(oracles.converted, dtype=target)
        yield case(elementwise.convert, expected, [Operand(shape, dtype)], dtype=target)


def bitcast(shape, dtype):
    for target in (*NUMBERS, KEY):
        if target.itemsize == dtype.itemsize:
            expected = lambda x, target=target: np.frombuffer(x.tobytes(), target).reshape(x.shape)
            yield case(elementwise.bitcast, expected, [Operand(shape, dtype)], dtype=target)


def reshape(shape, dtype):
    for new in ((math.prod(shape),), (1, *shape[::-1])):
        yield case(views.reshape, lambda x, new=new: x.reshape(new), [Operand(shape, dtype)], shape=new)


def transpose(shape, dtype):
    axes = tuple(range(len(shape)))
    for order in dict.fromkeys([axes[::-1], axes[1:] + axes[:1], axes[-2::-1] + axes[-1:]]):
        expected = functools.partial(np.transpose, axes=order)
        yield case(views.transpose, expected, [Operand(shape, dtype)], permutation=order)


def broadcast(shape, dtype):
    axes, stretch = tuple(range(len(shape))), lambda x: np.broadcast_to(x, shape)
    yield case(views.broadcast, stretch, [Operand((), dtype)], shape=shape, axes=())
    for axis in _ends(shape):
        kept = axes[:axis] + axes[axis + 1 :]
        expected = lambda x, axis=axis: stretch(np.expand_dims(x, axis))
        operand = Operand(tuple(shape[n] for n in kept), dtype)
        yield case(views.broadcast, expected, [operand], shape=shape, axes=kept)
    if shape:
        yield case(views.broadcast, stretch, [Operand(_resized(shape, 0, 1), dtype)], shape=shape, axes=axes)


def _axis_sets(shape):
    every = tuple(range(len(shape)))
    return dict.fromkeys([every, every[:1], every[-1:], every[1::2]])


def reverse(shape, dtype):
    for axes in _axis_sets(shape):
        flip = tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(len(shape)))
        yield case(views.reverse, lambda x, flip=flip: x[*flip, ...], [Operand(shape, dtype)], axes=axes)


def static_slice(shape, dtype):
    starts = tuple(int(size > 1) for size in shape)
    stops = tuple(size - (size > 3) for size in shape)
    for steps in ((1,) * len(shape), tuple(2 + axis % 2 for axis in range(len(shape)))):

        def expected(x, steps=steps):
            for axis, bounds in enumerate(zip(starts, stops, steps)):
                x = x.take(np.arange(*bounds), axis)
            return x

        yield case(
            views.static_slice, expected, [Operand(shape, dtype)], starts=starts, stops=stops, steps=steps
        )


def pad(shape, dtype):
    for first, last in (((1, 0, 0), (2, 3, 0)), ((0, 2, 1), (1, 0, 2))):
        padding = tuple(last if n == len(shape) - 1 else (0, 0, 0) if n else first for n in range(len(shape)))
        expected = functools.partial(oracles.padded, padding=padding)
        yield case(views.pad, expected, [Operand(shape, dtype)], padding=padding)


def concatenate(shape, dtype):
    for axis in _ends(shape):
        parts = [Operand(_resized(shape, axis, size), dtype) for size in (3, 0, shape[axis])]
        yield case(views.concatenate, lambda *xs, axis=axis: np.concatenate(xs, axis), parts, axis=axis)


def iota(shape, dtype):
    for axis in _ends(shape):
        yield case(views.iota, lambda axis=axis: np.indices(shape, INT64)[axis], [], shape=shape, axis=axis)


def reduction(primitive, combine):
    def cases(shape, dtype):
        for axes in _axis_sets(shape):
            expected = rounded(functools.partial(oracles.reduced, combine, axes=axes))
            yield case(primitive, expected, [Operand(shape, dtype, DRAWS[combine])], axes=axes)

    return cases


def position(primitive, function):
    def cases(shape, dtype):
        for axis in _ends(shape):
            if shape[axis]:  # eighths tie often, and then the first must win
                expected = lambda x, axis=axis: function(x.astype(FLOAT64) if dtype in FLOATS else x, axis)
                yield case(primitive, expected, [Operand(shape, dtype, eighths)], axis=axis)

    return cases


def cumulative(shape, dtype):
    for number, combine in enumerate(oracles.UFUNCS):
        for axis in _ends(shape):
            params = {"axis": axis, "reverse": (number + axis) % 2 == 1}
            expected = rounded(functools.partial(oracles.running, combine, **params))
            operands = [Operand(shape, dtype, DRAWS[combine])]
            yield case(reductions.cumulative, expected, operands, combine=combine, **params)


def dot_general(shape, dtype):
    none, last = ((), ()), len(shape) - 1
    layouts = [((3,), none, none)]
    if shape:
        columns = min(2 * shape[0] + 3, 41)
        layouts += [
            ((shape[-1], columns), ((last,), (0,)), none),
            ((columns, shape[0]), ((0,), (1,)), none),
            ((shape[-1],), ((last,), (0,)), none),
        ]
    if len(shape) > 1:
        layouts += [
            ((shape[-1], 5, shape[0]), ((last,), (0,)), ((0,), (2,))),
            ((shape[-1], shape[0]), ((0, last), (1, 0)), none),
        ]
    if len(shape) > 2:
        layouts += [((shape[1], 2, shape[-1], shape[0]), ((last,), (2,)), ((1, 0), (0, 3)))]
    for other, contract, batch in layouts:
        expected = rounded(functools.partial(oracles.contracted, contract=contract, batch=batch))
        operands = [Operand(shape, dtype, eighths), Operand(other, dtype, eighths)]
        yield case(products.dot_general, expected, operands, contract=contract, batch=batch)


def _windows(shape):
    """(positions, axes, sizes): whole rows, single elements, overlapping strips, and one block."""
    if not shape:
        return []
    ends, last, count = tuple(_ends(shape)), len(shape) - 1, 2 * shape[0] + 1
    layouts = [
        ((min(count, 701),), (0,), (1,)),
        ((3, count), ends, (1,) * len(ends)),
        ((4,), (last,), (2,)),
        ((), ends, tuple(shape[axis] // 2 for axis in ends)),
        ((0,), (0,), (1,)),
    ]
    return [
        (positions, axes, sizes)
        for positions, axes, sizes in layouts
        if 0 in positions or all(size <= shape[axis] for axis, size in zip(axes, sizes))
    ]


def _starts(shape, positions, axes, sizes):
    """Most windows fit, some are just outside, and a few are as far outside as can be."""

    def draw(limit, rng, shape):
        bad = rng.choice([-1, limit + 1, -(2**63), 2**63 - 1, 2**32], shape)
        return np.where(rng.random(shape) < 0.15, bad, rng.integers(0, max(limit, 0) + 1, shape))

    return [index(positions, functools.partial(draw, shape[axis] - size)) for axis, size in zip(axes, sizes)]


def gather(shape, dtype):
    for positions, axes, sizes in _windows(shape):
        expected = lambda x, *starts, axes=axes, sizes=sizes: oracles.gathered(x, starts, axes, sizes)
        operands = [Operand(shape, dtype), *_starts(shape, positions, axes, sizes)]
        yield case(indexing.gather, expected, operands, axes=axes, sizes=sizes)


def scatter(shape, dtype):
    for positions, axes, sizes in _windows(shape):
        window = tuple(sizes[axes.index(axis)] if axis in axes else size for axis, size in enumerate(shape))
        starts = _starts(shape, positions, axes, sizes)
        for combine in ["set"] if dtype == KEY else DRAWS:

            def expected(x, updates, *starts, axes=axes, combine=combine):
                return oracles.scattered(x, updates, starts, axes, combine)

            unique, draw = not positions, DRAWS[combine]
            updates = Operand(positions + window, dtype, draw, has_derivative=unique or combine != "mul")
            operands = [Operand(shape, dtype, draw), updates, *starts]
            yield case(
                indexing.scatter, rounded(expected), operands, axes=axes, combine=combine, unique=unique
            )
    if shape and shape[0]:  # distinct rows, one of them out of range
        rows = index(shape[:1], lambda rng, shape: rng.permutation(shape[0]) + 1)
        for combine in ["set"] if dtype == KEY else ["set", "add", "mul"]:
            expected = lambda x, updates, rows, how=combine: oracles.scattered(x, updates, [rows], (0,), how)
            operands = [Operand(size, dtype, DRAWS[combine]) for size in (shape, (shape[0], 1, *shape[1:]))]
            params = {"axes": (0,), "combine": combine, "unique": True}
            yield case(indexing.scatter, rounded(expected), [*operands, rows], **params)


def check_index(shape, dtype):
    def apply(position):
        checks.check_index(position, size=100, axis=0, source=UNKNOWN_SOURCE)
        return position

    yield Case(apply, np.copy, [index(shape, _integers(0 if dtype.kind == "u" else -100, 99), dtype)])


def check_fit(shape, dtype):
    def apply(x):
        checks.check_fit(x, dtype=np.dtype(np.uint8), source=UNKNOWN_SOURCE)
        return x

    yield Case(apply, np.copy, [index(shape, _integers(0, 127), dtype)])


def _combined(x, y):
    """Keys can only be moved. For other dtypes this is exact on eighths, and has second derivatives."""
    return y if x.dtype == KEY else x * y + y


def calling(wrap):
    def cases(shape, dtype):
        operands = [Operand(shape, dtype, eighths)] * 2
        yield Case(wrap(lambda x, y: _combined(x, y)), rounded(_combined), operands)

    return cases


def call(shape, dtype):
    for wrap in (tracejit.jit, composite("combined")):
        yield from calling(wrap)(shape, dtype)


def with_custom_jvp(function):
    custom = tracejit.custom_jvp(function)
    custom.defjvp(lambda primals, tangents: tracejit.jvp(function, primals, tangents))
    return custom


def with_custom_vjp(function):
    custom = tracejit.custom_vjp(function)
    custom.defvjp(lambda *args: (function(*args), args), lambda args, c: tracejit.vjp(function, *args)[1](c))
    return custom


def scan(shape, dtype):
    step = lambda carry, x: (rounded(_combined)(np.asarray(carry), x), carry)
    for length, reverse in ((3, False), (2, True), (0, False)):
        yield Case(
            functools.partial(lax.scan, lambda carry, x: (_combined(carry, x), carry), reverse=reverse),
            functools.partial(oracles.scanned, step, reverse=reverse),
            [Operand(shape, dtype, factors), Operand((length, *shape), dtype, factors)],
            f"{reverse=}",
        )
    if shape:  # with no carry, steps may run side by side
        square = lambda x: _combined(x, x)
        yield Case(
            functools.partial(lax.map, square), rounded(square), [Operand(shape, dtype, eighths)], "map"
        )


def while_loop(shape, dtype):
    def apply(count, x, y, factor):
        def step(state):
            return state[0] + 1, state[2], state[1] if dtype == KEY else state[1] * factor

        return lax.while_loop(lambda state: state[0] < count, step, (0, x, y))[1:]

    def expected(count, x, y, factor):
        return oracles.looped(lambda x, y: (y, x if dtype == KEY else x * factor), (x, y), int(count))

    yield Case(apply, expected, [index((), _integers(3, 5)), *[Operand(shape, dtype, factors)] * 3])
    x = Operand(shape, dtype, factors)
    yield Case(
        lambda n, x: apply(n, x, x, x), lambda n, x: expected(n, x, x, x), [index((), _integers(-1, 1)), x]
    )


def cond(shape, dtype):
    branches = [lambda x, y: [x, _combined(x, y)], lambda x, y: [y, x], lambda x, y: [_combined(y, x), y]]
    for low, high in ((-1, 0), (0, 2), (2, 3)):
        yield Case(
            lambda n, x, y: lax.switch(n, branches, x, y),
            lambda n, x, y: branches[np.clip(n, 0, 2)](x, y),
            [index((), _integers(low, high)), *[Operand(shape, dtype, eighths)] * 2],
        )


def flipped(x):
    return x.reshape(-1)[::-1].reshape(x.shape)


class Flipping(HostFunction):
    def __call__(self, x):
        return [flipped(x)]


def callback(shape, dtype):
    for pure in (False, True):

        def apply(predicate, x, pure=pure):
            return callbacks.callback(predicate, x, function=Flipping(), results=(x.type,), pure=pure)

        for called in (0.2, 0.8):
            predicate = index((), lambda rng, shape, called=called: rng.random(shape) < called, BOOL)
            expected = lambda predicate, x: flipped(x) if predicate else np.zeros_like(x)
            yield Case(apply, expected, [predicate, Operand(shape, dtype)], f"{pure=}")
