"""The cases of windows, convolution and attention, with their oracles, which use no tracejit."""

import functools
import math

import numpy as np

from tests.primitives import oracles
from tests.primitives.cases import case
from tests.primitives.rows import BOOL, FLOAT32, FLOAT64, FLOATS, Case, Operand, between, eighths, index
from tracejit.primitives import views
from tracejit.primitives.fused import attention as declared
from tracejit.primitives.fused.convolution import convolution as convolve
from tracejit.primitives.windows import windows as slide
from tracejit.trace.tracing.tracer import full


def _taps(length, size, stride, dilation):
    """[windows, size]: the place of each element of each window."""
    return np.arange(0, length - (size - 1) * dilation, stride)[:, None] + np.arange(size) * dilation


def windows(shape, dtype):
    for axis, *steps in [(0, 2, 1, 1), (len(shape) - 1, 3, 2, 1), (len(shape) - 1, 2, 1, 2)] if shape else []:

        def expected(x, axis=axis, steps=steps):
            return np.moveaxis(x.take(_taps(x.shape[axis], *steps), axis), axis + 1, -1)

        params = dict(zip(("size", "stride", "dilation"), steps))
        yield case(slide, expected, [Operand(shape, dtype)], axis=axis, **params)


def _correlated(x, w, strides, padding, input_dilation, kernel_dilation):
    spread = [(max(low, 0), max(high, 0), gap - 1) for (low, high), gap in zip(padding, input_dilation)]
    x = oracles.padded(x, [(0, 0, 0)] * 3 + spread)
    x = x[..., *(slice(max(-low, 0), min(high, 0) or None) for low, high in padding)]
    taps = list(map(_taps, x.shape[3:], w.shape[3:], strides, kernel_dilation))
    total = np.zeros((*x.shape[:2], w.shape[1], *map(len, taps)), x.dtype)
    for tap in np.ndindex(w.shape[3:]):
        met = x[..., *np.ix_(*[places[:, n] for places, n in zip(taps, tap)])]
        total += np.einsum("gnc...,gfc->gnf...", met, w[..., *tap])
    return total


def convolution(shape, dtype):
    """The filters are finite, since a lowering may leave out their products with padding."""
    spatial, draw = shape[-2:], eighths if dtype in FLOATS else lambda rng, shape: rng.integers(-9, 9, shape)
    layouts = [
        ((1, 5, 2, 3, 3), (2, 3), ((1, 1), (2, 0)), (1, 1), (1, 1)),
        ((2, 1, 1, 2, 3), (1, 1), ((1, 1), (3, -1)), (1, 2), (2, 1)),
    ]
    for (groups, filters, channels, *kernel), *steps in layouts:
        kernel, *steps = (tuple(pair[2 - len(spatial) :]) for pair in (kernel, *steps))
        params = dict(zip(("strides", "padding", "input_dilation", "kernel_dilation"), steps))
        operands = [
            Operand((groups, math.prod(shape[:-2]), channels, *spatial), dtype, eighths),
            index((groups, filters, channels, *kernel), draw, dtype),
        ]
        yield case(convolve, oracles.rounded(functools.partial(_correlated, **params)), operands, **params)


def _plain_attention(q, k, v, bias, mask, scale, causal, fill):
    """The result, its tangent along (dq, dk, dv), and the three cotangents, from the softmax's Jacobian."""
    scores = np.einsum("...id,...jd->...ij", q, k) * scale + bias
    visible = mask & np.tri(*scores.shape[-2:], scores.shape[-1] if causal is None else causal, bool)
    scores = np.where(visible, scores, fill)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(-1, keepdims=True)

    def jacobian(x):
        return weights * x - weights * (weights * x).sum(-1, keepdims=True)

    def tangent(dq, dk, dv):
        change = np.einsum("...id,...jd->...ij", dq, k) + np.einsum("...id,...jd->...ij", q, dk)
        return jacobian(np.where(visible, change * scale, 0)) @ v + weights @ dv

    def cotangents(given):
        change = np.where(visible, jacobian(np.einsum("...ie,...je->...ij", given, v)) * scale, 0)
        return [change @ k, change.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ given]

    return weights @ v, tangent, cotangents


def attention(primitive):
    """Batching tries each subset of operands, so values, tangents and cotangents are made from q and k."""

    def apply(q, k, third, **params):
        ones, flip = (1,) * q.ndim, functools.partial(views.reverse, axes=(q.ndim - 1,))
        if params["causal"] is None:
            given = q, k, flip(k), third, full(True, ones, BOOL)
        else:
            given = q, k, flip(k), full(0, ones, FLOAT64 if q.dtype == FLOAT64 else FLOAT32), third
        results = declared.attention(*given, **params)
        if primitive is declared.attention_tangent:
            return primitive(*given, *results, flip(q), flip(k), k, **params)
        return (
            results[0] if primitive is declared.attention else primitive(*given, *results, flip(q), **params)
        )

    def expected(q, k, third, **params):
        dtype, q, k = q.dtype, q.astype(FLOAT64), k.astype(FLOAT64)
        bias, mask = (third, True) if params["causal"] is None else (0, third)
        result, tangent, cotangents = _plain_attention(q, k, k[..., ::-1], bias, mask, **params)
        if primitive is declared.attention_tangent:
            result = tangent(q[..., ::-1], k[..., ::-1], k)
        results = cotangents(q[..., ::-1]) if primitive is declared.attention_backward else [result]
        return [x.astype(dtype) for x in results]

    def cases(shape, dtype):
        """`shape` is that of the scores. Special values enter through the bias."""
        if not shape or dtype not in FLOATS:
            return
        *batch, queries, keys = shape = shape if len(shape) > 1 else (3, *shape)
        q, k = (index((*batch, length, 3), between(-1, 1), dtype) for length in (queries, keys))
        kinds = [(Operand((*batch, 1, keys), BOOL), 1, -2.0), (Operand(shape, dtype), None, -np.inf)]
        # The derivatives are slow to compile, so they take the two kinds in turn.
        for third, causal, fill in kinds if primitive is declared.attention else [kinds[queries % 2]]:
            params = {"scale": 0.75, "causal": causal, "fill": fill}
            functions = (functools.partial(function, **params) for function in (apply, expected))
            yield Case(*functions, [q, k, third], str(params))

    return cases
