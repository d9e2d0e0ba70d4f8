"""JAX's profiler, pictures, memory figures and offloading, where tracejit's answers are its own."""

import contextlib
import gzip
import importlib
import io
import json
import pathlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.ad_checkpoint import checkpoint_name, saved_residuals
from jax.experimental import colocated_python
from numpy.testing import assert_array_equal

from tests.probes import raises

jax.config.update("jax_num_cpu_devices", 4)

X = np.arange(32, dtype=np.float32).reshape(4, 8)
MESH = jax.make_mesh((2, 2), ("a", "b"))


def check_a_profile_has_every_call():
    folder, step, x = pathlib.Path(sys.argv[1]), jax.jit(jnp.negative), jnp.asarray(X)
    for _ in range(3):  # so that it has a fast path
        step(x)
    with jax.profiler.trace(folder), jax.profiler.StepTraceAnnotation("train", step_num=7):
        with raises(RuntimeError, "already"):
            jax.profiler.start_trace(folder)
        jax.profiler.annotate_function(lambda: step(step(jnp.sin(x))) + 1, name="inner")()
    jnp.cos(x)
    (path,) = folder.glob("plugins/profile/*/*.trace.json.gz")
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    assert [event["name"] for event in events] == ["sin", *["jit(negative)"] * 2, "add", "inner", "train"]
    assert (
        events[-1]["args"] == {"step_num": 7} and events[-1]["dur"] >= sum(x["dur"] for x in events[:4]) > 0
    )
    with raises(RuntimeError, "no profile"):
        jax.profiler.stop_trace()


def check_memory_analysis():
    x = jax.ShapeDtypeStruct.like(np.empty((512, 512), np.float32))
    chain = jax.jit(lambda x: x @ x @ x).lower(x).compile().memory_analysis()
    assert chain.argument_size_in_bytes == chain.output_size_in_bytes == 2**20 <= chain.temp_size_in_bytes
    in_place = jax.jit(jnp.negative, donate_argnums=0).lower(x).compile().memory_analysis()
    assert (
        chain.alias_size_in_bytes == 0
        and in_place.alias_size_in_bytes == in_place.peak_memory_in_bytes == 2**20
    )


def check_offloaded_values_are_kept():
    def kept(policy):
        f = lambda x: jnp.sin(checkpoint_name(jnp.sin(checkpoint_name(x @ x.T, "first")), "second"))
        return [text.split(" at ")[0] for _, text in saved_residuals(jax.checkpoint(f, policy=policy), X)][1:]

    policies, memories = jax.checkpoint_policies, {"offload_src": "device", "offload_dst": "pinned_host"}
    names = {"names_which_can_be_saved": ["first"], "names_which_can_be_offloaded": ["second"]}
    assert kept(policies.save_and_offload_only_these_names(**names, **memories)) == [
        "named 'first'",
        "named 'second'",
    ]
    dots = policies.offload_dot_with_no_batch_dims(**memories)
    assert kept(dots) == ["output of dot_general"]
    with jax.default_device(jax.devices("gpu-sim")[0]), raises(ValueError, "memory kinds", "pinned_host"):
        kept(dots)


def check_pictures():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        jax.debug.visualize_array_sharding(jax.device_put(X, jax.NamedSharding(MESH, P(None, "b"))))
    assert text.getvalue().splitlines() == [
        "+---------+---------+",
        "| CPU 0,2 | CPU 1,3 |",
        "+---------+---------+",
    ]
    with raises(ValueError, "one or two axes"):
        jax.debug.visualize_array_sharding(jnp.ones(()))


def check_in_specs_are_never_guessed():
    total = jax.shard_map(lambda x: lax.psum(x.sum(), ("a", "b")), out_specs=P())
    with jax.set_mesh(MESH):
        x, copies = jax.device_put(X, P("a", "b")), jax.device_put(X, P())
        held = [x]
        captured = jax.jit(lambda: total(held[0]))
        assert captured() == captured() == captured() == X.sum()
        held[0] = copies
        assert captured() == 4 * X.sum()
        in_a_loop = lambda: lax.map(lambda y: total(jnp.zeros_like(y) + copies), x[None])
        for call in (lambda: total(X), lambda: total(x.ravel()), lambda: total(copies + X), in_a_loop):
            with raises(TypeError, "give in_specs"):
                call()


def check_colocated_python():
    assert colocated_python.colocated_cpu_devices(MESH) == MESH
    with raises(NotImplementedError, "sends no Python"):  # libraries import its inner modules
        importlib.import_module("jax.experimental.colocated_python.func").make_callable()
    halved = colocated_python.colocated_python(lambda x: x[:2])
    assert_array_equal(halved.specialize(in_specs=((X,), {}), devices=jax.devices())(X), X[:2])
    with raises(ValueError, "float32[4,8]", "the result"):
        halved.specialize(out_specs_fn=lambda x: x)(X)


def check_private_names():
    from jax._src import api, util
    from jax._src.lax import lax as private

    assert api.grad is jax.grad and private.add is lax.add
    assert util.unzip2(util.safe_map(divmod, [7, 9], [2, 4])) == ((3, 2), (1, 1))
    with raises(ValueError, "one length"):
        util.safe_zip([1], [])


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("passed")
