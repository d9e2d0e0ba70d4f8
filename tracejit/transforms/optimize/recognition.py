"""Finding attention that is written out, as `softmax(mask(q @ k.T * scale + bias)) @ v`.

It runs before differentiation and before compilation. Axes are labelled by their place in the scores.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.primitives import elementwise, reductions, views
from tracejit.primitives.fused.attention import attend, tiles_pay
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.primitives.products import dot_general, free_axes
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Program
from tracejit.trace.rewriter import rewrite
from tracejit.trace.tracing.interpreter import Values
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize.half_planes import axis_places, half_plane

Labels = tuple[Any, ...]
"""A label for each axis: that of the scores, "inner" for the head dimension, or None for a size of 1."""

_MAX_SCORE_CHAIN = 6
"""How many element-wise operations back the search for `q @ k.T` goes."""
_MAX_SCALE = 1e6
"""The scale is applied to `q` in place of the scores. A more extreme one could leave the range there."""


class _Term(NamedTuple):
    atom: Atom
    labels: Labels


class _NoMatch(Exception):
    pass


def _require(condition: object) -> None:
    if not condition:
        raise _NoMatch


def recognize_attention(program: Program) -> Program:
    if not any(is_composite(equation, "softmax") for equation in program.equations):
        return program
    definitions, uses = program.definitions(), program.uses()
    matches = {}
    for equation in program.equations:
        for side in range(2) if equation.primitive is dot_general else ():
            try:
                matches[equation] = _Match(definitions, uses, equation, side)
            except _NoMatch:
                continue

    values = Values()

    def recognized(equation: Equation, operands: list[Array]) -> list[Array] | None:
        values.update(zip(equation.inputs, operands))
        return [matches[equation].apply(values)] if equation in matches else None

    return eliminate_dead_code(rewrite(program, recognized)) if matches else program


class _Match:
    """A matrix multiplication whose operand on one `side` is the softmax of scores, or else _NoMatch."""

    def __init__(
        self, definitions: dict[Atom, Equation], uses: dict[Atom, int], mix: Equation, side: int
    ) -> None:
        self.definitions, self.uses = definitions, uses
        softmax, contract, batch = self._made(mix.inputs[side]), mix.params["contract"], mix.params["batch"]
        _require(is_composite(softmax, "softmax"))
        scores, v = softmax.inputs[0], mix.inputs[1 - side]
        (peak,) = (x for x in softmax.params["body"].equations if x.primitive is reductions.reduce_max)
        free = free_axes(mix.inputs[0].type, mix.inputs[1].type, contract, batch)
        _require(peak.params["axes"] == contract[side] and len(contract[side]) == len(free[1 - side]) == 1)
        _require(scores.type.dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and scores.type.size and v.type.size)
        self.shape, (self.key,) = scores.type.shape, contract[side]
        partners = dict(zip(contract[1 - side] + batch[1 - side], contract[side] + batch[side]))
        self.v = _Term(v, tuple(partners.get(axis, "inner") for axis in range(v.type.ndim)))
        self.result = (*batch[side], *((*free[side], "inner") if side == 0 else ("inner", *free[side])))

        self.scale = 1.0
        self.fill: float | None = None
        self.factors: list[tuple[Any, Atom]] = []
        self.biases: list[tuple[_Term, float]] = []
        self.masks: list[tuple[_Term, bool]] = []
        self._product(*self._scores(_Term(scores, tuple(range(scores.type.ndim)))))
        queries = [axis for axis in free[side] if axis in self.q.labels and axis not in self.k.labels]
        _require(queries)
        self.query = max(queries, key=self.shape.__getitem__)
        _require(tiles_pay(self.shape[self.query], self.shape[self.key]))

    def _made(self, x: Atom) -> Equation:
        """The equation of a value that nothing else needs. If something did, it would be stored anyway."""
        _require(x in self.definitions and self.uses[x] == 1)
        return self.definitions[x]

    def _source(self, term: _Term) -> _Term:
        """What a term is a broadcast or a transpose of."""
        while (view := self.definitions.get(term.atom)) and (places := axis_places(view)) is not None:
            term = _Term(view.inputs[0], tuple(None if n is None else term.labels[n] for n in places))
        return term

    def _constant(self, x: Atom) -> float | None:
        plane = half_plane(self.definitions, x)
        return None if plane is None or plane.constant is None else float(plane.constant)

    def _leads_to_product(self, x: Atom, depth: int = _MAX_SCORE_CHAIN) -> bool:
        equation = self.definitions.get(x) if depth else None
        if equation is None or equation.primitive.family != "elementwise":
            return equation is not None and equation.primitive in (dot_general, views.transpose)
        return any(self._leads_to_product(operand, depth - 1) for operand in equation.inputs)

    def _scores(self, term: _Term) -> tuple[Equation, Labels]:
        """Go back from the scores to `q @ k.T`, and note what is done to it on the way."""
        x, labels = term
        while (equation := self._made(x)).primitive is not dot_general:
            if equation.primitive is views.transpose:
                x = equation.inputs[0]
                labels = tuple(labels[n] for n in views.inverse_permutation(equation.params["permutation"]))
                continue
            _require(
                equation.primitive in (elementwise.select, elementwise.add, elementwise.mul, elementwise.div)
            )
            first = equation.primitive is elementwise.div or self._leads_to_product(equation.inputs[-2])
            x, other = equation.inputs[-2:] if first else equation.inputs[:-3:-1]
            constant, source = self._constant(other), self._source(_Term(other, labels))
            if equation.primitive is elementwise.select:
                _require(constant is not None and not self.biases and not self.factors)
                fill = self.scale * (constant or 0)
                _require(self.fill in (None, fill) and fill < math.inf)
                self.fill = fill
                self.masks += self._conditions(_Term(equation.inputs[0], labels), first)
            elif equation.primitive is elementwise.add:
                _require(not self.factors)
                self.biases.append((source, self.scale))
            elif constant is not None:
                _require(1 / _MAX_SCALE < abs(constant) < _MAX_SCALE)
                self.scale *= constant if equation.primitive is elementwise.mul else 1 / constant
            else:
                _require(source.atom.type.size == 1)
                self.factors.append((equation.primitive, source.atom))
        return equation, labels

    def _conditions(self, term: _Term, wanted: bool) -> Iterator[tuple[_Term, bool]]:
        """Terms that must each have a truth value, for this one to have the `wanted` one."""
        term = self._source(term)
        equation = self.definitions.get(term.atom)
        joins = elementwise.bitwise_and if wanted else elementwise.bitwise_or
        if equation is None or equation.primitive not in (joins, elementwise.bitwise_not):
            yield term, wanted
            return
        for x in equation.inputs:
            yield from self._conditions(_Term(x, term.labels), wanted == (equation.primitive is joins))

    def _product(self, equation: Equation, labels: Labels) -> None:
        contract, batch = equation.params["contract"], equation.params["batch"]
        _require(len(contract[0]) == 1 and equation.inputs[0].type.size)
        free = free_axes(equation.inputs[0].type, equation.inputs[1].type, contract, batch)
        rest = iter(labels[len(batch[0]) :])
        terms = []
        for x, shared, own in zip(equation.inputs, batch, free):
            places = dict(zip(shared, labels)) | {axis: next(rest) for axis in own}
            terms.append(_Term(x, tuple(places.get(axis, "inner") for axis in range(x.type.ndim))))
        self.q, self.k = terms[::-1] if self.key in terms[0].labels else terms
        _require(self.key not in self.q.labels)

    def _causal(self, term: _Term, wanted: bool) -> int | None:
        plane = half_plane(self.definitions, term.atom)
        if plane is None or plane.inside == plane.outside:
            return None
        sign = 1 if plane.inside == wanted else -1
        slopes = {label: sign * slope for label, slope in zip(term.labels, plane.slopes) if slope}
        offset = plane.offset if sign > 0 else -plane.offset - 1
        return offset if slopes == {self.query: 1, self.key: -1} else None

    def apply(self, values: Values) -> Array:
        batch = [axis for axis in range(len(self.shape)) if axis not in (self.query, self.key)]

        def arranged(term: _Term, *last: Any) -> Array:
            return _arranged(values[term.atom], term.labels, (*batch, *last))

        def matrices(term: _Term, length: int) -> Array:
            x = arranged(term, length, "inner")
            return views.stretched(x, (*(self.shape[axis] for axis in batch), *x.shape[-2:]))

        def joined(operation: elementwise.Operation, old: Array | None, new: Array) -> Array:
            shape = new.shape if old is None else tuple(map(max, old.shape, new.shape))
            return new if old is None else operation(views.stretched(old, shape), views.stretched(new, shape))

        q, bias, mask, causal = matrices(self.q, self.query), None, None, None
        for operation, factor in self.factors:
            q = operation(q, views.broadcast(views.reshape(values[factor], shape=()), shape=q.shape, axes=()))
        for term, scale in self.biases:
            bias = joined(elementwise.add, bias, arranged(term, self.query, self.key) * scale)
        for term, wanted in self.masks:
            if (offset := self._causal(term, wanted)) is not None:
                causal = offset if causal is None else min(causal, offset)
            else:
                shown = arranged(term, self.query, self.key)
                shown = shown if wanted else elementwise.bitwise_not(shown)
                mask = joined(elementwise.bitwise_and, mask, shown)
        result = attend(
            q,
            matrices(self.k, self.key),
            matrices(self.v, self.key),
            scale=self.scale,
            bias=bias,
            mask=mask,
            causal=causal,
            fill=-math.inf if self.fill is None else self.fill,
        )
        return _arranged(result, (*batch, self.query, "inner"), self.result)


def _arranged(x: Array, labels: Labels, order: Sequence[Any]) -> Array:
    """`x` with its axes in an order, and a size of 1 for each label that it lacks."""
    axes = sorted(range(x.ndim), key=lambda axis: -1 if labels[axis] is None else order.index(labels[axis]))
    sizes = dict(zip(labels, x.shape))
    shape = tuple(sizes.get(label, 1) for label in order)
    return views.reshape(views.transpose(x, permutation=tuple(axes)), shape=shape)
