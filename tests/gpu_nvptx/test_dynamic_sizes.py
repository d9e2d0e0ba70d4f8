"""One module of PTX serves every size, and every call of a repeated layer."""

import numpy as np
import pytest

import tracejit as tj
import tracejit.numpy as tnp
from tests.transforms.optimize.test_subroutines import assert_close, inputs, layer, network
from tracejit import lax
from tracejit.api.jit.jitted import jitted_functions
from tracejit.kernels import buffers
from tracejit.kernels.ir.steps import Call, all_steps

pytestmark = pytest.mark.usefixtures("gpu")

PROGRAMS = {
    "vectors and a tail": lambda x: tnp.tanh(x[:, 0].astype("float32").copy() * 2).astype(x.dtype),
    "column sums": lambda x: (x.sum(0), x.max(), (x > 0).all(0)),
    "a size squared": lambda x: (x[:, :1] * x[:, 1]).ravel().max(),
    "rows": lambda x: tj.nn.softmax(x.T),
    "long contraction": lambda x: x.T @ x,
    "two dynamic sides": lambda x: (x @ x.T) @ x,
    "running sums": lambda x: (x.cumsum(0), lax.cummax(x[:, 0], reverse=True)),
    "last update wins": lambda x: x.at[tnp.arange(x.shape[0]) // 2].set(-x),
    "scan": lambda x: lax.scan(lambda c, row: (c / 2 + row, c.sum()), x[0], x),
    "transpose": lambda x: x.T + 1,
}


def compilations(f):
    return jitted_functions[f]().history.count


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_compilation_serves_every_size(name):
    f = tj.jit(PROGRAMS[name], dynamic_shapes={0: "n, 20"})
    for n in 67, 2, 301:
        x = np.random.default_rng(n).normal(size=(n, 20))
        with tj.disable_jit():
            expected = PROGRAMS[name](tnp.asarray(x))
        for found, wanted in zip(tj.tree.leaves(f(x)), tj.tree.leaves(expected), strict=True):
            assert found.device.name != "cpu"
            np.testing.assert_allclose(found, wanted, rtol=1e-6 if "tail" in name else 1e-9, atol=1e-11)
    assert compilations(f) == 1


def test_each_device_has_its_own_code():
    total = tj.shared(np.zeros(()))
    f = tj.jit(lambda x: total.set_value(total.get_value() + x.sum()) or x + 1, dynamic_shapes={0: "n"})
    for n in 3, 9, 4:
        np.testing.assert_array_equal(f(np.ones(n)), np.full(n, 2))
    assert (total.get_value(), compilations(f)) == (16, 1)
    g = tj.jit(lambda x: x + 1, dynamic_shapes={0: "n"})
    for n in 3, 9, 4:
        for x in tj.device_put(np.ones(n), "cpu"), tnp.ones(n):
            assert g(x).device == x.device
            np.testing.assert_array_equal(g(x), np.full(n, 2))
    assert compilations(g) == 2


def test_an_index_out_of_range_names_the_size():
    f = tj.jit(lambda x, i: x[i], dynamic_shapes={0: "n"})
    assert f(np.arange(9), 7) == 7
    with pytest.raises(IndexError, match="size 5"):
        f(np.arange(5), 7)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_repeated_layers_stay_calls(in_a_loop):
    loss = network(tj.jit(layer))

    def f(ws, x):
        if in_a_loop:
            return lax.scan(lambda c, x: (c + loss(ws, x), c), 0.0, tnp.stack([x, -x]))
        return tj.grad(loss)(ws, x)

    assert any(isinstance(x, Call) for x in all_steps(tj.explain(f, *inputs(5)).plan.block))
    with tj.disable_jit():
        expected = f(*inputs(5))
    assert_close(tj.jit(f)(*inputs(5)), expected)


def test_a_temporary_borrows_the_result_of_its_own_call(monkeypatch):
    monkeypatch.setattr(buffers, "POOLED_BYTES", 8)
    f = tj.grad(network(tj.jit(layer)))
    called = tj.explain(f, *inputs(5)).plan.called.values()
    assert any(
        x.kind is buffers.Memory.RESULT and x not in [plan.storages[y] for y in plan.block.outputs]
        for plan in called
        for x in plan.storages.values()
    )
    with tj.disable_jit():
        expected = f(*inputs(5))
    assert_close(tj.jit(f)(*inputs(5)), expected)
