"""`export.load`, and the function that it returns."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections.abc import Iterator
from typing import Any

from tracejit.api.arguments import argument_name, as_arrays
from tracejit.api.tracing import with_weakness
from tracejit.execution.backends import backend_of, compilation
from tracejit.execution.backends.interface import Invoke
from tracejit.execution.code_cache import CompiledCode
from tracejit.execution.dispatch import bind, is_debugging
from tracejit.execution.serialization import MALFORMED, Decoder, Unregistered
from tracejit.export import container, trees
from tracejit.export.container import FileReader
from tracejit.export.errors import LoadError
from tracejit.numpy.operands import conform
from tracejit.primitives.higher_order import calls
from tracejit.runtime.devices import CPU, Device, current_device
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Placed, Residence, committed_device, is_plain, pinned
from tracejit.trace.boundary import public
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import StoredSource
from tracejit.trace.lists import Flags
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType


@dataclasses.dataclass(frozen=True)
class _NoDerivative(calls.CustomRule):
    name: str

    def specialize(self, nonzero: Flags) -> calls.RuleProgram:
        raise located(
            TypeError,
            f"{self.name} was loaded from a file, which holds no derivatives. Export its gradient as well, "
            "or pass its arguments through lax.stop_gradient.",
        )


def decoder_for(stored: dict[str, Any]) -> Decoder:
    sources = [StoredSource(*x) for x in stored["sources"]]
    try:
        return Decoder(sources, stored["programs"])
    except Unregistered:
        # The libraries that register primitives or checks, and are loaded on demand.
        import tracejit.nn.functional
        import tracejit.sparse  # noqa: F401

        return Decoder(sources, stored["programs"])


class Exported:
    """A function that was loaded from a file. Call it as the original, or inside `jit` and `vmap`."""

    targets: tuple[str, ...]
    """Those that the file holds code for."""

    def __init__(self, reader: FileReader, verify: bool) -> None:
        manifest, stored = reader.manifest, json.loads(bytes(reader.tensor("program")))
        self.__name__, self.__doc__, self.targets = manifest["name"], manifest["doc"], (*manifest["targets"],)
        self._decoder = decoder_for(stored)
        self._program = self._decoder.programs[stored["entry"]]
        self._codes = {name: x for name, x in stored["targets"].items() if x["abi"] == container.ABI}
        self._objects = {
            name: [bytes(reader.tensor(f"code/{name}/{n}")) for n in range(code["objects"])]
            for name, code in stored["targets"].items()
        }
        weights = [reader.tensor(f"weights/{n}", verify) for n in range(manifest["weights"])]
        self._weights: dict[Device, list[Array]] = {CPU: list(map(Concrete, weights))}
        self._name_of = functools.partial(argument_name, manifest["parameters"])
        self._weak = manifest["weak_results"]
        self._static = {self._name_of(place): value for place, value in manifest["static"]}
        self._results = trees.StoredTree(manifest["results"])
        args, kwargs = trees.StoredTree(manifest["arguments"]).children
        names = [*map(self._name_of, args.keys), *kwargs.keys]
        self._arguments = dict(zip(names, args.children + kwargs.children))
        self._types = self._program.input_types[len(weights) :]
        self._reader = reader
        self._bound: dict[Any, Invoke] = {}
        self._executables: dict[Device, Any] = {}

    @property
    def target(self) -> str | None:
        """The stored code that runs on the default device. None if the first call compiles instead."""
        return backend_of(current_device()).best_target(self._codes)

    def __repr__(self) -> str:
        return f"<exported {self.__name__}({', '.join(map(str, self._types))}) for {list(self.targets)}>"

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        given = {**{self._name_of(n): x for n, x in enumerate(args)}, **kwargs}
        if len(given) != len(args) + len(kwargs) or given.keys() != self._arguments.keys():
            got = [*map(self._name_of, range(len(args))), *kwargs]
            raise ValueError(
                f"it takes the arguments ({', '.join(self._arguments)}), but got ({', '.join(got)})"
            )
        for name, tree in self._arguments.items():
            if name not in self._static:
                yield from tree.leaves(given[name], name)
                continue
            value = trees.plain_value(given[name], f"the static argument {name}")
            if json.dumps(value) != json.dumps(self._static[name]):  # as text, since True == 1 == 1.0
                saved = self._decoder.value(self._static[name])
                raise ValueError(f"the static argument {name} should be {saved!r}, but is {given[name]!r}")

    def _operand(self, path: str, x: Array, type: ArrayType) -> Array:
        if x.type is type:
            return x
        may_convert = x.weakness and x.shape == type.shape
        if may_convert and dtypes.promote([(x.dtype, True), (type.dtype, False)])[0] == type.dtype:
            return conform(self.__name__, x, (type.dtype, False))
        problem = f"the argument {path} should be {type}, as when it was saved, but is {x.type}"
        raise located(
            TypeError, f"{self.__name__}: {problem}. Convert or pad it, or export another function."
        )

    def _prepare(self, device: Device) -> None:
        """Offer the compiler the stored code for a device, so that it compiles nothing."""
        if device not in self._weights:
            self._weights[device] = [
                Placed(Residence(device, False, x.to_numpy()), x.type) for x in self._weights[CPU]
            ]
        name = backend_of(device).best_target(self._codes)
        if name is not None:
            code = CompiledCode(self._decoder.value(self._codes[name]["layout"]), self._objects[name])
            self._executables[device] = compilation.adopt(self._program, backend_of(device), code)

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._reader.require_unchanged()
        try:
            leaves = list(self._leaves(args, kwargs))
        except ValueError as error:
            raise located(TypeError, f"{self.__name__}: {error}.") from None
        describe = lambda number: f"the argument {leaves[number][0]}"
        arrays = as_arrays([x for _, x in leaves], self.__name__, describe, borrow=True)
        arrays = [self._operand(path, x, type) for (path, _), x, type in zip(leaves, arrays, self._types)]
        if current_trace.get() is not None:
            name, body = self.__name__, self._program
            operands = [*self._weights[CPU], *arrays]
            results = calls.custom_jvp(*operands, name=name, body=body, rule=_NoDerivative(name), captured=0)
            return self._results.build(iter(with_weakness(results, self._weak)))
        device, plain = committed_device(arrays) or current_device(), is_plain(arrays)
        key = device, plain, config.codegen(), config.strict_mode, is_debugging()
        if key not in self._bound:
            self._prepare(device)
            weak = [False] * len(self._program.inputs)
            self._bound[key] = bind(self._program, plain, weak, self._weak)
        operands = [
            pinned(x.with_weak_type(False) if x.weakness else x) for x in (*self._weights[device], *arrays)
        ]
        return self._results.build(iter(self._bound[key](*operands)))  # type: ignore[arg-type]


def load(path: str | os.PathLike[str], *, verify: bool = True) -> Exported:
    """The function that `save` wrote. The file holds native code: trust it as you would a program.

    If it has code for this machine, neither MLIR nor a compilation is needed. Otherwise the first call
    compiles the stored Program. A file over 64 MiB is memory-mapped, and `verify=False` skips the weights'
    checksums, so that none is read before it is used. A file that cannot be used raises a `LoadError`.
    """
    reader = FileReader(os.fspath(path))
    try:
        return Exported(reader, verify)
    except LoadError:
        raise
    except MALFORMED as error:
        raise reader.damaged(f"its Program cannot be read ({error!r})") from None
