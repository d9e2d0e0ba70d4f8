"""Fourier transforms of a few points, as straight-line code on vectors of complex numbers."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from tracejit.lower_mlir.builder import Value


@dataclasses.dataclass(eq=False, slots=True)
class Complex:
    real: Value
    imag: Value

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        real = self.real.multiply_add(other.real, -(self.imag * other.imag))
        return Complex(real, self.real.multiply_add(other.imag, self.imag * other.real))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def scaled(self, factor: float, plus: Complex | None = None) -> Complex:
        scale = self.real.operand(factor)
        if plus is None:
            return Complex(self.real * scale, self.imag * scale)
        return Complex(self.real.multiply_add(scale, plus.real), self.imag.multiply_add(scale, plus.imag))


def _plus_minus_i(x: Complex, y: Complex, sign: int) -> tuple[Complex, Complex]:
    """x + sign * i * y, and x - sign * i * y."""
    plus, minus = Complex(x.real - y.imag, x.imag + y.real), Complex(x.real + y.imag, x.imag - y.real)
    return (plus, minus) if sign > 0 else (minus, plus)


def butterfly(points: Sequence[Complex], sign: int) -> list[Complex]:
    """The transform of 2, 4, 8 or an odd number of points. `sign` is that of its exponent."""
    count = len(points)
    if count % 2:
        return _odd_butterfly(points, sign)
    pairs = []
    for k, (x, y) in enumerate(zip(butterfly(points[::2], sign), butterfly(points[1::2], sign))):
        quarters, eighths = divmod(8 * k // count, 2)  # the twiddle factor's angle, in parts of a circle
        if eighths:
            y = _plus_minus_i(y, y, sign)[0].scaled(math.sqrt(0.5))
        pairs.append(_plus_minus_i(x, y, sign) if quarters else (x + y, x - y))
    return [pair[half] for half in (0, 1) for pair in pairs]


def _odd_butterfly(points: Sequence[Complex], sign: int) -> list[Complex]:
    """Opposite points share their cosines, and opposite frequencies their sums."""
    count, results = len(points), list(points)
    positive = range(1, count // 2 + 1)
    sums, differences = [points[j] + points[-j] for j in positive], [points[j] - points[-j] for j in positive]
    for k in positive:
        results[0] += sums[k - 1]
        cosines, sines = points[0], None
        for j, total, difference in zip(positive, sums, differences):
            angle = 2 * math.pi * ((j * k + count // 2) % count - count // 2) / count
            cosines, sines = total.scaled(math.cos(angle), cosines), difference.scaled(math.sin(angle), sines)
        assert sines
        results[k], results[-k] = _plus_minus_i(cosines, sines, sign)
    return results
