"""Shuffles and horizontal reductions, whose results must not depend on a vector's padding."""

import numpy as np
import pytest

from tests.lower_mlir.builder.functions import assert_all_equal, evaluate
from tracejit.kernels.ir import ops
from tracejit.lower_mlir.builder import vectors


@pytest.mark.parametrize("width", [1, 3, 4, 7])
def test_reductions_leave_out_the_padding(width):
    def function(x):
        x = x.with_width(width)  # the lanes beyond it keep their values
        totals = [vectors.reduce_lanes(how, x) for how in (ops.ADD, ops.MUL, ops.MAX, ops.MIN)]
        return *totals, vectors.any_lane(x > 50), vectors.any_lane(x == width)

    x = np.r_[1 : width + 1, [99] * (vectors.padded(width) - width)].astype(np.float32)
    valid = x[:width]
    assert [y[0] for y in evaluate(function, x)] == [valid.sum(), valid.prod(), width, 1, False, True]


@pytest.mark.parametrize("side", [2, 8])
def test_a_transpose(side):
    square = np.arange(side * side, dtype=np.int32).reshape(side, side)
    assert_all_equal(evaluate(lambda *rows: vectors.transposed(rows), *square), square.T)


@pytest.mark.parametrize(("count", "width", "dtype"), [(2, 4, "float32"), (3, 5, "int16"), (3, 17, "uint8")])
def test_interleaving(count, width, dtype):
    rows = np.arange(count * width).astype(dtype).reshape(count, width)
    assert_all_equal(evaluate(lambda *rows: [vectors.interleaved(rows)], *rows), [rows.T.ravel()])


def test_lanes_by_position():
    def function(x):
        last = vectors.splat(vectors.extract(x, 2), 2)
        return last, vectors.widened(x, 5), vectors.shuffle(x, [2, 4], -x), vectors.iota(x.code, 3, -2)

    got = evaluate(function, np.array([5, 6, 7]))
    assert [x.tolist() for x in got] == [[7, 7], [5, 6, 7, 7, 7], [7, -5], [0, -2, -4]]
