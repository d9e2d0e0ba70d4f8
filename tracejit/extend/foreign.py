"""Calling a C function from compiled code, with no Python between."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit.api.arguments import is_array_like
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.numpy.operands import conform, kind_of
from tracejit.primitives.higher_order import control, foreign
from tracejit.primitives.higher_order.calls import Multiple
from tracejit.primitives.views import batch_size
from tracejit.runtime.native.c_functions import CFunction, Parameter, Unsupported, c_function
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located
from tracejit.trace.lists import merge_lists, partition_list, split_list
from tracejit.trace.observation import tell
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType


@dataclasses.dataclass(frozen=True)
class InOut:
    """Marks an argument of `foreign_call` that the function changes. It gets a copy, which is a result."""

    value: Any


def _lowering(platform: str, *operands: Array, routine: CFunction, written: tuple[int, ...]) -> list[Array]:
    if platform != "cpu":
        problem = "a C function runs only on the CPU, but this code is for a GPU"
        raise located(NotImplementedError, f"foreign_call({routine}): {problem}. Use pure_callback there.")
    return foreign.foreign_call(*operands, routine=routine, written=written)


def _no_derivative(*args: Any, routine: CFunction, **params: Any) -> NoReturn:
    raise located(
        TypeError,
        f"foreign_call({routine}): a C function cannot be differentiated. Give it a derivative with "
        "custom_jvp or custom_vjp, or pass its arguments through lax.stop_gradient.",
    )


def _for_each_element(operands: Sequence[Array], mapped: Sequence[bool], **params: Any) -> list[Array]:
    rows, consts = partition_list(operands, mapped)

    def step(*args: Array) -> list[Array]:
        shared, own = split_list(args, len(consts))
        return c_call(*merge_lists(mapped, own, shared), **params)

    body = stage(step, [*(x.type for x in consts), *(x.type.with_shape(x.shape[1:]) for x in rows)])
    length = batch_size(operands, mapped)
    return control.scan(
        *consts, *rows, body=body, consts=len(consts), carries=0, length=length, reverse=False
    )


c_call: Multiple = dataclasses.replace(
    foreign.foreign_call, name="c_call", jvp=_no_derivative, batch=_for_each_element, lowering=_lowering
)
"""`foreign_call` of a CFunction, as the transforms see it."""


def _operand(name: str, given: Any, parameter: Parameter) -> Array:
    """An argument in exactly the parameter's type. Only a scalar that is passed by value is widened."""
    value, wanted = given.value if isinstance(given, InOut) else given, parameter.dtype

    def refuse(problem: str) -> NoReturn:
        raise located(TypeError, f"{name} is declared as {parameter}, but {problem}.")

    if isinstance(given, InOut | ShapeDtypeStruct) and not parameter.is_pointer:
        refuse("a result must be passed by pointer")
    if isinstance(given, ShapeDtypeStruct):
        value = zeros(ArrayType(tuple(given.shape), dtypes.canonical(given.dtype, name)))
    if not is_array_like(value):
        refuse(f"got a {type(value).__name__}. Pass an array, a number, a ShapeDtypeStruct or an InOut")
    dtype, is_weak = kind_of(name, value)
    if not parameter.is_pointer and (shape := getattr(value, "shape", ())):
        refuse(f"got an array of shape {shape}. To call the function for each element, use vmap")
    if wanted is None:
        if is_weak and not isinstance(value, np.ndarray | np.generic) and not getattr(value, "shape", ()):
            refuse("got a Python number, whose dtype is open. Give it one, as in np.int32(n)")
        return to_array(value, name)
    if is_weak:
        fits = dtypes.kind(dtype) <= dtypes.kind(wanted)
    else:
        fits = dtype == wanted or (not parameter.is_pointer and np.can_cast(dtype, wanted))
    if not fits:
        refuse(f"got {dtypes.name(dtype)}. Convert it with astype")
    return conform(name, value, (wanted, False))


def foreign_call(function: Any, *args: Any) -> Any:
    """Call a C function: a ctypes or cffi function pointer, or a Numba `cfunc`.

    There is an argument for each parameter that the function declares, and each is checked against it.
    A number is passed by value. An array is passed by the address of its elements, in C's order, and must
    not be changed. A `ShapeDtypeStruct` stands for an array of zeros that the function fills, and
    `InOut(x)` for a copy of `x` that it changes. The results are what the function returns, if anything,
    and then those arrays: a tuple, unless there is just one.

    The function must be pure, since calls may be dropped, merged, moved or repeated. It runs on the calling
    thread, without the GIL, and under `vmap` once for each element. It has no derivative, runs only on the
    CPU, and cannot be exported.
    """
    tell("depend_on_identity", function)
    try:
        routine = c_function(function)
    except Unsupported as error:
        raise located(TypeError, f"foreign_call: cannot call this function: {error}.") from None
    name = f"foreign_call({routine})"
    if len(args) != len(routine.parameters):
        problem = f"expected {len(routine.parameters)} arguments for {routine.signature}, but got {len(args)}"
        raise located(TypeError, f"{name}: {problem}.")
    pairs = enumerate(zip(args, routine.parameters))
    operands = [_operand(f"{name}: argument {n}", x, parameter) for n, (x, parameter) in pairs]
    written = [n for n, x in enumerate(args) if isinstance(x, InOut | ShapeDtypeStruct)]
    if routine.returns is not None:
        written.insert(0, len(operands))
        operands.append(zeros(ArrayType((), routine.returns)))
    if not written:
        problem = "it returns nothing, so the call would have no result"
        raise located(TypeError, f"{name}: {problem}. Mark what it writes with ShapeDtypeStruct or InOut.")
    results = c_call(*operands, routine=routine, written=tuple(written))
    return results[0] if len(results) == 1 else tuple(results)
