"""Which primitives and dtypes there are, and which of them reached the back end."""

import contextlib
import importlib
import pkgutil
from unittest import mock

import tracejit
from tracejit.lower_mlir.cpu import pipeline
from tracejit.primitives import complex_parts, elementwise
from tracejit.primitives.higher_order import calls
from tracejit.trace import dtypes
from tracejit.trace.primitive import PRIMITIVES
from tracejit.trace.rewriter import constant
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize.simplify import lowered_program

_DISSOLVED = {calls.call, calls.checkpoint, calls.custom_jvp, elementwise.stop_gradient}
_DISSOLVED |= {
    constant,
    complex_parts.real,
    complex_parts.imag,
    complex_parts.make_complex,
    complex_parts.conj,
}
"""Like those with a lowering, these never pass `simplify`. They count where a result needs them."""

BETWEEN_RANKS = {"over_grid", "relayout", "to_local", "from_local", "settle"}
"""These exist only on a mesh, where `partition` or `shard_map` removes them. No program has them."""


def custom_linear(function, *args):
    """Call a backward rule. The primitive is never run, only replaced by its rule, so this marks that."""

    def custom_linear(*args):
        return function(*args)

    return tracejit.jit(custom_linear)(*args)


def every_primitive():
    """The name of each primitive that any module of the package declares."""
    for module in pkgutil.walk_packages(tracejit.__path__, "tracejit."):
        if not module.name.endswith(("__main__", "compat.activate")):  # importing these runs something
            importlib.import_module(module.name)
    # One needs a C function, and compiles as foreign_call. Only `--dynamic` makes the other.
    return set(PRIMITIVES) - {"c_call", "size_value"}


def every_dtype():
    return set(map(dtypes.name, dtypes.ANY))


def _dtypes_in(equation):
    return {x.type.dtype for x in (*equation.inputs, *equation.outputs) if x.type.size}


def _dissolved(program):
    names = set()
    for equation in program.all_equations():
        if equation.primitive in _DISSOLVED or equation.primitive.lowering or equation.primitive.definition:
            names.add(equation.primitive.name)
        if equation.primitive is calls.call and equation.params["name"] == "custom_linear":
            names.add("custom_linear")
        if equation.primitive.lowering or equation.primitive.definition:
            types, params = tuple(x.type for x in equation.inputs), tuple(equation.params.items())
            lowered = lowered_program(equation.primitive, types, params, "cpu", equation.source)
            names |= _dissolved(lowered) if lowered else set()
    return names


@contextlib.contextmanager
def observed(program):
    """Yields a set, which gets the names of the primitives and dtypes that compiling `program` meets."""
    names, kinds = set(), set()

    def note(stage):
        for equation in stage.all_equations():
            names.add(equation.primitive.name)
            kinds.update(_dtypes_in(equation))
        return stage

    with mock.patch.dict(pipeline.PASSES, {"before": note, **pipeline.PASSES, "after": note}, clear=True):
        yield names
    live = eliminate_dead_code(program)
    kinds.update(*(_dtypes_in(equation) & dtypes.COMPLEX for equation in live.all_equations()))
    names.update(_dissolved(live), map(dtypes.name, kinds))
