"""Eigenvalues and singular values of 2 x 2 and 3 x 3 matrices, with their vectors.

Reflections make the matrix tridiagonal or bidiagonal, shifted QR sweeps split off one value, and a formula
gives the other two. That is LAPACK's method. Its choices of shift, direction and sign are kept too, so that
the vectors have the signs that they have outside `jit`, which Jacobi's method would not give them.
Where LAPACK branches, each lane selects.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracejit.kernels.ir.expression import BOOL
from tracejit.lower_mlir.builder import Builder, Cell, Value
from tracejit.lower_mlir.builder.vectors import any_lane
from tracejit.lower_mlir.cpu.linalg.matrices import (
    Matrix,
    larger,
    largest_magnitude,
    power_of_two,
    reflection,
    smaller,
    sqrt,
    where,
)

_MAX_SWEEPS = 90
"""LAPACK gives up after 30 for each value. Two to four are usual."""

Vector = list[Value]
Rotation = tuple[Value, Value]
"""A cosine and a sine."""


def _picked(condition: Value, xs: Sequence[Value], ys: Sequence[Value]) -> Vector:
    return [where(condition, x, y) for x, y in zip(xs, ys)]


def _dot(xs: Sequence[Value], ys: Sequence[Value]) -> Value:
    total = xs[0] * ys[0]
    for x, y in zip(xs[1:], ys[1:]):
        total = x.multiply_add(y, total)
    return total


def _rotated(rotation: Rotation, x: Value, y: Value) -> tuple[Value, Value]:
    cosine, sine = rotation
    return cosine.multiply_add(x, sine * y), cosine.multiply_add(y, -sine * x)


def _givens(x: Value, y: Value) -> tuple[Rotation, Value]:
    """The rotation of (x, y) onto the first axis whose cosine is not negative, and the image."""
    power, inverse = power_of_two(largest_magnitude([x, y]))
    x, y = x * inverse + 0.0, y * inverse  # the sum makes a zero positive
    image = sqrt(_dot([x, y], [x, y])).copysign(x)
    return (where(y == 0, 1, x / image), where(y == 0, 0, y / image)), image * power


def _householder(column: Vector) -> tuple[Value, Callable[[Vector], Vector]]:
    """The reflection of a column onto the first axis: the image, and a function that applies it."""
    scales = power_of_two(largest_magnitude(column))
    scaled = [x * scales[1] for x in column]
    needed = functools.reduce(operator.or_, [x != 0 for x in column[1:]])
    image, weight, to_vector = reflection(column[0], _dot(scaled, scaled), needed, scales)
    tail = list(map(to_vector, column[1:]))

    def reflect(xs: Vector) -> Vector:
        amount = -weight * (xs[0] + _dot(tail, xs[1:]))
        return [xs[0] + amount, *(v.multiply_add(amount, x) for v, x in zip(tail, xs[1:]))]

    return image, reflect


def _transposed(rows: Sequence[Vector]) -> list[Vector]:
    return list(map(list, zip(*rows)))


@dataclasses.dataclass
class _Band:
    """A symmetric tridiagonal or an upper bidiagonal matrix, and the vectors that it is expressed in."""

    diagonal: Vector
    off: Vector
    bases: list[list[Vector]]
    """No bases, the eigenvectors, or the left and the right singular vectors."""

    def flat(self) -> Vector:
        return [*self.diagonal, *self.off, *(x for basis in self.bases for vector in basis for x in vector)]

    def holding(self, values: Sequence[Value]) -> _Band:
        """A band of this size with the values of another's `flat`."""
        rest = iter(values)
        take = lambda model: [next(rest) for _ in model]
        return _Band(take(self.diagonal), take(self.off), [list(map(take, basis)) for basis in self.bases])

    def copy(self) -> _Band:
        return self.holding(self.flat())

    def mirrored_where(self, condition: Value) -> _Band:
        """Transposed about the antidiagonal, so that a sweep runs the other way."""
        mirror = _Band(self.diagonal[::-1], self.off[::-1], [basis[::-1] for basis in self.bases[::-1]])
        return self.holding(_picked(condition, mirror.flat(), self.flat()))

    def rotate(self, position: int, *rotations: Rotation) -> None:
        """Rotate two neighbouring vectors of each basis."""
        for basis, rotation in zip(self.bases, rotations):
            pairs = [_rotated(rotation, x, y) for x, y in zip(basis[position], basis[position + 1])]
            basis[position : position + 2] = _transposed(list(map(list, pairs)))

    def swap_where(self, condition: Value, first: int, second: int) -> None:
        values = self.diagonal
        pair = [values[first], values[second]]
        values[first], values[second] = _picked(condition, pair[::-1], pair)
        for basis in self.bases:
            x, y = basis[first], basis[second]
            basis[first], basis[second] = _picked(condition, y, x), _picked(condition, x, y)

    def sort(self, wins: Callable[[Value, Value], Value], backward: bool = False) -> None:
        """A selection sort, as in LAPACK. Each scan's winner takes the next place from one end."""
        values, places = self.diagonal, list(range(len(self.diagonal)))
        while len(places) > 1:
            best, won = values[places[0]], [values[0].code.constant(True, BOOL, values[0].width)]
            for place in places[1:]:
                better = wins(values[place], best)
                best, won = where(better, values[place], best), [*(x & ~better for x in won), better]
            winners, target = dict(zip(places, won)), places.pop(-1 if backward else 0)
            for place in places:
                self.swap_where(winners[place], target, place)

    def without(self, negligible: Sequence[Value]) -> _Band:
        return _Band(self.diagonal, [where(n, 0, x) for n, x in zip(negligible, self.off)], self.bases)

    def is_unreduced(self) -> Value:
        return functools.reduce(operator.and_, [x != 0 for x in self.off])


class _State:
    """A band that a loop changes."""

    def __init__(self, code: Builder, band: _Band) -> None:
        self.code, self.model, self.cells = code, band, [Cell(code, x) for x in band.flat()]

    def get(self) -> _Band:
        return self.model.holding([cell.get() for cell in self.cells])

    def set_where(self, condition: Value, band: _Band) -> None:
        for cell, x in zip(self.cells, band.flat()):
            cell.set(where(condition, x, cell.get()))

    @contextlib.contextmanager
    def until_split(self) -> Iterator[Value]:
        """A loop, which yields the lanes whose band has no zero off the diagonal while there are any."""
        code, sweeps = self.code, Cell(self.code, self.code.constant(0))
        code.lines.append("scf.while : () -> () {")
        continues = any_lane(self.get().is_unreduced()) & (sweeps.get() < _MAX_SWEEPS)
        code.emit(f"scf.condition({continues.name})")
        code.lines.append("} do {")
        yield self.get().is_unreduced()
        sweeps.set(sweeps.get() + 1)
        code.emit("scf.yield")
        code.emit("}")


PairSolver = Callable[[Value, Value, Value], tuple[Vector, list[Rotation]]]
"""Diagonalizes a 2 x 2 band, given its entries by rows. Returns the values and a rotation for each basis."""


def _solve_last_pair(band: _Band, solver: PairSolver) -> None:
    """Diagonalize a band that has at most one entry off its diagonal."""
    values, present = band.diagonal, [x != 0 for x in band.off]
    entries = [values[0], band.off[0], values[1]]
    if len(values) > 2:
        entries = _picked(present[0], entries, [values[1], band.off[1], values[2]])
    pair, rotations = solver(*entries)
    for n, here in enumerate(present):
        values[n : n + 2] = _picked(here, pair, values[n : n + 2])
        if band.bases:
            band.rotate(n, *((where(here, c, 1), where(here, s, 0)) for c, s in rotations))


def _scaled_entries(a: Matrix, symmetric: bool) -> tuple[list[Vector], Value]:
    """The rows times a power of two, and its inverse. A matrix that is not finite gives zeros and NaN.

    The largest entry gets the largest size whose square is safe, which leaves the most room for small ones.
    """
    size, top = a.shape[0], 2.0 ** (np.finfo(a.dtype).maxexp // 2 - 6)
    rows = [[a[i, j] for j in range(size)] for i in range(size)]
    finite = functools.reduce(operator.and_, [abs(x) < math.inf for row in rows for x in row])
    entries = [x for n, row in enumerate(rows) for x in (row[: n + 1] if symmetric else row)]
    power, inverse = power_of_two(larger(largest_magnitude(entries), 1 / top))
    scale = inverse * top
    rows = [[where(finite, x * scale, 0) for x in row] for row in rows]
    return rows, where(finite, power * (1 / top), math.nan)


def _identity(a: Matrix) -> list[Vector]:
    return [[a.constant(i == j) for j in range(a.shape[0])] for i in range(a.shape[0])]


def _reflected_from(position: int, reflect: Callable[[Vector], Vector], rows: list[Vector]) -> list[Vector]:
    """Each row with a reflection applied to its entries from this position on."""
    return [[*row[:position], *reflect(row[position:])] for row in rows]


def _write(band: _Band, scale: Value, values: Matrix, bases: Sequence[Matrix]) -> None:
    """Store the values, and each basis as columns. Where `scale` is NaN, so is everything."""
    for n, x in enumerate(band.diagonal):
        values[0, n] = x * scale
    for basis, matrix in zip(band.bases, bases):
        for column, vector in enumerate(basis):
            for row, x in enumerate(vector):
                matrix[row, column] = where(scale == scale, x, scale)


def _unit_roundoff(x: Value) -> float:
    return float(np.finfo(x.dtype).eps) / 2


def _deflated_tridiagonal(band: _Band) -> _Band:
    values, tiny = band.diagonal, float(np.finfo(band.off[0].dtype).tiny)
    limits = [abs(x * y) * _unit_roundoff(x) ** 2 + tiny for x, y in itertools.pairwise(values)]
    return band.without([x * x <= limit for x, limit in zip(band.off, limits)])


def _tridiagonal_sweep(band: _Band) -> _Band:
    """An implicit QL step with Wilkinson's shift, which shrinks the first entry off the diagonal."""
    band = band.copy()
    values, off = band.diagonal, band.off
    half_gap = (values[1] - values[0]) * 0.5
    radius = sqrt(_dot([half_gap, off[0]], [half_gap, off[0]]))
    head = values[2] - values[0] + off[0] * (off[0] / (half_gap + radius.copysign(half_gap)))
    bulge, coupling, change = off[1], off[1], head.operand(0)
    for n in (1, 0):
        (cosine, sine), image = _givens(head, bulge)
        lower = values[n + 1] - change
        mixed = (values[n] - lower).multiply_add(sine, 2 * cosine * coupling)
        change, head = sine * mixed, cosine.multiply_add(mixed, -coupling)
        values[n + 1] = lower + change
        band.rotate(n, (cosine, -sine))
        bulge, coupling = sine * off[0], cosine * off[0]
    values[0], band.off = values[0] - change, [head, image]
    return band


def _symmetric_pair(a: Value, b: Value, c: Value) -> tuple[Vector, list[Rotation]]:
    """The eigenvalue of the larger magnitude comes first. The other is the determinant over it."""
    total, difference, twice = a + c, a - c, b + b
    radius = sqrt(_dot([difference, twice], [difference, twice]))
    first = (total + where(total < 0, -radius, radius)) * 0.5
    big, small = _picked(abs(a) > abs(c), [a, c], [c, a])
    second = where(total == 0, -first, (big / first).multiply_add(small, -(b / first) * b))
    along = difference + where(difference < 0, -radius, radius)
    is_steep = abs(along) > abs(twice)
    (major, minor), _ = _givens(*_picked(is_steep, [along, -twice], [-twice, along]))
    x, y = _picked(is_steep, [minor, major], [major, minor])
    cosine, sine = _picked((total < 0) ^ (difference < 0), [x, y], [-y, x])
    return [first, second], [(cosine, sine)]


def eigh(a: Matrix, values: Matrix, *bases: Matrix) -> None:
    """Reads the lower triangle, and gives the values in ascending order."""
    (rows, scale), size = _scaled_entries(a, symmetric=True), a.shape[0]
    if size == 2:
        band = _deflated_tridiagonal(
            _Band([rows[0][0], rows[1][1]], [rows[1][0]], [_identity(a)] * len(bases))
        )
    else:
        image, reflect = _householder([rows[1][0], rows[2][0]])
        half = [reflect([rows[1][1], rows[2][1]]), reflect([rows[2][1], rows[2][2]])]
        top, bottom = map(reflect, _transposed(half))
        start = [_reflected_from(1, reflect, _identity(a)) for _ in bases]
        band = _deflated_tridiagonal(_Band([rows[0][0], top[0], bottom[1]], [image, top[1]], start))
        upward = abs(band.diagonal[2]) < abs(band.diagonal[0])
        state = _State(a.code, band.mirrored_where(upward))
        with state.until_split() as active:
            state.set_where(active, _deflated_tridiagonal(_tridiagonal_sweep(state.get())))
        band = state.get().mirrored_where(upward)
        scale = where(band.is_unreduced(), math.nan, scale)
    _solve_last_pair(band, _symmetric_pair)
    band.sort(operator.lt)
    _write(band, scale, values, bases)


def _tolerance(x: Value) -> float:
    """The relative accuracy that LAPACK asks of singular values."""
    roundoff = _unit_roundoff(x)
    return min(max(roundoff**-0.125, 10), 100) * roundoff


def _lower_bounds(band: _Band) -> Vector:
    """Demmel and Kahan's recurrence, whose least term is near the smallest singular value."""
    bounds = [abs(band.diagonal[0])]
    for value, off in zip(band.diagonal[1:], band.off):
        bounds.append(where(bounds[-1] == 0, 0, abs(value) * (bounds[-1] / (bounds[-1] + abs(off)))))
    return bounds


def _smaller_singular_value(f: Value, g: Value, h: Value) -> Value:
    """Of an upper triangular 2 x 2 matrix. The sum and the difference of its two values are norms."""
    f, h = abs(f), abs(h)
    total, difference = (sqrt(_dot([x, g], [x, g])) for x in (f + h, f - h))
    return (f + f) / (total + difference) * h


def _shifted_sweep(band: _Band, shift: Value) -> _Band:
    """Golub and Kahan's step, which chases a bulge down the band."""
    band = band.copy()
    values, off = band.diagonal, band.off
    head = (abs(values[0]) - shift) * (shift.operand(1).copysign(values[0]) + shift / values[0])
    bulge = off[0]
    for n in range(2):
        right, image = _givens(head, bulge)
        if n:
            off[0] = image
        head, off[n] = _rotated(right, values[n], off[n])
        left, values[n] = _givens(head, right[1] * values[n + 1])
        head, values[n + 1] = _rotated(left, off[n], right[0] * values[n + 1])
        if not n:
            bulge, off[1] = left[1] * off[1], left[0] * off[1]
        band.rotate(n, left, right)
    off[1] = head
    return band


def _unshifted_sweep(band: _Band) -> _Band:
    """Demmel and Kahan's step, which subtracts nothing and so keeps tiny values accurate."""
    band = band.copy()
    values, off = band.diagonal, band.off
    left = right = values[0].operand(1), values[0].operand(0)
    for n in range(2):
        right, image = _givens(values[n] * right[0], off[n])
        if n:
            off[0] = left[1] * image
        left, values[n] = _givens(left[0] * image, values[n + 1] * right[1])
        band.rotate(n, left, right)
    last = values[2] * right[0]
    values[2], off[1] = last * left[0], last * left[1]
    return band


def _triangular_pair(f: Value, g: Value, h: Value) -> tuple[Vector, list[Rotation]]:
    """The singular values with signs, the larger first. Each is accurate to a few of its own roundings."""
    mirrored = abs(h) > abs(f)
    f, h = _picked(mirrored, [h, f], [f, h])
    gap, slope = (abs(f) - abs(h)) / abs(f), g / f
    rest = 2 - gap
    outer = sqrt(_dot([rest, slope], [rest, slope]))
    inner = where(gap == 0, abs(slope), sqrt(_dot([gap, slope], [gap, slope])))
    growth = (outer + inner) * 0.5
    tangent = (slope / (outer + rest) + slope / (inner + gap)) * (1 + growth)
    length = sqrt(tangent.multiply_add(tangent, 4))
    cosine, sine, one = 2 / length, tangent / length, f.operand(1)
    usual = [f * growth, h / growth, sine.multiply_add(slope, cosine) / growth, h / f * sine / growth]
    ratio = f / g
    first, second, *parts = _picked(
        abs(ratio) < _unit_roundoff(f), [g, ratio * h, one, h / g, ratio, one], [*usual, cosine, sine]
    )
    parts = _picked(mirrored, parts[::-1], parts)
    return [first, second], [(parts[0], parts[1]), (parts[2], parts[3])]


def _bidiagonal(a: Matrix, rows: list[Vector], vectors: bool) -> _Band:
    band, left, right = _Band([], [], []), _identity(a), _identity(a)
    for step in range(a.shape[0] - 1):
        first, *columns = _transposed(rows)
        image, reflect = _householder(first)
        band.diagonal.append(image)
        top, *rows = _transposed(list(map(reflect, columns)))
        left = _reflected_from(step, reflect, left) if vectors else left
        if len(top) > 1:
            top[0], reflect = _householder(top)
            rows = list(map(reflect, rows))
            right = _reflected_from(step + 1, reflect, right) if vectors else right
        band.off.append(top[0])
    band.diagonal.append(rows[0][0])
    band.bases = [_transposed(left), _transposed(right)] if vectors else []
    return band


def _split_bidiagonal(code: Builder, band: _Band, threshold: Value) -> _Band:
    """Sweep a 3 x 3 band, from its larger end, until an entry off the diagonal is negligible."""
    upward = abs(band.diagonal[0]) < abs(band.diagonal[2])
    state, tolerance = _State(code, band.mirrored_where(upward)), _tolerance(threshold)
    roundoff = _unit_roundoff(threshold)
    with state.until_split() as active:
        band = state.get()
        values, off, bounds = band.diagonal, band.off, _lower_bounds(band)
        last = abs(off[1]) <= tolerance * abs(values[2])
        first = ~last & (abs(off[0]) <= tolerance * bounds[0])
        last |= ~first & (abs(off[1]) <= tolerance * bounds[1])
        for cell, x in zip(state.cells[len(values) :], band.without([active & first, active & last]).off):
            cell.set(x)
        active &= ~(first | last)
        with code.when(any_lane(active)):
            shift = _smaller_singular_value(values[1], off[1], values[2])
            # A shift must not drown the smallest value, and one that is negligible does nothing.
            noise = max(roundoff, tolerance / 100) / (3 * tolerance) * largest_magnitude([*values, *off])
            shifts = functools.reduce(smaller, bounds) > noise
            shifts &= shift >= math.sqrt(roundoff) * abs(values[0])
            for lanes, sweep in (shifts, lambda x: _shifted_sweep(x, shift)), (~shifts, _unshifted_sweep):
                with code.when(any_lane(active & lanes)):
                    swept = sweep(state.get())
                    state.set_where(active & lanes, swept.without([abs(x) <= threshold for x in swept.off]))
    return state.get().mirrored_where(upward)


def svd(a: Matrix, values: Matrix, *bases: Matrix) -> None:
    """Of square matrices. Gives the values in descending order, and perhaps U and the transpose of V."""
    (rows, scale), size = _scaled_entries(a, symmetric=False), a.shape[0]
    band = _bidiagonal(a, rows, bool(bases))
    least = functools.reduce(smaller, _lower_bounds(band))
    threshold = larger(least * (_tolerance(least) / math.sqrt(size)), float(np.finfo(a.dtype).tiny))
    band = band.without([abs(x) <= threshold for x in band.off])
    if size > 2:
        band = _split_bidiagonal(a.code, band, threshold)
        scale = where(band.is_unreduced(), math.nan, scale)
    _solve_last_pair(band, _triangular_pair)
    for basis in band.bases[1:]:
        basis[:] = [_picked(x < 0, [-v for v in vector], vector) for x, vector in zip(band.diagonal, basis)]
    band.diagonal = list(map(abs, band.diagonal))
    if bases and size > 2:  # LAPACK sorts three times, and each sort may move the vectors of equal values
        band.sort(operator.le, backward=True)
        band.sort(operator.lt)
    band.sort(operator.gt)
    _write(band, scale, values, [*bases[:1], *(x.transposed for x in bases[1:])])
