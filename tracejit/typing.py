"""Annotations for shapes and dtypes: everything that jaxtyping has, for tracejit's arrays and without JAX."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, TypeAlias

import jaxtyping
import numpy as np
from jaxtyping import (
    AbstractArray,
    AbstractDtype,
    AnnotationError,
    BFloat16,
    Bool,
    Complex,
    Complex64,
    Complex128,
    Float,
    Float16,
    Float32,
    Float64,
    Inexact,
    Int,
    Int8,
    Int16,
    Int32,
    Int64,
    Integer,
    Num,
    Real,
    Shaped,
    TypeCheckError,
    UInt,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    config,
    install_import_hook,
    jaxtyped,
    print_bindings,
)
from jaxtyping._storage import get_shape_memo

from tracejit.api.annotations.hints import TreeHint, pattern_of
from tracejit.api.annotations.patterns import Bindings, HintMismatch, match_together
from tracejit.numpy.operands import ArrayLike
from tracejit.numpy.scalar_types import ScalarType
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.pytrees.pytree import PyTreeDef

__all__ = [
    "AbstractArray",
    "AbstractDtype",
    "AnnotationError",
    "Array",
    "ArrayLike",
    "BFloat16",
    "Bool",
    "Complex",
    "Complex64",
    "Complex128",
    "DTypeLike",
    "Float",
    "Float16",
    "Float32",
    "Float64",
    "Inexact",
    "Int",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "Integer",
    "Key",
    "Num",
    "PRNGKeyArray",
    "PyTree",
    "PyTreeDef",
    "Real",
    "Scalar",
    "ScalarLike",
    "Shaped",
    "TypeCheckError",
    "UInt",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "config",
    "install_import_hook",
    "jaxtyped",
    "print_bindings",
]

DTypeLike: TypeAlias = str | type | np.dtype | ScalarType
"""What a `dtype=` argument takes: a name, a class such as `float`, or a dtype."""


class _TreeHint(TreeHint):
    """The class of `PyTree` and of each `PyTree[...]`."""

    def __getitem__(cls, item: Any) -> _TreeHint:
        if not isinstance(item, tuple):
            return _tree_hint(item, None)
        words = item[1].split() if len(item) == 2 and isinstance(item[1], str) else []
        names = words[1:] if words[:1] == ["..."] else words[:-1] if words[-1:] == ["..."] else words
        if not names or not all(map(str.isidentifier, names)):
            forms = 'PyTree[leaf], or a structure after it such as "T", "S T", "T ..." or "... T"'
            raise located(ValueError, f"PyTree: expected {forms}, but got {item!r}.")
        return _tree_hint(item[0], " ".join(words))

    def __instancecheck__(cls, value: Any) -> bool:
        pattern = pattern_of(cls, {})
        if pattern is None:
            return True
        # Under `jaxtyped` these are the names that the other arguments have bound.
        sizes, shapes, structures, arguments = get_shape_memo()
        bindings = Bindings(sizes, shapes, structures, arguments, exact=True)
        trial = bindings.copy()
        try:
            match_together([(pattern, value, "the value")], trial)
        except HintMismatch:
            return False
        bindings.adopt(trial)
        return True

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        raise located(
            TypeError, "PyTree: it is only an annotation. Use a tuple, a list or a dict as the value."
        )


@functools.cache
def _tree_hint(leaf: Any, structure: str | None) -> _TreeHint:
    inner = (leaf.__name__ if isinstance(leaf, type) else repr(leaf)) + f", {structure!r}" * bool(structure)
    return _TreeHint(f"PyTree[{inner}]", (PyTree,), {"leaftype": leaf, "structure": structure})


if TYPE_CHECKING:
    from typing import Annotated as Key

    from jaxtyping import PyTree

    PRNGKeyArray: TypeAlias = Array
    Scalar: TypeAlias = Array
    ScalarLike: TypeAlias = ArrayLike
else:

    class PyTree(metaclass=_TreeHint):
        """Any pytree. `PyTree[leaf]` describes its leaves, and `PyTree[leaf, "T"]` names its structure."""

    class Key(AbstractDtype):
        """The dtype of what `random.key` returns."""

        dtypes = ("prng_key", str(dtypes.KEY))

    PRNGKeyArray = Key[Array, ""] | UInt32[Array, "2"]
    """One random key, from `random.key` or `random.PRNGKey`."""
    Scalar = Shaped[Array, ""]
    """An Array with no axes, of any dtype."""
    ScalarLike = Shaped[ArrayLike, ""]
    """A number, or an Array or a NumPy array with no axes."""


def __getattr__(name: str) -> Any:
    """jaxtyping's rarer names, which vary between its releases."""
    if name.startswith("_") or name not in vars(jaxtyping):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(jaxtyping, name)
