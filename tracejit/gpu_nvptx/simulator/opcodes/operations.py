"""The description of an instruction that only computes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tracejit.gpu_nvptx.simulator.machine.dtypes import BOOL, U16, U32


class Operation(NamedTuple):
    """A function of arrays. It also runs on inactive threads' garbage, so it must accept any bits."""

    function: Callable[..., Any]
    results: tuple[np.dtype, ...]
    """With several, the function returns a tuple."""
    operands: tuple[np.dtype, ...]
    capability: int = 0


Rule = tuple[str, Callable[..., Operation]]
"""A pattern for whole opcodes, and what makes the Operation from the pattern's groups."""


def closed(function: Callable[..., Any], dtype: np.dtype, arity: int, capability: int = 0) -> Operation:
    """An Operation whose operands and result have one type."""
    return Operation(function, (dtype,), (dtype,) * arity, capability)


def halves(pair: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The low and high 16 bits."""
    return pair.astype(U16), (pair >> 16).astype(U16)


def join_halves(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The inverse of `halves`."""
    return low.view(U16).astype(U32) | high.view(U16).astype(U32) << 16


def paired(single: Operation, capability: int) -> Operation:
    """A 16-bit Operation applied to both halves of 32-bit registers."""

    def function(*pairs: np.ndarray) -> Any:
        low, high = (
            single.function(*(part.view(dtype) for part, dtype in zip(parts, single.operands)))
            for parts in zip(*map(halves, pairs))
        )
        return (low, high) if single.results == (BOOL,) else join_halves(low, high)

    results = (BOOL, BOOL) if single.results == (BOOL,) else (U32,)
    return Operation(function, results, (U32,) * len(single.operands), max(capability, single.capability))
