"""Telling a wrong result from one that only rounded differently.

No fixed tolerance can: a difference of nearly equal numbers, a threshold or a chaotic loop magnifies one
rounding without limit. So the Program is run again with noise of a few ulp on every operation that rounds,
and an element may differ by a small multiple of how far that moves it.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.execution.debugging.tape import interpreted, retyped
from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import control
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float

Arrays = Sequence[np.ndarray]
Case = tuple[Program, Arrays]

_ULPS = 4
"""The noise on one operation, which is about the error of the least accurate elementary functions."""
_MARGIN = 8
"""A result is right if its error is within this multiple of how far some run with noise moved it."""
_SAMPLES = 64
"""The most runs with noise. A right result usually needs few, so only a wrong one pays for them all."""


def _widened(x: np.ndarray) -> np.ndarray:
    return x.astype(np.complex128 if x.dtype in dtypes.COMPLEX else np.float64)


def _ulp(magnitude: np.ndarray, dtype: np.dtype) -> np.ndarray:
    info = ml_dtypes.finfo(dtype)
    return np.where(magnitude == 0, 0, float(info.eps) * magnitude + float(info.smallest_subnormal))


def _is_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(x).all() for x in arrays if is_float(x))


class _Noise:
    """Programs whose operations round at random."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.trips: dict[Equation, int] = collections.defaultdict(int)
        self.gaps: dict[tuple[Equation, int], np.ndarray] = {}
        self.compared: collections.Counter[Equation] = collections.Counter()
        self.on = False
        self.together = False
        """Whether an operation's results all move one way, as equal terms do when they round."""

    def run(self, program: Program, args: Arrays) -> list[np.ndarray]:
        self.compared.clear()
        return interpreted(program, args)

    def applied(self, program: Program) -> Program:
        return Program(program.inputs, map(self._equation, program.equations), program.outputs)

    def _equation(self, equation: Equation) -> Equation:
        primitive, combine = equation.primitive, equation.params.get("combine")
        reference: Callable[..., Any] | None = primitive.reference
        if primitive is control.while_loop:
            reference = functools.partial(self._while, equation)
        elif (
            primitive in (elementwise.eq, elementwise.ne) and equation.inputs[0].type.dtype in dtypes.INEXACT
        ):
            reference = functools.partial(self._equality, equation)
        elif any(equation.programs()) or primitive.family == "view" or combine in ("set", "max", "min"):
            pass
        elif not primitive.traits.exact and any(y.type.dtype in dtypes.INEXACT for y in equation.outputs):
            reference = functools.partial(self._rounded, equation)
        noisy = dataclasses.replace(primitive, reference=reference, registered=False)
        return Equation(
            noisy, equation.inputs, map_programs(equation, self.applied), equation.outputs, equation.source
        )

    def _while(
        self, equation: Equation, *args: np.ndarray, test: Program, body: Program, consts: int
    ) -> Arrays:
        """With noise, a loop that waits for a value to settle might never end."""
        state, count = list(args), 0
        while run_reference(test, state)[0] and not (self.on and count > 2 * self.trips[equation] + 16):
            state[consts:], count = run_reference(body, state), count + 1
        self.trips[equation] = max(self.trips[equation], 0 if self.on else count)
        return state[consts:]

    def _equality(self, equation: Equation, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Noise would hardly ever make two values equal, so those within its reach compare at random."""
        self.compared[equation] += 1
        key, gap = (equation, self.compared[equation]), _widened(x) - _widened(y)
        exact = equation.primitive.run([x, y], {})[0]
        quiet = self.gaps.get(key, gap) if self.on else self.gaps.setdefault(key, gap)
        return exact ^ ((np.abs(quiet) < _MARGIN * np.abs(gap - quiet)) & (self.random.random(x.shape) < 0.5))

    def _perturbed(self, x: np.ndarray, magnitude: np.ndarray) -> np.ndarray:
        signs = lambda: self.random.integers(0, 2, () if self.together else x.shape) * 2.0 - 1
        direction = signs() + 1j * signs() if x.dtype in dtypes.COMPLEX else signs()
        moved = _widened(x) + direction * _ULPS * _ulp(magnitude, x.dtype)
        return np.asarray(np.where(np.isfinite(x), moved, _widened(x)).astype(x.dtype))

    def _rounded(self, equation: Equation, *args: np.ndarray, **params: Any) -> Any:
        primitive = equation.primitive
        if not self.on:
            results = primitive.run(args, params)
            return results if primitive.multiple else results[0]

        def of(change: Callable[[np.ndarray], np.ndarray], **options: Any) -> list[np.ndarray]:
            return primitive.run(
                [np.asarray(change(x)) if is_float(x) else x for x in args], params | options
            )

        if primitive.traits.sums and params.get("combine", "add") == "add":
            positive = {"signs": (1, 1)} if "signs" in params else {}
            results = of(lambda x: x)
            (sizes,), (counts,) = of(np.abs, **positive), of(np.ones_like, **positive)
            scale = np.sqrt(np.maximum(np.abs(_widened(counts)), 1)) * (2**11 if params.get("tf32") else 1)
            magnitudes = [np.abs(_widened(sizes)) * scale]
        elif primitive.family == "elementwise":
            results = of(lambda x: x)
            magnitudes = [np.abs(_widened(results[0]))]
        else:  # an algorithm of many steps: right for nearby operands, and to within its largest result
            results = of(lambda x: self._perturbed(x, np.abs(_widened(x))))
            if not _is_finite(args) and not _is_finite(results):
                # How far a NaN or an infinity spreads, and as which, depends on the order of the steps.
                non_finite = self.random.choice([np.nan, np.inf])
                results = [np.full_like(y, non_finite) if is_float(y) else y for y in results]
            sizes_of = (np.abs(_widened(y)) if is_float(y) else np.zeros(()) for y in results)
            longest = max(max(x.shape, default=1) for x in args)
            magnitudes = [size.max(initial=0, where=np.isfinite(size)) * longest**0.5 for size in sizes_of]
        results = [self._perturbed(y, size) if is_float(y) else y for y, size in zip(results, magnitudes)]
        return results if primitive.multiple else results[0]


def _distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """0 between equal values, NaNs included, and infinite between others that cannot be subtracted."""
    if not is_float(x):
        return np.where(x == y, 0, np.inf)
    x, y = _widened(x), _widened(y)
    gap = np.abs(x - y)
    return np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.where(np.isnan(gap), np.inf, gap))


def unexplained(got: Arrays, expected: Arrays, cases: Callable[[], Sequence[Case]]) -> tuple[int, Any] | None:
    """The first result that rounding does not explain, and a mask of its wrong elements.

    `cases` gives the Programs, with their arguments, whose rounding counts.
    """
    with np.errstate(all="ignore"):
        gaps = [_distance(x, y) for x, y in zip(got, expected, strict=True)]
        wrong = [
            gap > (np.nan_to_num(_ULPS * _ulp(np.abs(_widened(y)), y.dtype), posinf=0) if is_float(y) else 0)
            for gap, y in zip(gaps, expected)
        ]
        if not any(map(np.any, wrong)):
            return None
        noise = _Noise()
        runs = [functools.partial(noise.run, noise.applied(program), args) for program, args in cases()]
        types = [ArrayType(y.shape, y.dtype) for y in expected]
        noiseless = [retyped(run(), types) for run in runs]
        noise.on = True
        for sample in range(_SAMPLES):
            noise.together = sample // len(runs) % 2 == 1
            try:
                moved = retyped(runs[sample % len(runs)](), types)
            except (ArithmeticError, IndexError, ValueError):  # the noise took it out of its domain
                continue
            for number, (x, y) in enumerate(zip(moved, noiseless[sample % len(runs)])):
                wrong[number] = wrong[number] & (gaps[number] > _MARGIN * _distance(x, y))
            if not any(map(np.any, wrong)):
                return None
    return next((number, mask) for number, mask in enumerate(wrong) if mask.any())
