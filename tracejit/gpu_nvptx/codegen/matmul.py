"""The matrix product: a block of threads for each tile of the result.

Slabs of both operands pass through shared memory, double-buffered: the next slab is fetched into
registers while the present one is multiplied. The finished tile goes back through shared memory,
a few rows at a time, to the epilogue, whose accesses are then coalesced whatever the multiplier's layout.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tracejit.gpu_nvptx.codegen.builder import BLOCK, GpuCode, Grid, Pointers
from tracejit.gpu_nvptx.codegen.matmul_tiles import Multiplier, choose_multiplier
from tracejit.gpu_nvptx.codegen.thread_groups import GroupWriter, elements_per_thread
from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import INDEX, TRUE, Constant, Expr, constant, walk
from tracejit.kernels.ir.index import Affine
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Matmul
from tracejit.kernels.ir.substitution import transform
from tracejit.kernels.loops.matrices import MatmulView, in_memory_order
from tracejit.kernels.loops.nests import Nest
from tracejit.lower_mlir.builder import INT32, Code, Value
from tracejit.lower_mlir.emitters.expressions import Evaluator, Scope, digits

THIN = 4
"""With so few rows or columns, a tile would be nearly all padding."""
_EPILOGUE_ROWS, _SECTOR_BYTES = 32, 32


class _Fetcher(Evaluator):
    """For operands whose offsets are worked out anew for each slab, as a convolution's are."""

    def _compute(self, scope: Scope, expr: Expr) -> Value:
        if (
            not isinstance(expr, Affine)
            or scope.width_of(expr)
            or not -(2**31) <= expr.low <= expr.high < 2**31
        ):
            return super()._compute(scope, expr)
        code, (terms, shift) = scope.code, index.terms_of(expr)

        def narrow(x: Expr) -> Value:
            return self.value(scope, x) if isinstance(x, Constant) else code.cast(self.value(scope, x), INT32)

        total = narrow(constant(shift, INT32))
        for x, multiple in terms.items():  # a term may wrap, since the sum fits
            total = code.apply("add", total, code.apply("mul", narrow(x), narrow(constant(multiple, INT32))))
        return code.cast(total, INDEX)

    def _alignment(self, scope: Scope, pointer: str, dtype: np.dtype, offset: Expr) -> int:
        """Lanes are also consecutive in the last digit of a merged axis, if none of them carries."""
        assert scope.lanes
        (terms, shift), (axis, _, width, _) = index.terms_of(offset), scope.lanes
        others = [n for x, n in terms.items() if (index.stride_along(x, axis, width), n) != (1, 1)]
        return math.gcd(self.alignments[pointer], math.gcd(width, shift, *others) * dtype.itemsize)


class _Product(MatmulView):
    def __init__(self, kernel: Kernel, capability: int) -> None:
        super().__init__(kernel)
        self.multiplier: Multiplier = choose_multiplier(self, capability)
        side = self.multiplier.side
        self.counts = self.batch.size, math.ceil(self.row.size / side), math.ceil(self.column.size / side)

    def write(self, code: GpuCode, pointer: Pointers, alignments: dict[str, int]) -> None:
        multiplier, self.pointer, self.alignments = self.multiplier, pointer, alignments
        slab = multiplier.slab_bytes
        shared = code.shared(max(4 * slab, _EPILOGUE_ROWS * multiplier.side * self.dtype.itemsize))
        self.thread = code.thread()
        self.matrix, *tile = digits(code, code.block(), self.counts)
        self.corner = {
            axis: code.apply("mul", n, multiplier.side) for axis, n in zip((self.row, self.column), tile)
        }
        multiplier.start(code, self.thread)
        self._stash(code, shared, list(self._fetch(code, code.constant(0))))
        code.barrier()
        with code.loop(0, math.ceil(self.contraction.size / multiplier.depth)) as (body, step):
            assert isinstance(body, GpuCode)
            # Past the end this fetches zeros that nothing reads, which saves a branch.
            following = body.apply("add", step, 1)
            fetched = list(self._fetch(body, body.apply("mul", following, multiplier.depth)))
            present, other = (
                body.address(shared, body.apply("mul", body.apply("and", n, 1), 2 * slab))
                for n in (step, following)
            )
            multiplier.multiply(body, present, body.address(present, slab))
            self._stash(body, other, fetched)
            body.barrier()
        self._finish(code, shared)

    def _density(self, side: int, whole: Expr) -> float:
        """How much of each sector of memory is used, when neighbouring threads fetch along an axis."""
        ways = [
            (self.multiplier.operands[side], whole),
            *((self.unmerged[side], x) for x in self.parts[whole][-1:]),
        ]
        return max(
            (
                min(axis.size * x.dtype.itemsize / _SECTOR_BYTES, 1) / abs(stride)
                for operand, axis in ways
                for x in walk([operand])
                if isinstance(x, Load) and (stride := index.stride_along(x.args[0], axis))
            ),
            default=0,
        )

    def _fetch(self, code: Code, first: Value) -> Iterator[tuple[int, Value, int, Value]]:
        """This thread's pieces of two slabs: (which operand, offset in its slab, stride there, values)."""
        multiplier, depth = self.multiplier, self.contraction
        for side, (operand, outer) in enumerate(zip(multiplier.operands, (self.row, self.column))):
            along_depth = self._density(side, depth) > self._density(side, outer)
            slow, fast = (outer, depth) if along_depth else (depth, outer)
            extents = {outer: multiplier.side, depth: multiplier.depth}
            starts, strides = (
                {outer: self.corner[outer], depth: first},
                dict(zip((outer, depth), multiplier.strides)),
            )
            share = multiplier.side * multiplier.depth // BLOCK
            width = min(elements_per_thread(fast, [operand], (), in_groups=True), share)
            for piece in range(share // width):
                number = code.apply("add", self.thread, piece * BLOCK)
                down, across = digits(code, number, (extents[slow], extents[fast] // width))
                inside = {slow: down, fast: code.apply("mul", across, width)}
                wanted = {axis: code.apply("add", starts[axis], inside[axis]) for axis in inside}
                # Rows and columns past the edge repeat the last ones, and are never stored.
                scope = (
                    Scope(code)
                    .bind(self.batch, self.matrix)
                    .bind(slow, code.apply("min", wanted[slow], slow.size - 1))
                )
                scope.bind(
                    fast, code.apply("min", wanted[fast], fast.size - width), width * (width > 1), width
                )
                evaluator = _Fetcher(self.pointer)
                evaluator.alignments = self.alignments
                values = evaluator.value(scope, operand, width * (width > 1))
                real = code.splat(code.apply("lt", wanted[depth], depth.size), values.width)
                values = code.select(
                    real, values, code.constant_bits(bytes(values.dtype.itemsize), values.dtype, values.width)
                )
                offset = code.apply(
                    "add", *[code.apply("mul", inside[axis], strides[axis]) for axis in inside]
                )
                yield side, offset, strides[fast], values

    def _stash(self, code: Code, slabs: str, pieces: list[tuple[int, Value, int, Value]]) -> None:
        for side, offset, stride, values in pieces:
            address = code.address(
                code.address(slabs, side * self.multiplier.slab_bytes), offset, values.dtype
            )
            if stride == 1 or not values.width:
                code.store(values, address, alignment=values.dtype.itemsize * max(values.width, 1))
            else:
                for lane in range(values.width):
                    code.store(code.lane(values, lane), code.address(address, lane * stride, values.dtype))

    def _finish(self, code: GpuCode, shared: str) -> None:
        side, dtype = self.multiplier.side, self.dtype
        sums = Buffer(_EPILOGUE_ROWS * side, dtype)
        stores = self.epilogue(steps.load(sums, index.affine([(self.row, side), (self.column, 1)]), TRUE))
        width = min(
            elements_per_thread(self.column, [r for s in stores for r in s.roots], stores),
            16 // dtype.itemsize,
        )
        rows = code.apply("min", code.apply("sub", code.constant(self.row.size), self.corner[self.row]), side)
        with code.loop(0, rows, _EPILOGUE_ROWS) as (part, first):
            assert isinstance(part, GpuCode)
            for row, results in self.multiplier.results(part):
                own = part.apply("sub", row, first)
                with part.when(part.apply("eq", part.apply("and", own, -_EPILOGUE_ROWS), 0)) as inside:
                    line = inside.address(shared, inside.apply("mul", own, side), dtype)
                    for column, values in results:
                        alignment = min(dtype.itemsize * max(values.width, 1), 16)
                        inside.store(values, inside.address(line, column, dtype), alignment=alignment)
            part.barrier()
            top = part.apply("add", self.corner[self.row], first)
            origin = part.address(
                shared,
                part.apply("neg", part.apply("add", part.apply("mul", top, side), self.corner[self.column])),
                dtype,
            )
            self.alignments[origin] = 16
            down, across = digits(part, self.thread, (BLOCK * width // side, side // width))
            column = part.apply("add", self.corner[self.column], part.apply("mul", across, width))
            bottom = part.apply("min", part.apply("add", top, _EPILOGUE_ROWS), self.row.size)
            with (
                part.when(part.apply("lt", column, self.column.size)) as inside,
                inside.loop(inside.apply("add", top, down), bottom, BLOCK * width // side) as (body, row),
            ):
                scope = Scope(body).bind(self.batch, self.matrix).bind(self.row, row)
                scope.bind(self.column, column, width * (width > 1), width)
                writer = GroupWriter(
                    code, lambda key: origin if key is sums else self.pointer(key), self.alignments
                )
                writer.stores(scope, Nest(()), stores)
            part.barrier()


def untiled_if_thin(kernel: Kernel) -> Kernel:
    """A convolution with a few channels to a group, as a plain sum for each result."""
    product = next(x for x in kernel.nodes if isinstance(x, Matmul))
    (left, right), depth = product.args, product.over
    if (
        len(depth) < 2
        or min(index.extent(left.axes - right.axes), index.extent(right.axes - left.axes)) > THIN
    ):
        return kernel
    total = steps.reduce(
        ops.ADD, in_memory_order(depth, max(left, right, key=lambda x: index.extent(x.axes))), left * right
    )
    changed = transform(kernel.nodes, lambda x: total if x is product else x)
    return kernel.with_stores([store.map(changed) for store in kernel.stores])


def product_grid(kernel: Kernel, capability: int) -> Grid:
    product = _Product(kernel, capability)
    return Grid(product.write, math.prod(product.counts))
