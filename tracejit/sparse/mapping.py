"""Checking what `tree.map` did to a matrix whose indices are leaves.

A map may move whole matrices, as stacking or selecting does, or change the values on one pattern. Indices
that it computed with could still look valid by chance, so they are overwritten with invalid ones, and the
next use raises. The error waits until then because the map may only be collecting leaves, or making a buffer
to fill.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import tracejit.numpy as tnp
from tracejit.numpy.index_values import positions
from tracejit.primitives.elementwise import stop_gradient
from tracejit.sparse import patterns
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import as_library

Leaves = Sequence[Any]
"""The values and the two index arrays, of a matrix or of a batch of them."""

_MALFORMED = np.int32(-1)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio: odd, with evenly spread bits."""


def _has_indices(leaves: Leaves) -> bool:
    return all(isinstance(x, Array | np.ndarray) and x.ndim > 0 for x in leaves[1:])


def _is_integer(leaves: Leaves) -> bool:
    return all(x.dtype in dtypes.INTEGER for x in leaves[1:])


def _sizes(leaves: Leaves) -> tuple[Any, ...]:
    _, first, second = leaves
    return first.shape[-1], second.shape[-1], first.shape[:-1] == second.shape[:-1]


def _hash(*parts: Any) -> Array:
    state: Any = np.uint64(1)
    for part in parts:
        state = (tnp.asarray(part).astype(np.uint64) + state) * _MULTIPLIER
        state = (state ^ (state >> 32)) * _MULTIPLIER
        state = state ^ (state >> 29)
    return state


def _pattern_hash(leaves: Leaves) -> Array:
    """A hash of the indices, for each matrix of the batch."""
    first, second = (_hash(np.uint64(n), positions(x.shape[-1]), x) for n, x in enumerate(leaves[1:]))
    return first.sum(-1) + second.sum(-1)


def _matrix_hash(compressed: bool, leaves: Leaves) -> Array:
    """A hash of the indices and the values. The order of a COO's entries does not affect it."""
    data, first, second = leaves
    if not isinstance(data, Array | np.ndarray) or data.shape != first.shape:
        return _pattern_hash(leaves)
    data = stop_gradient(tnp.asarray(data).astype(np.complex128))
    bits = data.real.view(np.uint64), data.imag.view(np.uint64)
    if compressed:
        return _hash(positions(first.shape[-1]), *bits).sum(-1) + _pattern_hash(leaves)
    return _hash(first, second, *bits).sum(-1)


def _is_sound(compressed: bool, given: Sequence[Leaves], result: Leaves) -> Array:
    """For each resulting matrix, whether it has the pattern of all the arguments, or equals one of them."""
    pattern, before = _pattern_hash(result), list(map(_pattern_hash, given))
    if all(x.shape == pattern.shape for x in before):
        is_kept = (tnp.stack(before) == pattern).all(0)
    else:
        every = tnp.concatenate([x.ravel() for x in before])
        is_kept = (pattern == every[:1].sum()) & (every == every[:1]).all()
    matrices = tnp.concatenate([_matrix_hash(compressed, x).ravel() for x in given])
    return is_kept | tnp.isin(_matrix_hash(compressed, result), matrices)


@as_library  # `tree.map` calls it on the user's side of the boundary
def checked(compressed: bool, arguments: Sequence[Leaves], result: Leaves) -> Leaves:
    """The leaves that a map made from these `arguments`, with malformed indices where it moved entries."""
    if all(x is y for leaves in arguments for x, y in zip(leaves[1:], result[1:])):
        return result
    if not (_has_indices(result) and _is_integer(result) and _sizes(result)[-1]):
        return result  # it is no matrix, and any use says so
    given = [x for x in arguments if _has_indices(x) and _sizes(x) == _sizes(result)]
    if not given:
        return result
    data, *indices = result
    given = list(filter(_is_integer, given))
    is_sound = _is_sound(compressed, given, result) if given else tnp.asarray(False)
    if (verdict := patterns.known_value(is_sound.all())) is not None and verdict:
        return result
    if given and _has_indices((None, data)) and data.shape == indices[0].shape:
        is_zero = tnp.stack([(tnp.asarray(x) == 0).all(-1) for x in result]).all(0)
        is_sound |= is_zero
        if given[0][1].shape == indices[0].shape:  # so that `zeros_like` keeps the pattern
            indices = [tnp.where(is_zero[..., None], old, new) for old, new in zip(given[0][1:], indices)]
    return data, *(tnp.where(is_sound[..., None], x, _MALFORMED) for x in indices)
