"""Checks of JAX's rules, written as a plain JAX program. It passes on tracejit and on JAX itself."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.test_util import check_grads

warnings.simplefilter("error")
WIDE, COUNTS = np.array([0.1, 1.5, -2.0]), np.array([3, 1, 2])
DRAWN_32, DRAWN_64 = [789, 0, 712], [335, 911, 175]


def kinds(tree):
    return " ".join(str(x.dtype) + "~" * x.weak_type for x in jax.tree.leaves(tree))


def eagerly_and_compiled(function, *args):
    return [function(*args), jax.jit(function)(*args)]


def check_numpy_inputs_narrow():
    assert kinds([jnp.asarray(x) for x in (WIDE, COUNTS, COUNTS.astype(np.uint64))]) == "float32 int32 uint32"
    assert kinds([jax.device_put(WIDE), jax.vmap(jnp.negative)(WIDE), jax.grad(jnp.sum)(WIDE)]) == " ".join(
        ["float32"] * 3
    )
    x = jnp.asarray(WIDE)
    assert kinds([x + WIDE, WIDE * x, x.at[:].add(WIDE), WIDE @ x]) == " ".join(["float32"] * 4)
    assert (x == WIDE).all() and (WIDE == x).all()  # noqa: SIM300
    assert jnp.asarray(np.array([2**32 + 5])).tolist() == [5]


def check_results_narrow():
    def results(x, n):
        return x.argmax(), jnp.arange(3), n.sum(), (x > 0).sum(), n / 2, jnp.sqrt(n), n.mean(), jnp.mgrid[:2]

    for found in eagerly_and_compiled(results, jnp.asarray(WIDE), jnp.asarray(COUNTS)):
        assert kinds(found) == "int32 int32 int32 int32 float32 float32 float32 int32"
    assert kinds(jnp.frombuffer(WIDE.tobytes())) == "float32"
    assert jnp.ones(1).__array_namespace__() is jnp and jnp.__array_api_version__
    assert kinds(jnp.nonzero(COUNTS)) == kinds(jnp.zeros(2, int)) == "int32"
    assert (jnp.asarray(2**31 - 1, int) + 1).item() == -(2**31)


def check_python_numbers_are_weak():
    identity = jax.jit(lambda *x: x)
    for _ in range(4):  # later calls take a shorter path
        assert kinds(identity(0.1, 2, True, WIDE, np.float64(1))) == "float32~ int32~ bool float32 float32"
        assert identity(0.1)[0].item() == np.float32(0.1).item()
    half = jnp.ones(2, jnp.float16)
    for found in eagerly_and_compiled(lambda s: (jnp.sin(s) * 2, jnp.sin(s) * half, jnp.add(s, 1e6)), 0.5):
        assert kinds(found) == "float32~ float16 float32~"
    assert kinds([jnp.array(1.0), jnp.asarray(1), jnp.full(2, 1.0), jnp.array([1.0])]) == (
        "float32~ int32~ float32~ float32"
    )
    assert jax.grad(jnp.sin)(0.1).dtype == jnp.result_type(1.0) == jnp.result_type(WIDE) == jnp.float32
    assert jnp.result_type(1) == jax.dtypes.canonicalize_dtype(np.int64) == jnp.int32
    assert jnp.finfo(jnp.float64).bits == 64
    with pytest.raises(OverflowError):
        identity(2**31)


def check_loops():
    seen = []

    def body(i, total):
        seen.append(kinds((i, total)))
        return total + i

    assert lax.fori_loop(0, 4, body, 0.0) == 6
    assert seen[0] == "int32~ float32~"
    assert kinds(lax.while_loop(lambda n: n < 3, lambda n: n + 1, 0)) == "int32~"
    assert kinds(lax.scan(lambda total, x: (total + x, x), 0.0, WIDE)) == "float32 float32"
    assert lax.cond(True, lambda: 1.0, lambda: 2.0).dtype == jnp.float32


def check_asking_for_64_bits_warns():
    for make in (lambda: jnp.zeros(2, jnp.float64), lambda: jnp.ones(2).astype("float64")):
        with pytest.warns(UserWarning, match="jax_enable_x64"):
            assert make().dtype == jnp.float32


def check_x64():
    compiled = jax.jit(lambda x: x)
    before = [kinds(compiled(WIDE)) for _ in range(3)]
    jax.config.update("jax_enable_x64", True)
    assert jax.config.jax_enable_x64
    found = [
        compiled(WIDE),
        jnp.zeros(2),
        jnp.arange(2),
        jnp.asarray(1.0),
        jnp.ones(2, jnp.float32) + WIDE[0:2],
    ]
    assert kinds(found) == "float64 float64 int64 float64~ float64"
    drawn = jax.random.randint(jax.random.key(0), (3,), 0, 1000)
    jax.config.update("jax_enable_x64", False)
    assert [kinds(compiled(WIDE))] * 3 == before == ["float32"] * 3
    assert (drawn.dtype, drawn.tolist()) == (np.int64, DRAWN_64)
    assert jax.random.randint(jax.random.key(0), (3,), 0, 1000).tolist() == DRAWN_32
    with jax.enable_x64(True):
        assert jnp.ones(1).dtype == jnp.float64
    assert jnp.ones(1).dtype == jnp.float32


def check_bad_indices():
    def uses(x, i):
        return (
            x[i],
            x[7],
            x[-7],
            x.at[i].get(),
            x.at[i].set(0),
            x.at[7].add(1),
            x.at[i].get(mode="fill", fill_value=9),
        )

    for found in eagerly_and_compiled(uses, jnp.array([1, 2, 3]), jnp.array([1, 5, -9])):
        assert [x.tolist() for x in found] == [[2, 3, 1], 3, 1, [2, 3, 1], [1, 0, 3], [1, 2, 3], [2, 9, 9]]


def check_numpy_operators():
    def accumulate(x):
        total = np.ones(3)
        total += x
        return total

    if jax.Array.__module__.startswith("tracejit"):  # JAX cannot trace this
        assert (
            kinds(jax.jit(accumulate)(WIDE)) == kinds(jax.jit(lambda x: np.sin(x) * WIDE)(WIDE)) == "float32"
        )
    out = np.zeros(3)
    np.add(jnp.ones(3), WIDE, out=out)
    assert out.tolist() == (1 + WIDE).tolist()


def check_lowering():
    traces = []

    def scale(x, power, *, by):
        traces.append(power)
        return {"y": x**power * by}

    lowered = jax.jit(scale, static_argnums=1).lower(jax.ShapeDtypeStruct((3,), jnp.float32), 2, by=1.0)
    compiled = lowered.compile()
    assert compiled(jnp.arange(3.0), by=2.0)["y"].tolist() == [0, 2, 8]
    assert compiled(np.ones(3), by=jnp.float32(3))["y"].tolist() == [3, 3, 3]
    assert traces == [2]
    assert "func" in lowered.as_text() and compiled.as_text()
    for wrong in (
        lambda: compiled(jnp.ones(4), by=1.0),
        lambda: compiled(jnp.ones(3), 2, by=1.0),
        lambda: jax.grad(lambda x: compiled(x, by=1.0)["y"].sum())(jnp.ones(3)),
    ):
        with pytest.raises(TypeError):
            wrong()
    assert "sin" in str(jax.make_jaxpr(jnp.sin)(1.0))
    assert jax.make_jaxpr(jnp.sin, return_shape=True)(WIDE)[1].shape == (3,)
    assert jax.jit(jnp.sum).eval_shape(WIDE).dtype == jnp.float32


def check_spellings():
    x, traced = jnp.ones(2), []
    jax.jit(lambda y: traced.append(isinstance(y, jax.core.Tracer) and isinstance(y, jax.Array)))(x)
    assert traced == [True] and not isinstance(x, jax.core.Tracer)
    assert isinstance(jax.typeof(x), jax.core.ShapedArray) and x.aval.shape == (2,)
    assert jax.eval_shape(jnp.sum, jax.core.ShapedArray((2,), jnp.float32)).shape == ()
    assert isinstance(x.sharding, jax.sharding.Sharding) and x.devices() == {x.device}
    assert jax.device_put(WIDE, x.sharding).sharding == x.sharding
    assert jnp.tensordot(x, x, 1, out_sharding=None) == 2
    assert isinstance(1.0, jax.typing.ArrayLike) and not isinstance([1.0], jax.typing.ArrayLike)
    assert jax.jit(lambda y: io_callback(lambda v: v + 1, y, y))(x).tolist() == [2, 2]
    with jax.named_scope("block"):
        assert jax.named_call(jnp.sum, name="total")(x) == 2
    check_grads(jnp.sin, (x,), order=1)
    assert pickle.loads(pickle.dumps(jax.nn.softmax)) is jax.nn.softmax


def check_cg_has_no_info():
    from jax.scipy.sparse.linalg import cg

    x, info = cg(2 * np.eye(2), np.ones(2))
    assert info is None and x.dtype == jnp.float32 and x.tolist() == [0.5, 0.5]


def check_distributions_are_modules():
    import jax.scipy.stats.norm as norm
    from jax.scipy.stats.norm import cdf

    assert norm is jax.scipy.stats.norm and cdf(0.0) == 0.5
    assert norm.logpdf(WIDE).dtype == jnp.float32


def check_lax_takes_python_numbers_in_32_bits():
    assert jax.lax.clz(1) == 31 and jax.lax.shift_right_logical(-8, 1) == 2**31 - 4
    assert jax.lax.bitcast_convert_type(1.0, jnp.int32) == 0x3F800000
    assert jnp.nextafter(1, 2) == jax.lax.nextafter(1.0, x2=2.0) == 1 + jnp.spacing(1.0) == 1 + 2**-23
    assert jax.lax.conj(1.0).dtype == jnp.complex64 and isinstance(jax.lax.top_k(WIDE, 1), list)
    assert jax.lax.dtype(1.0) == jax.lax.dtype(WIDE) == jnp.float32
    assert jax.lax.full((2,), 1.0).weak_type and not jax.lax.full((2,), 1.0, float).weak_type


def check_a_gradient_reaches_the_triangle_that_is_not_read():
    from jax.scipy import linalg

    a, b = np.array([[4.0, 2.0], [2.0, 5.0]]), np.array([1.0, 3.0])
    for function, expected in [
        (lambda a: linalg.cholesky(a, lower=True)[1, 1], [[0.0625, -0.125], [-0.125, 0.25]]),
        (lambda a: linalg.cholesky(a, lower=True)[1, 0], [[-0.125, 0], [0.5, 0]]),
        (lambda a: linalg.cho_factor(a)[0][0, 1], [[-0.125, 0.5], [0, 0]]),
        (lambda a: linalg.solve(a, b, assume_a="pos")[0], np.outer([5, -2], [1, -10]) / 256),
        (lambda a: (linalg.eigh(a, lower=False, eigvals_only=True) ** 2).sum(), 2 * a),
    ]:
        np.testing.assert_allclose(jax.grad(function)(a), expected, atol=1e-5)
    curvature = jax.grad(jax.grad(lambda t: linalg.solve(a * t, b, assume_a="pos")[1]))(1.0)
    np.testing.assert_allclose(curvature, 2 * 10 / 16, rtol=1e-5)


def check_the_old_form_of_cond():
    for pred, expected in ((True, 3), (False, -4)):
        assert jax.lax.cond(pred, (1, 2), lambda x: x[0] + x[1], 4, lambda y: -y) == expected


def check_ufuncs_narrow():
    assert isinstance(jnp.add, jnp.ufunc)
    assert jnp.add(WIDE, WIDE, out=None).dtype == jnp.maximum.reduce(WIDE).dtype == jnp.float32
    assert jnp.add.reduce(jnp.ones(3, jnp.int8)).dtype == jnp.int32
    assert jnp.add.accumulate(jnp.ones(3, jnp.int8)).dtype == jnp.int8


if __name__ == "__main__":
    for name, check in list(globals().items()):
        if name.startswith("check_") and check is not check_grads:
            check()
    print("passed on", jax.Array.__module__.partition(".")[0])
