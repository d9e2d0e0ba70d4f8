"""`jax.core` and `jax.extend.core`: the current trace, and the names of the neighbouring modules."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracejit.api.arguments import is_array_like
from tracejit.api.inspection.symbolic_sizes import InconclusiveDimensionOperation
from tracejit.compat.interpreters import avals, jaxprs
from tracejit.compat.interpreters.primitives import Primitive
from tracejit.compat.registry import provide
from tracejit.trace import dtypes
from tracejit.trace.array import Concrete
from tracejit.trace.errors import ConcretizationTypeError
from tracejit.trace.tracing.tracer import (
    Trace,
    Tracer,
    current_trace,
    ensure_compile_time_eval,
    outside_trace,
)


class OpaqueTraceState:
    """Equal to another if both were taken in one trace, or both outside all."""

    def __init__(self, trace: Trace | None) -> None:
        self._trace = trace and weakref.ref(trace)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OpaqueTraceState) and self._trace == other._trace


def get_opaque_trace_state(convention: str | None = None) -> OpaqueTraceState:
    """A token by which a library can tell whether it is still in the same trace."""
    return OpaqueTraceState(current_trace.get())


class _EvalTrace:
    """Stands for no trace."""

    main = None


_EVAL = _EvalTrace()


def find_top_trace(_: Any = ()) -> Any:
    """The current trace, whatever the operands: there is one tracer."""
    return current_trace.get() or _EVAL


@contextlib.contextmanager
def take_current_trace() -> Iterator[Any]:
    """Give the current trace, and have none inside the `with` block."""
    trace = find_top_trace()
    with outside_trace():
        yield trace


@contextlib.contextmanager
def set_current_trace(trace: Any, check_leaks: bool = False) -> Iterator[None]:
    """Make current a trace that `take_current_trace` gave. No other kind of trace can be."""
    if trace is not _EVAL and type(trace) is not Trace:
        raise NotImplementedError(
            f"set_current_trace: tracejit has one tracer, and cannot run a {type(trace)}."
        )
    token = current_trace.set(trace if isinstance(trace, Trace) else None)
    try:
        yield
    finally:
        current_trace.reset(token)


def concrete_or_error(force: Callable[[Any], Any] | None, val: Any, context: str = "") -> Any:
    """`force(val)`, if the value is known."""
    if isinstance(val, Tracer):
        try:
            val = Concrete(val.concretize("concrete_or_error()"), val.type, val.weakness)
        except ConcretizationTypeError as error:
            raise ConcretizationTypeError(f"{context}\n{error}".strip()) from None
    return force(val) if force else val


def is_concrete(x: Any) -> bool:
    return not isinstance(x, Tracer)


def valid_jaxtype(x: Any) -> bool:
    """Whether `x` is an array or a number, which a transform can trace."""
    return is_array_like(x)


def primal_dtype_to_tangent_dtype(primal_dtype: Any) -> Any:
    """A float or complex dtype itself, and `float0` for any other."""
    return primal_dtype if dtypes.canonical(primal_dtype) in dtypes.INEXACT else dtypes.FLOAT0


class JaxprTypeError(TypeError):
    """What `check_jaxpr` raises."""


def check_jaxpr(jaxpr: jaxprs.Jaxpr) -> None:
    """Raise unless each variable is defined before its use, and the equations accept their operands."""
    try:
        jaxpr.program  # noqa: B018 (it binds every equation)
    except (TypeError, ValueError) as error:
        raise JaxprTypeError(f"check_jaxpr: {error}") from None


def gensym() -> type[jaxprs.Var]:
    """A function from a type to a new variable."""
    return jaxprs.Var


class TraceTag:
    """An identity that is compared with `is`. All are equal, so that none is part of a cache's key."""

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TraceTag)


provide(
    "jax.core",
    "jax.extend.core",
    "jax._src.core",
    AbstractValue=avals.AbstractValue,
    Atom=jaxprs.Var | jaxprs.Literal,
    ClosedJaxpr=jaxprs.ClosedJaxpr,
    DropVar=jaxprs.DropVar,
    Effect=jaxprs.Effect,
    Effects=frozenset[jaxprs.Effect],
    InconclusiveDimensionOperation=InconclusiveDimensionOperation,
    Jaxpr=jaxprs.Jaxpr,
    JaxprEqn=jaxprs.JaxprEqn,
    JaxprTypeError=JaxprTypeError,
    Literal=jaxprs.Literal,
    OpaqueTraceState=OpaqueTraceState,
    Primitive=Primitive,
    ShapedArray=avals.ShapedArray,
    Trace=Trace,
    TraceTag=TraceTag,
    Tracer=Tracer,
    Var=jaxprs.Var,
    check_jaxpr=check_jaxpr,
    concrete_or_error=concrete_or_error,
    ensure_compile_time_eval=ensure_compile_time_eval,
    eval_context=outside_trace,
    eval_jaxpr=jaxprs.eval_jaxpr,
    find_top_trace=find_top_trace,
    gensym=gensym,
    get_aval=avals.typeof,
    get_opaque_trace_state=get_opaque_trace_state,
    is_concrete=is_concrete,
    jaxpr_as_fun=jaxprs.jaxpr_as_fun,
    jaxprs_in_params=jaxprs.jaxprs_in_params,
    mapped_aval=avals.mapped_aval,
    new_jaxpr_eqn=jaxprs.JaxprEqn,
    no_effects=frozenset(),
    physical_aval=lambda aval: (
        avals.ShapedArray((*aval.shape, 2), dtypes.UINT32) if aval.dtype == dtypes.KEY else aval
    ),
    primal_dtype_to_tangent_dtype=primal_dtype_to_tangent_dtype,
    pytype_aval_mappings=dict.fromkeys([np.ndarray, bool, int, float, complex], avals.typeof),
    set_current_trace=set_current_trace,
    subjaxprs=jaxprs.subjaxprs,
    take_current_trace=take_current_trace,
    trace_state_clean=lambda: current_trace.get() is None,
    typeof=avals.typeof,
    unmapped_aval=avals.unmapped_aval,
    valid_jaxtype=valid_jaxtype,
)
provide("jax", make_jaxpr=jaxprs.make_jaxpr, typeof=avals.typeof)
provide("jax", "jax.dtypes", "jax._src.dtypes", float0=dtypes.FLOAT0)
