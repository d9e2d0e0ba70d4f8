"""A user's primitive in the IR: one equation, whose parameter gives a Program for each rule when asked."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import is_array_like
from tracejit.api.autodiff.zeros import is_zero
from tracejit.primitives.elementwise import convert
from tracejit.primitives.views import batch_size, repeat_first
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.contract import Tangent, Traits, Unbatched
from tracejit.trace.errors import located
from tracejit.trace.ir.effects import DeferredProgram, silenced
from tracejit.trace.ir.program import Literal, Program
from tracejit.trace.lists import Flags, drop_none, either, keep_where, merge_lists, not_none, split_list
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.cotangents import DENSE, ZERO
from tracejit.transforms.autodiff.jvp import is_float, jvp_program
from tracejit.transforms.autodiff.transpose import transpose_program
from tracejit.transforms.batching import batch_program
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.partial_eval import partial_eval


class Application(DeferredProgram):
    """One use of a user's primitive, on operands of known types. A missing rule is derived from the body.

    Each is unequal to every other, so no cached rewrite outlives the rules that it was made from.
    In the Programs of rules, a literal zero is a symbolic one.
    """

    effects = 0
    spans_batch = False
    """It has a batching rule of its own, which may look across the batch."""

    def __init__(self, name: str, operands: Sequence[ArrayType], results: Sequence[ArrayType]) -> None:
        self.name, self.operand_types, self.result_types = name, list(operands), list(results)
        self._programs: dict[Any, Any] = {}

    def __call__(self, *operands: Array) -> list[Array]:
        return _primitive(self.name, self.spans_batch)(*operands, application=self)

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def remembered(self, rule: Callable[..., Any], *pattern: Any) -> Any:
        """A pass asks for one rule many times as it looks for a loop's fixpoint."""
        key = rule.__name__, *pattern
        if key not in self._programs:
            self._programs[key] = rule(*pattern)
        return self._programs[key]

    @abc.abstractmethod
    def body(self, platform: str) -> Program:
        """Operands -> results."""

    def run(self, operands: Sequence[Array]) -> list[Array]:
        """The results, outside any trace."""
        return evaluate(self.remembered(self.body, "cpu"), operands)

    def jvp(self, nonzero: Flags) -> Program:
        """(Operands, the nonzero tangents) -> (results, a tangent for each float result)."""
        if not self.spans_batch:
            return _jvp_of(self.remembered(self.body, "cpu"), nonzero)
        tangents = _Tangents(self, nonzero)
        count = len(self.operand_types)
        return stage(lambda *args: self(*args[:count]) + tangents(*args), tangents.operand_types)

    def transpose(self, linear: Flags, nonzero: Flags) -> Program:
        """(The other operands, the nonzero cotangents) -> a cotangent for each linear operand."""
        parts = partial_eval(self.remembered(self.body, "cpu"), linear, (True,) * len(nonzero))
        flags = (False,) * (len(parts.rest.inputs) - sum(linear)) + (True,) * sum(linear)
        transposed, kinds = transpose_program(parts.rest, flags, tuple(DENSE if x else ZERO for x in nonzero))

        def run(*args: Array) -> list[Array]:
            known, cotangents = split_list(args, linear.count(False))
            residuals = keep_where(known, parts.forwarded) + evaluate(parts.known, known)
            given = merge_lists([x != ZERO for x in kinds], evaluate(transposed, [*residuals, *cotangents]))
            return [
                zeros(type) if x is None else x
                for x, type in zip(given, keep_where(self.operand_types, linear))
            ]

        return stage(run, parts.known.input_types + keep_where(self.result_types, nonzero))

    def batch(self, mapped: Flags, size: int) -> tuple[Program, Flags]:
        """The Program over a batch, and which results are mapped."""
        return batch_program(self.remembered(self.body, "cpu"), mapped, size)

    def silenced(self) -> Application:
        return _Silenced(self)

    def checked(
        self, role: str, values: Sequence[Any], types: Sequence[ArrayType], allows_zero: bool = False
    ) -> list[Array]:
        """What a user's rule returned, as arrays of these types."""
        if len(values) != len(types):
            problem = f"gave {len(values)} results, but must give {len(types)}"
            raise located(TypeError, f"the {role} of {self.name} {problem}.")
        arrays = []
        for value, type in zip(values, types):
            x = zeros(type) if allows_zero and is_zero(value) else value
            x = to_input(x, self.name) if is_array_like(x) else x
            if (
                isinstance(x, Array)
                and x.weakness
                and x.dtype != type.dtype
                and is_float(x) <= is_float(type)
            ):
                x = convert(x, dtype=type.dtype)
            if not isinstance(x, Array) or x.type is not type:
                got = x.type if isinstance(x, Array) else f"a {x.__class__.__name__}"
                raise located(TypeError, f"the {role} of {self.name} gave {got}, but must give {type}.")
            arrays.append(x)
        return arrays


def _jvp_of(body: Program, nonzero: Flags) -> Program:
    return jvp_program(body, nonzero, tuple(map(is_float, body.output_types)))[0]


class _Tangents(Application):
    """The derivative of a primitive that has only a batching rule. That rule's derivative batches it."""

    spans_batch = True

    def __init__(self, primal: Application, nonzero: Flags) -> None:
        operands = primal.operand_types + keep_where(primal.operand_types, nonzero)
        super().__init__(f"{primal.name}_jvp", operands, list(filter(is_float, primal.result_types)))
        self.primal, self.nonzero = primal, nonzero

    def _only_tangents(self, program: Program) -> Program:
        both = _jvp_of(program, self.nonzero)
        return silenced(eliminate_dead_code(both, both.outputs[len(program.outputs) :]))

    def body(self, platform: str) -> Program:
        return self._only_tangents(self.primal.remembered(self.primal.body, platform))

    def batch(self, mapped: Flags, size: int) -> tuple[Program, Flags]:
        primals, tangents = split_list(mapped, len(self.nonzero))
        wanted = either(primals, merge_lists(self.nonzero, tangents))
        batched, flags = self.primal.remembered(self.primal.batch, wanted, size)
        widened = zip(mapped, (*wanted, *keep_where(wanted, self.nonzero)))
        repeats = [want and not has for has, want in widened]

        def run(*args: Array) -> list[Array]:
            operands = [repeat_first(x, size) if flag else x for x, flag in zip(args, repeats)]
            return evaluate(self._only_tangents(batched), operands)

        types = [x.stacked(size) if flag else x for x, flag in zip(self.operand_types, mapped)]
        return stage(run, types), tuple(keep_where(flags, map(is_float, self.primal.result_types)))


class _Silenced(Application):
    def __init__(self, inner: Application) -> None:
        super().__init__(inner.name, inner.operand_types, inner.result_types)
        self.inner, self.spans_batch = inner, inner.spans_batch

    def body(self, platform: str) -> Program:
        return silenced(self.inner.remembered(self.inner.body, platform))

    def jvp(self, nonzero: Flags) -> Program:
        return silenced(self.inner.remembered(self.inner.jvp, nonzero))

    def transpose(self, linear: Flags, nonzero: Flags) -> Program:
        return silenced(self.inner.remembered(self.inner.transpose, linear, nonzero))

    def batch(self, mapped: Flags, size: int) -> tuple[Program, Flags]:
        program, flags = self.inner.remembered(self.inner.batch, mapped, size)
        return silenced(program), flags


def _with_zeros(program: Program, operands: Sequence[Array], start: int) -> list[Any]:
    """A rule's outputs, with None for each literal zero from `start` on."""
    outputs: list[Any] = evaluate(program, operands)
    for n, atom in enumerate(program.outputs[start:], start):
        if isinstance(atom, Literal) and atom.value == 0:
            outputs[n] = None
    return outputs


def _value_and_jvp(primals: Sequence[Array], tangents: Sequence[Tangent], application: Application) -> Any:
    program, count = (
        application.remembered(application.jvp, not_none(tangents)),
        len(application.result_types),
    )
    results, outgoing = split_list(_with_zeros(program, [*primals, *drop_none(tangents)], count), count)
    return results, merge_lists(map(is_float, results), outgoing)


def _transpose(cotangents: Sequence[Tangent], *operands: Any, application: Application) -> list[Tangent]:
    linear = tuple(isinstance(x, ArrayType) for x in operands)
    program = application.remembered(application.transpose, linear, not_none(cotangents))
    known = [x for x in operands if isinstance(x, Array)]
    return merge_lists(linear, _with_zeros(program, known + drop_none(cotangents), 0))


def _batch(operands: Sequence[Array], mapped: Sequence[bool], application: Application) -> list[Any]:
    program, flags = application.remembered(application.batch, tuple(mapped), batch_size(operands, mapped))
    return [y if flag else Unbatched(y) for y, flag in zip(evaluate(program, operands), flags)]


def _lowering(platform: str, /, *operands: Array, application: Application) -> list[Array]:
    return evaluate(application.remembered(application.body, platform), operands)


@functools.cache
def _primitive(name: str, spans_batch: bool) -> Primitive[list[Array]]:
    return Primitive(
        name,
        lambda *types, application: application.result_types,
        definition=functools.partial(_lowering, "cpu"),
        value_and_jvp=_value_and_jvp,
        transpose=_transpose,
        batch=_batch,
        lowering=_lowering,
        eager=lambda primitive, operands, params: params["application"].run(operands),
        multiple=True,
        traits=Traits(spans_batch=spans_batch),
        effects=lambda application: application.effects,
        registered=False,
    )
