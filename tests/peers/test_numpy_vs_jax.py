"""The libraries against JAX: signatures, dtype promotion, and values that NumPy does not define."""

import importlib
import inspect
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.numpy.tables import DTYPES, agree, normal

# Parameters about devices and sharding, private ones, and XLA's own options.
ABSENT = {"device", "out_sharding", "sharding", "accuracy", "out_dtype", "_dot_general", "_split_transpose"}
NOT_IN_JAX = {"multiply_no_nan", "divide_no_nan", "functional"}
UNSTATED = {"fromfile", "fromiter", "random_gamma_grad"}
"""JAX declares only `*args` for these."""
CONTROL_FLOW = {"associative_scan", "cond", "fori_loop", "map", "scan", "switch", "while_loop"}


def outline(function):
    """What a caller can depend on: the names of keywords, their order, and plain defaults."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name not in ABSENT and parameter.kind != parameter.VAR_POSITIONAL:
            yield parameter


@pytest.mark.filterwarnings("ignore:jax.* is deprecated:DeprecationWarning")
@pytest.mark.parametrize("path", ["numpy", "numpy.linalg", "lax", "nn", "ops", "scipy.special", "dtypes"])
def test_signatures(path):
    ours, theirs = importlib.import_module(f"tracejit.{path}"), importlib.import_module(f"jax.{path}")
    differences = []
    for name in sorted(set(ours.__all__) - CONTROL_FLOW - UNSTATED - NOT_IN_JAX):
        mine, model = getattr(ours, name), getattr(theirs, name)
        if (
            not inspect.isfunction(mine)
            or inspect.unwrap(mine).__module__.startswith("numpy")
            or isinstance(model, jnp.ufunc)
        ):
            continue
        for got, wanted in itertools.zip_longest(outline(mine), outline(model)):
            # The operands of an element-wise function are positional here, whatever their names.
            if not (got and wanted and got.default == wanted.default) or (
                got.kind != got.POSITIONAL_ONLY and (got.name, got.kind) != (wanted.name, wanted.kind)
            ):
                differences.append(f"{name}: {got} for {wanted}")
    assert not differences, "\n".join(differences)


def test_promotion():
    operands = [np.ones(1, dtype) for dtype in DTYPES] + [True, 1, 1.0]
    with jax.enable_x64():
        for x, y in itertools.product(operands, repeat=2):
            ours = tnp.add(x, y)
            assert (ours.dtype, ours.weak_type) == jax.dtypes.result_type(x, y, return_weak_type_flag=True), (
                x,
                y,
            )
        for x, y in itertools.product(DTYPES, repeat=2):
            assert tnp.promote_types(x, y) == jnp.promote_types(x, y)


def test_values():
    table = """
        np.take(x, i, 1); np.take(x, i, 1, mode='clip'); np.take(i, i); np.take_along_axis(x, i[None], 1)
        np.take_along_axis(x, i[None], 1, mode='clip'); x.at[:, i].get(mode='fill')
        x.at[:, i].add(1, mode='drop'); x.at[:, i].set(1, mode='clip'); x.at[0, abs(i) % 2].apply(np.sin)
        x.at[1].divide(3); np.unravel_index(i, (2, 2)); np.repeat(i, abs(i), total_repeat_length=20)
        np.nonzero(x > 0, size=20); nn.one_hot(i, 3, dtype='float32'); ops.segment_max(x.T, i, 3)
        lax.dynamic_slice(x, (i[1], i[3]), (2, 2)); lax.pad(x, 1.0, [(1, -1, 1), (-2, 0, 2)])
        lax.reduce_window(x, 0.0, lax.add, (2, 3), (2, 1), 'SAME', (1, 2), (2, 1)); lax.cumlogsumexp(x, 1)
        nn.selu(x); nn.gelu(x); nn.mish(x); nn.sparse_plus(x); nn.standardize(x, 0)
        nn.log_softmax(x, where=x > 0)
    """
    with jax.enable_x64():
        arrays = {"x": jnp.asarray(normal(3, 4)), "i": jnp.array([-5, -1, 2, 4])}
        agree(table, arrays, compiled=False, roundings=64, np=jnp, lax=jax.lax, nn=jax.nn, ops=jax.ops)
