"""A random program with dynamic sizes, compiled once and run at several, against the interpreter.

Its operations are chosen by ranks and by static sizes alone, so that one trace can serve every size.
"""

import contextlib
import math
import random
from unittest import mock

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.fuzz import thresholds
from tests.fuzz.checks import Trial
from tests.fuzz.guards import guard_pages
from tracejit import export, lax, nn
from tracejit.api.jit.jitted import jitted_functions
from tracejit.api.jit.recompiles import CompileHistory
from tracejit.runtime.buffers import bytes_of
from tracejit.trace.arrays.conversion import copy_from_numpy

STATIC = [1, 2, 3, 4, 5, 8, 9, 16, 17, 40, 64]
DYNAMIC = [2, 3, 4, 5, 7, 8, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 100, 129, 257, 600, 1100]
MOST_ELEMENTS = 400_000


class Sized:
    """Grows a pool of (array, the name of each axis). A name is a static size, or text for a dynamic one."""

    def __init__(self, seed, pool, numbers, nesting=0):
        self.rng, self.pool, self.numbers, self.nesting = random.Random(seed), list(pool), numbers, nesting

    def grow(self, steps):
        families = [self.elementwise, self.view, self.view, self.reduction, self.product, self.indexing]
        families += [self.elementwise, self.other, self.joined] + [self.control] * (self.nesting == 0)
        for _ in range(steps):
            x, names = self.pick()
            y, named = self.rng.choice(families if names else [self.elementwise, self.product])(x, names)
            assert y.ndim == len(named)
            degree = sum(map(str.isalpha, "".join(map(str, named))))
            if y.ndim <= 4 and degree <= 2 and math.prod(n for n in named if type(n) is int) <= 300:
                self.pool.append((y.astype(x.dtype), tuple(named)))
        return self

    def pick(self):
        return self.pool[-1 - min(int(self.rng.expovariate(0.4)), len(self.pool) - 1)]

    def pattern(self, shape, dtype):
        """Values that differ along every axis."""
        total = tnp.zeros(shape, dtype)
        for axis in range(len(shape)):
            step = self.rng.randint(1, 5)
            total += (lax.broadcasted_iota(np.int32, shape, axis) * step % 7).astype(dtype) / 8
        return total - 0.3

    def partner(self, x, names):
        """A value that broadcasts against x, from whichever axes another shares with it."""
        y, named = self.pick()
        kept = [n for n, name in enumerate(named) if name in names and name not in named[:n]]
        y = y.mean([n for n in range(y.ndim) if n not in kept])
        places = [names.index(named[n]) for n in kept]
        y = y.transpose(sorted(range(y.ndim), key=places.__getitem__))
        return tnp.expand_dims(y, [n for n in range(x.ndim) if n not in places])

    def positions(self, count, size):
        return (self.numbers[tnp.arange(count) % 11] + tnp.arange(count) // 11) % size

    def elementwise(self, x, names):
        y, c = self.partner(x, names), self.rng.uniform(0.2, 1.3)
        choices = [
            lambda: x + y,
            lambda: tnp.tanh(x) * y,
            lambda: x / (c + y * y),
            lambda: tnp.sin(x) - c * y,
            lambda: tnp.where(self.pattern(x.shape, x.dtype) > 0.1, x, y),
            lambda: x * self.pattern(x.shape, x.dtype),
            lambda: x + 1 / x.size + x.size**-0.5,
            lambda: x + self.pattern(x.shape, x.dtype).astype(tnp.bfloat16),
            lambda: x + (self.pattern(x.shape, x.dtype) * 4).astype(np.int8) // 3,
        ]
        return self.rng.choice(choices)(), names

    def view(self, x, names):
        axis, rng = self.rng.randrange(x.ndim), self.rng
        before, name, after, size = names[:axis], names[axis], names[axis + 1 :], x.shape[axis]
        kind, at = rng.randrange(9), lambda index: x[(slice(None),) * axis + (index,)]
        renamed = lambda change, y: y.shape[axis] if type(name) is int else f"({name}{change})"
        if kind == 0:
            order = rng.sample(range(x.ndim), x.ndim)
            return x.transpose(order), [names[n] for n in order]
        if kind == 1 and after:
            both = name * after[0] if type(name) is type(after[0]) is int else f"({name}*{after[0]})"
            return lax.collapse(x, axis, axis + 2), (*before, both, *after[1:])
        if kind == 2:
            return at(rng.choice([0, -1])), (*before, *after)
        if kind == 3 and name != 1:
            y = at(slice(1, None)) - 0.5 * at(slice(None, -1))
            return tnp.concatenate([y, at(slice(-1, None))][:: rng.choice([1, -1])], axis), names
        if kind == 4:
            step = rng.choice([2, 3, -2, 5])
            return (y := at(slice(None, None, step))), (*before, renamed(f"/{abs(step)}", y), *after)
        if kind == 5:
            widths = [(0, 0)] * x.ndim
            widths[axis] = rng.randint(0, 2), rng.randint(1, 3)
            return (y := tnp.pad(x, widths)), (*before, renamed(f"+{sum(widths[axis])}", y), *after)
        if kind == 6:
            shape = (*x.shape[:axis], size, 2, *x.shape[axis + 1 :])
            return tnp.concatenate([x, -x], axis).reshape(shape), (*before, name, 2, *after)
        if kind == 7:
            return x.T.reshape(x.shape), names
        return rng.choice([lambda: tnp.flip(x, axis), lambda: tnp.roll(x, 1, axis)])(), names

    def joined(self, x, names):
        y, named = self.pick()
        if not named:
            return x, names
        row = y.mean(tuple(range(1, y.ndim)))
        more = tnp.broadcast_to(row.reshape(-1, *[1] * (x.ndim - 1)), (row.size, *x.shape[1:]))
        total = names[0] + named[0] if type(names[0]) is type(named[0]) is int else f"({names[0]}+{named[0]})"
        return tnp.concatenate([x, more]), (total, *names[1:])

    def reduction(self, x, names):
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        whole = [
            lambda: nn.softmax(x, axes),
            lambda: x - x.mean(axes, keepdims=True),
            lambda: x.cumsum(axes[0]) / x.shape[axes[0]],
        ]
        if self.rng.random() < 0.4:
            return self.rng.choice(whole)(), names
        reduce = self.rng.choice([tnp.mean, tnp.mean, tnp.var, tracejit.scipy.special.logsumexp])
        return reduce(x, axes), [name for n, name in enumerate(names) if n not in axes]

    def product(self, x, names):
        y, named = self.pick()
        if names and self.rng.random() < 0.4:
            named = (names[-1], self.rng.choice(STATIC))
            y = self.pattern((x.shape[-1], named[1]), x.dtype)
        pairs = [
            (names.index(name), n) for n, name in enumerate(named) if name in names and name not in named[:n]
        ]
        pairs = self.rng.sample(pairs, self.rng.randint(min(len(pairs), 1), len(pairs)))
        cut = self.rng.randint(min(len(pairs), 1), len(pairs))
        contract, batch = (tuple(zip(*part)) or ((), ()) for part in (pairs[:cut], pairs[cut:]))
        free = [
            name
            for side, own in enumerate((names, named))
            for n, name in enumerate(own)
            if n not in contract[side] + batch[side]
        ]
        terms = math.prod(x.shape[n] for n in contract[0])
        return lax.dot_general(x, y, (contract, batch)) / terms, [names[n] for n in batch[0]] + free

    def indexing(self, x, names):
        y, named = self.pick()
        count, name = (y.shape[0], named[0]) if named else (5, 5)
        index, kind = self.positions(count, x.shape[0]), self.rng.randrange(5)
        if kind == 0:
            return x[index], (name, *names[1:])
        if kind == 1:
            return tnp.tanh(x.at[index].add(tnp.cos(x[index]) * x.shape[0] / count)), names
        if kind == 2:
            return x.at[index[0]].set(x[index[-1]] * 2), names
        if kind == 3:
            return x[..., self.positions(count, x.shape[-1])], (*names[:-1], name)
        return x.at[1:].set(x[:-1] * 0.5), names

    def other(self, x, names):
        kind = self.rng.randrange(4)
        if kind == 0:
            return x + tracejit.random.uniform(tracejit.random.key(1), x.shape, x.dtype), names
        if kind == 1 and x.ndim >= 2 and type(names[-1]) is int:
            heads = x[..., None, :] if x.ndim < 4 else x
            y = nn.dot_product_attention(heads, heads, tnp.cos(heads), is_causal=self.rng.random() < 0.5)
            return y.reshape(x.shape), names
        if kind == 2 and x.ndim >= 2:
            images = x.reshape(math.prod(x.shape[:-2]), 1, *x.shape[-2:])
            y = lax.conv(images, self.pattern((9, 1, 3, 3), x.dtype), (1, 1), "SAME")
            return y.mean(1).reshape(x.shape), names
        return x + tnp.tri(x.shape[0], dtype=x.dtype) @ x.reshape(x.shape[0], -1)[:, 0] / x.shape[
            0
        ] if x.ndim == 1 else x, names

    def control(self, x, names):
        seed, steps = self.rng.randrange(1 << 30), self.rng.randint(1, 3)

        def body(x, names):
            inner = Sized(seed, [self.pool[0], (x, names)], self.numbers, 1).grow(steps)
            inner.pool = inner.pool[-1:]
            return tnp.tanh(x + inner.partner(x, names))

        kind, of_row = self.rng.randrange(7), lambda row: body(row, names[1:])
        if kind == 0:
            step = lambda carry, row: (new := of_row(0.5 * carry + row) / 2, new)
            return lax.scan(step, x[0], x, reverse=self.rng.random() < 0.5)[1], names
        if kind == 1:
            return lax.map(of_row, x), names
        if kind == 2:
            return tracejit.vmap(of_row)(x), names
        if kind == 3:
            return lax.fori_loop(
                0, self.rng.choice([2, self.numbers[0] % 3]), lambda i, x: body(x, names), x
            ), names
        if kind == 4:
            return lax.cond(self.numbers[1] % 2 == 0, lambda x: body(x, names), tnp.sin, x), names
        if kind == 5:
            halve = lambda row, times: lax.fori_loop(0, times, lambda i, row: tnp.sin(row) / 2, row)
            return tracejit.vmap(halve)(x, self.positions(x.shape[0], 3)), names
        return tracejit.checkpoint(lambda x: body(x, names))(x), names


def build(seed):
    """A function of (values, numbers), and the name of each axis of each value."""
    rng = random.Random(seed)
    shapes = []
    for _ in range(rng.randint(1, 3)):
        names = [
            rng.choice("nm"),
            *rng.choices(["n", "m", *STATIC[:: rng.choice([1, 2])]], k=rng.choice([0, 1, 1, 1, 2])),
        ]
        names = names[:2] if sum(type(name) is str for name in names) > 2 else names
        shapes.append(tuple(rng.sample(names, len(names))))
    derived = rng.random() < 0.35
    steps = rng.randint(1, 5 if derived else 9)

    def function(values, numbers):
        pool = Sized(seed, zip(values, shapes), numbers).grow(steps).pool
        return [x for x, _ in pool[len(values) :][-2:]] or values

    def gradient(values, numbers):
        return tracejit.grad(lambda v: sum(tnp.sin(y).mean() for y in function(v, numbers)))(values)

    return gradient if derived else function, shapes


def _sizes(rng, function, shapes):
    """Values for the names, at which no array is huge. None if a few tries find none."""
    for _ in range(30):
        sizes = dict(zip("nm", rng.choices(DYNAMIC + [1] * (rng.random() < 0.1), k=2)))
        actual = [tuple(sizes.get(name, name) for name in names) for names in shapes]
        examples = [tracejit.ShapeDtypeStruct(shape, np.float32) for shape in actual]
        equations = tracejit.make_ir(function)(examples, np.zeros(11, np.int64)).all_equations()
        if all(x.type.size <= MOST_ELEMENTS for equation in equations for x in equation.outputs):
            return actual
    return None


def _check_exported(compiled, trials, expected):
    """The cases that an export finds serve every size, unless the program needs a size's value."""
    try:
        exported = export.export(compiled)(trials[0].values, trials[0].numbers)
    except ValueError as error:
        if "needs the value of" in str(error) or "ranges of its sizes" in str(error):
            return
        raise
    restored = export.deserialize(exported.serialize())
    for trial, wanted in zip(trials, expected):
        got = [y.to_numpy() for y in restored.call(trial.values, trial.numbers)]
        trial.require(got, wanted, f"exported, at {[x.shape for x in trial.values]}", None)


def check(seed, shrink=False, device="cpu"):
    """Raise if this seed's program is wrong. It gives {"dynamic"} if a compilation served several sizes."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    (function, shapes), dtype = build(seed), rng.choice([np.float32, np.float64])
    trials = []
    for _ in range(4):
        if (actual := _sizes(rng, function, shapes)) is None:
            return check(seed + 10**9, shrink, device)
        values = [data.standard_normal(shape).astype(dtype) for shape in actual]
        trials.append(Trial(function, values, data.integers(0, 1000, 11), True, False))
    expected = [trial.interpreted() for trial in trials]
    compiled = tracejit.jit(function, dynamic_shapes={0: [", ".join(map(str, names)) for names in shapes]})
    bits, threads = rng.choice(["native", "native", 128, 256]), rng.randint(1, 3)
    with (
        tracejit.config.override(check_ir=True, device=device, vector_bits=bits, num_threads=threads),
        thresholds.shrunk(seed) if shrink else contextlib.nullcontext(),
        guard_pages(rng.choice(["start", "end"])) as runs,
        mock.patch.object(CompileHistory, "log") as log,
    ):
        for trial, wanted in zip(trials, expected):
            got = [y.to_numpy() for y in compiled(list(map(copy_from_numpy, trial.values)), trial.numbers)]
            trial.require(got, wanted, f"at {[x.shape for x in trial.values]}", None)
            if device == "cpu":  # the simulator checks each access itself
                assert all(
                    np.array_equal(bytes_of(x), bytes_of(y)) for x, y in zip(runs[-1], got, strict=True)
                )
        compilations = jitted_functions[compiled]().history.count
    if seed % 20 == 19 and device == "cpu":
        _check_exported(compiled, trials, expected)
    assert not [call for call in log.call_args_list if "a dynamic size gave" in call.args[0]], (
        log.call_args_list
    )
    return (
        {"dynamic"}
        if compilations < len({tuple(x.shape for x in trial.values) for trial in trials})
        else set()
    )
