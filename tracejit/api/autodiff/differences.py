"""Comparing derivatives with finite differences."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from tracejit.api.arguments import Function, flatten_arrays, is_array_like, name_of
from tracejit.api.autodiff.derivatives import jvp, vjp
from tracejit.primitives.complex_parts import imag, make_complex, real
from tracejit.primitives.views import concatenate
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.boundary import call_user, follows_jax, takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.lists import drop_where, keep_where, merge_lists
from tracejit.trace.pytrees import pytree
from tracejit.transforms.autodiff.jvp import is_float

Flat = Callable[..., Sequence[Array]]

_DEFAULTS = {
    dtypes.FLOAT64: (1e-6, 1e-5),
    dtypes.FLOAT32: (1e-3, 2e-3),
    dtypes.FLOAT16: (3e-2, 2e-2),
    dtypes.BFLOAT16: (1e-1, 5e-2),
}
"""The step and the tolerance for each dtype, from the most precise to the least."""


def _float64(x: Array) -> np.ndarray:
    return np.asarray(x).astype(np.float64)


def _as_real(x: Array, sign: int = 1) -> Array:
    """A complex array is checked as its two parts, along a new first axis."""
    return concatenate(real(x)[None], sign * imag(x)[None], axis=0) if x.dtype in dtypes.COMPLEX else x


def _like(values: np.ndarray, x: Array) -> Array:
    return Concrete(np.asarray(values).astype(x.dtype), weak=x.weakness)


class _Floats:
    """The float leaves of a pytree, as real arrays."""

    def __init__(self, leaves: Sequence[Any], structure: pytree.PyTreeDef) -> None:
        self.leaves, self.structure = leaves, structure
        self.is_float = [isinstance(x, Array) and is_float(x) for x in leaves]
        self.values = list(map(_as_real, keep_where(leaves, self.is_float)))

    def names(self, root: str) -> list[str]:
        return [f"{root}{path}" for path in keep_where(pytree.leaf_paths(self.structure), self.is_float)]

    def rebuilt(self, values: Sequence[Array], are_tangents: bool = False, sign: int = 1) -> Any:
        """The pytree with other floats. `sign` multiplies their imaginary parts."""
        whole = [
            make_complex(x[0], sign * x[1]) if model.dtype in dtypes.COMPLEX else x
            for x, model in zip(values, keep_where(self.leaves, self.is_float))
        ]
        others = drop_where(self.leaves, self.is_float)
        if are_tangents:
            others = [_zero_tangent(x) if is_array_like(x) else x for x in others]
        return self.structure.unflatten(merge_lists(self.is_float, whole, others))

    def floats(self, tree: Any, name: str, role: str, sign: int = 1) -> list[Array]:
        """The leaves in the same places of a like pytree."""
        leaves, structure = pytree.flatten(tree)
        if structure != self.structure:
            difference = pytree.describe_difference(self.structure, structure, role)
            raise located(AssertionError, f"{name}: {difference}.")
        found = [_as_real(to_input(x, name), sign) for x in keep_where(leaves, self.is_float)]
        for x, model in zip(found, self.values):
            if x.shape != model.shape:
                raise located(AssertionError, f"{name}: {role} holds {x.type}, where {model.type} belongs.")
        return found


def _zero_tangent(x: Any) -> np.ndarray:
    return np.zeros(np.shape(x), dtypes.FLOAT0 if follows_jax() else to_input(x, "check_jvp").dtype)


class _Flattened:
    """A function at a point, as one from real arrays to real arrays."""

    def __init__(self, name: str, f: Function, args: Sequence[Any]) -> None:
        if not isinstance(args, tuple | list):
            example = "check_grads(f, (x,), 1)" if name.startswith("check_grads") else "(x,)"
            raise located(TypeError, f"{name}: args must be a tuple of the arguments: {example}.")
        leaves, structure = pytree.flatten(tuple(args))
        leaves = [x if isinstance(x, int) or not is_array_like(x) else to_input(x, name) for x in leaves]
        self.name, self.f, self.point = name, f, _Floats(leaves, structure)
        self.arguments = self.point.rebuilt
        self.result = _Floats(*flatten_arrays(f(*self.arguments(self.point.values)), name, "the result"))

    def floats(self, result: Any, role: str) -> list[Array]:
        return self.result.floats(result, self.name, role)

    def call(self, *values: Array) -> list[Array]:
        return self.floats(self.f(*self.arguments(values)), "the result")

    def pair(self, given: Any, function: str, second: str) -> Any:
        if not isinstance(given, tuple | list) or len(given) != 2:
            raise located(TypeError, f"{self.name}: {function} must return a pair (value, {second}).")
        return given


@dataclasses.dataclass
class _Checker:
    name: str
    point: list[Array]
    modes: Sequence[str]
    step: float
    atol: float
    rtol: float
    rounding: float
    """The relative error of the function's values that is allowed for, on top of the tolerances."""
    generator: np.random.Generator
    jvp: Function
    vjp: Function

    def direction(self, x: Array) -> np.ndarray:
        """No element is near zero, where it would hide a fault."""
        return self.generator.uniform(0.5, 1, x.shape) * self.generator.choice([-1, 1], x.shape)

    def compare(
        self, what: str, got: Any, expected: Any, allowed: Any, origin: str = "finite differences give"
    ) -> None:
        got, expected, allowed = np.broadcast_arrays(got, expected, allowed)
        with np.errstate(all="ignore"):
            wrong = ~(np.abs(got - expected) <= allowed) | ~np.isfinite(expected)
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            place = f" at index {', '.join(map(str, first))}" if first else ""
            found = f"{what} is {got[first]:.8g}{place}, but {origin} {expected[first]:.8g}"
            raise located(AssertionError, f"{self.name}: {found} (the tolerance is {allowed[first]:.2g}).")

    def compare_values(
        self, mode: str, names: Sequence[str], got: Sequence[Array], values: Sequence[Array]
    ) -> None:
        for name, x, y in zip(names, got, map(_float64, values)):
            allowed = self.atol + self.rtol * np.abs(y)
            self.compare(f"{name} in {mode} mode", _float64(x), y, allowed, "its plain value is")

    def differences(self, f: Flat) -> tuple[list[Array], list[np.ndarray], list[np.ndarray]]:
        """A random direction, the central differences along it, and their absolute tolerances."""
        steps = [self.step * self.direction(x) for x in self.point]
        above, below = (
            [_like(_float64(x) + sign * h, x) for x, h in zip(self.point, steps)] for sign in (1, -1)
        )
        with np.errstate(all="ignore"):
            # The direction is the step that was really taken, after rounding.
            tangents = [_like((_float64(x) - _float64(y)) / (2 * self.step), x) for x, y in zip(above, below)]
        if not all(_float64(t).all() for t in tangents):
            problem = f"a step of {self.step:g} is lost in rounding at these arguments."
            raise located(ValueError, f"{self.name}: {problem} Pass a larger eps, or use float64.")
        pairs = [(_float64(x), _float64(y)) for x, y in zip(f(*above), f(*below))]
        with np.errstate(all="ignore"):
            slopes = [(x - y) / (2 * self.step) for x, y in pairs]
            return tangents, slopes, [self.atol + self.rounding * np.abs(x) / self.step for x, _ in pairs]

    def check(self, f: Flat, names: Sequence[str], arguments: Sequence[str], order: int) -> None:
        """Check the first derivatives of `f`, and then each of them as a function, to one order less."""
        values, (tangents, slopes, margins) = f(*self.point), self.differences(f)
        cotangents = [_like(self.direction(y), y) for y in values]
        derivatives: list[tuple[Flat, list[str]]] = []
        if "fwd" in self.modes:
            primal, tangents_out = self.jvp(f, self.point, tangents)
            self.compare_values("forward", names, primal, values)
            described = [f"the forward derivative of {name}" for name in names]
            for what, got, slope, margin in zip(described, tangents_out, slopes, margins):
                self.compare(what, _float64(got), slope, margin + self.rtol * np.abs(slope))
            derivatives.append((lambda *x: jvp(f, x, tangents)[1], described))
        if "rev" in self.modes:
            primal, pull_back = self.vjp(f, *self.point)
            self.compare_values("reverse", names, primal, values)
            # Both sides are the cotangent times the Jacobian times the tangent. Errors add in quadrature.
            weights, what = list(map(_float64, cotangents)), f"the reverse derivative of {', '.join(names)}"
            with np.errstate(all="ignore"):
                got = sum(np.vdot(_float64(g), _float64(t)) for g, t in zip(pull_back(cotangents), tangents))
                errors = [w * (m + self.rtol * np.abs(s)) for w, m, s in zip(weights, margins, slopes)]
                expected = sum(map(np.vdot, weights, slopes))
                allowed = sum(map(np.vdot, errors, errors)) ** 0.5
            self.compare(what, got, expected, allowed)
            described = [f"({what} by {argument})" for argument in arguments]
            derivatives.append((lambda *x: list(vjp(f, *x)[1](cotangents)), described))
        for derivative, described in derivatives if order > 1 else ():
            self.check(derivative, described, arguments, order - 1)


@takes_callbacks("f")
def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise an AssertionError unless the derivatives of `f` at `args` agree with finite differences.

    Every sequence of up to `order` of the `modes` is checked, along random directions that are the
    same on each run. A function with a `custom_vjp` needs `modes=["rev"]`. Arguments and results
    may be pytrees; leaves that are not floats are left alone. A NaN or an infinity is a failure.
    The tolerances and the step `eps` default to values that suit the least precise dtype.
    """
    name, modes = f"check_grads({name_of(f)})", [modes] if isinstance(modes, str) else list(modes)
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise located(ValueError, f'{name}: modes must hold "fwd", "rev" or both, but got {modes}.')
    _check(_Flattened(name, f, args), order, modes, atol, rtol, eps)


@takes_callbacks("f", "f_jvp")
def check_jvp(
    f: Function,
    f_jvp: Function,
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """`check_grads` of a given forward derivative: `f_jvp(args, tangents)` returns (value, tangent)."""
    flat = _Flattened(f"check_jvp({name_of(f)}){err_msg and f', {err_msg}'}", f, args)

    def forward(_: Flat, point: Sequence[Array], tangents: Sequence[Array]) -> Any:
        given = f_jvp(flat.arguments(point), flat.arguments(tangents, are_tangents=True))
        value, tangent = flat.pair(given, "f_jvp", "tangent")
        return flat.floats(value, "f_jvp's value"), flat.floats(tangent, "f_jvp's tangent")

    _check(flat, 1, ["fwd"], atol, rtol, eps, forward=forward)


@takes_callbacks("f", "f_vjp")
def check_vjp(
    f: Function,
    f_vjp: Function,
    args: Sequence[Any],
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
    err_msg: str = "",
) -> None:
    """`check_grads` of a given reverse derivative: `f_vjp(*args)` returns (value, pullback), like `vjp`."""
    flat = _Flattened(f"check_vjp({name_of(f)}){err_msg and f', {err_msg}'}", f, args)

    def reverse(_: Flat, *point: Array) -> Any:
        value, pull_back = flat.pair(f_vjp(*flat.arguments(point)), "f_vjp", "pullback")

        # The cotangent of x + iy is that of x, less i times that of y.
        def pull_floats(cotangents: Sequence[Array]) -> list[Array]:
            given = call_user(pull_back, flat.result.rebuilt(cotangents, are_tangents=True, sign=-1))
            given = tuple(given) if isinstance(given, list) else given
            return flat.point.floats(given, flat.name, "the pullback's result", sign=-1)

        return flat.floats(value, "f_vjp's value"), pull_floats

    _check(flat, 1, ["rev"], atol, rtol, eps, reverse=reverse)


def _check(
    flat: _Flattened,
    order: int,
    modes: Sequence[str],
    atol: float | None,
    rtol: float | None,
    eps: float | None,
    forward: Function = jvp,
    reverse: Function = vjp,
) -> None:
    name, point = flat.name, flat.point.values
    if not isinstance(order, int | np.integer) or order < 1 or (eps is not None and not eps > 0):
        raise located(ValueError, f"{name}: order and eps must be positive, but got {order!r} and {eps!r}.")
    if not point or not flat.result.values:
        raise located(TypeError, f"{name}: there is nothing to check without a float argument and result.")
    dtype = max((x.dtype for x in point + flat.result.values), key=list(_DEFAULTS).index)
    step, tolerance = _DEFAULTS[dtype]
    rounding = 2 * float(ml_dtypes.finfo(dtype).eps) if atol is None else 0
    atol, rtol = (tolerance if given is None else given for given in (atol, rtol))
    generator = np.random.default_rng(0)
    checker = _Checker(name, point, modes, eps or step, atol, rtol, rounding, generator, forward, reverse)
    checker.check(flat.call, flat.result.names("the result"), flat.point.names("args"), order)
