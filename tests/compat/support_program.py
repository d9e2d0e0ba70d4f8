"""The small modules of `jax`, its options and its callbacks. It passes on JAX itself too."""

import contextlib
import io
import sys
import traceback
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from jax import api_util
from jax._src import dtypes, traceback_util
from jax.extend import linear_util as lu
from jax.extend import source_info_util

from tests.probes import raises

x, whole = jnp.ones(2), jnp.arange(2)

# Strict promotion, also for a function that was traced without it.
mixed = jax.jit(lambda a, b: a * b)
mixed(x, whole)
with jax.numpy_dtype_promotion("strict"):
    assert jax.config.jax_numpy_dtype_promotion == "strict"
    for refused in [
        lambda: mixed(x, whole),
        lambda: whole * 0.5,
        lambda: (x > 0) + 1,
        lambda: x * 1j,
        lambda: np.ones(2, "int8") + x,
        lambda: x @ x.astype("float16"),
        lambda: jnp.where(x > 0, x, whole),
        lambda: jnp.concatenate([x, whole]),
        lambda: jnp.result_type(x, whole),
    ]:
        with raises(jax.dtypes.TypePromotionError):
            refused()
    allowed = [
        x + 1,
        x ** whole[1],
        x**True,
        x + np.ones(2),
        whole / whole,
        jnp.where(whole, x, 0),
        jnp.asarray(1) * x,
    ]
    assert {y.dtype.name for y in allowed} == {"float32"}
    with jax.numpy_dtype_promotion("standard"):
        assert mixed(x, whole).tolist() == [0, 1]

with jax.numpy_rank_promotion("raise"):
    assert (x[None] + x[:, None] * 2).shape == jnp.where(x > 0, x[:, None], 0).shape == (2, 2)
    for function in jnp.maximum, mixed, jnp.logical_or:
        with raises(ValueError, "rank_promotion"):
            function(x, x[None])
with jax.numpy_rank_promotion("warn"), warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    assert (x + x[None]).shape == (1, 2)
assert len(caught) == 1

with jax.checking_leaks(), jax.enable_checks(True), jax.default_prng_impl("threefry2x32"):
    assert jax.config.jax_check_tracer_leaks
    assert jax.config.jax_enable_checks
assert not jax.config.jax_check_tracer_leaks
assert jax.enable_x64(True)(lambda: jnp.ones(1).dtype)() == np.float64
with raises(ValueError):
    jax.config.update("jax_numpy_rank_promotion", "never")
sys.argv[1:] = ["--jax_numpy_rank_promotion=warn", "--other"]
jax.config.parse_flags_with_absl()
assert jax.config.jax_numpy_rank_promotion == "warn"


def double(value):
    assert isinstance(value, jax.Array)
    return [np.asarray(value.at[0].set(2), np.float64)]


def fail(value):
    raise KeyError("lost")


assert jax.jit(lambda x: jax.pure_callback(double, x, x, sharding=None))(x).tolist() == [2, 1]
for call in (
    jax.pure_callback,
    jax.experimental.io_callback,
    lambda f, _, x: jax.debug.callback(f, x, partitioned=False),
):
    with raises(jax.errors.JaxRuntimeError, "KeyError: 'lost'"):
        jax.block_until_ready(jax.jit(lambda x, call=call: (call(fail, x, x), x + 1))(x))

heard = []
listener = lambda *args, **details: heard.append((args, details))
jax.monitoring.register_scalar_listener(listener)
jax.monitoring.record_scalar("/size", 3, unit="B")
jax.monitoring.unregister_scalar_listener(listener)
jax.monitoring.record_scalar("/size", 4)
assert heard == [(("/size", 3), {"unit": "B"})]


@lu.transformation
def shifted(by, *values):
    results = yield [value + by for value in values], {}
    yield results[::-1]


def pair(a, *, b):
    return {"sum": a + b, "product": a * b}


leaves, in_tree = jax.tree.flatten(((2,), {"b": 3}))
wrapped = lu.wrap_init(pair, debug_info=api_util.debug_info("test", pair, (2,), {"b": 3}))
flat, out_tree = api_util.flatten_fun(wrapped, in_tree)
with raises(lu.StoreException):
    out_tree()
assert shifted(flat, 1).call_wrapped(*leaves) == [7, 12]
assert out_tree() == jax.tree.structure({"sum": 0, "product": 0})
assert api_util.flatten_axes("axes", in_tree, (0, None)) == [0, None]
with raises(ValueError):
    api_util.safe_map(max, [1], [])
with source_info_util.extend_name_stack("a"), source_info_util.extend_name_stack("b"):
    assert str(source_info_util.current_name_stack()) == "a/b"

library = {}
exec(compile("def through(f, x): return f(x)", "/library/hidden.py", "exec"), library)
traceback_util.register_exclusion("/library/hidden.py")
try:
    jax.jit(lambda x: library["through"](fail, x))(x)
except KeyError as error:
    shown = [frame.name for frame in traceback.extract_tb(error.__traceback__)]
assert shown[-2:] == ["<lambda>", "fail"]

assert (jnp.finfo(jnp.float8_e4m3fn).max, jnp.iinfo(jnp.int4).min) == (448, -8)
assert jnp.issubdtype(jnp.float8_e5m2, jnp.floating)
assert not jnp.issubdtype(jnp.uint4, jnp.signedinteger)
assert [jax.dtypes.itemsize_bits(x) for x in (jnp.int4, jnp.bfloat16, np.complex64)] == [4, 16, 64]
assert [jax.dtypes.scalar_type_of(y) for y in (x, whole, True, 1j)] == [float, int, bool, complex]
assert [dtypes.supports_inf(x) for x in (jnp.float8_e4m3fn, jnp.float8_e5m2)] == [False, True]
assert jax.dlpack.is_supported_dtype(jnp.float32)
assert jax.dlpack.from_dlpack(np.ones(2)).dtype == np.float32
assert isinstance(x, jax.typing.ArrayLike)
assert jax.version.__version_info__[:2] == (0, 10)
assert np.__version__ in jax.print_environment_info(return_string=True)


@jax.jit
def stopping(x):
    inner = x * 3
    jax.debug.breakpoint(num_frames=1)
    return inner


sys.stdin = io.StringIO("p (inner + 1).tolist()\nc\n")
with contextlib.redirect_stdout(io.StringIO()) as output:
    stopping(x).block_until_ready()
assert "[4.0, 4.0]" in output.getvalue()
files = {"stdin": io.StringIO("p 6 * 7\nc\n"), "stdout": io.StringIO()}
jax.debug.breakpoint(backend="cli", num_frames=1, **files)
jax.effects_barrier()
assert "42" in files["stdout"].getvalue()
with jax.debug_nans(new_val=True):
    assert jax.config.jax_debug_nans
print("passed")
