"""The activations that overwrite their input in PyTorch. Arrays are immutable, so use the result."""

from __future__ import annotations

from typing import Any

from tracejit.nn.functional import activations
from tracejit.numpy.operands import ArrayLike
from tracejit.trace.array import Array


def relu_(input: ArrayLike) -> Array:
    """`relu`. It leaves `input` unchanged."""
    return activations.relu(input)


def selu_(input: ArrayLike) -> Array:
    """`selu`. It leaves `input` unchanged."""
    return activations.selu(input)


def elu_(input: ArrayLike, alpha: float = 1.0) -> Array:
    """`elu`. It leaves `input` unchanged."""
    return activations.elu(input, alpha)


def celu_(input: ArrayLike, alpha: float = 1.0) -> Array:
    """`celu`. It leaves `input` unchanged."""
    return activations.celu(input, alpha)


def leaky_relu_(input: ArrayLike, negative_slope: float = 0.01) -> Array:
    """`leaky_relu`. It leaves `input` unchanged."""
    return activations.leaky_relu(input, negative_slope)


def hardtanh_(input: ArrayLike, min_val: float = -1.0, max_val: float = 1.0) -> Array:
    """`hardtanh`. It leaves `input` unchanged."""
    return activations.hardtanh(input, min_val, max_val)


def threshold_(input: ArrayLike, threshold: float, value: float) -> Array:
    """`threshold`. It leaves `input` unchanged."""
    return activations.threshold(input, threshold, value)


def rrelu_(
    input: ArrayLike, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, *, key: Any = None
) -> Array:
    """`rrelu`. It leaves `input` unchanged."""
    return activations.rrelu(input, lower, upper, training, key=key)
