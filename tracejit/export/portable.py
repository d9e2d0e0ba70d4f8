"""`export.export` and `export.deserialize`: a traced function as an object, and as bytes."""

from __future__ import annotations

import functools
import io
import json
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.api.arguments import Function, as_count
from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.execution.serialization import MALFORMED, Encoder, type_from
from tracejit.export import cases, container, saving, structures
from tracejit.export.container import FileReader
from tracejit.export.errors import ForeignFileError, LoadError
from tracejit.export.loading import decoder_for
from tracejit.export.traced import TracedFunction, tracer_of
from tracejit.runtime.package import VERSION
from tracejit.trace import dtypes
from tracejit.trace.arrays.placement import adopt
from tracejit.trace.boundary import public, public_methods, takes_callbacks, unwrap_callback
from tracejit.trace.errors import located
from tracejit.trace.pytrees.pytree import PyTreeDef


@public_methods()
class ExportedProgram:
    """A function that was traced for arguments of given types. `export` and `deserialize` make one."""

    def __init__(self, traced: TracedFunction) -> None:
        self._traced = traced

    @property
    def fun_name(self) -> str:
        """The function's name."""
        return self._traced.name

    @property
    def in_tree(self) -> PyTreeDef:
        """The structure of (args, kwargs), without the static arguments."""
        return self._traced.in_tree

    @property
    def in_avals(self) -> tuple[ShapeDtypeStruct, ...]:
        """The type of each leaf of `in_tree`."""
        return self._traced.in_avals

    @property
    def out_tree(self) -> PyTreeDef:
        """The structure of the result."""
        return self._traced.out_tree

    @property
    def out_avals(self) -> tuple[ShapeDtypeStruct, ...]:
        """The type of each leaf of `out_tree`."""
        return self._traced.out_avals

    @property
    def platforms(self) -> tuple[str, ...]:
        """Those that it may be called on."""
        return self._traced.platforms

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run it, without its static arguments. It works under `jit` and `vmap`, and `grad` if `has_vjp`."""
        return self._traced.call(args, kwargs)

    def has_vjp(self) -> bool:
        """Whether it can be differentiated, which after `deserialize` depends on `vjp_order`."""
        return self._traced.has_rules or self._traced.stored_vjp is not None

    def vjp(self) -> ExportedProgram:
        """Its reverse-mode derivative: (argument leaves, result cotangents) -> the arguments' cotangents."""
        return type(self)(self._traced.vjp)

    def serialize(self, vjp_order: int = 0) -> bytearray:
        """Its Program and weights as bytes, with its reverse-mode derivatives up to this order."""
        functions = [self._traced]
        for _ in range(as_count(vjp_order, "serialize", "vjp_order")):
            functions.append(functions[-1].vjp)
        return _serialized(functions)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(fun_name={self.fun_name}, ...)"


def _described(x: ShapeDtypeStruct) -> list[Any]:
    flags = [int(x.weakness), x.dtype == dtypes.FLOAT0]
    if all(type(size) is int for size in x.shape):
        return [str(x.type), *flags]
    return [str(x.update(shape=()).type), *flags, [n if type(n) is int else repr(n) for n in x.shape]]


def _type_from(data: Sequence[Any]) -> ShapeDtypeStruct:
    type, weakness, is_float0 = type_from(data[0]), data[1], data[2]
    shape: Any = (
        [n if isinstance(n, int) else cases.NamedSize(n) for n in data[3]] if data[3:] else type.shape
    )
    return ShapeDtypeStruct(shape, dtypes.FLOAT0 if is_float0 else type.dtype, weak_type=weakness)


def _serialized(functions: Sequence[TracedFunction]) -> bytearray:
    """A file as `save` writes it, with no machine code, and with each derivative as one more function."""
    first, encoder = functions[0], Encoder()
    described: list[dict[str, Any]] = []
    table = saving.WeightTable()
    for function in functions:
        entries: list[dict[str, Any]] = []
        for case in function.cases.all:
            numbers = table.numbers(case.weights, each=not (described or entries))
            with saving.storing("serialize"):
                entry = encoder.program(function.portable_program("serialize", case))
            entries.append({"entry": entry, "weights": numbers})
        described.append(
            {
                "name": function.name,
                "parameters": list(function.parameters),
                **entries[0],
                "arguments": structures.describe(function.in_tree),
                "results": structures.describe(function.out_tree),
                "argument_types": list(map(_described, function.in_avals)),
                "result_types": list(map(_described, function.out_avals)),
            }
        )
        if function.cases.declared:
            described[-1]["sizes"] = cases.describe(function.cases, encoder, entries)
    manifest = {
        "tracejit": VERSION,
        **{key: described[0][key] for key in ("name", "parameters", "arguments", "results")},
        "doc": None,
        "static": [],
        "weak_results": [y.weakness for y in first.out_avals],
        "weights": len(first.cases.all[0].weights),
        "targets": [],
        "functions": described,
        "platforms": first.platforms,
        "disabled_checks": first.disabled_checks,
    }
    if first.cases.declared:
        manifest["sizes"] = described[0]["sizes"]
    stream = io.BytesIO()
    container.write(
        stream, manifest, saving.program_tensors(encoder, described[0]["entry"], {}, table.arrays)
    )
    return bytearray(stream.getbuffer())


def read(blob: bytes | bytearray | memoryview) -> TracedFunction:
    if not isinstance(blob, bytes | bytearray | memoryview):
        problem = f"expected the bytes that `serialize` gave, but got a {type(blob).__name__}"
        raise located(TypeError, f"export.deserialize: {problem}. To open a file, use export.load.")
    reader = FileReader(bytes(blob))
    manifest, function = reader.manifest, None
    if "functions" not in manifest:
        problem = "was written by tracejit.export.save. Open its file with tracejit.export.load"
        raise located(ForeignFileError, f"{reader.subject} {problem}.")
    # Outside the `try`, since this calls the user's functions, whose errors are not damage.
    trees = [[structures.rebuild(x[key]) for key in ("arguments", "results")] for x in manifest["functions"]]
    try:
        decoder = decoder_for(json.loads(bytes(reader.tensor("program"))))
        weight = functools.cache(lambda n: adopt(reader.tensor(f"weights/{n}")))
        for x, (in_tree, out_tree) in reversed(list(zip(manifest["functions"], trees))):
            function = TracedFunction(
                x["name"],
                x["parameters"],
                in_tree,
                tuple(map(_type_from, x["argument_types"])),
                out_tree,
                tuple(map(_type_from, x["result_types"])),
                cases.rebuild(x.get("sizes", {"cases": [x]}), decoder, weight),
                tuple(manifest["platforms"]),
                tuple(manifest["disabled_checks"]),
                has_rules=False,
                stored_vjp=function,
            )
    except LoadError:
        raise
    except MALFORMED as error:
        raise reader.damaged(f"its Program cannot be read ({error!r})") from None
    assert function is not None
    return function


@takes_callbacks("f")
def export(f: Function, *, platforms: Sequence[str] | None = None) -> Callable[..., ExportedProgram]:
    """A function that takes examples of `f`'s arguments, or ShapeDtypeStructs, and traces `f` for them.

    Arrays that `f` captures, and shared variables that it reads, keep the values that they have then.
    `platforms` says where the result may be called, "cpu" or "cuda". By default that is the default device's.
    If `f` was jitted with `dynamic_shapes`, the result takes every size of those axes.
    Unlike `save`, this keeps derivatives, and holds no machine code: the first call compiles.
    """
    trace = tracer_of(unwrap_callback(f), platforms)  # it looks for a method, or for the options of `jit`

    def exported(*args: Any, **kwargs: Any) -> ExportedProgram:
        return ExportedProgram(trace(*args, **kwargs))

    return public(exported)


def deserialize(blob: bytes | bytearray | memoryview) -> ExportedProgram:
    """The function whose `serialize` gave these bytes. Trust them as you would a program.

    Bytes that cannot be used raise a `LoadError`, and so do JAX's, which hold StableHLO.
    """
    return ExportedProgram(read(blob))
