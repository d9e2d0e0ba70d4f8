"""Primitives refuse the dtypes that their rows leave out, and operands or parameters that do not fit."""

import dataclasses

import numpy as np
import pytest

from tests.primitives import rows
from tests.primitives.table import for_rows
from tests.primitives.trials import generator, usual_dtype
from tracejit import custom_vjp, jit, jvp, vmap
from tracejit.primitives import checks, elementwise, indexing, products, reductions, views
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.errors.source_lines import Source

every_way = pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])


def refused(row, case, operands, transform):
    arrays = [copy_from_numpy(rows.ordinary(x, generator(row))) for x in operands]
    with pytest.raises(TypeError, match=rf"(?s)^{row.checked_by or row.name}: .*\n  at .*tests"):
        transform(case.apply)(*arrays)


def _check(position, size):
    checks.check_index(position, size=size, axis=1, source=Source("model.py", 7))
    return position


@every_way
@for_rows(lambda row: len(row.dtypes) < len(rows.EVERY) and row.name != "iota")
def test_refused_dtypes(row, transform):
    usual = usual_dtype(row)
    for case in row.cases(rows.TINY, usual):
        for dtype in set(rows.EVERY) - set(row.dtypes):
            operands = [dataclasses.replace(x, dtype=dtype) if x.dtype == usual else x for x in case.operands]
            refused(row, case, operands, transform)


def _takes_several(row):
    return any(len(case.operands) > 1 for case in row.cases(rows.TINY, usual_dtype(row)))


@every_way
@for_rows(lambda row: not row.primitive.multiple and _takes_several(row))
def test_operands_are_neither_promoted_nor_broadcast(row, transform):
    for case in row.cases(rows.TINY, usual_dtype(row)):
        *others, last = case.operands
        refused(row, case, [*others, dataclasses.replace(last, dtype=np.dtype("int16"))], transform)
        if row.primitive.family == "elementwise":
            refused(row, case, [*others, dataclasses.replace(last, shape=(1, 3))], transform)


BAD_PARAMETERS = [
    (views.reshape, {"shape": (4, 2)}),
    (views.reshape, {"shape": (-2, -3)}),
    (views.transpose, {"permutation": (0, 0)}),
    (views.broadcast, {"shape": (2, 4), "axes": (0, 1)}),
    (views.broadcast, {"shape": (3, 2), "axes": (1, 0)}),
    (views.reverse, {"axes": (2,)}),
    (views.static_slice, {"starts": (0, 0), "stops": (2, 4), "steps": (1, 1)}),
    (views.static_slice, {"starts": (0, 0), "stops": (2, 3), "steps": (1, 0)}),
    (views.pad, {"padding": ((0, 0, 0), (-1, 0, 0))}),
    (views.pad, {"padding": ((0, 0, 0),)}),
    (views.concatenate, {"axis": 2}),
    (reductions.reduce_sum, {"axes": (1, 1)}),
    (reductions.reduce_max, {"axes": (-1,)}),
    (reductions.argmax, {"axis": 2}),
    (reductions.cumulative, {"axis": 2, "combine": "add", "reverse": False}),
    (elementwise.bitcast, {"dtype": rows.FLOAT64}),
    (elementwise.convert, {"dtype": rows.KEY}),
    (indexing.gather, {"axes": (0,), "sizes": (1,)}),
]


@pytest.mark.parametrize(("primitive", "params"), BAD_PARAMETERS, ids=str)
def test_bad_parameters(primitive, params):
    with pytest.raises((TypeError, ValueError), match=rf"(?s)^{primitive.name}: .*\n  at .*test_errors.py"):
        primitive(copy_from_numpy(np.ones((2, 3), np.float32)), **params)


def test_sizes_that_do_not_fit():
    x, empty, start = (copy_from_numpy(np.ones(shape, np.int64)) for shape in ((2, 3), (2, 0), ()))
    with pytest.raises(TypeError, match="dot_general: the contracted axes must have equal sizes"):
        products.dot_general(x, x, contract=((1,), (0,)), batch=((), ()))
    with pytest.raises(ValueError, match=r"argmin: axis 1 of int64\[2,0\] is empty"):
        reductions.argmin(empty, axis=1)
    with pytest.raises(IndexError, match=r"gather: a window of \(4,\) does not fit"):
        indexing.gather(x, start, axes=(1,), sizes=(4,))


@every_way
@pytest.mark.parametrize("dtype", rows.INTEGERS, ids=str)
def test_an_index_check_reports_the_first_bad_index(dtype, transform):
    limits = np.iinfo(dtype)
    direct, mapped = transform(lambda x: _check(x, 100)), transform(vmap(lambda x: _check(x, 100)))
    for bad in (100, limits.max, *((-101, limits.min) if limits.min else ())):
        positions = np.full(83, 99, dtype)
        positions[[70, 82]] = bad, 111
        for function, given in ((direct, positions), (direct, positions[70, ...]), (mapped, positions)):
            with pytest.raises(
                IndexError, match=rf"(?s)index {bad} .* axis 1 with size 100.*mode=.*model.py:7"
            ):
                function(copy_from_numpy(given))


@every_way
def test_a_map_known_by_its_transpose_has_no_forward_mode(transform):
    double = custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))
    with pytest.raises(TypeError, match="only reverse mode"):
        transform(lambda x: jvp(double, (x,), (x,)))(1.0)


@every_way
def test_repeated_factors_have_no_derivative(transform):
    def scaled(factors, starts):
        return indexing.scatter(factors[:, 0], factors, starts, axes=(0,), combine="mul", unique=False)

    with pytest.raises(TypeError, match="unique_indices=True"):
        transform(lambda x, starts: jvp(lambda x: scaled(x, starts), (x,), (x,)))(
            np.ones((2, 1)), copy_from_numpy(np.zeros(2, np.int64))
        )
