"""Each kind of operation, on random layouts of uneven sizes, against the same on whole arrays."""

import os

import numpy as np

import tracejit.numpy as tnp
from tests.sharding.ranks import assert_close, normal, random_spec
from tracejit import checkpoint, grad, jit, lax, nn, pure_callback, vmap
from tracejit.nn import functional
from tracejit.sharding import relayout

M, N, CUBE, ROWS = normal(7, 6), normal(6, 5), normal(3, 5, 6), np.array([5, -1, 0, 5, 2, 1, 3])
SPECIAL = np.where(M > 1.2, np.nan, np.where(M < -1, -0.0, M))


def stencil(u):
    inner = u[1:-1, 1:-1] + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u.at[1:-1, 1:-1].set(inner)


def looped(x, y):
    step = lambda c, row: (tnp.tanh(c @ y @ y.T / 5 + row), c.sum(0))
    return lax.scan(step, tnp.ones_like(x), x)


def halved(x):
    return lax.while_loop(lambda v: abs(v).max() > 0.3, lambda v: tnp.roll(v, 1, 0) / 2, x)


def attention(q):
    q = tnp.tile(q[..., None, :], (1, 30, 2, 1))
    return nn.dot_product_attention(q, q / 2, q + 1, is_causal=True)


CASES = {
    "element-wise": (lambda x, y: tnp.where(x > 0, tnp.exp(x) * y.sum(1), tnp.arange(6) + x), M, N),
    "transpose": (lambda x, y: x.T[:, :6] + x[:6] + y[:, :1], M, N),
    "reshape": (
        lambda x: (x.reshape(15, 6), x.reshape(3, 30), x.reshape(2, 45), x.reshape(1, 3, 1, 5, 2, 3)),
        CUBE,
    ),
    "slice": (lambda x: (x[1:], x[::3, 4], x[-1, ::-2], x[2:2], x[::-1], x[3, 3]), M),
    "pad": (lambda x: (tnp.pad(x, ((3, 1), (0, 9))), lax.pad(x, 0.0, ((1, 2, 2), (0, 0, 1)))), M),
    "concatenate": (
        lambda x, y: (tnp.concatenate([x, y.T, x[:1]]), tnp.stack([x, x], 1), tnp.roll(x, 2, 1)),
        M,
        N,
    ),
    "stencil": (stencil, M),
    "sums": (lambda x: (x.sum(), x.mean(0), x.var((0, 2)), x.prod(1), nn.softmax(x, 1)), CUBE),
    "extremes": (
        lambda x: (x.max(0), x.min(), x.argmax(0), x.argmin(), (x > 1).any(1), (x < 1).all()),
        SPECIAL,
    ),
    "running": (lambda x: (tnp.cumsum(x, 0), tnp.cumsum(x), lax.cummax(x, 1)), M),
    "product": (lambda x, y: (x @ y, x.T @ x, y[:, 0] @ y), M, N),
    "einsum": (lambda x, y: tnp.einsum("abc,ac->ba", x, y), CUBE, normal(3, 6)),
    "convolution": (lambda x, w: functional.conv1d(x, w, stride=2, padding=1), CUBE, normal(4, 5, 3)),
    "pooling": (lambda x: (functional.max_pool1d(x, 3, 2), functional.avg_pool2d(x, 2, 1)), CUBE),
    "gather": (lambda x, i: (x[i], x[:, i[:3]], x[i, i], x[tnp.arange(7), i], x[i[0]]), M, ROWS),
    "take along": (lambda x, i: tnp.take_along_axis(x, tnp.stack([i, 9 - i], 1), 1), M, ROWS),
    "scatter": (lambda x, i: (x.at[i].add(x), x.at[i].set(x), x.at[tnp.arange(7), i].max(x[:, 0])), M, ROWS),
    "windows": (
        lambda x, i: (
            lax.dynamic_slice(x, (i[4], 0), (3, 6)),
            lax.dynamic_update_slice(x, x[:2, :3], (i[4], 1)),
            x.at[2:4, 1].add(x[0, :2]),
        ),
        M,
        ROWS,
    ),
    "sort": (lambda x: (tnp.sort(x, 0), lax.top_k(x, 2)), M),
    "algebra": (lambda x: tnp.linalg.solve(x[..., :5] + 4 * tnp.eye(5), x), CUBE),
    "fft": (
        lambda x: (abs(tnp.fft.fftn(x)), tnp.fft.ifftn(x, axes=(2, 0)).imag, tnp.fft.fft(x, axis=1).real),
        CUBE,
    ),
    "real fft": (
        lambda x: (tnp.fft.rfftn(x).imag, tnp.fft.irfftn(x + 1j * x[::-1], (3, 5, 9), (0, 1, 2))),
        CUBE,
    ),
    "scan": (looped, M, N),
    "while": (halved, M),
    "cond": (lambda x: lax.cond(x.sum() > 0, lambda: x * 2, lambda: tnp.ones_like(x) + x[0]), M),
    "lanes": (vmap(lambda row: lax.while_loop(lambda v: v.sum() < 3, lambda v: abs(v) * 2, row)), M),
    "grid of lanes": (vmap(vmap(lambda v: lax.while_loop(lambda v: v < 3, lambda v: abs(v) * 2, v))), M),
    "checkpoint": (checkpoint(lambda x, y: tnp.sin(x @ y)), M, N),
    "attention": (attention, CUBE),
    "fewer rows than ranks": (lambda x, y: (x @ y, x.max(0), x.T.reshape(-1), x[:, 1:] + x[0, 1:]), M[:2], N),
    "empty": (lambda x: (x.sum(0), x.T @ x, tnp.concatenate([x, x + 1])), M[:0]),
}
WITHOUT_GRADIENTS = {
    "callback": (lambda x: pure_callback(np.flipud, x, x), M),
    "dtypes": (
        lambda x: [
            (x * 2).astype(t)[::-1].sum(0, dtype=t)
            for t in ("int8", "uint64", "bool", "bfloat16", "complex64")
        ],
        np.round(abs(M)),
    ),
}


def total(results):
    leaves = results if isinstance(results, tuple | list) else [results]
    return sum(total(y) if isinstance(y, tuple | list) else tnp.nansum(tnp.sin(1.0 * y)) for y in leaves)


def check_operations(mesh):
    """LAYOUTS says how many random layouts each case gets."""
    rng = np.random.default_rng([int(os.environ.get("SEED", 0)), *mesh.shape.values()])
    for name, (f, *args) in {**CASES, **WITHOUT_GRADIENTS}.items():
        gradient = grad(lambda *args, f=f: total(f(*args))) if name in CASES else lambda *args: None
        both = jit(lambda *args, f=f, gradient=gradient: (f(*args), gradient(*args)))
        expected = both(*args)
        for _ in range(int(os.environ.get("LAYOUTS", 1))):
            specs = [random_spec(rng, x.ndim) for x in args]
            try:
                assert_close(both(*relayout(args, specs)), expected)
            except Exception as error:
                error.add_note(f"{name} on {mesh} with {specs}")
                raise
