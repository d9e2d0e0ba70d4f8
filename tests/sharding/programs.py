"""Whole programs, which must match one process, gradients included."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.sharding.arrays import assert_laid_out
from tests.sharding.ranks import assert_close, kinds, normal
from tracejit import grad, jit, lax, nn, optim, random, shard_map, value_and_grad
from tracejit.nn import functional
from tracejit.sharding import PartitionSpec as P
from tracejit.sharding import relayout

X, LABELS = normal(37, 9), np.arange(37) % 5
PARAMS = {"w1": normal(9, 14) / 3, "b1": normal(14), "w2": normal(14, 5) / 4, "b2": normal(5)}
OPTIMIZER = optim.adam(1e-2)


def loss(params, x, labels, key):
    hidden = nn.gelu(x @ params["w1"] + params["b1"])
    hidden = tnp.where(random.bernoulli(key, 0.9, hidden.shape), hidden, 0)
    logits = nn.log_softmax(hidden @ params["w2"] + params["b2"])
    return -tnp.take_along_axis(logits, labels[:, None], 1).mean()


@jit
def step(params, state, x, labels, key):
    value, gradients = value_and_grad(loss)(params, x, labels, key)
    updates, state = OPTIMIZER.update(gradients, state, params)
    return optim.apply_updates(params, updates), state, value, gradients


def trained(params, x, labels):
    state = OPTIMIZER.init(params)
    for number in range(5):
        params, state, value, gradients = step(params, state, x, labels, random.key(number))
    return params, value, gradients


def check_data_parallel_training(mesh):
    x, labels = relayout((X, LABELS), P(("x", "y")))
    assert_close(trained(PARAMS, x, labels), trained(PARAMS, X, LABELS))
    collectives = kinds(step, PARAMS, OPTIMIZER.init(PARAMS), x, labels, random.key(0))
    assert collectives == ["all_reduce"] * (mesh.size > 1), collectives


def check_a_tensor_parallel_network(mesh):
    data, model = ("x", "y") if mesh.shape["y"] > 1 else ("y", "x")
    specs = {"w1": P(None, model), "b1": P(model), "w2": P(model), "b2": P()}
    params, (x, labels) = relayout(PARAMS, specs), relayout((X, LABELS), P(data))
    got = trained(params, x, labels)
    assert_close(got, trained(PARAMS, X, LABELS))
    for name, spec in specs.items():
        assert_laid_out(got[0][name], spec, mesh)
    assert set(kinds(step, params, OPTIMIZER.init(params), x, labels, random.key(0))) <= {"all_reduce"}


def check_a_convolutional_network_by_batch(mesh):
    def f(w, x, labels):
        features = functional.max_pool2d(nn.relu(functional.conv2d(x, w, padding=1)), 2).mean((2, 3))
        return functional.cross_entropy(features, labels)

    w, batch = normal(5, 2, 3, 3), (normal(9, 2, 6, 6), LABELS[:9])
    assert_close(jit(value_and_grad(f))(w, *relayout(batch, P("x"))), value_and_grad(f)(w, *batch))
    moved = tracejit.explain(grad(f), w, *relayout(batch, P("x"))).collectives
    assert sum(x.bytes for x in moved) < w.nbytes + 200  # the gradient, and the check of the labels


def check_a_stencil(mesh):
    def laplacian(u):
        return sum(tnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u

    @shard_map(in_specs=P("x", "y"), out_specs=P("x", "y"))
    def with_halos(u):
        def neighbours(u, name):
            ring = [(n, (n + 1) % lax.axis_size(name)) for n in range(lax.axis_size(name))]
            before, after = (
                lax.ppermute(u[-1:], name, ring),
                lax.ppermute(u[:1], name, [p[::-1] for p in ring]),
            )
            return tnp.concatenate([before, u[:-1]]) + tnp.concatenate([u[1:], after])

        return neighbours(u, "x") + neighbours(u.T, "y").T - 4 * u

    def energy(operator):
        return value_and_grad(lambda u: (lax.fori_loop(0, 6, lambda _, u: u + operator(u) / 5, u) ** 3).sum())

    u = normal(12, 10)
    parts = relayout(u, P("x", "y"))
    for operator in (laplacian, with_halos):
        assert_close(jit(energy(operator))(parts), energy(laplacian)(u))
        moved = tracejit.explain(energy(operator), parts).collectives
        assert {x.kind for x in moved} <= {"exchange", "all_reduce"}
        assert all(x.bytes <= 10 * 8 for x in moved)


def check_a_fourier_transform(mesh):
    u = normal(9, 8, 7)

    def smoothed(u):
        spectrum = tnp.fft.rfftn(u) / (1 + tnp.arange(8)[:, None] + tnp.arange(4))
        return tnp.fft.irfftn(spectrum, u.shape, (0, 1, 2))

    f = value_and_grad(lambda u: (smoothed(u) ** 3).sum() + abs(tnp.fft.ifftn(u**2)).sum())
    for spec in (P("x", "y"), P(None, "y", "x")):
        parts = relayout(u, spec)
        assert_close(tnp.fft.fftn(parts), tnp.asarray(np.fft.fftn(u)))
        assert_close(jit(f)(parts), f(u))
        assert set(kinds(smoothed, parts)) <= {"all_to_all"}


def check_halves_are_rounded_only_once_they_are_summed(mesh):
    x = relayout(np.float16([4e4] * 4 + [-4e4] * 4), P(("x", "y")))
    ones, zero = tnp.ones(8, np.float16), tnp.zeros((), np.float16)
    broadcast = lambda s: (s * x).astype(np.float32).sum()
    assert_close(jit(lambda x: (x.sum(), x @ ones, grad(broadcast)(ones[0])))(x), (zero,) * 3)


def check_an_error_on_every_rank_can_be_caught(mesh):
    x, pick = relayout(X, P("x")), jit(lambda x, i: x.sum(0)[i])
    with pytest.raises(IndexError):
        pick(x, 9)
    assert_close(pick(x, 2), tnp.asarray(X.sum(0)[2]))
