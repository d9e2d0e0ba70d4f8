"""Calling LAPACK, BLAS and users' C functions from compiled CPU code."""

from __future__ import annotations

import ctypes

import numpy as np

from tracejit.primitives.higher_order.calls import Multiple
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.native.lapack import routine_address
from tracejit.trace.primitive import Primitive


def _foreign_reference(
    *operands: np.ndarray, routine: str | CFunction, written: tuple[int, ...]
) -> list[np.ndarray]:
    arrays = [np.array(x, order="C") for x in operands]
    if isinstance(routine, str):
        function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(routine_address(routine))
        function(*[x.ctypes.data for x in arrays])
    elif routine.returns is None:
        routine(*arrays)
    else:
        arrays[-1][...] = routine(*arrays[:-1])
    return [arrays[position] for position in written]


foreign_call: Multiple = Primitive(
    "foreign_call",
    lambda *types, routine, written: [types[n] for n in written],
    _foreign_reference,
    multiple=True,
)
"""foreign_call(*operands, routine, written) calls machine code that was compiled elsewhere.

A routine of LAPACK or BLAS is named by a string, and takes each operand by address, as Fortran expects. A
CFunction takes them as its parameters say, and what it returns is written to one more operand.
The results are the new values of the operands at the positions in `written`, and no others may change.
It is for lowerings, so it is never differentiated or batched.
"""
