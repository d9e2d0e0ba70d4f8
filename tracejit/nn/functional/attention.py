"""Attention in PyTorch's layouts. `key` is taken, so the random key for dropout is `dropout_key`."""

from __future__ import annotations

import math
from typing import Any

from tracejit.nn.attention import aligned_with_scores, as_bias, plain_scores, repeated_heads, with_scale
from tracejit.nn.functional.dropouts import apply_dropout
from tracejit.nn.functional.projections import bias_thirds, project, project_each, project_packed
from tracejit.nn.functional.validation import (
    float_operands,
    in_dtype_of,
    is_zero,
    require_layout,
    require_probability,
    require_shape,
)
from tracejit.numpy.arguments import static_int
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.operands import (
    ArrayLike,
    broadcasted,
    cast,
    cast_like,
    common_kind,
    common_shape,
    conform,
    widened,
)
from tracejit.numpy.products.precision import precision_options
from tracejit.primitives.elementwise import require_dtype
from tracejit.primitives.fused.attention import attend
from tracejit.primitives.views import reshaped
from tracejit.scipy.special.log_sum_exp import softmax
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import full
from tracejit.trace.types import Shape

_MULTI_HEAD = "multi_head_attention_forward"


def _mask(name: str, role: str, given: Any) -> Array:
    mask = to_array(given, name, borrow=True)
    if mask.dtype != dtypes.BOOL and mask.dtype not in dtypes.FLOATING:
        raise located(TypeError, f"{name}: expected bools or floats as {role}, but got {mask.dtype}.")
    return mask


def _attention(
    name: str,
    operands: list[Array],
    scale: Any,
    bias: Array | None,
    mask: Array | None,
    is_causal: bool,
    dropout: tuple[Any, Any],
    need_weights: bool = False,
) -> tuple[Array, Array | None]:
    """The result, and the weights if they are needed. Both are zeros for a query that sees no key."""
    (q, k, v), scale = with_scale(operands, scale)
    bias = None if bias is None else as_bias(bias, q)
    causal, sees_any = 0 if is_causal else None, None
    if (bias is not None or mask is not None) and k.shape[-2]:
        shown = True if bias is None else bias != -math.inf
        seen = to_array(shown if mask is None else mask & shown, name)
        sees_any = seen.any(-1, keepdims=True)
        if is_causal:
            sees_any = sees_any & (seen.argmax(-1, keepdims=True) <= positions(q.shape[-2])[:, None])
        # A query that sees no key is unmasked here and zeroed later, so that no NaN reaches the gradients of
        # the others.
        bias = None if bias is None else where(sees_any, bias, 0)
        mask = None if mask is None else mask | ~sees_any
    if is_zero(dropout[0]) and not need_weights:
        result = attend(
            q, k, v, scale=scale, bias=bias, mask=mask, causal=causal, **precision_options(name, None, q)
        )
        return result if sees_any is None else where(sees_any, result, 0), None
    weights = softmax(plain_scores(q, k, scale, bias, mask, causal, -math.inf))
    weights = weights if sees_any is None else where(sees_any, weights, 0)
    weights = apply_dropout(name, weights, dropout[0], training=True, key=dropout[1], keyword="dropout_key")
    return weights @ widened(v), weights


def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    attn_mask: ArrayLike | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    dropout_key: Any = None,
) -> Array:
    """`softmax(query @ key.T * scale) @ value`, for shapes (..., L, E), (..., S, E) and (..., S, V).

    `scale` defaults to `E ** -0.5`. A bool `attn_mask` is true where a query sees a key, and a float one is
    added to the scores. `is_causal` also hides key j from query i when j > i. A query that sees no key gives
    zeros. With `enable_gqa`, each head of `key` and `value` serves a group of the query's, along axis -3.
    """
    name = "scaled_dot_product_attention"
    kind = common_kind(name, (query, key, value), floating=True)
    q, k, v = (conform(name, x, kind, None, borrow=True) for x in (query, key, value))
    require_dtype(name, q.type, dtypes.FLOATING)
    require_probability(name, "dropout_p", dropout_p)
    layout = "(..., heads, positions, features)" if enable_gqa else "(..., positions, features)"
    for role, x in (("query", q), ("key", k), ("value", v)):
        require_layout(name, role, x, x.ndim >= 2 + enable_gqa, layout)
    if q.shape[-1] != k.shape[-1]:
        raise located(ValueError, f"{name}: query has {q.shape[-1]} features but key has {k.shape[-1]}.")
    if k.shape[-2] != v.shape[-2]:
        raise located(ValueError, f"{name}: key has {k.shape[-2]} positions but value has {v.shape[-2]}.")
    if enable_gqa:
        k, v = repeated_heads(name, "key", k, q.shape[-3]), repeated_heads(name, "value", v, q.shape[-3])
    batch = common_shape(name, [x.shape[:-2] for x in (q, k, v)])
    bias = mask = None
    if attn_mask is not None:
        shape = (*batch, q.shape[-2], k.shape[-2])
        given = aligned_with_scores(name, "attn_mask", _mask(name, "attn_mask", attn_mask), shape)
        bias, mask = (None, given) if given.dtype == dtypes.BOOL else (given, None)
    operands = [broadcasted(name, x, (*batch, *x.shape[-2:])) for x in (q, k, v)]
    return cast(_attention(name, operands, scale, bias, mask, is_causal, (dropout_p, dropout_key))[0], *kind)


def _sequences(query: Any, key: Any, value: Any, embed_dim: int) -> list[Array]:
    """The three inputs. Those that were one object stay one, so that one matmul projects them."""
    arrays = {id(x): to_array(x, _MULTI_HEAD, borrow=True) for x in (query, key, value)}
    q, k, v = (arrays[id(x)] for x in (query, key, value))
    require_layout(_MULTI_HEAD, "query", q, q.ndim in (2, 3), "(L, N, E) or (L, E)")
    layout = f"(S, {q.shape[1]}, features)" if q.ndim == 3 else "(S, features)"
    require_layout(_MULTI_HEAD, "key", k, k.ndim == q.ndim and k.shape[1:-1] == q.shape[1:-1], layout)
    require_shape(_MULTI_HEAD, "value", v, (*k.shape[:-1], *v.shape[-1:]), f"for a key of shape {k.shape}")
    if q.shape[-1] != embed_dim:
        problem = f"query has {q.shape[-1]} features but embed_dim_to_check is {embed_dim}."
        raise located(ValueError, f"{_MULTI_HEAD}: {problem}")
    return [q, k, v]


def _with_extras(role: str, x: Array, bias: Any, static: Any, add_zero: bool) -> Array:
    """Keys or values of shape (N, heads, S, size): replaced by static ones, and with the added positions."""
    batch, heads, _, size = x.shape
    if static is not None:
        if bias is not None:
            raise located(ValueError, f"{_MULTI_HEAD}: bias_{role} cannot be added to static_{role}.")
        x = in_dtype_of(_MULTI_HEAD, static, x)
        fits = x.ndim == 3 and x.shape[::2] == (batch * heads, size)
        require_layout(_MULTI_HEAD, f"static_{role}", x, fits, f"({batch * heads}, S, {size})")
        x = reshaped(x, (batch, heads, *x.shape[1:]))
    pieces, one = [x], (batch, heads, 1, size)
    if bias is not None:
        bias = in_dtype_of(_MULTI_HEAD, bias, x)
        require_layout(
            _MULTI_HEAD, f"bias_{role}", bias, bias.size == heads * size, f"(1, 1, {heads * size})"
        )
        pieces.append(broadcasted(_MULTI_HEAD, reshaped(bias, one[1:]), one))
    if add_zero:
        pieces.append(full(0, one, x.dtype, x.weakness))
    return concatenate(pieces, 2) if len(pieces) > 1 else x


def _padded_mask(role: str, given: Any, layouts: dict[Shape, Shape], added: int) -> Array:
    """A mask in the layout of the scores, which hides none of the `added` keys at the end."""
    mask = _mask(_MULTI_HEAD, role, given)
    require_layout(_MULTI_HEAD, role, mask, mask.shape in layouts, " or ".join(map(str, layouts)))
    mask = reshaped(mask, layouts[mask.shape])
    return concatenate([mask, full(0, (*mask.shape[:-1], added), mask.dtype)], -1) if added else mask


def _merged(masks: list[Array], q: Array) -> tuple[Array | None, Array | None]:
    """The sum of the float masks, and where none of the bool ones hides a key."""
    bias = visible = None
    for mask in masks:
        if mask.dtype == dtypes.BOOL:
            visible = ~mask if visible is None else visible & ~mask
        else:
            bias = cast_like(mask, q) if bias is None else bias + cast_like(mask, q)
    return bias, visible


def multi_head_attention_forward(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: ArrayLike | None,
    in_proj_bias: ArrayLike | None,
    bias_k: ArrayLike | None,
    bias_v: ArrayLike | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: ArrayLike,
    out_proj_bias: ArrayLike | None,
    training: bool = True,
    key_padding_mask: ArrayLike | None = None,
    need_weights: bool = True,
    attn_mask: ArrayLike | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: ArrayLike | None = None,
    k_proj_weight: ArrayLike | None = None,
    v_proj_weight: ArrayLike | None = None,
    static_k: ArrayLike | None = None,
    static_v: ArrayLike | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    dropout_key: Any = None,
) -> tuple[Array, Array | None]:
    """Project a query of shape (L, N, E) and a key and value of (S, N, E), attend by head, and project back.

    N may be left out. The second result is the weights, of shape (N, L, S), or (N, heads, L, S) without
    `average_attn_weights`. With `need_weights=False` it is None, and the scores need not be stored.

    Here a bool mask is true where a key is *hidden*, and a float one is added to the scores.
    `key_padding_mask` is (N, S), and `attn_mask` is (L, S) or (N * heads, L, S). `is_causal` promises that
    `attn_mask` is the causal mask. `bias_k` with `bias_v`, and `add_zero_attn`, each add a position.
    """
    name, heads = _MULTI_HEAD, static_int(_MULTI_HEAD, num_heads, "num_heads")
    inputs = _sequences(query, key, value, embed_dim_to_check)
    (length, *leading, features), batch = inputs[0].shape, math.prod(inputs[0].shape[1:-1])
    require_probability(name, "dropout_p", dropout_p)
    if heads < 1 or features % heads:
        raise located(ValueError, f"{name}: cannot divide {features} features into {heads} equal heads.")
    if (bias_k is None) != (bias_v is None):
        raise located(ValueError, f"{name}: expected both bias_k and bias_v, or neither.")
    if is_causal and attn_mask is None:
        raise located(ValueError, f"{name}: is_causal only describes attn_mask. Pass the causal mask too.")

    separate = (q_proj_weight, k_proj_weight, v_proj_weight)
    if any(w is None for w in (separate if use_separate_proj_weight else [in_proj_weight])):
        wanted = (
            "q_proj_weight, k_proj_weight and v_proj_weight" if use_separate_proj_weight else "in_proj_weight"
        )
        raise located(
            ValueError, f"{name}: use_separate_proj_weight={use_separate_proj_weight} needs {wanted}."
        )
    if use_separate_proj_weight:
        projected = project_each(name, inputs, separate, bias_thirds(name, in_proj_bias, features))
    else:
        projected = project_packed(name, inputs[0], inputs[1], inputs[2], in_proj_weight, in_proj_bias)
    wide, kind = float_operands(name, *projected)
    q, k, v = [reshaped(x, (x.shape[0], batch, heads, features // heads)).transpose(1, 2, 0, 3) for x in wide]
    k = _with_extras("k", k, bias_k, static_k, add_zero_attn)
    v = _with_extras("v", v, bias_v, static_v, add_zero_attn)
    if k.shape != v.shape:
        raise located(ValueError, f"{name}: there are {k.shape[2]} keys but {v.shape[2]} values.")

    added = (bias_k is not None) + bool(add_zero_attn)
    keys, masks = k.shape[2] - added, []
    if attn_mask is not None:
        layouts: dict[Shape, Shape] = {(length, keys): (1, 1, length, keys)}
        layouts[batch * heads, length, keys] = (batch, heads, length, keys)
        masks.append(_padded_mask("attn_mask", attn_mask, layouts, added))
    # As in PyTorch, `is_causal` replaces `attn_mask` only if nothing else needs the scores.
    is_causal = is_causal and key_padding_mask is None and not need_weights
    if key_padding_mask is not None:
        layouts = {(*leading, keys): (batch, 1, 1, keys)}
        masks.append(_padded_mask("key_padding_mask", key_padding_mask, layouts, added))
    bias, visible = _merged([] if is_causal else masks, q)

    dropout = (dropout_p if training else 0, dropout_key)
    operands = [cast(x, *kind) for x in (q, k, v)]
    mixed, weights = _attention(name, operands, None, bias, visible, is_causal, dropout, need_weights)
    mixed = reshaped(cast(mixed, *kind).transpose(2, 0, 1, 3), inputs[0].shape)
    result = project(name, "the attended value", mixed, out_proj_weight, out_proj_bias)
    if weights is None or not need_weights:
        return result, None
    weights = weights.mean(1) if average_attn_weights else weights
    return result, cast(weights if leading else weights[0], *kind)
