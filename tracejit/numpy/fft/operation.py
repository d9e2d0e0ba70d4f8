"""The one linear primitive behind every Fourier transform."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.numpy.elementwise.complex_numbers import from_parts, on_parts
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.fft import butterflies, mixed_radix, nvidia
from tracejit.numpy.index_values import positions
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.operands import cast, resized
from tracejit.primitives.elementwise import Operation, require_dtype
from tracejit.primitives.fused.fourier import SIGNS, radices
from tracejit.primitives.higher_order.callbacks import callback
from tracejit.primitives.views import Axes, reshaped
from tracejit.runtime.host_functions import HostFunction
from tracejit.runtime.storable import stored_as
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.contract import Traits
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import library_lowerings
from tracejit.trace.tracing.tracer import full, zeros
from tracejit.trace.types import ArrayType

_SMALL_TRANSFORM = 128
"""Up to this many points in all, a transform is left as equations, which can fuse and vectorize."""
_MATMUL_LENGTH, _MATMUL_SIZE, _MATMUL_RADIX = 32, 2048, 64
"""Matrix multiplications beat a call to SciPy below this length, or up to this size and below this radix."""


def _fourier_type(x: ArrayType, kind: str, axes: Axes, length: int) -> ArrayType:
    require_dtype(kind, x, frozenset(dtypes.WHOLE) if kind == "rfftn" else dtypes.COMPLEX)
    shape = list(x.shape)
    shape[axes[-1]] = length // 2 + 1 if kind == "rfftn" else length
    dtype = {"rfftn": dtypes.WHOLE, "irfftn": dtypes.PART}.get(kind, {}).get(x.dtype, x.dtype)
    return ArrayType(tuple(shape), dtype)


def _fourier_reference(x: np.ndarray, kind: str, axes: Axes, length: int) -> np.ndarray:
    import scipy.fft

    norm = "backward" if SIGNS[kind] < 0 else "forward"
    if len(axes) == 1:  # which spends less time on its arguments
        return getattr(scipy.fft, kind[:-1])(x, length, axes[0], norm)
    return getattr(scipy.fft, kind)(x, [*(x.shape[axis] for axis in axes[:-1]), length], axes, norm)


def _scale_paired_frequencies(z: Array, axis: int, length: int, factor: float) -> Array:
    """Scale the frequencies of a real signal's spectrum whose negatives are left out: not 0 or Nyquist's."""
    frequency = reshaped(positions(z.shape[axis]), (z.shape[axis],) + (1,) * (-axis - 1))
    weights = where((frequency == 0) | (2 * frequency == length), 1.0, factor)
    return on_parts(lambda part: part * weights, z)


def _fourier_transpose(cotangent: Array, x: ArrayType, kind: str, axes: Axes, length: int) -> list[Array]:
    if kind == "rfftn":
        halved = _scale_paired_frequencies(cotangent.conj(), axes[-1], length, 0.5)
        return [fourier(halved, kind="irfftn", axes=axes, length=length)]
    if kind == "irfftn":
        spectrum = fourier(cotangent, kind="rfftn", axes=axes, length=length)
        return [_scale_paired_frequencies(spectrum.conj(), axes[-1], length, 2.0)]
    return [fourier(cotangent, kind=kind, axes=axes, length=length)]  # the matrix is symmetric


def _axis_by_axis(
    x: Array, kind: str, axes: Axes, length: int, transform: Callable[[Array, int], Array], real_kernel: bool
) -> Array:
    """A multidimensional transform, from a `transform` of complex 1-D signals.

    With `real_kernel`, real signals go to the CPU's kernel where it accepts them, and are not made complex.
    """

    def along(x: Array, axis: int, function: Callable[..., Array], *args: Any) -> Array:
        outer, inner = x.shape[:axis], x.shape[x.ndim + axis + 1 :]
        y = function(reshaped(x, (math.prod(outer), x.shape[axis], math.prod(inner))), *args)
        return reshaped(y, (*outer, y.shape[1], *inner))

    *others, last = axes
    sign = SIGNS[kind]
    is_contiguous = math.prod(x.shape[x.ndim + last + 1 :]) == 1
    real_kernel = real_kernel and butterflies.takes_real(length, x.size // x.shape[last], is_contiguous)
    if kind == "rfftn" and real_kernel:
        x = along(x, last, butterflies.transform_real, kind, length)
    elif kind == "rfftn":
        x = resized(along(cast(x, dtypes.WHOLE[x.dtype]), last, transform, sign), last, length // 2 + 1)
    for axis in others:
        x = along(x, axis, transform, sign)
    if kind == "irfftn" and real_kernel:
        return along(resized(x, last, length // 2 + 1), last, butterflies.transform_real, kind, length)
    if kind == "irfftn":
        whole = resized(_scale_paired_frequencies(x, last, length, 2.0), last, length)
        return along(whole, last, transform, sign).real
    return x if kind == "rfftn" else along(x, last, transform, sign)


def by_matmuls(x: Array, kind: str, axes: Axes, length: int) -> Array:
    """The transform as small matrix multiplications, for any target."""
    return _axis_by_axis(x, kind, axes, length, mixed_radix.transform, real_kernel=False)


def by_butterflies(x: Array, kind: str, axes: Axes, length: int) -> Array:
    """The transform by the CPU's kernel. No length may have a prime factor above 13."""
    return _axis_by_axis(x, kind, axes, length, butterflies.transform, real_kernel=True)


@stored_as("host fourier")
@dataclasses.dataclass(frozen=True)
class _ScipyTransform(HostFunction):
    """The reference as a host function. Complex arrays come and go as pairs in a last axis."""

    kind: str
    axes: Axes
    length: int

    def __call__(self, x: np.ndarray) -> list[np.ndarray]:
        x = x if self.kind == "rfftn" else x.view(dtypes.WHOLE[x.dtype])[..., 0]
        y = _fourier_reference(x, self.kind, self.axes, self.length)
        return [y if self.kind == "irfftn" else y[..., None].view(dtypes.PART[y.dtype])]


def by_scipy(x: Array, **params: Any) -> Array:
    """The transform as a pure callback."""
    result = _fourier_type(x.type, **params)
    in_pairs = result.dtype in dtypes.COMPLEX
    stored = ArrayType((*result.shape, 2), dtypes.PART[result.dtype]) if in_pairs else result
    x = stack([x.real, x.imag], -1) if x.dtype in dtypes.COMPLEX else x
    always = full(True, (), dtypes.BOOL)
    (y,) = callback(always, x, function=_ScipyTransform(**params), results=(stored,), pure=True)
    return from_parts(y[..., 0], y[..., 1]) if in_pairs else y


def _fastest_on_cpu(x: Array, kind: str, axes: Axes, length: int) -> Callable[..., Array]:
    """Choose a method. Matrix multiplications win if they are small, or cheaper than a call to Python."""
    lengths = [*(x.shape[axis] for axis in axes[:-1]), length]
    size = x.size // x.shape[axes[-1]] * length
    if size > _SMALL_TRANSFORM and all(n == 1 or radices(n) for n in lengths):
        return by_butterflies
    largest = max((radix for n in lengths for radix in mixed_radix.radices(n)), default=1)
    is_short = len(axes) == 1 and length < _MATMUL_LENGTH
    return by_matmuls if is_short or (size <= _MATMUL_SIZE and largest < _MATMUL_RADIX) else by_scipy


def _fourier_lowering(platform: str, x: Array, **params: Any) -> Array:
    if not x.size:
        return zeros(_fourier_type(x.type, **params))
    return (by_matmuls if platform == "gpu" else _fastest_on_cpu(x, **params))(x, **params)


def _fourier_stages(x: Array, divided: Axes, kind: str, axes: Axes, length: int) -> Array:
    """First along the axes that are whole, and then along the others. A real axis is first, or last."""
    first = tuple(axis for axis in axes if axis not in divided)
    if kind == "rfftn":
        first = first if axes[-1] in first else axes[-1:]
    else:
        first = tuple(axis for axis in first if kind != "irfftn" or axis != axes[-1]) or axes[:1]
    rest = tuple(axis for axis in axes if axis not in first)
    kinds = {"rfftn": ("rfftn", "fftn"), "irfftn": ("ifftn", "irfftn")}.get(kind, (kind, kind))
    for own, along in zip(kinds, (first, rest)):
        x = fourier(x, kind=own, axes=along, length=length if own == "irfftn" else x.shape[along[-1]])
    return x


fourier: Operation = Primitive(
    "fourier",
    _fourier_type,
    _fourier_reference,
    jvp=lambda primals, result, tangents, **params: fourier(*tangents, **params),
    transpose=_fourier_transpose,
    batch=lambda operands, mapped, **params: fourier(*operands, **params),
    lowering=_fourier_lowering,
    in_stages=_fourier_stages,
    traits=Traits(separable=True),
)
"""fourier(x, kind, axes, length) is SciPy's "fftn", "ifftn", "rfftn" or "irfftn", with no normalization.

`axes` are negative. `length` is that of the signal along the last of them, of which a real signal's
spectrum has `length // 2 + 1` frequencies.
"""
library_lowerings[fourier] = nvidia.by_cufft
