"""Compiled code for eager calls: composite functions, random numbers, and costly operations on large arrays.

Axes that a function treats alike are merged, and all are dynamic, so a new shape seldom needs a new kernel.
Whether a call uses one depends only on its arguments, and never on earlier calls.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.execution import caches
from tracejit.execution.backends import any_size, compilation, cpu
from tracejit.execution.dispatch import is_debugging
from tracejit.primitives.views import broadcast
from tracejit.runtime.native.llvm_jit import compile_lock
from tracejit.runtime.process.forks import cached_property
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import hooks, is_plain, pinned
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes.dims import GREATEST_SIZE
from tracejit.trace.sizes.patterns import sizes_function
from tracejit.trace.sizes.scopes import SizeScope, Specialization
from tracejit.trace.tracing.short_path import clear_tapes
from tracejit.trace.tracing.tapes import LARGE, Placeholder, current_tape, taping
from tracejit.trace.types import ArrayType, Shape

Params = tuple[tuple[str, Any], ...]

_LEAST_LENGTH, _LEAST_COST = 6, 40
"""A composite of this many operations, or vector instructions, is compiled even for a small array."""
_TYPICAL_SIZE = 1000
"""Kernels are traced at this size, so that nothing about them depends on the first call."""
_COMPILED_DTYPES = (dtypes.FLOAT32, dtypes.FLOAT64)


class _Kernel:
    """`function(shape, *operands, **params)`, for any shape of a rank. An operand has that shape, or none."""

    def __init__(
        self, function: Callable[..., Any], rank: int, operands: Sequence[tuple[Any, bool]], params: Params
    ) -> None:
        self.scope = SizeScope()
        shape = tuple(self.scope.new_symbol(f"n{axis}") for axis in range(rank))
        types = [ArrayType(shape if is_whole else (), dtype) for dtype, is_whole in operands]

        def listed(*args: Array) -> list[Array]:
            results = function(shape, *args, **dict(params))
            return list(results) if isinstance(results, tuple) else [results]

        with self.scope.opened([_TYPICAL_SIZE] * rank):
            self.program = any_size.taking_sizes(stage(listed, types, UNKNOWN_SOURCE), self.scope)

    @cached_property
    def is_light(self) -> bool:
        """Whether NumPy runs it as soon on a small array."""
        from tracejit.kernels.costs import primitive_cost

        cost = sum(primitive_cost(x.primitive) for x in self.program.all_equations())
        return self.program.length < _LEAST_LENGTH and cost < _LEAST_COST

    @cached_property
    def executable(self) -> Any:
        """None if the code would not serve every size."""
        try:
            with compile_lock, self.scope.opened([_TYPICAL_SIZE] * len(self.scope.symbols)):
                executable = compilation.executable_for(self.program, cpu.BACKEND, ())
        except Specialization:
            return None
        self.measure = sizes_function(self.scope, executable.sized_bytes)
        return None if self.scope.guards else executable


@functools.lru_cache(maxsize=1024)
def _kernel(*key: Any) -> _Kernel | None:
    """The last of the key is the settings."""
    try:
        return _Kernel(*key[:-1])
    except Specialization:
        return None


@functools.lru_cache(maxsize=4096)
def _prepared(
    kernel: _Kernel, sizes: Shape, operands: tuple[ArrayType, ...], shape: Shape
) -> tuple[Callable[..., Any], list[ArrayType]]:
    """The native call that takes and gives arrays in their own shapes, and the types of its results."""
    results, table = [x.with_shape(shape) for x in kernel.program.output_types], any_size.size_table(sizes)
    bind = kernel.executable.binder(Concrete, [None] * (len(operands) + 1), [False] * len(results))
    call = bind((*operands, table.type), results, kernel.measure(*sizes))
    return lambda *args: call(*args, table), results


def _run(
    function: Callable[..., Any],
    operands: Sequence[Array],
    params: Params,
    sizes: Shape,
    shape: Shape,
    may_be_light: bool = False,
) -> list[Array] | None:
    """`sizes` are those of the merged axes, and `shape` is that of each result."""
    if (
        not all(1 < n <= GREATEST_SIZE for n in sizes)
        or not is_plain(operands)
        or config.disable_jit
        or is_debugging()
    ):
        return None
    kinds, tape = tuple([(x.dtype, x.size > 1) for x in operands]), taping and current_tape()
    settings = config.codegen(), config.bad_index, config.default_float
    kernel = _kernel(function, len(sizes), kinds, params, settings)
    if kernel is None or (may_be_light and kernel.is_light) or kernel.executable is None:
        return None
    call, types = _prepared(kernel, sizes, tuple([x.type for x in operands]), shape)
    if tape and any(type(x) is Placeholder for x in operands):
        return tape.call_native(call, operands, types)
    return list(call(*map(pinned, operands)))


def _merged(shape: Shape, axes: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """The sizes of the runs of axes that are all among `axes` or all not, and which runs are."""
    runs: list[list[Any]] = []
    for axis, size in enumerate(shape):
        if runs and runs[-1][1] == (axis in axes):
            runs[-1][0] *= size
        elif size != 1:
            runs.append([size, axis in axes])
    return tuple([size for size, _ in runs]), tuple([n for n, (_, is_among) in enumerate(runs) if is_among])


def _compacted(x: Array) -> Array:
    """A large array that is one number repeated, as a Python operand is, is passed as that number."""
    host = x.host if type(x) is Concrete and x.size >= LARGE else None
    return x if host is None or any(host.strides) else Concrete(host.flat[:1].reshape(()))


@functools.lru_cache(maxsize=1024)
def _on_whole_arrays(function: Callable[..., Array]) -> Callable[..., Array]:
    def run(shape: Shape, *operands: Array, **params: Any) -> Array:
        whole = [x if x.ndim == len(shape) else broadcast(x, shape=shape, axes=()) for x in operands]
        return function(*whole, **params)

    return run


def run_composite(
    function: Callable[..., Array], operands: Sequence[Array], params: dict[str, Any], form: str
) -> list[Array] | None:
    shape, axes = operands[0].shape, params.get("axes", ())
    if any(x.shape != shape or x.dtype not in _COMPILED_DTYPES for x in operands):
        return None
    sizes, runs = _merged(shape, axes)
    if form != "elementwise":
        if not runs:
            return None
        params = {**params, "axes": runs}
    if form == "reduction":
        shape = tuple([size for axis, size in enumerate(shape) if axis not in axes])
    is_small = operands[0].size < LARGE
    operands = list(map(_compacted, operands))
    return _run(_on_whole_arrays(function), operands, tuple(params.items()), sizes, shape, is_small)


def run_large(
    primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any]
) -> list[Array] | None:
    """NumPy does cheap arithmetic at the speed of memory, and reads a strided array without copying it."""
    from tracejit.kernels.costs import CHEAP, primitive_cost

    hosts = [getattr(x, "host", None) for x in map(_compacted, operands)]
    is_costly = primitive.family == "reduction" or primitive_cost(primitive) > CHEAP
    if not (is_costly and primitive.registered and all(x is None or x.flags.c_contiguous for x in hosts)):
        return None
    return run_composite(primitive, operands, params, primitive.family)


@functools.lru_cache(maxsize=64)
def _in_a_row(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda shape, key, **params: function(key, shape=shape, **params)


def run_generator(
    function: Callable[..., Any], key: Array, shape: Shape, params: dict[str, Any]
) -> list[Array] | None:
    sizes = () if (count := math.prod(shape)) == 1 else (count,)
    return _run(_in_a_row(function), [key], tuple(params.items()), sizes, shape)


caches.on_clear(_kernel.cache_clear, _prepared.cache_clear, clear_tapes)
hooks.run_large, hooks.run_composite, hooks.run_generator = run_large, run_composite, run_generator
