"""The equal layers of a long Python loop compile once, and give what they give unrolled."""

import numpy as np
import pytest

import tracejit as tj
import tracejit.numpy as tnp
from tests.transforms.optimize.test_subroutines import assert_close, inputs, layer, network, steps_of
from tracejit.experimental import checkify
from tracejit.kernels.ir.steps import Call
from tracejit.transforms.optimize import outlining


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(outlining, "_LEAST_RUN", 50)
    yield
    tj.clear_caches()


def test_only_a_deep_model_is_outlined():
    assert not steps_of(network(layer), *inputs(8), kind=Call)
    assert len(steps_of(network(layer), *inputs(60), kind=Call)) >= 59
    assert len(steps_of(tj.grad(network(layer)), *inputs(60), kind=Call)) >= 2 * 59


def with_every_state(ws, x):
    states = []
    for w in ws:
        x = layer(w, x)
        states.append(x.sum(0))
    return (tnp.stack(states) ** 2).mean()


def with_shared_weights_and_skips(ws, x):
    previous = x
    for w in ws:
        x, previous = layer([w[0], ws[0][1]], x) - previous / 2, x
    return (x * previous).mean()


def with_one_state_from_the_middle(ws, x):
    for n, w in enumerate(ws):
        h = tnp.tanh(x)
        x = layer(w, h)
        kept = h if n <= 3 else kept  # noqa: F821
    return (x * kept).mean()


def with_alternating_operands(ws, x):
    first = x
    for n, w in enumerate(ws):
        x = layer(w, x) - [x, first][n % 2] / 2
    return x.mean()


def with_two_stacks(ws, x):
    for w in ws:
        x = layer(w, x)
    for w in ws:
        x = tnp.where(x > 0, tnp.sqrt(x), layer(w, x))
    return x.mean()


@pytest.mark.parametrize(
    "loss",
    [
        with_every_state,
        with_shared_weights_and_skips,
        with_one_state_from_the_middle,
        with_alternating_operands,
        with_two_stacks,
    ],
)
def test_values_and_gradients(loss, request):
    function, args = tj.value_and_grad(loss, (0, 1)), inputs(11)
    expected = function(*args)
    tj.clear_caches()
    request.getfixturevalue("short_runs")
    assert steps_of(loss, *args, kind=Call) and steps_of(function, *args, kind=Call)
    assert_close(function(*args), expected)
    assert_close(tj.jit(function)(*args), expected)


def test_the_cut_is_where_least_passes(short_runs):
    def entered_midway(ws, x):
        for n, w in enumerate(ws):
            x = layer(w, x) if n else x + tj.nn.gelu(x @ w[0]) @ w[1]
        return x

    program = outlining.outline_layers(tj.make_ir(entered_midway)(*inputs(8)))
    assert {len(x.outputs) for x in program.equations if x.params.get("name") == "<layer>"} == {1}


def test_a_nan_is_reported_at_its_own_operation(short_runs):
    def loss(ws, x):
        for w in ws:
            x = tnp.log(layer(w, x))
        return x.sum()

    error, _ = checkify.checkify(tj.grad(loss), checkify.nan_checks)(*inputs(8))
    assert "log" in error.get()
    with tj.config.override(debug_nans=True), pytest.raises(FloatingPointError, match="log"):
        tj.jit(tj.grad(loss))(*inputs(8))
    assert np.isnan(tj.jit(loss)(*inputs(8)))
