"""JAX's own primitives, such as `lax.add_p`. Binding one calls the function of `lax` that does its work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tracejit.numpy as tnp
from tracejit import lax
from tracejit.api.arguments import as_arrays
from tracejit.api.autodiff.custom import custom_jvp
from tracejit.api.autodiff.derivatives import jvp
from tracejit.api.tracing import trace_function, with_weakness
from tracejit.compat.interpreters.avals import aval_of, spec_of_aval
from tracejit.compat.interpreters.jaxprs import ClosedJaxpr, Jaxpr, effects_of, jaxpr_as_fun
from tracejit.compat.interpreters.linear_util import WrappedFun, wrap_init
from tracejit.compat.interpreters.primitives import Primitive
from tracejit.compat.registry import provider
from tracejit.extend.programs import conformed
from tracejit.primitives.higher_order import calls, control
from tracejit.primitives.views import stretched
from tracejit.trace import dtypes
from tracejit.trace import primitive as ir
from tracejit.trace.array import Array
from tracejit.trace.boundary import call_user, public_methods, unwrap
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import split_list
from tracejit.trace.rewriter import with_constants
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import outside_trace

Binder = Callable[..., Any]

_NAMESAKES = """abs acos acosh add asin asinh atan atan2 atanh bessel_i0e bessel_i1e bitcast_convert_type
    broadcast_in_dim cbrt ceil clamp clz complex conj conv_general_dilated convert_element_type cos cosh
    cumlogsumexp cummax cummin cumprod cumsum digamma div dot_general eq erf erf_inv erfc exp exp2 expm1 fft
    floor gather ge gt igamma igamma_grad_a igammac imag is_finite le lgamma log log1p logistic lt max min
    mul ne neg nextafter pad polygamma population_count pow real reduce_and reduce_max reduce_min reduce_or
    reduce_precision reduce_prod reduce_sum reduce_xor rem reshape rev round rsqrt scatter scatter_add
    scatter_max scatter_min scatter_mul scatter_sub select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh slice split sqrt square squeeze stop_gradient sub tan tanh tile top_k
    transpose unstack zeta"""
"""Those whose namesake in `lax` takes their operands, and their parameters as keywords."""
_UNBOUND = """after_all all_gather all_to_all approx_top_k axis_index create_token device_put eq_to le_to
    linear_solve lt_to pmax pmin ppermute psum reduce reduce_window reduce_window_max reduce_window_min
    reduce_window_sum rng_bit_generator rng_uniform select_and_gather_add select_and_scatter
    select_and_scatter_add sharding_constraint"""
_UNBOUND_OUTSIDE_LAX = """custom_lin custom_vjp_call name random_bits random_fold_in
    random_gamma random_seed random_split threefry2x32"""
"""Both are only keys for the tables of interpreters: no equation has them, and they cannot be bound."""
_MULTIPLE = """call closed_call cond custom_jvp_call custom_vjp_call jit optimization_barrier remat2 scan sort
    split top_k unstack while"""
_HINTS = """accuracy donated_invars in_layouts in_shardings inline input_dtype keep_unused linear
    out_layouts out_sharding out_shardings sharding unroll update_consts update_jaxpr weak_type ctx_mesh
    compiler_options_kvs policy prevent_cse differentiated _split_transpose"""
"""Parameters that change no value here."""


@public_methods()
class Builtin(Primitive):
    """A primitive whose rules are those of the function that binds it."""

    def __init__(self, name: str, binder: Binder | None, multiple_results: bool) -> None:
        super().__init__(name)
        self._binder, self.multiple_results = binder, multiple_results

    def _apply(self, operands: Sequence[Array], params: dict[str, Any]) -> list[Array]:
        if self._binder is None:
            raise located(NotImplementedError, f"{self}: tracejit cannot bind it. Call its function instead.")
        results = self._binder(
            *operands, **{key: x for key, x in params.items() if key not in _HINTS.split()}
        )
        results = list(results) if self.multiple_results else [results]
        return with_weakness(results, [params["weak_type"]]) if "weak_type" in params else results

    def bind(self, /, *args: Any, **params: Any) -> Any:
        """Apply the primitive. Results are not narrowed, since a jaxpr may count in 64 bits."""
        results = self._apply(as_arrays(args, self.name, lambda n: f"operand {n}"), params)
        return results if self.multiple_results else results[0]

    impl = bind

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """An equation's parameters, as `bind` takes them. A custom call gains its functions, as `subfuns`."""
        return params | {"subfuns": _Subfunctions.of(params)} if self.name == "custom_jvp_call" else params

    def abstract_eval(self, *args: Any, **params: Any) -> Any:
        """(The types of the results, a set of effects), for operands of these types."""
        with outside_trace():
            specs = list(map(spec_of_aval, args))
            traced = trace_function(self.name, lambda *xs: self._apply(xs, params), specs, as_written=True)
        avals = list(map(aval_of, traced.specs))
        return avals if self.multiple_results else avals[0], effects_of(traced.program.effects)


def _lax(name: str) -> Binder:
    return unwrap(getattr(lax, name))


def _opened(jaxpr: ClosedJaxpr | Jaxpr) -> tuple[Program, list[Array]]:
    """Its Program, and the constants that come before the arguments."""
    if isinstance(jaxpr, Jaxpr):
        return jaxpr.program, []
    program = jaxpr.jaxpr.program
    return program, conformed("bind", jaxpr.consts, program.input_types[: len(jaxpr.consts)])


def _run(jaxpr: ClosedJaxpr, *args: Array) -> list[Array]:
    program, consts = _opened(jaxpr)
    return evaluate(program, conformed("bind", [*consts, *args], program.input_types))


def _calling(primitive: calls.Multiple, jaxpr: Any, args: Sequence[Array], **params: Any) -> list[Array]:
    body, consts = _opened(jaxpr)
    if "captured" in params:
        params["captured"] += len(consts)
    return primitive(*conformed("bind", [*consts, *args], body.input_types), body=body, **params)


def _scan(
    *args: Array, jaxpr: ClosedJaxpr, num_consts: int, num_carry: int, length: int, reverse: bool
) -> list[Array]:
    body, consts = _opened(jaxpr)
    shared = len(consts) + num_consts
    fixed, sliced = split_list(body.input_types, shared + num_carry)
    operands = conformed("scan", [*consts, *args], fixed + [x.stacked(length) for x in sliced])
    return control.scan(
        *operands, body=body, consts=shared, carries=num_carry, length=length, reverse=reverse
    )


def _while(
    *args: Array, cond_jaxpr: ClosedJaxpr, body_jaxpr: ClosedJaxpr, cond_nconsts: int, body_nconsts: int
) -> list[Array]:
    (test, first), (body, second) = _opened(cond_jaxpr), _opened(body_jaxpr)
    count = cond_nconsts + body_nconsts
    first, second = [*first, *args[:cond_nconsts]], [*second, *args[cond_nconsts:count]]
    first = conformed("while", first, test.input_types[: len(first)])
    second, carries = split_list(conformed("while", [*second, *args[count:]], body.input_types), len(second))
    test, body = test.ignoring(second, len(first)), body.ignoring(first)
    return control.while_loop(*first, *second, *carries, test=test, body=body, consts=len(first + second))


def _cond(index: Array, *args: Array, branches: Sequence[ClosedJaxpr]) -> Any:
    return _lax("switch")(index, [functools.partial(_run, branch) for branch in branches], *args)


def _call(*args: Array, subfuns: Sequence[Any], **params: Any) -> Any:
    return call_user(subfuns[0].call_wrapped, *args)


def _custom_call(*args: Array, call_jaxpr: ClosedJaxpr, num_consts: int, name: str, rule: Any) -> list[Array]:
    return _calling(calls.custom_jvp, call_jaxpr, args, name=name, rule=rule, captured=num_consts)


class _Subfunctions(NamedTuple):
    """A custom call as flat functions. `jvp` takes operands and tangents, and gives results and tangents."""

    fun: WrappedFun
    jvp: WrappedFun

    @classmethod
    def of(cls, params: dict[str, Any]) -> _Subfunctions:
        def differentiate(*args: Array) -> list[Array]:
            primals, tangents = split_list(args, len(args) // 2)
            fixed = params["num_consts"]
            call = lambda *xs: _custom_call(*primals[:fixed], *xs, **params)
            results, outgoing = jvp(call, primals[fixed:], tangents[fixed:])
            return [*results, *outgoing]

        return cls(wrap_init(jaxpr_as_fun(params["call_jaxpr"])), wrap_init(differentiate))


def _bind_custom_call(*args: Array, subfuns: Sequence[WrappedFun] | None = None, **params: Any) -> Any:
    if subfuns is None or isinstance(subfuns, _Subfunctions):
        return _custom_call(*args, **params)
    fun, rule = subfuns  # an interpreter has replaced them
    function = custom_jvp(lambda *xs: list(fun.call_wrapped(*xs)))

    @function.defjvp
    def differentiate(primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
        both = rule.call_wrapped(*primals, *tangents)
        return split_list(both, len(both) // 2)

    return function(*args)


def _position(name: str) -> Binder:
    return lambda x, *, axes, index_dtype: _lax(name)(x, *axes, index_dtype)


def _integer_pow(x: Array, y: int) -> Array:
    return unwrap(tnp.power)(x, y) if x.dtype in dtypes.INEXACT else _lax("integer_pow")(x, y)


_BINDERS: dict[str, Binder] = {
    "and": lambda x, y: _lax("bitwise_and")(x, y),
    "argmax": _position("argmax"),
    "argmin": _position("argmin"),
    "concatenate": lambda *xs, dimension: _lax("concatenate")(xs, dimension),
    "cond": _cond,
    "copy": lambda x: unwrap(tnp.copy)(x),
    "dynamic_slice": lambda x, *starts, slice_sizes: _lax("dynamic_slice")(
        x, starts, slice_sizes, allow_negative_indices=False
    ),
    "dynamic_update_slice": lambda x, update, *starts: _lax("dynamic_update_slice")(
        x, update, starts, allow_negative_indices=False
    ),
    "integer_pow": _integer_pow,
    "iota": lambda *, dtype, shape, dimension: _lax("broadcasted_iota")(dtype, shape, dimension),
    "not": lambda x: _lax("bitwise_not")(x),
    "optimization_barrier": lambda *xs: _lax("optimization_barrier")(xs),
    "or": lambda x, y: _lax("bitwise_or")(x, y),
    "regularized_incomplete_beta": lambda a, b, x: _lax("betainc")(a, b, x),
    "scan": _scan,
    "sort": lambda *xs, **params: _lax("sort")(xs, **params),
    "stack": lambda *xs, axis: _lax("stack")(xs, axis),
    "while": _while,
    "xor": lambda x, y: _lax("bitwise_xor")(x, y),
}
_BINDERS_OUTSIDE_LAX: dict[str, Binder] = {
    "add_any": lambda x, y: _lax("add")(x, y),
    "call": _call,
    "closed_call": _call,
    "custom_jvp_call": _bind_custom_call,
    "jit": lambda *args, jaxpr, name="jit", compiled=True: _calling(
        calls.call, jaxpr, args, name=name, compiled=compiled
    ),
    "remat2": lambda *args, jaxpr, repeated=False: _calling(calls.checkpoint, jaxpr, args, repeated=repeated),
}
_IN_LAX = (*_NAMESAKES.split(), *_BINDERS, *_UNBOUND.split())
_OUTSIDE_LAX = (*_BINDERS_OUTSIDE_LAX, *_UNBOUND_OUTSIDE_LAX.split())


@functools.cache
def named(name: str) -> Builtin:
    """JAX's primitive of this name."""
    binder = _lax(name) if name in _NAMESAKES.split() else (_BINDERS | _BINDERS_OUTSIDE_LAX).get(name)
    return Builtin(name, binder, name in _MULTIPLE.split())


def _programs(value: Any) -> Any:
    if isinstance(value, tuple) and value and isinstance(value[0], ClosedJaxpr):
        return tuple(map(_programs, value))
    return with_constants(*_opened(value)) if isinstance(value, ClosedJaxpr) else value


@functools.cache
def untranslated(primitive: ir.Primitive[Any]) -> Builtin:
    """A primitive of the IR that has no equal in JAX. It keeps its parameters, and its name if free."""

    def bind(*operands: Array, **params: Any) -> Any:
        if primitive.family == "elementwise":
            shape = max((x.shape for x in operands), key=len)
            operands = tuple(x if x.shape == shape else stretched(x, shape) for x in operands)
        return primitive(*operands, **{key: _programs(x) for key, x in params.items()})

    is_taken = primitive.name in _IN_LAX + _OUTSIDE_LAX
    return Builtin("tracejit_" * is_taken + primitive.name, bind, primitive.multiple)


@provider("jax.lax", "jax.extend.core.primitives")
def _lax_primitives() -> dict[str, Any]:
    return {f"{name}_p": named(name) for name in _IN_LAX}


@provider("jax.extend.core.primitives")
def _other_primitives() -> dict[str, Any]:
    spellings = {"add_any": "add_jaxvals", "remat2": "remat"}
    return {f"{spellings.get(name, name)}_p": named(name) for name in _OUTSIDE_LAX}


@provider("jax.custom_derivatives")
def _custom_primitives() -> dict[str, Any]:
    return {f"{name}_p": named(name) for name in ("custom_jvp_call", "custom_vjp_call")}


@provider("jax._src.ad_util")
def _ad_primitives() -> dict[str, Any]:
    return {"stop_gradient_p": named("stop_gradient"), "add_any_p": named("add_any")}
