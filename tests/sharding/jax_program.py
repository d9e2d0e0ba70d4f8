"""Derivatives inside `jax.shard_map`. A plain JAX program, for two ranks or for two of JAX's devices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, grad, lax
from numpy.testing import assert_allclose

X = jnp.arange(4.0)  # 0 and 1 on one rank, and 2 and 3 on the other
MESH = jax.sharding.Mesh(jax.devices(), "x")


def mapped(f, out=()):
    return jax.jit(jax.shard_map(f, mesh=MESH, in_specs=(P(), P("x")), out_specs=P(*out)))


def local(w, x):
    return (w * x).sum()


def both_ways(loss, expected):
    """The gradient of the sum of the ranks' losses, from outside, and from inside with and without `psum`."""
    total = lambda w, x: lax.psum(loss(w, x), "x")
    for gradient in (grad(mapped(total)), mapped(grad(total)), mapped(grad(loss))):
        assert_allclose(gradient(1.0, X), expected, rtol=1e-6)


def with_rule(function, backward):
    made = jax.custom_vjp(function)
    made.defvjp(lambda *args: (function(*args), args), backward)
    return made


clipped = with_rule(lambda w: w, lambda saved, c: (jnp.minimum(c, 2.0),))


def check_the_gradient_of_a_replicated_value_is_summed():
    assert mapped(lambda w, x: lax.pmean(grad(local)(w, x), "x"))(1.0, X) == 6
    both_ways(lambda w, x: jnp.sin(w * x).sum(), (X * np.cos(X)).sum())
    assert mapped(jax.hessian(lambda w, x: local(w**3, x)))(1.0, X) == 36
    assert mapped(grad(grad(lambda w, x: local(w**3, x))))(1.0, X) == 36
    assert grad(mapped(grad(lambda w, x: local(w**3, x))))(1.0, X) == 36
    assert mapped(lambda w, x: grad(jnp.square)(w))(3.0, X) == 6
    assert_allclose(mapped(grad(local, 1), ["x"])(2.0, X), [2] * 4)


def check_a_jitted_gradient_is_summed_only_inside():
    gradient, w = jax.jit(grad(local)), jnp.float32(1)
    assert [gradient(w, X[:2]), mapped(gradient)(w, X), gradient(w, X[2:])] == [1, 6, 5]


def check_a_varying_copy_has_its_own_gradient():
    own = lambda w, x: grad(local)(lax.pcast(w, "x", to="varying"), x)[None]
    assert_allclose(mapped(own, ["x"])(1.0, X), [1, 5])
    gathered = lambda w, x: grad(lambda whole: local(whole[0], x))(lax.all_gather(x[0], "x"))
    assert_allclose(mapped(gathered, ["x"])(1.0, X), [1, 0, 5, 0])


def check_a_backward_rule_sees_the_whole_cotangent():
    both_ways(lambda w, x: local(clipped(w), x), 2)
    both_ways(lambda w, x: lax.scan(lambda v, y: (v, clipped(v) * y), w, x)[1].sum(), 4)
    both_ways(lambda w, x: local(jax.vmap(clipped)(w * jnp.array([1.0, 1.0])), x), 4)
    both_ways(lambda w, x: clipped(w * x).sum() * 3, 12)
    assert mapped(lambda w, x: grad(lambda w: 1.5 * clipped(w))(w))(1.0, X) == 1.5


def check_a_backward_rule_returns_the_whole_cotangent():
    both_ways(
        with_rule(local, lambda saved, c: (lax.psum(c * saved[1].sum(), "x"), c * saved[0] + 0 * saved[1])), 6
    )
    both_ways(with_rule(local, lambda saved, c: jax.vjp(local, *saved)[1](c)), 6)
    shared = lambda w, x: lax.psum(local(w, x), "x")
    ruled = with_rule(shared, lambda saved, c: jax.vjp(shared, *saved)[1](c))
    assert grad(mapped(ruled))(1.0, X) == mapped(grad(ruled))(1.0, X) == 6


def check_a_derivative_inside_a_forward_rule():
    ruled = jax.custom_jvp(lambda w: w**3)
    ruled.defjvp(lambda w, t: (w[0] ** 3, grad(lambda v: v**3)(w[0]) * t[0]))
    both_ways(lambda w, x: local(ruled(w), x), 18)


def check_control_flow():
    both_ways(lambda w, x: jax.checkpoint(lambda w: local(clipped(w), x))(w), 2)
    both_ways(lambda w, x: lax.cond(w > 0, lambda: local(clipped(w), x), lambda: x.sum()), 2)
    own = lambda w: lax.pcast(w, "x", to="varying")
    both_ways(
        lambda w, x: lax.cond(x[0] > 0, lambda v: local(clipped(v), x), lambda v: local(v, x), own(w)), 3
    )


def check_linear_solves():
    def solved(matrix, b):
        solve = lambda matrix: lambda _, y: jnp.linalg.solve(matrix, y)
        return lax.custom_linear_solve(lambda y: matrix @ y, b, solve(matrix), solve(matrix.T))

    skew = jnp.array([[2.0, 1.0], [0.0, 1.0]])
    both_ways(lambda w, x: local(solved(skew, w * jnp.array([3.0, 1.0])), x), 6)
    both_ways(lambda w, x: solved(skew * (x[0] + 1), w * x).sum(), 0.5 + 2.5 / 3)


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    print("passed on " + jax.Array.__module__.partition(".")[0])  # one write, which ranks cannot interleave
