"""Functions with derivative rules of their own."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Sequence
from typing import Any

from tracejit.api.arguments import (
    Function,
    argument_numbers,
    name_of,
    positional_names,
    require_function,
    wraps,
)
from tracejit.api.autodiff.custom_calls import Call, JvpCall, VjpCall
from tracejit.api.autodiff.rules import apply_custom
from tracejit.runtime.process.forks import cached_property
from tracejit.trace.boundary import as_user, call_user, follows_jax, public_methods
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace


def rule_setter(decorator: object, function: Any, name: str) -> Any:
    """Where decorators with rules are stacked, the outer one has the inner ones' methods to set those."""
    if name in ("defjvp", "defjvps", "defvjp", "def_vmap") and hasattr(function, name):
        return getattr(function, name)
    raise AttributeError(f"{type(decorator).__name__!r} object has no attribute {name!r}")


@public_methods()
class _Custom:
    _call: type[Call]
    user_functions = ("fun", "rules")
    """The attributes that a jitted caller's guards follow."""

    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        kind = type(self).__name__
        wraps(fun, kind)(self)
        self.fun = fun
        self.rules: tuple[Function, ...] = ()
        self.symbolic_zeros = False
        self.nondiff = set(argument_numbers(nondiff_argnums, kind, "nondiff_argnums"))
        for name in [nondiff_argnames] if isinstance(nondiff_argnames, str) else nondiff_argnames:
            if name not in positional_names(fun):
                raise located(ValueError, f"{kind}: {name_of(fun)} has no positional argument {name!r}.")
            self.nondiff.add(positional_names(fun).index(name))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        return rule_setter(self, vars(self).get("fun"), name)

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
            if kwargs and follows_jax():  # JAX refuses now what no transform could take later
                self._positional(args, kwargs)
            return as_user(self.fun)(*args, **kwargs)
        call = self._call(
            self.fun, self.rules, self.symbolic_zeros, self._positional(args, kwargs), self.nondiff
        )
        signature = (call.structure, tuple(call.specs), tuple(map(id, call.fixed)), tuple(call.body.writes))
        return call.body.results(apply_custom(self, signature, call, self.symbolic_zeros))


class custom_jvp(_Custom):
    """Decorate a function to give it a forward-mode rule, from which reverse mode follows.

    The rule is traced when the function is called under a transform, so it sees its closure as it is then. It
    may call the function itself. Outside `jit`, it may branch on its primals or pass them to NumPy.
    """

    _call = JvpCall

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Set the rule: `jvp(*nondiff_args, primals, tangents)` returns (result, its tangent).

        With `symbolic_zeros`, a tangent that is known to be zero is a `SymbolicZero`, and the rule may return
        those. It is then traced only when it is differentiated, once for each pattern of zeros.
        """
        require_function(jvp, "defjvp")
        self.rules, self.symbolic_zeros = (jvp,), symbolic_zeros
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

        self.defjvp(jvp)


class custom_vjp(_Custom):
    """Decorate a function to give it a reverse-mode rule. It then has no forward mode.

    The rules are traced when the function is called under a transform, so they see their closures as they
    are then. They may call the function itself. Outside `jit`, they may branch on values or pass them to
    NumPy.
    """

    _call = VjpCall

    def defvjp(
        self, fwd: Function, bwd: Function, symbolic_zeros: bool = False, optimize_remat: bool = False
    ) -> None:
        """Set the rules. `fwd(*args)` returns (result, residuals).

        `bwd(*nondiff_args, residuals, cotangent)` returns a tuple with the cotangent of each other argument,
        in which None means zeros. With `symbolic_zeros`, each leaf of `fwd`'s arguments is a
        `CustomVJPPrimal`, and a cotangent that is known to be zero is a `SymbolicZero`. `optimize_remat`
        changes nothing: unused residuals are always dropped.
        """
        require_function(fwd, "defvjp")
        require_function(bwd, "defvjp")
        self.rules, self.symbolic_zeros = (fwd, bwd), symbolic_zeros
