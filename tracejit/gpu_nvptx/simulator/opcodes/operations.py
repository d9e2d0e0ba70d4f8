"""The description of an instruction that only computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, U16, U32


class Computation(NamedTuple):
    """A function of arrays. It also runs on inactive threads' garbage, so it must accept any bits."""

    function: Callable[..., Any]
    results: tuple[np.dtype, ...]
    """With several, the function returns a tuple."""
    operands: tuple[np.dtype, ...]
    capability: int = 0


OpcodePattern = tuple[str, Callable[..., Computation]]
"""A pattern for whole opcodes, and what makes the Computation from the pattern's groups."""


def closed(function: Callable[..., Any], dtype: np.dtype, arity: int, capability: int = 0) -> Computation:
    """A Computation whose operands and result have one type."""
    return Computation(function, (dtype,), (dtype,) * arity, capability)


def split_pair(pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The low and high 16 bits."""
    return pair.astype(U16), (pair >> 16).astype(U16)


def join_pair(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The inverse of `split_pair`."""
    return low.view(U16).astype(U32) | high.view(U16).astype(U32) << 16


def paired(single: Computation, capability: int) -> Computation:
    """A 16-bit Computation applied to both halves of 32-bit registers."""

    def function(*pairs: np.ndarray) -> Any:
        low, high = (
            single.function(*(part.view(dtype) for part, dtype in zip(parts, single.operands)))
            for parts in zip(*map(split_pair, pairs))
        )
        return (low, high) if single.results == (BOOL,) else join_pair(low, high)

    results = (BOOL, BOOL) if single.results == (BOOL,) else (U32,)
    return Computation(function, results, (U32,) * len(single.operands), max(capability, single.capability))
