"""Operations close to the primitives, and control flow."""

from tracejit.control_flow import cond, fori_loop, scan, switch, while_loop
from tracejit.control_flow import map_rows as map
from tracejit.lax import linalg
from tracejit.lax.arithmetic import (
    batch_matmul,
    bitcast_convert_type,
    clamp,
    convert_element_type,
    div,
    dot,
    dot_general,
    dtype,
    integer_pow,
    select,
    select_n,
    stop_gradient,
)
from tracejit.lax.associative import associative_scan
from tracejit.lax.collectives import (
    all_gather,
    all_to_all,
    axis_index,
    axis_size,
    pbroadcast,
    pmax,
    pmean,
    pmin,
    ppermute,
    pshuffle,
    psum,
    psum_scatter,
    pswapaxes,
    with_sharding_constraint,
)
from tracejit.lax.convolutions import (
    ConvDimensionNumbers,
    conv,
    conv_dimension_numbers,
    conv_general_dilated,
    conv_transpose,
    conv_with_general_padding,
)
from tracejit.lax.elementwise.bits import (
    clz,
    population_count,
    shift_left,
    shift_right_arithmetic,
    shift_right_logical,
)
from tracejit.lax.elementwise.functions import (
    AccuracyMode,
    RoundingMethod,
    Tolerance,
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_not,
    bitwise_or,
    bitwise_xor,
    cbrt,
    ceil,
    conj,
    cos,
    cosh,
    eq,
    erf,
    erf_inv,
    erfc,
    exp,
    exp2,
    expm1,
    floor,
    ge,
    gt,
    imag,
    is_finite,
    le,
    log,
    log1p,
    logistic,
    lt,
    max,
    min,
    mul,
    ne,
    neg,
    nextafter,
    pow,
    real,
    reciprocal,
    rem,
    round,
    rsqrt,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    sub,
    tan,
    tanh,
)
from tracejit.lax.gamma import digamma, lgamma
from tracejit.lax.implicit import custom_linear_solve, custom_root
from tracejit.lax.layout import (
    broadcast,
    broadcast_in_dim,
    broadcast_like,
    broadcast_to_rank,
    broadcasted_iota,
    collapse,
    concatenate,
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    empty,
    expand_dims,
    full_like,
    index_in_dim,
    iota,
    pad,
    reshape,
    rev,
    slice,
    slice_in_dim,
    split,
    squeeze,
    stack,
    tile,
    transpose,
    unstack,
)
from tracejit.lax.reductions import argmax, argmin, reduce_max, reduce_min, reduce_prod, reduce_sum
from tracejit.lax.sliding import padtype_to_pads
from tracejit.lax.sorting import sort, sort_key_val, top_k
from tracejit.lax.windows import cumlogsumexp, cummax, cummin, cumprod, cumsum, reduce_window
from tracejit.numpy.creation.filled import full
from tracejit.numpy.elementwise.complex_numbers import from_parts as complex
from tracejit.numpy.manipulation.shapes import broadcast_shapes
from tracejit.numpy.products.matrix_products import Precision
from tracejit.trace.boundary import publish as _publish

# fmt: off
__all__ = [
    "AccuracyMode", "ConvDimensionNumbers", "Precision", "RoundingMethod", "Tolerance", "abs", "acos",
    "acosh", "add", "all_gather", "all_to_all", "argmax", "argmin", "asin", "asinh", "associative_scan",
    "atan", "atan2", "atanh", "axis_index", "axis_size", "batch_matmul", "bitcast_convert_type",
    "bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "broadcast", "broadcast_in_dim",
    "broadcast_like", "broadcast_shapes", "broadcast_to_rank", "broadcasted_iota", "cbrt", "ceil", "clamp",
    "clz", "collapse", "complex", "concatenate", "cond", "conj", "conv", "conv_dimension_numbers",
    "conv_general_dilated", "conv_transpose", "conv_with_general_padding", "convert_element_type", "cos",
    "cosh", "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "custom_linear_solve", "custom_root",
    "digamma", "div", "dot", "dot_general", "dtype", "dynamic_index_in_dim", "dynamic_slice",
    "dynamic_slice_in_dim", "dynamic_update_index_in_dim", "dynamic_update_slice",
    "dynamic_update_slice_in_dim", "empty", "eq", "erf", "erf_inv", "erfc", "exp", "exp2", "expand_dims",
    "expm1", "floor", "fori_loop", "full", "full_like", "ge", "gt", "imag", "index_in_dim", "integer_pow",
    "iota", "is_finite", "le", "lgamma",
    "linalg",
    "log", "log1p", "logistic", "lt", "map", "max", "min", "mul", "ne",
    "neg", "nextafter", "pad", "padtype_to_pads", "pbroadcast",
    "pmax", "pmean", "pmin", "population_count", "pow",
    "ppermute", "pshuffle", "psum", "psum_scatter", "pswapaxes",
    "real", "reciprocal", "reduce_max", "reduce_min", "reduce_prod",
    "reduce_sum", "reduce_window", "rem", "reshape", "rev", "round", "rsqrt", "scan", "select", "select_n",
    "shift_left", "shift_right_arithmetic", "shift_right_logical", "sign", "sin", "sinh", "slice",
    "slice_in_dim", "sort", "sort_key_val", "split", "sqrt", "square", "squeeze", "stack", "stop_gradient",
    "sub", "switch", "tan", "tanh", "tile", "top_k", "transpose", "unstack", "while_loop",
    "with_sharding_constraint",
]
# fmt: on

_publish(globals())
