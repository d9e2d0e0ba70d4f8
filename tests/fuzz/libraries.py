"""Random uses of the libraries' primitives. Each is smooth and well conditioned, whatever it is given.

Each function takes a Builder, whose dtype is float32, float64 or complex, and a value of its pool.
"""

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tracejit import lax, nn, sparse
from tracejit.lax.linalg import tridiagonal_solve
from tracejit.primitives.distributed import collectives, layouts
from tracejit.primitives.fused.attention import attention as tiled_attention
from tracejit.scipy import linalg, special, stats
from tracejit.trace.primitive import Primitive


def _is_complex(builder):
    return builder.dtype.kind == "c"


def _adjoint(a):
    return tnp.conj(a).swapaxes(-1, -2)


def _stack(builder):
    return builder.rng.choice([(), (), (), (1,), (3,), (2, 5), (17,), (0,)])


def _matrix(builder, stack, rows, columns):
    """Its diagonal rises so steeply that its eigenvalues, singular values and column norms lie apart."""
    diagonal = np.eye(rows, columns) * (2 + 2 * np.arange(columns))
    return builder.bounded((*stack, rows, columns)) / (4 * max(rows, columns, 1)) + diagonal.astype(
        builder.dtype
    )


def factorization(builder, x):
    """Up to 8 rows are unrolled, which is slow to compile near 8. More go to LAPACK."""
    rng, stack = builder.rng, _stack(builder)
    size = rng.choice([0, 1, 2, 2, 3, 3, 9, 10, 13])
    a, b = _matrix(builder, stack, size, size), builder.bounded((*stack, size, rng.choice([1, 2, 5])))
    hermitian, tall = (a + _adjoint(a)) / 2, _matrix(builder, stack, size + rng.choice([0, 1, 9]), size)

    def eigh():
        values, vectors = tnp.linalg.eigh(hermitian)
        return (vectors * tnp.sin(values)[..., None, :]) @ _adjoint(vectors)

    def svd():
        u, s, vh = tnp.linalg.svd(rng.choice([tall, _adjoint(tall)]), full_matrices=False)
        return (u * tnp.sin(s)[..., None, :]) @ vh

    def qr(q, r, *order):
        return q @ tnp.triu(r * tnp.abs(r)) / (1 + size) ** 2

    return rng.choice(
        [
            lambda: tnp.linalg.solve(tnp.roll(a, 1, -2), b),
            lambda: linalg.lu_solve(linalg.lu_factor(a), b, trans=rng.randrange(3)),
            lambda: linalg.solve_triangular(a, b, trans=rng.randrange(3), lower=rng.random() < 0.5),
            lambda: tnp.linalg.cholesky(hermitian),
            lambda: tnp.linalg.slogdet(a)[1] / (1 + size),
            lambda: qr(*tnp.linalg.qr(tall)),
            lambda: qr(*linalg.qr(tall, mode="economic", pivoting=True)),
            lambda: tnp.sin(tnp.linalg.eigvals(a)).sum(-1).real,
            lambda: linalg.sqrtm(a).real,
            lambda: tridiagonal_solve(b[..., 0], 3 + b[..., -1], -b[..., 0], b),
            eigh,
            svd,
        ]
    )()


def fourier(builder, x):
    rng = builder.rng
    x = builder.bounded((*_stack(builder), rng.choice([1, 2, 3, 4, 6, 8, 15, 16, 17, 64, 100])))
    options = {"n": rng.choice([None, None, 5, 12]), "norm": "ortho"}
    if x.size and rng.random() < 0.4:  # large enough for the CPU's own kernel
        options.update(n=rng.choice([6, 22, 32, 63, 130, 256]), axis=rng.randrange(x.ndim))
    spectrum = rng.choice([tnp.fft.fft, tnp.fft.ifft] + [tnp.fft.rfft] * (not _is_complex(builder)))(
        x, **options
    )
    if rng.random() < 0.3:
        return tnp.fft.irfft(spectrum, rng.choice([1, 4, 7, 40]), norm="ortho")
    return spectrum if _is_complex(builder) else spectrum.real - 0.5 * spectrum.imag


def convolution(builder, x):
    rng = builder.rng
    if rng.random() < 0.25:
        signal, taps = (builder.bounded((rng.choice([1, 2, 5, 19, 70]),)) for _ in range(2))
        return tnp.convolve(signal, taps, rng.choice(["full", "same", "valid"]))
    rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 1, 2, 3])
    channels, filters = rng.choice([1, 2, 5]), rng.choice([1, 3, 17])

    def each(*choices):
        return [rng.choice(choices) for _ in range(rank)]

    return lax.conv_general_dilated(
        builder.bounded((rng.choice([0, 1, 1, 2, 3]), groups * channels, *each(1, 4, 7, 9, 18))),
        builder.bounded((groups * filters, channels, *each(1, 2, 3))),
        each(1, 1, 2, 3),
        list(zip(each(0, 1, 2), each(-1, 0, 1, 2))),
        each(1, 1, 1, 2),
        each(1, 1, 2),
        feature_group_count=groups,
    )


def attention(builder, x):
    rng = builder.rng
    queries, keys = rng.choice([1, 3, 17, 40]), rng.choice([1, 5, 33, 70])
    batch, heads, depth = rng.choice([1, 2]), rng.choice([1, 2]), rng.choice([1, 3, 8])
    q, k, v = (builder.bounded((batch, n, heads, depth)).real for n in (queries, keys, keys))
    options = rng.choice(
        [
            dict,
            lambda: {"is_causal": True},
            lambda: {"mask": builder.positions((queries, keys), 3) > 0},
            lambda: {"bias": builder.positions((queries, keys), 3).astype(q.dtype)},
        ]
    )()
    params = {"scale": 0.6, "causal": rng.choice([None, 0, 2]), "fill": -9.0}

    def tiled(*operands):
        """The library takes the primitive only for long sequences."""
        bias, mask = tnp.zeros((1,) * 4, q.dtype), builder.positions((1, 1, queries, 1), 5) > 0
        return tiled_attention(*(x.swapaxes(1, 2) for x in operands), bias, mask, **params)[0]

    return rng.choice(
        [
            lambda: nn.dot_product_attention(q, k, v, **options),
            lambda: tiled(q, k, v),
            lambda: tracejit.jvp(tiled, (q, k, v), (tnp.cos(q), v, k))[1],
            lambda: rng.choice(tracejit.grad(lambda *xs: tnp.sin(tiled(*xs)).sum(), (0, 1, 2))(q, k, v)),
        ]
    )()


def sparse_product(builder, x):
    rng = builder.rng
    rows, columns, count = rng.choice([1, 4, 19]), rng.choice([1, 5, 33]), rng.choice([0, 1, 7, 60])
    if rng.random() < 0.7:
        places = [np.array(rng.choices(range(n), k=count), np.int32) for n in (rows, columns)]
    else:
        places = [builder.positions((count,), n) for n in (rows, columns)]
    a = sparse.COO((builder.bounded((count,)), *places), shape=(rows, columns))
    a = a.tocsr() if rng.random() < 0.5 else a
    width = rng.choice([(), (1,), (3,), (17,)])
    if rng.random() < 0.3:
        return builder.bounded((*width, rows)) @ a
    return a @ builder.bounded((columns, *width))


def distribution(builder, x):
    shape = builder.rng.choice([(), (0,), (3,), (2, 5)])
    x = 1.3 + builder.bounded(shape).real / 2
    # A derivative by a shape parameter is a long Program, so those are constants.
    a, b = (1.5 + builder.positions(shape, 4).astype(x.dtype) for _ in range(2))
    return builder.rng.choice(
        [
            lambda: special.gammainc(a, x),
            lambda: special.gammaincc(a, x),
            lambda: special.gammaln(x) + special.digamma(x) + special.i0e(x) + special.i1e(x),
            lambda: special.ndtri(x / 3) + special.log_ndtr(x - 1) + special.erfcx(x - 1),
            lambda: special.betainc(a, b, x / 3),
            lambda: stats.beta.sf(x / 3, a, b),
            lambda: stats.logistic.ppf(x / 3, a, b),
        ]
    )()


def implicit_solve(builder, x):
    scale, b = 3 + builder.bounded(x.shape), builder.bounded(x.shape)
    return lax.custom_linear_solve(lambda v: scale * v, b, lambda _, v: v / scale, symmetric=True)


def rule_with_constant(builder, x):
    """A primitive that is only its definition, which makes an array."""
    x = builder.bounded(builder.rng.choice([(2,), (3, 5), (70,)]))
    weights = np.cos(np.arange(x.size)).reshape(x.shape).astype(x.dtype)
    definition = lambda x: x * tnp.asarray(weights)
    return Primitive("weighted", lambda x: x, definition=definition, registered=False)(x)


def collective(builder, x):
    """Across the batch of a `vmap`, or on an axis of one rank."""
    rng, size = builder.rng, builder.rng.choice([1, 1, 2, 3, 5])
    axis, x = (
        collectives.Axis("fuzz", size, None),
        builder.bounded((size, 2 * size, rng.choice([0, 1, 3, 17]))),
    )
    primitive, params = rng.choice(
        [
            (collectives.all_reduce, {"combine": "add"}),
            (collectives.all_gather, {"dim": rng.randrange(2)}),
            (collectives.reduce_scatter, {"dim": 0}),
            (collectives.all_to_all, {"split": 0, "dim": rng.randrange(2)}),
            (collectives.permute, {"pairs": tuple(enumerate(rng.sample(range(size), rng.randint(1, size))))}),
        ]
    )

    def apply(x, index):
        return primitive(layouts.relayout_like(x, x, free=0), index, axis=axis, **params)

    if size == 1:
        return apply(x[0], collectives.mesh_index(axis=axis))
    return tracejit.vmap(apply)(x, tnp.arange(size))


OPERATIONS = [factorization] * 5 + [fourier, convolution, attention, sparse_product] * 2
OPERATIONS += [distribution, implicit_solve, rule_with_constant] + [collective] * 3
