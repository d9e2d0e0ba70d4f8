"""`jax.interpreters.partial_eval`: running what a function computes from its known arguments alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.api.tracing import Traced, trace_function, with_weakness
from tracejit.compat.interpreters.avals import aval_of, spec_of_aval, typeof
from tracejit.compat.interpreters.jaxprs import Jaxpr
from tracejit.compat.registry import provide
from tracejit.trace.boundary import call_user, public
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import drop_where, keep_where, merge_lists, split_list
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import Tracer
from tracejit.transforms.dead_code import keep_outputs
from tracejit.transforms.partial_eval import partial_eval


class PartialVal(NamedTuple):
    """A value that is known, or the type of one that is not."""

    aval: Any
    const: Any

    @classmethod
    def known(cls, const: Any) -> PartialVal:
        return cls(None, const)

    @classmethod
    def unknown(cls, aval: Any) -> PartialVal:
        return cls(aval, None)

    def is_known(self) -> bool:
        return self.aval is None

    def get_known(self) -> Any:
        return self.const

    def get_aval(self) -> Any:
        return typeof(self.const) if self.is_known() else self.aval


@public
def trace_to_jaxpr_nounits(
    fun: Any, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """The jaxpr of what depends on unknown arguments, the results, and that jaxpr's constants."""
    unknown = [not x.is_known() for x in pvals]
    known = [x.const for x in drop_where(pvals, unknown)]
    specs = [spec_of_aval(x.aval) for x in keep_where(pvals, unknown)]
    function = lambda *args: list(call_user(fun.call_wrapped, *merge_lists(unknown, args, known)))
    traced = trace_function("partial evaluation", function, specs, immediate=True)
    wanted = (instantiate,) * len(traced.weak) if isinstance(instantiate, bool) else tuple(instantiate)
    parts = partial_eval(traced.program, (False,) * len(traced.captured) + (True,) * len(specs), wanted)
    values, computed = split_list(evaluate(parts.known, traced.captured), parts.unknown.count(False))
    results = merge_lists(
        parts.unknown,
        [PartialVal.unknown(aval_of(spec)) for spec in keep_where(traced.specs, parts.unknown)],
        map(PartialVal.known, with_weakness(values, drop_where(traced.weak, parts.unknown))),
    )
    consts = keep_where(traced.captured, parts.forwarded) + computed
    return Jaxpr.of(parts.rest, len(consts), keep_where(traced.weak, parts.unknown)), results, consts


@public
def trace_to_jaxpr_dynamic(fun: Any, in_avals: Sequence[Any]) -> tuple[Jaxpr, list[Any], list[Any]]:
    """The jaxpr of a flat function, its results' types, and its constants."""
    function = lambda *args: list(call_user(fun.call_wrapped, *args))
    traced: Traced = trace_function("a jaxpr", function, list(map(spec_of_aval, in_avals)), as_written=True)
    jaxpr = Jaxpr.of(traced.program, len(traced.captured), traced.weak)
    return jaxpr, jaxpr.out_avals, traced.captured


def convert_constvars_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
    """The jaxpr with its constants as its first arguments."""
    return Jaxpr.of(jaxpr.program, 0, jaxpr.weak)


def dce_jaxpr(
    jaxpr: Jaxpr, used_outputs: Sequence[bool], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[bool]]:
    """The jaxpr with only these outputs, and which arguments it still takes."""
    program, used = keep_outputs(jaxpr.program, tuple(used_outputs))
    wanted = [instantiate] * len(jaxpr.invars) if isinstance(instantiate, bool) else instantiate
    kept = [has or want for has, want in zip(used[jaxpr.consts :], wanted)]
    inputs = keep_where(program.inputs, [True] * jaxpr.consts + kept)
    smaller = Program(inputs, program.equations, program.outputs)
    return Jaxpr.of(smaller, jaxpr.consts, keep_where(jaxpr.weak, used_outputs)), kept


class _Staged(type):
    def __instancecheck__(cls, x: Any) -> bool:
        return isinstance(x, Tracer) and not x.builder.folds


class DynamicJaxprTracer(metaclass=_Staged):
    """Only for `isinstance`, which then says whether a value is traced by `jit` or by control flow."""


provide(
    "jax.interpreters.partial_eval",
    "jax._src.interpreters.partial_eval",
    DynamicJaxprTracer=DynamicJaxprTracer,
    PartialVal=PartialVal,
    convert_constvars_jaxpr=convert_constvars_jaxpr,
    dce_jaxpr=dce_jaxpr,
    trace_to_jaxpr_dynamic=trace_to_jaxpr_dynamic,
    trace_to_jaxpr_nounits=trace_to_jaxpr_nounits,
)
