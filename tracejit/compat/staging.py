"""JAX's way to look at a function before it runs: `jit(f).lower(...).compile()`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from tracejit import tree
from tracejit.api.arguments import Function, as_arrays, describe_argument, name_of
from tracejit.api.devices import default_backend, option_for_each_leaf
from tracejit.api.inspection import ShapeDtypeStruct, result_shapes, stand_in
from tracejit.api.inspection.explain import Explanation, explain
from tracejit.api.inspection.shapes import eval_shape
from tracejit.api.jit import stateful
from tracejit.api.jit.decorator import jit as plain_jit
from tracejit.api.jit.jitted import Jitted, jitted_functions, select_arguments
from tracejit.api.refs import ref_positions, with_refs, with_values
from tracejit.api.tracing import spec_of, with_weakness
from tracejit.compat.devices import logical
from tracejit.compat.devices.backends import devices
from tracejit.compat.devices.placement import chosen_device, laid_out, on_device
from tracejit.compat.interpreters.avals import ShapedArray
from tracejit.compat.interpreters.jaxprs import ClosedJaxpr, closed
from tracejit.compat.trees.treedef import PyTreeDef
from tracejit.execution.backends import device_backend_for
from tracejit.execution.dispatch import ranks_for
from tracejit.runtime.devices import CPU, Device
from tracejit.runtime.mpi.ranks import process_count
from tracejit.runtime.process.forks import cached_property
from tracejit.sharding.nominal import is_nominal, with_sharding
from tracejit.sharding.parts import local_bytes
from tracejit.sharding.pmap import pmap as plain_pmap
from tracejit.sharding.specs import NamedSharding, PartitionSpec, SingleDeviceSharding, as_sharding
from tracejit.trace.arrays.formats import Format, MemoryLayout
from tracejit.trace.arrays.placement import hooks, pinned
from tracejit.trace.errors import located
from tracejit.trace.errors.warnings import warn
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace


@runtime_checkable
class Wrapped(Protocol):
    """What `jit` returns."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def trace(self, *args: Any, **kwargs: Any) -> Traced: ...
    def lower(self, *args: Any, **kwargs: Any) -> Lowered: ...


@dataclasses.dataclass(frozen=True)
class ArgInfo:
    """One array among the arguments of a traced function."""

    shape: tuple[int, ...]
    dtype: Any
    donated: bool


@dataclasses.dataclass(frozen=True)
class MemoryStats:
    """The memory of one call. Results that take over a donated argument count as output and as alias."""

    argument_size_in_bytes: int
    output_size_in_bytes: int
    alias_size_in_bytes: int
    temp_size_in_bytes: int

    @property
    def peak_memory_in_bytes(self) -> int:
        held = self.argument_size_in_bytes + self.output_size_in_bytes + self.temp_size_in_bytes
        return held - self.alias_size_in_bytes


def _example(x: Any) -> Any:
    """An array for a leaf of the arguments. That of a ShapeDtypeStruct keeps its nominal sharding."""
    sharding = x.sharding if isinstance(x, ShapeDtypeStruct) else None
    return with_sharding(stand_in(x), sharding) if sharding and is_nominal(sharding) else stand_in(x)


def _formats(shardings: Any, types: Any) -> Any:
    return tree.map(
        lambda x, own: Format(MemoryLayout(tuple(range(len(x.shape))), ()), own), types, shardings
    )


class _Call:
    """A jitted function, traced for arguments of certain types."""

    def __init__(
        self, jitted: Function, state: Jitted, in_shardings: Any, args: Any, kwargs: dict[str, Any]
    ) -> None:
        self.state, self.in_shardings, arguments = state, in_shardings, state.flatten(args, kwargs)
        arguments.leaves = list(map(_example, arguments.leaves))
        if hooks.nominal:  # which `explain` would not take from a ShapeDtypeStruct
            args, kwargs = pytree.unflatten(arguments.structure, arguments.leaves)
            args = [arguments.static.get(n, x) for n, x in enumerate(args)]
            kwargs = {name: arguments.static.get(name, x) for name, x in kwargs.items()}
        self._explain = functools.partial(explain, jitted, *args, **kwargs)
        self.examples = state.arrays(arguments, borrow=True)
        self.traced = state.trace(arguments, list(map(spec_of, self.examples)))
        self.donated = state.donated_inputs(arguments, self.traced)
        (args, kwargs), static = arguments.tree, arguments.static
        dynamic = (
            tuple(x for n, x in enumerate(args) if n not in static),
            {name: x for name, x in kwargs.items() if name not in static},
        )
        self.structure = pytree.flatten(dynamic)[1]
        self.describe = functools.partial(describe_argument, state.function, arguments.structure)

    @cached_property
    def explanation(self) -> Explanation:
        return self._explain()


class _Stage:
    def __init__(self, call: _Call) -> None:
        self._call, traced = call, call.traced
        self.fun_name = name_of(call.state.function)
        self.in_tree, self.out_tree = PyTreeDef(call.structure), PyTreeDef(traced.structure)
        self.donate_argnums = tuple(n - len(traced.captured) - len(traced.reads) for n in call.donated)

    @property
    def args_info(self) -> Any:
        """(args, kwargs) without the static arguments, with an ArgInfo for each array."""
        examples = enumerate(self._call.examples)
        infos = [ArgInfo(x.shape, x.dtype, n in self.donate_argnums) for n, x in examples]
        return self.in_tree.unflatten(infos)

    @property
    def in_avals(self) -> Any:
        """The same, with the type of each array."""
        types = [ShapedArray(x.shape, x.dtype, weak_type=x.weakness) for x in self._call.examples]
        return self.in_tree.unflatten(types)

    @property
    def out_info(self) -> Any:
        """The result, with a ShapeDtypeStruct for each array."""
        return result_shapes(self._call.traced)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{type(self).__name__}.{name} is not available: in this process `jax` is tracejit, which does "
            "not have that name. as_text() and tracejit.explain show what the compiler makes of a function."
        )


class Traced(_Stage):
    """A jitted function, traced for arguments of certain types."""

    @cached_property
    def jaxpr(self) -> ClosedJaxpr:
        return closed(self._call.traced)

    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> Lowered:
        """The next stage, for the default device. `tracejit.export.save` compiles for other machines."""
        if {"gpu" if x == "cuda" else x for x in lowering_platforms or ()} - {default_backend()}:
            problem = f"tracejit lowers for the default device, but got {lowering_platforms}"
            raise located(NotImplementedError, f"lower: {problem}. Use tracejit.export.save.")
        return Lowered(self._call)


class _Fused(_Stage):
    def cost_analysis(self) -> dict[str, float]:
        """Estimates for the fused kernels, or -1 if the function calls code whose cost is unknown."""
        from tracejit.kernels.costs import block_traffic

        flops, nbytes = block_traffic(self._call.explanation.plan.block) or (-1, -1)
        return {"flops": float(flops), "bytes accessed": float(nbytes)}


class Lowered(_Fused):
    """A traced function, whose kernels can be read."""

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """The MLIR of the fused kernels."""
        if dialect is not None:
            raise located(
                NotImplementedError, f"as_text: tracejit has only its own MLIR, and no {dialect!r}."
            )
        return self._call.explanation.mlir

    def compile(self, compiler_options: Mapping[str, Any] | None = None) -> Compiled:
        """Compile it now. For a GPU that happens in the first call."""
        _ignore_compiler_options("compile", compiler_options)
        return Compiled(self._call)


class Compiled(_Fused):
    """Code for arguments of fixed types. Call it without the static arguments."""

    def __init__(self, call: _Call) -> None:
        super().__init__(call)
        self._name = f"{call.state.name}.lower().compile()"
        self._bind([*call.traced.captured, *call.examples])

    def _bind(self, operands: Sequence[Any]) -> None:
        self._invoke = stateful.bind(self._call.traced, operands, self._call.donated)

    def as_text(self) -> str:
        """The machine code as text, or for a GPU the PTX."""
        return self._call.explanation.assembly

    @property
    def input_shardings(self) -> Any:
        """(args, kwargs) without the static arguments, with the sharding of each array."""
        call, name = self._call, self._name
        given = tuple(call.in_shardings) if isinstance(call.in_shardings, list) else call.in_shardings
        asked = option_for_each_leaf(name, "in_shardings", (given, None), call.structure)
        asked = [x.sharding if isinstance(x, Format) else x for x in asked]
        pairs = zip(call.examples, asked)
        return pytree.unflatten(
            call.structure, [x.sharding if own is None else as_sharding(name, own) for x, own in pairs]
        )

    @property
    def output_shardings(self) -> Any:
        """The result, with the sharding of each array."""
        traced = self._call.traced
        program, operands = traced.program, [*traced.held_values(), *self._call.examples]
        found: list[Any] = [None] * len(program.outputs)
        if ranks := ranks_for(program, operands):
            layouts = ranks.partition(program).outputs
            found = [NamedSharding(ranks.mesh, PartitionSpec(*x)) if any(x) else None for x in layouts]
        elif hooks.nominal:
            found = [x.sharding for x in hooks.nominal.of_outputs(program, operands)]
        whole = SingleDeviceSharding(device_backend_for(operands).device)
        return self.out_tree.unflatten([x or whole for x in found[: len(traced.weak)]])

    @property
    def input_formats(self) -> Any:
        """`input_shardings`, each with the order of the elements in memory, which is C order."""
        return _formats(self.input_shardings, self.args_info)

    @property
    def output_formats(self) -> Any:
        """The same for `output_shardings`."""
        return _formats(self.output_shardings, self.out_info)

    def memory_analysis(self) -> MemoryStats:
        """The sizes in the buffer plan of tracejit's own kernels, on this rank."""
        plan, arguments = self._call.explanation, sum(map(local_bytes, self._call.examples))
        results = plan.peak_bytes - plan.temporary_bytes + plan.reused_bytes
        return MemoryStats(arguments, results, plan.reused_bytes, plan.temporary_bytes)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self._call
        if current_trace.get() is not None:
            problem = "compiled code cannot be transformed. Call the jitted function here instead."
            raise located(TypeError, f"{self._name}: {problem}")
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != call.structure:
            difference = pytree.describe_difference(call.structure, structure, "(args, kwargs)")
            raise located(TypeError, f"{self._name}: {difference}. Leave out the static arguments.")
        arrays = as_arrays(with_values(leaves), self._name, call.describe, borrow=True)
        for number, (type, example) in enumerate(zip([x.type for x in arrays], call.examples)):
            if type is not example.type:
                problem = f"{call.describe(number)} was compiled as {example.type}, but is {type}."
                raise located(TypeError, f"{self._name}: {problem} Lower the function again for it.")
        if ref_positions(leaves) != tuple(call.traced.parameters.values()):
            raise located(
                TypeError, f"{self._name}: it must be given refs exactly where it was lowered for them."
            )
        if not call.traced.fits_variables():
            problem = "a shared variable has another shape or dtype than it was compiled for."
            raise located(TypeError, f"{self._name}: {problem} Lower the function again for it.")
        arrays = with_weakness(arrays, [x.weakness for x in call.examples])
        operands = [*map(pinned, call.traced.captured), *with_refs(map(pinned, arrays), leaves)]
        del arrays  # a ref is updated in place only if nothing else holds its value
        results = self._invoke(*operands)
        if results is None:  # the arguments are on another device than the examples were
            self._bind(operands)
            results = self._invoke(*operands)
        return pytree.unflatten(call.traced.returned, results)  # type: ignore[arg-type]


def _ignore_compiler_options(operation: str, options: Mapping[str, Any] | None) -> None:
    if options:
        warn(f"{operation}: compiler_options are XLA's, so {', '.join(options)} will have no effect.")


def _with_stages(jitted: Any, device: Device | None, in_shardings: Any) -> Any:
    """A jitted function that runs on `device`, and has the methods `trace`, `lower` and `eval_shape`."""
    state = jitted_functions[jitted]()
    assert state is not None

    def trace(*args: Any, **kwargs: Any) -> Traced:
        return Traced(_Call(jitted, state, in_shardings, args, kwargs))

    def lower(*args: Any, **kwargs: Any) -> Lowered:
        return Lowered(_Call(jitted, state, in_shardings, args, kwargs))

    made: Any = jitted if device is None else on_device(jitted, state.static, device)
    made.trace, made.lower, made.eval_shape = trace, lower, functools.partial(eval_shape, jitted)
    made._cache_size = lambda: sum(map(len, state.entries.values()))
    return made


def jit(
    fun: Function | None = None,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    device: Device | None = None,
    backend: str | None = None,
    compiler_options: Mapping[str, Any] | None = None,
    **options: Any,
) -> Any:
    """`tracejit.jit`, with JAX's options for placement and the methods `trace`, `lower` and `eval_shape`."""
    _ignore_compiler_options("jit", compiler_options)
    if fun is None:
        placement = {"in_shardings": in_shardings, "out_shardings": out_shardings, "device": device}
        return functools.partial(jit, backend=backend, **placement, **options)
    home = chosen_device(in_shardings, out_shardings, device, backend)
    static = select_arguments(fun, options.get("static_argnums"), options.get("static_argnames"), "static")
    return _with_stages(
        plain_jit(laid_out(fun, static, in_shardings, out_shardings), **options), home, in_shardings
    )


@functools.wraps(plain_pmap)
def pmap(fun: Function, *args: Any, **options: Any) -> Any:
    if process_count() == 1 and logical.cpu_devices()[1:] and devices(options.get("backend"))[0] == CPU:
        static = options.get("static_broadcasted_argnums")
        return jit(logical.pmap(fun, *args, **options), static_argnums=static)
    mapped: Any = plain_pmap(fun, *args, **options)
    staged = jit(mapped, static_argnums=options.get("static_broadcasted_argnums"))
    mapped.trace, mapped.lower = staged.trace, staged.lower
    return mapped
