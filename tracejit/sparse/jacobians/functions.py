"""`jacobian` and `hessian`: a derivative along each colour, from which the entries are gathered."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.api.arguments import Function, require_function, wraps
from tracejit.api.autodiff.derivatives import Differentiated
from tracejit.api.autodiff.gradients import grad, require_holomorphic, restrict
from tracejit.api.autodiff.jacobians import Argnums
from tracejit.control_flow import fori_loop, scan
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast
from tracejit.primitives import views
from tracejit.primitives.views import reshaped
from tracejit.sparse.formats import CSR
from tracejit.sparse.kernels import take_rows
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.placement import adopt
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program
from tracejit.trace.lists import keep_where, split_list
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.trace.tracing.tracer import full, is_tracer
from tracejit.trace.types import ArrayType
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.batching import batch_program

if TYPE_CHECKING:
    from tracejit.sparse.jacobians.compression import Sweep

_MIN_BATCH = 8
"""So many colours are always computed together."""
_BATCH_ELEMENTS, _BATCH_PER_ENTRY = 1 << 22, 4
"""More are, while no array has more elements than this, or than this many for each entry of the matrix."""


def _seeds(types: Sequence[ArrayType], colours: Array, numbers: Array) -> list[Array]:
    """For arrays of these types, a batch of directions: ones in the elements of each of these colours."""
    edges, seeds = [0, *itertools.accumulate(x.size for x in types)], []
    for type, ends in zip(types, itertools.pairwise(edges)):
        own = views.repeat_first(reshaped(views.slice_axis(colours, 0, *ends), type.shape), len(numbers))
        seeds.append(cast(own == views.broadcast(numbers, shape=own.shape, axes=(0,)), type.dtype))
    return seeds


def _entries(
    sweep: Sweep, program: Program, residuals: Sequence[Array], data: Array, is_first: bool
) -> Array:
    """`data` with the entries that the linear `program` gives. The first sweep may spoil the others."""
    colours, places, types = (
        sweep.colours.array(),
        sweep.places.array(),
        program.input_types[len(residuals) :],
    )
    width = sum(y.size for y in program.output_types)
    largest = max(len(colours), width, *(y.type.size for x in program.all_equations() for y in x.outputs))
    batch = max(_BATCH_ELEMENTS, _BATCH_PER_ENTRY * len(data)) // largest
    batch = min(max(batch, _MIN_BATCH), sweep.count)
    mapped = (False,) * len(residuals) + (True,) * len(types)
    batched = batch_program(program, mapped, batch, (True,) * len(program.outputs))[0]

    def derivatives(first: Array) -> Array:
        numbers = cast(views.iota(shape=(batch,), axis=0) + first, colours.dtype)
        results = evaluate(batched, [*residuals, *_seeds(types, colours, numbers)])
        rows = [cast(reshaped(y, (batch, y.size // batch)), data.dtype) for y in results]
        return reshaped(views.concatenate(*rows, axis=1) if len(rows) > 1 else rows[0], (batch * width,))

    def stored(first: Array) -> Array:
        # A loop's results are stored. Fused into the gather, each load of a stencil would be a gather too.
        if not is_tracer(first):
            return derivatives(first)
        return scan(lambda _, first: (None, derivatives(first)), None, first[None])[1][0]

    def step(number: Array, data: Array) -> Array:
        # The last batch moves back, so that it holds only colours that exist.
        first = where(number * batch > sweep.count - batch, sweep.count - batch, number * batch)
        own = places - cast(first * width, places.dtype)
        return where((own >= 0) & (own < batch * width), take_rows(stored(first), own), data)

    if batch < sweep.count:
        return fori_loop(0, -(-sweep.count // batch), step, data)
    values = take_rows(stored(full(0, (), dtypes.INT64)), places)
    return values if is_first else where(places >= 0, values, data)


def _jacobian(
    operation: str, fun: Function, argnums: Argnums, has_aux: bool, holomorphic: bool, args: Any, kwargs: Any
) -> Any:
    from tracejit.sparse.jacobians.planning import find_plan, transposed  # it loads SciPy

    restricted, primals = restrict(fun, args, kwargs, argnums, operation)
    point = Differentiated(operation, restricted, primals, has_aux)
    name, inputs, outputs = point.name, [x.type for x in point.primals], point.result_types
    for y, path in zip(outputs, pytree.leaf_paths(point.result_structure)):
        if not is_float(y):
            problem = f"the result{path} is {y}, but only floats can be differentiated"
            raise located(TypeError, f"{name}: {problem}. Return it as aux, with has_aux=True.")
    require_holomorphic(name, holomorphic, inputs, outputs, "argument")
    parts = point.linearized()
    plan, known = find_plan(name, parts, point.traced.captured)

    # The derivative must have the very indices and masks that the pattern was found for.
    operands = [
        adopt(np.array(known[n])) if n in known and is_tracer(x) else x for n, x in enumerate(point.operands)
    ]
    results, computed = split_list(evaluate(parts.known, operands), point.outputs)
    residuals = keep_where(operands, parts.forwarded) + computed
    residuals = [plan.residuals[n].array() if n in plan.residuals else x for n, x in enumerate(residuals)]

    kinds = [(x.dtype, False) for x in (*inputs, *outputs)]
    dtype = dtypes.promote(kinds)[0] if kinds else dtypes.default_float()
    data = full(0, (plan.pattern.nse,), dtype)
    for sweep in plan.sweeps:
        program = transposed(parts.rest, len(residuals)) if sweep.reverse else parts.rest
        data = _entries(sweep, program, residuals, data, sweep is plan.sweeps[0])
    matrix, aux = CSR._of(data.with_weak_type(False), plan.pattern), point.results(results)[1]
    return (matrix, *aux) if has_aux else matrix


@takes_callbacks("fun")
def jacobian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """A function that gives the Jacobian of `fun` as a CSR, in time and memory that follow its entries.

    It has a row for each element of the result and a column for each element of the arguments that `argnums`
    names, both in the order of `ravel_pytree`. Its pattern is fixed, and holds for all values of those
    arguments, so an entry may be zero. With `has_aux`, `fun` returns (value, aux) and this returns
    (Jacobian, aux).
    """

    @wraps(fun, "sparse.jacobian")
    def sparse_jacobian(*args: Any, **kwargs: Any) -> Any:
        return _jacobian("sparse.jacobian", fun, argnums, has_aux, holomorphic, args, kwargs)

    return sparse_jacobian


@takes_callbacks("fun")
def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """A function that gives the Hessian of the scalar `fun` as a CSR: the `jacobian` of its gradient.

    Both triangles are stored.
    """
    require_function(fun, "sparse.hessian")
    gradient = grad(fun, argnums, has_aux, holomorphic)

    @wraps(fun, "sparse.hessian")
    def sparse_hessian(*args: Any, **kwargs: Any) -> Any:
        return _jacobian("sparse.hessian", gradient, argnums, has_aux, holomorphic, args, kwargs)

    return sparse_hessian
