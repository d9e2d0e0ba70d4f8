"""Dropout of elements or of whole channels. The same key drops the same ones."""

from __future__ import annotations

from typing import Any

from tracejit.nn.functional.validation import (
    float_operands,
    is_zero,
    require_key,
    require_layout,
    require_probability,
)
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import ArrayLike, as_float, cast, widened
from tracejit.random.uniforms import bernoulli_trials
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors.warnings import warn

# What SELU gives for a very negative input.
_SATURATION = -1.7580993408473766


def apply_dropout(
    name: str,
    input: Any,
    p: Any,
    training: bool,
    key: Any,
    *,
    drawn_axes: int | None = None,
    alpha: bool = False,
    keyword: str = "key",
) -> Array:
    """Dropout with one draw for each position along the first `drawn_axes` axes, by default all."""
    require_probability(name, "the dropout probability", p)
    if not training or is_zero(p):
        return to_array(input, name)
    require_key(name, "dropping", key, keyword)
    (x,), kind = float_operands(name, input)
    drawn = x.shape[:drawn_axes]
    p = p if isinstance(p, int | float) else widened(as_float(name, p))
    kept = bernoulli_trials(name, key, drawn, 1 - p, dtypes.FLOAT32).reshape(
        drawn + (1,) * (x.ndim - len(drawn))
    )
    # At p = 1 nothing is kept, and any finite scale serves.
    share = 1 - p + (p == 1)
    if not alpha:
        return cast(where(kept, x * (1 / share), 0), *kind)
    scale = (share * (1 + p * _SATURATION**2)) ** -0.5
    return cast(where(kept, x * scale - scale * p * _SATURATION, scale * (1 - p) * _SATURATION), *kind)


def _with_channels(name: str, input: Any, ranks: tuple[int, int], layout: str) -> Array:
    x = to_array(input, name)
    require_layout(name, "input", x, x.ndim >= 2, layout)
    if x.ndim not in ranks:
        warn(f"{name}: expected input of shape {layout}, but got {x.shape}. Reshape it, or use dropout.")
    return x


def dropout(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False, *, key: Any = None
) -> Array:
    """In training, set each element to 0 with probability `p`, and divide the others by `1 - p`."""
    return apply_dropout("dropout", input, p, training, key)


def dropout1d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False, *, key: Any = None
) -> Array:
    """`dropout` of whole channels of (N, C, L) or (C, L)."""
    x = to_array(input, "dropout1d")
    require_layout("dropout1d", "input", x, x.ndim in (2, 3), "(N, C, L) or (C, L)")
    return apply_dropout("dropout1d", x, p, training, key, drawn_axes=x.ndim - 1)


def dropout2d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False, *, key: Any = None
) -> Array:
    """`dropout` of whole channels of (N, C, H, W). As in PyTorch, three axes are read as (N, C, L)."""
    x = _with_channels("dropout2d", input, (3, 4), "(N, C, H, W) or (N, C, L)")
    return apply_dropout("dropout2d", x, p, training, key, drawn_axes=2)


def dropout3d(
    input: ArrayLike, p: float = 0.5, training: bool = True, inplace: bool = False, *, key: Any = None
) -> Array:
    """`dropout` of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    x = _with_channels("dropout3d", input, (4, 5), "(N, C, D, H, W) or (C, D, H, W)")
    return apply_dropout("dropout3d", x, p, training, key, drawn_axes=2 if x.ndim == 5 else 1)


def alpha_dropout(
    input: ArrayLike, p: float = 0.5, training: bool = False, inplace: bool = False, *, key: Any = None
) -> Array:
    """Dropout for SELU networks, which keeps a mean of 0 and a variance of 1. It is off by default."""
    return apply_dropout("alpha_dropout", input, p, training, key, alpha=True)


def feature_alpha_dropout(
    input: ArrayLike, p: float = 0.5, training: bool = False, inplace: bool = False, *, key: Any = None
) -> Array:
    """`alpha_dropout` of whole channels of (N, C, ...)."""
    name = "feature_alpha_dropout"
    x = to_array(input, name)
    require_layout(name, "input", x, x.ndim >= 2 or not training, "(N, C, ...)")
    return apply_dropout(name, x, p, training, key, drawn_axes=2, alpha=True)
