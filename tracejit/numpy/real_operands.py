"""Operands of functions that are computed for real numbers only, and must not drop an imaginary part."""

from __future__ import annotations

from typing import Any

from tracejit.numpy.operands import as_float, kind_of
from tracejit.trace.array import Array
from tracejit.trace.dtypes import COMPLEX
from tracejit.trace.errors import located


def refuse_complex(name: str, *operands: Any) -> None:
    for x in operands:
        dtype = kind_of(name, x)[0]
        if dtype in COMPLEX:
            raise located(TypeError, f"{name}: expected real numbers, but got {dtype}. Take .real first.")


def as_real(name: str, x: Any, borrow: bool = False) -> Array:
    """`as_float`, for an operand that may not be complex."""
    refuse_complex(name, x)
    return as_float(name, x, borrow)
