"""One random program, under a random nesting of transforms, against the interpreter.

The interpreter checks the compiler. Each transform is checked against something simpler too: `vmap`
against a Python loop, and the derivatives of smooth programs against a finite difference.
"""

import contextlib
import dataclasses
import random
from collections.abc import Callable

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tests.fuzz import coverage, thresholds
from tests.fuzz.guards import guard_pages
from tests.fuzz.mixed import COMPLEX, DTYPES, INEXACT, Mixed, converted, tamed
from tests.fuzz.programs import Builder, random_function, random_shape
from tests.fuzz.rounding import wrong_elements
from tests.primitives import rows
from tracejit.api.inspection import trace_abstractly
from tracejit.execution.backends.cpu import large_inputs
from tracejit.runtime.buffers import bytes_of
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.tracing.interpreter import evaluate, run_reference

_HALF_PRECISION = [dtype for dtype in rows.FLOATS if dtype.itemsize == 2]


@dataclasses.dataclass(frozen=True)
class Trial:
    function: Callable
    """(a list of arrays, a vector of integers) -> a list of arrays."""
    values: list
    numbers: np.ndarray
    smooth: bool
    special: bool
    """Whether the values may hold NaN and infinities."""

    def changed(self, **parts):
        return dataclasses.replace(self, **parts)

    def interpreted(self):
        """Trace, and run every equation on NumPy, loops included."""
        with tracejit.disable_jit():
            results = self.function(list(map(copy_from_numpy, self.values)), tnp.asarray(self.numbers))
            return [x.to_numpy() for x in results]

    def staged(self):
        """Its Program, and all the Program's arguments."""
        traced = trace_abstractly("fuzz", self.function, (self.values, self.numbers), {}).traced
        return traced.program, [*(x.to_numpy() for x in traced.captured), *self.values, self.numbers]

    def require(self, got, expected, what, staged):
        """A smooth program has a fixed tolerance. Another may differ as far as its roundings can move it."""
        assert [(x.shape, x.dtype) for x in got] == [(y.shape, y.dtype) for y in expected], what
        if self.smooth:
            assert_close(got, expected, 1e-9 if self.values[0].dtype == np.float64 else 2e-4, what)
            return
        if found := wrong_elements(got, expected, staged):
            number, wrong = found
            x, y = got[number], expected[number]
            raise AssertionError(
                f"{what}, result {number}, {x.dtype}{list(x.shape)}: {wrong.sum()} wrong, the first at "
                f"{np.argwhere(wrong)[0].tolist()}: got {x[wrong][:4]}, not {y[wrong][:4]}"
            )


def assert_close(got, expected, tolerance, what):
    for number, (x, y) in enumerate(zip(got, expected, strict=True)):
        assert np.isfinite(y).all(), f"{what}, result {number} is not finite"
        scale = max(np.abs(y).max(initial=0), 1)
        np.testing.assert_allclose(x, y, rtol=0, atol=tolerance * scale, err_msg=f"{what}, result {number}")


def drawn(data, shape, dtype, special):
    if dtype in COMPLEX:
        return np.asarray(data.standard_normal(shape) + 1j * data.standard_normal(shape), dtype)
    x = rows.ordinary(rows.Operand(shape, dtype, np.random.Generator.standard_normal), data)
    if dtype in rows.INTEGERS or (special and dtype in rows.FLOATS):
        extremes = data.choice(rows.special_values(dtype, finite_extremes=False), shape)
        x = np.where(data.random(shape) < min(0.3, 8 / max(x.size, 1)), extremes, x)
    return x


def loss_of(trial):
    def loss(values, numbers):
        results = trial.function(values, numbers)
        if not trial.smooth:
            results = [tamed(converted(y, rows.FLOAT64)) for y in results]
        return sum(tnp.sin(y + n).sum() / max(y.size, 1) for n, y in enumerate(results))

    return loss


def of_floats(function, values, numbers):
    """The function, of the float and complex values alone, and those values."""

    def restricted(floats):
        given = iter(floats)
        return function([next(given) if x.dtype in INEXACT else x for x in values], numbers)

    return restricted, [x for x in values if x.dtype in INEXACT]


def with_grad(trial, rng, data):
    loss = loss_of(trial)

    def gradient(values, numbers):
        restricted, floats = of_floats(loss, values, numbers)
        value, slopes = tracejit.value_and_grad(restricted)(floats)
        return slopes if trial.smooth else [*slopes, value]

    if trial.smooth:
        check_slope(trial, loss, trial.changed(function=gradient).interpreted(), data)
    return trial.changed(function=gradient)


def check_slope(trial, loss, gradient, data):
    directions = [data.standard_normal(x.shape) for x in trial.values]
    slope = sum(map(np.vdot, gradient, directions))
    forward = trial.changed(function=lambda v, n: tracejit.jvp(lambda v: loss(v, n), (v,), (directions,))[1:])
    assert_close([slope], forward.interpreted(), 1e-8, "reverse against forward mode")

    def difference(step):
        ends = [
            [np.asarray(x + sign * step * d) for x, d in zip(trial.values, directions)] for sign in (1, -1)
        ]
        high, low = (
            trial.changed(function=lambda v, n: [loss(v, n)], values=end).interpreted()[0] for end in ends
        )
        return (high - low) / (2 * step)

    # A step may straddle a kink or a jump, and a shorter one then does not.
    errors = (abs(difference(step) - slope) / max(abs(slope), 1) for step in (1e-6, 1e-8, 1e-9))
    assert any(error < 1e-5 for error in errors), "the derivative against a finite difference"


def with_jvp(trial, rng, data):
    def tangents(values, numbers):
        return tracejit.jvp(lambda v: trial.function(v, numbers), (values,), (list(map(tnp.cos, values)),))[1]

    return trial.changed(function=tangents)


def with_vmap(trial, rng, data):
    function, values = trial.function, trial.values
    lanes = rng.choice([0, 1, 1, 3, 3, 4, 4, 9, 9, 21, 21] if max(x.size for x in values) < 200 else [2, 3])
    axes = [rng.choice([None, 0, rng.randint(0, x.ndim)]) for x in values]
    shifts = np.arange(lanes) * rng.randint(0, 1)
    each = [
        [x if axis is None else drawn(data, x.shape, x.dtype, trial.special) for x, axis in zip(values, axes)]
        for _ in range(lanes or 1)
    ]
    stacked = [
        x
        if axis is None
        else np.stack([lane[n] for lane in each], axis, dtype=x.dtype).take(range(lanes), axis)
        for n, (x, axis) in enumerate(zip(values, axes))
    ]

    def mapped(values, numbers):
        if shifts.any():
            return tracejit.vmap(function, (axes, 0))(values, numbers + tnp.arange(lanes)[:, None])
        return tracejit.vmap(function, (axes, None), axis_size=lanes)(values, numbers)

    whole = trial.changed(function=mapped, values=stacked)
    if not lanes:
        return whole
    lane = rng.randrange(lanes)
    alone = trial.changed(values=each[lane], numbers=trial.numbers + shifts[lane])
    got = [y[lane, ...] for y in whole.interpreted()]
    trial.require(got, alone.interpreted(), "vmap against a loop", alone.staged)
    return whole


def with_jit(trial, rng, data):
    return trial.changed(function=tracejit.jit(trial.function))


def build(seed):
    """A transformed random function with its arguments, and the source of the remaining choices."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    smooth, limit = rng.random() < 0.35, rng.choice([4, 16, 60, 60, 60, 500, 500, 500, 5000, 5000, 80_000])
    depth = rng.choice([0, 0, 1, 1, 1, 2, 2, 3] if limit <= 5000 else [0, 1])
    nesting = rng.choices([with_grad, with_vmap, with_jit, with_jvp], [3, 3, 2, smooth], k=depth)
    derived = nesting.count(with_grad) + nesting.count(with_jvp)
    if smooth:
        dtypes = [rows.FLOAT64 if derived or rng.random() < 0.5 else rows.FLOAT32] * rng.randint(1, 3)
    else:
        dtypes = [*rng.choices(DTYPES, k=rng.randint(0, 3)), rng.choice(INEXACT if derived else DTYPES)]
        if rng.random() < 0.15:
            dtypes = [rng.choice(_HALF_PRECISION)] * len(dtypes)
    special = not smooth and not derived and rng.random() < 0.3
    values = [drawn(data, random_shape(rng, limit), dtype, special) for dtype in dtypes]
    # Compiling takes most of the time, and each derivative about triples a program.
    steps = rng.randint(2, [10, 7, 4, 3][derived] + 2 * smooth)
    function = random_function(Builder if smooth else Mixed, seed, limit, steps)
    trial = Trial(function, values, data.integers(0, 1000, 11), smooth, special)
    for transform in nesting:
        trial = transform(trial, rng, data)
    return trial, rng


def check(seed, device="cpu", shrink=False):
    """Raise if this seed's program is wrong. Return the names of the primitives and dtypes it compiled.

    With `shrink`, it is transformed and compiled with shrunk thresholds, and interpreted with the usual ones.
    """
    with (
        tracejit.config.override(check_ir=True, device="cpu"),
        contextlib.ExitStack() as shrinking,
    ):
        trial, rng = build(seed)
        program, args = usual = trial.staged()
        expected = trial.interpreted() if trial.smooth else run_reference(program, args)
        if shrink:
            shrinking.enter_context(thresholds.shrunk(seed))
            program, args = trial.staged()
        donated = [n for n in range(len(args)) if rng.random() < 0.25]
        compiled = tracejit.jit(lambda *operands: evaluate(program, operands), donate_argnums=donated)
        bits, threads = rng.choice(["native", "native", 128, 256]), rng.randint(1, 3)
        with (
            tracejit.config.override(vector_bits=bits, num_threads=threads, device=device),
            guard_pages(rng.choice(["start", "end"]), large_inputs(program, donated))
            if device == "cpu"
            else contextlib.nullcontext() as runs,
            coverage.observed(program) as covered,
        ):
            got = [y.to_numpy() for y in compiled(*map(copy_from_numpy, args))]
        shrinking.close()
        trial.require(got, expected, "compiled against interpreted", lambda: usual)
        if device == "cpu":
            (fenced,) = runs
            if not all(np.array_equal(bytes_of(x), bytes_of(y)) for x, y in zip(fenced, got)):
                # LAPACK's roundings depend on alignment. Other code must not notice where its memory is.
                assert "foreign_call" in covered, "the results differ between guarded and ordinary memory"
                trial.require(fenced, expected, "guarded against interpreted", lambda: usual)
        return covered
