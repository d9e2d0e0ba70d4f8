"""Functions with derivative rules of their own."""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

from tracejit.api.arguments import (
    Function,
    argument_numbers,
    flatten_arrays,
    is_array_like,
    name_of,
    positional_names,
    require_function,
    wraps,
)
from tracejit.api.autodiff.rules import TracedRule, apply_custom
from tracejit.api.named_axes import axes_to_settle
from tracejit.api.tracing import Spec, Traced, spec_of, trace_function, with_weakness
from tracejit.primitives.distributed.settling import settle
from tracejit.primitives.elementwise import convert
from tracejit.primitives.higher_order import calls
from tracejit.runtime.process.forks import cached_property
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_user, call_user, public_methods
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, is_users, user_source
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import keep_where, merge_lists, split_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import Known, current_trace, zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float


class _Mismatch(Exception):
    """A rule's result has the wrong structure. The message says where."""


def _aligned(tree: Any, structure: PyTreeDef, name: str, optional: bool) -> list[Any]:
    """The leaves of a tree that must have this structure. If `optional`, None may replace any subtree."""
    if optional and tree is None:
        return [None] * structure.num_leaves
    children, level = pytree.flatten(tree, lambda x: x is not tree)
    if level != (structure.one_level() or structure):
        raise _Mismatch(pytree.describe_difference(structure, pytree.flatten(tree)[1], name))
    if structure.is_leaf():
        if not is_array_like(tree):
            raise _Mismatch(f"{name} should be an array, but is a {type(tree).__name__}")
        return [tree]
    parts = zip(children, structure.children(), pytree.leaf_paths(level))
    return [x for child, part, path in parts for x in _aligned(child, part, name + path, optional)]


class _Call:
    """One call of a custom function, with its arguments divided and its body traced."""

    def __init__(self, owner: _Custom, args: Sequence[Any]) -> None:
        self.name, self.source = name_of(owner.fun), user_source()
        self.is_fixed = [n in owner.nondiff or n - len(args) in owner.nondiff for n in range(len(args))]
        self.fixed = keep_where(args, self.is_fixed)
        differentiable = tuple(x for x, fixed in zip(args, self.is_fixed) if not fixed)
        self.operands, self.structure = flatten_arrays(
            differentiable, self.name, "args", "List it in nondiff_argnums."
        )
        self.specs = list(map(spec_of, self.operands))
        known = [Known(x) for x in self.operands]
        function = lambda *leaves: call_user(owner.fun, *self.all_arguments(leaves))
        self.body = trace_function(self.name, function, self.specs, known=known, writable=True)
        self.axes = [axis for axis in axes_to_settle(self.body.program) if axis.size > 1]

    def all_arguments(self, leaves: Sequence[Array]) -> list[Any]:
        return merge_lists(self.is_fixed, self.fixed, pytree.unflatten(self.structure, leaves))

    def conform(
        self,
        tree: Any,
        structure: PyTreeDef,
        expected: Sequence[ArrayType],
        what: str,
        rule: Function,
        floats: bool,
    ) -> list[Array]:
        """The leaves of a rule's result, checked. With `floats`, only those; and there None means zeros."""
        try:
            leaves = _aligned(tree, structure, what, floats)
        except _Mismatch as mismatch:
            raise self.error(rule, str(mismatch)) from None
        results = []
        for number, (leaf, type) in enumerate(zip(leaves, expected)):
            if floats and not is_float(type):
                continue
            x = zeros(type) if leaf is None else to_array(leaf, self.name)
            converts = is_float(x) == is_float(type) if x.weakness or is_float(x) else x.dtype == type.dtype
            if x.shape != type.shape or not (converts or (x.weakness and is_float(type))):
                path = what + pytree.leaf_paths(structure)[number]
                raise self.error(rule, f"{path} should be {type}, but is {x.type}")
            results.append(x if x.type is type else convert(x, dtype=type.dtype))
        return results

    def error(self, rule: Function, problem: str) -> TypeError:
        code = getattr(inspect.unwrap(rule), "__code__", None)
        source = Source(code.co_filename, code.co_firstlineno) if code else self.source
        where = source if is_users(source) else self.source
        return located(TypeError, f"{self.name}: in its rule {name_of(rule)}, {problem}.", where)

    def pair(self, result: Any, rule: Function, parts: str) -> Sequence[Any]:
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise self.error(rule, f"it must return a pair {parts}, but returned {result!r}")
        return result

    def results(self, tree: Any, what: str, rule: Function, floats: bool = False) -> list[Array]:
        return self.conform(tree, self.body.structure, [x for x, _ in self.body.specs], what, rule, floats)

    def trace_rule(self, rule: Function, apply: Function) -> Traced:
        """A rule runs in its function's place, so it is the rule's writes that are made, with no tangents."""
        writes = self.body.writes

        def with_state(*leaves: Array) -> list[Array]:
            results, tangents = split_list(apply(*split_list(leaves, len(self.specs))), len(self.body.weak))
            values = [variable.get_value() for variable in writes]
            return [*results, *values, *tangents, *(zeros(x.type) for x in values if is_float(x))]

        name = f"the derivative rule of {self.name}"
        traced = trace_function(name, with_state, self.specs + _floats(self.specs), writable=True)
        if not traced.writes:
            return traced
        if not set(traced.writes) <= set(writes):
            raise self.error(rule, "it sets a shared variable that the function itself does not set")
        program = traced.program
        program = Program(program.inputs, program.equations, program.outputs[: len(traced.weak)])
        return dataclasses.replace(traced, program=program, writes=[])


def _with_zeros(specs: Sequence[Spec], floats: Sequence[Array]) -> list[Array]:
    given = merge_lists([is_float(type) for type, _ in specs], floats)
    return with_weakness(
        [zeros(type) if x is None else x for x, (type, _) in zip(given, specs)], [weak for _, weak in specs]
    )


def _floats(specs: Sequence[Spec]) -> list[Spec]:
    return [spec for spec in specs if is_float(spec[0])]


@public_methods()
class _Custom(abc.ABC):
    user_functions = ("fun", "rules")
    """The attributes that a jitted caller's guards follow."""

    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        kind = type(self).__name__
        wraps(fun, kind)(self)
        self.fun = fun
        self.rules: tuple[Function, ...] = ()
        self.nondiff = set(argument_numbers(nondiff_argnums, kind, "nondiff_argnums"))
        for name in [nondiff_argnames] if isinstance(nondiff_argnames, str) else nondiff_argnames:
            if name not in positional_names(fun):
                raise located(ValueError, f"{kind}: {name_of(fun)} has no positional argument {name!r}.")
            self.nondiff.add(positional_names(fun).index(name))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    @cached_property
    def _signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.fun)
        except (TypeError, ValueError):
            return None

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if self._signature is not None:
            bound = self._signature.bind(*args, **kwargs)
            passed = set(bound.arguments) | set(kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, {name: x for name, x in bound.kwargs.items() if name in passed}
        if kwargs:
            raise located(
                TypeError,
                f"{name_of(self.fun)}: a custom rule cannot take the keyword-only arguments {list(kwargs)}.",
            )
        return args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.rules:
            kind = type(self).__name__
            raise located(
                AttributeError,
                f"{name_of(self.fun)} is a {kind} with no rule. Give it one with .def{kind[-3:]}.",
            )
        if current_trace.get() is None:
            return as_user(self.fun)(*args, **kwargs)
        call, rules = _Call(self, self._positional(args, kwargs)), list(map(as_user, self.rules))

        def trace_rule() -> Traced:
            return call.trace_rule(rules[0], lambda *parts: self._apply_rule(call, *parts, *rules))

        signature = (call.structure, tuple(call.specs), tuple(map(id, call.fixed)), tuple(call.body.writes))
        return call.body.results(
            apply_custom(self, call.name, signature, call.body, trace_rule, call.operands)
        )

    @abc.abstractmethod
    def _apply_rule(
        self, call: _Call, primals: Sequence[Array], tangents: Sequence[Array], *rules: Function
    ) -> list[Array]:
        """The results, and then the tangents of those that are floats."""


class custom_jvp(_Custom):
    """Decorate a function to give it a forward-mode rule, from which reverse mode follows.

    The rule is traced when the function is called under a transform, so it sees abstract values,
    and its closure as it is then. It may call the function itself.
    """

    def defjvp(self, jvp: Function) -> Function:
        """Set the rule: `jvp(*nondiff_args, primals, tangents)` returns (result, its tangent)."""
        require_function(jvp, "defjvp")
        self.rules = (jvp,)
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set a rule for each argument: `jvp(tangent, result, *primals)` is its term, and None is no term."""
        if self.nondiff:
            raise located(TypeError, "defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def jvp(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
            if len(jvps) != len(primals):
                problem = f"got {len(jvps)} rules, but {name_of(self.fun)} has {len(primals)} arguments"
                raise located(TypeError, f"defjvps: {problem}. Give one for each, or None.")
            result = self(*primals)
            terms = [
                pytree.flatten(call_user(rule, t, result, *primals))[0]
                for rule, t in zip(jvps, tangents)
                if rule
            ]
            total = [functools.reduce(lambda x, y: x + y, group) for group in zip(*terms)]
            return result, pytree.unflatten(pytree.flatten(result)[1], total) if terms else None

        self.rules = (jvp,)

    def _apply_rule(
        self, call: _Call, primals: Sequence[Array], tangents: Sequence[Array], *rules: Function
    ) -> list[Array]:
        (rule,) = rules
        trees = [
            pytree.unflatten(call.structure, leaves)
            for leaves in (primals, _with_zeros(call.specs, tangents))
        ]
        result, tangent = call.pair(rule(*call.fixed, *trees), rule, "(result, tangent)")
        return call.results(result, "the result", rule) + call.results(
            tangent, "the tangent", rule, floats=True
        )


class custom_vjp(_Custom):
    """Decorate a function to give it a reverse-mode rule. It then has no forward mode.

    The rules are traced when the function is called under a transform, so they see abstract
    values, and their closures as they are then. They may call the function itself.
    """

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """Set the rules. `fwd(*args)` returns (result, residuals).

        `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with the cotangent of each
        other argument, in which None means zeros.
        """
        require_function(fwd, "defvjp")
        require_function(bwd, "defvjp")
        self.rules = (fwd, bwd)

    def _apply_rule(
        self, call: _Call, primals: Sequence[Array], tangents: Sequence[Array], *rules: Function
    ) -> list[Array]:
        forward, backward = rules
        result, residuals = call.pair(forward(*call.all_arguments(primals)), forward, "(result, residuals)")
        specs = call.body.specs

        def pull_back(*floats: Array) -> list[Array]:
            cotangents = backward(
                *call.fixed, residuals, pytree.unflatten(call.body.structure, _with_zeros(specs, floats))
            )
            what, types = "the tuple of cotangents", [x.type for x in primals]
            if not isinstance(cotangents, tuple | list):
                got = pytree.flatten(cotangents)[1]
                raise call.error(backward, pytree.describe_difference(call.structure, got, what))
            return call.conform(tuple(cotangents), call.structure, types, what, backward, True)

        results = call.results(result, "the result", forward)
        # The residuals reach the backward rule through its closure, and so become what it captures.
        traced = trace_function(f"the backward rule of {call.name}", pull_back, _floats(specs))
        floats = [x for x in results if is_float(x)]
        for axis in call.axes:  # the rule takes and gives whole cotangents
            share = functools.partial(settle, axis=axis, to="share", backward=True)
            tangents = [share(t, x, *floats) for t, x in zip(tangents, filter(is_float, primals))]
        outgoing = calls.custom_linear(
            *traced.captured,
            *tangents,
            name=call.name,
            source=call.source,
            backward=TracedRule(call.name, traced.program),
            residuals=len(traced.captured),
            results=tuple(type for type, _ in _floats(specs)),
        )
        for axis in call.axes:
            outgoing = [
                settle(t, y, y, axis=axis, to="whole", backward=True) for t, y in zip(outgoing, floats)
            ]
        return results + outgoing
