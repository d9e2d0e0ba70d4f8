"""A primitive operation: the one declaration from which every pass learns how to treat it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from tracejit.runtime.buffers import pool, require_room
from tracejit.runtime.settings import changed, config
from tracejit.trace import contract, dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import hooks, is_plain
from tracejit.trace.contract import Family, Traits
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE, Source
from tracejit.trace.ir.program import CALLS_PYTHON, Equation, Literal
from tracejit.trace.ir.regions import RegionInterface
from tracejit.trace.tracing.tapes import LARGE, Placeholder, current_tape, refuse_taping, taping
from tracejit.trace.tracing.tracer import current_trace, from_literal, is_tracer, literal_of, outside_trace
from tracejit.trace.types import ArrayType

Result = TypeVar("Result", Array, list[Array])
_Type = ArrayType | None

_SMALL = 1 << 20
"""No limit on memory is so low that it matters to this many elements."""
_COMPILED_FAMILIES = ("elementwise", "reduction")
_WEAK_DTYPES = frozenset([*dtypes.NARROWER, *dtypes.NARROWER.values()]) - dtypes.UNSIGNED

PRIMITIVES: dict[str, Primitive[Any]] = {}
"""Each registered primitive by its name, which is how exported files refer to it."""


@dataclasses.dataclass(eq=False, repr=False)
class Primitive(Generic[Result]):
    """An operation of the IR. Calling it records an equation inside a trace, and runs it outside one.

    Operands are Arrays of exactly the types that `infer` asks for; parameters are hashable keywords.
    `contract.py` gives the rules' signatures. A pass that misses a rule works on the `definition` instead,
    and raises by name if there is none.
    """

    name: str
    infer: contract.TypeRule
    reference: Callable[..., Any] | None = None
    """(*ndarrays) -> ndarray. The eager path, and the oracle for compiled code."""
    _: dataclasses.KW_ONLY
    prepare: Callable[..., Callable[..., Any]] | None = None
    """(*types, **params) -> the reference for those alone, which gives the same bits sooner."""
    definition: contract.Definition | None = None
    jvp: contract.JvpRule | None = None
    value_and_jvp: contract.ValueAndJvpRule | None = None
    transpose: contract.TransposeRule | None = None
    batch: contract.BatchRule | None = None
    """Not needed by an element-wise primitive, or by one with a `core_rank`."""
    lowering: contract.Lowering | None = None
    in_stages: contract.Definition | None = None
    """(x, divided) -> the result of a `separable` primitive, taken along the other axes first."""
    eager: Callable[[Primitive[Any], Sequence[Array], dict[str, Any]], list[Array]] | None = None
    """(primitive, operands, params) -> results. Replaces `reference` outside a trace."""

    multiple: bool = False
    """It returns a list of results."""
    family: Family = "other"
    traits: Traits = Traits()  # noqa: RUF009
    regions: RegionInterface | None = None
    """For a call, a branch or a loop. Its effects are then those of its Programs."""
    effects: Callable[..., int] | None = None
    """(**params) -> effect flags."""
    weak_from: slice | None = dataclasses.field(default_factory=lambda: slice(None))
    """The operands that must all be weak for the result to be weak. None if it never is."""
    registered: bool = True
    """False for one that is made for a single use, and cannot be exported."""

    def __post_init__(self) -> None:
        if not (self.reference or self.definition):
            raise TypeError(f"the primitive {self.name} needs a reference or a definition.")
        if self.registered and PRIMITIVES.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already a primitive named {self.name}.")

    def __repr__(self) -> str:
        return self.name

    @property
    def maps_leading_axes(self) -> bool:
        """Whether it takes a batch as one more first axis of every operand, and so needs no batching rule."""
        return self.family == "elementwise" or self.traits.core_rank is not None

    def listed(self, results: Any) -> list[Any]:
        """What a rule returned, as a list with an item for each result."""
        return list(results) if self.multiple else [results]

    def require_types(
        self, role: str, results: Sequence[Any], expected: Sequence[Any], source: Source | None = None
    ) -> None:
        """Raise unless a rule's results, or their types, are as expected. A None fits only a None."""
        got = [x.type if isinstance(x, Array) else x if isinstance(x, _Type) else type(x) for x in results]
        if got != expected:
            raise located(TypeError, f"the {role} of {self} gave {got}, but must give {expected}.", source)

    def require_results(
        self, role: str, results: Sequence[Any], equation: Equation, allows_none: bool = False
    ) -> None:
        """Raise unless a rule gave an Array of the type of each of the equation's results."""
        expected: list[_Type] = [y.type for y in equation.outputs]
        if allows_none:
            expected[: len(results)] = [None if x is None else y for x, y in zip(results, expected)]
        self.require_types(role, results, expected, equation.source)

    def result_types(self, types: Sequence[ArrayType], params: dict[str, Any]) -> list[ArrayType]:
        inferred = self.infer(*types, **params)
        return list(inferred) if self.multiple else [inferred]

    def run(self, values: Sequence[np.ndarray], params: dict[str, Any]) -> list[np.ndarray]:
        """The reference's results. The caller silences NumPy's floating-point warnings."""
        if self.reference is None:
            assert self.definition
            with outside_trace():
                results = self.definition(*[Concrete(x, None) for x in values], **params)
            return [x.to_numpy() for x in self.listed(results)]
        made = self.reference(*values, **params)
        return [np.asarray(x) for x in made] if self.multiple else [np.asarray(made)]

    def bind(
        self, operands: Sequence[Array], params: dict[str, Any], source: Source | None = None
    ) -> list[Array]:
        """Apply the primitive, and return its results as a list. A replayed one has a `source`."""
        types = self.result_types([x.type for x in operands], params)
        trace = current_trace.get()
        if trace is not None:
            if trace.folds and self._can_fold(operands, params):
                results = self._fold(operands, params, source)
                if self.family == "view" or self.name in ("convert", "iota"):
                    trace.note_view(results[0], self, operands, params)
                return results
            return trace.record(self, operands, params, types)
        if taping and (taped := self._taped(operands, params, types)) is not None:
            return taped
        if self.eager is not None:
            return self.eager(self, operands, params)
        if "debug_nans" in changed or "debug_infs" in changed:
            watched = hooks.watch_primitive(self, operands, params, source)
            if watched is not None:
                return watched
        if not is_plain(operands) and not config.disable_jit:
            return hooks.run_primitive(self, operands, params)
        if operands and self.family in _COMPILED_FAMILIES and operands[0].type.size >= LARGE:
            return hooks.run_large(self, operands, params) or self.on_numpy(operands, params, types)
        return self.on_numpy(operands, params, types)

    def _taped(
        self, operands: Sequence[Array], params: dict[str, Any], types: Sequence[ArrayType]
    ) -> list[Array] | None:
        """None if it is to run as usual: on constants, or as the operations that it is made of."""
        if not self.registered or Equation(self, (), params, (), UNKNOWN_SOURCE).effects & CALLS_PYTHON:
            refuse_taping()
        if self.eager or not any(type(x) is Placeholder for x in operands) or not (tape := current_tape()):
            return None
        if self.reference is None:
            assert self.definition
            results = self.definition(*[x.with_weak_type(False) for x in operands], **params)
            return [y.with_weak_type(False) for y in self.listed(results)]
        if self.prepare:
            function = self.prepare(*[x.type for x in operands], **params)
        else:
            function = functools.partial(self.reference, **params) if params else self.reference
        return tape.call_numpy(function, operands, types, self.multiple)

    def _can_fold(self, operands: Sequence[Array], params: dict[str, Any]) -> bool:
        if any(map(is_tracer, operands)) or self.traits.collective:
            return False
        return not Equation(self, (), params, (), UNKNOWN_SOURCE).effects & CALLS_PYTHON

    def _fold(self, operands: Sequence[Array], params: dict[str, Any], source: Source | None) -> list[Array]:
        """A number that is computed from literals stays one, so that stability rules can still match it."""
        with outside_trace():
            results = self.bind(operands, params, source)
        if self.multiple or results[0].shape or not operands or not all(map(literal_of, operands)):
            return results
        return [from_literal(Literal(results[0].to_numpy()[()], results[0].type))]

    def on_numpy(
        self, operands: Sequence[Array], params: dict[str, Any], types: Sequence[ArrayType] = ()
    ) -> list[Array]:
        types = types or self.result_types([x.type for x in operands], params)
        if types and types[0].size > _SMALL and operands and self.family != "view":
            require_room(types[0].nbytes, f"the result of {self.name}")
        try:
            with np.errstate(all="ignore"):
                values = self.run([x.to_numpy() for x in operands], params)
        except MemoryError:
            if self.effects or not pool.clear():
                raise
            return self.on_numpy(operands, params, types)
        for value, type in zip(values, types, strict=True):
            if value.shape != type.shape or value.dtype != type.dtype:
                self.require_types("reference", [ArrayType(x.shape, x.dtype) for x in values], types)
        return list(map(Concrete, values, types))

    def __call__(self, *operands: Array, **params: Any) -> Result:
        results = self.bind(operands, params)
        if self.multiple:
            return results  # type: ignore[return-value]
        (result,) = results
        sources = operands[self.weak_from] if self.weak_from else ()
        if sources and sources[0].weakness and result.type.dtype in _WEAK_DTYPES:
            result.weakness = dtypes.joint_weakness([x.weakness for x in sources])
        return result  # type: ignore[return-value]
