"""Attention in JAX's layout, and the steps that it shares with `nn.functional`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.numpy.arguments import require_choice, static_ints
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import positions
from tracejit.numpy.indexing.selection import index_operand
from tracejit.numpy.operands import ArrayLike, broadcast_in_dim, cast, cast_like, promoted_for_matmul, widened
from tracejit.numpy.products.precision import precision_options
from tracejit.primitives.elementwise import require_dtype, stop_gradient
from tracejit.primitives.fused.attention import attend
from tracejit.primitives.views import reshaped
from tracejit.scipy.special.log_sum_exp import logsumexp
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.types import Shape

_NAME = "dot_product_attention"
_FILL_FRACTION = 0.7
"""Masked scores are minus this fraction of the largest float, so a difference of scores stays finite."""


def repeated_heads(name: str, role: str, x: Array, heads: int) -> Array:
    """Keys or values of shape (..., heads, S, D), with each head repeated for its group of query heads."""
    own = x.shape[-3]
    if own == heads:
        return x
    if not own or heads % own:
        raise located(ValueError, f"{name}: {own} {role} heads cannot be shared by {heads} query heads.")
    grouped = (*x.shape[:-2], heads // own, *x.shape[-2:])
    x = broadcast_in_dim(x, grouped, [axis for axis in range(x.ndim + 1) if axis != x.ndim - 2])
    return reshaped(x, (*grouped[:-4], heads, *grouped[-2:]))


def aligned_with_scores(name: str, role: str, given: Any, shape: Shape) -> Array:
    """A mask or a bias with as many axes as scores of this shape. It is not broadcast."""
    x = to_array(given, name, borrow=True)
    sizes = (1,) * (len(shape) - x.ndim) + x.shape
    if x.ndim > len(shape) or any(size not in (1, whole) for size, whole in zip(sizes, shape)):
        raise located(
            ValueError, f"{name}: {role} of shape {x.shape} does not broadcast to the scores {shape}."
        )
    return reshaped(x, sizes)


def with_scale(operands: list[Array], scale: Any) -> tuple[list[Array], float]:
    """The queries, keys and values, and the scale as a Python float.

    A scale that is an Array is multiplied into the queries, in float32 or wider.
    """
    if isinstance(scale, Array):
        q, k, v = map(widened, operands)
        return [q * cast_like(scale, q), k, v], 1.0
    return operands, max(operands[0].shape[-1], 1) ** -0.5 if scale is None else float(scale)


def as_bias(bias: Array, q: Array) -> Array:
    """A bias in a dtype that `attend` takes beside these queries. It is never rounded to half precision."""
    if q.dtype not in dtypes.HALF:
        return cast_like(bias, q)
    return bias if bias.dtype == q.dtype else cast(bias, dtypes.FLOAT32)


def plain_scores(
    q: Array, k: Array, scale: float, bias: Array | None, mask: Array | None, causal: int | None, fill: float
) -> Array:
    """The scores as an array, for callers that need them. `attend` itself does not store them."""
    scores = widened(q) @ widened(k).mT * scale
    scores = scores if bias is None else scores + widened(bias)
    scores = scores if mask is None else where(mask, scores, fill)
    if causal is None:
        return scores
    return where(positions(k.shape[-2]) <= positions(q.shape[-2])[:, None] + causal, scores, fill)


def _length_mask(role: str, lengths: Any, batch: int, size: int) -> Array:
    """Whether each position of each sequence lies before its length, in the shape (batch, 1, size)."""
    ends = index_operand(_NAME, lengths)
    if ends.shape != (batch,):
        raise located(ValueError, f"{_NAME}: expected {role} of shape ({batch},), but got {ends.shape}.")
    return positions(size) < ends[:, None, None]


def _window(size: Any, queries: int, keys: int) -> Array:
    sides = static_ints(_NAME, size, "local_window_size")
    if len(sides) not in (1, 2):
        raise located(
            ValueError, f"{_NAME}: expected one or two numbers as local_window_size, but got {size}."
        )
    ahead = positions(keys) - positions(queries)[None, None, :, None]
    return (ahead >= -sides[0]) & (ahead <= sides[-1])


def _heads_first(query: Any, key: Any, value: Any) -> tuple[list[Array], Array]:
    """The operands in the shape (batch, heads, positions, features), and the queries as they were given."""
    given = promoted_for_matmul(_NAME, query, key, value, floating=True, borrow=True)
    require_dtype(_NAME, given[0].type, dtypes.FLOATING)
    if all(x.ndim in (3, 4) for x in given):
        q, k, v = [(x if x.ndim == 4 else x[None]).swapaxes(1, 2) for x in given]
        if k.shape[:3] == v.shape[:3] and (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3]):
            shared = [repeated_heads(_NAME, "key", x, q.shape[1]) for x in (k, v)]
            return [q, *shared], given[0]
    raise located(
        ValueError,
        f"{_NAME}: expected query of shape (B, T, N, H) with key and value of shape (B, S, K, H), or those "
        f"without B, but got {', '.join(str(x.shape) for x in given)}.",
    )


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """`softmax(query @ key.T * scale + bias) @ value` for each head. `scale` defaults to `H ** -0.5`.

    `query` is (B, T, N, H), and `key` and `value` are (B, S, K, H), where K divides N; B may be left out.
    `bias` and `mask` broadcast to (B, N, T, S). A query sees the keys that `mask`, `is_causal`, the lengths
    and the window (left, right) all allow. One that sees none averages all values, and one past its
    sequence's length gives zeros. `return_residual` adds the scores' `logsumexp`, of shape (B, T, N),
    with no derivative. `implementation` changes nothing.
    """
    require_choice(_NAME, "implementation", implementation, (None, "xla", "cudnn"))
    (q, k, v), model = _heads_first(query, key, value)
    (q, k, v), scale = with_scale([q, k, v], scale)
    batch, _, queries, keys = shape = (*q.shape[:3], k.shape[2])
    offsets = None if bias is None else as_bias(aligned_with_scores(_NAME, "bias", bias, shape), q)
    masks = [] if mask is None else [aligned_with_scores(_NAME, "mask", mask, shape)]
    if masks and masks[0].dtype != dtypes.BOOL:
        raise located(
            TypeError, f"{_NAME}: expected bools as mask, but got {masks[0].dtype}. Pass it as bias."
        )
    if local_window_size is not None:
        masks.append(_window(local_window_size, queries, keys))
    if key_value_seq_lengths is not None:
        masks.append(_length_mask("key_value_seq_lengths", key_value_seq_lengths, batch, keys)[:, None])
    visible = masks[0] if masks else None
    for other in masks[1:]:
        visible = other & visible
    # A finite fill leaves a query that sees nothing with equal weights, and not with NaN.
    lowest = -_FILL_FRACTION * float(np.finfo(dtypes.FLOAT32 if q.dtype in dtypes.HALF else q.dtype).max)
    fill, causal = lowest if masks else -math.inf, 0 if is_causal else None
    options = precision_options(_NAME, None, q)
    results = [attend(q, k, v, scale=scale, bias=offsets, mask=visible, causal=causal, fill=fill, **options)]
    if return_residual:
        results.append(
            logsumexp(stop_gradient(plain_scores(q, k, scale, offsets, visible, causal, fill)), -1)
        )
    if query_seq_lengths is not None:
        live = _length_mask("query_seq_lengths", query_seq_lengths, batch, queries)
        results = [where(live[..., None], results[0], 0), *[where(live, x, lowest) for x in results[1:]]]
    results = [cast(x.swapaxes(1, 2), model.dtype, model.weakness) for x in results]
    results = [x[0] if model.ndim == 3 else x for x in results]
    return tuple(results) if return_residual else results[0]
