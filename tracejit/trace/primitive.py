"""A primitive operation, and the shapes of its rules."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tracejit.runtime.buffers import pool, require_room
from tracejit.runtime.settings import changed, config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import hooks, is_plain
from tracejit.trace.errors import limits
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType

Result = TypeVar("Result", Array, list[Array])

_SMALL = 1 << 20
"""No limit on memory is so low that it matters to this many elements."""
_INDEXING = frozenset({"scatter", "sort"})
_WEAK_DTYPES = frozenset([*dtypes.NARROWER, *dtypes.NARROWER.values()]) - dtypes.UNSIGNED


@dataclasses.dataclass(eq=False, repr=False)
class Primitive(Generic[Result]):
    """An operation of the IR. Calling it records an equation inside a trace, and runs it outside one.

    Operands are Arrays of exactly the types that `infer` asks for; parameters are hashable keywords.
    A primitive with `multiple` results returns a list, and so do its rules.
    """

    name: str
    infer: Callable[..., Any]
    """(*operand types, **params) -> result type. Raises the user's error for bad operands."""
    reference: Callable[..., Any]
    """(*ndarrays, **params) -> ndarray. The eager path, and the oracle for compiled code."""
    jvp: Callable[..., Any] | None = None
    """(primals, result, tangents, **params) -> tangent. None is zero, and one tangent is not zero."""
    transpose: Callable[..., Any] | None = None
    """(cotangent, *operands, **params) -> a cotangent for each operand. A linear one is just its type."""
    batch: Callable[..., Any] | None = None
    """(operands, mapped, **params) -> result. Mapped operands, and the result, have a new first axis."""
    family: str = "other"
    """"elementwise", "view", "reduction" or "other"."""
    multiple: bool = False
    effects: Callable[..., int] | None = None
    """(**params) -> effect flags."""
    weak_from: slice | None = dataclasses.field(default_factory=lambda: slice(None))
    """The operands that must all be weak for the result to be weak. None if it never is."""
    eager: Callable[..., list[Array]] | None = None
    """(primitive, operands, params) -> results. Replaces `reference` outside a trace."""

    lowering: Callable[..., Any] | None = None
    """("cpu" or "gpu", *operands, **params) -> result, in other primitives. Compiled code runs that.

    With `multiple` results it may return None: that platform's back end has kernels of its own.
    """
    definition: Callable[..., list[Array]] | None = None
    """(*operands, **params) -> results, in other primitives. It is differentiated if there is no `jvp`."""

    def __repr__(self) -> str:
        return self.name

    def result_types(self, types: Sequence[ArrayType], params: dict[str, Any]) -> list[ArrayType]:
        inferred = self.infer(*types, **params)
        return list(inferred) if self.multiple else [inferred]

    def run(self, values: Sequence[np.ndarray], params: dict[str, Any]) -> list[np.ndarray]:
        """The reference's results. The caller silences NumPy's floating-point warnings."""
        if self.name in _INDEXING:
            limits.require_indexable(self.name, max(x.ndim for x in values))
        results = self.reference(*values, **params)
        return [np.asarray(x) for x in results] if self.multiple else [np.asarray(results)]

    def bind(
        self, operands: Sequence[Array], params: dict[str, Any], source: Source | None = None
    ) -> list[Array]:
        """Apply the primitive, and return its results as a list. A replayed one has a `source`."""
        types = self.result_types([x.type for x in operands], params)
        trace = current_trace.get()
        if trace is not None:
            return trace.record(self, operands, params, types)
        if self.eager is not None:
            return self.eager(self, operands, params)
        if "debug_nans" in changed or "debug_infs" in changed:
            watched = hooks.watch_primitive(self, operands, params, source)
            if watched is not None:
                return watched
        if hooks.run_primitive and not is_plain(operands) and not config.disable_jit:
            return hooks.run_primitive(self, operands, params)
        return self.on_numpy(operands, params, types)

    def on_numpy(
        self, operands: Sequence[Array], params: dict[str, Any], types: Sequence[ArrayType] = ()
    ) -> list[Array]:
        if types and types[0].size > _SMALL and operands and self.family != "view":
            require_room(types[0].nbytes, f"the result of {self.name}")
        try:
            with np.errstate(all="ignore"):
                values = self.run([x.to_numpy() for x in operands], params)
        except MemoryError:
            if self.effects or not pool.clear():
                raise
            return self.on_numpy(operands, params, types)
        return [Concrete(value, type) for value, type in itertools.zip_longest(values, types)]

    def __call__(self, *operands: Array, **params: Any) -> Result:
        results = self.bind(operands, params)
        if self.multiple:
            return results  # type: ignore[return-value]
        (result,) = results
        sources = operands[self.weak_from] if self.weak_from else ()
        if sources and sources[0].weakness and result.type.dtype in _WEAK_DTYPES:
            result.weakness = dtypes.joint_weakness([x.weakness for x in sources])
        return result  # type: ignore[return-value]
