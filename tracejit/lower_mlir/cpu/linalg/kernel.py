"""The CPU's kernel for `small_matrices`.

A task transposes a vector of matrices into scratch that stays in its core's cache, runs a routine there, and
transposes the results out. No lane reads another, so a matrix's results do not depend on its neighbours.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tracejit.kernels.ir.expression import Constant, Expr
from tracejit.kernels.ir.steps import Buffer, CustomKernel
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.types import INT32
from tracejit.lower_mlir.builder.vectors import transposed
from tracejit.lower_mlir.cpu.linalg import factorizations, spectra
from tracejit.lower_mlir.cpu.linalg.matrices import Matrix
from tracejit.lower_mlir.cpu.scheduling.tasks import Stage
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import ceil_div, hint, minimum

_TASKS = 256
"""Several for each thread of a large machine, so that a late one delays the rest little."""
_SQUARE_SIDE = 8
"""A larger square would spill registers while it is transposed."""
_PADDED_ROW = 16
"""Rows of a multiple of this many entries are padded, or a column would fall into few sets of the cache."""
_SPECTRUM_WORK = 200
"""Instructions for each entry in a routine that iterates."""


class _Routine(NamedTuple):
    write: Callable[..., None]
    """Takes the operands' matrices, then those of the other results, and the options."""
    in_place: int | None = None
    """The operand that becomes the first result."""
    iterates: bool = False
    needs_pivots: bool = False
    """Whether it takes one more matrix, for pivots that are not a result."""


_ROUTINES = {
    "lu": _Routine(factorizations.lu, in_place=0),
    "row_order": _Routine(factorizations.row_order),
    "solve": _Routine(factorizations.solve, in_place=1, needs_pivots=True),
    "substitute": _Routine(factorizations.substitute, in_place=1),
    "triangular_solve": _Routine(factorizations.triangular_solve, in_place=1),
    "cholesky": _Routine(factorizations.cholesky, in_place=0),
    "reflectors": _Routine(factorizations.reflectors, in_place=0),
    "reflector_product": _Routine(factorizations.reflector_product),
    "eigh": _Routine(spectra.eigh, iterates=True),
    "svd": _Routine(spectra.svd, iterates=True),
}


class _Layout(NamedTuple):
    """One matrix in scratch. A vector is a matrix of one row."""

    rows: int
    columns: int
    dtype: np.dtype

    @property
    def pitch(self) -> int:
        return self.columns + (self.columns % _PADDED_ROW == 0)


def _layout(shape: tuple[int, ...], dtype: np.dtype) -> _Layout:
    return _Layout(math.prod(shape[:-1]), shape[-1], dtype)


def _copy(x: Matrix, array: str, first: Value, last: Value, register: int, inward: bool) -> None:
    """Between an array's matrices from `first` on and the lanes of `x`. Lanes past `last` repeat that one."""
    code, dtype, size = x.code, x.dtype, math.prod(x.shape)
    runs, length = (1, size) if x.strides[0] == x.shape[1] else x.shape
    side = min(_SQUARE_SIDE, register // dtype.itemsize, x.width, 1 << length.bit_length() - 1)
    with code.loop(0, x.width, side) as lane:
        starts = [code.address(array, (first + lane + n).minimum(last) * size, dtype) for n in range(side)]
        lanes = code.address(x.address, lane, dtype)
        with code.loop(0, runs) as run, code.loop(0, length, side) as position:
            position = position.minimum(length - side)  # the last square may overlap the one before it
            offset = run * length + position
            down = code.address(lanes, (run * x.strides[0] + position) * x.width, dtype)
            in_array = [code.address(start, offset, dtype) for start in starts]
            in_scratch = [code.address(down, n * x.width, dtype) for n in range(side)]
            read, written = (in_array, in_scratch) if inward else (in_scratch, in_array)
            for value, address in zip(transposed([code.load(at, dtype, side) for at in read]), written):
                code.store(value, address)


def _fill(x: Matrix, literal: Expr) -> None:
    assert isinstance(literal, Constant)
    with x.code.loop(0, x.shape[0]) as row, x.code.loop(0, x.shape[1]) as column:
        x[row, column] = x.code.constant_bits(literal.bits, x.dtype, x.width)


def small_matrices_stage(kernel: CustomKernel, target: Target) -> Stage:
    routine, count = _ROUTINES[kernel.params["routine"]], kernel.types[0].shape[0]
    reused = [] if routine.in_place is None else [routine.in_place]
    layouts = [_layout(x.shape[1:], x.dtype) for x in kernel.types]
    layouts += [_layout(x.shape, x.dtype) for x in kernel.params["results"][len(reused) :]]
    results = [*reused, *range(len(kernel.types), len(layouts))]
    layouts += [_Layout(1, layouts[0].rows, INT32)] * routine.needs_pivots
    entries = sum(x.rows * x.columns for x in layouts)
    # An iteration for values alone waits for its divisions, and has the registers to do two vectors at once.
    registers = 2 if routine.iterates and len(results) == 1 else 1
    width = registers * target.vector_bytes // layouts[0].dtype.itemsize
    width = min(width, 1 << (hint(count) - 1).bit_length())
    scratch = [Buffer(x.rows * x.pitch * width, x.dtype) for x in layouts]
    vectors = ceil_div(count, width)
    tasks = minimum(vectors, _TASKS)

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        matrices = [
            Matrix(code, pointer(buffer), x.dtype, width, (x.rows, x.columns), (x.pitch, 1))
            for buffer, x in zip(scratch, layouts)
        ]
        start, stop = ((n * code.constant(vectors)).trunc_div(code.constant(tasks)) for n in (task, task + 1))
        with code.loop(start, stop) as vector:
            place = vector * width, code.constant(count) - 1, target.vector_bytes
            for matrix, operand in zip(matrices, kernel.inputs):
                if isinstance(operand, Buffer):
                    _copy(matrix, pointer(operand), *place, inward=True)
                else:
                    _fill(matrix, operand)
            routine.write(*matrices, **dict(kernel.params["options"]))
            for number, result in zip(results, kernel.results):
                _copy(matrices[number], pointer(result), *place, inward=False)

    entry_work = _SPECTRUM_WORK if routine.iterates else layouts[0].columns + _SQUARE_SIDE
    return Stage(tasks, vectors * (registers * entries * entry_work), write, private=tuple(scratch))
