"""JAX's `Primitive`, and the tables in which its rules are looked up when they are used."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import as_arrays
from tracejit.api.tracing import Spec, Traced, spec_of, trace_function, with_weakness
from tracejit.compat.interpreters.avals import UndefinedPrimal, Zero, aval_of, spec_of_aval
from tracejit.extend.application import Application
from tracejit.guards.recording import with_deferred_guards
from tracejit.primitives.views import move_axis
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library, call_user, public_methods
from tracejit.trace.errors import located
from tracejit.trace.ir.program import CALLS_PYTHON, Program
from tracejit.trace.lists import Flags, drop_where, keep_where, merge_lists, not_none, split_list
from tracejit.trace.observation import unobserved
from tracejit.trace.rewriter import with_constants
from tracejit.trace.tracing.tracer import current_trace, is_tracer, outside_trace
from tracejit.transforms.autodiff.jvp import is_float

Rule = Callable[..., Any]

primitive_jvps: dict[Any, Rule] = {}
primitive_transposes: dict[Any, Rule] = {}
primitive_batchers: dict[Any, Rule] = {}
axis_primitive_batchers: dict[Any, Rule] = {}
fancy_primitive_batchers: dict[Any, Rule] = {}
lowerings: dict[tuple[Any, str | None], Rule] = {}
"""By primitive and platform. None is any platform."""


@dataclasses.dataclass(frozen=True)
class AxisData:
    """What a rule of `fancy_primitive_batchers` is told of the batch."""

    name: Any
    size: int
    spmd_name: Any = None
    explicit_mesh_axis: Any = None


@dataclasses.dataclass
class LoweringContext:
    """A lowering rule's first argument. Where JAX has MLIR values, the rule gets and returns arrays."""

    primitive: Primitive
    avals_in: list[Any]
    avals_out: list[Any]
    platforms: tuple[str, ...]

    @property
    def module_context(self) -> LoweringContext:
        return self

    def add_keepalive(self, keepalive: Any) -> None:
        """Compiled code keeps its host functions alive by itself."""


@public_methods()
class Primitive:
    """An operation whose rules are set one by one, as in JAX. Each use of it is one equation of the IR."""

    multiple_results = False
    call_primitive = False
    map_primitive = False

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def def_impl(self, impl: Rule) -> Rule:
        """Set what runs outside `jit`."""
        self.impl = impl  # type: ignore[method-assign]
        return impl

    def def_abstract_eval(self, abstract_eval: Rule) -> Rule:
        """Set the rule that gives the results' types."""
        self.def_effectful_abstract_eval(
            lambda *avals, **params: (abstract_eval(*avals, **params), frozenset())
        )
        return abstract_eval

    def def_effectful_abstract_eval(self, effectful_abstract_eval: Rule) -> Rule:
        """Set a rule that gives (the results' types, a set of effects). With any, no use is dropped."""
        self.abstract_eval = effectful_abstract_eval  # type: ignore[method-assign]
        return effectful_abstract_eval

    def impl(self, *args: Any, **params: Any) -> Any:
        raise located(NotImplementedError, f"Evaluation rule for '{self}' not implemented. Use def_impl.")

    def abstract_eval(self, *args: Any, **params: Any) -> Any:
        raise located(NotImplementedError, f"Abstract evaluation for '{self}' not implemented.")

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """An equation's parameters, as `bind` takes them."""
        return params

    @unobserved
    def bind(self, /, *args: Any, **params: Any) -> Any:
        """Apply the primitive."""
        trace = current_trace.get()
        if trace is None or (trace.folds and not any(map(is_tracer, args))):
            with outside_trace():
                return call_user(functools.partial(self.impl, **params), *args)
        operands = as_arrays(args, self.name, lambda n: f"operand {n}")
        application = JaxApplication(self, list(map(spec_of, operands)), params)
        results = with_weakness(application(*operands), [weak for _, weak in application.results])
        return results if self.multiple_results else results[0]


class JaxApplication(Application):
    spans_batch = True

    def __init__(self, primitive: Primitive, operands: list[Spec], params: dict[str, Any]) -> None:
        self.primitive, self.operands, self.params = primitive, operands, params
        avals, effects = self._call(primitive.abstract_eval, *map(aval_of, operands))
        if isinstance(avals, list | tuple) != bool(primitive.multiple_results):
            problem = f"must give a list if and only if multiple_results is set, but gave {avals}"
            raise located(ValueError, f"the abstract evaluation of {primitive} {problem}.")
        self.results = list(map(spec_of_aval, self._listed(avals)))
        self.effects = CALLS_PYTHON if effects else 0
        self._trace_rule = with_deferred_guards(self._trace)
        self._trace_lowering = with_deferred_guards(self._trace, is_lowering=True)
        super().__init__(primitive.name, [x for x, _ in operands], [y for y, _ in self.results])

    def _call(self, rule: Rule, *args: Any) -> Any:
        return call_user(functools.partial(rule, **self.params), *args)

    def _listed(self, results: Any) -> list[Any]:
        return list(results) if self.primitive.multiple_results else [results]

    def _rule(self, table: dict[Any, Rule], what: str) -> Rule:
        if self.primitive not in table:
            raise located(NotImplementedError, f"{what} rule for '{self.name}' not implemented.")
        return table[self.primitive]

    def _trace(self, role: str, function: Rule, specs: Sequence[Spec]) -> Traced:
        with outside_trace():
            return trace_function(f"the {role} of {self.name}", function, specs, as_written=True)

    def _program(self, role: str, function: Rule, specs: Sequence[Spec]) -> Program:
        traced = (self._trace_lowering if role == "lowering" else self._trace_rule)(role, function, specs)
        return with_constants(traced.program, traced.captured)

    def _tangents(self, role: str, values: Sequence[Any], specs: Sequence[Spec]) -> list[Array]:
        given = [None if isinstance(x, Zero) else x for x in values]
        return self.checked(role, given, [type for type, _ in specs], allows_zero=True)

    @as_library
    def run(self, operands: Sequence[Array]) -> list[Array]:
        results = self._call(
            self.primitive.impl, *with_weakness(operands, [weak for _, weak in self.operands])
        )
        checked = self.checked("impl", self._listed(results), self.result_types)
        return [y.with_weak_type(False) for y in checked]

    def body(self, platform: str) -> Program:
        names = ("cuda", "gpu", None) if platform == "gpu" else (platform, None)
        rule = next((lowerings[self.primitive, x] for x in names if (self.primitive, x) in lowerings), None)
        if rule is None:
            problem = f"MLIR translation rule for primitive '{self.name}' not found for platform {platform}"
            raise located(NotImplementedError, f"{problem}. Register one made by mlir.lower_fun.")
        avals = list(map(aval_of, self.operands)), list(map(aval_of, self.results))
        context = LoweringContext(self.primitive, *avals, (platform,))

        def lower(*args: Array) -> list[Array]:
            return self.checked("lowering", list(self._call(rule, context, *args)), self.result_types)

        return self._program("lowering", lower, self.operands)

    def jvp(self, nonzero: Flags) -> Program:
        rule, floats = self._rule(primitive_jvps, "Differentiation"), list(map(is_float, self.result_types))

        def differentiate(*args: Array) -> list[Array]:
            primals, given = split_list(args, len(nonzero))
            tangents = _or_zeros(merge_lists(nonzero, given), self.operands)
            results, outgoing = map(self._listed, self._call(rule, tuple(primals), tuple(tangents)))
            return self.checked("jvp rule", results, self.result_types) + self._tangents(
                "jvp rule", keep_where(outgoing, floats), keep_where(self.results, floats)
            )

        return self._program("jvp rule", differentiate, self.operands + keep_where(self.operands, nonzero))

    def transpose(self, linear: Flags, nonzero: Flags) -> Program:
        rule, specs = self._rule(primitive_transposes, "Transpose"), keep_where(self.operands, linear)

        def transpose(*args: Array) -> list[Array]:
            known, given = split_list(args, linear.count(False))
            cotangents = _or_zeros(merge_lists(nonzero, given), self.results)
            operands = merge_lists(linear, [UndefinedPrimal(aval_of(spec)) for spec in specs], known)
            made = self._call(
                rule, cotangents if self.primitive.multiple_results else cotangents[0], *operands
            )
            made = [None] * len(linear) if made is Zero else list(made)
            if len(made) != len(linear):
                problem = f"gave {len(made)} cotangents for {len(linear)} operands"
                raise located(TypeError, f"the transpose rule of {self.name} {problem}.")
            return self._tangents("transpose rule", keep_where(made, linear), specs)

        inputs = drop_where(self.operands, linear) + keep_where(self.results, nonzero)
        return self._program("transpose rule", transpose, inputs)

    def batch(self, mapped: Flags, size: int) -> tuple[Program, Flags]:
        context: tuple[Any, ...] = ()
        if self.primitive in fancy_primitive_batchers:
            rule, context = fancy_primitive_batchers[self.primitive], (AxisData(None, size),)
        elif self.primitive in axis_primitive_batchers:
            rule, context = axis_primitive_batchers[self.primitive], (size, None, None)
        else:
            rule = self._rule(primitive_batchers, "Batching")
        flags: list[bool] = []

        def batch(*args: Array) -> list[Array]:
            made = self._call(rule, *context, args, tuple(0 if flag else None for flag in mapped))
            results, axes = map(self._listed, made)
            flags[:] = not_none(axes)
            arrays = as_arrays(results, self.name, lambda n: f"result {n} of its batching rule")
            moved = [y if axis is None else move_axis(y, axis % y.ndim, 0) for y, axis in zip(arrays, axes)]
            types = [y.stacked(size) if flag else y for y, flag in zip(self.result_types, flags)]
            return self.checked("batching rule", moved, types)

        specs = [(x.stacked(size) if flag else x, weak) for (x, weak), flag in zip(self.operands, mapped)]
        return self._program("batching rule", batch, specs), tuple(flags)


def _or_zeros(tangents: Sequence[Array | None], specs: Sequence[Spec]) -> list[Any]:
    return [Zero(aval_of(spec).to_tangent_aval()) if x is None else x for x, spec in zip(tangents, specs)]
