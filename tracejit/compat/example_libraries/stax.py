"""`jax.example_libraries.stax`: the functions of `nn` and `lax` as layers.

A layer is a pair: `init(key, input shape)` gives (output shape, parameters), and `apply(parameters, inputs)`
computes. The batch size in a shape may be -1.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, eval_shape, lax, random
from tracejit.compat.narrowing import narrowed_operand
from tracejit.nn import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    selu,
    sigmoid,
    softmax,
    softplus,
    standardize,
)
from tracejit.nn.initializers import glorot_normal, normal, ones, zeros
from tracejit.trace.errors import located

__all__ = [
    "AvgPool", "BatchNorm", "Conv", "Conv1DTranspose", "ConvTranspose", "Dense", "Dropout", "Elu", "Exp",
    "FanInConcat", "FanInSum", "FanOut", "Flatten", "Gelu", "GeneralConv", "GeneralConvTranspose", "Identity",
    "LeakyRelu", "LogSoftmax", "MaxPool", "Relu", "Selu", "Sigmoid", "Softmax", "Softplus", "SumPool", "Tanh",
    "elementwise", "elu", "gelu", "glorot", "glorot_normal", "leaky_relu", "log_softmax", "logsoftmax",
    "normal", "ones", "parallel", "randn", "relu", "selu", "serial", "shape_dependent", "sigmoid", "softmax",
    "softplus", "standardize", "zeros",
]  # fmt: skip

Function = Callable[..., Any]
Layer = tuple[Function, Function]

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax


def _layer(init: Function, compute: Function) -> Layer:
    return init, lambda params, inputs, **kwargs: compute(params, narrowed_operand(inputs))


def _stateless(shape: Function, compute: Function) -> Layer:
    return _layer(lambda rng, input_shape: (shape(input_shape), ()), lambda params, x: compute(x))


def _result_shape(compute: Function, shape: Sequence[int], batch_axis: int) -> tuple[int, ...]:
    one = [1 if axis == batch_axis else size for axis, size in enumerate(shape)]
    return tuple(eval_shape(compute, ShapeDtypeStruct(tuple(one), np.float32)).shape)


def _with_size(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def Dense(out_dim: int, W_init: Function = glorot_normal(), b_init: Function = normal()) -> Layer:  # noqa: B008
    """`inputs @ W + b`."""

    def init(rng: Any, input_shape: Sequence[int]) -> Any:
        first, second = random.split(rng)
        params = W_init(first, (input_shape[-1], out_dim)), b_init(second, (out_dim,))
        return (*input_shape[:-1], out_dim), params

    return _layer(init, lambda params, x: tnp.dot(x, params[0]) + params[1])


def _convolution(
    convolve: Function,
    dimension_numbers: tuple[str, str, str],
    out_chan: int,
    filter_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    W_init: Function | None = None,
    b_init: Function = normal(1e-6),  # noqa: B008
) -> Layer:
    inputs, kernel, outputs = dimension_numbers
    steps = strides or (1,) * len(filter_shape)
    weights = W_init or glorot_normal(kernel.index("I"), kernel.index("O"))
    linear = lambda x, W: convolve(x, W, steps, padding, dimension_numbers=dimension_numbers)

    def init(rng: Any, input_shape: Sequence[int]) -> Any:
        channels, window = {"I": input_shape[inputs.index("C")], "O": out_chan}, iter(filter_shape)
        first, second = random.split(rng)
        W = weights(first, tuple(channels[axis] if axis in channels else next(window) for axis in kernel))
        b = b_init(second, tuple(out_chan if axis == "C" else 1 for axis in outputs))
        shape = _result_shape(lambda x: linear(x.astype(W.dtype), W), input_shape, inputs.index("N"))
        return _with_size(shape, outputs.index("N"), input_shape[inputs.index("N")]), (W, b)

    return _layer(init, lambda params, x: linear(x, params[0]) + params[1])


GeneralConv = functools.partial(_convolution, lax.conv_general_dilated)
GeneralConvTranspose = functools.partial(_convolution, lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: int | Sequence[int] = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Function = zeros,
    gamma_init: Function = ones,
) -> Layer:
    """Standardizes over these axes, by the statistics of the inputs themselves."""
    axes = tuple(np.atleast_1d(axis).tolist())

    def init(rng: Any, input_shape: Sequence[int]) -> Any:
        shape = tuple(size for n, size in enumerate(input_shape) if n not in axes)
        first, second = random.split(rng)
        return input_shape, (
            beta_init(first, shape) if center else (),
            gamma_init(second, shape) if scale else (),
        )

    def compute(params: Any, x: Any) -> Any:
        y = standardize(x, axes, epsilon=epsilon)
        y = tnp.expand_dims(params[1], axes) * y if scale else y
        return y + tnp.expand_dims(params[0], axes) if center else y

    return _layer(init, compute)


def elementwise(fun: Function, **fun_kwargs: Any) -> Layer:
    """A function that keeps the shape of its inputs, as a layer."""
    return _stateless(lambda shape: shape, functools.partial(fun, **fun_kwargs))


Elu = elementwise(elu)
Exp = elementwise(tnp.exp)
Gelu = elementwise(gelu)
Identity = elementwise(lambda x: x)
LeakyRelu = elementwise(leaky_relu)
LogSoftmax = elementwise(log_softmax, axis=-1)
Relu = elementwise(relu)
Selu = elementwise(selu)
Sigmoid = elementwise(sigmoid)
Softmax = elementwise(softmax, axis=-1)
Softplus = elementwise(softplus)
Tanh = elementwise(tnp.tanh)


def _pooling(
    reduce: Function,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: Any = "VALID",
    spec: str | None = None,
) -> Layer:
    layout = spec or f"N{'.' * len(window_shape)}C"

    def spread(sizes: Sequence[int]) -> tuple[int, ...]:
        given = iter(sizes)
        return tuple(1 if axis in "NC" else next(given) for axis in layout)

    window, steps, batch = spread(window_shape), spread(strides or [1] * len(window_shape)), layout.index("N")
    compute = lambda x: reduce(x, window, steps, padding)
    return _stateless(
        lambda shape: _with_size(_result_shape(compute, shape, batch), batch, shape[batch]), compute
    )


def _window_sum(x: Any, *window: Any) -> Any:
    return lax.reduce_window(x, 0.0, lax.add, *window)


MaxPool = functools.partial(_pooling, lambda x, *window: lax.reduce_window(x, -math.inf, lax.max, *window))
SumPool = functools.partial(_pooling, _window_sum)
AvgPool = functools.partial(
    _pooling, lambda x, *window: _window_sum(x, *window) / _window_sum(tnp.ones_like(x), *window)
)

Flatten = _stateless(lambda shape: (shape[0], math.prod(shape[1:])), lambda x: tnp.reshape(x, (len(x), -1)))
FanInSum = _stateless(lambda shapes: shapes[0], sum)


def FanOut(num: int) -> Layer:
    """A list of `num` times its inputs."""
    return _stateless(lambda shape: [shape] * num, lambda x: [x] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Joins a sequence of inputs."""

    def shape(shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
        return _with_size(shapes[0], axis % len(shapes[0]), sum(each[axis] for each in shapes))

    return _stateless(shape, lambda xs: tnp.concatenate(list(map(narrowed_operand, xs)), axis))


def Dropout(rate: Any, mode: str = "train") -> Layer:
    """Keeps each input with the probability `rate`, and divides it by that. `apply` needs `rng=`."""

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        if rng is None:
            raise located(ValueError, "Dropout: it needs a PRNG key. Call apply(params, inputs, rng=key).")
        x = narrowed_operand(inputs)
        return tnp.where(random.bernoulli(rng, rate, x.shape), x / rate, 0) if mode == "train" else x

    return Identity[0], apply


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """The layers, one after another."""

    def init(rng: Any, input_shape: Any) -> Any:
        params = []
        for init_layer, _ in layers:
            rng, key = random.split(rng)
            input_shape, own = init_layer(key, input_shape)
            params.append(own)
        return input_shape, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        for (_, apply_layer), own, key in zip(layers, params, _keys(rng, len(layers))):
            inputs = apply_layer(own, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Each layer on its own item of a sequence of inputs."""

    def init(rng: Any, input_shape: Any) -> Any:
        made = [
            layer[0](key, shape) for layer, key, shape in zip(layers, _keys(rng, len(layers)), input_shape)
        ]
        return tuple(shape for shape, _ in made), tuple(params for _, params in made)

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        parts = zip(layers, params, inputs, _keys(rng, len(layers)))
        return [layer[1](own, x, rng=key, **kwargs) for layer, own, x, key in parts]

    return init, apply


def shape_dependent(make_layer: Callable[[Any], Layer]) -> Layer:
    """The layer that `make_layer` gives for the shape of the inputs."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
