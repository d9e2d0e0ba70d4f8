"""What libraries of layers ask of `jax`. It passes on JAX itself too, but for the part at its end."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax

from tests.probes import assert_close, raises

x = jnp.arange(4.0).reshape(2, 2)


class Parameter:
    def __jax_array__(self):
        return x


assert_close(jnp.einsum("ij,jk", x, Parameter()), x @ x)
assert lax.dtype(x.dtype) == np.float32 and lax.dtype(jnp.int8) == np.int8
assert jnp.allclose(jax.random.key(0), jax.random.key(0))
assert not jnp.allclose(jax.random.key(0), jax.random.key(1))
assert jax.nn.one_hot(np.array([1.0, 0.5, np.nan]), 2).tolist() == [[0, 1], [0, 0], [0, 0]]
assert jnp.repeat(x, np.array([[0, 1], [2, 0]])).tolist() == [1, 2, 2]
z = np.array([1j, 1 + 2j], np.complex64)
assert_close(jax.nn.softmax(z + 200), np.exp(z) / np.exp(z).sum(), 1e-5)


# Given both numbers and names, `jit` does not ask the signature, which here is another function's.
@functools.partial(jax.jit, static_argnums=0, static_argnames="mode")
@functools.wraps(lambda a, mode: None)
def shifted(label, a, mode):
    return a + len(label) + len(mode)


assert_close(shifted("a", x, mode="bc"), x + 3)

# A backward rule may give one array for a whole container.
doubled = jax.custom_vjp(lambda boxes: 2 * boxes["w"]["value"])
doubled.defvjp(lambda boxes: (doubled(boxes), None), lambda _, cotangent: ({"w": 3 * cotangent},))
assert jax.grad(doubled)({"w": {"value": 1.0}}) == {"w": {"value": 3.0}}

product = jax.jit(jnp.matmul).lower(np.ones((64, 32), np.float32), np.ones((32, 48), np.float32))
assert product.cost_analysis()["flops"] == product.compile().cost_analysis()["flops"] == 2 * 64 * 32 * 48

# Symbolic sizes.
batch, length = export.symbolic_shape("b, n", constraints=["b >= 2"])
tokens = jax.ShapeDtypeStruct((batch, length, 3), jnp.float32)


def shape_of(function, given=tokens):
    return jax.eval_shape(function, given).shape


assert export.is_symbolic_dim(batch) and not export.is_symbolic_dim(3)
assert shape_of(lambda a: a.sum(1) @ jnp.ones((3, 5))) == (batch, 5)
assert shape_of(lambda a: jnp.concatenate([a, a, a[:1]]).T) == (3, length, 2 * batch + 1)
assert shape_of(lambda a: jnp.zeros(a.shape[0] + a.shape[1] - 1)) == (batch + length - 1,)
for function in [lambda a: a[:512], lambda a: a[:8], lambda a: a[::2], lambda a: a.reshape(-1, 3)]:
    size = shape_of(function)[0]
    assert export.is_symbolic_dim(size) and size != batch
halved = jax.eval_shape(lambda a: a[::2], tokens)
assert shape_of(lambda a: a.sum((1, 2)), halved) == halved.shape[:1]
even = jax.ShapeDtypeStruct(export.symbolic_shape("2*m, ...", like=(None, 4)), jnp.int32)
assert str(shape_of(lambda a: a.reshape(-1, 2, 4), even)) == "(m, 2, 4)"
with raises(Exception):
    shape_of(lambda a: a.reshape(2, -1, 3), jax.ShapeDtypeStruct((batch, 3), jnp.float32))

if jax.__spec__.origin == "tracejit":
    with raises(jax.core.InconclusiveDimensionOperation, "depend on the symbolic sizes b, n"):
        shape_of(lambda a: a if len(a) > 1000 else a[0])
    with raises(TypeError, "The size b is symbolic", "only eval_shape and export"):
        jax.jit(jnp.sin).lower(tokens)
    with raises(NotImplementedError, "constraints like"):
        export.symbolic_shape("a, b", constraints=["a >= b"])
    with raises(ValueError, "`like` lacks"):
        export.symbolic_shape("a, _")
    steps = jax.jit(lambda a: lax.scan(lambda c, _: (c @ a, None), a, length=10)[0])
    assert steps.lower(np.ones((32, 32), np.float32)).cost_analysis()["flops"] == 10 * 2 * 32**3
    assert jax.jit(jnp.linalg.eigvalsh).lower(np.eye(64)).cost_analysis()["flops"] == -1
print("passed")
