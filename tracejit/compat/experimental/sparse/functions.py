"""The functions of `jax.experimental.sparse`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import tracejit.numpy as tnp
from tracejit import tree_util
from tracejit.api.arguments import argument_numbers, is_array_like, name_of, require_function, wraps
from tracejit.api.autodiff import gradients
from tracejit.compat.experimental.sparse.formats import (
    BCOO,
    BCSR,
    JAXSparse,
    SparseEfficiencyError,
    SparseEfficiencyWarning,
    as_array,
    operand,
    result,
)
from tracejit.compat.experimental.sparse.matrices import COO, CSC, CSR
from tracejit.compat.narrowing import narrowed_dtype
from tracejit.sparse import solving, validation
from tracejit.sparse.tensors import arithmetic, interpreter, layout, shapes
from tracejit.sparse.tensors.layout import Tensor
from tracejit.sparse.validation import refuse_if
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library, as_user, publish
from tracejit.trace.errors import located
from tracejit.trace.lists import merge_lists, partition_list

__all__ = [
    "BCOO", "BCSR", "COO", "CSC", "CSR", "JAXSparse", "SparseEfficiencyError", "SparseEfficiencyWarning",
    "bcoo_broadcast_in_dim", "bcoo_concatenate", "bcoo_dot_general", "bcoo_extract", "bcoo_fromdense",
    "bcoo_multiply_dense", "bcoo_multiply_sparse", "bcoo_reduce_sum", "bcoo_reshape", "bcoo_rev",
    "bcoo_slice", "bcoo_sort_indices", "bcoo_squeeze", "bcoo_sum_duplicates", "bcoo_todense",
    "bcoo_transpose", "bcoo_update_layout", "bcsr_dot_general", "bcsr_fromdense", "bcsr_todense",
    "coo_fromdense", "coo_matmat",
    "coo_matvec", "coo_todense", "csr_fromdense", "csr_matmat", "csr_matvec", "csr_todense", "empty", "eye",
    "grad", "sparsify", "spsolve", "todense", "value_and_grad",
]  # fmt: skip

_FORMATS: dict[str, type[JAXSparse]] = {"bcoo": BCOO, "bcsr": BCSR, "coo": COO, "csc": CSC, "csr": CSR}


def _tensor(name: str, x: Any) -> Tensor:
    if not isinstance(x, JAXSparse):
        raise located(TypeError, f"{name}: expected a sparse array, but got {type(x).__name__}.")
    return operand(x)


def todense(arr: Any) -> Any:
    """A sparse array as a dense one, in which duplicates are added up. It works under `sparsify` too."""
    return arr.todense() if isinstance(arr, JAXSparse) else interpreter.made_dense(as_array(arr, "todense"))


def bcoo_todense(mat: JAXSparse) -> Array:
    """`mat.todense()`."""
    return layout.to_dense(_tensor("todense", mat))


bcsr_todense = coo_todense = csr_todense = bcoo_todense
bcoo_fromdense, bcsr_fromdense = BCOO.fromdense, BCSR.fromdense
coo_fromdense, csr_fromdense = COO.fromdense, CSR.fromdense
bcoo_update_layout, bcoo_sort_indices = BCOO.update_layout, BCOO.sort_indices


def _in_format(name: str, x: Tensor, sparse_format: str, n_batch: int = 0, n_dense: int = 0) -> JAXSparse:
    refuse_if(
        sparse_format not in _FORMATS, f"{name}: expected one of {list(_FORMATS)}, but got {sparse_format!r}."
    )
    layout.require_layout(name, len(x.shape), n_batch, n_dense)
    return _FORMATS[sparse_format]._converted(name, layout.with_layout(x, n_batch, n_dense))


def empty(
    shape: Any,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    nse: int = 0,
    **kwds: Any,
) -> JAXSparse:
    """A sparse array of zeros, with room for `nse` entries."""
    sizes = tuple(np.atleast_1d(shape).astype(int).tolist())
    indices = tnp.asarray(np.tile(np.array(sizes, index_dtype), (nse, 1)))
    return _in_format(
        "empty", Tensor(tnp.zeros(nse, dtype), indices, sizes, True, True), sparse_format, **kwds
    )


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    index_dtype: Any = "int32",
    sparse_format: str = "bcoo",
    **kwds: Any,
) -> JAXSparse:
    """A sparse matrix with ones on its diagonal number `k`."""
    sizes = N, N if M is None else M
    refuse_if(min(sizes) < 0, f"eye: expected sizes of 0 or more, but got {sizes}.")
    row = np.arange(max(-k, 0), min(N, sizes[1] - k))
    indices = as_array(np.stack([row, row + k], 1).astype(index_dtype), "eye")
    return _in_format(
        "eye", Tensor(tnp.ones(len(row), dtype), indices, sizes, True, True), sparse_format, **kwds
    )


def bcoo_dot_general(
    lhs: Any,
    rhs: Any,
    *,
    dimension_numbers: Any,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: None = None,
) -> Any:
    """`lax.dot_general`. The result is sparse only if both operands are."""
    contract, batch = ((tuple(left), tuple(right)) for left, right in dimension_numbers)
    operands = [operand(lhs), operand(rhs)]
    if preferred_element_type is not None:
        dtype = narrowed_dtype(np.dtype(preferred_element_type))
        operands = [
            x.with_data(x.data.astype(dtype)) if isinstance(x, Tensor) else x.astype(dtype) for x in operands
        ]
    return result(arithmetic.dot(operands[0], operands[1], contract, batch))


bcsr_dot_general = bcoo_dot_general


def coo_matmat(mat: JAXSparse, B: Any, *, transpose: bool = False) -> Array:
    """`mat @ B`, or `mat.T @ B`."""
    return result(arithmetic.dot(_tensor("matmat", mat), operand(B), ((1 - transpose,), (0,)), ((), ())))


def coo_matvec(mat: JAXSparse, v: Any, transpose: bool = False) -> Array:
    """`mat @ v`, or `mat.T @ v`."""
    return coo_matmat(mat, v, transpose=transpose)


csr_matmat, csr_matvec = coo_matmat, coo_matvec


def bcoo_broadcast_in_dim(mat: BCOO, *, shape: Any, broadcast_dimensions: Any, sharding: None = None) -> BCOO:
    """`lax.broadcast_in_dim`."""
    return result(shapes.broadcast(_tensor("bcoo_broadcast_in_dim", mat), tuple(shape), broadcast_dimensions))


def bcoo_concatenate(operands: Sequence[BCOO], *, dimension: int) -> BCOO:
    """`lax.concatenate`."""
    return result(shapes.concatenate([_tensor("bcoo_concatenate", x) for x in operands], dimension))


def bcoo_extract(sparr: BCOO, arr: Any, *, assume_unique: bool | None = None) -> BCOO:
    """The elements of a dense array at the entries of a sparse one."""
    x = _tensor("bcoo_extract", sparr)
    x = x if assume_unique else layout.distinct(x)
    return result(arithmetic.scaled(lambda data, found: found, x, as_array(arr, "bcoo_extract")))


def bcoo_multiply_dense(sp_mat: BCOO, v: Any) -> Array:
    """The `data` of `sp_mat * v`."""
    x = _tensor("bcoo_multiply_dense", sp_mat)
    product = arithmetic.multiply(x, operand(v))
    refuse_if(
        product.shape != x.shape, f"bcoo_multiply_dense: {np.shape(v)} does not broadcast to {x.shape}."
    )
    return result(product.data)


def bcoo_multiply_sparse(lhs: BCOO, rhs: BCOO) -> BCOO:
    """The element-wise product."""
    return result(arithmetic.multiply(*(_tensor("bcoo_multiply_sparse", x) for x in (lhs, rhs))))


def bcoo_reduce_sum(mat: BCOO, *, axes: Sequence[int]) -> BCOO:
    """The sum over these axes, in the same dtype."""
    return result(shapes.reduce_sum(_tensor("bcoo_reduce_sum", mat), axes))


def bcoo_reshape(mat: BCOO, *, new_sizes: Any, dimensions: Any = None, sharding: None = None) -> BCOO:
    """`lax.reshape`."""
    x = _tensor("bcoo_reshape", mat)
    return result(
        shapes.reshape(x if dimensions is None else shapes.transpose(x, dimensions), tuple(new_sizes))
    )


def bcoo_rev(operand: BCOO, dimensions: Sequence[int]) -> BCOO:
    """`lax.rev`."""
    return result(shapes.reverse(_tensor("bcoo_rev", operand), dimensions))


def bcoo_slice(mat: BCOO, *, start_indices: Any, limit_indices: Any, strides: Any = None) -> BCOO:
    """`lax.slice`."""
    x = _tensor("bcoo_slice", mat)
    ranges = list(map(range, start_indices, limit_indices, strides or [1] * len(x.shape)))
    fits = [0 <= each.start <= each.stop <= size and each.step > 0 for each, size in zip(ranges, x.shape)]
    refuse_if(len(ranges) != len(x.shape) or not all(fits), f"bcoo_slice: {ranges} do not fit in {x.shape}.")
    return result(shapes.select_ranges(x, ranges))


def bcoo_squeeze(arr: BCOO, *, dimensions: Sequence[int]) -> BCOO:
    """`lax.squeeze`."""
    squeeze = functools.partial(tnp.squeeze, axis=tuple(dimensions))
    return result(interpreter.apply("bcoo_squeeze", squeeze, [_tensor("bcoo_squeeze", arr)]))


def bcoo_sum_duplicates(mat: BCOO, nse: int | None = None) -> BCOO:
    """The same array with sorted, distinct indices."""
    return mat.sum_duplicates(nse, remove_zeros=False)


def bcoo_transpose(mat: BCOO, *, permutation: Sequence[int]) -> BCOO:
    """`lax.transpose`."""
    return result(shapes.transpose(_tensor("bcoo_transpose", mat), permutation))


def _is_sparse(x: Any) -> bool:
    return isinstance(x, JAXSparse)


def sparsify(f: Callable[..., Any], use_tracer: bool = False) -> Callable[..., Any]:
    """A function that was written for dense arrays, as one that takes sparse ones too."""
    require_function(f, "sparsify")

    @wraps(f, "sparsify")
    @as_library
    def sparsified(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_util.tree_flatten((args, kwargs), _is_sparse)
        flags = list(map(_is_sparse, leaves))
        given, others = partition_list(leaves, flags)
        others = [
            as_array(x, "sparsify") if isinstance(x, np.ndarray) and is_array_like(x) else x for x in others
        ]

        def on_dense(*dense: Array) -> Any:
            args, kwargs = tree_util.tree_unflatten(structure, merge_lists(flags, dense, others))
            return as_user(f)(*args, **kwargs)

        results = interpreter.apply(f"sparsify({name_of(f)})", on_dense, list(map(operand, given)))
        format = type(given[0]) if given else None
        return tree_util.tree_map(
            lambda x: result(x, format), results, is_leaf=lambda x: isinstance(x, Tensor)
        )

    return sparsified


def _with_data(x: Any, data: Any) -> Any:
    if not _is_sparse(x):
        return data
    leaves, static = x.tree_flatten()
    return x.tree_unflatten(static, [data, *leaves[1:]])


def value_and_grad(fun: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, **kwargs: Any) -> Any:
    """`jax.value_and_grad`, in which the gradient for a sparse array has that array's indices."""
    numbers = argument_numbers(argnums, "sparse.grad", "argnums")
    each = functools.partial(tree_util.tree_map, is_leaf=_is_sparse)

    @wraps(fun, "sparse.grad")
    def differentiated(*args: Any, **options: Any) -> Any:
        def of_data(*values: Any) -> Any:
            given = list(args)
            for n in numbers:
                given[n] = each(_with_data, args[n], values[n])
            return fun(*given, **options)

        values = each(lambda x: x.data if _is_sparse(x) else x, args)
        value, found = gradients.value_and_grad(of_data, numbers, has_aux=has_aux, **kwargs)(*values)
        found = each(_with_data, tuple(args[n] for n in numbers), found)
        return value, found if isinstance(argnums, Sequence) else found[0]

    return differentiated


def grad(fun: Callable[..., Any], argnums: Any = 0, has_aux: bool = False, **kwargs: Any) -> Any:
    """`jax.grad`, in which the gradient for a sparse array has that array's indices."""
    both = value_and_grad(fun, argnums, has_aux, **kwargs)

    @wraps(fun, "sparse.grad")
    def gradient(*args: Any, **options: Any) -> Any:
        value, found = both(*args, **options)
        return (found, value[1]) if has_aux else found

    return gradient


def spsolve(data: Any, indices: Any, indptr: Any, b: Any, tol: float = 1e-6, reorder: int = 1) -> Array:
    """Solve the system whose matrix has these compressed rows. It calls SciPy, and uses neither option."""
    data, indices, indptr, b = (as_array(x, "spsolve") for x in (data, indices, indptr, b))
    pattern = validation.checked_pattern(
        "spsolve", True, (indptr.size - 1,) * 2, (indices, indptr), data.size
    )
    return result(solving.solve("spsolve", data, pattern, b))


publish(globals())
