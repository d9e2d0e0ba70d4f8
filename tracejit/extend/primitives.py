"""Declaring a primitive from a plain definition."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import Function, flatten_arrays, name_of, require_function, wraps
from tracejit.api.autodiff.rules import traced_late
from tracejit.api.autodiff.zeros import zero_tangent_of
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.tracing import Spec, Traced, spec_of, trace_function
from tracejit.extend.application import Application
from tracejit.primitives.higher_order.control import spans_batch
from tracejit.trace.array import Array
from tracejit.trace.boundary import call_user, public_methods
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import Flags, drop_where, keep_where, merge_lists, split_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import current_trace
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.batching import batch_program


@public_methods()
class Primitive:
    """Decorate a function to make it one operation of the IR, which may have rules of its own.

    Positional arguments are arrays, or pytrees of them. Keyword arguments are parameters: any Python values,
    which every rule also gets as keywords. The function is the operation's definition. It is what runs and
    what is compiled, fused with its neighbours. A transform that finds no rule works on the definition.
    """

    user_functions = ("definition", "rules")
    """The attributes that a jitted caller's guards follow."""

    def __init__(self, definition: Function) -> None:
        wraps(definition, type(self).__name__)(self)
        self.definition = definition
        self.rules: dict[str, Function] = {}

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _define(self, role: str, rule: Function) -> Function:
        require_function(rule, f"def_{role}")
        self.rules = {**self.rules, role: rule}
        return rule

    def def_jvp(self, rule: Function) -> Function:
        """Set the derivative: `rule(primals, tangents)` returns (result, its tangent).

        Reverse mode transposes what the rule does to the tangents, which must be linear.
        """
        return self._define("jvp", rule)

    def def_transpose(self, rule: Function) -> Function:
        """Set the transpose: `rule(cotangent, *args)` returns a tuple with a cotangent for each argument.

        An argument that the operation is linear in is a `ShapeDtypeStruct`. Return None for the others.
        """
        return self._define("transpose", rule)

    def def_batch(self, rule: Function) -> Function:
        """Set what `vmap` does: `rule(size, mapped, *args)` returns (result, which of it is mapped).

        `mapped` has a bool for each array of `args`, and a mapped array has the batch as its first axis.
        """
        return self._define("batch", rule)

    def __call__(self, *args: Any, **params: Any) -> Any:
        name = name_of(self.definition)
        operands, structure = flatten_arrays(
            args, name, "args", "Pass it as a keyword, to make it a parameter."
        )
        if current_trace.get() is None:
            return call_user(
                functools.partial(self.definition, **params), *pytree.unflatten(structure, operands)
            )
        application = _Defined(self, structure, list(map(spec_of, operands)), params)
        return application.traced.results(application(*application.traced.captured, *operands))


class _Defined(Application):
    """Its first operands are what the definition captured, which the user's rules know nothing of."""

    def __init__(self, owner: Primitive, structure: PyTreeDef, specs: list[Spec], params: Any) -> None:
        name, self.structure, self.specs = name_of(owner.definition), structure, specs
        self.rules = {role: functools.partial(rule, **params) for role, rule in owner.rules.items()}
        definition = functools.partial(owner.definition, **params)
        self.traced = trace_function(name, lambda *leaves: call_user(definition, *self._tree(leaves)), specs)
        program, self.captured = self.traced.program, len(self.traced.captured)
        super().__init__(name, program.input_types, program.output_types)
        self.effects = program.effects
        self.spans_batch = "batch" in self.rules or any(map(spans_batch, program.all_equations()))
        self.trace_rule = traced_late(name, self.rules.values(), self._trace_rule, self.traced.captured)

    def _tree(self, leaves: Sequence[Any]) -> Any:
        return pytree.unflatten(self.structure, leaves)

    def _trace_rule(self, role: str, function: Callable[..., Any], specs: Sequence[Spec]) -> Traced:
        return trace_function(f"the {role} rule of {self.name}", function, specs)

    def _own(self, role: str, flags: Flags) -> Flags:
        """The flags of the arguments. None of the captured values may be flagged."""
        if any(flags[: self.captured]):
            problem = f"its {role} rule does not cover a transformed value from its closure"
            raise located(TypeError, f"{self.name}: {problem}. Pass that value as an argument.")
        return flags[self.captured :]

    def _leaves(self, role: str, tree: Any, structure: PyTreeDef) -> list[Any]:
        """A rule's result as leaves. One value, such as None or a bool, may stand for a whole subtree."""
        try:
            return pytree.broadcast_prefix(tree, structure)
        except ValueError:
            problem = pytree.describe_difference(structure, pytree.flatten(tree)[1], "the result")
            raise located(TypeError, f"{self.name}: in its {role} rule, {problem}.") from None

    def _pair(self, role: str, *args: Any) -> list[list[Any]]:
        made = call_user(self.rules[role], *args)
        if not isinstance(made, tuple | list) or len(made) != 2:
            raise located(
                TypeError, f"{self.name}: its {role} rule must return a pair, but returned {made!r}."
            )
        return [self._leaves(role, part, self.traced.structure) for part in made]

    def body(self, platform: str) -> Program:
        return self.traced.program

    def jvp(self, nonzero: Flags) -> Program:
        if "jvp" not in self.rules:
            return super().jvp(nonzero)
        nonzero, floats = self._own("jvp", nonzero), list(map(is_float, self.result_types))

        def run(*args: Array) -> list[Array]:
            primals, given = split_list(args, len(self.specs))
            tangents = _or_zeros(merge_lists(nonzero, given), self.specs)
            results, outgoing = self._pair("jvp", self._tree(primals), self._tree(tangents))
            return self.checked("jvp rule", results, self.result_types) + self.checked(
                "jvp rule", keep_where(outgoing, floats), keep_where(self.result_types, floats), True
            )

        return self.trace_rule("jvp", run, self.specs + keep_where(self.specs, nonzero))

    def transpose(self, linear: Flags, nonzero: Flags) -> Program:
        if "transpose" not in self.rules:
            return super().transpose(linear, nonzero)
        linear, results = self._own("transpose", linear), self.traced.specs
        types = [type for type, _ in keep_where(self.specs, linear)]

        def run(*args: Array) -> list[Array]:
            known, given = split_list(args, linear.count(False))
            cotangent = pytree.unflatten(
                self.traced.structure, _or_zeros(merge_lists(nonzero, given), results)
            )
            operands = merge_lists(linear, [ShapeDtypeStruct(x.shape, x.dtype) for x in types], known)
            made = call_user(self.rules["transpose"], cotangent, *self._tree(operands))
            if not isinstance(made, tuple | list):
                problem = "its transpose rule must return a tuple, with an item for each argument"
                raise located(TypeError, f"{self.name}: {problem}.")
            leaves = self._leaves("transpose", tuple(made), self.structure)
            return self.checked("transpose rule", keep_where(leaves, linear), types, True)

        return self.trace_rule(
            "transpose", run, drop_where(self.specs, linear) + keep_where(results, nonzero)
        )

    def batch(self, mapped: Flags, size: int) -> tuple[Program, Flags]:
        if "batch" not in self.rules:
            return batch_program(self.traced.program, mapped, size)
        mapped = self._own("batch", mapped)
        flags: list[bool] = []

        def run(*args: Array) -> list[Array]:
            results, found = self._pair("batch", size, list(self._tree(mapped)), *self._tree(args))
            flags[:] = map(bool, found)
            types = [x.stacked(size) if flag else x for x, flag in zip(self.result_types, flags)]
            return self.checked("batching rule", results, types)

        specs = [(x.stacked(size) if flag else x, weak) for (x, weak), flag in zip(self.specs, mapped)]
        return self.trace_rule("batch", run, specs), tuple(flags)


def _or_zeros(tangents: Sequence[Array | None], specs: Sequence[Spec]) -> list[Any]:
    return [zero_tangent_of(spec) if x is None else x for x, spec in zip(tangents, specs)]
