"""A function that was traced for export: making one, calling it, and its derivative."""

from __future__ import annotations

import contextvars
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import (
    Function,
    as_arrays,
    leaf_name,
    name_of,
    positional_names,
    require_function,
)
from tracejit.api.autodiff.custom import custom_vjp
from tracejit.api.autodiff.derivatives import vjp
from tracejit.api.inspection import (
    ShapeDtypeStruct,
    stand_in,
    typeof,
)
from tracejit.api.shared import Shared
from tracejit.api.tracing import Traced, trace_function, with_weakness
from tracejit.execution.backends.distributed import mesh_for
from tracejit.export import covering, saving
from tracejit.export.cases import Case, Cases, named
from tracejit.numpy.operands import conform
from tracejit.primitives.higher_order import calls
from tracejit.runtime.devices import Device, current_device
from tracejit.runtime.process.forks import cached_property
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import committed_device
from tracejit.trace.boundary import as_library, follows_jax
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import Flags, keep_where, merge_lists, partition_list, split_list
from tracejit.trace.pytrees import layout, pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.sizes.patterns import Mismatch, Sizing
from tracejit.trace.tracing.tracer import current_trace, outside_trace, zeros
from tracejit.trace.types import Shape
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.dead_code import eliminate_dead_code

ANY_PLATFORM = "platform"
"""Among the `disabled_checks`, it lets a function be called anywhere."""
_exporting_for: contextvars.ContextVar[Sequence[str]] = contextvars.ContextVar("platforms", default=())
"""The platforms of the export that is being traced, which a function that it calls must have too."""


def platform_of(device: Device) -> str:
    return "cuda" if device.platform == "gpu" else device.platform


@dataclasses.dataclass(frozen=True)
class _NoVjp(calls.CustomRule):
    name: str

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        raise _no_vjp(self.name)


def _no_vjp(name: str) -> ValueError:
    advice = "Serialize it with a higher vjp_order, or pass its arguments through lax.stop_gradient."
    return located(ValueError, f"No VJP is available for the deserialized {name}. {advice}")


def _result_types(traced: Traced, shapes: Sequence[Shape]) -> tuple[ShapeDtypeStruct, ...]:
    return tuple(
        ShapeDtypeStruct(shapes[n], dtypes.FLOAT0 if n in traced.float0_results else y.dtype, weak_type=weak)
        for n, (y, weak) in enumerate(traced.specs)
    )


def _is_float(x: ShapeDtypeStruct) -> bool:
    return is_float(x.update(shape=()).type)


def _tangent_type(x: ShapeDtypeStruct) -> ShapeDtypeStruct:
    return ShapeDtypeStruct(x.shape, dtypes.FLOAT0) if follows_jax() and not _is_float(x) else x


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TracedFunction:
    """A Program with its weights and its signature. Nothing in it refers to the Python function."""

    name: str
    parameters: Sequence[str]
    """The names of the first positional arguments."""
    in_tree: PyTreeDef
    in_avals: tuple[ShapeDtypeStruct, ...]
    out_tree: PyTreeDef
    out_avals: tuple[ShapeDtypeStruct, ...]
    cases: Cases
    platforms: tuple[str, ...]
    disabled_checks: tuple[str, ...]
    has_rules: bool = True
    """Whether the Program still has its custom derivatives, without which differentiating it is wrong."""
    stored_vjp: TracedFunction | None = None

    def _bind(self, *leaves: Array) -> list[Array]:
        body, operands = self.cases.for_call(leaves)
        params = {"name": self.name, "body": body}
        if self.has_rules or self.stored_vjp:
            return calls.call(*operands, compiled=True, **params)
        return calls.custom_jvp(*operands, rule=_NoVjp(self.name), captured=0, **params)

    @cached_property
    def apply(self) -> Callable[..., list[Array]]:
        """From the leaves of the arguments to those of the result, under any transform."""
        if (backward := self.stored_vjp) is None:
            return as_library(self._bind)

        def pull_back(primals: Sequence[Array], cotangents: Sequence[Any]) -> tuple[Array | None, ...]:
            results = zip(backward.in_avals[len(primals) :], self.cases.for_call(primals)[0].output_types)
            types = [x.update(shape=y.shape).type for x, y in results]
            given = [y if is_float(type) else zeros(type) for y, type in zip(cotangents, types)]
            return tuple(x if is_float(x) else None for x in backward.apply(*primals, *given))

        run = lambda *leaves: self._bind(*leaves)
        run.__name__ = self.name
        function = custom_vjp(as_library(run))
        function.defvjp(lambda *leaves: (function(*leaves), leaves), as_library(pull_back))
        return function

    @cached_property
    def _compiled(self) -> Callable[..., list[Array]]:
        def run(*leaves: Array) -> list[Array]:
            return with_weakness(self._bind(*leaves), [y.weakness for y in self.out_avals])

        return self.cases.compiled(self.name, run)

    def _argument(self, number: int) -> str:
        return f"the argument {leaf_name(self.parameters, pytree.accessors(self.in_tree)[number])}"

    def _operand(self, number: int, x: Array) -> Array:
        type = self.cases.all[0].types[number]
        type = x.type.with_dtype(type.dtype) if self.cases.declared else type  # choosing a case checks shapes
        if x.type is type:
            return x.with_weak_type(False) if x.weakness else x
        is_same_kind = type.dtype != dtypes.KEY and dtypes.kind(x.dtype) == dtypes.kind(type.dtype)
        if x.shape == type.shape and x.weakness and is_same_kind:
            return conform(self.name, x, (type.dtype, False))
        what = "Rank" if x.ndim != type.ndim else "Shape" if x.shape != type.shape else "Dtype"
        problem = f"{what} mismatch: {self._argument(number)} was exported as {type}, but is {x.type}"
        raise located(ValueError, f"{self.name}: {problem}. Convert or pad it, or export another function.")

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != self.in_tree:
            problem = "the arguments must have the same pytree structure as when it was exported"
            difference = pytree.describe_difference(self.in_tree, structure, "(args, kwargs)")
            raise located(ValueError, f"{self.name}: {problem}, without the static ones: {difference}.")
        arrays = as_arrays(leaves, self.name, self._argument, borrow=True)
        arrays = [self._operand(number, x) for number, x in enumerate(arrays)]
        try:
            self.cases.select([x.shape for x in arrays], self._argument)
        except Mismatch as error:
            raise located(ValueError, f"{self.name}: the exported function {error}") from None
        if ANY_PLATFORM not in self.disabled_checks:
            used = _exporting_for.get() or (platform_of(committed_device(arrays) or current_device()),)
            if not set(used) <= set(self.platforms):
                problem = f"it was exported for the platforms {self.platforms}, but is used on {tuple(used)}"
                raise located(ValueError, f"{self.name}: {problem}. Add that to `platforms`.")
        if current_trace.get() is None:
            results: list[Any] = self._compiled(*arrays)
        else:
            results = with_weakness(self.apply(*arrays), [y.weakness for y in self.out_avals])
        pairs = zip(results, self.out_avals)
        results = [np.zeros(x.shape, y.dtype) if y.dtype == dtypes.FLOAT0 else x for x, y in pairs]
        return pytree.unflatten(self.out_tree, results)

    @cached_property
    def vjp(self) -> TracedFunction:
        if not self.has_rules:
            if self.stored_vjp is None:
                raise _no_vjp(self.name)
            return self.stored_vjp
        in_avals = (*self.in_avals, *map(_tangent_type, self.out_avals))
        out_avals = tuple(map(_tangent_type, self.in_avals))
        floats_in, floats_out = (list(map(_is_float, xs)) for xs in (self.in_avals, self.out_avals))

        def pull_back(*leaves: Array) -> list[Array]:
            primals, cotangents = split_list(leaves, len(self.in_avals))
            varied, others = partition_list(primals, floats_in)
            run = lambda *given: keep_where(self._bind(*merge_lists(floats_in, given, others)), floats_out)
            pulled = vjp(run, *varied)[1](keep_where(cotangents, floats_out))
            types = [y.update(shape=x.shape).type for x, y in zip(primals, out_avals)]
            return [zeros(type) if x is None else x for x, type in zip(merge_lists(floats_in, pulled), types)]

        name = f"vjp({self.name})"

        def trace(shapes: Sequence[Shape]) -> Traced:
            shapes = self.cases.with_results(shapes)
            specs = [(x.update(shape=shape).type, False) for x, shape in zip(in_avals, shapes)]
            return trace_function(name, pull_back, specs, as_written=True)

        finish = lambda traced: (eliminate_dead_code(traced.program), traced.captured, None)
        with outside_trace():
            declared, first = self.cases.declared, self.cases.all[0]
            start = Sizing(declared, declared.values_in(first.example)) if declared else None
            made = covering.cover(f"export: {name}", start, trace, finish)[0]
        return dataclasses.replace(
            self,
            name=name,
            parameters=(),
            in_tree=pytree.flatten(((0,) * len(in_avals), {}))[1],
            in_avals=in_avals,
            out_tree=pytree.flatten((0,) * len(out_avals))[1],
            out_avals=out_avals,
            cases=made,
        )

    def portable_program(self, operation: str, case: Case) -> Program:
        """The Program of a case, as a file holds it."""
        platforms = sorted({"gpu" if name == "cuda" else "cpu" for name in self.platforms})
        first, *others = (saving.without_python(case.program, operation, name) for name in platforms)
        if any(other != first for other in others):
            problem = f"{self.name} uses a primitive that has a lowering for each platform"
            raise located(NotImplementedError, f"{operation}: {problem}. Export it once for each.")
        return first


def _platforms(given: Sequence[str] | None) -> tuple[str, ...]:
    if given is None:
        return (platform_of(current_device()),)
    names = (given,) if isinstance(given, str) else tuple(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise located(ValueError, f"export: platforms must be names such as 'cpu', but got {given!r}.")
    return tuple(dict.fromkeys("cuda" if name == "gpu" else name for name in names))


def tracer_of(
    f: Function, platforms: Sequence[str] | None, disabled_checks: tuple[str, ...] = ()
) -> Callable[..., TracedFunction]:
    """A function from examples of `f`'s arguments to its trace."""
    require_function(f, "export")
    chosen = _platforms(platforms)
    # A jitted method would take its object as an argument. Here that holds the weights, and is captured.
    function = functools.partial(f) if inspect.ismethod(f) else f

    def trace(*args: Any, **kwargs: Any) -> TracedFunction:
        tracing = covering.Tracing("export", function, args, kwargs)

        def finish(traced: Traced) -> tuple[Program, list[Array], None]:
            # Arrays of its own, which outlive a donation of those that the function captured.
            weights = list(map(copy.copy, saving.weights_of(traced, "export", name_of(f))))
            if mesh_for(traced.program, [*weights, *tracing.first.leaves]):
                problem = (
                    f"{name_of(f)} uses a mesh of several ranks, and an exported function runs in one process"
                )
                raise located(NotImplementedError, f"export: {problem}.")
            return eliminate_dead_code(traced.program), weights, None

        declared, token = covering.declared_sizes("export", f, args, kwargs), _exporting_for.set(chosen)
        try:
            cases, _, results = covering.cover(f"export: {name_of(f)}", declared, tracing, finish)
        finally:
            _exporting_for.reset(token)
        shapes = map(named, (cases.declared or cases.all[0].pattern).shapes)
        traced, static = tracing.first.traced, tracing.first.arguments.static
        kept = [n not in static for n in range(len(args))]
        dynamic = tuple(keep_where(args, kept)), {key: x for key, x in kwargs.items() if key not in static}
        in_tree = pytree.flatten(dynamic)[1]
        if traced.parameters or Shared in layout.classes_in(in_tree):
            problem = "an argument holds a shared variable or a ref. Pass its value"
            raise located(TypeError, f"export: {problem}.")
        made = TracedFunction(
            name_of(f),
            [name for name, is_kept in zip(positional_names(f), kept) if is_kept],
            in_tree,
            tuple(typeof(stand_in(x)).update(shape=shape) for x, shape in zip(tracing.first.leaves, shapes)),
            traced.structure,
            _result_types(traced, results),
            cases,
            chosen,
            disabled_checks,
        )
        for case in cases.all:
            made.portable_program("export", case)  # so that a callback is refused now, with its line
        return made

    return trace
