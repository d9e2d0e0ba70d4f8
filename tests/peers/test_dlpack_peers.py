"""DLPack with PyTorch and JAX, whose capsules NumPy did not make."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tracejit.numpy as tnp

DTYPES = ["bool", "int32", "bfloat16", "float32", "complex64"]


def address(x):
    return np.asarray(x).ctypes.data


@pytest.mark.parametrize("dtype", DTYPES)
def test_pytorch_shares_memory_every_way(dtype):
    theirs = torch.arange(6).to(getattr(torch, dtype)).reshape(2, 3)[1:]
    ours = tnp.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    assert (ours.dtype.name, ours.tolist()) == (dtype, theirs.tolist()) and torch.equal(back, theirs)
    assert address(ours) == theirs.data_ptr() == back.data_ptr()


@pytest.mark.parametrize("dtype", DTYPES)
def test_jax_shares_memory_every_way(dtype):
    theirs = jnp.arange(6).astype(dtype)
    ours = tnp.from_dlpack(theirs)
    back = jnp.from_dlpack(ours)
    assert ours.dtype == back.dtype == theirs.dtype and ours.tolist() == back.tolist() == theirs.tolist()
    assert address(ours) == theirs.unsafe_buffer_pointer() == back.unsafe_buffer_pointer()


def test_a_reversed_view_is_safe_for_pytorch():
    assert torch.from_dlpack(tnp.arange(3)[::-1]).tolist() == [2, 1, 0]


def test_a_dtype_that_we_lack_is_refused():
    with pytest.raises(BufferError, match="from_dlpack"):
        tnp.from_dlpack(torch.zeros(2, dtype=torch.float8_e4m3fn))
