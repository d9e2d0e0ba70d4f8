"""The quasi-Newton method of Broyden, Fletcher, Goldfarb and Shanno."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tracejit.api.arguments import Function, require_function
from tracejit.api.autodiff.gradients import value_and_grad
from tracejit.control_flow import while_loop
from tracejit.numpy.arguments import require_choice
from tracejit.numpy.elementwise.logic import isfinite, where
from tracejit.numpy.linalg.norms import norm
from tracejit.numpy.linalg.stacks import as_column, identity, precise_matmul
from tracejit.numpy.operands import ArrayLike, as_real, cast, cast_like, constant
from tracejit.scipy.optimize.line_search import Point, choose, line_search
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.dtypes import INT64
from tracejit.trace.errors import located

_CONVERGED, _OUT_OF_ITERATIONS, _NO_STEP, _UNBOUNDED = 0, 1, 3, 5


class OptimizeResults(NamedTuple):
    """What `minimize` found: the point `x`, and the value `fun` and the gradient `jac` there.

    `status` is 0 if it converged, 1 if it reached `maxiter`, 3 if a line search found no step or the start
    is not finite, and 5 if the function kept falling along a line. `hess_inv` estimates the inverse Hessian.
    The counts are of evaluations (`nfev` and `njev`) and of iterations (`nit`).
    """

    x: Array
    success: Array
    status: Array
    fun: Array
    jac: Array
    hess_inv: Array
    nfev: Array
    njev: Array
    nit: Array


class _State(NamedTuple):
    x: Array
    value: Array
    gradient: Array
    inverse: Array
    decrease: Array
    """How far the value fell in the last iteration."""
    evaluations: Any
    iterations: Any
    failure: Any


def _updated(inverse: Array, move: Array, change: Array) -> Array:
    """The inverse Hessian, corrected to map `change` to `move`, if it then stays positive definite."""
    curvature, image = (move * change).sum(), precise_matmul(inverse, change)
    move = move / curvature
    half = move * ((curvature + (change * image).sum()) / 2) - image
    new = inverse + (as_column(half) * move + as_column(move) * half)
    return where((curvature > 0) & isfinite(new).all(), new, inverse)


def _iterate(
    objective: Callable[[Array], tuple[Array, Array]], state: _State, most_expansions: Any
) -> _State:
    direction = -precise_matmul(state.inverse, state.gradient)
    # Rounding can spoil the estimate so that this goes uphill. It then starts afresh.
    restart = identity(state.inverse.shape, state.x.dtype), -state.gradient
    inverse, direction = choose((direction * state.gradient).sum() < 0, (state.inverse, direction), restart)
    # With a direction of length 1, a slope is no larger than the gradient, and cannot overflow.
    length = norm(direction)
    direction = direction / length

    def evaluate(step: Array) -> Point:
        value, gradient = objective(state.x + step * direction)
        return Point(step, value, (gradient * direction).sum(), gradient)

    start = Point(constant(0, length), state.value, (state.gradient * direction).sum(), state.gradient)
    # A parabola that falls as far as last time; a little more, so that whole steps are taken in the end.
    guess = cast_like(-2.02 * state.decrease / start.slope, length)
    search = line_search(
        evaluate, start, where((guess > 0) & (guess < length), guess, length), most_expansions
    )
    best = search.best
    x = where(best.step > 0, state.x + best.step * direction, state.x)
    failure = where(search.expansions >= most_expansions, _UNBOUNDED, _NO_STEP)
    return _State(
        x,
        best.value,
        best.gradient,
        _updated(inverse, x - state.x, best.gradient - state.gradient),
        state.value - best.value,
        state.evaluations + search.trials,
        state.iterations + 1,
        where(search.found, 0, failure),
    )


@takes_callbacks("fun")
def minimize(
    fun: Function,
    x0: ArrayLike,
    args: tuple[Any, ...] = (),
    *,
    method: str,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResults:
    """A local minimum of `fun(x, *args)` near the real vector `x0`. The only `method` is "BFGS".

    The `options` are `gtol`, the size of gradient at which it stops (by default `tol`, or 1e-5); `norm`,
    the order of that size (infinity); `maxiter` (200 for each unknown); and `line_search_maxiter`, how often
    a step may grow (30). To differentiate the minimum, call this inside `lax.custom_root`.
    """
    require_function(fun, "minimize")
    require_choice("minimize", "method", method.upper() if isinstance(method, str) else method, ("BFGS",))
    x = as_real("minimize", x0).with_weak_type(False)
    if not isinstance(args, tuple):
        raise located(TypeError, f"minimize: expected a tuple as args, but got a {type(args).__name__}.")
    if x.ndim != 1 or not x.size:
        advice = "Flatten it, for example with flatten_util.ravel_pytree."
        raise located(
            ValueError, f"minimize: expected a vector that is not empty, but got {x.type}. {advice}"
        )
    settings = {"gtol": 1e-5 if tol is None else tol, "norm": math.inf, "maxiter": 200 * x.size}
    settings["line_search_maxiter"] = 30
    for option, given in (options or {}).items():
        require_choice("minimize", "an option", option, list(settings))
        settings[option] = settings[option] if given is None else given

    def objective(x: Array) -> tuple[Array, Array]:
        value, gradient = value_and_grad(lambda x: fun(x, *args))(x)
        return cast_like(value, x), gradient

    def converged(state: _State) -> Array:
        return (norm(state.gradient, settings["norm"]) <= settings["gtol"]) & isfinite(state.value)

    def unfinished(state: _State) -> Array:
        return ~converged(state) & (state.failure == 0) & (state.iterations < settings["maxiter"])

    value, gradient = objective(x)
    failure = where(isfinite(value) & isfinite(gradient).all(), 0, _NO_STEP)
    start = _State(x, value, gradient, identity((x.size, x.size), x.dtype), norm(gradient) / 2, 1, 0, failure)
    end = while_loop(
        unfinished, lambda state: _iterate(objective, state, settings["line_search_maxiter"]), start
    )
    success = converged(end)
    status = where(success, _CONVERGED, where(end.failure == 0, _OUT_OF_ITERATIONS, end.failure))
    status, count, iterations = (cast(n, INT64) for n in (status, end.evaluations, end.iterations))
    return OptimizeResults(
        end.x, success, status, end.value, end.gradient, end.inverse, count, count, iterations
    )
