"""The back end for sharded arrays: each rank runs its own part of a Program on its own device."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import traceback
import zlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracejit.execution.backends.interface import Backend, Donated, Invoke, Run
from tracejit.primitives.distributed import layouts
from tracejit.primitives.higher_order import calls
from tracejit.runtime.mpi import ranks
from tracejit.runtime.mpi.transfers import Transfer
from tracejit.trace import meshes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Shard, Sharded, is_plain, pinned, shard_of, sharded
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import PACKAGE_FILES, UNKNOWN_SOURCE, Source
from tracejit.trace.ir.program import Literal, Program
from tracejit.trace.ir.regions import map_programs
from tracejit.trace.meshes import Layout, Mesh, replicated
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.tracer import outside_trace
from tracejit.trace.types import ArrayType
from tracejit.transforms.caching import cached
from tracejit.transforms.partition.variation import meshes_of

if TYPE_CHECKING:
    from tracejit.transforms.partition.emission import Partitioned

_SAMPLED_ELEMENTS = 1 << 16
"""Enough of an array to notice that ranks seeded it differently, and quick to read."""

BindPart = Callable[[Program, bool], Invoke]
"""Compiles one rank's Program, given whether its operands are plain."""


@dataclasses.dataclass(frozen=True)
class RanksBackend(Backend):
    """The ranks of a mesh, for operands with these layouts."""

    mesh: Mesh
    layouts: tuple[Layout | None, ...]
    """None for an operand that is not sharded."""
    bind_part: BindPart

    def partition(self, program: Program) -> Partitioned:
        from tracejit.transforms.partition.emission import partition  # only a program with a mesh needs it

        given = tuple(layout or replicated(x.ndim) for layout, x in zip(self.layouts, program.input_types))
        with outside_trace():
            return partition(program, self.mesh, ranks.process_index(), given)

    def compile(self, program: Program, donated: Donated) -> Run:
        return _RankCall(program, self)

    def shortcut(self, primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any]) -> None:
        """Even a view may move data between ranks."""


def mesh_for(program: Program | None, operands: Sequence[Any]) -> Mesh | None:
    if not meshes.in_use:
        return None
    found = {
        *(meshes_of(program) if program is not None else ()),
        *(shard.mesh for x in operands if (shard := shard_of(x))),
    }
    if len(found) > 1:
        names = " and ".join(sorted(map(repr, found)))
        raise located(
            ValueError, f"one computation cannot use two meshes, {names}. Move an array with relayout."
        )
    return next(iter(found), None)


def gather(shard: Shard, type: ArrayType) -> np.ndarray:
    with outside_trace():
        whole = lambda x: [layouts.relayout(x, mesh=shard.mesh, layout=replicated(type.ndim))]
        return calls.dispatch(stage(whole, [type], UNKNOWN_SOURCE), [Sharded(shard, type)])[0].to_numpy()


class Collective(NamedTuple):
    kind: str
    axes: tuple[str, ...]
    bytes: int
    """The larger of what this rank hands to MPI and what it gets back, each time that it runs."""
    source: Source

    def __str__(self) -> str:
        return f"{self.kind} over {', '.join(self.axes)}: {self.bytes:,} bytes\n  {self.source.describe()}"


def collectives_of(program: Program) -> list[Collective]:
    return [
        Collective(
            host.kind,
            host.axes,
            max(equation.inputs[1].type.nbytes, equation.outputs[0].type.nbytes),
            equation.source,
        )
        for equation in program.all_equations()
        if isinstance(host := equation.params.get("function"), Transfer)
    ]


@cached
def _structure_digest(program: Program) -> str:
    """A hash of all that the ranks must agree on. Their source lines and their callbacks may differ."""
    numbers: dict[Any, Any] = {x: n for n, x in enumerate(program.inputs)}
    atom = lambda x: (x.type, x.value.tobytes()) if isinstance(x, Literal) else numbers[x]
    lines: list[Any] = [program.input_types]
    for equation in program.equations:
        params = map_programs(equation, _structure_digest)
        shown = {key: x for key, x in params.items() if key not in ("backward", "function", "rule", "source")}
        lines.append((equation.primitive, list(map(atom, equation.inputs)), shown))
        for y in equation.outputs:
            numbers[y] = len(numbers)
    return hashlib.sha256(repr([*lines, *map(atom, program.outputs)]).encode()).hexdigest()


def _fingerprint(arrays: Sequence[Array]) -> int:
    """A checksum of a sample of each array. It is never 0, which means that there is nothing to compare."""
    checksum = 0
    for x in arrays:
        values = x.to_numpy()
        sample = values.flat[:: max(values.size // _SAMPLED_ELEMENTS, 1)]
        checksum = zlib.crc32(sample.tobytes(), checksum)
    return checksum + 1


def _report(error: BaseException) -> str:
    """The traceback that the user would have seen, had the error been free to reach them."""
    frames = traceback.extract_stack() + traceback.extract_tb(error.__traceback__)
    lines = traceback.format_list([frame for frame in frames if not frame.filename.startswith(PACKAGE_FILES)])
    lines += traceback.format_exception_only(error)
    reason = "The other ranks did not fail with it and need its data, so it cannot be caught."
    return "".join(["Traceback (most recent call last):\n", *lines, reason])


class _RankCall:
    def __init__(self, program: Program, backend: RanksBackend) -> None:
        mesh = self.mesh = backend.mesh
        self.types, self.bind = program.output_types, backend.bind_part
        self.part = part = backend.partition(program)
        text = repr((_structure_digest(program), mesh, part.inputs, part.outputs))
        self.digest = int.from_bytes(hashlib.sha256(text.encode()).digest()[:7]) + 1
        self.boxes = [
            tuple(slice(*span) for span in mesh.box(x.shape, layout, ranks.process_index()))
            if any(layout)
            else None
            for x, layout in zip(program.input_types, part.inputs)
        ]
        # Between a shard_map and its derivative, each rank's own values travel as ordinary arrays.
        manual = (layouts.to_local, layouts.from_local)
        self.checks_data = not any(equation.primitive in manual for equation in program.all_equations())
        self.invokes: dict[bool, Invoke] = {}

    def _local(self, x: Array, box: Any) -> Array:
        if shard := shard_of(x):
            x = shard.local
        elif box is not None:
            x = Concrete(x.to_numpy()[box])
        return pinned(x.with_weak_type(False) if x.weakness else x)

    def __call__(self, operands: Sequence[Array]) -> list[Array]:
        job = ranks.world()
        if not (job and self.part.communicates):
            return self._run(operands)
        with job.exclusive():
            is_first_call = self.checks_data and not self.invokes
            data = _fingerprint([x for x in operands if not shard_of(x)]) if is_first_call else 0
            try:
                job.agree(self.digest, data, [shard.serial for x in operands if (shard := shard_of(x))])
            except ranks.RankMismatchError as error:
                raise located(ranks.RankMismatchError, str(error)) from None
            try:
                return self._run(operands)
            except BaseException as error:
                job.fail_together(functools.partial(_report, error))
                raise

    def _run(self, operands: Sequence[Array]) -> list[Array]:
        part, arrays = self.part, list(map(self._local, operands, self.boxes))
        plain = is_plain(arrays)
        if plain not in self.invokes:
            self.invokes[plain] = self.bind(part.program, plain)
        results = self.invokes[plain](*arrays)
        assert results is not None
        return [
            sharded(y, type, self.mesh, layout) for y, type, layout in zip(results, self.types, part.outputs)
        ]
