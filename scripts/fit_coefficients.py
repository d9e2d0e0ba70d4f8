"""Fit the polynomials of the elementary functions, and write them to the package.

Run `python scripts/fit_coefficients.py` after changing a row of `fits`. Each polynomial is the
weighted minimax one, found by Remez's exchange on a grid. Its coefficients are then rounded one
at a time, the later ones making up for the rounding of the earlier ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

import mpmath as mp
from mpmath import mpf

OUTPUT = Path(__file__).resolve().parent.parent / "tracejit/kernels/math/coefficients.py"
PRECISION = {32: 24, 64: 53}
GRID_POINTS = 600
FRACTION_BITS = 1200

Function = Callable[[mpf], mpf]
Number = TypeVar("Number", bound=float)


@dataclass(frozen=True)
class Fit:
    """Find P so that `offset(x) + factor(x) * P(variable(x))` is near `target(x)` on `interval`.

    The error is measured in units of `unit(x)`, by default the target itself.
    """

    name: str
    formula: str
    terms: int
    interval: tuple[float, float]
    target: Function
    offset: Function = lambda x: mpf(0)
    factor: Function = lambda x: mpf(1)
    variable: Function = lambda x: x
    unit: Function | None = None


def square(x: mpf) -> mpf:
    return x * x


def cube(x: mpf) -> mpf:
    return x * x * x


def one(x: mpf) -> mpf:
    return mpf(1)


def identity(x: mpf) -> mpf:
    return x


def erf_inv_ratio(w: mpf) -> mpf:
    """erf_inv(x) / x, where w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def fits(width: int) -> Iterator[Fit]:
    """The polynomials for floats of this many bits. The intervals leave room for inexact reductions."""

    def pick(single: Number, double: Number) -> Number:
        return single if width == 32 else double

    # fmt: off
    half_ln2 = 0.3467
    yield Fit("EXP", "exp(r) = 1 + r P(r)", pick(5, 11), (-half_ln2, half_ln2), mp.exp, one, identity)
    yield Fit("EXP2", "2^r = 1 + r P(r)", pick(5, 11), (-0.5, 0.5), lambda r: 2**r, one, identity)
    yield Fit("EXPM1", "exp(r) - 1 = r + r^2 P(r)", pick(5, 11), (-half_ln2, half_ln2), mp.expm1,
              identity, square)
    yield Fit("TANH", "tanh(r) = r + r^3 P(r^2)", pick(2, 6), (0, half_ln2 / 2), mp.tanh,
              identity, cube, square)

    low, high = mp.sqrt(0.5) - 1e-6, mp.sqrt(2) + 1e-6
    ratio = (high - 1) / (high + 1)
    if width == 32:
        yield Fit("LOG", "log(1 + f) = f + f^2 P(f)", 8, (low - 1, high - 1), mp.log1p, identity, square)
    else:
        yield Fit("ATANH", "2 atanh(s) = 2 s + s^3 P(s^2)", 7, (0, ratio), lambda s: 2 * mp.atanh(s),
                  lambda s: 2 * s, cube, square)
        yield Fit("POW_LOG", "2 atanh(s / 2) = s + s^3 / 12 + s^5 P(s^2)", 8, (0, 2 * ratio),
                  lambda s: 2 * mp.atanh(s / 2), lambda s: s + s**3 / 12, lambda s: s**5, square)
        yield Fit("SHORT_LOG2", "2 atanh(s) / log(2) = s P(s^2), for float32 results", 5, (0, ratio),
                  lambda s: 2 * mp.atanh(s) / mp.ln2, factor=identity, variable=square)
        yield Fit("SHORT_EXP2", "2^r = 1 + r P(r), for float32 results", 6, (-0.5, 0.5),
                  lambda r: 2**r, one, identity)

    margin = pick(0.006, 0.0002)
    yield Fit("SIN", "sin(r) = r + r^3 P(r^2)", pick(4, 8), (0, mp.pi / 2 + margin), mp.sin,
              identity, cube, square)
    yield Fit("COT", "r cot(r) = 1 + r^2 P(r^2)", pick(4, 9), (0, mp.pi / 4 + margin),
              lambda r: r * mp.cot(r), one, square, square)
    yield Fit("ATAN", "atan(t) = t + t^3 P(t^2)", pick(8, 19), (0, 1), mp.atan, identity, cube, square)

    yield Fit("ERF", "log2(erfc(a)) = a P(a)", pick(8, 24), (0, pick(4, 6)),
              lambda a: mp.log(mp.erfc(a), 2), factor=identity,
              unit=lambda a: mp.erf(a) / mp.erfc(a) / mp.ln2)
    yield Fit("ERF_EXP2", "2^r - 1 = r P(r)", pick(6, 11), (-0.5, 0.5), lambda r: 2**r - 1, factor=identity)
    yield Fit("ERFC", "log(erfc(a) (1 + 13 a / 8)) + a^2 = v P(v - 1/2), with v = a / (a + 2)", pick(11, 27),
              (0, pick(10.5 / 12.5, 27.5 / 29.5)), erfc_exponent, factor=identity,
              variable=lambda v: v - 0.5, unit=one)
    yield Fit("ERF_INV", "erf_inv(x) / x = sqrt(pi) / 2 + w P(w - 3), with w = -log(1 - x^2)", pick(10, 23),
              (0, 6.26), erf_inv_ratio, lambda w: rounded(mp.sqrt(mp.pi) / 2, width), identity,
              lambda w: w - 3)
    centre = pick(3.25, 4.25)
    yield Fit("ERF_INV_TAIL", "erf_inv(x) / x = P(sqrt(w) - c), with c = 3.25 in float32, else 4.25",
              pick(8, 29), (2.49, pick(4, 6.01)), lambda s: erf_inv_ratio(s * s),
              variable=lambda s: s - centre)
    if width == 64:
        yield Fit("NDTRI_TAIL", "ndtri(p) / (p - 1/2) = s P(log(s) - 5/2), with s^2 = -log(4 p (1 - p))", 18,
                  (5.99, 27.3), ndtri_ratio, factor=identity, variable=lambda s: mp.log(s) - 2.5)
        formula = "erfcx(a) (a + 3) = P(v - 1/2), with v = a / (a + 3)"
        yield Fit("ERFCX", formula, 24, (0, 1), erfcx_numerator, variable=lambda v: v - 0.5)
        yield Fit("SHORT_ERFCX", f"{formula}, for float32 results", 12, (0, 1), erfcx_numerator,
                  variable=lambda v: v - 0.5)
        yield Fit("LGAMMA", "lgamma(2 + r) = r P(r)", 19, (-0.5, 0.5), lambda r: mp.loggamma(2 + r),
                  factor=identity)
        yield Fit("LGAMMA_TAIL", "lgamma(x) = (x - 1/2) log(x) - x + log(2 pi) / 2 + P(1 / x^2) / x", 6,
                  (0, 0.1), lambda u: stirling_error(1 / u), factor=identity, variable=square, unit=one)
        root = mp.findroot(mp.digamma, 1.46)
        yield Fit("DIGAMMA", "digamma(x) = (x - root) P(x - 3/2)", 23, (1, 2), mp.digamma,
                  factor=lambda x: x - root, variable=lambda x: x - 1.5)
        yield Fit("DIGAMMA_TAIL", "digamma(x) = log(x) - 1 / (2 x) + P(1 / x^2) / x^2", 6, (0, 0.1),
                  lambda u: mp.digamma(1 / u) + mp.log(u) + u / 2, factor=square, variable=square, unit=one)
        yield Fit("SHORT_ERF_INV", "erf_inv(x) / x = P(w - 3), for float32 results", 13, (0, 6.26),
                  erf_inv_ratio, variable=lambda w: w - 3)
        for order, form in enumerate(("P(v - 1/2)", "v P(v - 1/2)")):
            formula = f"i{order}e(a) sqrt(a + 4) = {form}, with v = a / (a + 4), for float32 results"
            yield Fit(f"SHORT_I{order}E", formula, 21, (0, 1), partial(bessel_numerator, order),
                      variable=lambda v: v - 0.5)
    # fmt: on


def erfc_exponent(v: mpf) -> mpf:
    a = 2 * v / (1 - v)
    return mp.log(mp.erfc(a) * (1 + 13 * a / 8)) + a * a


def erfcx_numerator(v: mpf) -> mpf:
    a = 3 * v / (1 - v)
    return mp.erfc(a) * mp.exp(a * a) * (a + 3)


def ndtri_ratio(s: mpf) -> mpf:
    """ndtri(p) / (p - 1/2) for a tiny p, where s^2 = -log(4 p (1 - p))."""
    distance = mp.sqrt(-mp.expm1(-s * s)) / 2
    log_p = -s * s - mp.log(2 + 4 * distance)
    return mp.findroot(lambda x: mp.log(mp.ncdf(-x)) - log_p, mp.sqrt(2) * s, tol=1e-60) / distance


def stirling_error(x: mpf) -> mpf:
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def bessel_numerator(order: int, v: mpf) -> mpf:
    a = 4 * v / (1 - v)
    return mp.besseli(order, a) * mp.exp(-a) * mp.sqrt(a + 4) / v**order


def rounded(value: mpf, width: int) -> mpf:
    with mp.workprec(PRECISION[width]):
        return +value


def sample(fit: Fit) -> tuple[list[list[mpf]], list[mpf]]:
    """The fit as an overdetermined linear system, whose residuals are the weighted errors."""
    low, high = map(mpf, fit.interval)
    rows, wanted = [], []
    for step in range(GRID_POINTS):
        x = low + (high - low) * (1 - mp.cospi((step + mpf(0.5)) / GRID_POINTS)) / 2
        target, factor, variable = fit.target(x), fit.factor(x), fit.variable(x)
        # The exchange needs a positive weight, so a factor's sign moves to the other side.
        weight = abs(factor / (fit.unit(x) if fit.unit else target))
        rows.append([weight * variable**power for power in range(fit.terms)])
        wanted.append(weight * (target - fit.offset(x)) / factor)
    return rows, wanted


def residuals(rows: Sequence[list[mpf]], wanted: Sequence[mpf], coefficients: Sequence[mpf]) -> list[mpf]:
    return [mp.fdot(row, coefficients) - value for row, value in zip(rows, wanted)]


def minimax(rows: Sequence[list[mpf]], wanted: Sequence[mpf]) -> list[mpf]:
    """Remez's exchange: level the error on a few points, then move them to its peaks."""
    terms = len(rows[0])
    points = [int((k + 0.5) * len(rows) / (terms + 1)) for k in range(terms + 1)]
    for _ in range(60):
        system = mp.matrix([rows[point] + [(-1) ** k] for k, point in enumerate(points)])
        *coefficients, level = mp.lu_solve(system, [wanted[point] for point in points])
        errors = residuals(rows, wanted, coefficients)
        sizes = [abs(error) for error in errors]
        if max(sizes) <= 1.001 * abs(level):
            return coefficients
        runs = groupby(range(len(rows)), key=lambda point: errors[point] > 0)
        points = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(points) > terms + 1:
            points.pop(0 if sizes[points[0]] < sizes[points[-1]] else -1)
    raise ArithmeticError("the exchange did not converge: try another interval or number of terms")


def round_coefficients(rows: Sequence[list[mpf]], exact: Sequence[mpf], width: int) -> list[mpf]:
    """Round from the constant term up, cancelling each change by least squares on the terms left."""
    columns = list(zip(*rows))
    gram = mp.matrix([[mp.fdot(left, right) for right in columns] for left in columns])
    coefficients = list(exact)
    for k in range(len(coefficients)):
        lost = coefficients[k] - rounded(coefficients[k], width)
        coefficients[k] = rounded(coefficients[k], width)
        if k + 1 < len(coefficients):
            for later, share in enumerate(mp.lu_solve(gram[k + 1 :, k + 1 :], gram[k + 1 :, k]), k + 1):
                coefficients[later] += lost * share
    return coefficients


def solve(fit: Fit, width: int) -> tuple[list[float], float]:
    """The rounded coefficients, and the largest weighted error that they leave."""
    rows, wanted = sample(fit)
    coefficients = round_coefficients(rows, minimax(rows, wanted), width)
    return [float(c) for c in coefficients], float(max(map(abs, residuals(rows, wanted, coefficients))))


def table_lines(variants: Sequence[tuple[int, Fit]]) -> Iterator[str]:
    yield f"# {variants[0][1].formula}"
    yield f"{variants[0][1].name} = {{"
    for width, fit in variants:
        coefficients, error = solve(fit, width)
        print(f"{fit.name:14} float{width} {fit.terms:3} terms, error {error:.1e}")
        yield f"    {width}: (  # error {error:.1e}"
        for start in range(0, len(coefficients), 4):
            yield "        " + " ".join(f"{c!r}," for c in coefficients[start : start + 4])
        yield "    ),"
    yield "}"


def constant_lines() -> Iterator[str]:
    yield "# Each is its constant times 2^FRACTION_BITS, rounded down."
    yield f"FRACTION_BITS = {FRACTION_BITS}"
    with mp.workprec(FRACTION_BITS + 64):
        for name, value in (("LN2", mp.ln2), ("PI", mp.pi)):
            digits = f"{int(mp.ldexp(value, FRACTION_BITS)):x}"
            yield f"{name} = int("
            yield from (f'    "{digits[start : start + 80]}"' for start in range(0, len(digits), 80))
            yield "    , 16)"


def main() -> None:
    mp.mp.dps = 100
    tables: dict[str, list[tuple[int, Fit]]] = {}
    for width in PRECISION:
        for fit in fits(width):
            tables.setdefault(fit.name, []).append((width, fit))
    lines = [
        '"""Polynomial coefficients by float width, constant term first, and long constants.',
        "",
        "Written by scripts/fit_coefficients.py: change that script, not this file.",
        '"""',
        "",
        "# fmt: off",
    ]
    for variants in tables.values():
        lines += [*table_lines(variants), ""]
    OUTPUT.write_text("\n".join([*lines, *constant_lines()]) + "\n")


if __name__ == "__main__":
    main()
