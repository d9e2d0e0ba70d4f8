"""checkpoint changes memory, and nothing else."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import assert_close, eager, raises
from tracejit import (
    ShapeDtypeStruct,
    checkpoint,
    debug,
    explain,
    grad,
    io_callback,
    jit,
    jvp,
    lax,
    remat,
    typeof,
    vmap,
)
from tracejit import checkpoint_policies as policies
from tracejit.ad_checkpoint import checkpoint_name, print_saved_residuals, saved_residuals

RANDOM = np.random.default_rng(0)
W, X = RANDOM.normal(size=(4, 4)), RANDOM.normal(size=(3, 4))
LARGE = ShapeDtypeStruct((32, 32), float), ShapeDtypeStruct((4096, 32), float)


def block(w, x):
    for _ in range(4):
        x = tnp.sin(x @ w)
    return x


def unrolled(wrap):
    def loss(w, x):
        for _ in range(6):
            x = wrap(block)(w, x)
        return x.sum()

    return loss


def scanned(wrap):
    return lambda w, x: lax.scan(wrap(lambda x, _: (block(w, x), None)), x, length=16)[0].sum()


def scans_of_scans(wrap):
    def loss(w, x):
        inner = wrap(lambda x: lax.fori_loop(0, 8, lambda i, x: tnp.sin(x @ w), x))
        return lax.fori_loop(0, 8, lambda i, x: inner(x), x).sum()

    return loss


@pytest.mark.parametrize("network", [unrolled, scanned, scans_of_scans])
def test_it_lowers_the_peak_and_keeps_the_gradient(network):
    plain, saving = (grad(network(wrap), (0, 1)) for wrap in (eager, checkpoint))
    assert explain(saving, *LARGE).peak_bytes < 0.5 * explain(plain, *LARGE).peak_bytes
    assert_close(jit(saving)(W / 2, X), plain(W / 2, X), 1e-9)


def test_a_loop_does_not_stack_what_does_not_change():
    def loss(w, x, steps):
        return lax.scan(lambda x, _: (tnp.sin(tnp.exp(w).T @ x), None), x, length=steps)[0].sum()

    w, x = ShapeDtypeStruct((256, 256), float), ShapeDtypeStruct((256,), float)
    assert explain(grad(lambda w, x: loss(w, x, 100), (0, 1)), w, x).peak_bytes < 8 * w.type.nbytes


@pytest.mark.parametrize("mode", [eager, jit])
def test_it_composes(mode):
    def run(x):
        @remat(static_argnums=1)
        def function(y, mode, *, power):
            return checkpoint(lambda z: {"out": z**power * x})(y)["out"] if mode == "on" else y

        cube = lambda y: function(y, "on", power=3)
        total = lambda y: vmap(cube)(tnp.stack([y, y])).sum()
        return cube(x), jvp(cube, (x,), (1.0,))[1], grad(grad(cube))(x), grad(total)(x)

    assert_close(mode(run)(2.0), (16, 24, 24, 48))
    assert_close(mode(grad(lambda x: run(x)[0]))(2.0), 32)


@pytest.mark.parametrize("mode", [eager, jit])
def test_recomputation_repeats_no_effect(mode):
    log = []

    @checkpoint
    def function(x):
        debug.callback(lambda x: log.append(float(x)), x)
        return tnp.sin(tnp.sin(x))

    mode(grad(grad(checkpoint(function))))(1.0)
    mode(grad(lambda x: lax.map(function, x).sum()))(np.array([2.0, 3.0]))
    assert log == [1, 2, 3]


def test_numpy_arguments_become_arrays():
    function = checkpoint(lambda x, table, names: table["t"].at[len(names)].set(x).sum(), static_argnums=-1)
    arguments = 5.0, {"t": np.ones(3)}, np.array(["name"])
    assert_close([function(*arguments), grad(function)(*arguments)], [7, 1])


def test_an_effect_whose_result_would_be_recomputed_is_an_error():
    function = checkpoint(lambda x: tnp.sin(x * io_callback(lambda: np.float64(2), typeof(np.ones(())))))
    with raises(TypeError, "io_callback", "repeat its effect"):
        jit(grad(function))(1.0)


@pytest.mark.parametrize(
    ("policy", "kept"),
    [
        (policies.nothing_saveable, 0),
        (policies.dots_saveable, 2),
        (policies.dots_with_no_batch_dims_saveable, 2),
        (policies.save_only_these_names("hidden"), 1),
        (policies.save_any_names_but_these("hidden"), 0),
        (
            policies.save_from_both_policies(
                policies.dots_saveable, policies.save_only_these_names("hidden")
            ),
            3,
        ),
    ],
)
def test_a_policy_picks_what_is_kept(policy, kept):
    def layers(w, x):
        return tnp.sin(checkpoint_name(tnp.sin(x @ w), "hidden") @ w).sum()

    w, x = np.eye(3) + 0.5, np.linspace(0, 1, 15).reshape(5, 3)
    pull_back = tracejit.vjp(tracejit.checkpoint(layers, policy=policy), w, x)[1]
    assert sum(y.shape == x.shape for y in tracejit.tree.leaves(pull_back)) == 1 + kept
    np.testing.assert_allclose(pull_back(1.0)[0], tracejit.grad(layers)(w, x))
    looped = lambda w: tracejit.lax.map(lambda row: layers(w, row), x).sum()
    kept_in_loop = tracejit.jit(tracejit.grad(tracejit.checkpoint(looped, policy=policy)))
    np.testing.assert_allclose(kept_in_loop(w), tracejit.grad(layers)(w, x))


def test_saved_residuals_say_what_is_kept_and_where_it_comes_from(capsys):
    def layer(w, *, x):
        return tnp.sin(checkpoint_name(w @ x, "hidden"))

    def kept(f):
        found = saved_residuals(f, tracejit.ShapeDtypeStruct((2, 3), "float32"), x=np.ones(3, np.float32))
        return [(y.shape, text.split(" at ")[0]) for y, text in found]

    arguments = [((2, 3), "from the argument w"), ((3,), "from the argument x")]
    assert kept(layer) == kept(tracejit.jit(layer)) == [*arguments, ((2,), "output of cos")]
    assert kept(tracejit.checkpoint(layer)) == arguments
    policy = tracejit.checkpoint_policies.save_only_these_names("hidden")
    assert kept(tracejit.checkpoint(layer, policy=policy)) == [*arguments, ((2,), "named 'hidden'")]
    print_saved_residuals(lambda x: tnp.exp(x), np.ones(2, np.float32))
    assert capsys.readouterr().out.startswith(f"float32[2] output of exp at {__file__}:")
