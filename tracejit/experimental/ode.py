"""Ordinary differential equations, with adaptive steps and reverse-mode derivatives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import tracejit.numpy as tnp
from tracejit import debug
from tracejit.api.arguments import flatten_arrays, require_function
from tracejit.api.autodiff.custom import custom_vjp
from tracejit.api.autodiff.derivatives import vjp
from tracejit.api.tracing import trace_function
from tracejit.api.vmap import vmap
from tracejit.control_flow import scan
from tracejit.experimental.dormand_prince import Limits, integrate
from tracejit.flatten_util import ravel_pytree
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import as_library, publish, takes_callbacks, unwrap
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import merge_lists, partition_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import is_tracer
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float

__all__ = ["odeint"]

Dynamics = Callable[[Array, Array, list[Array], list[Array]], Array]
"""(y, t, the parameters that have derivatives, the others) -> dy/dt"""

_ravel = unwrap(ravel_pytree)


@functools.partial(custom_vjp, nondiff_argnums=(0, 1))
@as_library
def _solve(
    dynamics: Dynamics, limits: Limits, y0: Array, times: Array, params: list[Array], fixed: list[Array]
) -> Array:
    return integrate(lambda y, t: dynamics(y, t, params, fixed), y0, times, limits)


@as_library
def _forward(dynamics: Dynamics, limits: Limits, y0: Array, *others: Any) -> tuple[Array, Any]:
    ys = _solve(dynamics, limits, y0, *others)
    return ys, (ys, *others)


@as_library
def _backward(dynamics: Dynamics, limits: Limits, residuals: Any, cotangents: Array) -> tuple[Any, ...]:
    """The adjoint method: from each time back to the one before, solve for y and the cotangents together."""
    ys, times, params, fixed = residuals
    start = cotangents[-1], tnp.zeros((), times.dtype), [tnp.zeros_like(x) for x in params]
    unravel = _ravel((ys[-1], *start))[1]

    def reversed_dynamics(
        state: Array, negated_time: Array, params: list[Array], fixed: list[Array]
    ) -> Array:
        y, by_y, *_ = unravel(state)
        slope, pull_back = vjp(lambda y, t, params: dynamics(y, t, params, fixed), y, -negated_time, params)
        return _ravel((-slope, *pull_back(by_y)))[0]

    def interval(carry: Any, row: Sequence[Array]) -> tuple[Any, Array]:
        (by_y, by_start, by_params), (y, end, beginning, cotangent, earlier) = carry, row
        by_end = (dynamics(y, end, params, fixed) * cotangent).sum().real.astype(times.dtype)
        state, span = _ravel((y, by_y, by_start - by_end, by_params))[0], -tnp.stack([end, beginning])
        _, by_y, by_start, by_params = unravel(
            _solve(reversed_dynamics, limits, state, span, params, fixed)[1]
        )
        return (by_y + earlier, by_start, by_params), by_end

    rows = ys[1:], times[1:], times[:-1], cotangents[1:], cotangents[:-1]
    (by_y, by_start, by_params), by_times = scan(interval, start, rows, reverse=True)
    return by_y, tnp.concatenate([by_start[None], by_times]), by_params, None


_solve.defvjp(_forward, _backward)


def _inexact(x: Array) -> Array:
    return x.astype(x.dtype if is_float(x) else dtypes.default_float())


def _checked_times(t: Any) -> Array:
    times = tnp.asarray(t) if isinstance(t, list | tuple) else to_input(t, "odeint")
    if times.ndim != 1 or not times.size or times.dtype in dtypes.COMPLEX:
        raise located(TypeError, f"odeint: expected t to be a vector of real times, but got {times.type}.")
    times = _inexact(times)
    debug.check(~(times[1:] < times[:-1]), "odeint needs times that do not decrease")
    return times


def _trace_field(
    func: Callable[..., Any], y0: Any, times: Array, args: Sequence[Any]
) -> tuple[Program, list[Array]]:
    """`func` on one vector, as a Program that first takes what it reads from `args` and its closure."""
    (flat, unravel), (leaves, structure) = _ravel(y0), pytree.flatten(y0)

    def field(y: Array, t: Array) -> Array:
        slopes, got = flatten_arrays(func(unravel(y), t, *args), "odeint", "the result of func")
        if got != structure:
            raise located(
                TypeError, f"odeint: {pytree.describe_difference(structure, got, 'the result of func')}."
            )
        for slope, x in zip(slopes, leaves):
            if slope.size != x.size or (slope.dtype in dtypes.COMPLEX and y.dtype not in dtypes.COMPLEX):
                raise located(
                    TypeError, f"odeint: func gave the derivative {slope.type} for a state {x.type}."
                )
        return tnp.concatenate([slope.ravel().astype(y.dtype) for slope in slopes])

    traced = trace_function("odeint", field, [(flat.type, False), (ArrayType((), times.dtype), False)])
    return traced.program, traced.held_values()


@takes_callbacks("func")
def odeint(
    func: Callable[..., Any],
    y0: Any,
    t: Any,
    *args: Any,
    rtol: float = 1.4e-8,
    atol: float = 1.4e-8,
    mxstep: float = math.inf,
    hmax: float = math.inf,
) -> Any:
    """Solve `dy/dt = func(y, t, *args)` from the pytree `y0` at `t[0]`, and stack the solution at each time.

    It takes Dormand-Prince steps, which suit equations that are not stiff. They are no longer than `hmax`,
    and keep each step's error within `atol + rtol * abs(y)`. The times must not decrease. The solution is
    NaN at a time that `mxstep` more steps do not reach, where JAX extrapolates.

    Reverse mode solves the adjoint equation backward, to the same tolerances, for `y0`, `t`, `args` and the
    closure of `func`. There is no forward mode.
    """
    require_function(func, "odeint")
    limits = Limits(rtol, atol, mxstep, hmax)
    if any(map(is_tracer, limits)) or not (rtol >= 0 and atol >= 0 and rtol + atol > 0 and mxstep > 0 < hmax):
        problem = "expected rtol, atol, mxstep and hmax to be positive numbers that are not traced"
        raise located(ValueError, f"odeint: {problem}, but got {tuple(limits)}.")
    leaves, structure = flatten_arrays(y0, "odeint", "y0")
    if not sum(x.size for x in leaves):
        raise located(ValueError, "odeint: y0 has no elements.")
    y0, times = pytree.unflatten(structure, map(_inexact, leaves)), _checked_times(t)
    arrays, outline = flatten_arrays(args, "odeint", "args", "Close over it instead.")
    program, held = _trace_field(func, y0, times, pytree.unflatten(outline, arrays))
    varies = [is_tracer(x) and is_float(x) for x in held]

    def dynamics(y: Array, t: Array, params: list[Array], fixed: list[Array]) -> Array:
        return evaluate(program, [*merge_lists(varies, params, fixed), y, t])[0]

    (flat, unravel), (params, fixed) = (
        _ravel(y0),
        partition_list([x.with_weak_type(False) for x in held], varies),
    )
    return vmap(unravel)(_solve(dynamics, Limits(*map(float, limits)), flat, times, params, fixed))


publish(globals())
