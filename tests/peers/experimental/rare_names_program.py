"""Functions and keywords that few programs use, under `jit`."""

import contextlib
import functools
import io
import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, test_util
from jax.example_libraries import optimizers, stax
from jax.experimental import sparse
from jax.extend import core
from jax.extend import linear_util as lu
from jax.scipy import fft, integrate, special, stats
from reporting import report

jax.config.update("jax_num_cpu_devices", 2)
warnings.simplefilter("ignore", DeprecationWarning)
x = np.cos(np.arange(24, dtype=np.float32) ** 2).reshape(6, 4)


def compiled(name, function, *args):
    report(name, jax.jit(function)(*args))


def slices(x, i):
    reads = [x[jax.ds(i, 2)], x[..., jax.ds(i, 3)], x[None, jax.ds(i, 2), 1], x[jax.ds(2)], x[jax.ds(None)]]
    return reads, x.at[jax.ds(i, 2)].set(9), jax.grad(lambda x: (x[jax.ds(i, 2), 1:] ** 2).sum())(x)


for start in (1, -3, 5):
    compiled(f"ds from {start}", slices, x, start)
compiled("ds with a stride", lambda x: (x[jax.ds(1, 3, 2)], x.at[jax.ds(1, 3, 2)].add(1)), x)
compiled("ds as an argument", lambda x, index: x[index], x, jax.ds(jnp.array(2), 3))
compiled("stage", lambda: lax.stage(2.0) * 3)
compiled("qdwh", lambda x: (lax.linalg.qdwh(x)[:2], lax.linalg.qdwh(x, dynamic_shape=(5, 3))[:2]), x)
compiled("lpmn", lambda z: special.lpmn(3, 3, z), x[0, 1:])
compiled("a keyword", lambda x: (special.erf(x=x), special.expit(x=x), x.view(np.int32, type=None)), x)
compiled("scaled_dot_general", lambda x: jax.nn.scaled_dot_general(x, x, (((0,), (0,)), ((), ()))), x)
whole = jnp.asarray(np.round(4 * x), jnp.bfloat16)
scaled = functools.partial(lax.scaled_dot, preferred_element_type=jnp.float32)
compiled("scaled_dot", lambda x: scaled(x, x.T, lhs_scale=x[:, :2], rhs_scale=x.T[:1]), whole)
compiled("reduce_axes", jax.grad(jax.checkpoint(lambda x: jnp.sin(x).sum()), reduce_axes=()), x)


def compositions(x):
    layers = stax.serial(
        stax.Relu, stax.Sigmoid, stax.Softmax, stax.Softplus, stax.Tanh, stax.elementwise(jnp.sin)
    )
    density, positive = stats.gaussian_kde(x.T[:2]), 1.5 + x[0] ** 2
    tails = [
        (stats.gumbel_l, ()),
        (stats.gumbel_r, ()),
        (stats.pareto, (2.0,)),
        (stats.truncnorm, (1.0, 3.0)),
    ]
    return [
        (
            fft.idctn(x, norm="ortho"),
            integrate.trapezoid(x, dx=0.5),
            density.evaluate(x[:2]),
            density.pdf(x[:2]),
        ),
        [(law.logcdf(positive, *shape), law.logsf(positive, *shape)) for law, shape in tails],
        (layers[1]([()] * 6, x), optimizers.l2_norm([x, x[0]])),
        jax.tree_util.tree_reduce_associative(jnp.add, list(x)),
    ]


def sparse_functions(x):
    matrix = sparse.bcoo_fromdense(x * (x > 0), nse=16)
    doubled = sparse.bcoo_sum_duplicates(matrix + matrix, nse=16)
    product = sparse.bcoo_dot_general(matrix, x, dimension_numbers=(((0,), (0,)), ((), ())))
    return sparse.bcoo_todense(sparse.bcoo_transpose(doubled, permutation=(1, 0))), product


compiled("compositions", compositions, x)
compiled("sparse functions", sparse_functions, x)

with jax.enable_x64(new_val=True):
    state = np.uint32([1, 2, 2**32 - 2, 2**32 - 1])
    for algorithm, (shape, dtype) in itertools.product(
        list(lax.RandomAlgorithm)[1:], [((3, 5), np.uint32), ((3, 4), np.uint32), ((3,), np.uint64)]
    ):
        report(f"{algorithm.name} {shape}", lax.rng_bit_generator(state, shape, dtype, algorithm))
    compiled("bits", lambda state: lax.rng_bit_generator(state, (5,), np.uint8), state.view(np.uint64))

with jax.set_mesh(jax.make_mesh((2,), ("i",), (jax.sharding.AxisType.Auto,))):
    parts = lambda x, y: (x.cumsum(1) + y, lax.psum(x, "i"))
    compiled("smap", jax.smap(parts, in_axes=(1, None), out_axes=(1, None), axis_name="i"), x, x[:, :1])

for name, wrong in itertools.product(("jvp", "vjp"), (1, 1.1)):
    f, other = (lambda z, w, c=c: {"y": c * z * z * w} for c in (1, wrong))
    derivative = functools.partial(getattr(jax, name), other)
    try:
        getattr(test_util, f"check_{name}")(f, derivative, (x[0] + 1j * x[1], x[2]), 1e-2, 1e-2, 1e-3)
        report(f"check_{name} {wrong}", True)
    except AssertionError:
        report(f"check_{name} {wrong}", False)

held, seen = jnp.arange(7), []
report("live_arrays", any(array is held for array in jax.live_arrays()))
jax.debug.inspect_array_sharding([held, held], callback=seen.append)
report("inspect_array_sharding", [sharding == held.sharding for sharding in seen])
with contextlib.redirect_stdout(io.StringIO()) as shown:
    jax.debug.visualize_array_sharding(held)
report("visualize_array_sharding", "CPU 0" in shown.getvalue())

jaxpr = jax.make_jaxpr(jnp.sin)(1.0).jaxpr
core.check_jaxpr(jaxpr)
try:
    core.check_jaxpr(jaxpr.replace(invars=[core.gensym()(jaxpr.invars[0].aval)]))
except core.JaxprTypeError:
    report("check_jaxpr", True)
info = jax.api_util.debug_info("a test", abs, (1,), {})
keep = lambda inner, store, x: store.store(x) or inner(x)
(_, first), (ran, second) = (
    lu.transformation_with_aux2(keep)(lu.wrap_init(abs, debug_info=info)) for _ in "ab"
)
report("merge_linear_aux", ran.call_wrapped(-3), lu.merge_linear_aux(first, second))
