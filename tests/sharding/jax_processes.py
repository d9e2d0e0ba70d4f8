"""JAX's interface for several processes, on two ranks."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, lax
from jax.experimental import multihost_utils
from numpy.testing import assert_array_equal

jax.distributed.initialize(num_processes=2)
RANK, X = jax.process_index(), np.arange(8, dtype=np.float32).reshape(4, 2)
ROWS = slice(2 * RANK, 2 * RANK + 2)
MESH = jax.make_mesh((jax.device_count(),), ("x",))
BY_ROWS = jax.NamedSharding(MESH, P("x"))


def check_devices():
    assert [device.process_index for device in jax.devices()] == jax.process_indices() == [0, 1]
    assert jax.local_devices() == MESH.local_devices == [jax.devices()[RANK]]
    backward = jax.NamedSharding(jax.sharding.Mesh(jax.devices()[::-1], "x"), P("x"))
    assert backward.devices_indices_map((4,))[jax.devices()[0]] == (slice(2, 4),)
    assert not backward.is_equivalent_to(BY_ROWS, 1) and not BY_ROWS.is_fully_addressable
    with pytest.raises(RuntimeError, match="of 2, not None of 3"):
        jax.distributed.initialize(num_processes=3)


def check_arrays_from_parts():
    for x in (
        jax.make_array_from_process_local_data(BY_ROWS, X[ROWS]),
        jax.make_array_from_process_local_data(BY_ROWS, X, X.shape),
        jax.make_array_from_single_device_arrays(X.shape, BY_ROWS, [jnp.asarray(X[ROWS])]),
        multihost_utils.host_local_array_to_global_array(X[ROWS], MESH, P("x")),
        jax.device_put([X], [BY_ROWS])[0],
        jax.jit(jnp.abs, in_shardings=BY_ROWS)(X),
        jax.jit(jnp.abs, out_shardings=BY_ROWS).lower(X).compile()(X),
    ):
        (shard,) = x.addressable_shards
        assert shard.index == (ROWS, slice(None)) and x.sharding == BY_ROWS and x.committed
        assert [other.data is None for other in x.global_shards] == [RANK == 1, RANK == 0]
        assert not x.is_fully_addressable and not x.is_fully_replicated
        assert_array_equal(shard.data, X[ROWS])
        assert_array_equal(multihost_utils.process_allgather(x), X)
    assert jax.jit(jnp.abs, out_shardings=jax.NamedSharding(MESH, P()))(x).is_fully_replicated


def check_pmap():
    def step(w, x):
        gradient = jax.grad(lambda w: (w * x).sum())(w)
        return lax.pmean(gradient, "i"), lax.pbroadcast(x, "i", 1), x + lax.axis_index("i")

    mean, last, own = jax.pmap(step, "i", in_axes=(None, 0))(1.0, X[None, ROWS])
    assert mean.tolist() == [14]
    assert_array_equal(jax.device_put_replicated({"x": X}, jax.local_devices())["x"], X[None], strict=True)
    assert_array_equal([last, own], [X[None, 2:], X[None, ROWS] + RANK])
    with pytest.raises(ValueError, match="on several ranks it cannot be transformed"):
        jax.jit(jax.pmap(jnp.sin))(X[:1])


def check_exchanges():
    assert_array_equal(multihost_utils.process_allgather(X[ROWS], tiled=True), X)
    assert multihost_utils.process_allgather(RANK).tolist() == [0, 1]
    assert multihost_utils.broadcast_one_to_all({"seed": 7 + RANK}) == {"seed": 7}
    assert multihost_utils.broadcast_one_to_all(7 + RANK, is_source=RANK == 1) == 8
    multihost_utils.sync_global_devices("here")
    with pytest.raises(AssertionError, match="not every rank is at"):
        multihost_utils.sync_global_devices(f"rank {RANK}")


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
print("passed on " + jax.Array.__module__.partition(".")[0])  # one write, which ranks cannot interleave
