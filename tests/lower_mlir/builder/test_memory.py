"""An access touches exactly the elements that it is given."""

import numpy as np
import pytest

from tests.lower_mlir.builder.functions import call
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.lower_mlir.builder import INT32
from tracejit.lower_mlir.builder.vectors import iota


@pytest.mark.parametrize("dtype", ["bool", "float16", "float64"])
def test_a_vector_of_any_width_from_any_element(dtype):
    """A width is one plain access, two, or a masked one."""
    source, results = (np.arange(16) % 5 + 1).astype(dtype), np.zeros((12, 16), dtype)

    def write(code, x, y):
        for width in range(12):
            value = code.load(code.address(x, 1, source.dtype), source.dtype, width)
            code.store(value, code.address(y, 16 * width + 1, source.dtype))

    call(write, source, results)
    inside = (np.arange(16) >= 1) & (np.arange(16) <= np.maximum(np.arange(12), 1)[:, None])
    np.testing.assert_array_equal(results, np.where(inside, source, 0))


def test_a_masked_gather_and_scatter():
    def write(code, x, y):
        mask = iota(code, 5) != 2
        values = code.load(code.address(x, iota(code, 5, 3), INT32), INT32, 5, mask, gather=True)
        code.store(values, code.address(y, iota(code, 5, 2), INT32), mask, scatter=True)

    call(write, np.arange(13, dtype=np.int32), result := np.full(11, -1, np.int32))
    assert result.tolist() == [0, -1, 3, -1, -1, -1, 9, -1, 12, -1, -1]


def test_a_bool_is_stored_as_a_byte():
    call(lambda code, y: code.store(code.constant(True, BOOL, 8), y), result := np.zeros(9, np.uint8))
    assert result.tolist() == [1] * 8 + [0]


def test_an_update_keeps_an_accumulators_padding():
    call(lambda code, y: code.update_lanes(y, INDEX, 3, lambda x: x + 10), result := np.arange(4))
    assert result.tolist() == [10, 11, 12, 3]


def test_equal_constant_tables_are_one():
    def write(code, y):
        tables = [code.constant_table(INDEX, np.array(x).tobytes()) for x in ([1, 2], [3, 4], [1, 2])]
        for n, table in enumerate(tables):
            code.store(code.load(code.address(table, 1, INDEX), INDEX), code.address(y, n, INDEX))
        assert len(code.tables) == 2

    call(write, result := np.zeros(3, np.int64))
    assert result.tolist() == [2, 4, 2]
