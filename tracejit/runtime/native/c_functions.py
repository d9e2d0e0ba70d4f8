"""C function pointers, with the signatures that ctypes, cffi or Numba declare for them."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import os
import sys
from typing import Any, NamedTuple

import numpy as np

_NEEDS_THE_GIL = ctypes.PyDLL._func_flags_ & ~ctypes.CDLL._func_flags_
_NUMBER_CODES = "?bBhHiIlLqQfd"
"""The `_type_` of each ctypes number that compiled code can pass, which is also its code in NumPy."""
_CFFI_NUMBERS = {
    "_Bool": "?",
    "float": "f",
    "double": "d",
    **dict.fromkeys(["float _Complex", "_cffi_float_complex_t"], "F"),
    **dict.fromkeys(["double _Complex", "_cffi_double_complex_t"], "D"),
}


class Unsupported(Exception):
    """The message says what about a function keeps it from being called."""


class Parameter(NamedTuple):
    dtype: np.dtype | None
    """None for the elements behind a `void *` or a `char *`, which may be of any type."""
    is_pointer: bool

    def __repr__(self) -> str:
        return f"{'void' if self.dtype is None else self.dtype}{' *' * self.is_pointer}"


@dataclasses.dataclass(frozen=True, repr=False)
class CFunction:
    """It holds its `owner`, so nothing else can come to have its address while a Program or code holds it."""

    name: str
    address: int
    parameters: tuple[Parameter, ...]
    returns: np.dtype | None
    owner: Any = dataclasses.field(compare=False)
    owner_id: int

    @property
    def signature(self) -> str:
        return f"{self.returns or 'void'} ({', '.join(map(repr, self.parameters))})"

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *arrays: np.ndarray) -> Any:
        """Call it from Python, with a contiguous array for each parameter."""
        scalar: Any = np.ctypeslib.as_ctypes_type
        types = [ctypes.c_void_p if x.is_pointer else scalar(x.dtype) for x in self.parameters]
        function = ctypes.CFUNCTYPE(None if self.returns is None else scalar(self.returns), *types)
        pairs = zip(arrays, self.parameters, strict=True)
        return function(self.address)(*[x.ctypes.data if kind.is_pointer else x.item() for x, kind in pairs])


def _ctypes_parameter(type: Any) -> Parameter:
    code = getattr(type, "_type_", None)
    if hasattr(type, "_dtype_"):  # from numpy.ctypeslib.ndpointer
        if (type._flags_ or 0) & np.empty((2, 2), order="F").flags.num & ~np.empty((2, 2)).flags.num:
            raise Unsupported("it asks for Fortran's order, but arrays are passed in C's")
        return Parameter(type._dtype_, True)
    if code in ("P", "z", ctypes.c_char):
        return Parameter(None, True)
    if isinstance(code, str) and code in _NUMBER_CODES:
        return Parameter(np.dtype(np.dtype(code).str), False)
    if code is not None and not isinstance(code, str) and not (inner := _ctypes_parameter(code)).is_pointer:
        return Parameter(inner.dtype, True)
    raise Unsupported(f"{getattr(type, '__name__', type)} is neither a real number nor a pointer to numbers")


def _from_ctypes(function: Any) -> tuple[int, list[Parameter], Parameter | None]:
    if function.argtypes is None:
        raise Unsupported("it has no signature. Set its argtypes and its restype")
    if function._flags_ & _NEEDS_THE_GIL:
        raise Unsupported("it uses Python's C API, but compiled code does not hold the GIL")
    returns = None if function.restype is None else _ctypes_parameter(function.restype)
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    return address, list(map(_ctypes_parameter, function.argtypes)), returns


def _cffi_parameter(backend: Any, type: Any) -> Parameter:
    is_pointer = type.kind == "pointer"
    item = type.item if is_pointer else type
    if is_pointer and item.cname in ("void", "char"):
        return Parameter(None, True)
    if item.cname in _CFFI_NUMBERS:
        if is_pointer or "complex" not in item.cname.lower():
            return Parameter(np.dtype(_CFFI_NUMBERS[item.cname]), is_pointer)
    elif item.kind in ("primitive", "enum") and item.cname != "long double":
        kind = "i" if int(backend.cast(item, -1)) < 0 else "u"
        return Parameter(np.dtype(f"{kind}{backend.sizeof(item)}"), is_pointer)
    raise Unsupported(f"{type.cname} is neither a real number nor a pointer to numbers")


def _from_cffi(backend: Any, function: Any) -> tuple[int, list[Parameter], Parameter | None]:
    type = backend.typeof(function)
    if type.kind != "function" or "..." in type.cname:
        raise Unsupported(f"{type.cname} is not a function with a fixed number of parameters")
    address = int(backend.cast(backend.new_primitive_type("uintptr_t"), function))
    returns = None if type.result.kind == "void" else _cffi_parameter(backend, type.result)
    return address, [_cffi_parameter(backend, x) for x in type.args], returns


def _keep_loaded(address: int) -> str | None:
    """A pointer does not own its shared library, so that is opened once more. Returns the symbol's name."""
    found = (ctypes.c_char_p * 4)()  # a Dl_info: the file's name, its base, the symbol's name, its address
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), found):
        return None
    with contextlib.suppress(OSError):  # as for the program itself, which is never unloaded
        ctypes.CDLL(os.fsdecode(found[0] or b""), mode=os.RTLD_NOLOAD)
    return found[2].decode() if found[2] else None


def c_function(function: Any) -> CFunction:
    """A ctypes or cffi function pointer, or a Numba `cfunc`. For anything else this raises Unsupported."""
    backend = sys.modules.get("_cffi_backend")
    if isinstance(function, ctypes._CFuncPtr):  # type: ignore[attr-defined]
        address, parameters, returns = _from_ctypes(function)
    elif backend and isinstance(function, backend._CDataBase):
        address, parameters, returns = _from_cffi(backend, function)
    elif hasattr(type(function), "native_name") and hasattr(type(function), "ctypes"):
        try:
            address, parameters, returns = _from_ctypes(function.ctypes)
        except TypeError as error:
            raise Unsupported(f"its signature has no form in C ({error})") from None
    else:
        raise Unsupported(
            f"a {type(function).__name__} is not a ctypes or cffi function pointer, or a Numba cfunc. "
            'For a function of a compiled cffi module, pass ffi.addressof(lib, "name")'
        )
    if not address:
        raise Unsupported("it is a null pointer")
    if returns and returns.is_pointer:
        raise Unsupported("it returns a pointer, and not a number or nothing")
    symbol = _keep_loaded(address)
    name = getattr(function, "__name__", None) or symbol or "function"
    name = (symbol or "function") if name.startswith("<") else name
    return CFunction(name, address, tuple(parameters), returns and returns.dtype, function, id(function))
