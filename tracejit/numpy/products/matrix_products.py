"""Matrix, vector and tensor products.

Products have the full precision of their dtype. On a GPU, `precision=` or `default_matmul_precision` can
let float32 products use TF32 tensor cores instead.
`preferred_element_type` is the dtype of the result; if it is wider, the product is computed in it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.numpy.arguments import is_sequence, one_axis, refuse_out, require_rank, several_axes, static_int
from tracejit.numpy.creation.matrices import diagonal
from tracejit.numpy.manipulation.joining import stack, unstack
from tracejit.numpy.manipulation.shapes import expand_dims, moveaxis, ravel
from tracejit.numpy.operands import (
    ArrayLike,
    cast,
    common_shape,
    permuted,
    promoted,
    promoted_for_matmul,
    widened_floats,
)
from tracejit.numpy.products.precision import Precision, precision_options  # noqa: F401 (pickles name it here)
from tracejit.numpy.reducing import reductions
from tracejit.primitives.products import Pair, dot_general
from tracejit.primitives.views import inverse_permutation, reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located


def matmul_operands(name: str, operands: Sequence[Any], preferred: Any) -> list[Array]:
    """The operands of a matrix multiplication, in the dtype that it is computed in."""
    arrays = promoted_for_matmul(name, *operands, borrow=len(operands) > 1)
    if preferred is None:
        return arrays
    working, _ = dtypes.promote([(arrays[0].dtype, False), (dtypes.canonical(preferred, name), False)])
    return [cast(x, working) for x in arrays]


def as_preferred(result: Array, preferred: Any) -> Array:
    """A result in the dtype that `preferred_element_type` names, if it names one."""
    return result if preferred is None else cast(result, dtypes.canonical(preferred))


def _contract(name: str, precision: Any, x: Array, y: Array, axes: Pair, batch: Pair = ((), ())) -> Array:
    if [x.shape[n] for n in axes[0]] != [y.shape[n] for n in axes[1]]:
        raise located(
            TypeError,
            f"{name}: expected axes {axes[0]} of {x.type} to have the sizes of axes {axes[1]} of {y.type}, "
            "but they differ. Check the order of the operands, or transpose one.",
        )
    return dot_general(x, y, contract=axes, batch=batch, **precision_options(name, precision, x))


def _matmul(name: str, precision: Any, x: Array, y: Array) -> Array:
    require_rank(name, x, 1)
    require_rank(name, y, 1)
    if x.ndim == 1 or y.ndim <= 2 or x.shape[-1] != y.shape[-2]:
        return _contract(name, precision, x, y, ((x.ndim - 1,), (max(y.ndim - 2, 0),)))
    # A leading axis that one operand lacks, or has with size 1, becomes a free axis of the other, so that
    # nothing is broadcast.
    leading = common_shape(name, [x.shape[:-2], y.shape[:-2]])
    rank = len(leading)
    left, right = (
        [n for n in range(rank + 2 - v.ndim, rank) if v.shape[n - rank - 2] == leading[n]] for v in (x, y)
    )
    shared = [n for n in left if n in right]
    x = reshaped(x, (*[leading[n] for n in left], *x.shape[-2:]))
    y = reshaped(y, (*[leading[n] for n in right], *y.shape[-2:]))
    batch = tuple(map(left.index, shared)), tuple(map(right.index, shared))
    product = _contract(name, precision, x, y, ((x.ndim - 1,), (y.ndim - 2,)), batch)
    only_left, only_right = ([n for n in own if n not in shared] for own in (left, right))
    return permuted(product, inverse_permutation([*shared, *only_left, rank, *only_right, rank + 1]))


def matmul(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """`a @ b`: the product of the matrices in the last two axes. Leading axes broadcast."""
    x, y = matmul_operands("matmul", (a, b), preferred_element_type)
    return as_preferred(_matmul("matmul", precision, x, y), preferred_element_type)


def dot(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """Contract the last axis of `a` with the last but one of `b`, or with its only one. Scalars multiply."""
    x, y = matmul_operands("dot", (a, b), preferred_element_type)
    axes = (x.ndim - 1,), (max(y.ndim - 2, 0),)
    product = _contract("dot", precision, x, y, axes) if x.ndim and y.ndim else x * y
    return as_preferred(product, preferred_element_type)


def inner(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """Contract the last axes of both. Scalars multiply."""
    x, y = matmul_operands("inner", (a, b), preferred_element_type)
    axes = (x.ndim - 1,), (y.ndim - 1,)
    product = _contract("inner", precision, x, y, axes) if x.ndim and y.ndim else x * y
    return as_preferred(product, preferred_element_type)


def vdot(a: ArrayLike, b: ArrayLike, *, precision: Any = None, preferred_element_type: Any = None) -> Array:
    """The dot product of the flattened arrays, with `a` conjugated."""
    x, y = matmul_operands("vdot", (a, b), preferred_element_type)
    return as_preferred(
        _contract("vdot", precision, ravel(x).conj(), ravel(y), ((0,), (0,))), preferred_element_type
    )


def vecdot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int = -1,
    precision: Any = None,
    preferred_element_type: Any = None,
) -> Array:
    """Dot products of the vectors along `axis`, with `x1` conjugated. The other axes broadcast."""
    x, y = matmul_operands("vecdot", (x1, x2), preferred_element_type)
    x, y = (moveaxis(v, one_axis("vecdot", axis, v.ndim), -1) for v in (x, y))
    product = _matmul("vecdot", precision, expand_dims(x.conj(), -2), expand_dims(y, -1))
    return as_preferred(reshaped(product, product.shape[:-2]), preferred_element_type)


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Matrices times vectors. Leading axes broadcast."""
    x, y = promoted_for_matmul("matvec", x1, x2, borrow=True)
    require_rank("matvec", x, 2)
    require_rank("matvec", y, 1)
    return _matmul("matvec", None, x, expand_dims(y, -1)).squeeze(-1)


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Conjugated vectors times matrices. Leading axes broadcast."""
    x, y = promoted_for_matmul("vecmat", x1, x2, borrow=True)
    require_rank("vecmat", x, 1)
    require_rank("vecmat", y, 2)
    return _matmul("vecmat", None, expand_dims(x.conj(), -2), y).squeeze(-2)


def tensordot(
    a: ArrayLike, b: ArrayLike, axes: Any = 2, *, precision: Any = None, preferred_element_type: Any = None
) -> Array:
    """Contract the last `axes` axes of `a` with the first of `b`, or a pair of lists of axes."""
    x, y = matmul_operands("tensordot", (a, b), preferred_element_type)
    if not is_sequence(axes):
        count = static_int("tensordot", axes, "the number of axes")
        axes = (range(-count, 0), range(count)) if count >= 0 else ()
    if len(axes) != 2:
        raise located(
            ValueError, "tensordot: expected a count of axes from 0 up, or a pair of lists of axes."
        )
    contracted = several_axes("tensordot", axes[0], x.ndim), several_axes("tensordot", axes[1], y.ndim)
    return as_preferred(_contract("tensordot", precision, x, y, contracted), preferred_element_type)


def outer(a: ArrayLike, b: ArrayLike, out: None = None) -> Array:
    """The matrix of every element of `a` times every element of `b`."""
    refuse_out("outer", out)
    x, y = promoted("outer", a, b, borrow=True)
    return reshaped(x, (x.size, 1)) * ravel(y)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: a block for each element of `a`, which is that element times `b`."""
    x, y = promoted("kron", a, b, borrow=True)
    rank = max(x.ndim, y.ndim)
    x, y = (expand_dims(v, range(rank - v.ndim)) for v in (x, y))
    blocks = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return reshaped(blocks, [m * n for m, n in zip(x.shape, y.shape)])


_EXACT_PRODUCTS = {
    **dict.fromkeys(dtypes.HALF, dtypes.FLOAT32),
    dtypes.FLOAT32: dtypes.FLOAT64,
    dtypes.COMPLEX64: dtypes.COMPLEX128,
}
"""A dtype in which the product of two elements is exact, so that nearly parallel vectors lose no digits."""


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors of 3 or 2 components. Two of 2 give only the third component."""
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = promoted("cross", a, b, borrow=True)
    if x.dtype in _EXACT_PRODUCTS:
        operands, kind = widened_floats("cross", a, b, borrow=True)
        x, y = (cast(vector, _EXACT_PRODUCTS[x.dtype]) for vector in operands)
        return cast(_cross(x, y, axisa, axisb, axisc), *kind)
    return _cross(x, y, axisa, axisb, axisc)


def _cross(x: Array, y: Array, axisa: int, axisb: int, axisc: int) -> Array:
    u = unstack(x, axis=one_axis("cross", axisa, x.ndim))
    v = unstack(y, axis=one_axis("cross", axisb, y.ndim))
    if not {len(u), len(v)} <= {2, 3}:
        raise located(ValueError, f"cross: expected 2 or 3 components, but got {len(u)} and {len(v)}.")
    third = u[0] * v[1] - u[1] * v[0]
    if len(u) == len(v) == 2:
        return third
    if len(u) == 2:
        return stack([u[1] * v[2], -u[0] * v[2], third], axisc)
    if len(v) == 2:
        return stack([-u[2] * v[1], u[2] * v[0], third], axisc)
    return stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], third], axisc)


def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: None = None
) -> Array:
    """The sum of a diagonal."""
    refuse_out("trace", out)
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype)
