"""Sizes that are polynomials in named variables, and the text that declares them."""

from __future__ import annotations

import ast
import dataclasses
import math
import numbers
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.api.devices import option_for_each_leaf
from tracejit.api.inspection import ShapeDtypeStruct, UnknownSize, typeof
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree


class InconclusiveDimensionOperation(Exception):
    """An operation on symbolic sizes has no answer."""


@dataclasses.dataclass(frozen=True, order=True)
class Variable:
    """A named size, with the least and the greatest value that it may have."""

    name: str
    least: int = 1
    greatest: float = math.inf
    scope: Any = dataclasses.field(default=None, compare=False)


Monomial = tuple[Variable, ...]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SymbolicSize(UnknownSize):
    """A constant plus integer multiples of products of variables. Make one with `polynomial`."""

    terms: tuple[tuple[Monomial, int], ...]
    constant: int

    @property
    def variables(self) -> list[Variable]:
        return [x for monomial, _ in self.terms for x in monomial]

    @property
    def scope(self) -> SymbolicScope:
        """That of its variables."""
        return next((x.scope for x in self.variables if x.scope), None) or SymbolicScope()

    @property
    def ranges(self) -> dict[str, Any]:  # type: ignore[override]
        return {x.name: (x.least, x.greatest) for x in self.variables}

    def at(self, values: Mapping[Variable, int]) -> int:
        return self.constant + sum(math.prod(map(values.__getitem__, x), start=n) for x, n in self.terms)

    def __add__(self, other: Any) -> Any:
        if isinstance(other, numbers.Integral):
            return SymbolicSize(self.terms, self.constant + int(other))
        if not isinstance(other, SymbolicSize):
            return NotImplemented
        ours, theirs = dict(self.terms), dict(other.terms)
        factors = {x: ours.get(x, 0) + theirs.get(x, 0) for x in ours | theirs}
        return polynomial(factors, self.constant + other.constant)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, SymbolicSize):
            products = [
                polynomial({tuple(sorted(x + y)): m * n}) for x, m in self.terms for y, n in other.terms
            ]
            return sum(products, self * other.constant + (other - other.constant) * self.constant)
        if not isinstance(other, numbers.Integral):
            return NotImplemented
        return polynomial({x: factor * int(other) for x, factor in self.terms}, self.constant * int(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __repr__(self) -> str:
        parts = ["*".join([str(n)] * (n != 1) + [x.name for x in monomial]) for monomial, n in self.terms]
        return " + ".join(parts + [str(self.constant)] * (self.constant != 0)).replace("+ -", "- ")


def polynomial(factors: Mapping[Monomial, int], constant: int = 0) -> SymbolicSize | int:
    """The size with these multiples of monomials: an int if all are zero."""
    terms = tuple(sorted(term for term in factors.items() if term[1]))
    return SymbolicSize(terms, constant) if terms else constant


def _variables(constraints: Sequence[str]) -> dict[str, Variable]:
    variables: dict[str, Variable] = {}
    for text in constraints:
        if not (found := re.fullmatch(r"\s*([^\W\d]\w*)\s*(>=|<=)\s*(\d+)\s*", text)):
            message = f"symbolic_shape: tracejit takes constraints like 'b >= 2' and 'b <= 8', not {text!r}."
            raise located(NotImplementedError, message)
        name, bound = found[1], int(found[3])
        old = variables.get(name, Variable(name))
        least, greatest = (bound, math.inf) if found[2] == ">=" else (1, bound)
        new = variables[name] = Variable(name, max(old.least, least), min(old.greatest, greatest))
        if new.least > new.greatest:
            raise located(ValueError, f"symbolic_shape: no value of {name} meets {list(constraints)}.")
    return variables


class SymbolicScope:
    """Constraints on named sizes, for several calls of `symbolic_shape` to share."""

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if isinstance(constraints_str, str):
            problem = f"expected a sequence of constraints, but got the string {constraints_str!r}"
            raise located(ValueError, f"SymbolicScope: {problem}.")
        self._constraints = tuple(constraints_str)
        self._variables = _variables(self._constraints)

    def variable(self, name: str) -> Variable:
        """The size of this name, with its bounds."""
        return dataclasses.replace(self._variables.get(name, Variable(name)), scope=self)

    def __repr__(self) -> str:
        return f"SymbolicScope({list(self._constraints)})"


def _scope(operation: str, constraints: Sequence[str], scope: SymbolicScope | None) -> SymbolicScope:
    if scope is not None and constraints:
        raise located(ValueError, f"{operation}: give `constraints` or a `scope`, and not both.")
    return scope or SymbolicScope(constraints)


def _size(node: ast.expr, scope: SymbolicScope) -> Any:
    match node:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name):
            return polynomial({(scope.variable(name),): 1})
        case ast.UnaryOp(ast.USub(), operand):
            return -_size(operand, scope)
        case ast.BinOp(left, ast.Add(), right):
            return _size(left, scope) + _size(right, scope)
        case ast.BinOp(left, ast.Sub(), right):
            return _size(left, scope) - _size(right, scope)
        case ast.BinOp(left, ast.Mult(), right):
            return _size(left, scope) * _size(right, scope)
    message = f"symbolic_shape: tracejit takes names, integers, +, - and *, not {ast.unparse(node)!r}."
    raise located(NotImplementedError, message)


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Any, ...]:
    """The shape that a text such as "b, 2*n, _" names, for a ShapeDtypeStruct in `eval_shape` or `export`.

    `_` and a last `...` take their sizes from `like`. A constraint is a bound such as "b >= 2".
    """
    text = "..." if shape_spec is None else shape_spec.strip()
    try:
        parsed = ast.parse(text or "()", mode="eval").body
    except SyntaxError:
        raise located(ValueError, f"symbolic_shape: {shape_spec!r} is not a list of sizes.") from None
    nodes = parsed.elts if isinstance(parsed, ast.Tuple) else [parsed]
    if like is not None and nodes and ast.unparse(nodes[-1]) == "...":
        nodes[-1:] = [ast.Name("_")] * (len(like) - len(nodes) + 1)
    if like is not None and len(like) != len(nodes):
        raise located(ValueError, f"symbolic_shape: {shape_spec!r} does not have the rank of {like}.")
    scope, sizes = _scope("symbolic_shape", constraints, scope), []
    for node, given in zip(nodes, like or [None] * len(nodes)):
        sizes.append(given if ast.unparse(node) in ("_", "...") else _size(node, scope))
        if sizes[-1] is None:
            raise located(ValueError, f"symbolic_shape: {shape_spec!r} needs a size that `like` lacks.")
        if given is not None and isinstance(sizes[-1], int) and sizes[-1] != given:
            raise located(ValueError, f"symbolic_shape: {shape_spec!r} does not agree with {like}.")
    return tuple(sizes)


def symbolic_args_specs(
    args: Any, shapes_specs: Any, constraints: Sequence[str] = (), scope: SymbolicScope | None = None
) -> Any:
    """A ShapeDtypeStruct for each leaf of `args`. `shapes_specs` is a prefix of it, with a text or None."""
    name, (leaves, structure) = "symbolic_args_specs", pytree.flatten(args)
    if isinstance(args, tuple) and isinstance(shapes_specs, list):
        shapes_specs = tuple(shapes_specs)
    scope, specs = _scope(name, constraints, scope), []
    for leaf, text in zip(leaves, option_for_each_leaf(name, "shapes_specs", shapes_specs, structure)):
        like = typeof(leaf)
        specs.append(ShapeDtypeStruct(symbolic_shape(text, scope=scope, like=like.shape), like.dtype))
    return pytree.unflatten(structure, specs)


def is_symbolic_dim(p: Any) -> bool:
    """Whether a size is symbolic."""
    return isinstance(p, UnknownSize)
