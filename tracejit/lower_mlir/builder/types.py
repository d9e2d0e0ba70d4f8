"""MLIR's types for dtypes and vectors.

A vector may have any width, as a loop's tail does. It is padded to the next power of two, because
LLVM breaks any other vector into scalars wherever it crosses a basic block. The padding lanes hold
junk, and never reach memory or a reduction.
"""

import functools

import numpy as np

from tracejit.kernels.ir.expression import BOOL

POINTER = "!llvm.ptr"
BYTE, INT32 = np.dtype(np.uint8), np.dtype(np.int32)
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


def padded(width: int) -> int:
    return width and 1 << (width - 1).bit_length()


@functools.cache
def type_name(dtype: np.dtype, width: int = 0) -> str:
    """Half precision is held as i16: for f16 and bf16, LLVM calls helpers that a JIT cannot resolve."""
    scalar = "i1" if dtype == BOOL else f"{'f' if dtype in FLOATS else 'i'}{8 * dtype.itemsize}"
    return f"vector<{padded(width)}x{scalar}>" if width else scalar


@functools.cache
def pointer_type(width: int) -> str:
    return f"vector<{padded(width)}x{POINTER}>" if width else POINTER


@functools.cache
def in_memory(dtype: np.dtype) -> np.dtype:
    """A bool takes a byte: a stored vector of i1 would be packed into bits."""
    return BYTE if dtype == BOOL else dtype
