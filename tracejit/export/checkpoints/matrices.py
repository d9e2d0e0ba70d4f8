"""Sparse matrices as three arrays. The indices of a fixed pattern are no leaves, but must be stored too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.sparse import validation
from tracejit.sparse.formats import COO, CSR, Matrix
from tracejit.sparse.patterns import Fixed
from tracejit.trace.nodes import GetAttrKey


def taken_apart(matrix: Matrix) -> tuple[dict[str, Any], dict[GetAttrKey, Any]]:
    """What the manifest says of it, and its arrays."""
    pattern, steps = matrix._pattern, map(GetAttrKey, ("data", *matrix._index_names))
    described = {
        "class": type(matrix).__name__,
        "shape": [*matrix.shape],
        "fixed": isinstance(pattern, Fixed),
    }
    return described, dict(zip(steps, (matrix.data, *pattern.indices)))


def rebuilt(described: dict[str, Any], arrays: Sequence[Any]) -> Matrix:
    """Fixed indices are checked now, and varying ones when they are used."""
    name, (data, first, second) = "export.load_tree", arrays
    cls: Any = {"COO": COO, "CSR": CSR}[described["class"]]
    shape = validation.checked_shape(name, described["shape"])
    if not described["fixed"]:
        return cls._unflatten(shape, arrays)
    indices = first.to_numpy(), second.to_numpy()
    return cls._of(data, validation.checked_pattern(name, cls._compressed, shape, indices, len(first)))
