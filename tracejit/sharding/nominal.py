"""Nominal shardings: those on logical devices or in the CPU's host memory, where no data has to move.

The array stays whole, and only records its sharding. Results get theirs by a forward analysis, which follows
JAX's explicit mode wherever that has one answer. Elsewhere it marks its own answer as not certain.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from tracejit.primitives.distributed.layouts import relayout_like
from tracejit.runtime.devices import MEMORY_KIND, LogicalDevice
from tracejit.sharding.specs import NamedSharding, PartitionSpec, Sharding, SingleDeviceSharding
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Nominal, NominalArray, hooks
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.ir.regions import Regions
from tracejit.trace.meshes import Layout, Mesh, Names
from tracejit.trace.primitive import Primitive
from tracejit.trace.tracing.interpreter import interpret
from tracejit.trace.tracing.tracer import Trace, Tracer
from tracejit.transforms.caching import cached

Nominals = tuple[Nominal, ...]

CONSTANT = Nominal(None, is_certain=True)
"""A value that is made from numbers alone, and so is the same on every device."""
UNKNOWN = Nominal(None, is_certain=False)


def is_nominal(sharding: Sharding) -> bool:
    nominal = Nominal(sharding)
    return bool(_mesh_of(nominal) or _device_of(nominal)) or sharding.memory_kind != MEMORY_KIND


def _device_of(x: Nominal) -> LogicalDevice | None:
    device = x.sharding.device if isinstance(x.sharding, SingleDeviceSharding) else None
    return device if isinstance(device, LogicalDevice) else None


def _mesh_of(x: Nominal) -> Mesh | None:
    mesh = x.sharding.mesh if isinstance(x.sharding, NamedSharding) else None
    return mesh if isinstance(mesh, Mesh) and mesh.is_logical else None


def _named(x: Array, nominal: Nominal) -> Array:
    """An array with the data of `x`."""
    if nominal.sharding is not None:
        return NominalArray((x.to_numpy(), nominal), x.type, x.weakness)
    return Concrete(x.to_numpy(), x.type, x.weakness) if type(x) is NominalArray else x


def _with_first_axis(x: Nominal, is_certain: bool) -> Nominal:
    """That of a stack of such arrays."""
    if _mesh_of(x):
        x = Nominal(x.sharding.update(spec=x.sharding.spec.update((None, *x.sharding.spec))), x.is_certain)
    return Nominal(x.sharding, x.is_certain and is_certain)


def _of_a_row(x: Nominal) -> Nominal:
    return Nominal(x.sharding.update(spec=x.sharding.spec[1:]), x.is_certain) if _mesh_of(x) else x


record_sharding: Primitive[Array] = Primitive(
    "record_sharding",
    lambda x, nominal: x,
    lambda x, nominal: x,
    jvp=lambda primals, result, tangents, nominal: record_sharding(*tangents, nominal=nominal),
    transpose=lambda cotangent, x, nominal: [cotangent],
    batch=lambda xs, mapped, nominal: record_sharding(*xs, nominal=_with_first_axis(nominal, False)),
    lowering=lambda platform, x, nominal: x,
    eager=lambda primitive, operands, params: [_named(operands[0], params["nominal"])],
    registered=False,
)
"""record_sharding(x, nominal) is `x`, under that nominal sharding."""


def with_sharding(x: Array, sharding: Sharding) -> Array:
    """`x` under a sharding if that is nominal, and otherwise without the nominal one that it has."""
    if is_nominal(sharding):
        hooks.nominal = _ANALYSIS
        return record_sharding(x, nominal=Nominal(sharding))
    return x if nominal_of(x).sharding is None else record_sharding(x, nominal=UNKNOWN)


def with_sharding_of(x: Array, other: Array) -> Array:
    """`x` under the nominal sharding of `other`, on whose values it does not come to depend."""
    if hooks.nominal is None:
        return x
    nominal = nominal_of(other)
    is_plain = nominal == CONSTANT or (nominal == UNKNOWN and not isinstance(other, Tracer))
    return x if is_plain else record_sharding(x, nominal=nominal)


def _by_labels(equation: Equation, given: Nominals, mesh: Mesh) -> Nominals:
    """Each axis of a result is divided as the axes of the operands that go with it are."""
    from tracejit.transforms.partition.labels import labels_of

    labels = labels_of(equation, {})
    divided: dict[Hashable, Names] = {}
    certain: set[str] = set()
    is_clear = all_certain = True
    for x, row, nominal in zip(equation.inputs, labels.operands, given):
        own = _mesh_of(nominal)
        if own is None or own.shape_tuple != mesh.shape_tuple:
            all_certain &= nominal == CONSTANT or not x.type.ndim
            continue
        all_certain &= nominal.is_certain
        for label, axes in zip(row, nominal.sharding.layout(x.type.ndim, "sharding")):
            if axes and label is not None and all(set(axes).isdisjoint(x) for x in divided.values()):
                divided.setdefault(label, axes)
            is_clear &= not axes or divided.get(label) == axes
            certain.update(axes if nominal.is_certain else ())
    results = []
    for y, row in zip(equation.outputs, labels.results):
        wanted: Layout = tuple(divided.get(label, ()) for label in row)
        layout = tuple(() if size % mesh.parts(axes) else axes for size, axes in zip(y.type.shape, wanted))
        # An operand of unknown sharding cannot divide the result further if no mesh axis is left.
        is_full = certain.intersection(name for axes in layout for name in axes) == set(mesh.axis_names)
        is_certain = not y.type.ndim or (is_clear and layout == wanted and (all_certain or is_full))
        results.append(Nominal(NamedSharding(mesh, PartitionSpec(*layout)), is_certain))
    return tuple(results)


def _agreed(first: Nominal, *others: Nominal) -> Nominal:
    chosen = next((x for x in (first, *others) if x.sharding is not None), first)
    return chosen if all(x == first for x in others) else Nominal(chosen.sharding, False)


def _through_regions(regions: Regions, given: Nominals) -> Nominals:
    _, consts, start, stacked = regions.split(given)
    inner = (*consts, *start, *map(_of_a_row, stacked))
    results = tuple(map(_agreed, *[_of_outputs(body, inner) for body in regions.bodies]))
    if not regions.is_loop:
        return results
    carried, rows = results[: regions.carries], results[regions.carries :]
    is_steady = carried == tuple(start)
    last = carried if is_steady else [Nominal(x.sharding, False) for x in carried]
    return (*last, *(_with_first_axis(y, is_steady) for y in rows))


def _of_results(equation: Equation, operands: Sequence[Nominal]) -> Nominals:
    primitive, given = equation.primitive, tuple(operands)
    if primitive is record_sharding:
        return (equation.params["nominal"],)
    if primitive is relayout_like:
        return (Nominal(given[1].sharding, given[1].is_certain and not equation.params["free"]),)
    if primitive.regions:
        return _through_regions(Regions(equation), given)
    if mesh := next(filter(None, map(_mesh_of, given)), None):
        return _by_labels(equation, given, mesh)
    if device := next(filter(None, map(_device_of, given)), None):
        return (Nominal(SingleDeviceSharding(device)),) * len(equation.outputs)
    is_constant = all(x == CONSTANT for x in given)
    return tuple(CONSTANT if is_constant or not y.type.ndim else UNKNOWN for y in equation.outputs)


@cached
def _of_outputs(program: Program, inputs: Nominals) -> Nominals:
    return tuple(interpret(program, inputs, _of_results, lambda literal: CONSTANT))


@cached
def _records_sharding(program: Program) -> bool:
    return any(equation.primitive is record_sharding for equation in program.all_equations())


@dataclasses.dataclass
class _Progress:
    """What is known of a trace's variables, up to one of its equations."""

    found: dict[Atom, Nominal] = dataclasses.field(default_factory=dict)
    position: int = 0


_traces: weakref.WeakKeyDictionary[Trace, _Progress] = weakref.WeakKeyDictionary()


def _of_tracer(x: Tracer) -> Nominal:
    trace, progress = x.builder, _traces.setdefault(x.builder, _Progress())

    def read(atom: Atom) -> Nominal:
        if isinstance(atom, Literal):
            return CONSTANT
        if atom in progress.found:
            return progress.found[atom]
        if atom in trace.known:
            return nominal_of(trace.known[atom].value)
        return UNKNOWN if atom.type.ndim else CONSTANT

    for equation in trace.equations[progress.position :]:
        progress.found.update(zip(equation.outputs, _of_results(equation, list(map(read, equation.inputs)))))
    progress.position = len(trace.equations)
    return read(x.atom)


def nominal_of(x: Any) -> Nominal:
    """The nominal sharding of an array, traced or not."""
    if type(x) is NominalArray and x.holder:
        return x.holder[1]
    if hooks.nominal is None or not isinstance(x, Array):
        return UNKNOWN
    if isinstance(x, Tracer):
        return _of_tracer(x)
    host = getattr(x, "host", None)
    return CONSTANT if not x.ndim or (host is not None and not any(host.strides)) else UNKNOWN


class _Analysis:
    """What the layers below ask of this one. See `NominalAnalysis`."""

    def of(self, arrays: Sequence[Any]) -> Nominals:
        found = tuple(map(nominal_of, arrays))
        return found if any(x.sharding is not None for x in found) else ()

    def note_inputs(self, inputs: Sequence[Array], arguments: Sequence[Any]) -> None:
        for x, whole, nominal in zip(inputs, arguments, self.of(arguments)):
            if isinstance(x, Tracer) and x.ndim and isinstance(whole, Array):
                found = _traces.setdefault(x.builder, _Progress()).found
                found[x.atom] = nominal if whole.ndim == x.ndim else _of_a_row(nominal)

    def concerns(self, program: Program, operands: Sequence[Array]) -> bool:
        return NominalArray in map(type, operands) or _records_sharding(program)

    def of_outputs(self, program: Program, operands: Sequence[Array]) -> Nominals:
        return _of_outputs(program, tuple(map(nominal_of, operands)))

    def after_program(self, program: Program, operands: Sequence[Array], results: list[Array]) -> list[Array]:
        if not self.concerns(program, operands):
            return results
        return list(map(_named, results, self.of_outputs(program, operands)))

    def after_vmap(self, mapped: Sequence[Array], result: Array) -> Array:
        given = next((x for x in self.of(mapped) if _mesh_of(x) and any(x.sharding.spec[:1])), None)
        if given is None:
            return result
        own, batch = nominal_of(result), given.sharding.spec[:1]
        if _mesh_of(own) and own.sharding.spec[:1] == batch:
            return result
        return record_sharding(result, nominal=Nominal(given.sharding.update(spec=batch), False))

    def after_primitive(
        self, primitive: Primitive[Any], params: Any, operands: Sequence[Array], results: list[Array]
    ) -> list[Array]:
        inputs, outputs = (tuple(Var(x.type) for x in arrays) for arrays in (operands, results))
        equation = Equation(primitive, inputs, params, outputs, UNKNOWN_SOURCE)
        return list(map(_named, results, _of_results(equation, list(map(nominal_of, operands)))))


_ANALYSIS = _Analysis()
