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
from tracejit.trace.boundary import takes_callbacks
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


def _as_real(x: Array) -> Array:
    """A complex array is checked as its two parts, along a new first axis."""
    return concatenate(real(x)[None], imag(x)[None], axis=0) if x.dtype in dtypes.COMPLEX else x


def _like(values: np.ndarray, x: Array) -> Array:
    return Concrete(np.asarray(values).astype(x.dtype), weak=x.weakness)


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
            primal, tangents_out = jvp(f, self.point, tangents)
            self.compare_values("forward", names, primal, values)
            described = [f"the forward derivative of {name}" for name in names]
            for what, got, slope, margin in zip(described, tangents_out, slopes, margins):
                self.compare(what, _float64(got), slope, margin + self.rtol * np.abs(slope))
            derivatives.append((lambda *x: jvp(f, x, tangents)[1], described))
        if "rev" in self.modes:
            primal, pull_back = vjp(f, *self.point)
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
    if not isinstance(args, tuple | list):
        raise located(TypeError, f"{name}: args must be a tuple of the arguments: check_grads(f, (x,), 1).")
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise located(ValueError, f'{name}: modes must hold "fwd", "rev" or both, but got {modes}.')
    if not isinstance(order, int | np.integer) or order < 1 or (eps is not None and not eps > 0):
        raise located(ValueError, f"{name}: order and eps must be positive, but got {order!r} and {eps!r}.")
    leaves, structure = pytree.flatten(tuple(args))
    leaves = [x if isinstance(x, int) or not is_array_like(x) else to_input(x, name) for x in leaves]
    is_differentiated = [isinstance(x, Array) and is_float(x) for x in leaves]
    point = keep_where(leaves, is_differentiated)
    is_complex = [x.dtype in dtypes.COMPLEX for x in point]
    point = list(map(_as_real, point))

    def results(*floats: Array) -> tuple[list[Array], pytree.PyTreeDef]:
        whole = [make_complex(x[0], x[1]) if joins else x for x, joins in zip(floats, is_complex)]
        given = structure.unflatten(
            merge_lists(is_differentiated, whole, drop_where(leaves, is_differentiated))
        )
        values, returned = flatten_arrays(f(*given), name, "the result")
        return list(map(_as_real, values)), returned

    outputs, returned = results(*point)
    wanted = list(map(is_float, outputs))
    if not point or not any(wanted):
        raise located(TypeError, f"{name}: there is nothing to check without a float argument and result.")
    dtype = max((x.dtype for x in point + keep_where(outputs, wanted)), key=list(_DEFAULTS).index)
    step, tolerance = _DEFAULTS[dtype]
    rounding = 2 * float(ml_dtypes.finfo(dtype).eps) if atol is None else 0
    atol, rtol = (tolerance if given is None else given for given in (atol, rtol))
    checker = _Checker(name, point, modes, eps or step, atol, rtol, rounding, np.random.default_rng(0))
    names = [f"the result{path}" for path in keep_where(pytree.leaf_paths(returned), wanted)]
    arguments = [f"args{path}" for path in keep_where(pytree.leaf_paths(structure), is_differentiated)]
    checker.check(lambda *floats: keep_where(results(*floats)[0], wanted), names, arguments, order)
