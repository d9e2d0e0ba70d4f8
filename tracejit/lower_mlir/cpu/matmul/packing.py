"""Bringing the operands of a matrix multiplication into the order in which its tiles read them.

An operand may be any view, such as the sliding windows of a convolution. Only a block is ever copied.
A *strip* is one tile's rows of the left operand, and a *panel* is one tile's columns of the right.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Store
from tracejit.kernels.loops.accesses import loaded_offsets, needs_no_gather, strides_of
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.kernels.loops.nests import Nest
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.memory import CACHE_LINE
from tracejit.lower_mlir.cpu.matmul.blocking import BlockBounds, Blocking
from tracejit.lower_mlir.cpu.matmul.tiling import Tiling
from tracejit.lower_mlir.cpu.scheduling.transposes import copy_transposed
from tracejit.lower_mlir.emitters.expressions import ExpressionWriter, Pointers
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter
from tracejit.lower_mlir.emitters.scopes import Scope, Span
from tracejit.runtime.native.target import Target
from tracejit.trace.sizes import hint, is_dynamic, known_at_most, minimum

GATHER_CYCLES, TRANSPOSE_CYCLES = 1.2, 0.3
"""The cost of copying one element by gathers, and by transposes in registers."""
_FAR_BYTES = 1024
"""Accesses at this stride compete for the same sets of the L1 cache, and are not prefetched well."""
_GROUP_BYTES = 192
"""A transposed left operand is packed three cache lines at a time, so that each is read once."""
_GROUPED_CONTRACTION = 64
"""With a shorter contraction, those lines stay in the cache from one strip to the next."""
_STEPS_AHEAD = 16
"""How far along the contraction that packing prefetches."""


def is_uncached(buffer: Buffer, target: Target) -> bool:
    """Whether a buffer is too large to count on finding in the L2 cache, beside the packed blocks."""
    return hint(buffer.nbytes) >= target.cache_bytes // 8


def copy_cycles(offsets: Sequence[Expr], axis: Expr, lanes: int) -> float:
    """The cost for each element of a copy whose inner loop is over this axis."""
    if not needs_no_gather(offsets, axis, lanes):
        return GATHER_CYCLES
    stride = max([abs(index.stride_along(offset, axis, lanes) or 0) for offset in offsets] + [1])
    return min((2 * stride * math.ceil(hint(axis.size) / lanes) + 1) / hint(axis.size), GATHER_CYCLES)


def write_block(
    writer: LoopWriter,
    scope: Scope,
    stores: Sequence[Store],
    loops: dict[Expr, Span],
    blocks: Sequence[tuple[Blocking, BlockBounds]],
    width: int,
) -> None:
    """Stores over some loops and then over a block of each merged axis, of which the last is contiguous."""
    spans = {x.split: bounds.split for x, bounds in blocks if x.length != x.split.size}
    last = blocks[-1][0]
    vector = last.split if last.split in spans and not last.inner else None
    whole = tuple(axis for x, _ in blocks for axis in (x.split, *x.inner) if axis not in spans)
    for part in normalize(Kernel(tuple(store.map(lambda x: x, whole) for store in stores))):
        nest = Nest((*loops, *spans), vector, width if vector is not None else 0)
        writer.stores(scope.isolated(), nest, part.stores, {**loops, **spans})


def redirected(pointer: Pointers, buffer: Buffer, address: str) -> Pointers:
    return lambda other: address if other is buffer else pointer(other)


class RightLayout(enum.Enum):
    """How a block of the right operand reaches the tiles."""

    IN_PLACE = enum.auto()
    PANELS = enum.auto()
    TRANSPOSED_PANELS = enum.auto()
    """Panels, from an operand that is contiguous along the contraction."""
    ROWS = enum.auto()
    """A row-major copy, which any view allows."""


class OperandBlock(NamedTuple):
    """Where a tile finds an operand: the first element, and its strides along the contraction and across."""

    address: str
    contraction_stride: int
    stride: int


class Packer:
    def __init__(self, view: MatmulView, tiling: Tiling, target: Target) -> None:
        self.view, self.tiling, self.target, self.dtype = view, tiling, target, view.dtype
        lanes, length, tile_columns = tiling.lanes, tiling.contraction.size, tiling.tile_columns
        self.left_strides = left = strides_of(view.left, view.contraction, view.row)
        self.right_strides = right = strides_of(view.right, view.contraction, view.column)
        aligned, self.layout = tiling.columns.is_aligned(tile_columns), RightLayout.ROWS
        is_transposed = right and right[0] == 1 and hint(right[1]) > Builder.max_shuffled_stride
        if tiling.in_place:
            self.layout = RightLayout.IN_PLACE
        elif aligned and is_transposed and tiling.contraction.is_aligned(8):  # as `copy_transposed` needs
            self.layout = RightLayout.TRANSPOSED_PANELS
        elif aligned and needs_no_gather(loaded_offsets(view.right), view.column, tile_columns):
            self.layout = RightLayout.PANELS
        # Each pitch is an odd number of vectors, so that rows do not compete for the same sets of the cache.
        has_several_panels = tiling.columns.size > tile_columns
        self.pitch = (math.ceil(tiling.columns.size / lanes) | has_several_panels) * lanes
        self.strip_pitch = (math.ceil(length / lanes) | 1) * lanes
        whole_panels = index.round_up(tiling.columns.size, tile_columns)
        row = self.pitch if self.layout is RightLayout.ROWS else whole_panels
        self.panels = Buffer(0 if tiling.in_place else length * row + 2 * tile_columns, self.dtype)
        by_rows = bool(left and left[0] == 1 and hint(left[1]) > 0)
        self.left_streams = by_rows and isinstance(view.left, Load) and is_uncached(view.left.buffer, target)
        """Whether the left operand is read in place, and may come from beyond the cache."""
        self.may_lack_rows = not known_at_most(tiling.tile_rows, view.row.size)
        """Whether the matrix has a dynamic number of rows, which may be fewer than a tile has."""
        self.group_rows = 0
        """If the left operand is transposed: how many of its rows are packed at once, as several strips."""
        is_far = left and left[1] == 1 and hint(left[0]) * self.dtype.itemsize >= _FAR_BYTES
        if is_far and has_several_panels and length >= _GROUPED_CONTRACTION and not is_dynamic(view.row.size):
            wanted = index.round_up(_GROUP_BYTES // self.dtype.itemsize, tiling.tile_rows)
            self.group_rows = min(wanted, hint(tiling.block_rows))
        self.strip = Buffer((self.group_rows if left else tiling.tile_rows) * self.strip_pitch, self.dtype)

    def left_cycles(self) -> float:
        """The cost of packing, for each element."""
        offsets, last = loaded_offsets(self.view.unmerged[0]), self.view.parts[self.view.contraction][-1]
        return 0 if self.left_strides else copy_cycles(offsets, last, self.tiling.lanes)

    def right_cycles(self) -> float:
        if self.layout is RightLayout.ROWS:
            last = self.view.parts[self.view.column][-1]
            return copy_cycles(loaded_offsets(self.view.unmerged[1]), last, self.tiling.lanes)
        if self.layout is RightLayout.PANELS:
            return 2 / self.tiling.lanes  # a load and a store
        return 0 if self.layout is RightLayout.IN_PLACE else TRANSPOSE_CYCLES

    def offset(self, code: Builder, address: str, *terms: tuple[Value, int]) -> str:
        """An address, moved by each position times its stride."""
        for position, stride in terms:
            address = code.address(address, position * stride, self.dtype)
        return address

    def _writer(self, pointer: Pointers, scratch: Buffer, origin: str) -> LoopWriter:
        """Stores index the scratch by positions in the whole operand, so its `origin` may lie before it."""
        return LoopWriter(redirected(pointer, scratch, origin), self.target, reduces=False)

    def _element(self, scope: Scope, pointer: Pointers, operand: Expr, at: dict[Expr, Value]) -> str:
        inner = scope.isolated().bind_all(at.items())
        assert isinstance(operand, Load)
        return ExpressionWriter(pointer).element(inner, operand.buffer, operand.args[0])

    def group(self, scope: Scope, pointer: Pointers, rows: Span, contraction: BlockBounds) -> None:
        """Pack several strips of a transposed left operand."""
        assert self.left_strides
        view, tile_rows, code, stride = self.view, self.tiling.tile_rows, scope.code, self.left_strides[0]
        at = {view.row: code.constant(0), view.contraction: contraction.merged.start}
        corner = self._element(scope, pointer, view.left, at)
        with code.loop(0, contraction.merged.length()) as k:
            source = self.offset(code, corner, (k, stride))
            place = self.offset(code, pointer(self.strip), (k, tile_rows), (rows.start, -self.strip_pitch))
            later = code.address(source, _STEPS_AHEAD * stride, self.dtype)
            ahead = self.offset(code, later, (rows.start, 1))
            for shift in range(0, _GROUP_BYTES + 1, CACHE_LINE):
                code.prefetch(code.address(ahead, shift))
            with code.loop(*rows, tile_rows) as row:
                top = row.minimum(view.row.size - tile_rows)
                values = code.load(code.address(source, top, self.dtype), self.dtype, tile_rows)
                code.store(values, self.offset(code, place, (row, self.strip_pitch)))

    def left(
        self, scope: Scope, pointer: Pointers, top: Value, in_group: Value, contraction: BlockBounds
    ) -> OperandBlock:
        """The strip from row `top` on, which starts `in_group` rows into its group."""
        view, tiling, code, pitch = self.view, self.tiling, scope.code, self.strip_pitch
        if self.group_rows:
            start = self.offset(code, pointer(self.strip), (in_group, pitch))
            return OperandBlock(start, tiling.tile_rows, 1)
        if self.left_strides:
            corner = {view.row: top, view.contraction: contraction.merged.start}
            return OperandBlock(self._element(scope, pointer, view.left, corner), *self.left_strides)
        starts = (top, -pitch), (contraction.split.start, -tiling.contraction.stride)
        writer = self._writer(pointer, self.strip, self.offset(code, pointer(self.strip), *starts))
        offset = index.affine([(view.row, pitch), (tiling.contraction.position, 1)])
        store = Store(self.strip, offset, view.merged(view.unmerged[0], view.batch, view.row), ())
        rows = {view.row: Span(top, top + minimum(view.row.size, tiling.tile_rows))}
        write_block(writer, scope, [store], rows, [(tiling.contraction, contraction)], 16)
        return OperandBlock(pointer(self.strip), 1, pitch)

    def right(
        self, scope: Scope, pointer: Pointers, contraction: BlockBounds, columns: BlockBounds
    ) -> OperandBlock:
        """A block of columns. Its `stride` is for the first column of each tile. Inside one it is 1."""
        view, tiling, code, width = self.view, self.tiling, scope.code, self.tiling.tile_columns
        if self.layout is RightLayout.IN_PLACE:
            corner = {view.column: columns.merged.start, view.contraction: contraction.merged.start}
            return OperandBlock(self._element(scope, pointer, view.right, corner), *self.right_strides or ())
        strides = (self.pitch, 1) if self.layout is RightLayout.ROWS else (width, tiling.contraction.size)
        packed = OperandBlock(pointer(self.panels), *strides)
        self._clear_edge(code, packed, contraction, columns)
        if self.layout is RightLayout.ROWS:
            blocks = (tiling.contraction, contraction), (tiling.columns, columns)
            starts = [(bounds.split.start, -x.stride * n) for (x, bounds), n in zip(blocks, strides)]
            offset = index.affine([(tiling.contraction.position, self.pitch), (tiling.columns.position, 1)])
            store = Store(self.panels, offset, view.merged(view.unmerged[1], view.batch), ())
            writer = self._writer(pointer, self.panels, self.offset(code, packed.address, *starts))
            write_block(writer, scope, [store], {}, blocks, tiling.lanes)
            return packed
        spans = {view.column: columns.merged, view.contraction: contraction.merged}
        starts = [(columns.merged.start, -packed.stride), (contraction.merged.start, -width)]
        origin = self.offset(code, packed.address, *starts)
        if self.layout is RightLayout.TRANSPOSED_PANELS:

            def place(column: Value) -> str:
                panel, lane = column.trunc_div(width), column.trunc_rem(width)
                return self.offset(code, origin, (panel, packed.stride * width), (lane, 1))

            assert isinstance(view.right, Load)
            copy_transposed(scope, pointer, view.right, spans, place, width, self.target)
            return packed
        parts = index.floor_div(view.column, width), view.contraction, index.modulo(view.column, width)
        nest = Nest((view.contraction, view.column), view.column, width)
        offset = index.affine(zip(parts, (packed.stride * width, width, 1)))
        store = Store(self.panels, offset, view.right, nest.axes)
        self._writer(pointer, self.panels, origin).stores(scope.isolated(), nest, [store], spans)
        return packed

    def _clear_edge(
        self, code: Builder, packed: OperandBlock, contraction: BlockBounds, columns: BlockBounds
    ) -> None:
        """The lanes past a block's edge must not hold subnormals, which are slow."""
        width = self.tiling.tile_columns
        is_fixed = not is_dynamic(self.tiling.columns.split.size)
        if is_fixed and all(size % width == 0 for size in self.tiling.columns.sizes[-2:]):
            return
        count = columns.merged.length()
        rest = count.trunc_rem(width)
        first = count if self.layout is RightLayout.ROWS else count - rest
        with code.when(rest != 0), code.loop(0, contraction.merged.length()) as k:
            edge = self.offset(code, packed.address, (first, packed.stride), (k, packed.contraction_stride))
            code.store(code.constant(0, self.dtype, width), edge)
