"""Which eigenvalues or singular values a Program combines with their vectors. It runs before `jvp`.

The vectors of a repeated value can be rotated among themselves, at an infinite rate. A differentiable
function of the vectors alone does not change under that rotation, so the derivative may leave it out. One
such as `v @ diag(f(w)) @ v.T` does, by a term in the slope of `f`, and leaving it out would be wrong. So each
decomposition is told, in its parameter `uncoupled`, the positions of the values that never meet a vector.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.primitives.products import dot_general
from tracejit.trace import dtypes
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.ir.regions import map_programs

_REDUCTIONS = ("logsumexp", "mean_square", "norm")
"""Composites whose bodies show all that their derivatives depend on."""


class _Dependence(NamedTuple):
    """What the derivative of an array depends on."""

    values: frozenset[int] = frozenset()
    """The positions of values, counted from 1."""
    vectors: bool = False
    labels: np.ndarray | None = None
    """For each element, the one position that it depends on, or 0. None if that is not known."""


_NOTHING = _Dependence()


def _labelled(labels: np.ndarray) -> _Dependence:
    distinct = labels[tuple(slice(None if stride else 1) for stride in labels.strides)]
    return _Dependence(frozenset(np.unique(distinct).tolist()) - {0}, False, labels)


def _decomposes(program: Program) -> bool:
    return any(x.primitive.traits.spectral for x in program.all_equations())


def _reduced(labels: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """A differentiable sum or extreme of several values treats equal ones alike, so it singles out none."""
    highest = labels.max(axes, initial=0)
    lowest = labels.min(axes, initial=np.iinfo(labels.dtype).max, where=labels != 0)
    return np.where(lowest == highest, highest, 0)


def _labels_after(equation: Equation, operands: Sequence[_Dependence]) -> np.ndarray | None:
    """The labels of the result of an equation that depends on values alone."""
    if any(x.values and x.labels is None for x in operands):
        return None
    labels = [
        x.labels if x.labels is not None else np.broadcast_to(np.int32(0), atom.type.shape)
        for x, atom in zip(operands, equation.inputs)
    ]
    if equation.primitive.family == "view":
        return equation.primitive.run(labels, equation.params)[0]
    if equation.primitive.family == "elementwise":
        first, *others = (label for label, x in zip(labels, operands) if x.values)
        return first if all(np.array_equal(first, other) for other in others) else None
    if equation.primitive.family == "reduction":
        return _reduced(labels[0], equation.params["axes"])
    are_vectors = all(label.ndim == 1 for label in labels)
    if equation.primitive is dot_general and are_vectors and equation.params["contract"][0]:
        return _reduced(np.stack(labels), (0, 1))
    return None


class _Analysis:
    """One answer serves all of a Program's decompositions, since two may be of the same matrix."""

    def __init__(self) -> None:
        self.coupled: set[int] = set()

    def joined(self, parts: Sequence[_Dependence]) -> _Dependence:
        values = frozenset[int]().union(*(x.values for x in parts))
        vectors = any(x.vectors for x in parts)
        if vectors:
            self.coupled |= values
        return _Dependence(values, vectors)

    def outputs(self, program: Program, inputs: Sequence[_Dependence] = ()) -> list[_Dependence]:
        found: dict[Atom, _Dependence] = dict(zip(program.inputs, inputs))
        for equation in program.equations:
            results = self._results(equation, [found.get(x, _NOTHING) for x in equation.inputs])
            found.update((x, y) for x, y in zip(equation.outputs, results) if x.type.dtype in dtypes.INEXACT)
        return [found.get(x, _NOTHING) for x in program.outputs]

    def _results(self, equation: Equation, operands: list[_Dependence]) -> list[_Dependence]:
        reduces = any(is_composite(equation, name) for name in _REDUCTIONS)
        if reduces or equation.primitive in (calls.call, calls.checkpoint):
            return self.outputs(equation.params["body"], operands)
        if equation.primitive is elementwise.stop_gradient:
            return [_NOTHING]
        whole = self.joined([*operands, *(x for body in equation.programs() for x in self.outputs(body))])
        if equation.primitive.traits.spectral:
            shape = equation.outputs[0].type.shape
            values = _labelled(np.broadcast_to(np.arange(1, shape[-1] + 1, dtype=np.int32), shape))
            return [values, *[_Dependence(whole.values, True)] * (len(equation.outputs) - 1)]
        labels = _labels_after(equation, operands) if whole.values and not whole.vectors else None
        return [whole] * len(equation.outputs) if labels is None else [_labelled(labels)]


def _marked(program: Program, coupled: set[int]) -> Program:
    def marked(equation: Equation) -> Equation:
        params = map_programs(equation, lambda body: _marked(body, coupled) if _decomposes(body) else body)
        if equation.primitive.traits.spectral and params["vectors"]:
            count = equation.outputs[0].type.shape[-1]
            params["uncoupled"] = tuple(n for n in range(count) if n + 1 not in coupled)
        return equation.replace(params=params)

    return Program(program.inputs, map(marked, program.equations), program.outputs)


def mark_uncoupled(program: Program, differentiated: Sequence[bool]) -> Program:
    """Values and vectors that both reach `differentiated` outputs are coupled: a caller may combine them."""
    if not _decomposes(program):
        return program
    analysis = _Analysis()
    analysis.joined([x for x, wanted in zip(analysis.outputs(program), differentiated) if wanted])
    return _marked(program, analysis.coupled)
