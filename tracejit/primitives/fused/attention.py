"""Attention as one operation, so that compiled code need not store its scores.

The *scores* are where(mask & causal, q @ k^T * scale + bias, fill), and the result is softmax(scores) @ v.
q is [*batch, queries, d_k], k is [*batch, keys, d_k] and v is [*batch, keys, d_v]. Each axis of
`bias` and `mask` is that of the scores, or 1. `causal=c` shows key j to query i when j <= i + c.

Half precision is computed in float32, which `bias` may then be too. A GPU's tensor cores round the weights to
the operands' dtype, and with `tf32=True` they may take float32 operands as TF32.

Each primitive has a plain definition, which gives its values on NumPy and its further derivatives.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import views
from tracejit.primitives.elementwise import convert, exp, is_linear, like, not_linear, select, stop_gradient
from tracejit.primitives.fused import attention_tiles
from tracejit.primitives.higher_order import control
from tracejit.primitives.products import dot_general
from tracejit.primitives.reductions import reduce_max, reduce_sum, spread
from tracejit.primitives.views import stretched
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.errors import located
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes import (
    Dim,
    hint,
    is_dynamic,
    is_nonnegative,
)
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import ArrayType

_MIN_LENGTH, _MIN_SCORES = 32, 128 * 128
"""Shorter sequences leave most of a tile empty, and fewer scores stay in the cache even when stored."""


_SHORT_LENGTH = 256
"""Tiles cannot be fitted to a dynamic length, and up to this one their filling costs more than they save."""


def tiles_pay(queries: int, keys: int) -> bool:
    """Whether the scores are too many to store, and the tiles full enough to be fast."""
    if any(
        type(n) is Dim and n.scope.adapts and not is_nonnegative(n - _SHORT_LENGTH - 1)
        for n in (queries, keys)
    ):
        return False
    return min(hint(queries), hint(keys)) >= _MIN_LENGTH and hint(queries * keys) >= _MIN_SCORES


def _matmul(x: Array, y: Array, left: int, right: int) -> Array:
    """Matrix by matrix, contracting an axis of each, counted from the end."""
    batch = tuple(range(x.ndim - 2))
    return dot_general(x, y, contract=((x.ndim + left,), (y.ndim + right,)), batch=(batch, batch))


def _wide_dtype(dtype: np.dtype) -> np.dtype:
    return dtypes.FLOAT32 if dtype in dtypes.HALF else dtype


def _as(x: Array, dtype: np.dtype) -> Array:
    return x if x.dtype == dtype else convert(x, dtype=dtype)


def _widened(*arrays: Array) -> list[Array]:
    return [_as(x, _wide_dtype(x.dtype)) for x in arrays]


def _row_sums(x: Array) -> Array:
    return spread(reduce_sum(x, axes=(x.ndim - 1,)), x.shape, (x.ndim - 1,))


class _Weights:
    """The softmax of the scores, written out in full."""

    def __init__(
        self, q: Array, k: Array, bias: Array, mask: Array, scale: float, causal: int | None, fill: float
    ) -> None:
        scores = _matmul(q, k, -1, -1) * scale
        shape, last = scores.shape, q.ndim - 1
        self.visible = stretched(mask, shape)
        if causal is not None:
            self.visible &= (
                views.iota(shape=shape, axis=last) <= views.iota(shape=shape, axis=last - 1) + causal
            )
        scores = select(self.visible, scores + stretched(bias, shape), like(fill, scores))
        self.peak = reduce_max(stop_gradient(scores), axes=(last,))
        powers = exp(scores - spread(self.peak, shape, (last,)))
        self.total = reduce_sum(powers, axes=(last,))
        self.values = powers / spread(self.total, shape, (last,))

    def masked(self, x: Array) -> Array:
        return select(self.visible, x, like(0, x))

    def slope(self, change: Array) -> Array:
        """The derivative of the softmax, which is its own transpose."""
        return self.values * (change - _row_sums(self.values * change))


def _forward(q: Array, k: Array, v: Array, bias: Array, mask: Array, **params: Any) -> list[Array]:
    weights = _Weights(q, k, bias, mask, **params)
    return [_matmul(weights.values, v, -1, -2), weights.peak, weights.total]


def _tangent(q: Array, k: Array, v: Array, bias: Array, mask: Array, *rest: Array, **params: Any) -> Array:
    weights, (dq, dk, dv) = _Weights(q, k, bias, mask, **params), rest[-3:]
    change = weights.masked((_matmul(dq, k, -1, -1) + _matmul(q, dk, -1, -1)) * params["scale"])
    return _matmul(weights.slope(change), v, -1, -2) + _matmul(weights.values, dv, -1, -2)


def _backward(
    q: Array, k: Array, v: Array, bias: Array, mask: Array, *rest: Array, **params: Any
) -> list[Array]:
    weights, cotangent = _Weights(q, k, bias, mask, **params), rest[-1]
    change = weights.masked(weights.slope(_matmul(cotangent, v, -1, -1))) * params["scale"]
    return [
        _matmul(change, k, -1, -2),
        _matmul(change, q, -2, -2),
        _matmul(weights.values, cotangent, -2, -2),
    ]


def _attention_type(
    q: ArrayType, k: ArrayType, v: ArrayType, bias: ArrayType, mask: ArrayType, **params: Any
) -> list[ArrayType]:
    scores = (*q.shape[:-1], *k.shape[-2:-1])
    fits = (
        2 <= q.ndim == k.ndim == v.ndim == bias.ndim == mask.ndim
        and k.shape == (*q.shape[:-2], v.shape[-2], q.shape[-1])
        and k.shape[:-1] == v.shape[:-1]
        and all(size in (1, whole) for x in (bias, mask) for size, whole in zip(x.shape, scores))
    )
    wide = _wide_dtype(q.dtype)
    typed = q.dtype == k.dtype == v.dtype and bias.dtype in (q.dtype, wide) and q.dtype in dtypes.FLOATING
    if not (fits and typed and mask.dtype == dtypes.BOOL):
        raise located(
            TypeError,
            "attention: expected floating-point queries, keys, values and bias that fit together, and a "
            f"bool mask, but got {q}, {k}, {v}, {bias} and {mask}.",
        )
    rows = ArrayType(q.shape[:-1], wide)
    return [q.with_shape((*rows.shape, v.shape[-1])), rows, rows]


def _attention_jvp(
    primals: Sequence[Array], results: Sequence[Array], tangents: Sequence[Array | None], **params: Any
) -> list[Array | None]:
    terms = []
    if any(tangent is not None for tangent in tangents[:3]):
        terms.append(
            attention_tangent(
                *primals, *results, *views.instantiate_zeros(primals[:3], tangents[:3]), **params
            )
        )
    if tangents[3] is not None:
        q, k, v, bias, mask, by_bias = _widened(*primals, tangents[3])
        weights = _Weights(q, k, bias, mask, params["scale"], params["causal"], params["fill"])
        change = weights.masked(stretched(by_bias, weights.values.shape))
        terms.append(_as(_matmul(weights.slope(change), v, -1, -2), results[0].dtype))
    return [sum(terms[1:], terms[0]), None, None]


def _tangent_transpose(cotangent: Array, *operands: Any, **params: Any) -> list[Array | None]:
    known = operands[:-3]
    if any(map(is_linear, known)):
        raise not_linear("attention")
    return [*[None] * len(known), *attention_backward(*known, cotangent, **params)]


def _declare(
    name: str,
    infer: Callable[..., Any],
    plain: Callable[..., Any],
    tiled: Callable[..., Any],
    **rules: Any,
) -> Primitive[Any]:
    multiple = plain is not _tangent

    def in_float32(how: Callable[..., Any], *operands: Array, **params: Any) -> Any:
        params.pop("tf32", None)
        results = primitive.listed(how(*_widened(*operands), **params))
        types = primitive.result_types([x.type for x in operands], params)
        return [_as(x, type.dtype) for x, type in zip(results, types)][slice(None) if multiple else 0]

    definition = functools.partial(in_float32, plain)

    def reference(*values: Any, **params: Any) -> Any:
        types = [ArrayType(x.shape, x.dtype) for x in values]
        program = stage(lambda *args: primitive.listed(definition(*args, **params)), types)
        return run_reference(program, values)[slice(None) if multiple else 0]

    def batch(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> Any:
        size = views.batch_size(operands, mapped)
        return primitive(
            *[
                x if is_mapped else views.repeat_first(x, 1 if number in (3, 4) else size)
                for number, (x, is_mapped) in enumerate(zip(operands, mapped))
            ],
            **params,
        )

    def lowering(platform: str, *operands: Array, **params: Any) -> Any:
        sizes, heads = [hint(x.size) for x in operands], [x.shape[-1] for x in operands[:3]]
        if not all(sizes) or (platform == "gpu" and is_dynamic(*heads)):
            return definition(*operands, **params)
        if platform == "gpu" and multiple:  # a small one may be in a loop that one thread runs
            return None if max(sizes) > control.SMALL_ARRAY else definition(*operands, **params)
        if plain is _backward and operands[0].dtype in dtypes.HALF:
            # The result before it was rounded. This merges with the forward pass, if that is compiled too.
            exact = attention(*_widened(*operands[:5]), **params)
            return [
                _as(x, operands[0].dtype)
                for x in primitive(*_widened(*operands[:5], *exact, operands[8]), **params)
            ]
        if operands[0].dtype in dtypes.HALF and multiple:
            result, *by_row = primitive(*_widened(*operands), **params)
            return [_as(result, operands[0].dtype), *by_row]
        return in_float32(tiled, *operands, **params)

    primitive: Primitive[Any] = Primitive(
        name,
        infer,
        reference,
        batch=batch,
        multiple=multiple,
        lowering=lowering,
        definition=definition,
        traits=Traits(core_rank=2, drawn_as="matmul"),
        **rules,
    )
    return primitive


attention = _declare("attention", _attention_type, _forward, attention_tiles.forward, jvp=_attention_jvp)
"""attention(q, k, v, bias, mask) -> (result, peak, total).

`peak` is each row's highest score, and `total` its sum of exp(score - peak). They have no derivatives: they
only spare the two primitives below some work. They stay apart, since a huge peak would swallow log(total).
"""
attention_tangent = _declare(
    "attention_tangent", lambda *types, **params: types[5], _tangent, _tangent, transpose=_tangent_transpose
)
"""attention_tangent(the five operands, the three results, dq, dk, dv) -> the tangent of the result."""
attention_backward = _declare(
    "attention_backward", lambda *types, **params: types[:3], _backward, attention_tiles.backward
)
"""attention_backward(the five operands, the three results, cotangent) -> the cotangents of q, k and v."""


def attend(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float,
    bias: Array | None = None,
    mask: Array | None = None,
    causal: int | None = None,
    fill: float = -math.inf,
    tf32: bool = False,
) -> Array:
    """The result of attention, in tiles where they pay. Half precision is computed in float32."""
    ones = (1,) * q.ndim
    operands = [
        x.with_weak_type(False) for x in (q, k, v, full(-0.0, ones, q.dtype) if bias is None else bias)
    ]
    operands.append(full(True, ones, dtypes.BOOL) if mask is None else mask)
    _attention_type(*[x.type for x in operands])
    params: dict[str, Any] = {"scale": float(scale), "causal": causal, "fill": float(fill)}
    if not tiles_pay(q.shape[-2], k.shape[-2]):
        return _as(_forward(*_widened(*operands), **params)[0], q.dtype)
    return attention(*operands, **params, **({"tf32": True} if tf32 else {}))[0]
