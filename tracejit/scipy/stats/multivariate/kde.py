"""Kernel density estimation with normal kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tracejit.numpy as tnp
from tracejit.numpy.arguments import require_choice, static_shape
from tracejit.numpy.linalg.factorizations import divide_right
from tracejit.numpy.operands import ArrayLike, as_real, cast, widened
from tracejit.scipy.samplers import samplers
from tracejit.scipy.special import logsumexp, ndtr
from tracejit.scipy.special.densities import exp_or_zero
from tracejit.scipy.special.stirling import LOG_ROOT_TWO_PI
from tracejit.trace.array import Array
from tracejit.trace.boundary import array_method
from tracejit.trace.dtypes import default_float
from tracejit.trace.errors import located
from tracejit.tree_util import register_pytree_node_class

_NAME = "stats.gaussian_kde"


def _floats(x: Any) -> Array:
    x = widened(as_real(_NAME, x))
    return cast(x, default_float()) if x.weak_type else x


def _log_kernels(centres: Array, points: Array, covariance: Array) -> Array:
    """The log-density at each point, by row, of the normal distribution around each centre, by column."""
    dtype = tnp.result_type(centres, points, covariance)
    factor, origin = tnp.linalg.cholesky(cast(covariance, dtype)), centres.mean(1, keepdims=True)
    first, second = (
        divide_right(cast(x - origin, dtype).T, factor.T, lower=False) for x in (points, centres)
    )
    squares = ((first[:, None] - second) ** 2).sum(-1)
    return -0.5 * squares - (tnp.log(factor.diagonal()).sum() + len(factor) * LOG_ROOT_TWO_PI)


@register_pytree_node_class
@dataclasses.dataclass(init=False, eq=False)
class gaussian_kde:
    """A density estimate: a mixture with one normal distribution around each column of `dataset`.

    Their covariance is that of the data, times the square of a factor. `bw_method` is that factor, "scott",
    "silverman", or a function that gives it from this object. The object is a pytree.
    """

    neff: Array
    """The effective number of points, given their weights."""
    dataset: Array
    weights: Array
    covariance: Array
    inv_cov: Array

    def __init__(
        self,
        dataset: ArrayLike,
        bw_method: str | ArrayLike | Callable[[gaussian_kde], ArrayLike] | None = None,
        weights: ArrayLike | None = None,
    ) -> None:
        self._set_data(dataset, weights)
        self._set_covariance(bw_method(self) if callable(bw_method) else bw_method)

    @array_method
    def _set_data(self, dataset: Any, weights: Any) -> None:
        self.dataset = tnp.atleast_2d(_floats(dataset))
        if self.dataset.ndim != 2 or self.n < 2:
            problem = f"expected at least two points, as the columns of a matrix, but got {self.dataset.type}"
            raise located(ValueError, f"{_NAME}: {problem}.")
        given = tnp.ones_like(self.dataset[0]) if weights is None else _floats(weights)
        if given.shape != (self.n,):
            raise located(ValueError, f"{_NAME}: expected {self.n} weights, but got {given.type}.")
        self.dataset, given = (cast(x, tnp.result_type(self.dataset, given)) for x in (self.dataset, given))
        self.weights = given / given.sum()
        self.neff = 1 / (self.weights**2).sum()

    @array_method
    def _set_covariance(self, factor: Any) -> None:
        if factor is None or isinstance(factor, str):
            require_choice(_NAME, "bw_method", factor, (None, "scott", "silverman"))
            factor = (self.neff * ((self.d + 2) / 4 if factor == "silverman" else 1)) ** (-1 / (self.d + 4))
        factor = cast(as_real(_NAME, factor), self.dataset.dtype)
        if factor.ndim:
            raise located(ValueError, f"{_NAME}: expected a scalar as bw_method, but got {factor.type}.")
        offsets = self.dataset - (self.dataset @ self.weights)[:, None]
        self.covariance = (offsets * self.weights) @ offsets.T * (factor**2 / (1 - 1 / self.neff))
        self.inv_cov = tnp.linalg.inv(self.covariance)

    def tree_flatten(self) -> tuple[list[Array], None]:
        """The arrays, for `tree_util`."""
        return [getattr(self, field.name) for field in dataclasses.fields(self)], None

    @classmethod
    def tree_unflatten(cls, aux_data: None, children: Sequence[Array]) -> gaussian_kde:
        """The estimate with these arrays."""
        made = cls.__new__(cls)
        made.neff, made.dataset, made.weights, made.covariance, made.inv_cov = children
        return made

    @property
    def d(self) -> int:
        """The number of dimensions."""
        return self.dataset.shape[0]

    @property
    def n(self) -> int:
        """The number of points."""
        return self.dataset.shape[1]

    def _columns(self, points: ArrayLike) -> Array:
        x = tnp.atleast_2d(_floats(points))
        if x.shape == (1, self.d):
            return x.T
        if x.ndim != 2 or len(x) != self.d:
            problem = f"expected points of {self.d} dimensions, as the columns of a matrix, but got {x.type}"
            raise located(ValueError, f"{_NAME}: {problem}.")
        return x

    def _log_density(self, points: ArrayLike, covariance: Array) -> Array:
        return logsumexp(_log_kernels(self.dataset, self._columns(points), covariance), 1, self.weights)

    @array_method
    def logpdf(self, x: ArrayLike) -> Array:
        """The logarithm of the density at each column of `x`."""
        return self._log_density(x, self.covariance)

    @array_method
    def pdf(self, x: ArrayLike) -> Array:
        """The density at each column of `x`."""
        return exp_or_zero(self.logpdf(x))

    def evaluate(self, points: ArrayLike) -> Array:
        """`pdf`. Calling the object does the same."""
        return self.pdf(points)

    __call__ = evaluate

    @array_method
    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Array:
        """The integral of the density times that of a normal distribution."""
        centre, spread = _floats(mean).ravel(), tnp.atleast_2d(_floats(cov))
        if centre.shape != (self.d,) or spread.shape != (self.d, self.d):
            problem = f"expected mean and cov in {self.d} dimensions, but got {centre.type} and {spread.type}"
            raise located(ValueError, f"{_NAME}: {problem}.")
        return exp_or_zero(self._log_density(centre, self.covariance + spread))[0]

    @array_method
    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Array:
        """The probability from `low` to `high`, for data of one dimension."""
        if self.d != 1:
            raise located(ValueError, f"{_NAME}: integrate_box_1d needs one dimension, but got {self.d}.")
        a, b = (
            (_floats(x)[..., None] - self.dataset[0]) / tnp.sqrt(self.covariance[0, 0]) for x in (low, high)
        )
        return (self.weights * tnp.where(a > 0, ndtr(-a) - ndtr(-b), ndtr(b) - ndtr(a))).sum(-1)

    @array_method
    def integrate_kde(self, other: gaussian_kde) -> Array:
        """The integral of the density times that of another estimate."""
        if other.d != self.d:
            raise located(ValueError, f"{_NAME}: expected an estimate in {self.d} dimensions, not {other.d}.")
        logarithms = self._log_density(other.dataset, self.covariance + other.covariance)
        return (exp_or_zero(logarithms) * other.weights).sum()

    @array_method
    def resample(self, key: ArrayLike, shape: int | Sequence[int] = ()) -> Array:
        """Random points from the density, in an array of the shape `(d, *shape)`."""
        (first, second), sizes = samplers["split"](key), static_shape(_NAME, shape)
        chosen, zero = (
            samplers["choice"](first, self.n, sizes, p=self.weights),
            tnp.zeros_like(self.dataset[:, 0]),
        )
        noise = samplers["multivariate_normal"](second, zero, self.covariance, sizes, zero.dtype)
        return self.dataset[:, chosen] + tnp.moveaxis(noise, -1, 0)
