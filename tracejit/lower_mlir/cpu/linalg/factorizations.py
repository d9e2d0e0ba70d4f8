"""LU, Cholesky, QR and substitution, as loops over a vector of matrices. The conventions are LAPACK's.

Each entry is finished by one dot product, which stays in a register. The code does not grow with the size.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.lower_mlir.builder import Builder, Cell, Value
from tracejit.lower_mlir.builder.vectors import any_lane, iota
from tracejit.lower_mlir.cpu.linalg.matrices import (
    Index,
    Matrix,
    integers_like,
    larger,
    power_of_two,
    reflection,
    sqrt,
    where,
)

_BLOCK = 4
"""Dot products that are computed together, to hide the latency of a multiply-add and share a load."""


def _in_blocks(code: Builder, start: Index, stop: int, write: Callable[[Value, int], None]) -> None:
    """Call `write(first, count)` for blocks that cover a range."""
    if stop >= _BLOCK:
        with code.loop(start, stop - _BLOCK + 1, _BLOCK) as first:
            write(first, _BLOCK)
        start = stop - ((stop - start) & _BLOCK - 1)
    if isinstance(start, Value):
        with code.loop(start, stop) as first:
            write(first, 1)
    elif start < stop:
        write(code.constant(start), stop - start)


def _reduce_row(
    x: Matrix, factors: Matrix, step: Value, start: Index, finish: Callable[[Value], Value] = lambda x: x
) -> None:
    """`x[step, start:] = finish(x[step, start:] - factors[step, :step] @ x[:step, start:])`."""
    code, factors = x.code, factors.at(step, 0)

    def write(first: Value, count: int) -> None:
        columns = x.at(0, first)
        target = columns.at(step, 0)
        sums = [Cell(code, target[0, n]) for n in range(count)]
        with code.loop(0, step) as term:
            factor, row = -factors[0, term], columns.at(term, 0)
            for n, total in enumerate(sums):
                total.set(factor.multiply_add(row[0, n], total.get()))
        for n, total in enumerate(sums):
            target[0, n] = finish(total.get())

    _in_blocks(code, start, x.shape[1], write)


def _swapped(chosen: Value, x: Value, y: Value) -> tuple[Value, Value]:
    """Exchanged in the chosen lanes. LLVM would turn a select into a masked store, which is slow on AMD."""
    code, bits = x.code, [x.code.cast(z, integers_like(x.dtype), bits=True) for z in (x, y)]
    difference = where(chosen, bits[0] ^ bits[1], 0)
    x, y = (code.cast(z ^ difference, x.dtype, bits=True) for z in bits)
    return x, y


def _exchange(matrices: Sequence[Matrix], step: Value, pivot: Value) -> None:
    """Swap row `step` with each lane's row `pivot`, which is not an earlier one.

    It visits each later row or each lane, whichever are fewer on average. Visiting only the rows that were
    chosen would be slower: a branch that depends on the data spoils the prediction of the loops after it.
    """
    first, integers = matrices[0], pivot.dtype
    code, rows, width = first.code, first.shape[0], first.width
    by_lane = width < rows / 2
    if by_lane:
        chosen_rows = code.alloca(width * integers.itemsize)
        code.store(pivot, chosen_rows)

    def swap(x: Matrix, start: Value, columns: int) -> None:
        block = x.at(0, start)
        top = block.at(step, 0)
        news = [Cell(code, top[0, n]) for n in range(columns)]
        with code.loop(0, width) if by_lane else code.loop(step + 1, rows) as row:
            chosen = first.number(row) == (iota(code, width, dtype=integers) if by_lane else pivot)
            if by_lane:
                row = code.cast(code.load(code.address(chosen_rows, row, integers), integers), INDEX)
            bottom = block.at(row, 0)
            for n, new in enumerate(news):
                taken, bottom[0, n] = _swapped(chosen, new.get(), bottom[0, n])
                new.set(taken)
        for n, new in enumerate(news):
            top[0, n] = new.get()

    with code.when(any_lane(pivot != first.number(step))):
        for x in matrices:
            _in_blocks(code, 0, x.shape[1], functools.partial(swap, x))


def lu(a: Matrix, pivots: Matrix, *others: Matrix) -> None:
    """Crout's elimination with partial pivoting. The rows of the `others` are exchanged too."""
    code, rows = a.code, a.shape[0]
    with code.loop(0, min(a.shape)) as step:
        _reduce_row(a.transposed, a.transposed, step, step)
        column = a.at(0, step)
        best, pivot = Cell(code, abs(column[step, 0])), Cell(code, a.number(step))
        with code.loop(step + 1, rows) as row:
            size = abs(column[row, 0])
            pivot.set(where(size > best.get(), a.number(row), pivot.get()))
            best.set(larger(size, best.get()))
        pivots[0, step] = code.cast(pivot.get(), pivots.dtype)
        _exchange([a, *others], step, pivot.get())
        divisor = where(best.get() != 0, column[step, 0], 1)
        with code.loop(step + 1, rows) as row:
            column[row, 0] = column[row, 0] / divisor
        _reduce_row(a, a, step, step + 1)


def row_order(pivots: Matrix, order: Matrix) -> None:
    """A user's pivots may name any row, or none."""
    code, size = order.code, order.shape[1]
    with code.loop(0, size) as row:
        order[0, row] = order.number(row)
    with code.loop(0, min(pivots.shape[1], size)) as step:
        pivot, own = pivots[0, step], Cell(code, order[0, step])
        with code.loop(0, size) as row:
            taken, order[0, row] = _swapped(pivot == order.number(row), own.get(), order[0, row])
            own.set(taken)
        order[0, step] = own.get()


def triangular_solve(a: Matrix, b: Matrix, lower: bool, unit: bool, transposed: bool) -> None:
    a = a.transposed if transposed else a
    if lower == transposed:
        a, b = a.upside_down.transposed.upside_down.transposed, b.upside_down
    with a.code.loop(0, a.shape[0]) as step:
        if unit:
            _reduce_row(b, a, step, 0)
        else:
            divisor = a[step, step]
            _reduce_row(b, a, step, 0, lambda x: x / divisor)


def substitute(factors: Matrix, b: Matrix, transposed: bool) -> None:
    """Solve with both triangles of an LU factorization."""
    for lower in (not transposed, transposed):
        triangular_solve(factors, b, lower, lower, transposed)


def solve(a: Matrix, b: Matrix, pivots: Matrix, transposed: bool) -> None:
    code, size = a.code, a.shape[0]
    lu(a, pivots, *[b] * (not transposed))
    substitute(a, b, transposed)
    if transposed:
        with code.loop(0, size) as count:
            step = size - 1 - count
            _exchange([b], step, code.cast(pivots[0, step], integers_like(a.dtype)))


def cholesky(a: Matrix) -> None:
    code, size = a.code, a.shape[0]
    good = Cell(code, code.constant(True, BOOL, a.width))
    with code.loop(0, size) as step:
        _reduce_row(a.transposed, a, step, step)
        corner = a.at(step, step)
        good.set(good.get() & (corner[0, 0] > 0))
        corner[0, 0] = root = sqrt(corner[0, 0])
        scale = 1 / root
        with code.loop(1, size - step) as n:
            corner[n, 0], corner[0, n] = corner[n, 0] * scale, a.constant(0)
    with code.when(any_lane(~good.get())), code.loop(0, size) as row, code.loop(0, row + 1) as column:
        a[row, column] = where(good.get(), a[row, column], math.nan)


def _reflect(x: Matrix, vectors: Matrix, weight: Value, step: Value, start: Value) -> None:
    """Apply reflector number `step` to the columns from `start` on."""
    code, vector, rows = x.code, vectors.at(0, step), x.shape[0]

    def write(first: Value, count: int) -> None:
        columns = x.at(0, first)
        top = columns.at(step, 0)
        sums = [Cell(code, top[0, n]) for n in range(count)]
        with code.loop(step + 1, rows) as number:
            factor, row = vector[number, 0], columns.at(number, 0)
            for n, total in enumerate(sums):
                total.set(factor.multiply_add(row[0, n], total.get()))
        amounts = [-weight * total.get() for total in sums]
        for n, amount in enumerate(amounts):
            top[0, n] = top[0, n] + amount
        with code.loop(step + 1, rows) as number:
            factor, row = vector[number, 0], columns.at(number, 0)
            for n, amount in enumerate(amounts):
                row[0, n] = factor.multiply_add(amount, row[0, n])

    _in_blocks(code, start, x.shape[1], write)


def reflectors(a: Matrix, weights: Matrix) -> None:
    code, rows = a.code, a.shape[0]
    with code.loop(0, min(a.shape)) as step:
        column, largest = a.at(0, step), Cell(code, a.constant(0))
        needed = Cell(code, code.constant(False, BOOL, a.width))
        with code.loop(step + 1, rows) as row:
            largest.set(larger(abs(column[row, 0]), largest.get()))
            needed.set(needed.get() | (column[row, 0] != 0))
        head, squares = column[step, 0], Cell(code, a.constant(0))
        scales = power_of_two(larger(abs(head), largest.get()))
        with code.loop(step, rows) as row:
            scaled = column[row, 0] * scales[1]
            squares.set(scaled.multiply_add(scaled, squares.get()))
        column[step, 0], weight, to_vector = reflection(head, squares.get(), needed.get(), scales)
        weights[0, step] = weight
        with code.loop(step + 1, rows) as row:
            column[row, 0] = to_vector(column[row, 0])
        _reflect(a, a, weight, step, step + 1)


def reflector_product(packed: Matrix, weights: Matrix, q: Matrix) -> None:
    code, count = q.code, weights.shape[1]
    with code.loop(0, q.shape[0]) as row, code.loop(0, q.shape[1]) as column:
        q[row, column] = where(row == column, q.constant(1), 0)
    with code.loop(0, count) as done:
        step = count - 1 - done
        _reflect(q, packed, weights[0, step], step, step)
