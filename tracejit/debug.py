"""Looking at values, and checking them, inside transformed and compiled code.

These are effects: they keep program order, run once however often `grad` or `checkpoint` computes
their surroundings, and under `vmap` run only for the batch elements that reach them.
"""

from __future__ import annotations

import builtins
import dataclasses
import functools
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tracejit.api.callbacks import functions
from tracejit.api.callbacks.functions import call_for_effect
from tracejit.api.callbacks.host import Packing, pack
from tracejit.numpy.index_values import gather_rows
from tracejit.numpy.operands import ArrayLike
from tracejit.primitives.elementwise import stop_gradient
from tracejit.primitives.higher_order import callbacks
from tracejit.primitives.views import reshaped
from tracejit.runtime.storable import stored_as
from tracejit.sharding.pictures import inspect_array_sharding, visualize_array_sharding, visualize_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.trace.types import Shape
from tracejit.transforms.checkify.failures import Failure

__all__ = [
    "breakpoint",
    "callback",
    "check",
    "inspect_array_sharding",
    "print",
    "visualize_array_sharding",
    "visualize_sharding",
]


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if not isinstance(value, np.ndarray):
            return format(value, format_spec)
        if not format_spec:
            return str(value)
        formatter: Any = {"all": lambda x: format(x.item(), format_spec)}
        return np.array2string(value, formatter=formatter)


class _StrictFormatter(_Formatter):
    def check_unused_args(self, used: set[int | str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        unused = [key for key in (*range(len(args)), *kwargs) if key not in used]
        if unused:
            raise ValueError(f"no field uses the argument {unused[0]!r}")


def _require_format(name: str, text: Any, arrays: Sequence[Array], packing: Packing) -> None:
    """Find a bad format now, and not when a rare branch is first taken."""
    args, kwargs = packing.on_host([np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in arrays])
    try:
        _StrictFormatter().vformat(text, args, kwargs)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise located(
            ValueError,
            f"{name}: {text!r} does not fit its arguments ({type(error).__name__}: {error}). "
            'Give each one a field, as in "x = {}" or "x = {x}", and do not use an f-string.',
        ) from None


def require_text(name: str, text: Any) -> None:
    if not isinstance(text, str):
        problem = f"expected a format string, but got {type(text).__name__}."
        raise located(TypeError, f'{name}: {problem} Pass values after one, as in "x = {{}}", x.')


def formatted(text: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """`text.format(...)`, in which a field's format applies to each element of an array."""
    return _Formatter().vformat(text, args, kwargs)


def _show(text: str, /, *args: Any, **kwargs: Any) -> None:
    builtins.print(formatted(text, args, kwargs), flush=True)


def print(
    fmt: str, *args: Any, ordered: bool = False, skip_format_check: bool = False, **kwargs: Any
) -> None:
    """Print `fmt.format(*args, **kwargs)` when the values are computed, rather than when they are traced.

    A format such as `{:.2f}` applies to each element of an array. `ordered` changes nothing.
    """
    name = "debug.print"
    require_text(name, fmt)
    arrays, packing = pack(name, args, kwargs)
    if not skip_format_check:
        _require_format(name, fmt, arrays, packing)
    call_for_effect(name, functools.partial(_show, fmt), arrays, packing)


def callback(callback: Callable[..., Any], *args: Any, ordered: bool = False, **kwargs: Any) -> None:
    """Call a Python function with NumPy arrays in place of the arrays and numbers among the arguments.

    What it returns is ignored, and what it raises reaches the caller. `ordered` changes nothing.
    """
    call_for_effect("debug.callback", callback, *pack("debug.callback", args, kwargs), functions.convention)


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: Any = None,
    stdout: Any = None,
) -> Any:
    """Stop when this line is reached, in compiled code too, and show its variables at a prompt.

    The commands are pdb's `p`, `pp`, `up`, `down`, `where`, `list`, `continue` and `quit`. `num_frames`
    limits the callers whose variables are kept. It returns `token`. `ordered` changes nothing.
    `stdin` and `stdout` are text files to use in place of the terminal.
    """
    from tracejit.api.debugging import breakpoints

    name = "debug.breakpoint"
    if backend not in (None, "cli"):
        raise located(ValueError, f"{name}: the only backend is 'cli', but got {backend!r}.")
    frames, traced = breakpoints.capture(filter_frames, num_frames)

    def stop(values: Any) -> None:
        breakpoints.Debugger(frames, values, stdin, stdout).cmdloop(
            "At a breakpoint. Type help, or c to continue."
        )

    call_for_effect(name, stop, *pack(name, [traced], {}), functions.convention)
    return token


@stored_as("user check")
@dataclasses.dataclass(frozen=True)
class CheckFailure(Failure):
    """Makes the exception of a failed check, from the values and, if `shape` has axes, the position."""

    message: str
    packing: Packing
    shape: Shape
    source: Source

    def __call__(self, *values: np.ndarray) -> Exception:
        place = ""
        if self.shape:
            place = f" (at index {', '.join(map(str, np.unravel_index(values[-1], self.shape)))})"
            values = values[:-1]
        args, kwargs = self.packing.on_host(values)
        with outside_trace():
            text = formatted(self.message, args, kwargs) if args or kwargs else self.message
        return located(ValueError, f"debug.check: {text}{place}", self.source)

    def describe(self, *values: np.ndarray) -> str:
        return str(self(*values))


def check(condition: ArrayLike, message: str, *args: Any, **kwargs: Any) -> None:
    """Raise a ValueError with `message` unless `condition` holds, in compiled code too.

    Any other arguments fill the fields of `message`, as in `print`. An array of conditions must
    all hold: the error gives the first index that fails, and an argument of the same shape shows
    its element there. A check that passes does not call Python.
    """
    name = "debug.check"
    holds = to_array(condition, name)
    if holds.dtype != dtypes.BOOL:
        raise located(
            TypeError, f"{name}: expected a bool condition, but got {holds.type}. Use a comparison."
        )
    require_text(name, message)
    arrays, packing = pack(name, args, kwargs)
    if holds.size == 0:
        return
    failed, values, position = ~holds, list(map(stop_gradient, arrays)), []
    if holds.shape:
        position = [failed.argmax()]
        values = [
            gather_rows(reshaped(x, (x.size,)), *position) if x.shape == holds.shape else x for x in values
        ]
        failed = failed.any()
    if args or kwargs:
        _require_format(name, message, values, packing)
    raiser = callbacks.Raiser(CheckFailure(message, packing, holds.shape, user_source()), ())
    callbacks.callback(failed, *values, *position, function=raiser, results=(), pure=False)


publish(globals())
