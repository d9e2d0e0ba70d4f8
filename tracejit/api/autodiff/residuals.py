"""What reverse mode keeps from its forward pass."""

from __future__ import annotations

from typing import Any

from tracejit.api.annotations import call_checked
from tracejit.api.arguments import Function, as_arrays, describe_argument, name_of, require_function
from tracejit.api.autodiff.derivatives import Differentiated
from tracejit.api.inspection import ShapeDtypeStruct, stand_in
from tracejit.api.tracing import spec_of, trace_function
from tracejit.primitives.higher_order.labels import label
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.ir.program import Atom, Literal, Program
from tracejit.trace.ir.regions import called_body
from tracejit.trace.pytrees import pytree


def _origin(program: Program, atom: Atom) -> str | int:
    """A description of what makes a value, inside calls too, or else the number of the input that it is."""
    if isinstance(atom, Literal):
        return "a number"
    equation = next((equation for equation in program.equations if atom in equation.outputs), None)
    if equation is None:
        return program.inputs.index(atom)
    if (body := called_body(equation)) is not None:
        inner = _origin(body, body.outputs[equation.outputs.index(atom)])
        return inner if isinstance(inner, str) else _origin(program, equation.inputs[inner])
    if equation.primitive is not label:
        return f"output of {equation.primitive} at {equation.source.describe()}"
    if equation.params["name"] is None:  # the mark of a policy
        return _origin(program, equation.inputs[0])
    return f"named {equation.params['name']!r} at {equation.source.describe()}"


@takes_callbacks("f")
def saved_residuals(f: Function, /, *args: Any, **kwargs: Any) -> list[tuple[ShapeDtypeStruct, str]]:
    """The type and the origin of each value that `vjp(f, *args)` keeps for its backward pass.

    Nothing is computed, so the arguments may be ShapeDtypeStructs. Under `jit` the compiler may compute a
    cheap value again instead of storing it: `explain` shows the memory that is really used.
    """
    require_function(f, "saved_residuals")
    name, (leaves, structure) = f"saved_residuals({name_of(f)})", pytree.flatten((args, kwargs))
    describe = lambda number: describe_argument(f, structure, number)
    arrays = as_arrays(list(map(stand_in, leaves)), name, describe)

    def call(*primals: Array) -> Any:
        return call_checked(f, *pytree.unflatten(structure, primals))

    def residuals(*primals: Array) -> list[Array]:
        return Differentiated("vjp", call, primals, has_aux=False).linearize()[1]

    traced = trace_function(name, residuals, list(map(spec_of, arrays)), describe, as_written=True)
    inputs = ["a captured array"] * len(traced.captured) + list(map(describe, range(len(arrays))))
    found = []
    for atom in dict.fromkeys(traced.program.outputs):
        if not isinstance(atom, Literal):  # which takes no memory
            origin = _origin(traced.program, atom)
            text = origin if isinstance(origin, str) else f"from {inputs[origin]}"
            found.append((ShapeDtypeStruct(atom.type.shape, atom.type.dtype), text))
    return found


@takes_callbacks("f")
def print_saved_residuals(f: Function, /, *args: Any, **kwargs: Any) -> None:
    """Print a line for each of the `saved_residuals`."""
    for residual, origin in saved_residuals(f, *args, **kwargs):
        print(residual.type, origin)
