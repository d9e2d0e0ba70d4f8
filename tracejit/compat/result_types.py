"""Where a function of JAX gives another dtype than its namesake, or a strong value for a weak one.

The rules go by name, and hold for the functions of `numpy`, `nn` and `scipy.special` and for Array's methods.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api import float0
from tracejit.numpy.elementwise.logic import where
from tracejit.numpy.operands import cast, common_kind
from tracejit.runtime.settings import config
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import scalar_type, to_input
from tracejit.trace.errors import located

Call = Callable[[list[Any], dict[str, Any]], Any]
Rule = Callable[[Call, list[Any], dict[str, Any]], Any]
"""(the call, args, kwargs) -> its result in JAX."""

_NUMPY = (np.ndarray, np.generic)
_PYTHON = (int, float, complex)


def each_array(function: Callable[[Array], Array], x: Any) -> Any:
    """Apply a function to an array, or to those in a tuple or a list."""
    if isinstance(x, Array):
        return function(x)
    if isinstance(x, tuple | list):
        parts = [each_array(function, part) for part in x]
        if any(new is not old for new, old in zip(parts, x)):
            return getattr(type(x), "_make", type(x))(parts)
    return x


def dtype_of(x: Any) -> np.dtype | None:
    """That of an array or a number."""
    if isinstance(x, Array | np.ndarray):
        return x.dtype
    return (scalar_type(x) or (None,))[0]


def argument(args: Sequence[Any], kwargs: dict[str, Any], place: int, name: str) -> Any:
    """One that may be given by position or by name, or None."""
    return args[place] if place < len(args) else kwargs.get(name)


def float_for(dtype: np.dtype) -> np.dtype:
    """The float that JAX computes in for a dtype: float32 for bools and for integers of up to 32 bits."""
    if dtype in dtypes.INEXACT:
        return dtype
    return dtypes.FLOAT64 if dtype.itemsize == 8 and not config.narrow_inputs else dtypes.FLOAT32


def _strong(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return each_array(lambda x: x.with_weak_type(False) if x.weakness else x, call(args, kwargs))


def _strong_for_arrays(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return _strong(call, args, kwargs) if any(isinstance(x, Array) for x in args) else call(args, kwargs)


def _not_widened(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result, dtype = _strong(call, args, kwargs), dtype_of(args[0]) if args else None
    is_chosen = kwargs.get("dtype") is not None or (len(args) > 2 and args[2] is not None)
    return cast(result, dtype) if dtype in dtypes.INTEGER and not is_chosen else result


def _any_labels(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Labels may be bools or floats. One with a fraction is in no class."""
    if args and dtype_of(args[0]) in {dtypes.BOOL, *dtypes.FLOATING}:
        given = to_input(args[0], "one_hot")
        labels = cast(given, dtypes.INT32)
        args = [where(labels == given, labels, -1), *args[1:]]
    return call(args, kwargs)


def _on_floats(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    is_free = args and kwargs.get("preferred_element_type") is None
    if is_free and all(dtype_of(x) in dtypes.BITWISE for x in args[:2]):
        arrays = [to_input(x, "promote") for x in args[:2]]
        dtype, weak = dtypes.promote([(x.dtype, x.weakness) for x in arrays])
        args = [*[cast(x, float_for(dtype), weak) for x in arrays], *args[2:]]
    return call(args, kwargs)


def _on_default_float(weak: bool, call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if args and dtype_of(args[0]) in dtypes.BITWISE:
        args = [cast(to_input(args[0], "promote"), dtypes.default_float(), weak), *args[1:]]
    return call(args, kwargs)


def _at_least_single(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if args and (dtype := dtype_of(args[0])) is not None:
        wide = dtypes.FLOAT32 if dtype in dtypes.HALF else float_for(dtype)
        args = [cast(to_input(args[0], "promote"), wide), *args[1:]]
    return _strong(call, args, kwargs)


def _on_strong(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return call(
        [args[0].with_weak_type(False), *args[1:]] if args and isinstance(args[0], Array) else args, kwargs
    )


def _unwrapping(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Integers stay integers under an integer period."""
    operands = argument(args, kwargs, 0, "p"), argument(args, kwargs, 3, "period")
    if not all(dtype_of(x) in dtypes.BITWISE for x in operands):
        return _on_default_float(False, call, args, kwargs)
    return cast(cast(call(args, kwargs), dtypes.INT64), common_kind("unwrap", (*operands, 0))[0])


def _between_integers(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A range between narrow integers is float32."""
    result, ends = call(args, kwargs), [argument(args, kwargs, 0, "start"), argument(args, kwargs, 1, "stop")]
    if argument(args, kwargs, 5, "dtype") is not None or any(dtype_of(x) not in dtypes.BITWISE for x in ends):
        return result
    return each_array(lambda x: cast(x, float_for(common_kind("promote", ends)[0])), result)


def _keeping_integers(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result, x = call(args, kwargs), argument(args, kwargs, 0, "x")
    return cast(result, *common_kind("promote", (x, 0))) if dtype_of(x) in dtypes.BITWISE else result


def _bools_as_int32(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if all(dtype_of(x) == dtypes.BOOL for x in args):
        args = [cast(to_input(x, "promote"), dtypes.INT32) for x in args]
    return call(args, kwargs)


def _int32(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return cast(call(args, kwargs), dtypes.INT32)


def _numbers_first(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """For a function that jumps. In 32-bit mode a Python number must be rounded before it, and not after."""
    if not any(isinstance(x, (Array, *_NUMPY)) for x in args):
        args = [to_input(x, "promote") if type(x) in _PYTHON else x for x in args]
    return call(args, kwargs)


def _last_bit(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return _numbers_first(functools.partial(_on_floats, call), args, kwargs)


def _neighbour(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return _last_bit(call, [to_input(x, "promote") if type(x) is float else x for x in args], kwargs)


def _masking(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """XLA makes a product with a mask of the result's shape a choice, so `inf * False` is 0."""
    result = call(args, kwargs)
    if isinstance(result, Array) and result.dtype in dtypes.FLOATING:
        for x in args:
            if isinstance(x, Array | np.ndarray) and x.dtype == dtypes.BOOL and x.shape == result.shape:
                return where(x, result, 0)
    return result


def _of_float0(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A constructor that is given the dtype float0, or with no dtype an array of it."""
    dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
    is_asked = isinstance(dtype, np.dtype) and dtype == dtypes.FLOAT0
    if not (is_asked or (args and dtype is None and float0.is_float0(args[0]))):
        return call(args, kwargs)
    if len(args) > 1:
        return float0.zeros_like(call([args[0], dtypes.BOOL, *args[2:]], kwargs))
    return float0.zeros_like(call(args, {**kwargs, "dtype": dtypes.BOOL}))


def _ordered(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if any(dtype_of(x) in dtypes.COMPLEX for x in args):
        raise located(TypeError, "lax: complex numbers have no order. Compare their parts, or their sizes.")
    return call(args, kwargs)


def rule_table(*rows: tuple[Rule, str]) -> dict[str, list[Rule]]:
    table: dict[str, list[Rule]] = {}
    for rule, names in rows:
        for name in names.split():
            table.setdefault(name, []).append(rule)
    return table


_JUMPS = """
    bitcast_convert_type bitwise_count ceil clz eq equal floor frexp ge greater greater_equal gt is_finite
    isfinite isinf isneginf isposinf le left_shift less less_equal lt ne not_equal population_count
    right_shift shift_left shift_right_arithmetic shift_right_logical trunc
"""
_STRONG = """
    amax amin average corrcoef cov cross cumulative_sum diagflat diagonal erfcx exp1 expi fft fft2 fftn frexp
    gamma gelu geomspace hfft histogram2d histogram_bin_edges ifft ifft2 ifftn ihfft inv irfft irfft2 irfftn
    linspace log10 log2 log_ndtr log_softmax logmeanexp logspace logsumexp matrix_norm max mean median min
    nanmax nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar ndtr ndtri norm
    percentile pinv poly polyder polyint polyval prod ptp quantile rfft rfft2 rfftn roots sici slogdet softmax
    spacing spence standardize std sum tensorinv trace trapezoid unwrap vander var vector_norm
"""
_ACTIVATIONS = "celu elu hard_sigmoid hard_silu leaky_relu relu6 selu sparse_plus sparse_sigmoid"
LAX_RULES = rule_table((_numbers_first, _JUMPS), (_neighbour, "nextafter"), (_ordered, "ge gt le lt"))
SCIPY_RULES = rule_table(
    (_on_floats, "convolve convolve2d correlate correlate2d fftconvolve"),
    (_strong, "companion detrend expm expm_frechet fftconvolve hankel inv polar toeplitz"),
    (_at_least_single, "dct dctn idct idctn solve_sylvester"),
)
NUMPY_RULES = rule_table(
    (_numbers_first, _JUMPS),
    (_neighbour, "nextafter"),
    (_last_bit, "spacing"),
    (functools.partial(_on_default_float, False), "angle polyint rint vector_norm"),
    (_unwrapping, "unwrap"),
    (functools.partial(_on_default_float, True), _ACTIVATIONS),
    (_on_strong, "sort_complex"),
    (_strong, _STRONG),
    (_strong, "accumulate bessel_jn dawsn fresnel gammasgn histogram ldexp reduce wofz"),
    (_strong, "beta expn hyp1f1 interp lstsq owens_t poch"),
    (_strong_for_arrays, "deg2rad degrees heaviside hypot logaddexp2 logit rad2deg radians sinc"),
    (_not_widened, "cumprod cumsum cumulative_prod nancumprod nancumsum"),
    (_on_floats, "convolve correlate polymul"),
    (_between_integers, "linspace logspace"),
    (_keeping_integers, "hard_tanh"),
    (_any_labels, "one_hot"),
    (_bools_as_int32, "divmod floor_divide fmod left_shift power remainder right_shift square"),
    (_int32, "digitize searchsorted"),
    (_masking, "multiply"),
    (_of_float0, "empty empty_like ones ones_like zeros zeros_like"),
)


def _operand_kinds(values: Sequence[Any]) -> list[tuple[np.dtype, bool]] | None:
    """None if there may be arrays that cannot be seen from here."""
    kinds = []
    for x in values:
        if isinstance(x, Array):
            kinds.append((x.dtype, x.weak_type))
        elif isinstance(x, _NUMPY):
            kinds.append((x.dtype, False))
        elif isinstance(x, float | complex):
            kinds.append((dtypes.FLOAT64, True))
        elif isinstance(x, list | tuple) and (inner := _operand_kinds(x)) is not None:
            kinds += inner
        elif not isinstance(x, int | str | None):
            return None
    return kinds


def from_integers(x: Array, operands: Sequence[Any]) -> Array:
    """A weak float, as JAX has it: strong, and of their width, if it was made from strong integers alone."""
    if not x.weakness or x.dtype not in dtypes.INEXACT:
        return x
    kinds = _operand_kinds(operands) or ()
    strong = [(dtype, False) for dtype, weak in kinds if not weak]
    if not strong or any(dtype not in dtypes.BITWISE for dtype, _ in kinds):
        return x
    joint = dtypes.promote([*strong, *[kind for kind in kinds if kind[1]]])[0]
    is_default = joint == dtypes.BOOL and any(type(y) is int for y in operands[1:2])  # as in `mask / 2`
    real = dtypes.FLOAT64 if is_default else float_for(joint)
    return cast(x, dtypes.WHOLE[real] if x.dtype in dtypes.COMPLEX else real)
