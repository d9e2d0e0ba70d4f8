"""Test a small model with chex: assertions, dataclasses, variants, fakes, trace counts and chexify."""

import io
import unittest

import chex
import jax
import jax.numpy as jnp
import numpy as np
from reporting import report

X = jnp.asarray(np.random.default_rng(0).normal(size=(8, 3)), jnp.float32)
results = {}


@chex.dataclass(frozen=True)
class Params:
    w: chex.Array
    b: chex.Array


def loss(params, x):
    chex.assert_shape(x, (None, 3))
    chex.assert_rank([params.w, params.b], [1, 0])
    chex.assert_type([params.w, x], float)
    return jnp.mean(jnp.tanh(x @ params.w + params.b) ** 2)


def step(params, x):
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, jax.grad(loss)(params, x))


def verdict(check, *args, **kwargs):
    try:
        check(*args, **kwargs)
    except AssertionError as error:
        return "fails" if "[Chex]" in str(error) else str(error)
    return "holds"


params = Params(w=jnp.array([0.5, -1.0, 2.0]), b=jnp.float32(0.25))
stepped = results["dataclass"] = jax.jit(step)(params, X)
half, sizes = jax.tree.map(lambda x: x.astype(jnp.bfloat16), params), chex.Dimensions(B=8, D=3)
nudged = params.replace(w=jnp.nextafter(params.w, 9))
results["assertions"] = [
    verdict(chex.assert_trees_all_close, stepped, step(params, X), rtol=1e-5),
    verdict(chex.assert_trees_all_close, stepped, params),
    verdict(chex.assert_trees_all_close, half, half),
    verdict(chex.assert_trees_all_close_ulp, params, nudged, maxulp=1),
    verdict(chex.assert_trees_all_equal, params, nudged),
    verdict(chex.assert_trees_all_equal, jax.random.key(0), jax.random.key(0)),
    verdict(chex.assert_trees_all_equal_shapes_and_dtypes, params, stepped),
    verdict(chex.assert_trees_all_equal_dtypes, params, half),
    verdict(chex.assert_trees_all_equal_structs, params, dict(params)),
    verdict(chex.assert_tree_all_finite, params),
    verdict(chex.assert_tree_all_finite, params.replace(b=jnp.log(0.0))),
    verdict(chex.assert_tree_is_on_host, params),
    verdict(chex.assert_tree_is_on_host, params, allow_cpu_device=False),
    verdict(chex.assert_tree_is_on_device, params, platform="cpu"),
    verdict(chex.assert_tree_is_on_device, jax.device_get(params), platform="cpu"),
    verdict(chex.assert_devices_available, 1, "cpu"),
    verdict(chex.assert_tpu_available),
    verdict(chex.assert_shape, X, sizes["BD"]),
    verdict(jax.jit(loss), params, X.T),
    verdict(chex.assert_numerical_grads, lambda w: loss(params.replace(w=w), X), (params.w,), order=1),
]


class Variants(chex.TestCase):
    @chex.all_variants
    def test_a_step(self):
        results[f"variant {self.variant.type}"] = self.variant(step)(params, X)

    @chex.variants(with_jit=True, without_jit=True)
    def test_a_static_argument(self):
        power = self.variant(lambda x, n: x**n if n else x, static_argnums=1)
        chex.assert_trees_all_close(power(X, 2), X * X)


suite = unittest.defaultTestLoader.loadTestsFromTestCase(Variants)
outcome = unittest.TextTestRunner(io.StringIO()).run(suite)
assert outcome.wasSuccessful(), outcome.errors + outcome.failures
results["variants"] = [outcome.testsRun, len(outcome.skipped)]


def centered(x):
    return x - jax.lax.pmean(x.mean(), "devices")


results["pmap"] = jax.pmap(centered, "devices")(X[None])
with chex.fake_pmap():
    results["fake_pmap"] = jax.pmap(centered, "devices")(X.reshape(4, 2, 3))
with chex.fake_jit():
    results["fake_jit"] = jax.jit(lambda x: x if x.sum() > 0 else -x)(X)

once = jax.jit(chex.assert_max_traces(loss, n=1))
results["traces"] = [verdict(once, params, x) for x in (X, X + 1, X, X[:4])]


@chex.chexify
@jax.jit
def checked_log(x):
    chex.assert_tree_all_finite(x)
    chex.assert_trees_all_close(x, jnp.abs(x))
    return jnp.log1p(x)


def finished(x):
    y = checked_log(x)
    checked_log.wait_checks()
    return y


results["chexify"] = [finished(X**2), verdict(finished, X), verdict(finished, X**2 / 0)]
report(results)
