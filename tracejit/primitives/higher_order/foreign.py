"""Calling LAPACK and BLAS from compiled CPU code."""

from __future__ import annotations

import ctypes

import numpy as np

from tracejit.primitives.higher_order.calls import Multiple
from tracejit.runtime.native.lapack import routine_address
from tracejit.trace.primitive import Primitive


def _foreign_reference(*operands: np.ndarray, routine: str, written: tuple[int, ...]) -> list[np.ndarray]:
    arrays = [np.array(x, order="C") for x in operands]
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(routine_address(routine))
    function(*[x.ctypes.data for x in arrays])
    return [arrays[position] for position in written]


foreign_call: Multiple = Primitive(
    "foreign_call",
    lambda *types, routine, written: [types[n] for n in written],
    _foreign_reference,
    multiple=True,
)
"""foreign_call(*operands, routine, written) passes each operand by address, as Fortran expects.

It returns the new values of those at the positions in `written`, and must change no others.
It is for lowerings, so it is never differentiated or batched.
"""
