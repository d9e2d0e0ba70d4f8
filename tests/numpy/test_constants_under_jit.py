"""Functions that record no equation, since they only read types or make constants, work under jit too."""

import numpy as np

import tracejit.numpy as tnp
from tracejit import jit, lax, nn


def arrays(xp, x):
    made = [
        xp.zeros((2, 3), x.dtype),
        xp.ones(2, x.dtype),
        xp.zeros_like(x),
        xp.ones_like(x),
        xp.full_like(x, 7),
    ]
    indices = [*xp.diag_indices(3), *xp.diag_indices_from(x), *xp.tril_indices(3), *xp.triu_indices(3, 1)]
    indices += [*xp.tril_indices_from(x), *xp.triu_indices_from(x)]
    return [
        *made,
        *indices,
        xp.copy(x),
        xp.positive(x),
        xp.vectorize(lambda v: v * v)(x),
        xp.trim_zeros(np.arange(3)),
    ]


def facts(xp, x):
    sizes = xp.shape(x), xp.ndim(x), xp.size(x), xp.empty(4).shape, xp.empty_like(x).shape
    kinds = (
        xp.iscomplexobj(x),
        xp.isrealobj(x),
        xp.iterable(x),
        xp.isscalar(x),
        xp.isdtype(x.dtype, "real floating"),
    )
    dtypes = xp.result_type(x, 1.0), xp.finfo(x.dtype).eps, xp.can_cast(x.dtype, np.float64)
    return *sizes, *kinds, *dtypes, xp.broadcast_shapes(x.shape, (2, 1, 1))


def test_against_numpy():
    x = np.arange(9, dtype=np.float32).reshape(3, 3)

    def function(y):
        assert facts(tnp, y) == facts(np, x)
        return [*arrays(tnp, y), lax.full_like(y, 2), nn.identity(y)]

    for got, expected in zip(jit(function)(x), [*arrays(np, x), np.full_like(x, 2), x], strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
