"""The functions that `linearize` and `vjp` return. They are pytrees, whose leaves are their residuals."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from tracejit.api.arguments import flatten_arrays, transformed
from tracejit.api.autodiff.zeros import zero_tangent_of
from tracejit.api.named_axes import Settlement
from tracejit.api.tracing import Spec
from tracejit.primitives.distributed.layouts import relayout_like
from tracejit.primitives.elementwise import convert
from tracejit.trace import dtypes, meshes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.boundary import follows_jax
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import keep_where, merge_lists
from tracejit.trace.pytrees import pytree, registry
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.transforms.autodiff.cotangents import DENSE, ZERO
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.autodiff.transpose import transpose_program


def _directions(
    name: str,
    tree: Any,
    structure: PyTreeDef,
    specs: Sequence[Spec],
    role: str,
) -> list[Array]:
    """The leaves of a tangent or a cotangent that belong to floats, each of the type of its primal."""
    leaves, given = flatten_arrays(tree, name, role)
    if given != structure:
        raise located(TypeError, f"{name}: {pytree.describe_difference(structure, given, role)}.")
    directions = []
    for number, (x, (type, weak)) in enumerate(zip(leaves, specs)):
        if follows_jax() and is_float(x) != is_float(type) and role == "tangents" and x.dtype != dtypes.BOOL:
            path, wanted = pytree.leaf_paths(structure)[number], type if is_float(type) else "float0"
            raise located(TypeError, f"{name}: {role}{path} should be {wanted}, but is {x.type}.")
        if is_float(type):
            if x.shape != type.shape or (x.dtype != type.dtype and not x.weakness and not weak):
                kind = ValueError if x.shape != type.shape else TypeError
                path = role + pytree.leaf_paths(structure)[number]
                raise located(kind, f"{name}: {path} should be {type}, like its primal, but is {x.type}.")
            directions.append(x if x.type is type else convert(x, dtype=type.dtype))
    return directions


def _with_zeros(flags: Sequence[bool], values: Sequence[Array], specs: Sequence[Spec]) -> list[Any]:
    given = merge_lists(flags, values)
    return [
        zero_tangent_of(spec) if x is None else x.with_weak_type(spec[1]) for x, spec in zip(given, specs)
    ]


@dataclasses.dataclass(frozen=True)
class Signature:
    """The arguments and the result of a function that was differentiated."""

    name: str
    structure: PyTreeDef
    specs: tuple[Spec, ...]
    result_structure: PyTreeDef
    result_specs: tuple[Spec, ...]
    settlements: tuple[Settlement, ...] = ()
    """Inside `shard_map`, one for each axis over which cotangents are settled."""

    def tangents(self, given: Sequence[Any]) -> list[Array]:
        return _directions(self.name, tuple(given), self.structure, self.specs, "tangents")

    def _index_leaves(self) -> list[int]:
        return [n for _, (_, *indices) in pytree.indexed_nodes(self.result_structure) for n in indices]

    def indices(self, outputs: Sequence[Array]) -> list[Array]:
        """Those of the sparse matrices in the result, whose tangents have the same pattern."""
        return [outputs[n] for n in self._index_leaves()]

    def like_result(self, tangents: Sequence[Array], indices: Sequence[Array]) -> Any:
        leaves = _with_zeros([is_float(type) for type, _ in self.result_specs], tangents, self.result_specs)
        for number, index in zip(self._index_leaves(), indices):
            leaves[number] = index
        return pytree.unflatten(self.result_structure, leaves)


@dataclasses.dataclass(eq=False, repr=False)
class _LinearMap:
    signature: Signature
    linear: Program
    """(Residuals, the arguments' tangents) -> the result's tangents."""
    residuals: list[Array]

    def __init_subclass__(cls) -> None:
        def flatten(node: Any) -> tuple[Any, Any, Any]:
            signature, linear, *children = (getattr(node, field.name) for field in dataclasses.fields(node))
            return children, (signature, linear), None

        registry.register(cls.__name__, cls, flatten, lambda static, children: cls(*static, *children))

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} of {self.signature.name}>"


@dataclasses.dataclass(eq=False, repr=False)
class Pushforward(_LinearMap):
    indices: list[Array]

    @transformed
    def __call__(self, *tangents: Any) -> Any:
        """The result's tangent, given that of each argument."""
        outputs = evaluate(self.linear, [*self.residuals, *self.signature.tangents(tangents)])
        return self.signature.like_result(outputs, self.indices)


@dataclasses.dataclass(eq=False, repr=False)
class Pullback(_LinearMap):
    primals: list[Array]
    """Only where there is a mesh: a gradient is laid out, or settled, as its argument is."""
    results: list[Array]
    """Only inside `shard_map`: those that are floats, which `settle` decides by."""

    @transformed
    def __call__(self, cotangent: Any) -> tuple[Any, ...]:
        """The cotangent of each argument, given that of the result."""
        signature, count = self.signature, len(self.residuals)
        given = _directions(
            signature.name, cotangent, signature.result_structure, signature.result_specs, "cotangent"
        )
        for settlement in signature.settlements:
            given = [settlement.going_in(x, y, self.results) for x, y in zip(given, self.results)]
        linear = (False,) * count + (True,) * (len(self.linear.inputs) - count)
        transposed, kinds = transpose_program(self.linear, linear, (DENSE,) * len(given))
        cotangents = evaluate(transposed, [*self.residuals, *given])
        reached = merge_lists([is_float(type) for type, _ in signature.specs], [x != ZERO for x in kinds])
        for settlement in signature.settlements if self.results else ():
            pairs = zip(cotangents, keep_where(self.primals, reached))
            cotangents = [settlement.coming_out(y, x, self.results) for y, x in pairs]
        values = _with_zeros(reached, cotangents, signature.specs)
        for n, (y, x) in enumerate(zip(values, self.primals)):
            if (
                isinstance(y, Array)
                and y.ndim
                and (meshes.in_use or (hooks.nominal and hooks.nominal.of([x])))
            ):
                values[n] = relayout_like(y, x, free=0).with_weak_type(y.weakness)
        return pytree.unflatten(signature.structure, values)
