"""The optimizers and schedules against Optax's."""

import inspect

import jax
import numpy as np
import optax
import pytest

from tracejit import jit, optim, tree

OPTIMIZERS = {
    "sgd": lambda o: o.sgd(0.1),
    "momentum": lambda o: o.sgd(o.cosine_decay_schedule(0.1, 6, 0.1, 2.0), 0.9),
    "nesterov": lambda o: o.sgd(0.1, 0.8, True, "float16"),
    "adam": lambda o: o.adam(0.01),
    "adam with options": lambda o: o.adam(0.01, 0.5, 0.9, 1e-2, 1e-3, "float16", nesterov=True),
    "adam with no memory": lambda o: o.adam(0.01, 0.0, 0.0),
    "adamw": lambda o: o.adamw(o.warmup_cosine_decay_schedule(0.01, 0.1, 3, 7, 0.02, 1.5), weight_decay=0.3),
    "masked": lambda o: o.adamw(0.1, weight_decay=0.5, mask={"w": True, "rest": False}),
    "masked by rank": lambda o: o.adamw(
        0.1, weight_decay=0.5, mask=lambda p: tree.map(lambda x: x.ndim > 1, p)
    ),
    "scheduled decay": lambda o: o.adamw(0.1, weight_decay=o.cosine_decay_schedule(0.5, 6)),
    "clipped": lambda o: o.chain(o.clip_by_global_norm(3.5), o.sgd(0.1)),
}


def drawn(rng):
    normal = lambda *shape: rng.standard_normal(shape, np.float32)
    return {"w": normal(3, 2), "rest": [normal(4), None, normal(2) + 1j * normal(2)]}


def trained(library, compile, name):
    optimizer, rng = OPTIMIZERS[name](library), np.random.default_rng(0)

    @compile
    def step(params, state, gradients):
        updates, state = optimizer.update(gradients, state, params)
        return library.apply_updates(params, updates), state

    params = drawn(rng)
    if name in ("nesterov", "adam with options"):  # their accumulators are real
        params["rest"].pop()
    state = optimizer.init(params)
    for _ in range(9):
        gradients = drawn(rng)
        gradients["rest"] = gradients["rest"][: len(params["rest"])]
        params, state = step(params, state, gradients)
    return tree.leaves((params, state))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_parameters_and_states_are_optaxs(name):
    expected = trained(optax, jax.jit, name)
    halves = any(x.dtype == np.float16 for x in expected)  # XLA skips some of their roundings
    for compile in (jit, lambda function: function):
        for ours, theirs in zip(trained(optim, compile, name), expected, strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(np.asarray(ours), theirs, rtol=0, atol=4e-3 if halves else 1e-5)


@pytest.mark.parametrize("name", sorted(set(optim.__all__) - {"GradientTransformation"}))
def test_the_signature_is_optaxs(name):
    ours, theirs = (
        inspect.signature(getattr(library, name)).parameters.values() for library in (optim, optax)
    )
    assert [(p.name, p.kind, p.default) for p in ours] == [(p.name, p.kind, p.default) for p in theirs]
