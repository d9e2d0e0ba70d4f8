"""NumPy's functions on `Array`, written in primitives, so that every transform applies to them."""

import sys as _sys

# The subfolders follow the subjects of NumPy's reference. pyproject.toml gives the order of their imports.
from numpy import (
    complexfloating,
    dtype,
    e,
    euler_gamma,
    floating,
    generic,
    get_printoptions,
    index_exp,
    inexact,
    inf,
    integer,
    iterable,
    nan,
    newaxis,
    number,
    pi,
    printoptions,
    s_,
    set_printoptions,
    signedinteger,
    unsignedinteger,
)

from tracejit.numpy import fft, linalg
from tracejit.numpy.conversion import array, asarray, astype, copy, frombuffer
from tracejit.numpy.creation.filled import (
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from tracejit.numpy.creation.matrices import diag, diagflat, diagonal, eye, identity, tri, tril, triu, vander
from tracejit.numpy.creation.ranges import arange, geomspace, linspace, logspace, meshgrid, mgrid, ogrid
from tracejit.numpy.elementwise.arithmetic import (
    absolute,
    add,
    ceil,
    clip,
    copysign,
    divide,
    divide_no_nan,
    divmod,
    fabs,
    float_power,
    floor,
    floor_divide,
    fmax,
    fmin,
    fmod,
    gcd,
    heaviside,
    lcm,
    maximum,
    minimum,
    modf,
    multiply,
    multiply_no_nan,
    negative,
    nextafter,
    positive,
    power,
    reciprocal,
    remainder,
    rint,
    round,
    sign,
    square,
    subtract,
    trunc,
)
from tracejit.numpy.elementwise.bessel import i0
from tracejit.numpy.elementwise.complex_numbers import (
    angle,
    conjugate,
    imag,
    iscomplex,
    iscomplexobj,
    isreal,
    isrealobj,
    real,
)
from tracejit.numpy.elementwise.elementary import (
    arccos,
    arccosh,
    arcsin,
    arcsinh,
    arctan,
    arctan2,
    arctanh,
    cbrt,
    cos,
    cosh,
    deg2rad,
    exp,
    exp2,
    expm1,
    hypot,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logaddexp2,
    rad2deg,
    sin,
    sinc,
    sinh,
    sqrt,
    tan,
    tanh,
)
from tracejit.numpy.elementwise.exponents import frexp, ldexp, spacing
from tracejit.numpy.elementwise.logic import (
    allclose,
    array_equal,
    array_equiv,
    bitwise_and,
    bitwise_count,
    bitwise_or,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    invert,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    left_shift,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    nan_to_num,
    not_equal,
    right_shift,
    select,
    signbit,
)
from tracejit.numpy.indexing.index_arrays import (
    diag_indices,
    diag_indices_from,
    indices,
    ix_,
    tril_indices,
    tril_indices_from,
    triu_indices,
    triu_indices_from,
)
from tracejit.numpy.indexing.selection import (
    choose,
    fill_diagonal,
    place,
    put,
    put_along_axis,
    ravel_multi_index,
    take,
    take_along_axis,
    unravel_index,
)
from tracejit.numpy.indexing.splicing import c_, delete, insert, r_, trim_zeros
from tracejit.numpy.interop.dlpack import from_dlpack
from tracejit.numpy.interop.storage import load, save, savez
from tracejit.numpy.manipulation.bit_packing import packbits, unpackbits
from tracejit.numpy.manipulation.joining import (
    append,
    array_split,
    block,
    column_stack,
    concat,
    concatenate,
    dsplit,
    dstack,
    hsplit,
    hstack,
    repeat,
    resize,
    roll,
    split,
    stack,
    tile,
    unstack,
    vsplit,
    vstack,
)
from tracejit.numpy.manipulation.shapes import (
    atleast_1d,
    atleast_2d,
    atleast_3d,
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    expand_dims,
    flip,
    fliplr,
    flipud,
    matrix_transpose,
    moveaxis,
    ndim,
    permute_dims,
    ravel,
    reshape,
    rollaxis,
    rot90,
    shape,
    size,
    squeeze,
    swapaxes,
    transpose,
)
from tracejit.numpy.namespace import API_VERSION as __array_api_version__
from tracejit.numpy.namespace import counterparts as _counterparts
from tracejit.numpy.namespace import namespace_info as __array_namespace_info__
from tracejit.numpy.padding import pad
from tracejit.numpy.polynomials.coefficients import (
    poly,
    polyadd,
    polyder,
    polydiv,
    polyint,
    polymul,
    polysub,
    polyval,
)
from tracejit.numpy.polynomials.fitting import polyfit, roots
from tracejit.numpy.products.einsum import einsum, einsum_path
from tracejit.numpy.products.matrix_products import (
    cross,
    dot,
    inner,
    kron,
    matmul,
    matvec,
    outer,
    tensordot,
    trace,
    vdot,
    vecdot,
    vecmat,
)
from tracejit.numpy.reducing.nan_reductions import (
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmin,
    nanprod,
    nansum,
)
from tracejit.numpy.reducing.reductions import (
    all,
    any,
    argmax,
    argmin,
    count_nonzero,
    cumprod,
    cumsum,
    cumulative_prod,
    cumulative_sum,
    max,
    min,
    prod,
    ptp,
    sum,
)
from tracejit.numpy.scalar_types import (
    bfloat16,
    bool_,
    can_cast,
    cdouble,
    complex64,
    complex128,
    complex_,
    csingle,
    finfo,
    float16,
    float32,
    float64,
    float_,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    isscalar,
    issubdtype,
    promote_types,
    result_type,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tracejit.numpy.signals.convolution import convolve, correlate
from tracejit.numpy.signals.samples import diff, ediff1d, gradient, interp, trapezoid, unwrap
from tracejit.numpy.signals.windows import bartlett, blackman, hamming, hanning, kaiser
from tracejit.numpy.sorting.searching import (
    argwhere,
    compress,
    extract,
    flatnonzero,
    nonzero,
    searchsorted,
    where,
)
from tracejit.numpy.sorting.sets import (
    intersect1d,
    isin,
    setdiff1d,
    setxor1d,
    union1d,
    unique,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
)
from tracejit.numpy.sorting.sorts import argpartition, argsort, lexsort, partition, sort, sort_complex
from tracejit.numpy.statistics.histograms import (
    bincount,
    digitize,
    histogram,
    histogram2d,
    histogram_bin_edges,
    histogramdd,
)
from tracejit.numpy.statistics.moments import average, corrcoef, cov, mean, nanmean, nanstd, nanvar, std, var
from tracejit.numpy.statistics.quantiles import (
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
)
from tracejit.numpy.vectorizing import apply_along_axis, fromfunction, piecewise, vectorize
from tracejit.trace.array import Array
from tracejit.trace.boundary import publish as _publish

ndarray = Array
abs = absolute
acos = arccos
acosh = arccosh
amax = max
amin = min
around = round
asin = arcsin
asinh = arcsinh
atan = arctan
atan2 = arctan2
atanh = arctanh
bitwise_invert = invert
bitwise_left_shift = left_shift
bitwise_not = invert
bitwise_right_shift = right_shift
bool = bool_
conj = conjugate
degrees = rad2deg
double = float64
int_ = int64
mod = remainder
pow = power
radians = deg2rad
single = float32
true_divide = divide
uint = uint64

# fmt: off
__all__ = [
    "__array_api_version__", "__array_namespace_info__", "abs", "absolute", "acos", "acosh", "add", "all",
    "allclose", "amax", "amin", "angle", "any", "append", "apply_along_axis", "arange", "arccos", "arccosh",
    "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "argmax", "argmin", "argpartition", "argsort",
    "argwhere", "around", "array", "array_equal", "array_equiv", "array_split", "asarray", "asin", "asinh",
    "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "atleast_3d", "average", "bartlett",
    "bfloat16", "bincount", "bitwise_and", "bitwise_count", "bitwise_invert", "bitwise_left_shift",
    "bitwise_not", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "blackman", "block", "bool", "bool_",
    "broadcast_arrays", "broadcast_shapes", "broadcast_to", "c_", "can_cast", "cbrt", "cdouble", "ceil",
    "choose", "clip", "column_stack", "complex64", "complex128", "complex_", "complexfloating", "compress",
    "concat", "concatenate", "conj", "conjugate", "convolve", "copy", "copysign", "corrcoef", "correlate",
    "cos", "cosh", "count_nonzero", "cov", "cross", "csingle", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "deg2rad", "degrees", "delete", "diag", "diag_indices", "diag_indices_from", "diagflat",
    "diagonal", "diff", "digitize", "divide", "divide_no_nan", "divmod", "dot", "double", "dsplit", "dstack",
    "dtype", "e", "ediff1d", "einsum", "einsum_path", "empty", "empty_like", "equal", "euler_gamma", "exp",
    "exp2", "expand_dims", "expm1", "extract", "eye", "fabs", "fft", "fill_diagonal", "finfo", "flatnonzero",
    "flip", "fliplr", "flipud", "float16", "float32", "float64", "float_", "float_power", "floating", "floor",
    "floor_divide", "fmax", "fmin", "fmod", "frexp", "from_dlpack", "frombuffer", "fromfunction", "full",
    "full_like", "gcd", "generic", "geomspace", "get_printoptions", "gradient", "greater", "greater_equal",
    "hamming", "hanning", "heaviside", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
    "hsplit", "hstack", "hypot", "i0", "identity", "iinfo", "imag", "index_exp", "indices", "inexact", "inf",
    "inner", "insert", "int8", "int16", "int32", "int64", "int_", "integer", "interp", "intersect1d",
    "invert", "isclose", "iscomplex", "iscomplexobj", "isdtype", "isfinite", "isin", "isinf", "isnan",
    "isneginf", "isposinf", "isreal", "isrealobj", "isscalar", "issubdtype", "iterable", "ix_", "kaiser",
    "kron", "lcm", "ldexp", "left_shift", "less", "less_equal", "lexsort", "linalg", "linspace", "load",
    "log", "log1p", "log2", "log10", "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logspace", "matmul", "matrix_transpose", "matvec", "max", "maximum", "mean", "median",
    "meshgrid", "mgrid", "min", "minimum", "mod", "modf", "moveaxis", "multiply", "multiply_no_nan", "nan",
    "nan_to_num", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian",
    "nanmin", "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "ndarray", "ndim",
    "negative", "newaxis", "nextafter", "nonzero", "not_equal", "number", "ogrid", "ones", "ones_like",
    "outer", "packbits", "pad", "partition", "percentile", "permute_dims", "pi", "piecewise", "place", "poly",
    "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "polyval", "positive", "pow",
    "power", "printoptions", "prod", "promote_types", "ptp", "put", "put_along_axis", "quantile", "r_",
    "rad2deg", "radians", "ravel", "ravel_multi_index", "real", "reciprocal", "remainder", "repeat",
    "reshape", "resize", "result_type", "right_shift", "rint", "roll", "rollaxis", "roots", "rot90", "round",
    "s_", "save", "savez", "searchsorted", "select", "set_printoptions", "setdiff1d", "setxor1d", "shape",
    "sign", "signbit", "signedinteger", "sin", "sinc", "single", "sinh", "size", "sort", "sort_complex",
    "spacing", "split", "sqrt", "square", "squeeze", "stack", "std", "subtract", "sum", "swapaxes", "take",
    "take_along_axis", "tan", "tanh", "tensordot", "tile", "trace", "transpose", "trapezoid", "tri", "tril",
    "tril_indices", "tril_indices_from", "trim_zeros", "triu", "triu_indices", "triu_indices_from",
    "true_divide", "trunc", "uint", "uint8", "uint16", "uint32", "uint64", "union1d", "unique", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unpackbits", "unravel_index", "unsignedinteger",
    "unstack", "unwrap", "vander", "var", "vdot", "vecdot", "vecmat", "vectorize", "vsplit", "vstack",
    "where", "zeros", "zeros_like",
]
# fmt: on

_publish(globals())
_counterparts.update({"numpy": _sys.modules[__name__], "numpy.linalg": linalg, "numpy.fft": fft})
