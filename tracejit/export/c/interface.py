"""What a C program sees of an exported function: its name, its parameters and its status codes."""

from __future__ import annotations

import ctypes
import dataclasses
import enum
import re
import sys
import unicodedata
from collections.abc import Sequence
from typing import Any

from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

# The keywords of C and C++, and the lower-case macros of compilers and standard headers.
_RESERVED = re.compile(
    r"""alignas|alignof|and|and_eq|asm|assert|auto|bitand|bitor|bool|break|case|catch|char|class|co_await
    |co_return|co_yield|compl|complex|concept|const|const_cast|consteval|constexpr|constinit|continue
    |contract_assert|decltype|default|delete|do|double|dynamic_cast|else|enum|errno|explicit|export|extern
    |false|float|for|friend|goto|i386|if|imaginary|inline|int|linux|long|main|math_errhandling|mutable
    |namespace|new|noexcept|noreturn|not|not_eq|nullptr|offsetof|operator|or|or_eq|private|protected|public
    |register|reinterpret_cast|requires|restrict|return|short|signed|sizeof|static|static_assert|static_cast
    |std|stderr|stdin|stdout|struct|switch|template|this|thread_local|throw|true|try|typedef|typeid|typename
    |typeof|typeof_unqual|union|unix|unsigned|using|virtual|void|volatile|while|xor|xor_eq
    |(u?int|char)\d+_t|(size|wchar)_t|is(finite|inf|nan|normal)|signbit|fpclassify|NULL|EOF|NAN|INFINITY|I""",
    re.VERBOSE,
)


class Status(enum.IntEnum):
    OK = 0
    BAD_INDEX = 1
    FAILED_CHECK = 2
    NO_MEMORY = 3
    BAD_POINTER = 4
    BAD_SIZE = 5


@dataclasses.dataclass(frozen=True)
class Parameter:
    identifier: str
    path: str
    """What Python calls it, such as `params['w']`."""
    type: ArrayType
    is_result: bool
    dynamic_shape: tuple[Any, ...] = ()
    """Its shape in the names of dynamic sizes, if it depends on them."""

    @property
    def by_value(self) -> bool:
        return not self.is_result and not self.type.shape and self.type.dtype.kind != "c"


def _identifier(text: str) -> str:
    letters = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spelt = re.sub(r"[α-ωΑ-Ω]", lambda found: unicodedata.name(found[0], "_").split()[-1].lower(), letters)  # noqa: RUF001
    return re.sub(r"[^A-Za-z0-9]+", "_", spelt).strip("_")


def parameters(paths: Sequence[str], types: Sequence[ArrayType], arguments: int) -> list[Parameter]:
    """The arguments and then the results, under distinct names. Lower case keeps them apart from macros."""
    made: dict[str, Parameter] = {}
    for number, (path, type) in enumerate(zip(paths, types, strict=True)):
        stem = _identifier(path).lower()
        if not stem[:1].isalpha() or _RESERVED.fullmatch(stem):
            stem = f"arg_{stem}".rstrip("_")
        identifier, count = stem, 1
        while identifier in made:
            count += 1
            identifier = f"{stem}_{count}"
        made[identifier] = Parameter(identifier, path, type, number >= arguments)
    return list(made.values())


def _is_taken(name: str) -> bool:
    """Whether C has the name already. A second `tanh` or `free` would replace the library's, silently."""
    if _RESERVED.fullmatch(name) or name == "pthread_atfork":
        return True
    try:
        ctypes.CDLL("libm.so.6" if sys.platform == "linux" else None)[name]  # which looks in libc too
    except (AttributeError, OSError):
        return False
    return True


def function_name(given: Any, python_name: str) -> str:
    """The `name` that the user gave, or else the nearest to the Python function's that C allows."""
    if given is None:
        name = _identifier(python_name) or "function"
        is_usable = name[0].isalpha() and python_name != "<lambda>" and not _is_taken(name)
        return name if is_usable else f"tracejit_{name}"
    if not isinstance(given, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", given):
        raise located(
            ValueError if isinstance(given, str) else TypeError,
            "export.save_c: expected a name of ASCII letters, digits and underscores that starts with a "
            f"letter, but got {given!r}.",
        )
    if _is_taken(given):
        raise located(
            ValueError,
            f"export.save_c: the name {given!r} already has a meaning in C, C++ or their libraries. "
            f"Choose another, such as name='my_{given}'.",
        )
    return given
