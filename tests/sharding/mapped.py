"""`shard_map`. Each collective has the values and derivatives that it has over `vmap`, tested on its own."""

import functools

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.sharding.ranks import assert_close, kinds, normal
from tracejit import custom_vjp, grad, hessian, jacrev, jit, jvp, lax, linear_transpose, shard_map, vjp, vmap
from tracejit.sharding import PartitionSpec as P
from tracejit.sharding import relayout


def ring(name, shift=1):
    count = lax.axis_size(name)
    return [(n, (n + shift) % count) for n in range(count)]


def in_groups(x):
    count = lax.axis_size(("x", "y"))
    options = {"axis_index_groups": np.arange(count)[::-1].reshape(-1, 1 + (count % 4 == 0)).T}
    return lax.psum(x, ("x", "y"), **options) * lax.all_gather(x, ("x", "y"), **options)[0]


BODIES = {
    "groups": in_groups,
    "sums": lambda x: lax.psum(x, "x") * lax.pmean(x, ("y", "x")) + lax.axis_index(("x", "y")),
    "extremes": lambda x: lax.pmax(x, "x") * lax.pmin(x, ("x", "y")),
    "gather": lambda x: (
        lax.all_gather(x, "x", axis=1).prod(1) + lax.all_gather(x, ("y", "x"), tiled=True)[-3:]
    ),
    "scatter": lambda x: lax.psum_scatter(x, ("x", "y"), scatter_dimension=1, tiled=True),
    "swap": lambda x: lax.all_to_all(x * lax.axis_index("x"), "x", 1, 0, tiled=True),
    "permute": lambda x: (
        lax.ppermute(x, "x", ring("x")) * lax.ppermute(x, "y", [(0, lax.axis_size("y") - 1)])
    ),
    "loop": lambda x: lax.fori_loop(0, 2, lambda _, v: tnp.tanh(lax.ppermute(v, "x", ring("x", -1)) + v), x),
    "own branch": lambda x: lax.cond(lax.axis_index("x") == 0, tnp.sin, tnp.cos, x),
    "inner lanes": vmap(lambda row: lax.all_gather(row, "x")[0] * lax.psum(row, "lane"), axis_name="lane"),
}


def check_collectives(mesh):
    x, y = mesh.shape.values()
    data, w = normal(x, y, 3, 12), normal(12)
    for name, body in BODIES.items():

        def on_ranks(data, w, body=body):
            part = lambda v: body(v[0, 0] * w)[None, None]
            return shard_map(part, in_specs=P("x", "y"), out_specs=P("x", "y"))(data)

        def on_lanes(data, w, body=body):
            return vmap(vmap(lambda v: body(v * w), axis_name="y"), axis_name="x")(data)

        def everything(f):
            gradient = grad(lambda data, w: tnp.sin(f(data, w)).sum(), (0, 1))
            return jit(
                lambda *args: (f(*args), jvp(gradient, args, args), vmap(f, (None, 0))(data, data[0, 0]))
            )

        try:
            assert_close(everything(on_ranks)(data, w), everything(on_lanes)(data, w), 1e-9)
        except Exception as error:
            error.add_note(f"{name} on {mesh}")
            raise


def check_a_replicated_result(mesh):
    x, w = normal(12, 4), {"a": normal(4), "b": 0.5}

    @shard_map(in_specs=(P(), P("x")), out_specs=P())
    def loss(w, x):
        return lax.pmean(tnp.tanh(x @ w["a"] + w["b"]).mean(), "x")

    expected = grad(lambda w, x: tnp.tanh(x @ w["a"] + w["b"]).mean(), (0, 1))(w, x)
    for gradient in (grad(loss, (0, 1)), jit(grad(loss, (0, 1)))):
        assert_close(gradient(w, relayout(x, P("x"))), expected)
    assert len(kinds(grad(loss), w, x)) <= 2


def check_errors(mesh):
    x = normal(12, 4)
    with pytest.raises(ValueError, match="may differ along the mesh axis 'x'"):
        shard_map(lambda v: v + lax.psum(v, "x"), in_specs=P("x"), out_specs=P())(x)
    with pytest.raises(ValueError, match="condition differs across the batch or the ranks"):
        f = lambda v: lax.cond(v.sum() > 0, lambda: lax.psum(v, "x"), lambda: v)
        shard_map(f, in_specs=P("x"), out_specs=P("x"))(x)
    with pytest.raises(ValueError, match="in_specs must have an entry for each argument"):
        shard_map(tnp.add, in_specs=(P("x"),), out_specs=P("x"))(x, x)
    with pytest.raises(ValueError, match="inside shard_map every array"):
        shard_map(lambda v: relayout(v, P()), in_specs=P(), out_specs=P())(x)
    if mesh.size > 1:
        with pytest.raises(ValueError, match="cannot share axis 0 of the argument v equally: its size is 11"):
            shard_map(lambda v: v, in_specs=P("x"), out_specs=P("x"))(np.ones(11))


def check_gradients_inside_are_those_of_the_shared_result(mesh):
    x, w, both = normal(8, 3), normal(3), ("x", "y")
    local = lambda w, x: tnp.tanh(x @ w).mean()

    def results(mean, w, x):
        loss = lambda w, x: mean(local(w, x)) + (w**3).sum()
        descend = lambda w, _: (w - 0.1 * jit(grad(loss))(w, x), None)
        second = grad(lambda w: (grad(loss)(w, x) ** 2).sum())(w)
        shared = grad(loss)(w, x), hessian(loss)(w, x), second, lax.scan(descend, w, length=3)[0]
        return (*shared, mean(grad(local)(w, x))), grad(loss, 1)(w, x)

    inside = functools.partial(results, lambda y: lax.pmean(y, both))
    mapped = shard_map(inside, in_specs=(P(), P(both)), out_specs=(P(), P(both)))
    expected = results(lambda y: y, w, x)
    assert_close(mapped(w, x), expected)
    outside = lambda f: grad(lambda w: f(w, x)[0][0].prod())(w)
    assert_close(outside(mapped), outside(functools.partial(results, lambda y: y)))


def check_other_pullbacks_inside_count_a_shared_result_once(mesh):
    x, w, both = normal(8), normal(2), ("x", "y")

    def results(total, gather, w, x):
        energy = lambda w, x: total((x**2).sum() * w.prod())
        two = lambda w, x: (energy(w, x), 2 * x)
        whole, pull_back = vjp(gather, x)
        steep = lambda x: 32768 * total(x.astype(np.float32).sum())
        divided = (
            jacrev(two, 1)(w, x)[0],
            pull_back(whole * x.sum())[0],
            linear_transpose(lambda x: total(x.sum()), x)(w[0])[0],
            grad(steep)(x.astype(np.float16)),
        )
        offset = total(grad(lambda d: energy(w, x + d))(tnp.zeros_like(x.sum())))
        return (jacrev(two)(w, x)[0], offset), divided

    inside = functools.partial(
        results, lambda y: lax.psum(y, both), lambda y: lax.all_gather(y, both, tiled=True)
    )
    mapped = shard_map(inside, in_specs=(P(), P(both)), out_specs=(P(), P(both)))
    assert_close(mapped(w, x), results(lambda y: y, lambda y: y, tnp.asarray(w), tnp.asarray(x)))
    mean = shard_map(lambda x: lax.pmean(x.mean(), both), in_specs=P(both), out_specs=P())
    assert mean(np.full(8, 4e4, np.float16)) == 4e4


def check_a_backward_rule_with_a_collective_deals_in_whole_cotangents(mesh):
    x, w, both = normal(8), np.array(1.5), ("x", "y")

    @custom_vjp
    def length(w, x):
        return w * tnp.sqrt(lax.psum((x**2).sum(), both))

    def forward(w, x):
        return length(w, x), (w, x, length(w, x) / w)

    length.defvjp(forward, lambda saved, c: (c * saved[2], c * saved[0] * saved[1] / saved[2]))
    plain = lambda w, x: tnp.sin(w * tnp.sqrt((x**2).sum()))
    ruled, specs = lambda w, x: tnp.sin(length(w, x)), (P(), P(both))
    outside = grad(shard_map(ruled, in_specs=specs, out_specs=P()), (0, 1))
    inside = shard_map(grad(ruled, (0, 1)), in_specs=specs, out_specs=specs)
    second = lambda first: grad(lambda x: (first(w, x)[1] ** 3).sum())(x)
    for way in (outside, inside):
        assert_close(way(w, x), grad(plain, (0, 1))(w, x))
        assert_close(second(way), second(grad(plain, (0, 1))))
