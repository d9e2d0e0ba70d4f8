"""Finding a Program's compiled code in the disk cache, and putting it there."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracejit.execution.serialization import Decoder, Encoder, Unregistered, Unstorable
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.primitives.higher_order.composite import is_composite
from tracejit.runtime import cache
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.settings import UNTRACED, config
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.sizes.scopes import as_data


class CompiledCode(NamedTuple):
    """What a back end makes of a Program."""

    layout: Any
    """A `CallLayout` for the CPU, and a `HostProgram` for a GPU."""
    objects: Sequence[bytes]
    """Object files, or one module of PTX."""


class _KeyEncoder(Encoder):
    """The user's functions and lines are only numbered: each process has its own for the same code."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: dict[Any, int] = {}

    def assumptions(self) -> list[Any]:
        """What has been assumed of the dynamic sizes, and so what the code may rely on."""
        return [[as_data(guard.size), guard.differs] for scope in self.scopes for guard in scope.guards]

    def params(self, equation: Equation) -> dict[str, Any]:
        params = dict(equation.params)
        if equation.primitive is callback:
            function = params["function"]
            params["function"] = self.functions.setdefault(function, len(self.functions))
            params["raises"] = isinstance(function, Raiser)
        elif isinstance(routine := params.get("routine"), CFunction):
            params["routine"] = self.functions.setdefault(routine, len(self.functions)), routine.signature
        elif equation.primitive is calls.custom_jvp:
            params["rule"] = is_composite(equation, params["name"])
        return {key: self.value(x) for key, x in params.items()}

    def _object(self, x: Any) -> Any:
        with contextlib.suppress(TypeError):  # not hashable, so not one of them
            if x in self.functions:
                return {"own": self.functions[x]}
        return super()._object(x)


class _EntryDecoder(Decoder):
    def __init__(self, encoder: _KeyEncoder) -> None:
        super().__init__(list(encoder.sources), scopes=list(encoder.scopes))
        self.functions = list(encoder.functions)

    def tagged(self, kind: str, content: Any) -> Any:
        return self.functions[content] if kind == "own" else super().tagged(kind, content)


def cached_code(program: Program, options: Sequence[Any], build: Callable[[], CompiledCode]) -> CompiledCode:
    """What `build` gives, from the disk if it is there. It depends on the Program and `options`."""
    if not cache.is_enabled():
        return build()
    encoder = _KeyEncoder()
    try:
        encoder.program(program)
    except Unstorable:
        return build()
    settings = {name: x for name, x in config.values().items() if name not in (*UNTRACED, "mesh")}
    assumed = encoder.assumptions()
    key = json.dumps([encoder.programs, repr(options), settings, assumed]).encode()
    if (parts := cache.read(key)) is not None:
        with contextlib.suppress(Unregistered):  # only building it would load that module
            return CompiledCode(_EntryDecoder(encoder).value(json.loads(parts[0])), parts[1:])
    code, known = build(), (len(encoder.sources), len(encoder.programs))
    with contextlib.suppress(Unstorable):
        layout = encoder.value(code.layout)
        # A reader can rebuild all that it names, and need assume nothing more.
        if known == (len(encoder.sources), len(encoder.programs)) and assumed == encoder.assumptions():
            cache.write(key, [json.dumps(layout).encode(), *code.objects])
    return code
