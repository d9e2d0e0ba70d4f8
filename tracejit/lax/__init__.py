"""Operations close to the primitives, and control flow."""

from tracejit.control_flow import cond, fori_loop, scan, switch, while_loop
from tracejit.control_flow import map_rows as map
from tracejit.lax.arithmetic import (
    bitcast_convert_type,
    clamp,
    convert_element_type,
    div,
    dot,
    dot_general,
    erf,
    erf_inv,
    erfc,
    integer_pow,
    logistic,
    rsqrt,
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
    pmax,
    pmean,
    pmin,
    ppermute,
    psum,
    psum_scatter,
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
from tracejit.lax.gamma import digamma, lgamma
from tracejit.lax.implicit import custom_linear_solve, custom_root
from tracejit.lax.layout import (
    broadcast,
    broadcast_in_dim,
    broadcasted_iota,
    concatenate,
    dynamic_index_in_dim,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_index_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    full_like,
    index_in_dim,
    iota,
    pad,
    reshape,
    rev,
    slice,
    slice_in_dim,
    transpose,
)
from tracejit.lax.sorting import sort, sort_key_val, top_k
from tracejit.lax.windows import cumlogsumexp, cummax, cummin, cumprod, cumsum, reduce_window
from tracejit.numpy.creation.filled import full
from tracejit.numpy.elementwise.arithmetic import absolute as abs
from tracejit.numpy.elementwise.arithmetic import add, sign, square
from tracejit.numpy.elementwise.arithmetic import fmod as rem
from tracejit.numpy.elementwise.arithmetic import maximum as max
from tracejit.numpy.elementwise.arithmetic import minimum as min
from tracejit.numpy.elementwise.arithmetic import multiply as mul
from tracejit.numpy.elementwise.arithmetic import negative as neg
from tracejit.numpy.elementwise.arithmetic import power as pow
from tracejit.numpy.elementwise.arithmetic import subtract as sub
from tracejit.numpy.elementwise.complex_numbers import conjugate as conj
from tracejit.numpy.elementwise.complex_numbers import from_parts as complex
from tracejit.numpy.elementwise.complex_numbers import imag, real
from tracejit.numpy.elementwise.elementary import cos, exp, expm1, log, log1p, sin, sqrt, tanh
from tracejit.numpy.manipulation.shapes import broadcast_shapes
from tracejit.numpy.products.matrix_products import Precision
from tracejit.trace.boundary import publish as _publish

# fmt: off
__all__ = [
    "ConvDimensionNumbers", "Precision", "abs", "add", "all_gather", "all_to_all", "associative_scan",
    "axis_index", "axis_size", "bitcast_convert_type", "broadcast", "broadcast_in_dim", "broadcast_shapes",
    "broadcasted_iota", "clamp", "complex", "concatenate", "cond", "conj", "conv", "conv_dimension_numbers",
    "conv_general_dilated", "conv_transpose", "conv_with_general_padding", "convert_element_type", "cos",
    "cumlogsumexp", "cummax", "cummin", "cumprod", "cumsum", "custom_linear_solve", "custom_root", "digamma",
    "div", "dot", "dot_general", "dynamic_index_in_dim", "dynamic_slice", "dynamic_slice_in_dim",
    "dynamic_update_index_in_dim", "dynamic_update_slice", "dynamic_update_slice_in_dim", "erf", "erf_inv",
    "erfc", "exp", "expm1", "fori_loop", "full", "full_like", "imag", "index_in_dim", "integer_pow", "iota",
    "lgamma", "log", "log1p", "logistic", "map", "max", "min", "mul", "neg", "pad", "pmax", "pmean", "pmin",
    "pow", "ppermute", "psum", "psum_scatter", "real", "reduce_window", "rem", "reshape", "rev", "rsqrt",
    "scan", "select", "select_n", "sign", "sin", "slice", "slice_in_dim", "sort", "sort_key_val", "sqrt",
    "square", "stop_gradient", "sub", "switch", "tanh", "top_k", "transpose", "while_loop",
    "with_sharding_constraint",
]
# fmt: on

_publish(globals())
