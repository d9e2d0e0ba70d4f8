"""One call of a function with a custom derivative: tracing its rules, and checking what they return."""

from __future__ import annotations

import abc
import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import (
    Function,
    flatten_arrays,
    is_array_like,
    name_of,
)
from tracejit.api.autodiff.rules import PatternRule, TracedRule, traced_late
from tracejit.api.autodiff.zeros import CustomVJPPrimal, SymbolicZero, is_zero, zero_tangent_of
from tracejit.api.callbacks.functions import io_callback
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.named_axes import axes_to_settle
from tracejit.api.tracing import Spec, Traced, spec_of, trace_function, with_weakness
from tracejit.api.variables import load
from tracejit.primitives.distributed.settling import as_share, as_whole
from tracejit.primitives.elementwise import convert
from tracejit.primitives.higher_order import calls
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import as_user, call_user, follows_jax
from tracejit.trace.contract import Tangent
from tracejit.trace.errors import ConcretizationTypeError, located
from tracejit.trace.errors.source_lines import Source, is_users, user_source
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import (
    Flags,
    drop_none,
    keep_where,
    merge_lists,
    not_none,
    partition_list,
    split_list,
)
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import Known, Trace, current_trace, zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float


class _Mismatch(Exception):
    """A rule's result has the wrong structure. The message says where."""


def _aligned(tree: Any, structure: PyTreeDef, name: str, optional: bool, prefix: bool) -> list[Any]:
    """The leaves of a tree that must have this structure.

    If `optional`, a zero may replace any subtree. With `prefix`, an array may stand for each leaf of one.
    """
    leaves, found = pytree.flatten(tree)
    if found == structure and all(is_array_like(x) or (optional and is_zero(x)) for x in leaves):
        return [None if is_zero(x) and not isinstance(x, SymbolicZero) else x for x in leaves]
    if optional and is_zero(tree):
        return [None] * structure.num_leaves
    if prefix and is_array_like(tree):
        return [tree] * structure.num_leaves
    children, level = pytree.flatten(tree, lambda x: x is not tree)
    if level != (structure.one_level() or structure):
        raise _Mismatch(pytree.describe_difference(structure, found, name))
    if structure.is_leaf():
        raise _Mismatch(f"{name} should be an array, but is a {type(tree).__name__}")
    parts = zip(children, structure.children(), pytree.leaf_paths(level))
    return [x for child, part, path in parts for x in _aligned(child, part, name + path, optional, prefix)]


class Call(abc.ABC):
    """One call of a custom function, with its arguments divided and its body traced."""

    def __init__(
        self, fun: Function, rules: Sequence[Function], symbolic: bool, args: Sequence[Any], nondiff: set[int]
    ) -> None:
        self.name, self.source = name_of(fun), user_source()
        self.rules, self.symbolic = list(map(as_user, rules)), symbolic
        self.is_fixed = [n in nondiff or n - len(args) in nondiff for n in range(len(args))]
        self.fixed, differentiable = partition_list(args, self.is_fixed)
        self.operands, self.structure = flatten_arrays(
            tuple(differentiable), self.name, "args", "List it in nondiff_argnums."
        )
        self.specs = list(map(spec_of, self.operands))
        trace = current_trace.get()
        self.body = trace_function(
            self.name,
            lambda *leaves: call_user(fun, *self.all_arguments(leaves)),
            self.specs,
            known=[Known(x) for x in self.operands],
            writable=True,
            shielded=trace.derivatives if trace else (),
        )
        self.axes = [axis for axis in axes_to_settle(self.body.program) if axis.size > 1]

    @abc.abstractmethod
    def apply_rule(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Array]:
        """The results, and then the tangents of those that are floats. `tangents` are the floats' too."""

    def tangent_tree(self, structure: PyTreeDef, specs: Sequence[Spec], floats: Sequence[Tangent]) -> Any:
        """What a rule is given, for these tangents or cotangents of the floats."""
        given = merge_lists([is_float(type) for type, _ in specs], floats)
        leaves = [
            zero_tangent_of(spec, self.symbolic) if x is None else x.with_weak_type(spec[1])
            for x, spec in zip(given, specs)
        ]
        return pytree.unflatten(structure, leaves)

    def all_arguments(self, leaves: Sequence[Any]) -> list[Any]:
        return merge_lists(self.is_fixed, self.fixed, pytree.unflatten(self.structure, leaves))

    def conform(
        self,
        tree: Any,
        structure: PyTreeDef,
        expected: Sequence[ArrayType],
        what: str,
        rule: Function,
        floats: bool,
        prefix: bool = False,
    ) -> list[Array]:
        """The leaves of a rule's result, checked. With `floats`, only those; and there None means zeros."""
        try:
            leaves = _aligned(tree, structure, what, floats, prefix)
        except _Mismatch as mismatch:
            raise self.error(rule, str(mismatch)) from None
        results = []
        for number, (leaf, type) in enumerate(zip(leaves, expected)):
            if floats and not is_float(type):
                continue
            if isinstance(leaf, SymbolicZero):
                leaf = zeros(type.with_shape(leaf.shape))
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

    def trace_rule(self, nonzero: Flags | None = None, shielded: tuple[Trace, ...] | None = None) -> Traced:
        """A rule runs in its function's place, so it is the rule's writes that are made, with no tangents."""
        writes, floats = self.body.writes, _floats(self.specs)
        flags = nonzero or (True,) * len(floats)

        def with_state(*leaves: Array) -> list[Array]:
            primals, given = split_list(leaves, len(self.specs))
            results, tangents = split_list(
                self.apply_rule(primals, merge_lists(flags, given)), len(self.body.weak)
            )
            values = list(map(load, writes))
            return [*results, *values, *tangents, *(zeros(x.type) for x in values if is_float(x))]

        traced = trace_function(
            f"the derivative rule of {self.name}",
            with_state,
            self.specs + keep_where(floats, flags),
            lambda n: "an argument" if n < len(self.specs) else "a tangent",
            None if shielded is None else [*map(Known, self.operands), *[None] * sum(flags)],
            writable=True,
            shielded=shielded or (),
        )
        if not traced.writes:
            return traced
        if not set(traced.writes) <= set(writes):
            raise self.error(
                self.rules[0], "it sets a ref or a shared variable that the function itself does not set"
            )
        program = traced.program
        program = Program(program.inputs, program.equations, program.outputs[: len(traced.weak)])
        return dataclasses.replace(traced, program=program, writes=[])


def _floats(specs: Sequence[Spec]) -> list[Spec]:
    return [spec for spec in specs if is_float(spec[0])]


class JvpCall(Call):
    def apply_rule(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Array]:
        (rule,) = self.rules
        trees = (
            pytree.unflatten(self.structure, primals),
            self.tangent_tree(self.structure, self.specs, tangents),
        )
        result, tangent = self.pair(rule(*self.fixed, *trees), rule, "(result, tangent)")
        return self.results(result, "the result", rule) + self.results(tangent, "the tangent", rule, True)


class VjpCall(Call):
    def apply_rule(self, primals: Sequence[Array], tangents: Sequence[Tangent]) -> list[Array]:
        forward, nonzero = self.rules[0], not_none(tangents)
        leaves: Sequence[Any] = primals
        if self.symbolic:
            leaves = list(
                map(CustomVJPPrimal, primals, map(bool, merge_lists(map(is_float, primals), nonzero)))
            )
        result, residuals = self.pair(forward(*self.all_arguments(leaves)), forward, "(result, residuals)")
        results = self.results(result, "the result", forward)
        floats, given = [x for x in results if is_float(x)], drop_none(tangents)
        # Inside `shard_map` the rule takes and gives whole cotangents, which their primals decide.
        deciders = (floats, keep_where(filter(is_float, primals), nonzero)) if self.axes else ([], [])
        backward, operands = self._backward_rule((residuals, deciders), nonzero)
        outgoing = calls.custom_linear(
            *operands,
            *given,
            name=self.name,
            source=self.source,
            backward=backward,
            residuals=len(operands),
            results=tuple(x.type for x in floats),
        )
        return results + outgoing

    def _pull_back(self, saved: Any, cotangents: Sequence[Tangent], perturbed: Flags) -> list[Array]:
        rule, (residuals, (results, arguments)) = self.rules[1], saved
        for axis in self.axes:
            cotangents = [None if x is None else as_whole(x, y, axis) for x, y in zip(cotangents, results)]
        made = rule(
            *self.fixed, residuals, self.tangent_tree(self.body.structure, self.body.specs, cotangents)
        )
        what, types = "the tuple of cotangents", [type for type, _ in self.specs]
        if not isinstance(made, tuple | list):
            raise self.error(rule, pytree.describe_difference(self.structure, pytree.flatten(made)[1], what))
        leaves = self.conform(tuple(made), self.structure, types, what, rule, True, prefix=follows_jax())
        outgoing = keep_where(leaves, perturbed)
        for axis in self.axes:
            outgoing = [as_share(x, argument, axis) for x, argument in zip(outgoing, arguments)]
        return outgoing

    def _backward_rule(self, residuals: Any, perturbed: Flags) -> tuple[calls.CustomRule, list[Array]]:
        """The rule, and the arrays that it takes before the cotangents."""
        leaves, structure = pytree.flatten(residuals)
        is_array = [isinstance(x, Array) for x in leaves]
        arrays, others = partition_list(leaves, is_array)
        specs, floats = list(map(spec_of, arrays)), _floats(self.body.specs)
        outer, name = current_trace.get(), f"the backward rule of {self.name}"
        is_eager = outer is not None and outer.eager

        def trace(nonzero: Flags, saved: Sequence[Array] | None = None) -> Traced:
            """It takes the residuals as inputs, unless it is given them to capture."""

            def pull_back(*args: Array) -> list[Array]:
                values, given = split_list(args, len(specs))
                tree = pytree.unflatten(structure, merge_lists(is_array, values, others))
                return self._pull_back(tree, merge_lists(nonzero, given), perturbed)

            def run(*args: Array) -> list[Array]:
                args = (*(saved or ()), *args)
                if not is_eager:
                    return pull_back(*args)
                return _traced_or_on_values(name, pull_back, args, keep_where(_floats(self.specs), perturbed))

            inputs = (specs if saved is None else []) + keep_where(floats, nonzero)
            return trace_function(name, run, inputs, lambda n: "a cotangent")

        if not self.symbolic:
            traced = trace((True,) * len(floats), arrays)
            return TracedRule(self.name, traced.program), traced.captured
        return PatternRule(traced_late(self.name, self.rules, trace), 0), arrays


def _traced_or_on_values(
    name: str, function: Callable[..., list[Array]], args: Sequence[Array], results: Sequence[Spec]
) -> list[Array]:
    """An eager derivative has its cotangents' values by the time that it runs a backward rule."""
    try:
        traced = trace_function(name, lambda: function(*args), [], known=[])
    except ConcretizationTypeError:
        weak = [x.weakness for x in args]

        def backward(*values: Any) -> list[Array]:
            return function(*with_weakness([to_array(x, name) for x in values], weak))

        return io_callback(backward, [ShapeDtypeStruct(type.shape, type.dtype) for type, _ in results], *args)
    return traced.results(evaluate(traced.program, traced.captured))
