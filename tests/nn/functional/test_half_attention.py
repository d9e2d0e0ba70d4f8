"""On the CPU, attention in half precision is that in float32, rounded once."""

import ml_dtypes
import numpy as np

import tracejit
from tracejit import nn


def test_values_and_gradients_are_rounded_once_and_the_forward_pass_is_not_repeated():
    def run(q, k, v, cotangent):
        result, pull_back = tracejit.vjp(nn.functional.scaled_dot_product_attention, q, k, v)
        return result, *pull_back(cotangent)

    def widened(*arrays):
        return [x.astype(arrays[0].dtype) for x in run(*[x.astype(np.float32) for x in arrays])]

    arrays = np.random.default_rng(0).standard_normal((4, 128, 8)).astype(ml_dtypes.bfloat16)
    for got, expected in zip(tracejit.jit(run)(*arrays), tracejit.jit(widened)(*arrays), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    assert len(tracejit.explain(run, *arrays).kernels) <= len(tracejit.explain(widened, *arrays).kernels)
