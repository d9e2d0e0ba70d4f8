"""Rotations in three dimensions."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

import tracejit.numpy as tnp
from tracejit.numpy.arguments import static_shape
from tracejit.numpy.operands import ArrayLike, as_real, cast, widened
from tracejit.scipy.samplers import samplers
from tracejit.scipy.spatial import quaternions
from tracejit.trace.array import Array
from tracejit.trace.boundary import array_method, public_methods
from tracejit.trace.dtypes import default_float
from tracejit.trace.errors import located
from tracejit.tree_util import register_dataclass

__all__ = ["Rotation", "Slerp"]


def _floats(name: str, given: Any, *last: int) -> Array:
    x = widened(as_real(name, given))
    if x.shape[max(x.ndim - len(last), 0) :] != last:
        raise located(ValueError, f"{name}: expected a shape that ends in {last}, but got {x.type}.")
    return cast(x, default_float()) if x.weak_type else x


def _fixed_axes(name: str, seq: str, lengths: range) -> list[int]:
    """Turns about moving axes are those about fixed ones, in the reverse order."""
    if not re.fullmatch("[xyz]+|[XYZ]+", seq) or len(seq) not in lengths or re.search(r"(.)\1", seq):
        count = "3" if len(lengths) == 1 else "1 to 3"
        problem = f"expected {count} axes from 'xyz' or from 'XYZ', each unlike the last, but got {seq!r}"
        raise located(ValueError, f"{name}: {problem}.")
    return ["xyz".index(axis) for axis in (seq if seq.islower() else seq[::-1].lower())]


@register_dataclass
@public_methods(array_method)
@dataclasses.dataclass(frozen=True, eq=False)
class Rotation:
    """A rotation, or an array of them. It is a pytree. Make one with a `from_` method.

    `a * b` applies `b` first. Euler's axes are fixed in lower case, and move with the body in upper case.
    """

    quat: Array
    """Unit quaternions `(x, y, z, w)`, along the last axis."""

    @classmethod
    def from_quat(cls, quat: ArrayLike) -> Rotation:
        """From quaternions with the scalar last, of any length."""
        return cls(quaternions.normalized(_floats("Rotation.from_quat", quat, 4)))

    @classmethod
    def from_matrix(cls, matrix: ArrayLike) -> Rotation:
        """From orthogonal matrices with a determinant of 1."""
        return cls(quaternions.from_matrix(_floats("Rotation.from_matrix", matrix, 3, 3)))

    @classmethod
    def from_rotvec(cls, rotvec: ArrayLike, degrees: bool = False) -> Rotation:
        """From vectors along the axis, whose length is the angle."""
        x = _floats("Rotation.from_rotvec", rotvec, 3)
        return cls(quaternions.from_vector(tnp.deg2rad(x) if degrees else x))

    @classmethod
    def from_mrp(cls, mrp: ArrayLike) -> Rotation:
        """From modified Rodrigues parameters: vectors along the axis, of the length `tan(angle / 4)`."""
        x = _floats("Rotation.from_mrp", mrp, 3)
        square = quaternions.squared_length(x)
        return cls(quaternions.joined(2 * x, 1 - square) / (1 + square))

    @classmethod
    def from_euler(cls, seq: str, angles: ArrayLike, degrees: bool = False) -> Rotation:
        """From turns about one to three axes, such as "zyx". The last axis of `angles` has one for each."""
        name = "Rotation.from_euler"
        axes, x = (
            _fixed_axes(name, seq, range(1, 4)),
            _floats(name, tnp.atleast_1d(_floats(name, angles)), len(seq)),
        )
        x = tnp.deg2rad(x) if degrees else x
        return cls(quaternions.from_euler(x if seq.islower() else x[..., ::-1], axes))

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> Rotation:
        """The rotation by no angle, or `num` of them."""
        shape = static_shape("Rotation.identity", () if num is None else num)
        return cls(tnp.zeros((*shape, 4), dtype).at[..., 3].set(1))

    @classmethod
    def random(cls, random_key: ArrayLike, num: int | None = None) -> Rotation:
        """A uniformly distributed rotation, or `num` of them."""
        shape = static_shape("Rotation.random", () if num is None else num)
        return cls.from_quat(samplers["normal"](random_key, (*shape, 4)))

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """Join rotations along their first axis. A single one counts as an array of one."""
        return cls(tnp.concatenate([tnp.atleast_2d(rotation.quat) for rotation in rotations]))

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and not an array of them."""
        return self.quat.ndim == 1

    def __len__(self) -> int:
        if self.single:
            raise located(TypeError, "len(): a single Rotation has no length.")
        return len(self.quat)

    def __iter__(self) -> Iterator[Rotation]:
        return (self[position] for position in range(len(self)))

    def __getitem__(self, indexer: Any) -> Rotation:
        if self.single:
            raise located(TypeError, "Rotation: a single one cannot be indexed.")
        return Rotation(self.quat[(*indexer, slice(None)) if isinstance(indexer, tuple) else indexer])

    def __mul__(self, other: Rotation) -> Rotation:
        if not isinstance(other, Rotation):
            return NotImplemented
        return Rotation.from_quat(quaternions.product(self.quat, other.quat))

    def inv(self) -> Rotation:
        """The rotation that undoes this one."""
        return Rotation(quaternions.inverse(self.quat))

    def apply(self, vectors: ArrayLike, inverse: bool = False) -> Array:
        """Rotate vectors, which lie along the last axis. The other axes broadcast with the rotations'."""
        matrix = (self.inv() if inverse else self).as_matrix()
        return (matrix * _floats("Rotation.apply", vectors, 3)[..., None, :]).sum(-1)

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> Array:
        """The quaternions. In a `canonical` one, the first of w, x, y and z that is not 0 is positive."""
        q = self.quat
        if canonical:
            ordered = tnp.roll(q, 1, -1)
            q = tnp.where(
                tnp.take_along_axis(ordered, (ordered != 0).argmax(-1, keepdims=True), -1) < 0, -q, q
            )
        return tnp.roll(q, 1, -1) if scalar_first else q

    def as_matrix(self) -> Array:
        """The matrices that rotate column vectors."""
        return quaternions.to_matrix(self.quat)

    def as_rotvec(self, degrees: bool = False) -> Array:
        """Vectors along the axis, whose length is the angle, of at most pi."""
        x = quaternions.to_vector(self.quat)
        return tnp.rad2deg(x) if degrees else x

    def as_mrp(self) -> Array:
        """Modified Rodrigues parameters, of a length of at most 1."""
        q = quaternions.shortest(self.quat)
        return q[..., :3] / (1 + q[..., 3:])

    def as_euler(self, seq: str, degrees: bool = False) -> Array:
        """The angles about three axes. In gimbal lock the third is 0."""
        x = quaternions.to_euler(self.quat, _fixed_axes("Rotation.as_euler", seq, range(3, 4)), seq.isupper())
        x = x if seq.islower() else x[..., ::-1]
        return tnp.rad2deg(x) if degrees else x

    def magnitude(self) -> Array:
        """The angle, from 0 to pi."""
        return 2 * tnp.arctan2(tnp.linalg.norm(self.quat[..., :3], axis=-1), abs(self.quat[..., 3]))

    def mean(self, weights: ArrayLike | None = None) -> Rotation:
        """The rotation whose matrix is nearest to these, by the weighted sum of the squared differences."""
        q = self.quat.reshape(-1, 4)
        given = tnp.ones_like(q[:, 0]) if weights is None else _floats("Rotation.mean", weights)
        if given.shape != q.shape[:1]:
            raise located(ValueError, f"Rotation.mean: expected {len(q)} weights, but got {given.type}.")
        return Rotation(tnp.linalg.eigh((q.T * given) @ q)[1][:, -1])


@register_dataclass
@public_methods(array_method)
@dataclasses.dataclass(frozen=True, eq=False)
class Slerp:
    """Interpolation between rotations, along the shortest arcs at constant speed. Make one with `init`.

    Calling it with times gives their rotations. The first and the last arc continue beyond the given times.
    """

    times: Array
    timedelta: Array
    rotations: Rotation
    """Where each arc starts."""
    rotvecs: Array
    """The turn along each arc."""

    @classmethod
    def init(cls, times: ArrayLike, rotations: Rotation) -> Slerp:
        """From increasing times, and the rotation at each."""
        if not isinstance(rotations, Rotation):
            raise located(TypeError, f"Slerp.init: expected a Rotation, but got {type(rotations).__name__}.")
        x = _floats("Slerp.init", times)
        if x.ndim != 1 or x.size < 2 or rotations.quat.shape[:-1] != x.shape:
            found = f"{x.type} and rotations of the shape {rotations.quat.shape[:-1]}"
            raise located(
                ValueError, f"Slerp.init: expected two or more times, each with a rotation, not {found}."
            )
        return cls(x, tnp.diff(x), rotations[:-1], (rotations[:-1].inv() * rotations[1:]).as_rotvec())

    def __call__(self, times: ArrayLike) -> Rotation:
        x = _floats("Slerp", times)
        arc = tnp.clip(tnp.searchsorted(self.times, x) - 1, 0, len(self.timedelta) - 1)
        share = (x - self.times[arc]) / self.timedelta[arc]
        return self.rotations[arc] * Rotation.from_rotvec(self.rotvecs[arc] * share[..., None])
