"""JAX's abstract values: the types of arrays, and the placeholders that rules get in place of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import tracejit
from tracejit.api.autodiff.zeros import SymbolicZero
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.named_axes import inside_shard_map
from tracejit.api.tracing import Spec
from tracejit.compat.sharding import explicit_sharding, undivided
from tracejit.sharding import NamedSharding, PartitionSpec, Sharding
from tracejit.sharding.varying import varying_axes
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.errors import located
from tracejit.trace.pytrees import registry


class AbstractValue:
    """The base of the types of values. Only arrays can be traced."""


class ManualAxisType(NamedTuple):
    """Inside `shard_map`, the mesh axes along which a value may differ."""

    varying: frozenset[str] = frozenset()
    unreduced: frozenset[str] = frozenset()
    reduced: frozenset[str] = frozenset()


class ShapedArray(ShapeDtypeStruct, AbstractValue):
    """The type of an array: its shape, its dtype and whether it is weak.

    What `typeof` finds of its place on a mesh can be read and is printed, but is not compared.
    """

    _found_sharding: NamedSharding | None = None
    _in_shard_map: Array | None = None

    def __init__(
        self, shape: Any, dtype: Any, weak_type: dtypes.Weakness = False, *, sharding: Any = None
    ) -> None:
        if isinstance(sharding, NamedSharding) and sharding.mesh.empty:
            sharding = None  # so that it equals the type that it was taken from
        super().__init__(shape, dtype, sharding=sharding, weak_type=weak_type)

    @property
    def sharding(self) -> Sharding:
        """The one that it was given or that `typeof` found, or else one that divides nothing."""
        return self._sharding or self._found_sharding or undivided(self.ndim)

    def _varying(self) -> tuple[str, ...] | None:
        return () if self._in_shard_map is None else varying_axes(self._in_shard_map)

    @property
    def manual_axis_type(self) -> ManualAxisType:
        if (names := self._varying()) is None:
            problem = (
                "inside a loop, a branch, jit or vmap, tracejit only decides that once shard_map is traced"
            )
            raise located(AttributeError, f"manual_axis_type: {problem}.")
        return ManualAxisType(frozenset(names))

    def to_tangent_aval(self) -> ShapedArray:
        """The type of its tangent."""
        return self if self.dtype in dtypes.INEXACT else ShapedArray(self.shape, dtypes.FLOAT0)

    to_ct_aval = at_least_vspace = to_tangent_aval

    def strip_weak_type(self) -> ShapedArray:
        return self.update(weak_type=False)

    def str_short(self, short_dtypes: bool = False) -> str:
        spec = self._found_sharding.spec if self._found_sharding else PartitionSpec()
        sizes = [f"{size}{_listed('@', axes)}" for size, axes in zip_longest(self.shape, spec.mesh_axes())]
        marks = {"V:": self._varying(), "U:": sorted(spec.unreduced), "R:": sorted(spec.reduced)}
        after = "".join(f"{{{_listed(mark, names)}}}" for mark, names in marks.items() if names)
        return f"{dtypes.printed(self.dtype)}[{','.join(sizes)}]{after}"

    def __str__(self) -> str:
        return "~" * self.weak_type + self.str_short()

    def __repr__(self) -> str:
        return f"ShapedArray({self.str_short()}{', weak_type=True' * self.weak_type})"


def _listed(mark: str, names: Sequence[str] | None) -> str:
    return "" if not names else mark + (names[0] if len(names) == 1 else f"({','.join(names)})")


SymbolicZero.describe = ShapedArray


def aval_of(spec: Spec) -> ShapedArray:
    return ShapedArray(spec[0].shape, spec[0].dtype, spec[1])


def spec_of_aval(aval: Any) -> Spec:
    found = aval if isinstance(aval, ShapeDtypeStruct) else ShapedArray(aval.shape, aval.dtype)
    return found.type, found.weakness


def typeof(x: Any) -> ShapedArray:
    """The shape, dtype and weakness that an array or a number has under a transform."""
    if isinstance(x, Zero | SymbolicZero | UndefinedPrimal):
        return x.aval
    found = x if isinstance(x, Array) else tracejit.typeof(x)
    if isinstance(found, tracejit.ref.AbstractRef):
        return found  # type: ignore[return-value]
    aval = ShapedArray(found.shape, found.dtype, found.weakness)
    if isinstance(x, Array) and inside_shard_map():
        vars(aval).update(_in_shard_map=x)
    elif isinstance(x, Array) and hooks.nominal:
        vars(aval).update(_found_sharding=explicit_sharding(x))
    return aval


def mapped_aval(size: int, axis: int | None, aval: Any) -> Any:
    """The type of one element along an axis."""
    return aval if axis is None else aval.update(shape=aval.shape[:axis] + aval.shape[axis + 1 :])


def unmapped_aval(size: int, axis: int | None, aval: Any, explicit_mesh_axis: Any = None) -> Any:
    """The type of `size` elements along a new axis."""
    return aval if axis is None else aval.update(shape=(*aval.shape[:axis], size, *aval.shape[axis:]))


class _Placeholder:
    """It has a type and no value, and is a pytree with no leaves."""

    def __init__(self, aval: Any) -> None:
        self.aval = aval

    def __init_subclass__(cls) -> None:
        registry.register(cls.__name__, cls, lambda node: ((), node.aval, None), lambda aval, _: cls(aval))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.aval!r})"


class Zero(_Placeholder):
    """A tangent or a cotangent that is known to be zero."""

    @staticmethod
    def from_primal_value(val: Any) -> Zero:
        return Zero(typeof(val).to_tangent_aval())


class UndefinedPrimal(_Placeholder):
    """In a transpose rule, an operand that the primitive is linear in."""
