"""Declaring the primitives of linear algebra, whose leading axes are a stack of matrices."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.numpy.linalg.implementations.inline import LARGEST, LARGEST_COMPLEX
from tracejit.numpy.linalg.implementations.lapack import require_32_bit_sizes
from tracejit.numpy.linalg.implementations.nvidia import is_worthwhile
from tracejit.numpy.linalg.stacks import is_complex
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.storable import stored_as
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.dtypes import BOOL
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import library_lowerings, stage
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType

Implementation = Callable[..., Any]


@stored_as("host algebra")
@dataclasses.dataclass(frozen=True)
class _OnHost(HostFunction):
    primitive: Primitive[Any]
    params: tuple[tuple[str, Any], ...]
    calls_lapack = True

    def describe(self) -> str:
        return self.primitive.name

    def __call__(self, *operands: np.ndarray) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return self.primitive.run(operands, dict(self.params))


def _vectorized_cost(size: int) -> int:
    """What running `inline` on whole stacks of entries costs NumPy, in calls of LAPACK on one matrix."""
    return 8 * size**3 + 200


def declare(
    name: str,
    infer: Implementation,
    reference: Implementation,
    *,
    cpu: Implementation,
    gpu: Implementation | None = None,
    library: Implementation | None = None,
    inline: Implementation | None = None,
    lanes: Implementation | None = None,
    rank: int = 2,
    multiple: bool = True,
    spectral: bool = False,
    **rules: Any,
) -> Primitive[Any]:
    """A primitive on stacks of operands, of which the first has `rank` axes of its own.

    `reference` takes a single matrix of each operand. Small matrices use `inline`, and others `cpu` or `gpu`;
    with no `gpu`, they go to the host. No implementation sees an empty operand: the results are then zeros.
    The CPU first offers a stack to `lanes`, which may decline it by returning None. A GPU that has NVIDIA's
    libraries prefers `library` for a few large matrices.
    """

    def inlined(first: Any, params: dict[str, Any]) -> Implementation | None:
        largest = LARGEST_COMPLEX if is_complex(first) else LARGEST
        return inline if max(*first.shape[-rank:], params.get("size", 0)) <= largest else None

    def for_stack(*operands: np.ndarray, **params: Any) -> list[np.ndarray]:
        stack, empty = operands[0].shape[:-rank], not all(x.size for x in operands)
        if rank == 2 and not empty:
            require_32_bit_sizes(name, operands, params)
        if not stack and not empty:
            return reference(*operands, **params)
        types = [ArrayType(x.shape, x.dtype) for x in operands]
        small = inlined(operands[0], params)
        if small and not empty and math.prod(stack) > _vectorized_cost(operands[0].shape[-1]):
            return run_reference(stage(lambda *args: small(*args, **params), types), operands)
        results = [np.zeros(type.shape, type.dtype) for type in infer(*types, **params)]
        for index in () if empty else np.ndindex(stack):
            for result, value in zip(results, reference(*(x[index] for x in operands), **params)):
                result[index] = value
        return results

    def lowering(platform: str, *operands: Array, **params: Any) -> Sequence[Array]:
        types = infer(*(x.type for x in operands), **params)
        if not all(x.size for x in operands):
            return list(map(zeros, types))
        if lanes and platform == "cpu" and (results := lanes(*operands, **params)) is not None:
            return results
        rule = inlined(operands[0], params) or (cpu if platform == "cpu" else gpu)
        if rule is not None:
            return rule(*operands, **params)
        host = _OnHost(primitive, tuple(params.items()))
        return callback(full(True, (), BOOL), *operands, function=host, results=tuple(types), pure=True)

    def by_library(*operands: Array, **params: Any) -> Any:
        if library is None or not is_worthwhile(*operands) or inlined(operands[0], params):
            return None
        return returned(library)(*operands, **params)

    def returned(rule: Callable[..., Any]) -> Callable[..., Any]:
        return rule if multiple else lambda *args, **params: rule(*args, **params)[0]

    primitive: Primitive[Any] = Primitive(
        name,
        returned(infer),
        returned(for_stack),
        lowering=returned(lowering),
        multiple=multiple,
        traits=Traits(core_rank=rank, spectral=spectral),
        **rules,
    )
    library_lowerings[primitive] = by_library
    return primitive


def single(*args: Any, **options: Any) -> Primitive[Array]:
    """`declare` for a primitive that returns its one result bare. Its implementations still give a list."""
    return declare(*args, multiple=False, **options)
