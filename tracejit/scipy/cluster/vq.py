"""Vector quantization."""

from __future__ import annotations

from tracejit.numpy.linalg.norms import norm
from tracejit.numpy.linalg.stacks import as_column, as_result, float_operands
from tracejit.numpy.operands import ArrayLike
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish
from tracejit.trace.errors import located

__all__ = ["vq"]


def vq(obs: ArrayLike, code_book: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """For each row of `obs`, the position of the nearest row of `code_book`, and its Euclidean distance.

    Vectors hold points of one coordinate each. `check_finite` changes nothing.
    """
    given, kind = float_operands("vq", obs, code_book)
    points, codes = (as_column(x) if x.ndim == 1 else x for x in given)
    if (
        points.ndim != 2
        or given[0].ndim != given[1].ndim
        or points.shape[1] != codes.shape[1]
        or not len(codes)
    ):
        got = " and ".join(str(x.shape) for x in given)
        raise located(ValueError, f"vq: expected the shapes (m, n) and (k, n) with k > 0, but got {got}.")
    nearest = norm(points[:, None] - codes, axis=-1).argmin(-1)
    return nearest, as_result(norm(points - codes.take(nearest, 0, mode="clip"), axis=-1), kind)


publish(globals())
