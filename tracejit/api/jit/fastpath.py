"""The call path for one signature, written out as Python source.

It checks the shape of the arguments' containers, the settings and the guards in straight-line
code, and leaves the arrays' types to the native `invoke`. Anything unexpected returns `MISS`.
"""

from __future__ import annotations

import collections
import ctypes
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import optree

from tracejit.api.arguments import is_array_like
from tracejit.api.float0 import is_float0
from tracejit.api.refs import Ref
from tracejit.execution.backends.interface import Invoke
from tracejit.guards.borrowing import Borrowed
from tracejit.guards.checks import FAILURES, Guards
from tracejit.guards.kinds import is_constant
from tracejit.guards.watching import Watch
from tracejit.runtime.settings import config, overrides
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.placement import pinned
from tracejit.trace.pytrees.pytree import PyTreeDef, is_rebuilt_sorted
from tracejit.trace.pytrees.registry import flatten_function, registered, static_data_key, static_values
from tracejit.trace.pytrees.static_values import has_key, static_key
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType

MISS = object()
FastPath = Callable[[tuple[Any, ...], dict[str, Any]], Any]
_Kind = optree.PyTreeKind
_FLOAT, _INT = ArrayType((), dtypes.FLOAT64), ArrayType((), dtypes.INT64)
_WATCHED_GUARDS = 200
"""Up to this many guards cost less to check one by one than a Watch does."""
_INLINED_GUARDS = 2000
"""More guards than this are not written out, since Python would take long to compile them."""


def _number(value: Any) -> Any:
    """A Python float or int as a pinned array, made without NumPy. Anything else stays as it is."""
    owner: ctypes.c_double | ctypes.c_int64
    if type(value) is float:
        kind, owner = _FLOAT, ctypes.c_double(value)
    elif type(value) is int and -(2**63) <= value < 2**63:
        kind, owner = _INT, ctypes.c_int64(value)
    else:
        return value
    x = Concrete.__new__(Concrete)
    x.type, x.weakness, x.host, x.address, x.owner = kind, True, None, ctypes.addressof(owner), owner
    return x


def _pinned(value: Any) -> Concrete:
    return pinned(to_input(value, "jit", borrow=True))


def _narrow_number(value: Any) -> Any:
    return _pinned(value) if type(value) in (int, float) else value


def _retry(invoke: Invoke, *leaves: Any) -> Any:
    """Try again, with numbers and NumPy arrays wrapped and every array pinned."""
    arrays = list(leaves)
    for number, leaf in enumerate(leaves):
        if type(leaf) is not Ref and (type(leaf) is not Concrete or leaf.address is None):
            if not is_array_like(leaf) or is_float0(leaf):
                return None
            try:
                arrays[number] = _pinned(leaf)
            except TypeError:  # the slow path knows the argument's name
                return None
    return invoke(*arrays)


class _SourceWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        self.checks_registry = False
        self.checks_origins = False
        self.static: dict[Any, str] = {}
        self.static_data: list[str] = []
        self.keys: list[str] = []
        """Code for `CallArguments.roots`: static arguments, values in static data, and keys of dicts."""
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
        self, value: Any, structure: PyTreeDef, name: str, static: Mapping[Any, Any] | None = None
    ) -> list[str]:
        """Take apart the variable `name`, which must be built like `value`. Returns code for its leaves.

        `static` is given only for the tuple of arguments and the dict of keywords, whose classes are sure.
        """
        if structure.kind == _Kind.LEAF:
            if is_float0(value):
                self.miss_if(f"not {self.constant(is_float0)}({name}) or {name}.shape != {value.shape}")
                return [self.constant(_pinned(value))]
            if type(value) is Ref:
                self.miss_if(
                    f"type({name}) is not {self.constant(Ref)} or {name}.weakness != {value.weakness}"
                )
            elif self.checks_origins and not getattr(value, "shape", ()):
                self.miss_if(f"type({name}) is not {self.constant(type(value))}")
            return [f"number({name})" if type(value) in (int, float) else name]
        if structure.kind == _Kind.NONE:
            self.miss_if(f"{name} is not None")
            return []
        if static is None:
            self.miss_if(f"type({name}) is not {self.constant(structure.type)}")
        if structure.kind in (_Kind.CUSTOM, _Kind.NAMEDTUPLE) and not self.checks_registry:
            self.checks_registry = True
            self.miss_if(f"len({self.constant(registered)}) != {len(registered)}")
        leaves = []
        children, data = self._children(value, structure, name)
        for entry, part, (child, item) in zip(structure.entries(), structure.children(), children):
            if static and entry in static:
                same, key = self.constant(static[entry]), self.constant(static_key(static[entry]))
                self.miss_if(f"{child} is not {same} and not has_key({child}, {key})")
                self.static[entry] = child
            else:
                leaves += self.unpack(item, part, child)
        self.static_data += data
        return leaves

    def _children(
        self, value: Any, structure: PyTreeDef, name: str
    ) -> tuple[list[tuple[str, Any]], list[str]]:
        """Check all that a function can see of one container.

        Returns its children's names and values, and code for its `static_values`.
        """
        if structure.kind == _Kind.CUSTOM:
            flatten = flatten_function(type(value))
            children, data = flatten(value)[:2]
            (name, given) = self._assign(2, f"{self.constant(flatten)}({name})[:2]")
            differs = f"{self.constant(static_data_key)}({given}) != {self.constant(static_data_key(data))}"
            self.miss_if(
                f"{given} is not {self.constant(data)} and {differs}" if is_constant(data) else differs
            )
            values = [
                f"{self.constant(static_values)}({given})[{n}]" for n in range(len(static_values(data)))
            ]
            return list(zip(self._assign(structure.num_children, name), children)), values
        if isinstance(value, collections.defaultdict | collections.deque):
            option = "default_factory" if isinstance(value, dict) else "maxlen"
            self.miss_if(f"{name}.{option} != {self.constant(getattr(value, option))}")
        if not isinstance(value, dict):
            return list(zip(self._assign(len(value), name), value)), []
        if value and is_rebuilt_sorted(value):
            self.miss_if(f"len({name}) != {len(value)}")
            keys = structure.entries()
            children = self._assign(len(keys), "".join(f"{name}[{key!r}], " for key in keys))
            return [(child, value[key]) for child, key in zip(children, keys)], []
        if all(type(key) is str for key in value):
            self.miss_if(f"[*{name}] != {self.constant(list(value))}" if value else name)
        else:
            self.miss_if(f"not has_key([*{name}], {self.constant(static_key(list(value)))})")
            self.keys += [f"[*{name}][{n}]" for n, key in enumerate(value) if not is_constant(key)]
        names = dict(zip(value, self._assign(len(value), f"{name}.values()"))) if value else {}
        return [(names[key], value[key]) for key in structure.entries()], []

    def check(
        self, guards: Guards, values: Any, roots: Sequence[str], captured: Sequence[Array | Borrowed]
    ) -> list[str]:
        """Check the guards, which read `values` now. Returns code for the captured values."""
        watch = Watch(guards, values) if values and len(values) > _WATCHED_GUARDS else None
        known = watch.values if watch else {}
        if len(guards.guards) - len(known) > _INLINED_GUARDS:
            self.miss_if(f"(values := {self.constant(guards.check)}([{', '.join(roots)}])) is None")
            names = [f"values[{n}]" for n in range(len(guards.guards))]
        else:
            conditions, names = guards.write(roots, self.constant, known)
            for condition in [f"not {self.constant(watch.holds)}()", *conditions] if watch else conditions:
                self.miss_if(condition)
        return [
            f"{self.constant(x.take)}({names[x.guard]})" if isinstance(x, Borrowed) else self.constant(x)
            for x in captured
        ]

    def pack(self, structure: PyTreeDef, leaves: Any) -> str:
        """An expression that builds a pytree from the next of these names."""
        kind = structure.kind
        if kind in (_Kind.LEAF, _Kind.NONE):
            return next(leaves) if kind == _Kind.LEAF else "None"
        if kind not in (_Kind.TUPLE, _Kind.LIST, _Kind.DICT):
            own = ", ".join(itertools.islice(leaves, structure.num_leaves))
            return f"{self.constant(structure.unflatten)}([{own}])"
        parts = [self.pack(child, leaves) for child in structure.children()]
        if kind == _Kind.DICT:
            in_order: Any = structure.one_level().unflatten(parts)  # type: ignore[union-attr]
            return "{" + ", ".join(f"{self.constant(key)}: {part}" for key, part in in_order.items()) + "}"
        return ("[{}]" if kind == _Kind.LIST else "({})").format("".join(part + ", " for part in parts))


def write_fast_path(
    example: tuple[Any, Any],
    arguments: PyTreeDef,
    static: Mapping[Any, Any],
    guards: Guards,
    roots: Sequence[Any],
    invoke: Invoke,
    captured: Sequence[Array | Borrowed],
    results: PyTreeDef,
    depends_on_origins: bool = False,
) -> FastPath:
    """`example` is (args, kwargs), with None for those in `static`, and `arguments` is its structure."""
    writer = _SourceWriter()
    writer.checks_origins = depends_on_origins
    constant = writer.constant
    changed = [
        "tracing() is not None",
        f"config.base is not {constant(config.base)}",
        f"overrides() != {constant(overrides.get())}",
    ]
    writer.miss_if(" or ".join(changed))
    leaves = []
    for value, structure, name in zip(example, arguments.children(), ("args", "kwargs")):
        leaves += writer.unpack(value, structure, name, static)
    names = [*map(writer.static.__getitem__, static), *writer.static_data, *writer.keys]
    for late in guards.of_lowerings():
        writer.check(late, late.check(()), (), ())
    leaves[:0] = writer.check(guards, guards.check(roots), names, captured)
    operands = "".join(f"{leaf}, " for leaf in leaves)
    packed = writer.pack(results, (f"results[{number}]" for number in itertools.count()))
    checks = "\n        ".join(writer.lines)
    source = f"""
def call(args, kwargs):
    try:
        {checks}
    except FAILURES:
        return MISS
    results = invoke({operands})
    if results is None:
        results = retry(invoke, {operands})
        if results is None: return MISS
    return {packed}
"""
    space = {"MISS": MISS, "config": config, "invoke": invoke, "retry": _retry, "has_key": has_key}
    space.update(writer.constants, FAILURES=FAILURES, tracing=current_trace.get, overrides=overrides.get)
    space["number"] = _narrow_number if config.narrow_inputs else _number
    exec(compile(source, "<tracejit call path>", "exec"), space)
    return space.pop("call")  # type: ignore[return-value]
