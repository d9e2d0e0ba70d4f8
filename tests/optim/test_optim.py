"""Optimizers against their formulas. tests/peers compares every option with Optax."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, eager, kind_of, raises
from tracejit import default_device, grad, jit, optim, shared, tree, vmap


def descended(optimizer, params, gradients):
    state = optimizer.init(params)
    for gradient in gradients:
        updates, state = optimizer.update(gradient, state, params)
        params = optim.apply_updates(params, updates)
    return params


@pytest.mark.parametrize("way, device", [(eager, "cpu"), (jit, "cpu"), (jit, "gpu-sim")])
def test_steps_follow_the_formulas(way, device):
    def run(x, g):
        clipped = optim.chain(optim.clip_by_global_norm(1.0), optim.sgd(1.0))
        optimizers = (
            optim.sgd(0.1, 0.5),
            optim.adam(0.1, eps=0.0),
            optim.adamw(0.1, eps=0.0, weight_decay=1),
            clipped,
        )
        return [descended(optimizer, x, [g, g]) for optimizer in optimizers]

    x, g = np.array([1.0, 2.0]), np.array([3.0, -4.0])
    decayed = 0.9 * (0.9 * x - 0.1 * np.sign(g)) - 0.1 * np.sign(g)
    with default_device(device):
        assert_close(way(run)(x, g), [x - 0.25 * g, x - 0.2 * np.sign(g), decayed, x - 2 * g / 5])


def test_schedules_pass_through_their_corners():
    schedule = optim.warmup_cosine_decay_schedule(0.0, 1.0, 4, 12, 0.2)
    assert_close(schedule(tnp.asarray([0, 2, 4, 8, 12, 99])), [0, 0.5, 1, 0.6, 0.2, 0.2])
    assert_close([optim.cosine_decay_schedule(2.0, 10, 0.5)(n) for n in (0, 5, 10, 11)], [2, 1.5, 1, 1])
    assert optim.warmup_cosine_decay_schedule(0.0, 1.0, 0, 12)(0) == 1


def test_the_state_and_the_parameters_keep_their_types():
    params = {"half": tnp.ones(2, "bfloat16"), "number": 1.0, "absent": None, "variable": shared(0)}
    optimizer = optim.chain(optim.clip_by_global_norm(1.0), optim.adamw(optim.cosine_decay_schedule(0.1, 5)))
    state = optimizer.init(params)
    updates, after = optimizer.update(params, state, params)
    assert tree.map(kind_of, after) == tree.map(kind_of, state)
    kinds = tree.map(kind_of, optim.apply_updates(params, updates))
    assert kinds == {**params, "half": "bfloat16", "number": "weak float64"}


def test_clipping_survives_zeros_and_half_precision():
    clip = optim.clip_by_global_norm(1.0)
    assert_close(clip.update(tnp.zeros(2), ())[0], [0, 0])
    assert_close(clip.update(tnp.full(4, 300, "float16"), ())[0], [0.5] * 4)


def test_a_hyperparameter_can_be_traced():
    final = lambda rate: descended(optim.adam(rate, b1=rate, eps=0.0), 1.0, [2.0, 2.0])
    assert_close(vmap(final)(np.array([0.1, 0.2])), [0.8, 0.6])
    assert_close(grad(final)(0.1), -2)


def test_bad_input_is_named():
    x = {"w": tnp.ones(2)}
    with raises(ValueError, "adamw: weight decay needs the parameters"):
        optim.adamw(0.1).update(x, optim.adamw(0.1).init(x))
    with raises(ValueError, "params['w'] is float32[2], but updates['w'] is float32[2,1]"):
        optim.apply_updates(x, {"w": tnp.ones((2, 1))})
    with raises(ValueError, "adam: state should be"):
        optim.adam(0.1).update({"v": x["w"]}, optim.adam(0.1).init(x))
    with raises(ValueError, "(updates, state, params)"):
        optim.sgd(0.1).update(x, x)
    with raises(ValueError, "b2 must be"):
        optim.adam(0.1, b2=1)
    with raises(ValueError, "max_norm cannot be negative"):
        optim.clip_by_global_norm(-1)
    with raises(TypeError, "chain: argument 0 is a function"):
        optim.chain(optim.adam)
    with raises(ValueError, "decay_steps must be positive"):
        optim.cosine_decay_schedule(1.0, 0)
    with raises(ValueError, "warmup_steps < decay_steps"):
        optim.warmup_cosine_decay_schedule(0.0, 1.0, 5, 5)


@pytest.mark.parametrize("dtype", [tnp.float16, tnp.bfloat16])
def test_running_averages_of_half_precision_are_float32(dtype):
    params, optimizer = tnp.zeros(2, dtype), optim.adam(0.125)
    updates, state = optimizer.update(tnp.full(2, 1e-4, dtype), optimizer.init(params))
    assert state[0].nu.dtype == np.float32
    assert optim.apply_updates(params, updates).tolist() == [-0.125] * 2


def test_clipping_a_norm_whose_square_overflows():
    clip = optim.clip_by_global_norm(1.0)
    np.testing.assert_allclose(clip.update(tnp.array([3e20, 4e20]), clip.init(None))[0], [0.6, 0.8], 1e-6)
