"""One random program, under a random nesting of transforms, against the interpreter.

The interpreter checks the compiler. Each transform is checked against something simpler too:
`vmap` against a Python loop, and derivatives against a finite difference.
"""

import random

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.fuzz.programs import random_function, random_shape


def interpreted(function, values, numbers):
    """Trace, and run every equation on NumPy, loops included."""
    with tracejit.disable_jit():
        return [np.asarray(x) for x in function([tnp.asarray(x) for x in values], tnp.asarray(numbers))]


def assert_close(got, expected, tolerance, what):
    assert len(got) == len(expected), what
    for number, (x, y) in enumerate(zip(got, expected)):
        x = np.asarray(x)
        assert (x.shape, x.dtype) == (y.shape, y.dtype), f"{what}, result {number}"
        assert np.isfinite(y).all(), f"{what}, result {number} is not finite"
        scale = max(np.abs(y).max(initial=0), 1)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale, err_msg=f"{what}, result {number}")


def with_grad(function, values, numbers, rng, data):
    def loss(values, numbers):
        return sum(tnp.sin(y + n).sum() / max(y.size, 1) for n, y in enumerate(function(values, numbers)))

    def gradient(values, numbers):
        return tracejit.grad(loss)(values, numbers)

    directions = [data.standard_normal(x.shape) for x in values]
    slope = sum(np.vdot(g, d) for g, d in zip(interpreted(gradient, values, numbers), directions))
    forward = interpreted(
        lambda v, n: tracejit.jvp(lambda v: loss(v, n), (v,), (directions,))[1:], values, numbers
    )
    assert_close([slope], forward, 1e-8, "reverse against forward mode")

    def difference(step):
        ends = [[x + sign * step * d for x, d in zip(values, directions)] for sign in (1, -1)]
        high, low = (interpreted(lambda v, n: [loss(v, n)], end, numbers)[0] for end in ends)
        return (high - low) / (2 * step)

    # A step may straddle a kink or a jump, and a shorter one then does not.
    errors = (abs(difference(step) - slope) / max(abs(slope), 1) for step in (1e-6, 1e-8, 1e-9))
    assert any(error < 1e-5 for error in errors), "the derivative against a finite difference"
    return gradient, values, numbers


def with_vmap(function, values, numbers, rng, data):
    lanes = rng.choice([1, 3, 4, 9, 21] if max(x.size for x in values) < 200 else [2, 3])
    axes = [rng.choice([None, 0, rng.randint(0, x.ndim)]) for x in values]
    shifts = np.arange(lanes) * rng.randint(0, 1)
    each = [
        [
            x if axis is None else data.standard_normal(x.shape).astype(x.dtype)
            for x, axis in zip(values, axes)
        ]
        for _ in range(lanes)
    ]
    stacked = [
        x if axis is None else np.stack([lane[n] for lane in each], axis)
        for n, (x, axis) in enumerate(zip(values, axes))
    ]

    def mapped(values, numbers):
        if shifts.any():
            return tracejit.vmap(function, (axes, 0))(values, numbers + tnp.arange(lanes)[:, None])
        return tracejit.vmap(function, (axes, None), axis_size=lanes)(values, numbers)

    results = interpreted(mapped, stacked, numbers)
    for lane in rng.sample(range(lanes), min(lanes, 2)):
        alone = interpreted(function, each[lane], numbers + shifts[lane])
        assert_close([y[lane] for y in results], alone, tolerance(values), "vmap against a loop")
    return mapped, stacked, numbers


def with_jit(function, values, numbers, rng, data):
    return tracejit.jit(function), values, numbers


def tolerance(values):
    return 1e-9 if values[0].dtype == np.float64 else 2e-4


def build(seed):
    """A transformed random function, its arguments, and the settings to compile it under."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    limit = rng.choice([4, 16, 60, 60, 500, 500, 5000, 5000, 80_000])
    nesting = rng.choices(
        [with_grad, with_vmap, with_jit], k=rng.choice([0, 1, 1, 2, 2, 3] if limit <= 5000 else [0, 1])
    )
    dtype = np.float64 if with_grad in nesting or rng.random() < 0.5 else np.float32
    values = [data.standard_normal(random_shape(rng, limit)).astype(dtype) for _ in range(rng.randint(1, 3))]
    function, numbers = random_function(seed, limit), data.integers(0, 1000, 11)
    for transform in nesting:
        function, values, numbers = transform(function, values, numbers, rng, data)
    settings = {"vector_bits": rng.choice(["native", "native", 128, 256]), "num_threads": rng.randint(1, 3)}
    return function, values, numbers, settings


def check(seed, device="cpu"):
    with tracejit.config.override(check_ir=True, device="cpu"):
        function, values, numbers, settings = build(seed)
        expected = interpreted(function, values, numbers)
        with tracejit.config.override(**settings, device=device):
            compiled = tracejit.jit(function)(values, numbers)
        assert_close(compiled, expected, tolerance(values), "compiled against interpreted")
