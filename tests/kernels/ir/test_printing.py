"""The kernel IR is immutable, interned data, and prints as text."""

import re

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.kernels.building import floats, fused
from tracejit import lax
from tracejit.kernels.buffers import plan_buffers
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import cast, constant, select, walk
from tracejit.kernels.ir.steps import Kernel, Store, StoreMode, load, reduce

ROW, COLUMN = index.axis(0, 4), index.axis(1, 6)
PLACE, MATRIX = index.flatten((ROW, COLUMN), (4, 6)), floats(24)
X = load(MATRIX, PLACE)


def without_sources(text):
    return re.sub(r"  # .*", "", text)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        (index.affine([(ROW, 6), (COLUMN, -1)], -2), "6*i0 - i1 - 2"),
        (index.floor_div(PLACE, 5), "(6*i0 + i1) // 5"),
        (index.clamp(index.shift(COLUMN, -1), 3), "clamp(i1 - 1, 0, 3)"),
        ((X + 0.1) * X, "(float32[24][6*i0 + i1] + 0.1) * float32[24][6*i0 + i1]"),
        (select(ROW < 2, cast(ROW, np.float32), -0.0), "select(i0 < 2, cast(i0, float32), -0.0)"),
        (load(floats(3), ROW), "float32[3][i0 if i0 < 3]"),
        (reduce(ops.MAX, (COLUMN,), X), "reduce_max(float32[24][6*i0 + i1] for i1 < 6)"),
    ],
)
def test_an_expression(expression, text):
    assert repr(expression) == text


def test_the_text_of_shared_values_grows_with_their_number():
    x = X
    for _ in range(2000):
        x = x * x
    assert len(repr(x)) < 1000
    assert len(Kernel((Store(floats(24), PLACE, x, (ROW, COLUMN)),)).text.splitlines()) == 2002


def test_a_kernel():
    square = X * X
    rows = Store(floats(24), PLACE, square / reduce(ops.ADD, (COLUMN,), square), (ROW, COLUMN))
    sums = Store(floats(6), COLUMN, X, (ROW, COLUMN), StoreMode.ACCUMULATE, ops.ADD, ROW < 3)
    assert Kernel((rows, sums)).text.splitlines() == [
        "b0: float32[24], b1: float32[6] = kernel(b2: float32[24]):",
        "  t0(i0, i1) = b2[6*i0 + i1]",
        "  t1(i0, i1) = t0(i0, i1) * t0(i0, i1)",
        "  b0[6*i0 + i1] = t1(i0, i1) / reduce_add(t1(i0, i1) for i1 < 6) for i0 < 4, i1 < 6",
        "  b1[i1] accumulate add= t0(i0, i1) for i0 < 4, i1 < 6 if i0 < 3",
    ]


def test_a_plan_with_a_loop():
    block = fused(lambda x: lax.scan(lambda c, _: (-c[::-1], None), x, length=3)[0], (100,))
    assert without_sources(repr(plan_buffers(block))).splitlines() == [
        "arena of 448 bytes",
        "block(b0: float32[100] in argument 0):",
        "  b1: float32[100] in result 0 = kernel(b0):",
        "    b1[i0] = b0[i0] for i0 < 100",
        "  b1 = scan[length=3, consts=0, carries=1](b1):",
        "    block(b2: float32[100] in result 0):",
        "      b3: float32[100] in arena[0:400] = kernel(b2):",
        "        b3[i0] = neg(b2[-i0 + 99]) for i0 < 100",
        "      return b1",
        "    swap b1, b3",
        "  return b4: float32[100] in result 0",
    ]


def test_other_steps_print_with_their_lines():
    def function(x):
        x = lax.while_loop(lambda x: x[0, 0] < 1, tnp.exp, x)
        return lax.cond(x[0, 0] > 2, tnp.linalg.cholesky, tnp.sin, x)

    text = repr(fused(function, (40, 40)))
    for heading in (r"while\[consts=0, carries=1\]", "Branch", "spotrf"):
        assert re.search(rf"= {heading}\(.*# test_printing.py:\d+", text)


def test_equal_nodes_are_one_and_cannot_change():
    assert load(MATRIX, index.affine([(COLUMN, 1), (ROW, 6)])) + 1 is X + 1
    assert constant(0.0, np.float32) is not constant(-0.0, np.float32)
    assert constant(np.nan, np.float32) is constant(np.nan, np.float32)
    for value, field in [(X, "args"), (X, "buffer"), (MATRIX, "size"), (ops.ADD, "cost")]:
        with pytest.raises(AttributeError):
            setattr(value, field, None)


def test_a_walk_gives_each_node_once_after_its_operands():
    total = reduce(ops.ADD, (COLUMN,), X)
    nodes = walk([X / total, total])
    assert len(set(nodes)) == len(nodes) and nodes[-1] is X / total
    assert all(nodes.index(arg) < n for n, x in enumerate(nodes) for arg in x.args)
    assert walk([-total], lambda x: x is not total) == [total, -total]
