"""Linear layers, grouped matrix multiplications, and the input projections of attention."""

from __future__ import annotations

from typing import Any

from tracejit.lax.ragged import RaggedDotDimensionNumbers, ragged_dot, ragged_dot_general
from tracejit.nn.functional.validation import in_dtype_of, indices, require, require_layout, require_shape
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.index_values import gather_rows, positions
from tracejit.numpy.manipulation.joining import split
from tracejit.numpy.operands import ArrayLike, broadcasted, promoted_for_matmul
from tracejit.numpy.products.matrix_products import inner, matmul, vecdot
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_array
from tracejit.trace.errors import located


def _require_features(name: str, role: str, x: Array, features: int) -> None:
    require_layout(name, role, x, x.ndim > 0, "(..., features)")
    if x.shape[-1] != features:
        raise located(ValueError, f"{name}: {role} has {x.shape[-1]} features but weight expects {features}.")


def _biased(name: str, result: Array, bias: Any) -> Array:
    if bias is None:
        return result
    offset = to_array(bias, name, borrow=True)
    if offset.ndim and result.ndim and offset.shape[-1] not in (1, result.shape[-1]):
        problem = f"weight gives {result.shape[-1]} features but bias has shape {offset.shape}."
        raise located(ValueError, f"{name}: {problem}")
    return result + broadcasted(name, offset, result.shape)


def project(name: str, role: str, input: Any, weight: Any, bias: Any) -> Array:
    """`linear`, with errors in the terms of the function that calls it."""
    x, w = promoted_for_matmul(name, input, weight, borrow=True)
    require_layout(name, "weight", w, w.ndim in (1, 2), "(out_features, in_features)")
    _require_features(name, role, x, w.shape[-1])
    return _biased(name, inner(x, w), bias)


def linear(input: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`input @ weight.T + bias`, for a weight of shape (out_features, in_features)."""
    return project("linear", "input", input, weight, bias)


def bilinear(input1: ArrayLike, input2: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Array:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature k and each leading position."""
    name = "bilinear"
    x, y, w = promoted_for_matmul(name, input1, input2, weight, borrow=True)
    require_layout(name, "weight", w, w.ndim == 3, "(out_features, in1_features, in2_features)")
    _require_features(name, "input1", x, w.shape[1])
    _require_features(name, "input2", y, w.shape[2])
    require_shape(name, "input2", y, (*x.shape[:-1], w.shape[2]), f"for input1 of shape {x.shape}")
    return _biased(name, vecdot(x.conj()[..., None, :], inner(y, w)), bias)


def _group_sizes(name: str, offs: Any, groups: int | None, length: int) -> Array:
    """The sizes of the groups that end at `offs`, along an axis of this length."""
    if offs is None:
        raise located(ValueError, f"{name}: an operand with two axes needs offs, the end of each group.")
    ends = indices(name, "offs", offs)
    fits = ends.ndim == 1 and ends.size > 0 and groups in (None, ends.size)
    require_layout(name, "offs", ends, fits, f"({'groups' if groups is None else groups},)")
    place = positions(ends.size)
    sizes = ends - where(place == 0, 0, gather_rows(ends, place - 1))
    message = f"{name}: expected offs that rise from 0 to at most {length}, but got {{}}."
    require((sizes >= 0) & (ends <= length), ends, message)
    return sizes


def grouped_mm(
    mat_a: ArrayLike,
    mat_b: ArrayLike,
    *,
    offs: Any = None,
    bias: ArrayLike | None = None,
    out_dtype: Any = None,
) -> Array:
    """A matrix multiplication for each group, as in a mixture of experts.

    An operand with three axes has a matrix for each group. One with two is cut at `offs`, the groups' ends:
    `mat_a` into rows, `mat_b` into columns, or both along the contracted axis, and then the result has a
    matrix for each group. Rows and columns past the last group are zeros. `bias` broadcasts to the result.
    """
    name = "grouped_mm"
    x, y = promoted_for_matmul(name, mat_a, mat_b, borrow=True)
    require_layout(name, "mat_a", x, x.ndim in (2, 3), "(m, k) or (groups, m, k)")
    fits = y.ndim in (2, 3) and y.shape[-2] == x.shape[-1]
    require_layout(name, "mat_b", y, fits, f"({x.shape[-1]}, n) or (groups, {x.shape[-1]}, n)")
    options = {"preferred_element_type": out_dtype}
    if x.ndim == y.ndim == 3:
        if offs is not None:
            raise located(ValueError, f"{name}: both operands have a matrix for each group. Leave out offs.")
        require_shape(name, "mat_b", y, (x.shape[0], *y.shape[1:]), f"for {x.shape[0]} groups")
        result = matmul(x, y, **options)
    elif y.ndim == 3:
        result = ragged_dot(x, y, _group_sizes(name, offs, y.shape[0], x.shape[0]), **options)
    elif x.ndim == 3:
        result = ragged_dot(y.T, x.mT, _group_sizes(name, offs, x.shape[0], y.shape[1]), **options).T
    else:
        numbers = RaggedDotDimensionNumbers((((1,), (0,)), ((), ())), (1,), ())
        result = ragged_dot_general(x, y, _group_sizes(name, offs, None, x.shape[1]), numbers, **options)
    return _biased(name, result, None if bias is None else in_dtype_of(name, bias, result))


def project_each(name: str, inputs: Any, weights: Any, biases: Any) -> tuple[Array, ...]:
    """Queries, keys and values, each projected to as many features as the queries have."""
    roles, query = ("query", "key", "value"), to_array(inputs[0], name, borrow=True)
    require_layout(name, "query", query, query.ndim > 0, "(..., features)")
    size, weights = query.shape[-1], [to_array(w, name, borrow=True) for w in weights]
    for role, w in zip(roles, weights):
        require_layout(name, f"a {role} weight", w, w.shape[:-1] == (size,), f"({size}, {role} features)")
    return tuple(project(name, *operands) for operands in zip(roles, inputs, weights, biases))


def bias_thirds(name: str, bias: Any, size: int) -> list[Any]:
    if bias is None:
        return [None] * 3
    packed = to_array(bias, name, borrow=True)
    require_shape(name, "a packed bias", packed, (3 * size,), f"for {size} features")
    return split(packed, 3)


def project_packed(name: str, q: Any, k: Any, v: Any, weight: Any, bias: Any) -> tuple[Array, ...]:
    """`project_each` with the weights stacked. Self-attention takes a single matmul."""
    w, query = to_array(weight, name, borrow=True), to_array(q, name, borrow=True)
    require_layout(name, "query", query, query.ndim > 0, "(..., features)")
    size = query.shape[-1]
    require_shape(name, "a packed weight", w, (3 * size, size), f"for {size} features")
    biases = bias_thirds(name, bias, size)
    if q is k and k is v:
        return tuple(split(project(name, "query", query, w, bias), 3, -1))
    return project_each(name, (query, k, v), split(w, 3), biases)


def in_projection(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    w_q: ArrayLike,
    w_k: ArrayLike,
    w_v: ArrayLike,
    b_q: ArrayLike | None = None,
    b_k: ArrayLike | None = None,
    b_v: ArrayLike | None = None,
) -> tuple[Array, ...]:
    """`linear` of queries, keys and values, each by its own weight, to as many features as `q` has."""
    return project_each("in_projection", (q, k, v), (w_q, w_k, w_v), (b_q, b_k, b_v))


def in_projection_packed(
    q: ArrayLike, k: ArrayLike, v: ArrayLike, w: ArrayLike, b: ArrayLike | None = None
) -> tuple[Array, ...]:
    """`in_projection` with the three weights, and the three biases, joined along their first axis."""
    return project_packed("in_projection_packed", q, k, v, w, b)
