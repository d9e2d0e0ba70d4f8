"""The call path for one signature, written out as Python source.

It checks the shape of the arguments' containers, the settings and the guards in straight-line
code, and leaves the arrays' types to the native `invoke`. Anything unexpected returns `MISS`.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import optree

from tracejit.api.compilation import Invoke, pinned
from tracejit.api.guards import Guards
from tracejit.api.tracing import is_array_like
from tracejit.runtime.settings import config, overrides
from tracejit.trace.array import Array, Concrete
from tracejit.trace.conversion import to_array
from tracejit.trace.pytree import PyTreeDef
from tracejit.trace.tracer import current_trace

MISS = object()
FastPath = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_Kind = optree.PyTreeKind


def static_key(value: Any) -> Hashable:
    """Tells apart what Python calls equal but a trace does not: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(static_key, value)
    return type(value), repr(value) if isinstance(value, float) else value


def _is_static(value: Any, key: Hashable) -> bool:
    try:
        return bool(static_key(value) == key)
    except (TypeError, ValueError):
        return False


def _retry(invoke: Invoke, *leaves: Any) -> Any:
    """Try again, with numbers and NumPy arrays wrapped and every array pinned."""
    arrays = list(leaves)
    for number, leaf in enumerate(leaves):
        if type(leaf) is not Concrete or leaf.address is None:
            if not is_array_like(leaf):
                return None
            arrays[number] = pinned(to_array(leaf, "jit", borrow=True))
    return invoke(*arrays)


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.names = (f"x{number}" for number in itertools.count())

    def constant(self, value: Any) -> str:
        name = f"k{len(self.constants)}"
        self.constants[name] = value
        return name

    def miss_if(self, condition: str) -> None:
        self.lines.append(f"if {condition}: return MISS")

    def _assign(self, count: int, source: str) -> list[str]:
        names = list(itertools.islice(self.names, count))
        self.lines.append(f"[{', '.join(names)}] = {source}")
        return names

    def unpack(
        self, structure: PyTreeDef, name: str, static: Mapping[Any, Any] = {}, trusted: bool = False
    ) -> list[str]:
        """Take the value called `name` apart. Returns the names of its leaves."""
        kind = structure.kind
        if kind == _Kind.LEAF:
            return [name]
        if kind == _Kind.NONE:
            self.miss_if(f"{name} is not None")
            return []
        if kind not in (_Kind.TUPLE, _Kind.LIST, _Kind.NAMEDTUPLE, _Kind.DICT):
            return self._assign(structure.num_leaves, f"{self.constant(structure.flatten_up_to)}({name})")
        if not trusted:
            self.miss_if(f"type({name}) is not {self.constant(structure.type)}")
        if kind == _Kind.DICT:
            self.miss_if(f"len({name}) != {structure.num_children}" if structure.num_children else name)
            items = [f"{name}[{self.constant(key)}]" for key in structure.entries()]
            children = self._assign(len(items), f"[{', '.join(items)}]") if items else []
        else:
            children = self._assign(structure.num_children, name)
        leaves = []
        for entry, child, part in zip(structure.entries(), children, structure.children()):
            if entry in static:
                value, key = self.constant(static[entry]), self.constant(static_key(static[entry]))
                self.miss_if(f"{child} is not {value} and not is_static({child}, {key})")
            else:
                leaves += self.unpack(part, child)
        return leaves

    def pack(self, structure: PyTreeDef, leaves: Any) -> str:
        """An expression that builds a pytree from the next of these names."""
        kind = structure.kind
        if kind in (_Kind.LEAF, _Kind.NONE):
            return next(leaves) if kind == _Kind.LEAF else "None"
        if kind not in (_Kind.TUPLE, _Kind.LIST, _Kind.DICT):
            return f"{self.constant(structure.unflatten)}([{', '.join(itertools.islice(leaves, structure.num_leaves))}])"
        parts = [self.pack(child, leaves) for child in structure.children()]
        if kind == _Kind.DICT:
            in_order: Any = structure.one_level().unflatten(parts)  # type: ignore[union-attr]
            return "{" + ", ".join(f"{self.constant(key)}: {part}" for key, part in in_order.items()) + "}"
        return ("[{}]" if kind == _Kind.LIST else "({})").format("".join(part + ", " for part in parts))


def write_fast_path(
    arguments: PyTreeDef,
    static: Mapping[Any, Any],
    guards: Guards,
    invoke: Invoke,
    captured: Sequence[Array],
    results: PyTreeDef,
) -> FastPath:
    """`arguments` is the structure of (args, kwargs), with None for those in `static`."""
    writer = _Writer()
    constant = writer.constant
    changed = [
        "tracing() is not None",
        f"config.base is not {constant(config.base)}",
        f"overrides() != {constant(overrides.get())}",
    ]
    changed += [
        f"{constant(space)}[{name!r}] is not {constant(value)}" for space, name, value in guards.names
    ]
    changed += [f"{constant(cell)}.cell_contents is not {constant(value)}" for cell, value in guards.cells]
    writer.miss_if(" or ".join(changed))
    leaves = list(map(constant, captured))
    for structure, name in zip(arguments.children(), ("args", "kwargs")):
        leaves += writer.unpack(structure, name, static, trusted=True)
    operands = "".join(f"{leaf}, " for leaf in leaves)
    packed = writer.pack(results, (f"results[{number}]" for number in itertools.count()))
    checks = "\n        ".join(writer.lines)
    source = f"""
def call(args, kwargs):
    try:
        {checks}
    except (KeyError, ValueError):
        return MISS
    results = invoke({operands})
    if results is None:
        results = retry(invoke, {operands})
        if results is None: return MISS
    return {packed}
"""
    space = {"MISS": MISS, "config": config, "invoke": invoke, "retry": _retry, "is_static": _is_static}
    space.update(writer.constants, tracing=current_trace.get, overrides=overrides.get)
    exec(compile(source, "<tracejit call path>", "exec"), space)
    return space.pop("call")  # type: ignore[return-value]
