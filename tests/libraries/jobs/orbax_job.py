"""Save a training state with each of Orbax's checkpointers, restore it, and go on training.

With the arguments `save FOLDER` or `restore FOLDER` it does one half, and another engine can do the other.
"""

import pathlib
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
from reporting import report

X = np.random.default_rng(0).normal(size=(16, 4))
optimizer = optax.adam(0.05)


def initial():
    key, own = jax.random.split(jax.random.key(0))
    params = {"w": jax.random.normal(own, (4, 3)), "b": jnp.zeros(3)}
    others = {
        "half": jnp.arange(6, dtype=jnp.bfloat16).reshape(2, 3).T / 4,
        "mask": jnp.arange(5) > 2,
        "phase": jnp.exp(1j * jnp.arange(2.0)),
        "raw key": jax.random.PRNGKey(3),
        "keys": jax.random.split(key, 3),
    }
    return {"params": params, "moments": optimizer.init(params), "key": key, "step": jnp.int32(0), **others}


@jax.jit(donate_argnums=0)
def train(state):
    key, own = jax.random.split(state["key"])
    loss = lambda params: jnp.mean((X @ params["w"] + params["b"] - jax.random.normal(own, (16, 3))) ** 2)
    updates, moments = optimizer.update(jax.grad(loss)(state["params"]), state["moments"])
    params = optax.apply_updates(state["params"], updates)
    return {**state, "params": params, "moments": moments, "key": key, "step": state["step"] + 1}


def save(folder):
    state = train(initial())
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "standard", state)
    ocp.PyTreeCheckpointer().save(folder / "pytree", {**state["params"], "host": np.arange(3), "epoch": 7})
    with ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        checkpointer.save(folder / "async", jax.device_put(state["params"], on_mesh(jax.P("data"))))
        state = train(state)  # which takes the arrays that are being written
    options = ocp.CheckpointManagerOptions(max_to_keep=2, save_interval_steps=2)
    with ocp.CheckpointManager(folder / "manager", options=options) as manager:
        for step in range(6):
            items = {
                "state": ocp.args.StandardSave(state),
                "notes": ocp.args.JsonSave({"step": step}),
                "key": ocp.args.JaxRandomKeySave(state["key"]),
            }
            manager.save(step, args=ocp.args.Composite(**items))
            state = train(state)
    return {"trained": state}


def on_mesh(spec):
    return jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ("data",)), spec)


def restore(folder):
    abstract, standard, pytree = jax.eval_shape(initial), ocp.StandardCheckpointer(), ocp.PyTreeCheckpointer()
    placed = jax.tree.map(ocp.utils.to_shape_dtype_struct, initial())
    narrow = ocp.ArrayRestoreArgs(sharding=on_mesh(jax.P()), dtype=jnp.float16)
    results = {
        "abstract": standard.restore(folder / "standard", abstract),
        "placed": train(standard.restore(folder / "standard", placed)),
        "like a state": standard.restore(folder / "standard", initial()),
        "shapes": {
            name: str(x.shape) for name, x in pytree.metadata(folder / "async").item_metadata.tree.items()
        },
        "on a mesh": pytree.restore(folder / "async"),
        "cast": pytree.restore(folder / "async", restore_args={"w": narrow, "b": narrow}),
    }
    host = ocp.RestoreArgs(restore_type=np.ndarray)
    own = ocp.ArrayRestoreArgs(sharding=jnp.ones(1).sharding)
    args = {"w": own, "b": host, "host": host, "epoch": ocp.RestoreArgs(restore_type=int)}
    results["pytree"] = pytree.restore(folder / "pytree", restore_args=args)
    results["as saved"] = pytree.restore(folder / "pytree")
    with ocp.CheckpointManager(folder / "manager") as manager:
        items = {
            "state": ocp.args.StandardRestore(placed),
            "notes": ocp.args.JsonRestore(),
            "key": ocp.args.JaxRandomKeyRestore(),
        }
        latest = manager.restore(manager.latest_step(), args=ocp.args.Composite(**items))
        results["manager"] = [manager.all_steps(), latest.notes, latest.key, train(train(latest.state))]
    assert all(
        isinstance(x, jax.Array) for x in jax.tree.leaves([results["abstract"], results["as saved"]["w"]])
    )
    return results


if sys.argv[1:]:
    report({"save": save, "restore": restore}[sys.argv[1]](pathlib.Path(sys.argv[2])))
else:
    with tempfile.TemporaryDirectory() as temporary:
        report(save(pathlib.Path(temporary)) | restore(pathlib.Path(temporary)))
