"""Whole Jacobians: a directional derivative, mapped over a basis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.api import float0
from tracejit.api.arguments import Function, flatten_arrays, name_of, wraps
from tracejit.api.autodiff.derivatives import jvp, vjp
from tracejit.api.autodiff.gradients import require_holomorphic, restrict
from tracejit.api.inspection import typeof
from tracejit.api.vmap import vmap
from tracejit.primitives import views
from tracejit.primitives.elementwise import convert
from tracejit.trace.array import Array
from tracejit.trace.boundary import takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.lists import drop_where, merge_lists
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import zeros
from tracejit.transforms.autodiff.jvp import is_float

Argnums = int | Sequence[int]


def _offsets(arrays: Sequence[Array]) -> list[int]:
    return [0, *itertools.accumulate(x.size for x in arrays)]


def _basis(arrays: Sequence[Array]) -> tuple[list[Array], int]:
    """The identity matrix over all these arrays' elements, cut into their columns; and its size."""
    *starts, total = _offsets(arrays)
    parts = []
    for x, start in zip(arrays, starts):
        rows, columns = (views.iota(shape=(total, x.size), axis=axis) for axis in range(2))
        parts.append(views.reshape(convert(rows == columns + start, dtype=x.dtype), shape=(total, *x.shape)))
    return parts, total


def _blocks(stacked: Array, axis: int, arrays: Sequence[Array]) -> list[Array]:
    """Cut the axis that runs over a basis of `arrays` into a block for each, with its axes in that place."""
    before, after = stacked.shape[:axis], stacked.shape[axis + 1 :]
    return [
        views.reshape(views.slice_axis(stacked, axis, *ends), shape=(*before, *x.shape, *after))
        for x, ends in zip(arrays, itertools.pairwise(_offsets(arrays)))
    ]


def _without_float0(tangent: Any, primal: Any) -> Any:
    """The blocks of an integer are zeros of its own dtype, under JAX's rules too."""
    leaves, structure = pytree.flatten(tangent)
    if not (numbers := float0.positions(leaves)):
        return tangent
    primals = pytree.flatten(primal)[0]
    return structure.unflatten(
        [zeros(typeof(primals[n]).type) if n in numbers else x for n, x in enumerate(leaves)]
    )


def _chosen(argnums: Argnums, by_argument: tuple[Any, ...]) -> Any:
    return by_argument if isinstance(argnums, Sequence) else by_argument[0]


@takes_callbacks("fun")
def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Function:
    """The Jacobian by forward mode, a column for each input: the better choice when inputs are few.

    It has the structure of the result, with that of the chosen arguments at each leaf; a block has
    the result's axes and then the argument's. With `has_aux`, `fun` returns (value, aux) and this
    returns (Jacobian, aux).
    """

    @wraps(fun, "jacfwd")
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, primals = restrict(fun, args, kwargs, argnums, "jacfwd")
        inputs, structure = flatten_arrays(primals, "jacfwd", "args")
        traced_aux = []

        def column(*tangents: Array) -> Any:
            point, direction = (pytree.unflatten(structure, leaves) for leaves in (inputs, tangents))
            value, tangent, *aux = jvp(restricted, point, direction, has_aux)
            # Only arrays can be results of `vmap`, and aux may hold anything.
            traced_aux.append(pytree.flatten(aux))
            return _without_float0(tangent, value), [x for x in traced_aux[0][0] if isinstance(x, Array)]

        basis, total = _basis(inputs)
        columns, aux_arrays = vmap(column, out_axes=(-1, None), axis_size=total)(*basis)
        outputs, returned = pytree.flatten(columns)
        require_holomorphic(f"jacfwd({name_of(fun)})", holomorphic, inputs, outputs, "argument")
        result = returned.unflatten(
            [_chosen(argnums, pytree.unflatten(structure, _blocks(y, y.ndim - 1, inputs))) for y in outputs]
        )
        leaves, aux_structure = traced_aux[0]
        is_array = [isinstance(x, Array) for x in leaves]
        aux = aux_structure.unflatten(merge_lists(is_array, aux_arrays, drop_where(leaves, is_array)))
        return (result, *aux) if has_aux else result

    return jacobian


@takes_callbacks("fun")
def jacrev(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """The Jacobian by reverse mode, a row for each output: the better choice when outputs are few.

    The result is that of `jacfwd`. With `allow_int`, the arguments may hold integers, whose blocks are zeros.
    """

    @wraps(fun, "jacrev")
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        restricted, primals = restrict(fun, args, kwargs, argnums, "jacrev", allow_int)
        value, pull_back, *aux = vjp(restricted, *primals, has_aux=has_aux)
        outputs, returned = pytree.flatten(value)
        for y, path in zip(outputs, pytree.leaf_paths(returned)):
            if not is_float(y):
                problem = f"the result{path} is {y.type}, but only floats can be differentiated."
                raise located(
                    TypeError, f"jacrev({name_of(fun)}): {problem} Return it as aux, with has_aux=True."
                )
        basis, total = _basis(outputs)
        row = lambda cotangent: _without_float0(pull_back(cotangent), primals)
        rows, structure = pytree.flatten(vmap(row, axis_size=total)(returned.unflatten(basis)))
        require_holomorphic(f"jacrev({name_of(fun)})", holomorphic, rows, outputs, "result")
        blocks = [_blocks(x, 0, outputs) for x in rows]
        by_output = [pytree.unflatten(structure, [parts[n] for parts in blocks]) for n in range(len(outputs))]
        result = returned.unflatten([_chosen(argnums, by_argument) for by_argument in by_output])
        return (result, *aux) if has_aux else result

    return jacobian


@takes_callbacks("fun")
def jacobian(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Function:
    """Another name for `jacrev`."""
    return jacrev(fun, argnums, has_aux, holomorphic, allow_int)


@takes_callbacks("fun")
def hessian(
    fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """All second derivatives, as `jacfwd` of `jacrev`. A block has the result's axes and two arguments'."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
