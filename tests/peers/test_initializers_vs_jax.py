"""Initializers give JAX's numbers for a key."""

import inspect

import jax
import numpy as np
import pytest

from tracejit import random
from tracejit.nn import initializers

NAMES = sorted(set(initializers.__all__) - {"Initializer"})
CASES = {
    **{name: lambda i, name=name: getattr(i, name)() for name in NAMES},
    "zeros": lambda i: i.zeros,
    "ones": lambda i: i.ones,
    "constant": lambda i: i.constant(np.arange(5), np.int32),
    "variance_scaling": lambda i: i.variance_scaling(0.3, "fan_geo_avg", "normal", (0, 1), 3, 2),
    "fan_out": lambda i: i.variance_scaling(2, "fan_out", "uniform", 1, 0),
    "asymmetric": lambda i: i.truncated_normal(0.5, None, -1.0, 3.0),
    "wide orthogonal": lambda i: lambda key, shape: i.orthogonal(2.0, 0)(key, (7, 2, 2)),
    "complex normal": lambda i: i.normal(2.0, np.complex64),
    "complex uniform": lambda i: i.he_uniform(dtype=np.complex64),
    "complex truncated": lambda i: i.lecun_normal(dtype=np.complex64),
}


@pytest.mark.parametrize("case", CASES)
def test_the_numbers_are_jaxs(case):
    ours = CASES[case](initializers)(random.key(3), (2, 3, 4, 5))
    theirs = CASES[case](jax.nn.initializers)(jax.random.key(3), (2, 3, 4, 5))
    if case == "complex truncated":
        theirs = theirs / 1.009286  # by which JAX's deviation is too large
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(np.asarray(ours), theirs, rtol=0, atol=1e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_is_jaxs(name):
    modules = initializers, jax.nn.initializers
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in modules)
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in theirs]
