"""Whether expressions, kernels and steps are well formed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from tracejit.kernels.ir import index, ops, steps
from tracejit.kernels.ir.expression import BOOL, INDEX, TRUE, Cast, Constant, DynamicSize, Expr, Lookup
from tracejit.kernels.ir.index import Affine, Clamp, IndexDivision, LoopAxis
from tracejit.kernels.ir.printing import Printable
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, Matmul, Reduce, StepBlock, Store, StoreMode
from tracejit.trace.sizes import known_at_most
from tracejit.trace.types import ArrayType

_CLASSES = {
    ops.CONSTANT: Constant,
    ops.AXIS: LoopAxis,
    ops.LOAD: Load,
    ops.LOOKUP: Lookup,
    ops.REDUCE: Reduce,
    ops.MATMUL: Matmul,
    ops.AFFINE: Affine,
    ops.INDEX_DIV: IndexDivision,
    ops.INDEX_MOD: IndexDivision,
    ops.CLAMP: Clamp,
    ops.CAST: Cast,
}
_COMBINERS = {
    StoreMode.WRITE: {ops.SET},
    StoreMode.ACCUMULATE: ops.COMBINERS,
    StoreMode.RUNNING: ops.COMBINERS,
    StoreMode.UPDATE: {ops.SET, ops.COMPENSATED_ADD, *ops.COMBINERS},
}


class MalformedError(Exception):
    def __init__(self, culprit: Printable, problem: str) -> None:
        super().__init__(problem)
        self.culprit, self.problem = culprit, problem


def check_kernel(kernel: Kernel, outer: Collection[Expr] = ()) -> None:
    """`outer` has the axes of any loops that a schedule has put around the kernel."""
    for x in kernel.nodes:
        if problem := _node_problem(x, outer):
            raise MalformedError(kernel, f"{x!r} {problem}")
    for store in kernel.stores:
        if problem := _store_problem(store, outer):
            raise MalformedError(kernel, f"a store to {store.buffer} {problem}")
    if problem := _kernel_problem(kernel):
        raise MalformedError(kernel, f"the kernel {problem}")


def check_normalized(kernel: Kernel, parts: Sequence[Kernel]) -> None:
    """The parts are well formed, and together store as many values as the kernel."""
    outer = {axis for store in kernel.stores for axis in _free_axes(store)}
    for part in parts:
        check_kernel(part, outer)
    before, after = (sum(index.extent(s.axes) for x in xs for s in x.stores) for xs in ([kernel], parts))
    if before != after:
        raise MalformedError(kernel, f"its parts store {after} values, and not {before}")


def _free_axes(store: Store) -> set[Expr]:
    return {axis for root in store.roots for axis in root.axes}.difference(store.axes)


def _node_problem(x: Expr, outer: Collection[Expr]) -> str | None:
    op, dtypes = x.op, [arg.dtype for arg in x.args]
    if type(x) is not _CLASSES.get(op, Expr) and (op, type(x)) != (ops.CONSTANT, DynamicSize):
        return f"has the class {type(x).__name__}"
    if op.arity is not None and len(dtypes) != op.arity:
        return f"has {len(dtypes)} operands, but {op} takes {op.arity}"
    if not op.type_rule(x.dtype, dtypes):
        return f"cannot give {x.dtype} from ({', '.join(map(str, dtypes))})"
    if isinstance(x, Load):
        if x.dtype != x.buffer.dtype:
            return f"is loaded as {x.dtype}"
        return _bounds_problem(x.args[0], x.args[1], x.buffer, outer)
    if isinstance(x, Reduce) and x.combine not in ops.COMBINERS:
        return f"cannot combine with {x.combine}"
    if isinstance(x, steps.Binder):
        return _loops_problem(x.over)
    return None


def _loops_problem(axes: steps.Axes) -> str | None:
    are_axes = len({axis for axis in axes if isinstance(axis, LoopAxis)}) == len(axes)
    return None if are_axes else f"loops over {axes}, which are not distinct axes"


def _bounds_problem(offset: Expr, guard: Expr, buffer: Buffer, outer: Collection[Expr]) -> str | None:
    """Only what is certain: the bounds of an offset are reached only if it is a sum of multiples of axes."""
    if guard is not TRUE or (known_at_most(0, offset.low) and known_at_most(offset.high + 1, buffer.size)):
        return None
    if not offset.axes.isdisjoint(outer):  # the buffer may hold only the tile that those loops are at
        return None
    is_exact = all(isinstance(term, LoopAxis) for term in index.terms_of(offset)[0])
    is_outside = is_exact or known_at_most(offset.high, -1) or known_at_most(buffer.size, offset.low)
    return f"is out of bounds, at offsets from {offset.low!r} to {offset.high!r}" if is_outside else None


def _store_problem(store: Store, outer: Collection[Expr]) -> str | None:
    dtypes = [root.dtype for root in store.roots]
    if dtypes != [INDEX, store.buffer.dtype, BOOL]:
        return f"has an offset, a value and a guard of {', '.join(map(str, dtypes))}"
    if free := _free_axes(store).difference(outer):
        return f"uses {index.spell_loops(free)} outside any loop over it"
    if store.combine not in _COMBINERS[store.mode]:
        return f"cannot {store.mode.name} with {store.combine}"
    if store.mode in (StoreMode.WRITE, StoreMode.RUNNING) and not store.offset.axes.issuperset(store.axes):
        return "writes an element more than once"
    return _loops_problem(store.axes) or _bounds_problem(store.offset, store.guard, store.buffer, outer)


def _kernel_problem(kernel: Kernel) -> str | None:
    if not kernel.stores:
        return "has no store"
    first, modes = kernel.stores[0], {store.mode for store in kernel.stores}
    if len(kernel.stores) > 1 and modes & {StoreMode.RUNNING, StoreMode.UPDATE}:
        return "has another store beside an update or a running one"
    if first.mode is not StoreMode.UPDATE and (kernel.initial or kernel.ordered or kernel.row is not None):
        return "has no update, but an initial value or an order for one"
    if kernel.initial and _types([kernel.initial]) != _types([first.buffer]):
        return f"updates {first.buffer} from {kernel.initial}"
    if not set(first.axes).issuperset([*kernel.ordered, *(() if kernel.row is None else kernel.row.axes)]):
        return "orders its updates by an axis that it does not loop over"
    matmuls = sum(x.op is ops.MATMUL for x in kernel.nodes)
    if matmuls > 1 or (matmuls and not kernel.is_uniform):
        return "is not one matmul with an element-wise epilogue"
    return None


def _types(values: Iterable[Buffer | ArrayType], rows: int = 1) -> list[tuple[int, object]]:
    return [(rows * x.size, steps.stored_dtype(x.dtype)) for x in values]


def check_step(step: steps.Step) -> None:
    """A step, and how it meets its inner blocks, but not the steps in those."""
    if isinstance(step, Kernel):
        return check_kernel(step)
    operands, results = _types(step.operands), _types(step.results)
    pairs: dict[str, tuple[Sequence[object], Sequence[object]]] = {}
    """What each part is, and what it should be."""
    if isinstance(step, steps.Loop):
        body, carries, fixed = step.body, step.carries, step.consts + step.carries
        if step.is_parallel and (carries or step.test):
            raise MalformedError(step, "the steps of a parallel loop depend on each other")
        pairs["operands"] = operands, _types(body.inputs[:fixed]) + _types(body.inputs[fixed:], step.length)
        stacked = _types(body.outputs[carries:], step.length)
        pairs["results"] = results, _types(body.outputs[:carries]) + stacked
        pairs["carries"] = results[:carries], operands[step.consts : fixed]
        if step.test:
            pairs["test's buffers"] = _types([*step.test.inputs, *step.test.outputs]), [*operands, (1, BOOL)]
    elif isinstance(step, steps.Branch):
        pairs["selector's elements"] = [x.size for x in step.operands[:1]], [1]
        for number, block in enumerate(step.blocks):
            pairs[f"inputs of branch {number}"] = _types(block.inputs), operands[1:]
            pairs[f"outputs of branch {number}"] = _types(block.outputs), results
    elif isinstance(step, steps.Call):
        pairs["operands"], pairs["results"] = (
            (operands, _types(step.body.inputs)),
            (results, _types(step.body.outputs)),
        )
    elif isinstance(step, steps.HostCall):
        pairs["operands"] = operands, [(1, BOOL), *_types(step.argument_types)]
        pairs["results"] = results, _types(step.result_types)
    elif isinstance(step, steps.CustomKernel):
        stored = [type for type, x in zip(step.types, step.inputs) if isinstance(x, Buffer)]
        pairs["operands"] = operands, _types(stored)
    else:
        pairs["results"] = results, [x for n in step.written for x in operands[n : n + 1]]
    for name, (found, expected) in pairs.items():
        if found != expected:
            raise MalformedError(step, f"the {name} are {found}, but should be {expected}")


def check_block(block: StepBlock) -> None:
    """The steps of a block that has not been planned, but not those of its inner blocks.

    A buffer never changes once it is read, but several kernels may each write a part of it before that.
    """
    unwritten, final = dict.fromkeys(block.inputs, 0), set(block.inputs)
    """How many elements each buffer still lacks."""

    def read(buffers: Sequence[Buffer], reader: Printable) -> None:
        for x in buffers:
            if not known_at_most(unwritten.get(x, x.size), 0):
                raise MalformedError(reader, f"{x} is read before it is all written")
        final.update(buffers)

    for step in block.steps:
        check_step(step)
        read(step.operands, step)
        if not final.isdisjoint(step.results):
            raise MalformedError(step, "a buffer is written that is an input, or has been read")
        parts = [s for s in step.stores if s.mode is StoreMode.WRITE] if isinstance(step, Kernel) else []
        for store in parts:
            before = unwritten.get(store.buffer, store.buffer.size)
            unwritten[store.buffer] = before - index.extent(store.axes)
        unwritten.update(dict.fromkeys(set(step.results).difference(store.buffer for store in parts), 0))
    read(block.outputs, block)
