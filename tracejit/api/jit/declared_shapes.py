"""Which axes of the arguments are dynamic: those that `dynamic_shapes` names, or that change."""

from __future__ import annotations

import ast
import operator
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NoReturn

from tracejit.api.arguments import Function, argument_name, describe_argument, positional_names
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.sizes.patterns import Mismatch, ShapePattern, Sizing
from tracejit.trace.sizes.scopes import SizeScope
from tracejit.trace.types import Shape

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Pow: operator.pow}
_SYNTAX = "Write names, integers, _ and ..., with +, - and *, as in 'batch, 2*n + 1, _'."


def _is_specification(x: Any) -> bool:
    """Text, or a shape such as `symbolic_shape` gives, whose sizes print as that text would have them."""
    is_size = lambda n: isinstance(n, int) or hasattr(type(n), "__index__")
    return x is None or isinstance(x, str) or (type(x) is tuple and bool(x) and all(map(is_size, x)))


class DeclaredShapes:
    def __init__(self, name: str, function: Function, given: Any, static: frozenset[int | str]) -> None:
        self.name, self.function, self.scope = name, function, SizeScope()
        self.symbols: dict[str, Any] = {}
        if not isinstance(given, Mapping) or not all(type(key) in (int, str) for key in given):
            expected = "'auto', or a dict from arguments' names or positions to shapes such as 'batch, 64'"
            raise located(TypeError, f"{name}: dynamic_shapes must be {expected}, but got {given!r}.")
        self.positional = positional_names(function)
        self.trees = {self._place(key, static): tree for key, tree in given.items()}
        if len(self.trees) < len(given):
            self._refuse("names an argument both by name and by position")
        specifications = pytree.flatten(list(given.values()), _is_specification)[0]
        self.parsed = {str(x): self.parse(x) for x in specifications}

    def _refuse(self, problem: str, advice: str = "") -> NoReturn:
        raise located(ValueError, f"{self.name}: dynamic_shapes {problem}. {advice}".rstrip())

    def _place(self, key: int | str, static: frozenset[int | str]) -> int | str:
        """An argument's name, if it has one."""
        code = getattr(self.function, "__code__", None)
        if isinstance(key, int) and -len(self.positional) <= key < len(self.positional):
            key = self.positional[key]
        elif code and not hasattr(self.function, "__wrapped__"):
            is_open = code.co_flags & (4 if isinstance(key, int) else 8)  # *args, or **kwargs
            if not is_open and key not in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]:
                self._refuse(f"names the argument {key!r}, but the function takes {tuple(self.positional)}")
        if key in static:
            self._refuse(f"names the argument {key!r}, which is static")
        return key

    def parse(self, specification: Any) -> list[Any]:
        """A size for each axis, None for one that stays as it is, and Ellipsis for any number of those."""
        if specification is None:
            return [...]
        if not _is_specification(specification):
            self._refuse(f"must hold shapes such as 'batch, 64', but got {specification!r}")
        text = str(specification).strip().replace("^", "**")
        try:
            whole = ast.parse(text or "()", mode="eval").body
        except SyntaxError:
            self._refuse(f"cannot read {specification!r}", _SYNTAX)

        def size(node: ast.expr) -> Any:
            if isinstance(node, ast.Constant) and type(node.value) is int:
                return node.value
            if isinstance(node, ast.Name) and node.id != "_":
                if node.id not in self.symbols:
                    self.symbols[node.id] = self.scope.new_symbol(node.id)
                return self.symbols[node.id]
            if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
                left, right = size(node.left), size(node.right)
                if not isinstance(node.op, ast.Pow) or (type(right) is int and right >= 0):
                    return _OPERATORS[type(node.op)](left, right)
            self._refuse(f"cannot read {ast.unparse(node)!r} in {specification!r}", _SYNTAX)

        placeholders = {"_": None, "...": ...}
        nodes = whole.elts if isinstance(whole, ast.Tuple) else [whole]
        sizes = [
            placeholders[x] if (x := ast.unparse(node)) in placeholders else size(node) for node in nodes
        ]
        if sum(x is ... for x in sizes) > 1:
            self._refuse(f"has ... twice in {specification!r}")
        return sizes

    def _for_leaves(self, structure: PyTreeDef) -> list[Any]:
        """The specification of each leaf of (args, kwargs)."""
        args, kwargs = structure.children()
        places = [self.positional[n] if n < len(self.positional) else n for n in range(args.num_children)]
        found: list[Any] = []
        for place, part in zip([*places, *kwargs.entries()], [*args.children(), *kwargs.children()]):
            given, outline = pytree.flatten(self.trees.get(place), _is_specification)
            try:
                subtrees = outline.flatten_up_to(pytree.unflatten(part, range(part.num_leaves)))
            except ValueError:
                root = argument_name(self.positional, place)
                self._refuse(
                    f"does not fit: {pytree.describe_difference(outline, part, root, as_prefix=True)}"
                )
            found += [x for x, subtree in zip(given, subtrees) for _ in pytree.flatten(subtree)[0]]
        return found

    def sizing(self, structure: PyTreeDef, shapes: Sequence[Shape]) -> Sizing:
        """It raises if the shapes break the specification."""
        declared = []
        for n, (specification, shape) in enumerate(zip(self._for_leaves(structure), shapes)):
            sizes = list(self.parsed.get(str(specification), [...]))
            for axis in [axis for axis, size in enumerate(sizes) if size is ...]:
                sizes[axis : axis + 1] = [None] * (len(shape) - len(sizes) + 1)
            if len(sizes) != len(shape):
                leaf = describe_argument(self.function, structure, n)
                self._refuse(f"gives {leaf} the shape {specification!r}, but it has the shape {shape}")
            declared.append(tuple(actual if size is None else size for size, actual in zip(sizes, shape)))
        pattern = ShapePattern(self.scope, declared)
        try:
            return Sizing(
                pattern, pattern.match(shapes, lambda n: describe_argument(self.function, structure, n))
            )
        except Mismatch as error:
            raise located(ValueError, f"{self.name}: dynamic_shapes {error}") from None


class ObservedShapes:
    """For "auto". Axes whose sizes have changed are dynamic, and share a symbol while they stay equal."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.history: dict[Hashable, tuple[list[Any], list[Any]]] = {}
        """By the arguments' structure and ranks: each axis's first size, and its group of equal axes."""

    def sizing(self, structure: PyTreeDef, shapes: Sequence[Shape]) -> Sizing:
        sizes = [size for shape in shapes for size in shape]
        key = structure, tuple(map(len, shapes))
        first, groups = self.history.get(key, (sizes, sizes))
        first = [size if size == old else None for size, old in zip(sizes, first)]
        numbers: dict[Any, int] = {}
        groups = [numbers.setdefault(pair, len(numbers)) for pair in zip(groups, sizes)]
        self.history[key] = first, groups
        scope, symbols, values, axes = SizeScope(adapts=True), {}, {}, iter(zip(first, groups))
        declared = [list(shape) for shape in shapes]
        for n, shape in enumerate(shapes):
            for axis, (size, (fixed, group)) in enumerate(zip(shape, axes)):
                if fixed is None and group not in symbols:
                    leaf = describe_argument(self.function, structure, n).removeprefix("the argument ")
                    symbols[group] = scope.new_symbol(f"{leaf}.shape[{axis}]")
                    values[scope.symbols[-1]] = size
                declared[n][axis] = symbols[group] if fixed is None else size
        return Sizing(ShapePattern(scope, list(map(tuple, declared))), values)
