"""What libraries ask of arrays, shardings and devices. A plain JAX program, which passes on JAX too."""

import ctypes
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.experimental import layout, mesh_utils, multihost_utils
from jax.extend.backend import get_backend
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, SingleDeviceSharding
from numpy.testing import assert_array_equal, assert_raises

X = np.arange(6, dtype=np.float32).reshape(2, 3)
WHOLE = (slice(None), slice(None))
(CPU,) = jax.devices()


def check_devices():
    assert (CPU.process_index, CPU.device_kind, CPU.memory_stats()) == (0, "cpu", None)
    assert CPU.client.platform == get_backend().platform == "cpu" and CPU.client.devices() == [CPU]
    assert CPU.default_memory().kind == "device" and jax.process_indices() == [0]
    assert jax.local_devices(0) == [CPU] and jax.device_count() == jax.local_device_count() == 1
    assert str(CPU) == "cpu:0"
    with jax.default_device(CPU):
        assert jnp.ones(1).device == CPU
    assert_raises(RuntimeError, jax.devices, "tpu")
    assert not jax.distributed.is_initialized()


def check_the_shards_of_an_array():
    x = jnp.asarray(X)
    (shard,) = x.addressable_shards
    assert (shard.device, shard.index, shard.replica_id, len(x.global_shards)) == (CPU, WHOLE, 0, 1)
    assert_array_equal([shard.data, x.addressable_data(0), jax.copy_to_host_async(x)], [X] * 3)
    assert x.is_fully_addressable and x.is_fully_replicated and not x.committed
    assert x.block_until_ready().is_ready() and x.on_device_size_in_bytes() == 24
    assert x.format.layout.major_to_minor == (0, 1) and x.format.sharding == x.sharding
    turned = x.T.block_until_ready()
    assert ctypes.string_at(turned.unsafe_buffer_pointer(), 24) == X.T.tobytes()
    jax.jit(lambda y: assert_raises(Exception, getattr, y, "addressable_shards") and None)(x)
    for dtype in ("int16", "uint8", "float32"):
        assert np.asarray(x.astype(dtype).byteswap()).tobytes() == X.astype(dtype).byteswap().tobytes()


def check_shardings():
    mesh = Mesh(mesh_utils.create_device_mesh((1, 1)), ("a", "b"))
    single, named = SingleDeviceSharding(CPU, memory_kind="device"), NamedSharding(mesh, P("a", "b"))
    for sharding in (single, named):
        assert sharding.device_set == sharding.addressable_devices == {CPU} and sharding.num_devices == 1
        assert sharding.devices_indices_map((2, 3)) == {CPU: WHOLE} and sharding.shard_shape((2, 3)) == (2, 3)
        assert sharding.is_fully_addressable and sharding.is_equivalent_to(single, 2)
        assert sharding.with_memory_kind("device") == sharding and sharding.memory_kind == "device"
        made = [
            jax.make_array_from_callback(X.shape, sharding, lambda index: X[index]),
            jax.make_array_from_single_device_arrays(X.shape, sharding, [jax.device_put(X, CPU)]),
            jax.make_array_from_process_local_data(sharding, X),
            jax.device_put(X, layout.Format(None, sharding)),
            lax.with_sharding_constraint(jnp.asarray(X), sharding),
        ]
        assert_array_equal(made, [X] * 5)
        assert_raises(ValueError, jax.make_array_from_single_device_arrays, (4, 3), sharding, [made[0]])
    assert named.update(spec=P("b")).spec == P("b") and mesh.devices[0, 0] == CPU
    assert P("a") + P(None, "b") == P("a", None, "b") and P(P.UNCONSTRAINED)[0] is P.UNCONSTRAINED
    assert list(P("logical", "logical")) == ["logical"] * 2
    assert_raises(Exception, NamedSharding, mesh, P("a", "a"))
    assert NamedSharding(AbstractMesh((2, 4), ("a", "b")), P("b")).shard_shape((8, 3)) == (2, 3)


def check_the_current_mesh():
    mesh, types = jax.make_mesh((1,), ("a",)), lambda: jax.sharding.get_abstract_mesh().axis_types
    assert jax.sharding.get_abstract_mesh().empty and jax.sharding.get_mesh().empty
    with jax.set_mesh(mesh):
        assert jax.sharding.get_mesh() == mesh and types() == (AxisType.Explicit,)
        seen = []
        double = jax.sharding.auto_axes(lambda x: seen.append(types()) or 2 * x, out_sharding=P("a"))
        assert_array_equal(double(jax.sharding.reshard(X, P("a"))), 2 * X)
        assert seen == [(AxisType.Auto,)]
        assert_array_equal(jnp.matmul(X, X.T, out_sharding=P("a")), X @ X.T)
    assert jax.sharding.get_abstract_mesh().empty
    with Mesh(jax.devices(), "a"):
        loose = jax.jit(lambda x: lax.with_sharding_constraint(x, P(P.UNCONSTRAINED, "a")))
        assert_array_equal(loose(X), X)


def check_abstract_arrays():
    sharding = SingleDeviceSharding(CPU)
    plain, placed = (jax.ShapeDtypeStruct((2, 3), "float32", sharding=x) for x in (None, sharding))
    assert plain.sharding is None and placed.sharding == placed.format.sharding == sharding
    assert (
        plain != placed == plain.update(sharding=sharding) and placed.update(shape=(1,)).sharding == sharding
    )
    assert jax.eval_shape(jnp.sin, plain) == plain
    assert_raises((TypeError, ValueError), jax.ShapeDtypeStruct, (), "int32", sharding="cpu")
    abstract = jax.typeof(X).sharding
    assert tuple(abstract.spec) == (None, None) and abstract.mesh.empty and abstract.is_fully_replicated
    assert (
        jax.core.ShapedArray((3,), jnp.float32, sharding=abstract.update(spec=P(None))).sharding.spec[0]
        is None
    )
    assert jax.core.ShapedArray(X.shape, X.dtype, sharding=abstract) == jax.typeof(X)
    assert jax.random.normal(jax.random.key(0), (2, 3), out_sharding=abstract).shape == (2, 3)


def check_device_put():
    tree = jax.device_put({"a": X, "b": [1.0, X]}, {"a": CPU, "b": None}, donate=False)
    assert tree["b"][0].weak_type and tree["a"].devices() == {CPU}
    assert_raises(ValueError, jax.device_put, [X, X], [CPU])
    jax.jit(lambda x: x + 1, donate_argnums=0)(jax.device_put(tree["a"], may_alias=False))
    assert_array_equal(tree["a"], X)


def check_the_options_and_stages_of_jit():
    named = NamedSharding(Mesh(jax.devices(), "a"), P("a"))
    for inputs, outputs in [
        ((None,), {"y": None}),
        (named, named),
        ([SingleDeviceSharding(CPU)], {"y": named}),
    ]:
        f = jax.jit(lambda n, x: {"y": x * n}, static_argnums=0, in_shardings=inputs, out_shardings=outputs)
        traced = f.trace(2, X)
        assert isinstance(f, jax.stages.Wrapped) and isinstance(traced, jax.stages.Traced)
        assert traced.out_info["y"].shape == f.eval_shape(2, X)["y"].shape == traced.args_info[0][0].shape
        assert [x.shape for x in traced.jaxpr.out_avals] == [X.shape]
        compiled = traced.lower().compile(compiler_options=None)
        assert_array_equal([f(2, X)["y"], compiled(X)["y"]], [2 * X] * 2)
    assert_raises(ValueError, jax.jit(lambda x: x, in_shardings=(named, named)), X)
    assert jax.jit(jnp.add, donate_argnums=1).lower(X, X).donate_argnums == (1,)


def check_pmap():
    @functools.partial(jax.pmap, axis_name="i", in_axes=(1, None, None), static_broadcasted_argnums=2)
    def step(x, w, name):
        return {name: lax.psum(x * w, "i"), "index": lax.axis_index("i")}

    result = step(X[:, None], 2.0, "sum")
    assert_array_equal(result["sum"], 2 * X[None])
    assert result["index"].tolist() == [0] and result["index"].dtype == jnp.int32
    assert jax.pmap(lambda x: (x, x), out_axes=(None, 2))(X[None])[1].shape == (2, 3, 1)
    assert_array_equal(jax.grad(lambda x: jax.pmap(jnp.square)(x).sum())(X[None]), 2 * X[None])
    assert_array_equal(jax.pmap(jnp.square).lower(X[None]).compile()(X[None]), X[None] ** 2)
    assert_raises(ValueError, jax.pmap(jnp.square), X)


def check_collectives_over_a_batch():
    over = lambda f: jax.vmap(f, axis_name="i")(np.arange(9).reshape(3, 3))
    assert over(lambda x: lax.pshuffle(x, "i", [2, 0, 1]))[:, 0].tolist() == [6, 0, 3]
    assert over(lambda x: lax.pswapaxes(x, "i", 0))[0].tolist() == [0, 3, 6]


def check_one_process():
    assert_array_equal(multihost_utils.process_allgather(X), X[None], strict=True)
    assert_array_equal(multihost_utils.process_allgather(X, tiled=True), X, strict=True)
    assert_array_equal(multihost_utils.broadcast_one_to_all({"x": X})["x"], X, strict=True)
    multihost_utils.sync_global_devices("end")


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("passed on", jax.Array.__module__.partition(".")[0])
