"""What JAX's transforms take, give and refuse at their edges. It passes on JAX too."""

import functools
import types

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import custom_vjp_primal_tree_values
from jax.flatten_util import ravel_pytree
from pytest import raises

NOTHING, X = np.zeros(3, jax.float0), jnp.arange(3.0)


def kinds(tree):
    return [("float0" if x.dtype == jax.float0 else str(x.dtype), x.shape) for x in jax.tree.leaves(tree)]


# float0 keeps its dtype through every transform, and is never taken for bool.
tagged = jax.jit(lambda t: {"same": t, "tag": 1.0 + (t.dtype == jax.float0)})
for _ in range(3):
    for given, tag in (NOTHING, 2), (np.zeros(3, bool), 1), (jnp.zeros(3, bool), 1):
        result = tagged(given)
        assert (result["same"].dtype, result["same"].shape, result["tag"]) == (given.dtype, (3,), tag)
step = jax.jit(jax.grad(lambda x, i: x[i], argnums=(0, 1), allow_int=True))
for _ in range(3):
    assert kinds(step(X, 1)) == [("float32", (3,)), ("float0", ())] and step(X, 1)[0].tolist() == [0, 1, 0]


def through_control_flow(t):
    carry, stacked = lax.scan(lambda c, row: (c, (c, row)), t, t)
    looped = lax.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1]), (0, t))[1]
    chosen = lax.cond(X[1] > 0, lambda t: t, jnp.zeros_like, t)
    mapped = jax.vmap(lambda row, x: row)(t, X), lax.map(lambda row: row, t, batch_size=2)
    return carry, stacked, looped, chosen, mapped, jax.checkpoint(lambda t: t)(t)


expected = [("float0", shape) for shape in [(3,), (3, 3), *[(3,)] * 6]]
assert kinds(jax.jit(through_control_flow)(NOTHING)) == expected
assert kinds(jax.eval_shape(through_control_flow, jax.ShapeDtypeStruct((3,), jax.float0))) == expected
assert kinds([jnp.zeros(shape=2, dtype=jax.float0), jnp.zeros_like(NOTHING, int)]) == [
    ("float0", (2,)),
    ("int32", (3,)),
]
blocks = jax.jacrev(lambda x, n: x * n, argnums=(0, 1), allow_int=True)(X, jnp.array([2]))
assert kinds(blocks) == [("float32", (3, 3)), ("int32", (3, 1))] and blocks[0][1, 1] == 2
assert kinds(jax.jacfwd(jnp.argmax)(X)) == [("int32", (3,))]

# Only a shape and a dtype are needed to describe an argument.
described = types.SimpleNamespace(shape=(3,), dtype=np.dtype("float32"))
assert kinds(jax.eval_shape(jnp.outer, described, X)) == [("float32", (3, 3))]
assert jax.linear_transpose(lambda x: 2 * x, described)(X)[0].tolist() == [0, 2, 4]
assert len(jax.ShapeDtypeStruct((4, 1), "int8")) == 4
assert jax.jit(jnp.sin).lower(X).in_tree == jax.tree.structure(((0,), {}))
images, kernel, layouts = (2, 9, 8, 6), (3, 2, 6, 5), ("NHWC", "HWIO", "NHWC")
assert lax.conv_general_shape_tuple(images, kernel, (2, 1), "VALID", layouts) == (2, 4, 7, 5)
assert lax.conv_transpose_shape_tuple(images, kernel, (2, 1), "VALID", layouts) == (2, 19, 9, 5)
assert lax.conv_shape_tuple((4, 6, 9), (2, 3, 2), (2,), [(1, 0)], 2) == (2, 2, 5)
assert lax.reduce_window_shape_tuple((9,), (2,), (3,), [(0, 1)], (2,), (2,)) == (6,)
assert lax.conv_general_permutations(layouts) == ((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))

# A jaxpr's text.
assert str(jax.make_jaxpr(jnp.cos)(X)) == "{ lambda ; a:f32[3]. let b:f32[3] = cos a in (b,) }"
assert str(jax.make_jaxpr(lambda x: (lax.rev(x * 2, [0]), X))(X)).splitlines() == [
    "{ lambda a:f32[3]; b:f32[3]. let",
    "    c:f32[3] = mul b 2.0:f32[]",
    "    d:f32[3] = rev[dimensions=(0,)] c",
    "  in (d, a) }",
]

# Numbers.
assert jax.checkpoint(lambda x, n: x.sum() + n.astype(float))(1.5, 2) == 3.5
assert lax.convert_element_type(2**80, jnp.float32) == np.float32(2.0**80)
summed = lambda start, stop: lax.fori_loop(start, stop, lambda i, total: total + i, 0.0)
assert (summed(0.5, 2.75), jax.jit(summed)(0.5, 2.75)) == (1, 4.5)
for precision in "bfloat16", "F32_F32_F32":
    with jax.default_matmul_precision(precision):
        assert X @ X == 5
assert lax.shape_as_value((4, 1)).tolist() == [4, 1]


# Stacked decorators share their methods.
@jax.custom_vjp
@jax.custom_batching.custom_vmap
def doubled(x):
    return 2 * x


doubled.def_vmap(lambda size, mapped, x: (3 * x, True))
forward = lambda x: (2 * custom_vjp_primal_tree_values(x), None)
doubled.defvjp(forward, lambda _, g: (5 * g,), symbolic_zeros=True)
assert (jax.vmap(doubled)(X).tolist(), jax.grad(doubled)(1.0)) == ([0, 3, 6], 5)

pair = jax.custom_vjp(lambda x, y: (x, y))
pair.defvjp(lambda x, y: ((x.value, y.value), None), lambda _, g: (g[0], g[0]), symbolic_zeros=True)
with raises((TypeError, ValueError)):  # the zero has the shape of the other argument
    jax.grad(lambda x, y: pair(x, y)[1].sum())(X, X[:2])

# Equal things are equal as static data.
assert len({ravel_pytree({"w": x, "n": 1})[1] for x in (X, X + 1)}) == 1
inner = functools.partial(max, 1)
assert jax.tree_util.Partial(inner, 2).func == inner

assert repr(jax.random.key(7)) == "Array((), dtype=key<fry>) overlaying:\n[0 7]"
assert repr(jax.eval_shape(jax.random.key, 7)) == "ShapeDtypeStruct(shape=(), dtype=key<fry>)"

# The checks that JAX makes on request.
kept = types.SimpleNamespace(values=[])
leaking = lambda x: kept.values.append(x + 1) or x
with jax.checking_leaks():
    for transform in jax.jit, jax.vmap, lambda f: functools.partial(lax.map, f):
        with raises(Exception, match="Leaked trace"):
            transform(leaking)(X)
        kept.values.clear()
    jax.eval_shape(jax.jacfwd(lambda x: (jax.nn.relu(lax.map(jnp.sin, x)), x), has_aux=True), X)
negated = jax.jit(lambda x: -x)
negated(X), negated(X)
with jax.no_tracing():
    negated(X)
    with raises(RuntimeError, match="no_tracing"):
        negated(np.ones(2))

gone = X + 1
gone.delete()
for error, mistake in [
    (RuntimeError, lambda: jax.device_put(gone, jax.devices()[0])),
    (ValueError, lambda: jax.device_put(X, may_alias=True, donate=True)),
    (TypeError, lambda: jax.jit(staticmethod(abs))),
    (TypeError, lambda: jax.jit(lambda: (yield))),
    (ValueError, lambda: jax.jit(lambda *args, **kwargs: 0, static_argnames="args")),
    (TypeError, lambda: jax.vmap(abs, in_axes={"w": 0})),
    (ValueError, lambda: jax.ShapeDtypeStruct((), None)),
    (TypeError, lambda: lax.lt(X, X * 1j)),
    (ValueError, lambda: jax.eval_shape(lambda x: lax.top_k(x, 1), jax.ShapeDtypeStruct((2**32,), "int8"))),
]:
    with raises(error):
        mistake()

print("passed")
