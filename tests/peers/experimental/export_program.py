"""`jax.export`. JAX needs flatbuffers to serialize, and without it this goes on with the original."""

import collections
import dataclasses
import importlib.util
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import export
from reporting import report

jax.config.update("jax_num_cpu_devices", 2)
ON_TRACEJIT = jax.__spec__.origin == "tracejit"
CAN_SERIALIZE = ON_TRACEJIT or importlib.util.find_spec("flatbuffers")


def again(exported, order=0):
    return export.deserialize(exported.serialize(vjp_order=order)) if CAN_SERIALIZE else exported


def signature(exported):
    names = ("in_tree", "in_avals", "out_tree", "out_avals", "platforms", "nr_devices", "in_shardings_hlo")
    return [str(getattr(exported, name)) for name in names]


def refusal(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except Exception as error:
        return isinstance(error, ValueError)
    raise AssertionError("it was accepted")


Pair = export.register_namedtuple_serialization(collections.namedtuple("Pair", "x y"), serialized_name="Pair")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Scaled:
    value: jax.Array
    factor: int = dataclasses.field(metadata={"static": True})


export.register_pytree_node_serialization(
    Scaled,
    serialized_name="Scaled",
    serialize_auxdata=lambda static: json.dumps(static).encode(),
    deserialize_auxdata=lambda data: tuple(json.loads(data)),
)
x, weights = np.float32([1, 2]), jnp.array([3.0, 4.0])


def model(pair, n, *, rate):
    scaled = Scaled(pair.x.value * weights * pair.x.factor * rate, n)
    return {"z": collections.OrderedDict(b=scaled, a=None), "count": pair.y + 1}


argument = Pair(Scaled(x, 2), np.int32(3))
exported = export.export(jax.jit(model, static_argnums=1))(argument, 5, rate=0.5)
placed = export.export(jax.jit(model, static_argnums=1, device=jax.devices()[0]))(argument, 5, rate=0.5)
report("signatures", str(exported), signature(exported), signature(exported.vjp()), str(placed.in_tree))
loaded = again(exported, 1)
result = loaded.call(argument, rate=2.0)
report("call", result, str(jax.tree.structure(result)), loaded.in_tree == exported.in_tree, loaded.has_vjp())
loss = lambda pair, rate: loaded.call(pair, rate=rate)["z"]["b"].value.sum()
by_pair, by_rate = jax.jit(jax.grad(loss, (0, 1), allow_int=True))(argument, 2.0)
report("gradient", by_pair.x, str(by_pair.y.dtype), by_rate)
pulled = loaded.vjp().call(x, np.int32(3), 2.0, np.zeros((), jax.dtypes.float0), x)
report("vjp", pulled[0], str(pulled[1].dtype), pulled[2])
report(
    "refusals",
    refusal(loaded.call, argument),
    refusal(loaded.call, argument, rate=2),
    refusal(loaded.call, argument, rate=x),
    refusal(export.export, model),
    refusal(export.register_namedtuple_serialization, Pair, serialized_name="again"),
)

cube = again(export.export(jax.jit(lambda x: 7 * x**3))(jax.ShapeDtypeStruct((), np.float32)), 3).call
report("orders", cube(0.5), jax.grad(jax.grad(cube))(0.5), jax.grad(jax.grad(jax.grad(cube)))(0.5))
nested = again(export.export(jax.jit(lambda x: jnp.sin(cube(x))))(0.5), 1)
report("nested", jax.value_and_grad(nested.call)(0.5))
draw = again(export.export(jax.jit(lambda key: jax.random.split(key)[0]))(jax.random.key(0)))
report("keys", jax.random.key_data(draw.call(jax.random.key(4))))

checks = [export.DisabledSafetyCheck.platform(), export.DisabledSafetyCheck.custom_call("name")]
for_tpu = export.export(jnp.cos, platforms=["tpu"])(x)
anywhere = again(export.export(jax.jit(jnp.cos), platforms=["tpu"], disabled_checks=checks)(x))
report("platforms", export.default_export_platform(), refusal(for_tpu.call, x), anywhere.call(x))
report(
    "checks", list(anywhere.disabled_safety_checks) == checks, [f"{c} {c.is_custom_call()}" for c in checks]
)

scope = export.SymbolicScope(["b >= 2"])
(batch,) = export.symbolic_shape("b", scope=scope)
specs = export.symbolic_args_specs(
    (x, {"m": np.ones((2, 3)), "n": 1}), ("b", {"m": "b, _", "n": None}), scope=scope
)
report(
    "symbolic", str(specs), specs[0].shape[0] == batch, batch.scope is scope, export.is_symbolic_dim(batch)
)
report("scope", refusal(export.symbolic_shape, "b", constraints=["b >= 3"], scope=scope))

rows, columns = export.symbolic_shape("r, c", constraints=["r >= 2"])
joined = jax.jit(lambda x, y: jnp.concatenate([x, x]).mean(1) * y.sum() / x.shape[0])
any_size = export.export(joined)(
    jax.ShapeDtypeStruct((rows, columns), jnp.float32), jax.ShapeDtypeStruct((2 * columns,), jnp.float32)
)
restored = export.deserialize(any_size.serialize(vjp_order=1))
report("any size", str(any_size.in_avals), str(any_size.out_avals), str(restored.in_avals))
for r, c in (2, 1), (3, 4), (40, 7):
    given = jnp.arange(r * c, dtype=jnp.float32).reshape(r, c), jnp.ones(2 * c)
    report(f"at {r} x {c}", restored.call(*given), jax.grad(lambda *xs: restored.call(*xs).sum())(*given))

if ON_TRACEJIT:
    from tests.probes import raises
    from tracejit.export import load_tree, save_tree

    divided = jax.device_put(x, jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.P("x")))
    save_tree(sys.argv[1], divided)
    for like in (divided, jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=divided.sharding)):
        assert load_tree(sys.argv[1], like).sharding == divided.sharding
    assert jax.vmap(cube)(x).tolist() == [7, 56]
    assert not again(export.export(jax.jit(lambda x: x))(1.0)).call(1.0).weak_type
    with raises(NotImplementedError, "the symbolic size b is an argument"):
        export.export(jax.jit(jnp.ones, static_argnums=0))(batch)
    with raises(NotImplementedError, "makes no StableHLO"):
        loaded.mlir_module()
    assert not hasattr(loaded, "mlir_module_serialized")
