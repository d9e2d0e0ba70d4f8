"""Random `where` masks over NaN, and conditional updates. Each takes a Builder and a value of its pool."""

import tracejit
import tracejit.numpy as tnp
from tracejit import lax


def _move(builder, shape):
    """A random function that moves an array's elements, whatever its dtype."""
    rng, size = builder.rng, shape[0]
    start, indices = rng.randrange(size), builder.positions(rng.choice([(), (2,), (9,)]), size)
    return rng.choice(
        [
            lambda x: x,
            lambda x: x[start : start + 2],
            lambda x: x[::-2].T,
            lambda x: x[indices],
            lambda x: x.T.reshape(-1)[indices],
            lambda x: x.at[indices].set(x[start]),
            lambda x: tnp.concatenate([x, x[:1]]),
            lambda x: lax.dynamic_slice_in_dim(x, indices.reshape(-1)[0], 1),
        ]
    )


def _enclosed(builder, function):
    """The same function, perhaps inside a call, a branch or a loop."""
    rng, count, choice = builder.rng, builder.position(6) + 1, builder.position(2) > 0

    def summed(steps):
        def run(x):
            start = tnp.zeros_like(function(x))
            return lax.fori_loop(0, steps, lambda _, total: total + function(x) / 4, start)

        return run

    def carried(steps):
        return lambda x: function(lax.fori_loop(0, steps, lambda _, x: tnp.sin(x), x))

    return rng.choice(
        [
            function,
            tracejit.jit(function),
            tracejit.checkpoint(function),
            lambda x: lax.cond(choice, function, lambda x: -function(x), x),
            *(loop(steps) for loop in (summed, carried) for steps in (rng.choice([2, 6]), count)),
        ]
    )


def masked_nan(builder, x):
    """Roots of which some are NaN, hidden wherever they are used. Every derivative is finite."""
    x = builder.bounded(x.shape if x.size and x.ndim else (5,))
    valid = builder.positions(x.shape, 3) > 0
    roots = tnp.sqrt(tnp.where(valid, 1, -1).astype(x.dtype) * (1.5 + x))

    def use():
        move = _move(builder, x.shape)
        hidden = lambda y: tnp.where(move(valid), y, 0.25)
        if builder.rng.random() < 0.5:
            return hidden(_enclosed(builder, move)(roots))
        return _enclosed(builder, lambda roots: hidden(move(roots)))(roots)

    return use() + (use().mean() if builder.rng.random() < 0.6 else 0)


def conditional_update(builder, x):
    rng = builder.rng
    x = builder.bounded(x.shape if x.size and x.ndim else (17,))
    size, offsets = len(x), builder.positions(rng.choice([(), (), (3,)]), len(x))
    first, second = rng.choices(["set", "add", "max"], k=2)
    form, fraction = rng.randrange(4), rng.uniform(0.3, 0.7)

    def step(n, x):
        here = (offsets + n) % size
        new = getattr(x.at[here], first)(tnp.cos(x[here - 1]) * fraction)
        other = getattr(x.at[n % size], second)(fraction) if form == 1 else x
        holds = (builder.numbers[n] % 3 > 0) & (new[here - 1].sum() < 1e4)
        return lax.cond(holds, lambda: new, lambda: other) if form == 2 else tnp.where(holds, new, other)

    return lax.fori_loop(0, rng.choice([1, 5, builder.position(7)]), step, x)


OPERATIONS = [masked_nan, masked_nan, conditional_update]
