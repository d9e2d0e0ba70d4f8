"""Fourier transforms of a few points, as straight-line code on vectors of complex numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tracejit.lower_mlir.builder import Code, Value

Complex = tuple[Value, Value]


class Butterflies:
    """Complex arithmetic into one list of instructions. `sign` is that of the transform's exponent."""

    def __init__(self, code: Code, sign: int) -> None:
        self.code, self.sign, self.apply = code, sign, code.apply

    def add(self, x: Complex, y: Complex) -> Complex:
        return self.apply("add", x[0], y[0]), self.apply("add", x[1], y[1])

    def subtract(self, x: Complex, y: Complex) -> Complex:
        return self.apply("sub", x[0], y[0]), self.apply("sub", x[1], y[1])

    def conjugate(self, x: Complex) -> Complex:
        return x[0], self.apply("neg", x[1])

    def multiply(self, x: Complex, y: Complex) -> Complex:
        real = self.apply("fma", x[0], y[0], self.apply("neg", self.apply("mul", x[1], y[1])))
        return real, self.apply("fma", x[0], y[1], self.apply("mul", x[1], y[0]))

    def scaled(self, x: Complex, factor: float, plus: Complex | None = None) -> Complex:
        scale = self.code.constant(factor, x[0].dtype, x[0].width)
        if plus is None:
            return self.apply("mul", x[0], scale), self.apply("mul", x[1], scale)
        return self.apply("fma", x[0], scale, plus[0]), self.apply("fma", x[1], scale, plus[1])

    def _crossed(self, x: Complex, y: Complex) -> tuple[Complex, Complex]:
        """x plus and minus y turned by a quarter, in the direction of `sign`."""
        left = self.apply("sub", x[0], y[1]), self.apply("add", x[1], y[0])
        right = self.apply("add", x[0], y[1]), self.apply("sub", x[1], y[0])
        return (left, right) if self.sign > 0 else (right, left)

    def transform(self, points: Sequence[Complex]) -> list[Complex]:
        """Of 2, 4, 8 or an odd number of points."""
        count = len(points)
        if count % 2:
            return self._odd(points)
        even, odd = self.transform(points[::2]), self.transform(points[1::2])
        pairs = []
        for k, (x, y) in enumerate(zip(even, odd)):
            quarters, eighths = divmod(8 * k // count, 2)
            if eighths:
                y = self.scaled(self._crossed(y, y)[0], math.sqrt(0.5))
            pairs.append(self._crossed(x, y) if quarters else (self.add(x, y), self.subtract(x, y)))
        return [pair[half] for half in (0, 1) for pair in pairs]

    def _odd(self, points: Sequence[Complex]) -> list[Complex]:
        """Opposite points share their cosines, and opposite frequencies their sums."""
        count, results = len(points), list(points)
        steps = range(1, count // 2 + 1)
        sums = [self.add(points[j], points[-j]) for j in steps]
        gaps = [self.subtract(points[j], points[-j]) for j in steps]
        for k in steps:
            results[0] = self.add(results[0], sums[k - 1])
            cosines, sines = points[0], None
            for j, total, gap in zip(steps, sums, gaps):
                angle = 2 * math.pi * ((j * k + count // 2) % count - count // 2) / count
                cosines = self.scaled(total, math.cos(angle), cosines)
                sines = self.scaled(gap, math.sin(angle), sines)
            assert sines
            results[k], results[-k] = self._crossed(cosines, sines)
        return results
