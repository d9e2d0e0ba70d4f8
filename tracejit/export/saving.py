"""`export.save`."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.api.arguments import Function, as_count, name_of, positional_names
from tracejit.api.inspection import Inspected
from tracejit.api.tracing import Traced
from tracejit.execution.backends import compilation, compiler_named, device_backend_for
from tracejit.execution.backends.any_size import scope_of, taking_sizes
from tracejit.execution.code_cache import CompiledCode
from tracejit.execution.serialization import Encoder, Unstorable
from tracejit.export import cases, container, covering, trees
from tracejit.primitives.higher_order import calls
from tracejit.primitives.higher_order.callbacks import Raiser, callback
from tracejit.runtime.native.c_functions import CFunction
from tracejit.runtime.package import VERSION
from tracejit.runtime.process.files import replacing
from tracejit.runtime.settings import MAX_THREADS, config
from tracejit.trace.array import Array
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Equation, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.tracing.tracer import is_tracer
from tracejit.transforms.caching import cached
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.extensions import lower_extensions
from tracejit.transforms.optimize.recognition import recognize_attention


@cached
def without_python(program: Program, operation: str, platform: str) -> Program:
    """Custom derivatives and users' primitives are Python, which a file cannot hold."""
    program, equations = recognize_attention(lower_extensions(program, platform)), []
    for equation in program.equations:
        primitive = equation.primitive
        params = map_programs(equation, lambda body: without_python(body, operation, platform))
        if primitive is calls.custom_jvp:
            primitive = calls.call
            params = {"name": params["name"], "body": params["body"], "compiled": False}
        elif primitive is calls.custom_linear:
            raise calls.forward_mode_error(params["name"], params["source"])
        elif primitive is callback and not isinstance(params["function"], Raiser):
            raise located(
                TypeError,
                f"{operation}: a callback, a print or a progress bar calls Python, which a file cannot hold. "
                "Take it out of the function. debug.check may stay.",
                equation.source,
            )
        equations.append(Equation(primitive, equation.inputs, params, equation.outputs, equation.source))
    return Program(program.inputs, equations, program.outputs)


def _as_tensor(data: bytes) -> np.ndarray:
    return np.frombuffer(data, np.uint8)


def weights_of(traced: Traced, operation: str, name: str) -> list[Array]:
    """What a function captures and the variables that it reads, as they are now."""
    if traced.writes:
        raise located(
            TypeError,
            f"{operation}: {name} sets a shared variable, but a file holds only fixed weights. "
            "Take the state as an argument, and return the new one.",
        )
    weights = traced.held_values()
    if any(map(is_tracer, weights)):
        problem = "the function captures a tracer. Save it outside any transform"
        raise located(TypeError, f"{operation}: {problem}.")
    return weights


@contextlib.contextmanager
def storing(operation: str) -> Iterator[None]:
    """Explain a value that the block cannot encode."""
    try:
        yield
    except Unstorable as error:
        if isinstance(error.args[0], CFunction):
            problem = (
                f"foreign_call({error.args[0]}) calls an address in this process, which a file cannot hold"
            )
            raise located(ValueError, f"{operation}: {problem}.") from None
        problem = f"{error.args[0]!r} cannot be stored. A check's message may show only numbers and strings"
        raise located(TypeError, f"{operation}: {problem}.") from None


def program_tensors(
    encoder: Encoder, entry: int, codes: dict[str, Any], weights: Sequence[Array]
) -> dict[str, np.ndarray]:
    stored = {
        "programs": encoder.programs,
        "entry": entry,
        "sources": [(source.name, source.line) for source in encoder.sources],
        "targets": codes,
    }
    if encoder.scopes:
        stored["scopes"] = [[x.name for x in scope.symbols] for scope in encoder.scopes]
    text = json.dumps(stored, separators=(",", ":")).encode()
    return {"program": _as_tensor(text), **{f"weights/{n}": x.to_numpy() for n, x in enumerate(weights)}}


class WeightTable:
    """The weights of several Programs, each once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[int, int] = {}

    def numbers(self, weights: Sequence[Array], each: bool = False) -> list[int]:
        """With `each`, even a repeated one is added."""
        found = []
        for x in weights:
            if each or id(x) not in self._numbers:
                self._numbers[id(x)] = len(self.arrays)
                self.arrays.append(x)
            found.append(self._numbers[id(x)])
        return found


def _compilers(targets: str | Iterable[str], threads: int, is_dynamic: bool) -> dict[str, Any]:
    """By target: the compiler, and what its code needs of a machine."""
    names = [targets] if isinstance(targets, str) else targets
    compilers = {name: compiler_named("export.save", name) for name in names}
    for name, compiler in compilers.items():
        if is_dynamic and compiler.platform != "cpu":
            problem = f"code for {name} has fixed sizes. Leave it out, and a GPU compiles for each size"
            raise located(ValueError, f"export.save: {problem}.")
    return {name: compiler.for_export(threads) for name, compiler in compilers.items()}


def _manifest(f: Function, inspected: Inspected, weights: int, targets: list[str]) -> dict[str, Any]:
    traced, arguments = inspected.traced, inspected.arguments
    return {
        "tracejit": VERSION,
        "name": name_of(f),
        "doc": f.__doc__ if isinstance(f.__doc__, str) else None,
        "parameters": positional_names(f),
        "arguments": trees.describe(arguments.structure),
        "static": [
            [place, trees.plain_value(x, f"the static argument {place!r}")]
            for place, x in arguments.static.items()
        ],
        "results": trees.describe(traced.structure),
        "weak_results": traced.weak,
        "weights": weights,
        "targets": targets,
    }


def save(
    path: str | os.PathLike[str],
    f: Function,
    /,
    *example_args: Any,
    targets: str | Iterable[str] | None = None,
    threads: int | None = None,
    **example_kwargs: Any,
) -> None:
    """Write `f`, traced for arguments like these, to one file that `load` runs without its source.

    The examples may be ShapeDtypeStructs. Arrays that `f` captures, and shared variables that it reads,
    are stored as they are now. `targets` names the machines to include code for, none of which has to be
    present: "cpu" (this one), "avx2", "avx512", "arm64", and "sm_75" to "sm_90". The default is the device
    that a call would run on. The CPU code uses at most `threads` threads, by default `config.num_threads`.
    If `f` was jitted with `dynamic_shapes`, the file serves every size of those axes, and has only CPU code.
    If saving fails, a file that was already there stays whole.
    """
    path = os.fspath(path)
    threads = min(max(as_count(threads or config.num_threads, "export.save", "threads"), 1), MAX_THREADS)
    # A jitted method would take its object as an argument. Here that holds the weights, and is captured.
    function = functools.partial(f) if inspect.ismethod(f) else f
    declared = covering.declared_sizes("export.save", f, example_args, example_kwargs)
    trace = covering.Tracing("export.save", function, example_args, example_kwargs)

    @functools.cache
    def compilers() -> dict[str, Any]:
        default = "cpu" if declared else device_backend_for(trace.first.leaves).compiler().name
        return _compilers(default if targets is None else targets, threads, bool(declared))

    def compiled(traced: Traced) -> tuple[Program, list[Array], dict[str, CompiledCode]]:
        weights = weights_of(traced, "export.save", name_of(f))
        program = without_python(eliminate_dead_code(traced.program), "export.save", "cpu")
        whole = taking_sizes(program, scope) if (scope := scope_of(program)) else program
        with storing("export.save"):
            Encoder().program(program)
        return (
            program,
            weights,
            {name: compilation.code_for(whole, x[0], ()) for name, x in compilers().items()},
        )

    found, codes, _ = covering.cover(f"export.save: {name_of(f)}", declared, trace, compiled)
    encoder, table = Encoder(), WeightTable()
    entries: list[dict[str, Any]] = []
    tensors: dict[str, np.ndarray] = {}
    counts = dict.fromkeys(compilers(), 0)
    with storing("export.save"):
        for case, code in zip(found.all, codes):
            described: dict[str, Any] = {}
            numbers = table.numbers(case.weights, each=not entries)
            entries.append({"entry": encoder.program(case.program), "weights": numbers, "targets": described})
            for name, (layout, objects) in code.items():
                described[name] = {"abi": container.ABI, **compilers()[name][1], "objects": len(objects)}
                described[name] |= {"layout": encoder.value(layout), "first": counts[name]}
                for n, data in enumerate(objects, counts[name]):
                    tensors[f"code/{name}/{n}"] = _as_tensor(data)
                counts[name] += len(objects)
    manifest = _manifest(f, trace.first, len(found.all[0].weights), list(compilers()))
    if declared:
        manifest["sizes"] = cases.describe(found, encoder, entries)
    first = entries[0]
    tensors.update(
        program_tensors(encoder, first["entry"], {} if declared else first["targets"], table.arrays)
    )
    with replacing(path) as file:
        container.write(file, manifest, tensors)
