"""PyTorch's tensors through `asarray`."""

import numpy as np
import pytest
import torch

import tracejit.numpy as tnp
from tracejit import jit


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "int32", "bool", "complex64"])
def test_a_tensor_is_copied_with_its_dtype(dtype):
    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    x, both, expected = tnp.asarray(tensor), tnp.asarray([tensor, tensor]), tensor.tolist()
    tensor.zero_()
    assert (x.dtype.name, x.tolist()) == (dtype, expected)
    assert (both.dtype.name, both.tolist()) == (dtype, [expected] * 2)


def test_scalars_and_refusals():
    np.testing.assert_array_equal(tnp.asarray([torch.tensor(1.5), 2]), [1.5, 2])
    with pytest.raises(RuntimeError, match="detach"):
        tnp.asarray(torch.ones(2, requires_grad=True))
    with pytest.raises(TypeError, match=r"the argument x is a Tensor.*asarray"):
        jit(lambda x: x)(torch.ones(2))
