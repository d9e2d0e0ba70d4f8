"""Under `python -m tracejit`, a function gives the same dtypes however it is reached."""

import functools
import operator
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.trace.callbacks import WAYS, inside_the_package

COUNTS = jnp.array([3, 1, 2])


def kind(x):
    return x.dtype, x.weak_type


def check_library_functions_as_callbacks():
    for divide in (operator.truediv, jnp.divide, functools.partial(operator.truediv), jax.Array.__truediv__):
        for result in (
            jax.eval_shape(divide, COUNTS, COUNTS),
            jax.jit(divide)(COUNTS, COUNTS),
            jax.vmap(divide)(COUNTS, COUNTS),
            jax.tree.map(divide, COUNTS, COUNTS),
            lax.cond(True, divide, divide, COUNTS, COUNTS),
            inside_the_package(divide)(COUNTS, COUNTS),
            *map(divide, [COUNTS], [COUNTS]),
        ):
            assert kind(result) == (np.float32, False), divide
    assert lax.map(operator.methodcaller("argmax"), COUNTS[None]).dtype == np.int32
    assert lax.scan(divmod, COUNTS, COUNTS[None])[1].dtype == np.int32
    assert lax.associative_scan(operator.add, COUNTS).dtype == np.int32


def check_a_ufunc_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(jnp.add)) is jnp.add


def check_the_users_callbacks():
    class Stop(Exception):
        pass

    def probe(x):
        raise Stop(kind(COUNTS / 2), COUNTS.argmax().dtype, jnp.arange(2).dtype)

    for name, way in WAYS.items():
        with pytest.raises((Stop, jax.errors.JaxRuntimeError)) as caught:
            way(probe)
        assert (caught.value.__cause__ or caught.value).args == ((np.float32, False), np.int32, np.int32), (
            name
        )


def check_updates_of_numpy_arrays():
    start = np.ones(3)

    def rebinds(x):
        total = start
        total += x
        return total

    def writes(x):
        total = np.ones(3)
        np.add(total, x, out=total)
        return total

    assert jax.jit(rebinds)(COUNTS).tolist() == [4, 2, 3] and start.tolist() == [1, 1, 1]
    with pytest.raises(TypeError, match="Remove out="):
        jax.jit(writes)(COUNTS)


check_library_functions_as_callbacks()
check_the_users_callbacks()
check_updates_of_numpy_arrays()
print("passed")
