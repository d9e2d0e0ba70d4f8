"""`export.load`, and the function that it returns."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.api.arguments import argument_name, as_arrays
from tracejit.api.tracing import with_weakness
from tracejit.execution.backends import backend_of, compilation
from tracejit.execution.backends.any_size import taking_sizes
from tracejit.execution.backends.interface import Invoke
from tracejit.execution.code_cache import CompiledCode
from tracejit.execution.dispatch import bind, is_debugging
from tracejit.execution.serialization import MALFORMED, Decoder, Unregistered
from tracejit.export import cases, container, trees
from tracejit.export.cases import Case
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
from tracejit.trace.sizes.patterns import Mismatch
from tracejit.trace.sizes.scopes import SizeScope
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
    scopes = [SizeScope() for _ in stored.get("scopes", ())]
    for scope, names in zip(scopes, stored.get("scopes", ())):
        for name in names:
            scope.new_symbol(name)
    try:
        return Decoder(sources, stored["programs"], scopes)
    except Unregistered:
        # The libraries that register primitives or checks, and are loaded on demand.
        import tracejit.nn.functional
        import tracejit.scipy.special
        import tracejit.sparse  # noqa: F401

        return Decoder(sources, stored["programs"], scopes)


class Exported:
    """A function that was loaded from a file. Call it as the original, or inside `jit` and `vmap`."""

    targets: tuple[str, ...]
    """Those that the file holds code for."""

    def __init__(self, reader: FileReader, verify: bool) -> None:
        manifest, stored = reader.manifest, json.loads(bytes(reader.tensor("program")))
        self.__name__, self.__doc__, self.targets = manifest["name"], manifest["doc"], (*manifest["targets"],)
        self._decoder = decoder_for(stored)
        only = {"entry": stored["entry"], "weights": range(manifest["weights"]), "targets": stored["targets"]}
        sizes = manifest.get("sizes", {"cases": [only]})
        weight = functools.cache(lambda n: Concrete(reader.tensor(f"weights/{n}", verify)))
        self._cases = cases.rebuild(sizes, self._decoder, weight)
        self._codes: dict[Case, dict[str, Any]] = {case: {} for case in self._cases.all}
        for case, described in zip(self._cases.all, sizes["cases"]):
            for name, code in described.get("targets", {}).items():
                numbers = [code.get("first", 0) + n for n in range(code["objects"])]
                objects = [bytes(reader.tensor(f"code/{name}/{n}")) for n in numbers]
                if code["abi"] == container.ABI:
                    self._codes[case][name] = {**code, "objects": objects}
        self._name_of = functools.partial(argument_name, manifest["parameters"])
        self._weak = manifest["weak_results"]
        self._static = {self._name_of(place): value for place, value in manifest["static"]}
        self._results = trees.StoredTree(manifest["results"])
        args, kwargs = trees.StoredTree(manifest["arguments"]).children
        names = [*map(self._name_of, args.keys), *kwargs.keys]
        self._arguments = dict(zip(names, args.children + kwargs.children))
        self._types = self._cases.all[0].types
        self._reader = reader
        self._bound: dict[Any, Invoke | None] = {}
        self._executables: dict[tuple[Case, Device], Any] = {}
        self._placed: dict[tuple[int, Device], Array] = {}
        self._compiling = self._cases.compiled(self.__name__, lambda *leaves: self._inlined(leaves))

    @property
    def target(self) -> str | None:
        """The stored code that runs on the default device. None if the first call compiles instead."""
        return backend_of(current_device()).best_target(self._codes[self._cases.all[0]])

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
        type = (
            x.type.with_dtype(type.dtype) if self._cases.declared else type
        )  # choosing a case checks shapes
        if x.type is type:
            return x
        may_convert = x.weakness and x.shape == type.shape
        if may_convert and dtypes.promote([(x.dtype, True), (type.dtype, False)])[0] == type.dtype:
            return conform(self.__name__, x, (type.dtype, False))
        problem = f"the argument {path} should be {type}, as when it was saved, but is {x.type}"
        raise located(
            TypeError, f"{self.__name__}: {problem}. Convert or pad it, or export another function."
        )

    def _weight_on(self, device: Device, x: Array) -> Array:
        if device is not CPU and (id(x), device) not in self._placed:
            self._placed[id(x), device] = Placed(Residence(device, False, x.to_numpy()), x.type)
        return x if device is CPU else self._placed[id(x), device]

    def _bind(self, case: Case, device: Device, plain: bool) -> Invoke | None:
        """Offer the compiler the stored code, so that it compiles nothing. None if it must fix the sizes."""
        program, backend = case.program, backend_of(device)
        name, is_any_size = backend.best_target(self._codes[case]), bool(case.scope.symbols)
        if is_any_size and (name is None or not plain or is_debugging()):
            return None
        if name is not None:
            stored = self._codes[case][name]
            code = CompiledCode(self._decoder.value(stored["layout"]), stored["objects"])
            whole = taking_sizes(program, case.scope) if is_any_size else program
            self._executables[case, device] = compilation.adopt(whole, backend, code)
        return bind(program, plain, [False] * len(program.inputs), self._weak)

    def _inlined(self, leaves: Sequence[Array]) -> list[Array]:
        name, (body, operands) = self.__name__, self._cases.for_call(leaves)
        results = calls.custom_jvp(*operands, name=name, body=body, rule=_NoDerivative(name), captured=0)
        return with_weakness(results, self._weak)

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
        try:
            case = self._cases.select([x.shape for x in arrays], describe)[0]
        except Mismatch as error:
            raise located(TypeError, f"{self.__name__}: the saved function {error}") from None
        if current_trace.get() is not None:
            return self._results.build(iter(self._inlined(arrays)))
        device, plain = committed_device(arrays) or current_device(), is_plain(arrays)
        key = case, device, plain, config.codegen(), config.strict_mode, is_debugging()
        if key not in self._bound:
            self._bound[key] = self._bind(case, device, plain)
        arrays = [x.with_weak_type(False) if x.weakness else x for x in arrays]
        if (invoke := self._bound[key]) is None:
            return self._results.build(iter(self._compiling(*arrays)))
        operands = map(pinned, [*(self._weight_on(device, x) for x in case.weights), *arrays])
        return self._results.build(iter(invoke(*operands)))  # type: ignore[arg-type]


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
