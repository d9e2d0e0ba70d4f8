"""Random smooth programs in one float dtype: views, reductions, indexing, products and control flow.

A program is a function of a seed, so tracing it again gives the same operations. Values stay of
moderate size, and no comparison sits on a tie, so that rounding cannot change which way one goes.
"""

import math
import random

import tracejit
import tracejit.numpy as tnp
from tests.fuzz import libraries, masks
from tracejit import lax, nn

SIZES = [1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33, 64, 70, 130, 257, 1100]
MAX_NESTING = 2


def random_shape(rng, limit):
    shape = []
    for _ in range(rng.choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4])):
        shape.append(rng.choice([n for n in SIZES if n * math.prod(shape) <= limit]))
    if shape and rng.random() < 0.04:
        shape[0] = 0
    rng.shuffle(shape)
    return tuple(shape)


class Builder:
    """Applies random operations to a pool of arrays. `numbers` is a vector of integers, for indices."""

    def __init__(self, seed, values, numbers, limit, nesting=0):
        self.rng, self.pool, self.numbers = random.Random(seed), list(values), numbers
        self.limit, self.nesting, self.dtype = limit, nesting, values[0].dtype

    def grow(self, steps):
        families = [self.elementwise] * 5 + [self.view] * 5 + [self.reduction] * 3 + [self.indexing] * 3
        families += [self.product] * 2 + [self.control] * (2 if self.nesting < MAX_NESTING else 0)
        families += [self.own_maximum, self.elementary, self.elementary]
        families += [self.masking] * (self.nesting == 0)
        for _ in range(steps):
            self.admit(
                (self.library if self.rng.random() < 0.025 else self.rng.choice(families))(self.pick())
            )
        return self

    def admit(self, result):
        if result.size <= max(4 * self.limit, 2000):
            self.pool.append(result.astype(self.dtype))

    def pick(self):
        return self.pool[-1 - min(int(self.rng.expovariate(0.4)), len(self.pool) - 1)]

    def any(self):
        """Some value of the pool, in the dtype that it has there."""
        return self.pick()

    def typed(self, shape, dtype):
        return self.shaped(shape)

    def filled(self, shape):
        return tnp.full(shape, 0.5, self.dtype)

    def bounded(self, shape):
        return tnp.sin(self.shaped(shape))

    def decision(self, x):
        return self.condition(x.sum())

    def shaped(self, shape):
        """Some value of the pool, made to have this shape."""
        alike = [x for x in self.pool if (x.shape, x.dtype) == (shape, self.dtype)]
        if alike and self.rng.random() < 0.7:
            return self.rng.choice(alike)
        x, size = self.pick().reshape(-1), math.prod(shape)
        if x.size == 0:
            return self.filled(shape)
        return (x if x.size >= size else tnp.tile(x, -(-size // x.size)))[:size].reshape(shape)

    def partner(self, x):
        if self.rng.random() < 0.6:
            return self.shaped(x.shape)
        return self.shaped(tuple(self.rng.choice([1, n]) for n in x.shape)[self.rng.randint(0, x.ndim) :])

    def axis(self, x):
        return self.rng.randrange(x.ndim)

    def positions(self, shape, size):
        count = math.prod(shape)
        return (
            tnp.tile(self.numbers, -(-count // len(self.numbers)))[:count] + self.rng.randrange(9)
        ).reshape(shape) % size

    def position(self, size):
        return self.numbers[self.rng.randrange(len(self.numbers))] % size

    def condition(self, x):
        if self.dtype == tnp.float64:
            return x > self.rng.uniform(-0.5, 0.5)
        return self.positions(x.shape, 3) > 0

    def elementwise(self, x):
        y, c = self.partner(x), self.rng.uniform(0.2, 1.3)
        return self.rng.choice(
            [
                lambda: x + y,
                lambda: x - c * y,
                lambda: tnp.tanh(x) * y,
                lambda: x / (c + y * y),
                lambda: tnp.sin(x),
                lambda: tnp.exp(-x * x),
                lambda: tnp.log1p(x * x),
                lambda: tnp.sqrt(c + x * x),
                lambda: tnp.maximum(x, y + c),
                lambda: nn.sigmoid(x) + y,
                lambda: nn.relu(x + c),
                lambda: tnp.where(self.condition(y), x, c),
                lambda: tnp.where(self.condition(x), tnp.cos(x), y),
                lambda: x * self.condition(y),
            ]
        )()

    def elementary(self, x):
        y, c = self.partner(x), self.rng.uniform(0.2, 0.9)
        inside, positive, z = c * tnp.sin(x), 1.2 + tnp.cos(x), lax.complex(*tnp.broadcast_arrays(x, y))
        of_complex = self.rng.choice(
            [tnp.exp, tnp.log, tnp.sqrt, tnp.tanh, tnp.cos, tnp.conj, tnp.reciprocal]
        )
        return self.rng.choice(
            [
                lambda: self.rng.choice([tnp.tan, tnp.expm1, tnp.exp2, lax.erf_inv])(inside),
                lambda: self.rng.choice([tnp.log, tnp.log2, tnp.cbrt])(positive),
                lambda: self.rng.choice([lax.erf, lax.erfc, nn.softplus, nn.gelu])(x),
                lambda: tnp.arctan2(y, positive),
                lambda: positive ** tnp.sin(y),
                lambda: tnp.minimum(tnp.abs(x + c), y),
                lambda: (of_complex(2 + z / (1 + x * x + y * y)) * (c + 1j)).imag,
                lambda: tnp.sort(x, self.axis(x)) if x.ndim and x.size <= 5000 else x,
            ]
        )()

    def library(self, x):
        return self.rng.choice(libraries.OPERATIONS)(self, x)

    def masking(self, x):
        return self.rng.choice(masks.OPERATIONS)(self, x)

    def view(self, x):
        rng = self.rng
        if x.size == 0 and rng.random() < 0.7:
            axis = x.shape.index(0)
            other = self.shaped((*x.shape[:axis], rng.choice([0, 1, 3]), *x.shape[axis + 1 :]))
            return tnp.concatenate([tnp.flip(x), other, x], axis)
        if x.ndim == 0 or x.size == 0:
            return tnp.stack([x, self.shaped(x.shape), x][: rng.randint(1, 3)])
        axis = self.axis(x)
        size, before = x.shape[axis], (slice(None),) * axis
        start, factor = rng.randrange(size), rng.choice([n for n in range(1, 9) if x.size % n == 0])
        other = (*x.shape[:axis], rng.choice([1, 2, 5, size]), *x.shape[axis + 1 :])
        return rng.choice(
            [
                lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),
                lambda: x.reshape(rng.choice([(-1, factor), (factor, -1), (-1,), x.shape[::-1]])),
                lambda: x[(*before, slice(start, None, rng.choice([1, 1, 2, 3, -1, -2])))],
                lambda: x[(*before, slice(None, rng.choice([-1, start + 1])))],
                lambda: x[(*before, start)],
                lambda: tnp.flip(x, axis),
                lambda: tnp.roll(x, rng.randint(-3, 3), axis),
                lambda: tnp.repeat(x, rng.randint(2, 3), axis),
                lambda: tnp.broadcast_to(x, (rng.choice([2, 3, 5, 18]), *x.shape)),
                lambda: tnp.concatenate(
                    [x, *(self.shaped(other) for _ in range(rng.choice([1, 1, 2, 5])))], axis
                ),
                lambda: tnp.stack([x, self.shaped(x.shape)], rng.randint(0, x.ndim)),
                lambda: lax.pad(
                    x,
                    self.filled(()),
                    [(rng.randint(0, 2), rng.randint(0, 2), rng.choice([0, 0, 1])) for _ in x.shape],
                ),
            ]
        )()

    def reduction(self, x):
        rng = self.rng
        if x.ndim == 0 or x.size == 0:
            return x.sum(self.axis(x) if x.ndim else None)
        axis, axes = self.axis(x), tuple(rng.sample(range(x.ndim), rng.randint(1, x.ndim)))
        keep = rng.random() < 0.3
        return rng.choice(
            [
                lambda: x.mean(axes, keepdims=keep),
                lambda: (x * self.partner(x)).mean(axes, keepdims=keep),
                lambda: x.max(axes, keepdims=keep),
                lambda: x.min(axis),
                # In float32, NumPy's own product of many factors is off by more than the tolerance.
                lambda: (1 + tnp.sin(x if x.size <= 5000 else x.astype(tnp.float64)) / x.size).prod(axes),
                lambda: x - x.mean(axes, keepdims=True),
                lambda: (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + 0.5),
                lambda: nn.softmax(x, axis),
                lambda: nn.logsumexp(x, axes),
                lambda: lax.cumsum(x, axis, reverse=keep) / x.shape[axis],
                lambda: lax.cummax(x, axis, reverse=keep),
                lambda: tnp.take_along_axis(x, self.positions(x.shape, 7).argmax(axis, keepdims=True), axis),
            ]
        )()

    def own_maximum(self, x):
        """Some element equals the maximum, unless the compiler computes it twice and rounds it apart."""
        if x.size == 0:
            return x
        if x.ndim > 1 and self.rng.random() < 0.6:
            x = (x * self.partner(x)).mean(self.axis(x))
        axes = self.rng.choice([None, *range(x.ndim)])
        return x * (x == x.max(axes, keepdims=True)).any(axes, keepdims=True)

    def indexing(self, x):
        rng = self.rng
        if x.ndim == 0 or x.size == 0:
            return x
        axis = self.axis(x)
        size, before = x.shape[axis], (slice(None),) * axis
        shape = rng.choice([(), (3,), (min(size, 40),), (2, 5), (37,)])
        index = (*before, self.positions(shape, 2 * size) - size)
        if axis + 1 < x.ndim and rng.random() < 0.4:
            index += (self.positions(shape, x.shape[axis + 1]),)
        window = [rng.randint(1, n) for n in x.shape]
        starts = [self.position(n + 2) if rng.random() < 0.7 else 1 for n in x.shape]
        fixed = tuple(slice(rng.randint(0, n - w), None) for n, w in zip(x.shape, window))
        wild = (*before, self.positions(shape, size + 3))
        return rng.choice(
            [
                lambda: x[index],
                lambda: x.at[index].add(self.shaped(x[index].shape)),
                lambda: x.at[index].set(self.shaped(x[index].shape)),
                lambda: x.at[index].set(tnp.sin(x[index])),
                lambda: x.at[index].max(self.shaped(x[index].shape) + 0.37),
                lambda: x.at[wild].get(mode="fill", fill_value=0.25),
                lambda: x.at[wild].add(0.5, mode="drop"),
                lambda: x.at[fixed].set(tnp.flip(x[fixed]) * 0.5),
                lambda: x.at[fixed].add(self.shaped(x[fixed].shape)),
                lambda: lax.dynamic_slice(x, starts, window),
                lambda: lax.dynamic_update_slice(x, self.shaped(tuple(window)), starts),
            ]
        )()

    def contraction(self, x):
        """Another operand for `dot_general`, its dimension numbers, and the size of the shared axes."""
        rng = self.rng
        order = rng.sample(range(x.ndim), x.ndim)
        count = rng.choice([1, 1, 1, 2])
        contracted, batch = order[:count], order[count : count + (rng.random() < 0.3)]
        shared = math.prod(x.shape[n] for n in contracted + batch)
        free = random_shape(rng, max(self.limit // max(shared, x.size // max(shared, 1), 1), 1))[:2]
        sizes = [x.shape[n] for n in contracted + batch] + list(free)
        places = rng.sample(range(len(sizes)), len(sizes))
        y = self.shaped(tuple(sizes[places.index(n)] for n in range(len(sizes))))
        dimensions = (
            (contracted, places[: len(contracted)]),
            (batch, places[len(contracted) : len(contracted + batch)]),
        )
        return y, dimensions, shared

    def product(self, x):
        if x.ndim == 0:
            return x * self.pick()
        y, dimensions, shared = self.contraction(x)
        return lax.dot_general(tnp.tanh(x) if self.rng.random() < 0.5 else x, y, dimensions) / (1 + shared)

    def inner(self, types):
        """A random function to values with these (shape, dtype), which may also use values from outside."""
        seed, steps, outer = self.rng.random(), self.rng.choice([0, 1, 1, 2, 3]), [self.any(), self.any()]

        def function(*values, shift=0):
            builder = type(self)(seed, [*outer, *values], self.numbers + shift, self.limit, self.nesting + 1)
            builder.grow(steps)
            return [builder.typed(*wanted) for wanted in types]

        return function

    def control(self, x):
        rng, y = self.rng, self.any()
        types = [(x.shape, x.dtype), (y.shape, y.dtype)]
        step, other, third = self.inner(types), self.inner(types), self.inner(types)
        count = rng.choice([0, 1, 2, 3, 5])

        def scanned():
            rows = self.shaped((count, *random_shape(rng, min(self.limit, 200))))
            body = self.inner([*types, (random_shape(rng, min(self.limit, 200)), self.any().dtype)])

            def advance(carry, row):
                *carry, out = body(*carry, row)
                return carry, out

            carry, ys = lax.scan(
                advance, [x, y], rows, reverse=rng.random() < 0.3, unroll=rng.choice([1, 1, 1, 2])
            )
            return [*carry, ys]

        def looped():
            limit = self.position(4) + self.decision(x)
            return lax.while_loop(
                lambda s: s[0] < limit, lambda s: (s[0] + 1, step(*s[1], shift=s[0])), (0, [x, y])
            )[1]

        results = rng.choice(
            [
                scanned,
                scanned,
                looped,
                lambda: lax.fori_loop(0, count, lambda i, s: step(*s, shift=i), [x, y]),
                lambda: lax.fori_loop(1, self.position(5), lambda i, s: step(*s, shift=i), [x, y]),
                lambda: lax.cond(self.decision(y), step, other, x, y),
                lambda: lax.switch(self.position(4), [step, other, third], x, y),
                lambda: lax.map(step, self.shaped((rng.choice([2, 5, 19]), *random_shape(rng, 8)))),
                lambda: tracejit.vmap(step)(self.shaped((rng.choice([2, 5, 19]), *random_shape(rng, 8)))),
                lambda: tracejit.checkpoint(step)(x, y),
                lambda: tracejit.jit(step)(x, y),
            ]
        )()
        for result in results[1:]:
            self.admit(result)
        return results[0]

    def results(self):
        return [self.pool[-1], *(self.pick() for _ in range(self.rng.randint(0, 2)))]


def random_function(kind, seed, limit, steps):
    """A function of (a list of arrays, a vector of integers) to a list of arrays, by a kind of Builder."""

    def function(values, numbers):
        builder = kind(seed, values, numbers, limit)
        return builder.grow(steps).results()

    return function
