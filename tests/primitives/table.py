"""The table of operations: a row for every primitive. The other tests in this folder are driven by it."""

import math
import operator

import numpy as np
import pytest
import scipy.special

import tracejit
from tests.primitives import cases, network_cases, oracles, sparse_cases
from tests.primitives.oracles import by_kind, quotient, rounded, wrapped
from tests.primitives.rows import (
    BITS,
    EVERY,
    FLOATS,
    INT64,
    INTEGERS,
    KEY,
    NUMBERS,
    ORDERED,
    Case,
    Operand,
    Row,
    between,
)
from tracejit.primitives import checks, indexing, products, reductions, views, windows
from tracejit.primitives import elementwise as each
from tracejit.primitives.fused import attention, convolution
from tracejit.primitives.higher_order import callbacks, calls, control
from tracejit.primitives.higher_order.labels import label
from tracejit.sparse.primitives import sampled_product, sparse_product

AROUND_ZERO, POSITIVE, INSIDE_ONE = between(-3, 3), between(0.2, 4), between(-0.9, 0.9)


def away_from_zero(rng, shape):
    return rng.choice([-1, 1], shape) * rng.uniform(0.3, 3, shape)


def mapping(primitive, dtypes, expected, *domains, **options):
    """An element-wise row. Each operand has a domain, in which the function is smooth almost everywhere."""

    def one_case(shape, dtype):
        return [Case(primitive, expected, [Operand(shape, dtype, domain) for domain in domains])]

    return Row(primitive, dtypes, one_case, **options)


def unary(primitive, dtypes, expected, **options):
    return mapping(primitive, dtypes, expected, AROUND_ZERO, **options)


def binary(primitive, dtypes, expected, **options):
    return mapping(primitive, dtypes, expected, AROUND_ZERO, away_from_zero, **options)


def elementary(primitive, function, domain=AROUND_ZERO):
    return mapping(primitive, FLOATS, rounded(function), domain, ulps=4)


def labelled(shape, dtype):
    return [Case(lambda x: label(x, name="kept"), np.copy, [Operand(shape, dtype, AROUND_ZERO)])]


def reduction(primitive, combine, **options):
    return Row(primitive, ORDERED, cases.reduction(primitive, combine), **options)


def attending(primitive):
    options = {"ulps": 16, "least": 1, "checked_by": "attention", "signed_zeros": False}
    return Row(primitive, FLOATS, network_cases.attention(primitive), **options)


TABLE = [
    unary(each.neg, NUMBERS, by_kind(operator.neg, operator.neg)),
    unary(each.absolute, NUMBERS, by_kind(np.fabs, abs)),
    unary(each.sign, NUMBERS, by_kind(np.sign, lambda x: (x > 0) - (x < 0))),
    binary(each.add, ORDERED, by_kind(operator.add, operator.add)),
    binary(each.sub, NUMBERS, by_kind(operator.sub, operator.sub)),
    binary(each.mul, ORDERED, by_kind(operator.mul, operator.mul)),
    binary(each.div, NUMBERS, by_kind(operator.truediv, quotient)),
    binary(each.rem, NUMBERS, by_kind(np.fmod, lambda x, y: y and x - y * quotient(x, y))),
    binary(each.floor_divide, NUMBERS, by_kind(operator.floordiv, lambda x, y: y and x // y), ulps=1),
    binary(each.remainder, NUMBERS, by_kind(operator.mod, lambda x, y: y and x % y)),
    mapping(
        each.power,
        NUMBERS,
        by_kind(oracles.float_power, oracles.integer_power),
        POSITIVE,
        AROUND_ZERO,
        ulps=4,
    ),
    binary(each.maximum, ORDERED, by_kind(np.maximum, max), signed_zeros=False),
    binary(each.minimum, ORDERED, by_kind(np.minimum, min), signed_zeros=False),
    binary(each.copysign, FLOATS, rounded(lambda x, y: np.where(np.signbit(y), -np.fabs(x), np.fabs(x)))),
    binary(each.nextafter, FLOATS, oracles.next_after),
    unary(each.floor, FLOATS, rounded(np.floor)),
    unary(each.ceil, FLOATS, rounded(np.ceil)),
    unary(each.trunc, FLOATS, rounded(lambda x: np.modf(x)[1])),
    unary(each.round_even, FLOATS, rounded(np.round)),
    unary(each.stop_gradient, EVERY, np.copy, derivatives="zero"),
    Row(label, EVERY, labelled),
    mapping(each.sqrt, FLOATS, rounded(np.sqrt), POSITIVE),
    elementary(each.rsqrt, lambda x: 1 / np.sqrt(x), POSITIVE),
    elementary(each.cbrt, scipy.special.cbrt, away_from_zero),
    elementary(each.exp, np.exp),
    elementary(each.exp2, scipy.special.exp2),
    elementary(each.expm1, np.expm1),
    elementary(each.log, np.log, POSITIVE),
    elementary(each.log2, np.log2, POSITIVE),
    elementary(each.log1p, np.log1p, between(-0.8, 3)),
    elementary(each.tanh, np.tanh),
    elementary(each.logistic, scipy.special.expit),
    elementary(each.sech_squared, lambda x: (np.cosh(x.astype(np.longdouble)) ** -2).astype(float)),
    elementary(each.logistic_slope, lambda x: (np.cosh(x.astype(np.longdouble) / 2) ** -2 / 4).astype(float)),
    elementary(each.sin, np.sin),
    elementary(each.cos, np.cos),
    elementary(each.tan, np.tan, between(-1.3, 1.3)),
    mapping(each.atan2, FLOATS, rounded(np.arctan2), away_from_zero, AROUND_ZERO, ulps=4),
    elementary(each.erf, scipy.special.erf),
    elementary(each.erfc, np.vectorize(math.erfc, [float])),
    elementary(each.erf_inv, lambda x: np.where(x == 0, x, scipy.special.erfinv(x)), INSIDE_ONE),
    unary(each.bitwise_not, BITS, by_kind(np.logical_not, operator.invert)),
    binary(each.bitwise_and, BITS, by_kind(np.logical_and, operator.and_)),
    binary(each.bitwise_or, BITS, by_kind(np.logical_or, operator.or_)),
    binary(each.bitwise_xor, BITS, by_kind(np.logical_xor, operator.xor)),
    binary(each.shift_left, INTEGERS, wrapped(lambda x, n: x << (n if 0 <= n < 64 else 64))),
    binary(each.shift_right, INTEGERS, wrapped(lambda x, n: x >> (n if 0 <= n < 64 else 64))),
    unary(each.popcount, INTEGERS, oracles.popcount),
    binary(each.eq, EVERY, rounded(operator.eq)),
    binary(each.ne, EVERY, rounded(operator.ne)),
    binary(each.lt, ORDERED, rounded(operator.lt)),
    binary(each.le, ORDERED, rounded(operator.le)),
    Row(each.select, EVERY, cases.select),
    Row(each.convert, ORDERED, cases.convert),
    Row(each.bitcast, (*NUMBERS, KEY), cases.bitcast, derivatives="zero"),
    Row(views.reshape, EVERY, cases.reshape),
    Row(views.transpose, EVERY, cases.transpose),
    Row(views.broadcast, EVERY, cases.broadcast),
    Row(views.reverse, EVERY, cases.reverse),
    Row(views.static_slice, EVERY, cases.static_slice),
    Row(views.pad, EVERY, cases.pad),
    Row(views.concatenate, EVERY, cases.concatenate),
    Row(views.iota, (INT64,), cases.iota),
    reduction(reductions.reduce_sum, "add", signed_zeros=False),
    reduction(reductions.reduce_prod, "mul"),
    reduction(reductions.reduce_max, "max", signed_zeros=False),
    reduction(reductions.reduce_min, "min", signed_zeros=False),
    Row(reductions.argmax, ORDERED, cases.position(reductions.argmax, np.argmax)),
    Row(reductions.argmin, ORDERED, cases.position(reductions.argmin, np.argmin)),
    Row(reductions.cumulative, ORDERED, cases.cumulative, signed_zeros=False),
    Row(products.dot_general, ORDERED, cases.dot_general, signed_zeros=False),
    Row(windows.windows, EVERY, network_cases.windows),
    Row(convolution.convolution, ORDERED, network_cases.convolution, signed_zeros=False),
    attending(attention.attention),
    attending(attention.attention_tangent),
    attending(attention.attention_backward),
    Row(indexing.gather, EVERY, cases.gather),
    Row(indexing.scatter, EVERY, cases.scatter, signed_zeros=False),
    Row(sparse_product, ORDERED, sparse_cases.product, signed_zeros=False),
    Row(sampled_product, ORDERED, sparse_cases.sampled, signed_zeros=False),
    Row(checks.check_fit, INTEGERS, cases.check_fit),
    Row(checks.check_index, INTEGERS, cases.check_index),
    Row(calls.call, EVERY, cases.call),
    Row(calls.checkpoint, EVERY, cases.calling(tracejit.checkpoint)),
    Row(calls.custom_jvp, EVERY, cases.calling(cases.with_custom_jvp)),
    Row(calls.custom_linear, EVERY, cases.calling(cases.with_custom_vjp), derivatives="reverse"),
    Row(control.scan, EVERY, cases.scan),
    Row(control.while_loop, EVERY, cases.while_loop),
    Row(control.cond, EVERY, cases.cond),
    Row(callbacks.callback, EVERY, cases.callback, derivatives="none"),
]


def for_rows(chosen=lambda row: True):
    """Run a test once for each chosen row."""
    return pytest.mark.parametrize("row", list(filter(chosen, TABLE)), ids=operator.attrgetter("name"))
