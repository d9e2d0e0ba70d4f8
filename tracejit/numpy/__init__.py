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

from tracejit.numpy import fft
from tracejit.numpy import linalg
from tracejit.numpy.conversion import array
from tracejit.numpy.conversion import asarray
from tracejit.numpy.conversion import astype
from tracejit.numpy.conversion import copy
from tracejit.numpy.conversion import frombuffer
from tracejit.numpy.creation.filled import empty
from tracejit.numpy.creation.filled import empty_like
from tracejit.numpy.creation.filled import full
from tracejit.numpy.creation.filled import full_like
from tracejit.numpy.creation.filled import ones
from tracejit.numpy.creation.filled import ones_like
from tracejit.numpy.creation.filled import zeros
from tracejit.numpy.creation.filled import zeros_like
from tracejit.numpy.creation.grids import meshgrid
from tracejit.numpy.creation.grids import mgrid
from tracejit.numpy.creation.grids import ogrid
from tracejit.numpy.creation.matrices import diag
from tracejit.numpy.creation.matrices import diagflat
from tracejit.numpy.creation.matrices import diagonal
from tracejit.numpy.creation.matrices import eye
from tracejit.numpy.creation.matrices import identity
from tracejit.numpy.creation.matrices import tri
from tracejit.numpy.creation.matrices import tril
from tracejit.numpy.creation.matrices import triu
from tracejit.numpy.creation.matrices import vander
from tracejit.numpy.creation.ranges import arange
from tracejit.numpy.creation.ranges import geomspace
from tracejit.numpy.creation.ranges import linspace
from tracejit.numpy.creation.ranges import logspace
from tracejit.numpy.elementwise.arithmetic import absolute
from tracejit.numpy.elementwise.arithmetic import add
from tracejit.numpy.elementwise.arithmetic import ceil
from tracejit.numpy.elementwise.arithmetic import clip
from tracejit.numpy.elementwise.arithmetic import copysign
from tracejit.numpy.elementwise.arithmetic import divide
from tracejit.numpy.elementwise.arithmetic import divide_no_nan
from tracejit.numpy.elementwise.arithmetic import divmod
from tracejit.numpy.elementwise.arithmetic import fabs
from tracejit.numpy.elementwise.arithmetic import float_power
from tracejit.numpy.elementwise.arithmetic import floor
from tracejit.numpy.elementwise.arithmetic import floor_divide
from tracejit.numpy.elementwise.arithmetic import fmax
from tracejit.numpy.elementwise.arithmetic import fmin
from tracejit.numpy.elementwise.arithmetic import fmod
from tracejit.numpy.elementwise.arithmetic import gcd
from tracejit.numpy.elementwise.arithmetic import heaviside
from tracejit.numpy.elementwise.arithmetic import lcm
from tracejit.numpy.elementwise.arithmetic import maximum
from tracejit.numpy.elementwise.arithmetic import minimum
from tracejit.numpy.elementwise.arithmetic import modf
from tracejit.numpy.elementwise.arithmetic import multiply
from tracejit.numpy.elementwise.arithmetic import multiply_no_nan
from tracejit.numpy.elementwise.arithmetic import negative
from tracejit.numpy.elementwise.arithmetic import nextafter
from tracejit.numpy.elementwise.arithmetic import positive
from tracejit.numpy.elementwise.arithmetic import power
from tracejit.numpy.elementwise.arithmetic import reciprocal
from tracejit.numpy.elementwise.arithmetic import remainder
from tracejit.numpy.elementwise.arithmetic import rint
from tracejit.numpy.elementwise.arithmetic import round
from tracejit.numpy.elementwise.arithmetic import sign
from tracejit.numpy.elementwise.arithmetic import square
from tracejit.numpy.elementwise.arithmetic import subtract
from tracejit.numpy.elementwise.arithmetic import trunc
from tracejit.numpy.elementwise.bessel import i0
from tracejit.numpy.elementwise.complex_numbers import angle
from tracejit.numpy.elementwise.complex_numbers import conjugate
from tracejit.numpy.elementwise.complex_numbers import imag
from tracejit.numpy.elementwise.complex_numbers import iscomplex
from tracejit.numpy.elementwise.complex_numbers import iscomplexobj
from tracejit.numpy.elementwise.complex_numbers import isreal
from tracejit.numpy.elementwise.complex_numbers import isrealobj
from tracejit.numpy.elementwise.complex_numbers import real
from tracejit.numpy.elementwise.elementary import arccos
from tracejit.numpy.elementwise.elementary import arccosh
from tracejit.numpy.elementwise.elementary import arcsin
from tracejit.numpy.elementwise.elementary import arcsinh
from tracejit.numpy.elementwise.elementary import arctan
from tracejit.numpy.elementwise.elementary import arctan2
from tracejit.numpy.elementwise.elementary import arctanh
from tracejit.numpy.elementwise.elementary import cbrt
from tracejit.numpy.elementwise.elementary import cos
from tracejit.numpy.elementwise.elementary import cosh
from tracejit.numpy.elementwise.elementary import deg2rad
from tracejit.numpy.elementwise.elementary import exp
from tracejit.numpy.elementwise.elementary import exp2
from tracejit.numpy.elementwise.elementary import expm1
from tracejit.numpy.elementwise.elementary import hypot
from tracejit.numpy.elementwise.elementary import log
from tracejit.numpy.elementwise.elementary import log10
from tracejit.numpy.elementwise.elementary import log1p
from tracejit.numpy.elementwise.elementary import log2
from tracejit.numpy.elementwise.elementary import logaddexp
from tracejit.numpy.elementwise.elementary import logaddexp2
from tracejit.numpy.elementwise.elementary import rad2deg
from tracejit.numpy.elementwise.elementary import sin
from tracejit.numpy.elementwise.elementary import sinc
from tracejit.numpy.elementwise.elementary import sinh
from tracejit.numpy.elementwise.elementary import sqrt
from tracejit.numpy.elementwise.elementary import tan
from tracejit.numpy.elementwise.elementary import tanh
from tracejit.numpy.elementwise.exponents import frexp
from tracejit.numpy.elementwise.exponents import ldexp
from tracejit.numpy.elementwise.exponents import spacing
from tracejit.numpy.elementwise.logic import allclose
from tracejit.numpy.elementwise.logic import array_equal
from tracejit.numpy.elementwise.logic import array_equiv
from tracejit.numpy.elementwise.logic import bitwise_and
from tracejit.numpy.elementwise.logic import bitwise_count
from tracejit.numpy.elementwise.logic import bitwise_or
from tracejit.numpy.elementwise.logic import bitwise_xor
from tracejit.numpy.elementwise.logic import equal
from tracejit.numpy.elementwise.logic import greater
from tracejit.numpy.elementwise.logic import greater_equal
from tracejit.numpy.elementwise.logic import invert
from tracejit.numpy.elementwise.logic import isclose
from tracejit.numpy.elementwise.logic import isfinite
from tracejit.numpy.elementwise.logic import isinf
from tracejit.numpy.elementwise.logic import isnan
from tracejit.numpy.elementwise.logic import isneginf
from tracejit.numpy.elementwise.logic import isposinf
from tracejit.numpy.elementwise.logic import left_shift
from tracejit.numpy.elementwise.logic import less
from tracejit.numpy.elementwise.logic import less_equal
from tracejit.numpy.elementwise.logic import logical_and
from tracejit.numpy.elementwise.logic import logical_not
from tracejit.numpy.elementwise.logic import logical_or
from tracejit.numpy.elementwise.logic import logical_xor
from tracejit.numpy.elementwise.logic import nan_to_num
from tracejit.numpy.elementwise.logic import not_equal
from tracejit.numpy.elementwise.logic import right_shift
from tracejit.numpy.elementwise.logic import select
from tracejit.numpy.elementwise.logic import signbit
from tracejit.numpy.indexing.index_arrays import diag_indices
from tracejit.numpy.indexing.index_arrays import diag_indices_from
from tracejit.numpy.indexing.index_arrays import indices
from tracejit.numpy.indexing.index_arrays import ix_
from tracejit.numpy.indexing.index_arrays import tril_indices
from tracejit.numpy.indexing.index_arrays import tril_indices_from
from tracejit.numpy.indexing.index_arrays import triu_indices
from tracejit.numpy.indexing.index_arrays import triu_indices_from
from tracejit.numpy.indexing.selection import choose
from tracejit.numpy.indexing.selection import fill_diagonal
from tracejit.numpy.indexing.selection import place
from tracejit.numpy.indexing.selection import put
from tracejit.numpy.indexing.selection import put_along_axis
from tracejit.numpy.indexing.selection import ravel_multi_index
from tracejit.numpy.indexing.selection import take
from tracejit.numpy.indexing.selection import take_along_axis
from tracejit.numpy.indexing.selection import unravel_index
from tracejit.numpy.indexing.splicing import c_
from tracejit.numpy.indexing.splicing import delete
from tracejit.numpy.indexing.splicing import insert
from tracejit.numpy.indexing.splicing import r_
from tracejit.numpy.indexing.splicing import trim_zeros
from tracejit.numpy.interop.dlpack import from_dlpack
from tracejit.numpy.interop.storage import load
from tracejit.numpy.interop.storage import save
from tracejit.numpy.interop.storage import savez
from tracejit.numpy.manipulation.bit_packing import packbits
from tracejit.numpy.manipulation.bit_packing import unpackbits
from tracejit.numpy.manipulation.joining import append
from tracejit.numpy.manipulation.joining import array_split
from tracejit.numpy.manipulation.joining import block
from tracejit.numpy.manipulation.joining import column_stack
from tracejit.numpy.manipulation.joining import concat
from tracejit.numpy.manipulation.joining import concatenate
from tracejit.numpy.manipulation.joining import dsplit
from tracejit.numpy.manipulation.joining import dstack
from tracejit.numpy.manipulation.joining import hsplit
from tracejit.numpy.manipulation.joining import hstack
from tracejit.numpy.manipulation.joining import repeat
from tracejit.numpy.manipulation.joining import resize
from tracejit.numpy.manipulation.joining import roll
from tracejit.numpy.manipulation.joining import split
from tracejit.numpy.manipulation.joining import stack
from tracejit.numpy.manipulation.joining import tile
from tracejit.numpy.manipulation.joining import unstack
from tracejit.numpy.manipulation.joining import vsplit
from tracejit.numpy.manipulation.joining import vstack
from tracejit.numpy.manipulation.shapes import atleast_1d
from tracejit.numpy.manipulation.shapes import atleast_2d
from tracejit.numpy.manipulation.shapes import atleast_3d
from tracejit.numpy.manipulation.shapes import broadcast_arrays
from tracejit.numpy.manipulation.shapes import broadcast_shapes
from tracejit.numpy.manipulation.shapes import broadcast_to
from tracejit.numpy.manipulation.shapes import expand_dims
from tracejit.numpy.manipulation.shapes import flip
from tracejit.numpy.manipulation.shapes import fliplr
from tracejit.numpy.manipulation.shapes import flipud
from tracejit.numpy.manipulation.shapes import matrix_transpose
from tracejit.numpy.manipulation.shapes import moveaxis
from tracejit.numpy.manipulation.shapes import ndim
from tracejit.numpy.manipulation.shapes import permute_dims
from tracejit.numpy.manipulation.shapes import ravel
from tracejit.numpy.manipulation.shapes import reshape
from tracejit.numpy.manipulation.shapes import rollaxis
from tracejit.numpy.manipulation.shapes import rot90
from tracejit.numpy.manipulation.shapes import shape
from tracejit.numpy.manipulation.shapes import size
from tracejit.numpy.manipulation.shapes import squeeze
from tracejit.numpy.manipulation.shapes import swapaxes
from tracejit.numpy.manipulation.shapes import transpose
from tracejit.numpy.namespace import API_VERSION as __array_api_version__
from tracejit.numpy.namespace import counterparts as _counterparts
from tracejit.numpy.namespace import namespace_info as __array_namespace_info__
from tracejit.numpy.padding import pad
from tracejit.numpy.polynomials.coefficients import poly
from tracejit.numpy.polynomials.coefficients import polyadd
from tracejit.numpy.polynomials.coefficients import polyder
from tracejit.numpy.polynomials.coefficients import polydiv
from tracejit.numpy.polynomials.coefficients import polyint
from tracejit.numpy.polynomials.coefficients import polymul
from tracejit.numpy.polynomials.coefficients import polysub
from tracejit.numpy.polynomials.coefficients import polyval
from tracejit.numpy.polynomials.fitting import polyfit
from tracejit.numpy.polynomials.fitting import roots
from tracejit.numpy.products.einsum import einsum
from tracejit.numpy.products.einsum import einsum_path
from tracejit.numpy.products.matrix_products import cross
from tracejit.numpy.products.matrix_products import dot
from tracejit.numpy.products.matrix_products import inner
from tracejit.numpy.products.matrix_products import kron
from tracejit.numpy.products.matrix_products import matmul
from tracejit.numpy.products.matrix_products import matvec
from tracejit.numpy.products.matrix_products import outer
from tracejit.numpy.products.matrix_products import tensordot
from tracejit.numpy.products.matrix_products import trace
from tracejit.numpy.products.matrix_products import vdot
from tracejit.numpy.products.matrix_products import vecdot
from tracejit.numpy.products.matrix_products import vecmat
from tracejit.numpy.reducing.nan_reductions import nanargmax
from tracejit.numpy.reducing.nan_reductions import nanargmin
from tracejit.numpy.reducing.nan_reductions import nancumprod
from tracejit.numpy.reducing.nan_reductions import nancumsum
from tracejit.numpy.reducing.nan_reductions import nanmax
from tracejit.numpy.reducing.nan_reductions import nanmin
from tracejit.numpy.reducing.nan_reductions import nanprod
from tracejit.numpy.reducing.nan_reductions import nansum
from tracejit.numpy.reducing.reductions import all
from tracejit.numpy.reducing.reductions import any
from tracejit.numpy.reducing.reductions import argmax
from tracejit.numpy.reducing.reductions import argmin
from tracejit.numpy.reducing.reductions import count_nonzero
from tracejit.numpy.reducing.reductions import cumprod
from tracejit.numpy.reducing.reductions import cumsum
from tracejit.numpy.reducing.reductions import cumulative_prod
from tracejit.numpy.reducing.reductions import cumulative_sum
from tracejit.numpy.reducing.reductions import max
from tracejit.numpy.reducing.reductions import min
from tracejit.numpy.reducing.reductions import prod
from tracejit.numpy.reducing.reductions import ptp
from tracejit.numpy.reducing.reductions import sum
from tracejit.numpy.scalar_types import bfloat16
from tracejit.numpy.scalar_types import bool_
from tracejit.numpy.scalar_types import can_cast
from tracejit.numpy.scalar_types import cdouble
from tracejit.numpy.scalar_types import complex128
from tracejit.numpy.scalar_types import complex64
from tracejit.numpy.scalar_types import complex_
from tracejit.numpy.scalar_types import csingle
from tracejit.numpy.scalar_types import finfo
from tracejit.numpy.scalar_types import float16
from tracejit.numpy.scalar_types import float32
from tracejit.numpy.scalar_types import float64
from tracejit.numpy.scalar_types import float_
from tracejit.numpy.scalar_types import iinfo
from tracejit.numpy.scalar_types import int16
from tracejit.numpy.scalar_types import int32
from tracejit.numpy.scalar_types import int64
from tracejit.numpy.scalar_types import int8
from tracejit.numpy.scalar_types import isdtype
from tracejit.numpy.scalar_types import isscalar
from tracejit.numpy.scalar_types import issubdtype
from tracejit.numpy.scalar_types import promote_types
from tracejit.numpy.scalar_types import result_type
from tracejit.numpy.scalar_types import uint16
from tracejit.numpy.scalar_types import uint32
from tracejit.numpy.scalar_types import uint64
from tracejit.numpy.scalar_types import uint8
from tracejit.numpy.signals.convolution import convolve
from tracejit.numpy.signals.convolution import correlate
from tracejit.numpy.signals.differences import diff
from tracejit.numpy.signals.differences import ediff1d
from tracejit.numpy.signals.differences import gradient
from tracejit.numpy.signals.differences import trapezoid
from tracejit.numpy.signals.differences import unwrap
from tracejit.numpy.signals.interpolation import interp
from tracejit.numpy.signals.windows import bartlett
from tracejit.numpy.signals.windows import blackman
from tracejit.numpy.signals.windows import hamming
from tracejit.numpy.signals.windows import hanning
from tracejit.numpy.signals.windows import kaiser
from tracejit.numpy.sorting.masks import compress
from tracejit.numpy.sorting.masks import extract
from tracejit.numpy.sorting.searching import argwhere
from tracejit.numpy.sorting.searching import flatnonzero
from tracejit.numpy.sorting.searching import nonzero
from tracejit.numpy.sorting.searching import searchsorted
from tracejit.numpy.sorting.searching import where
from tracejit.numpy.sorting.sets import intersect1d
from tracejit.numpy.sorting.sets import isin
from tracejit.numpy.sorting.sets import setdiff1d
from tracejit.numpy.sorting.sets import setxor1d
from tracejit.numpy.sorting.sets import union1d
from tracejit.numpy.sorting.sets import unique
from tracejit.numpy.sorting.sets import unique_all
from tracejit.numpy.sorting.sets import unique_counts
from tracejit.numpy.sorting.sets import unique_inverse
from tracejit.numpy.sorting.sets import unique_values
from tracejit.numpy.sorting.sorts import argpartition
from tracejit.numpy.sorting.sorts import argsort
from tracejit.numpy.sorting.sorts import lexsort
from tracejit.numpy.sorting.sorts import partition
from tracejit.numpy.sorting.sorts import sort
from tracejit.numpy.sorting.sorts import sort_complex
from tracejit.numpy.statistics.histograms import bincount
from tracejit.numpy.statistics.histograms import digitize
from tracejit.numpy.statistics.histograms import histogram
from tracejit.numpy.statistics.histograms import histogram2d
from tracejit.numpy.statistics.histograms import histogram_bin_edges
from tracejit.numpy.statistics.histograms import histogramdd
from tracejit.numpy.statistics.moments import average
from tracejit.numpy.statistics.moments import corrcoef
from tracejit.numpy.statistics.moments import cov
from tracejit.numpy.statistics.moments import mean
from tracejit.numpy.statistics.moments import std
from tracejit.numpy.statistics.moments import var
from tracejit.numpy.statistics.nan_moments import nanmean
from tracejit.numpy.statistics.nan_moments import nanstd
from tracejit.numpy.statistics.nan_moments import nanvar
from tracejit.numpy.statistics.quantiles import median
from tracejit.numpy.statistics.quantiles import nanmedian
from tracejit.numpy.statistics.quantiles import nanpercentile
from tracejit.numpy.statistics.quantiles import nanquantile
from tracejit.numpy.statistics.quantiles import percentile
from tracejit.numpy.statistics.quantiles import quantile
from tracejit.numpy.vectorizing import apply_along_axis
from tracejit.numpy.vectorizing import fromfunction
from tracejit.numpy.vectorizing import piecewise
from tracejit.numpy.vectorizing import vectorize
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
