"""Bringing the operands of a matrix product into the order in which its tiles read them.

An operand may be any view, such as the sliding windows of a convolution. Only a block is ever copied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.kernels.ir import index
from tracejit.kernels.ir.expression import Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Store
from tracejit.kernels.loops.matrices import MatmulView
from tracejit.kernels.loops.nests import Nest
from tracejit.kernels.loops.normalize import normalize
from tracejit.lower_mlir.builder import Code, Value
from tracejit.lower_mlir.cpu.matmul.tiling import (
    Block,
    Blocks,
    Tiling,
    has_runs,
    loaded_offsets,
    round_up,
    strides_of,
)
from tracejit.lower_mlir.cpu.scheduling.stage import Pointers
from tracejit.lower_mlir.cpu.scheduling.transposes import turn
from tracejit.lower_mlir.emitters.expressions import Evaluator, Scope
from tracejit.lower_mlir.emitters.loop_nests import LoopWriter, Span
from tracejit.runtime.native.target import Target

GATHER_CYCLES = 1.2
TURN_CYCLES = 0.3
_FAR_BYTES = 1024
"""Steps this far apart compete for the same lines of the L1 cache, and are not prefetched well."""
_GROUP_BYTES = 192
_AHEAD = 16
_GROUPED_DEPTH = 64
"""The shortest contraction for which several strips of a transposed operand are packed at once."""


def run_cycles(offsets: Sequence[Expr], axis: Expr, lanes: int) -> float:
    """The cost for each element of a copy whose inner loop is over this axis."""
    if not has_runs(list(offsets), axis, lanes):
        return GATHER_CYCLES
    stride = max([abs(index.stride_along(offset, axis, lanes) or 0) for offset in offsets] + [1])
    return min((2 * stride * math.ceil(axis.size / lanes) + 1) / axis.size, GATHER_CYCLES)


def write_box(
    writer: LoopWriter,
    scope: Scope,
    stores: Sequence[Store],
    loops: dict[Expr, Span],
    boxes: Sequence[tuple[Blocks, Block]],
    width: int,
) -> None:
    """Stores over some loops and then over a block of each merged axis, of which the last is consecutive."""
    spans = {blocks.cut: block.steps for blocks, block in boxes if blocks.length < blocks.cut.size}
    last = boxes[-1][0]
    vector = last.cut if last.cut in spans and not last.inner else None
    whole = tuple(axis for blocks, _ in boxes for axis in (blocks.cut, *blocks.inner) if axis not in spans)
    kernel = Kernel(tuple(store.map(lambda x: x, whole) for store in stores))
    for part in normalize(kernel):
        nest = Nest((*loops, *spans), vector, width if vector is not None else 0)
        writer.stores(scope.isolated(), nest, part.stores, {**loops, **spans})


class Placed(NamedTuple):
    """Where a tile finds an operand: the block's first element, and its strides along depth and across."""

    address: str
    depth_stride: int
    stride: int


class Packer:
    def __init__(self, product: MatmulView, tiling: Tiling, target: Target) -> None:
        self.product, self.tiling, self.target = product, tiling, target
        self.dtype, wide = product.dtype, tiling.wide
        self.left_strides = strides_of(product.left, product.contraction, product.row)
        self.right_strides = strides = strides_of(product.right, product.contraction, product.column)
        aligned, self.layout = tiling.columns.is_aligned(wide), "rows"
        if tiling.in_place:
            self.layout = "in place"
        elif aligned and strides and strides[0] == 1 and strides[1] > 4 and tiling.depths.is_aligned(8):
            self.layout = "turned"
        elif aligned and has_runs(loaded_offsets(product.right), product.column, wide):
            self.layout = "panels"
        # An odd number of vectors, so that rows do not compete for the same lines of the cache.
        vectors = math.ceil(tiling.columns.size / tiling.lanes)
        self.pitch = (vectors | (tiling.columns.size > wide)) * tiling.lanes
        room = self.pitch if self.layout == "rows" else round_up(tiling.columns.size, wide)
        self.panels = Buffer(0 if tiling.in_place else tiling.depths.size * room + 2 * wide, self.dtype)
        self.strip_pitch = (math.ceil(tiling.depths.size / tiling.lanes) | 1) * tiling.lanes
        by_rows = self.left_strides and self.left_strides[0] == 1 and self.left_strides[1] > 0
        self.left_streams = (
            bool(by_rows)
            and isinstance(product.left, Load)
            and product.left.buffer.nbytes >= target.cache_bytes // 8
        )
        """Whether it is read in place, and may come from beyond the cache."""
        self.group_rows = 0
        """If the left operand is transposed: how many of its rows are packed at once, as several strips."""
        if self.left_strides and self.left_strides[1] == 1 and tiling.columns.size > wide:
            is_far = (
                self.left_strides[0] * self.dtype.itemsize >= _FAR_BYTES
                and tiling.depths.size >= _GROUPED_DEPTH
            )
            self.group_rows = is_far * min(
                round_up(_GROUP_BYTES // self.dtype.itemsize, tiling.tall), tiling.block_rows
            )
        self.strip = Buffer(
            (self.group_rows if self.left_strides else tiling.tall) * self.strip_pitch, self.dtype
        )

    def left_cycles(self) -> float:
        """The cost of packing, for each element."""
        last = self.product.parts[self.product.contraction][-1]
        offsets = loaded_offsets(self.product.unmerged[0])
        return 0 if self.left_strides else run_cycles(offsets, last, self.tiling.lanes)

    def right_cycles(self) -> float:
        if self.layout != "rows":
            return {"in place": 0, "turned": TURN_CYCLES, "panels": 2 / self.tiling.lanes}[self.layout]
        last = self.product.parts[self.product.column][-1]
        return run_cycles(loaded_offsets(self.product.unmerged[1]), last, self.tiling.lanes)

    def moved(self, code: Code, address: str, *terms: tuple[Value, int]) -> str:
        for position, stride in terms:
            address = code.address(address, code.apply("mul", position, stride), self.dtype)
        return address

    def _writer(self, pointer: Pointers, scratch: Buffer, origin: str) -> LoopWriter:
        return LoopWriter(lambda buffer: origin if buffer is scratch else pointer(buffer), self.target, False)

    def _element(self, scope: Scope, pointer: Pointers, operand: Expr, at: dict[Expr, Value]) -> str:
        assert isinstance(operand, Load)
        inner = scope.isolated()
        for axis, position in at.items():
            inner.bind(axis, position)
        return Evaluator(pointer).address(inner, pointer(operand.buffer), self.dtype, operand.args[0])

    def group(self, scope: Scope, pointer: Pointers, rows: Span, depths: Block) -> None:
        """Pack some strips of a transposed left operand together, so that each line of it is read once."""
        product, tall, code = self.product, self.tiling.tall, scope.code
        assert self.left_strides
        corner = self._element(
            scope, pointer, product.left, {product.row: code.constant(0), product.contraction: depths.span[0]}
        )
        with code.loop(0, code.apply("sub", *depths.span[::-1])) as (outer, step):
            source = self.moved(outer, corner, (step, self.left_strides[0]))
            place = self.moved(outer, pointer(self.strip), (step, tall), (rows[0], -self.strip_pitch))
            ahead = self.moved(
                outer, outer.address(source, _AHEAD * self.left_strides[0], self.dtype), (rows[0], 1)
            )
            for line in range(0, _GROUP_BYTES + 1, 64):
                outer.prefetch(outer.address(ahead, line))
            with outer.loop(*rows, tall) as (body, row):
                top = body.apply("min", row, product.row.size - tall)
                values = body.load(body.address(source, top, self.dtype), self.dtype, tall)
                body.store(values, self.moved(body, place, (row, self.strip_pitch)))

    def left(self, scope: Scope, pointer: Pointers, top: Value, in_group: Value, depths: Block) -> Placed:
        """A strip of rows, which starts so many rows into its group."""
        product, blocks, code, pitch = self.product, self.tiling.depths, scope.code, self.strip_pitch
        if self.group_rows:
            return Placed(self.moved(code, pointer(self.strip), (in_group, pitch)), self.tiling.tall, 1)
        if self.left_strides:
            corner = {product.row: top, product.contraction: depths.span[0]}
            return Placed(self._element(scope, pointer, product.left, corner), *self.left_strides)
        origin = self.moved(code, pointer(self.strip), (top, -pitch), (depths.steps[0], -blocks.grain))
        offset = index.affine([(product.row, pitch), (blocks.position, 1)])
        store = Store(self.strip, offset, product.merged(product.unmerged[0], product.batch, product.row), ())
        rows = {product.row: (top, code.apply("add", top, self.tiling.tall))}
        write_box(self._writer(pointer, self.strip, origin), scope, [store], rows, [(blocks, depths)], 16)
        return Placed(pointer(self.strip), 1, pitch)

    def right(self, scope: Scope, pointer: Pointers, depths: Block, columns: Block) -> Placed:
        """A block of columns. Its `stride` holds from one tile to the next, and inside a tile it is 1."""
        product, tiling, code, wide = self.product, self.tiling, scope.code, self.tiling.wide
        if self.layout == "in place":
            corner = {product.column: columns.span[0], product.contraction: depths.span[0]}
            return Placed(self._element(scope, pointer, product.right, corner), *self.right_strides or ())
        placed = Placed(
            pointer(self.panels), *((self.pitch, 1) if self.layout == "rows" else (wide, tiling.depths.size))
        )
        self._clear_edge(code, placed, depths, columns)
        if self.layout == "rows":
            starts = (
                (depths.steps[0], -tiling.depths.grain * self.pitch),
                (columns.steps[0], -tiling.columns.grain),
            )
            offset = index.affine([(tiling.depths.position, self.pitch), (tiling.columns.position, 1)])
            store = Store(self.panels, offset, product.merged(product.unmerged[1], product.batch), ())
            writer = self._writer(pointer, self.panels, self.moved(code, placed.address, *starts))
            write_box(
                writer, scope, [store], {}, [(tiling.depths, depths), (tiling.columns, columns)], tiling.lanes
            )
            return placed
        origin = self.moved(code, placed.address, (columns.span[0], -placed.stride), (depths.span[0], -wide))
        spans = {product.column: columns.span, product.contraction: depths.span}
        if self.layout == "turned":

            def place(code: Code, column: Value) -> str:
                panel, lane = code.apply("raw_div", column, wide), code.apply("raw_rem", column, wide)
                return self.moved(code, origin, (panel, placed.stride * wide), (lane, 1))

            turn(scope, pointer, product.right, spans, place, wide, self.target)
            return placed
        parts = index.floor_div(product.column, wide), product.contraction, index.modulo(product.column, wide)
        nest = Nest((product.contraction, product.column), product.column, wide)
        store = Store(
            self.panels, index.affine(zip(parts, (placed.stride * wide, wide, 1))), product.right, nest.axes
        )
        self._writer(pointer, self.panels, origin).stores(scope.isolated(), nest, [store], spans)
        return placed

    def _clear_edge(self, code: Code, placed: Placed, depths: Block, columns: Block) -> None:
        """The lanes past a block's edge must not hold subnormals, which are slow."""
        wide = self.tiling.wide
        if all(size % wide == 0 for size in self.tiling.columns.sizes[-2:]):
            return
        count = code.apply("sub", *columns.span[::-1])
        rest = code.apply("raw_rem", count, wide)
        first = count if self.layout == "rows" else code.apply("sub", count, rest)
        with (
            code.when(code.apply("ne", rest, 0)) as edge,
            edge.loop(0, edge.apply("sub", *depths.span[::-1])) as (body, step),
        ):
            line = self.moved(body, placed.address, (first, placed.stride), (step, placed.depth_stride))
            body.store(body.constant(0, self.dtype, wide), line)
