"""The functions that neural networks are made of."""

from typing import Any as _Any

from tracejit.nn import initializers
from tracejit.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    one_hot,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
)
from tracejit.nn.attention import dot_product_attention
from tracejit.nn.normalization import standardize
from tracejit.nn.scaled import scaled_dot_general, scaled_matmul
from tracejit.numpy.elementwise.elementary import tanh
from tracejit.scipy.special.log_sum_exp import log_softmax, logmeanexp, logsumexp, softmax
from tracejit.trace.boundary import publish as _publish

swish, hard_swish = silu, hard_silu

__all__ = [
    "celu",
    "dot_product_attention",
    "elu",
    "functional",
    "gelu",
    "glu",
    "hard_sigmoid",
    "hard_silu",
    "hard_swish",
    "hard_tanh",
    "identity",
    "initializers",
    "leaky_relu",
    "log1mexp",
    "log_sigmoid",
    "log_softmax",
    "logmeanexp",
    "logsumexp",
    "mish",
    "one_hot",
    "relu",
    "relu6",
    "scaled_dot_general",
    "scaled_matmul",
    "selu",
    "sigmoid",
    "silu",
    "soft_sign",
    "softmax",
    "softplus",
    "sparse_plus",
    "sparse_sigmoid",
    "squareplus",
    "standardize",
    "swish",
    "tanh",
]

_publish(globals(), is_pure=True)


def __getattr__(name: str) -> _Any:
    """`functional` is loaded on first use: its many modules would slow every start-up."""
    if name != "functional":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import tracejit.nn.functional

    return tracejit.nn.functional


def __dir__() -> list[str]:
    return list({*globals(), *__all__})
