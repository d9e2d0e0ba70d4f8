"""Kernels over rows that also sum down the columns, as a layer norm's gradient does for its gain and bias.

Fusion leaves such sums in kernels of their own, which read the whole matrix again. Here they join the kernels
over the same rows: a group of threads takes a few rows in turn, and keeps their sums in registers.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Sequence

from tracejit.gpu_nvptx.codegen.builder import BLOCK, WARP, GpuBuilder, Grid
from tracejit.gpu_nvptx.codegen.rows.held import HeldRow, RowWriter, held_row
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import TRUE, Expr
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Reduce, Step, StepBlock, Store, StoreMode
from tracejit.kernels.ir.substitution import Substitution, transform, transform_kernel
from tracejit.kernels.loops.normalize import has_matmul, normalize
from tracejit.lower_mlir.builder import Cell
from tracejit.lower_mlir.emitters.scopes import Scope
from tracejit.trace.sizes import ceil_div, is_dynamic

_LEAST_MERGED = 1 << 20
"""A smaller matrix is read again from the cache, and needs a group for each row to fill the GPU."""
_FEWEST_ROWS, _MOST_ROWS = 8, 32
"""A group takes enough rows for its sums to be small beside them, and more while the GPU stays full."""
_WANTED_GROUPS, _WANTED_SUMS = 2048, 1 << 20
"""Either this many groups fill it, or fewer and larger ones with this many columns in all."""
_MERGE_WINDOW = 8
"""How many steps apart two kernels may be. Operands stay alive for as long."""
_ROW, _COLUMN, _GROUP, _TURN = "row", "column", "group", "turn"


def _is_sum(store: Store) -> bool:
    """Whether a store over (chunk, column) is a reduction of the chunk's rows."""
    total = store.value
    is_reduction = isinstance(total, Reduce) and len(total.over) == 1 and total.dtype.itemsize > 1
    return is_reduction and len(store.axes) == 2 and store.offset is index.row_major(store.axes)


@dataclasses.dataclass(frozen=True)
class _Part:
    """A kernel, in terms of a row and a column of a matrix."""

    kernel: Kernel
    row: Expr
    column: Expr
    stores: Sequence[Store]
    """For a kernel of sums, the values are the terms."""
    sums: Sequence[Store] = ()
    """Its stores as they were."""


def _axes(rows: int, columns: int) -> tuple[Expr, Expr]:
    return index.loop_axis(_ROW, rows), index.loop_axis(_COLUMN, columns)


def _as_part(step: Step) -> _Part | None:
    if not isinstance(step, Kernel) or has_matmul(step):
        return None
    if any(s.mode is not StoreMode.WRITE or s.guard is not TRUE for s in step.stores):
        return None
    sizes = [index.extent(x.axes) for x in step.nodes]
    if is_dynamic(*sizes, *(x.size for x in step.results)) or max(sizes) < _LEAST_MERGED:
        return None
    kernel, *others = normalize(step)
    if others or any(not s.axes or index.extent(s.axes) != s.buffer.size for s in kernel.stores):
        return None
    reductions, first = [x for x in kernel.nodes if isinstance(x, Reduce)], kernel.stores[0]
    loops = {x.over for x in reductions} or {first.axes[1:]}
    if len(loops) != 1 or len(over := loops.pop()) != 1:
        return None
    (inner,), outer = over, first.axes[0]
    if all(x.axes == {outer} for x in reductions):
        if any(s.axes not in ((outer,), (outer, inner)) for s in kernel.stores):
            return None
        row, column = _axes(outer.size, inner.size)
        names = {outer: row, inner: column}
        renamed = transform(
            kernel.nodes, lambda x: x.with_loops((column,)) if isinstance(x, Reduce) else names.get(x, x)
        )
        return _Part(step, row, column, [s.map(renamed, (row, column)[: len(s.axes)]) for s in kernel.stores])
    is_flat = set(reductions) == {s.value for s in kernel.stores}
    if not (is_flat and kernel.is_uniform and all(map(_is_sum, kernel.stores))) or inner in first.axes:
        return None
    row, column = _axes(outer.size * inner.size, first.axes[1].size)
    place = {outer: index.floor_div(row, inner.size), inner: index.modulo(row, inner.size)}
    in_rows = Substitution({**place, first.axes[1]: column})
    terms = [Store(s.buffer, index.ZERO, in_rows(s.value.args[0]), (row, column)) for s in kernel.stores]
    return _Part(step, row, column, terms, kernel.stores)


def _merged(parts: Sequence[_Part], needed: Collection[Buffer]) -> list[Kernel] | None:
    """One kernel for the parts, and then those that finish their sums. It stores what is `needed` later."""
    row, column = parts[0].row, parts[0].column
    chunk_rows = [row.size // store.axes[0].size for part in parts for store in part.sums]
    most = min(
        max(row.size // _WANTED_GROUPS, row.size * column.size // _WANTED_SUMS, _FEWEST_ROWS), _MOST_ROWS
    )
    turns = max(n for n in range(1, most + 1) if math.gcd(*chunk_rows) % n == 0)
    if turns < _FEWEST_ROWS or row.size == turns:
        return None
    group, turn = index.loop_axis(_GROUP, row.size // turns), index.loop_axis(_TURN, turns)
    in_turns = Substitution({row: index.row_major((group, turn))})
    known: dict[tuple[Buffer, Expr], Expr] = {}

    def forwarded(x: Expr) -> Expr:
        return known.get((x.buffer, x.args[0]), x) if isinstance(x, Load) else x

    stores, finishing = [], []
    for part in parts:
        own = transform_kernel(Kernel(tuple(part.stores)), forwarded).stores
        if not part.sums:
            known.update({(s.buffer, s.offset): s.value for s in own})
            stores += [s.map(in_turns, (group, turn, *s.axes[1:])) for s in own if s.buffer in needed]
            continue
        totals = []
        for terms, whole in zip(own, part.sums):
            assert isinstance(whole.value, Reduce)
            how, fine = whole.value.combine, Buffer(group.size * column.size, whole.buffer.dtype)
            total = steps.reduce(how, (turn,), in_turns(terms.value))
            stores.append(Store(fine, index.row_major((group, column)), total, (group, column)))
            chunk, place = whole.axes
            piece = index.axis(_GROUP, group.size // chunk.size)
            offset = index.flatten((chunk, piece, place), (chunk.size, piece.size, place.size))
            totals.append(
                dataclasses.replace(whole, value=steps.reduce(how, (*piece.axes,), steps.load(fine, offset)))
            )
        finishing.append(part.kernel.with_stores(totals))
    results = {x for part in parts for x in part.kernel.results}

    def joined(name: str) -> tuple:
        return tuple(dict.fromkeys(x for part in parts for x in getattr(part.kernel, name)))

    kernel = Kernel(tuple(stores), joined("sources"), joined("operations"))
    return [kernel, *finishing] if results.isdisjoint(kernel.loaded) and _plan(kernel) else None


def _rearranged(block: StepBlock, parts: dict[int, _Part]) -> list[Step] | None:
    """The block's steps with those at some places merged. Those between that need their results follow."""
    first, last = min(parts), max(parts)
    before, after, late, made = list(block.steps[:first]), list[Step](), set[Buffer](), set[Buffer]()
    for n, step in enumerate(block.steps[first : last + 1], first):
        if (
            not isinstance(step, Kernel)
            or step.initial
            or (n in parts and not late.isdisjoint(step.operands))
        ):
            return None
        if n in parts:
            made.update(step.results)
        elif made.isdisjoint(step.operands) and late.isdisjoint(step.operands):
            before.append(step)
        else:
            after.append(step)
            late.update(step.results)
    after += block.steps[last + 1 :]
    needed = {*block.outputs, *(x for step in after for x in step.operands)}
    kernels = _merged([parts[n] for n in sorted(parts)], needed)
    return [*before, *kernels, *after] if kernels else None


def _merge_around(block: StepBlock, at: int, as_part: Callable[[Step], _Part | None]) -> list[Step] | None:
    """Grow a kernel of sums by each nearby kernel that reads or writes a matrix that it does."""
    if not (seed := as_part(block.steps[at])) or not seed.sums:
        return None
    parts, best, size = {at: seed}, None, seed.row.size * seed.column.size
    nearby = range(max(at - _MERGE_WINDOW, 0), min(at + _MERGE_WINDOW + 1, len(block.steps)))
    for n in 2 * sorted(nearby, key=lambda n: abs(n - at)):  # one may fit only after a further one has
        part = as_part(block.steps[n])
        if n in parts or not part or (part.row, part.column) != (seed.row, seed.column):
            continue
        matrices = {x for other in parts.values() for x in other.kernel.operands if x.size >= size}
        if matrices.isdisjoint([*part.kernel.operands, *part.kernel.results]):
            continue
        if found := _rearranged(block, {**parts, n: part}):
            parts[n], best = part, found
    return best


def merge_column_sums(block: StepBlock) -> StepBlock:
    """The block, and those inside it, with sums down columns moved into the kernels over their rows."""
    as_part = functools.cache(_as_part)

    @functools.cache
    def merged(block: StepBlock) -> StepBlock:
        block = dataclasses.replace(block, steps=list(map(inside, block.steps)))
        for step in block.steps:
            if isinstance(step, Kernel) and step.has_reduction and as_part(step) and step in block.steps:
                found = _merge_around(block, block.steps.index(step), as_part)
                block = dataclasses.replace(block, steps=found or block.steps)
        return block

    def inside(step: Step) -> Step:
        if isinstance(step, steps.Loop | steps.Call):
            return dataclasses.replace(step, body=merged(step.body))
        if isinstance(step, steps.Branch):
            return dataclasses.replace(step, blocks=list(map(merged, step.blocks)))
        return step

    return merged(block)


def _plan(kernel: Kernel) -> tuple[HeldRow, Expr, list[Store], list[Store]] | None:
    """For a merged kernel: how a row is held, the axis of a group's rows, their stores, and the sums."""
    sums = [s for s in kernel.stores if [index.name_of(axis) for axis in s.axes] == [_GROUP, _COLUMN]]
    if not sums or not isinstance(first := sums[0].value, Reduce):
        return None
    (group, column), (turn,) = sums[0].axes, first.over
    in_rows = [s for s in kernel.stores if s not in sums]
    terms = [dataclasses.replace(s, value=s.value.args[0], axes=(group, turn, column)) for s in sums]
    spare_words = sum(ceil_div(s.buffer.dtype.itemsize, 4) for s in sums)
    one_row = kernel.with_stores([*in_rows, *terms])
    is_narrow = any(isinstance(x, Reduce) and x.dtype.itemsize == 1 for x in one_row.nodes)
    held = (
        None if is_narrow or column.size < WARP else held_row(one_row, (group, turn), WARP, True, spare_words)
    )
    return held and (held, turn, in_rows, sums)


def column_sums_grid(kernel: Kernel) -> Grid | None:
    if not (plan := _plan(kernel)):
        return None
    held, turn, in_rows, sums = plan
    (group, column), width = sums[0].axes, held.width
    threads = held.threads if held.threads > WARP else BLOCK // 2
    reductions = [s.value for s in sums if isinstance(s.value, Reduce)]

    def write(code: GpuBuilder) -> None:
        writer = RowWriter(code, held.threads, held=held)
        number = code.global_id(threads).trunc_div(held.threads)
        with code.when(number < group.size):
            outer = Scope(code).bind(group, number)
            starts = [code.constant(ops.identity(x.combine, x.dtype), x.dtype, width) for x in reductions]
            totals = [[Cell(code, start) for start in starts] for _ in writer.steps(outer)]
            writer.load_invariants(outer)
            for scope in outer.over(turn):
                writer.row(scope, in_rows, [x.args[0] for x in reductions])
                for (step, _), cells in zip(writer.steps(scope), totals):
                    for x, cell in zip(reductions, cells):
                        term = writer.expressions.value(step, x.args[0], width)
                        cell.set(code.combine(x.combine, cell.get(), term))
            for step, cells in zip(writer.over(outer, column, width, None), totals, strict=True):
                for store, cell in zip(sums, cells):
                    writer.expressions.store(step, code.pointer(store.buffer), store.offset, cell.get())

    return Grid(write, ceil_div(group.size * held.threads, threads), threads)
