"""The table's rows for complex operands: (a function of two 5 x 7 arrays, the same in NumPy)."""

import numpy as np

from tracejit import lax
from tracejit.primitives import elementwise, indexing, reductions, views
from tracejit.primitives.complex_parts import conj, imag, make_complex, real
from tracejit.primitives.higher_order import foreign
from tracejit.primitives.products import dot_general

OWN_PRIMITIVES = [real, imag, make_complex, conj, foreign.foreign_call]
"""Those that have no row for real operands, and are tested beside these."""

FUNCTIONS = {
    elementwise.neg: np.negative,
    elementwise.exp: np.exp,
    elementwise.exp2: np.exp2,
    elementwise.expm1: np.expm1,
    elementwise.log: np.log,
    elementwise.log2: np.log2,
    elementwise.log1p: np.log1p,
    elementwise.sqrt: np.sqrt,
    elementwise.rsqrt: lambda z: 1 / np.sqrt(z),
    elementwise.sin: np.sin,
    elementwise.cos: np.cos,
    elementwise.tan: np.tan,
    elementwise.tanh: np.tanh,
    elementwise.logistic: lambda z: 1 / (1 + np.exp(-z)),
    elementwise.sech_squared: lambda z: np.cosh(z) ** -2,
    elementwise.logistic_slope: lambda z: np.cosh(z / 2) ** -2 / 4,
    real: np.real,
    imag: np.imag,
    conj: np.conj,
}


def _scattered(combine, unique):
    def apply(z, w):
        rows = views.iota(shape=(5,), axis=0) // (1 if unique else 2)
        return indexing.scatter(z, w[:, None], rows, axes=(0,), combine=combine, unique=unique)

    def expected(z, w):
        result = z.copy()
        for n, row in enumerate(w):
            old = result[n // (1 if unique else 2)]
            old[...] = {"set": row, "add": old + row, "mul": old * row}[combine]
        return result

    return apply, expected


ROWS = {
    **{p.name: (lambda z, w, p=p: p(z), lambda z, w, f=f: f(z)) for p, f in FUNCTIONS.items()},
    "add": (elementwise.add, np.add),
    "sub": (elementwise.sub, np.subtract),
    "mul": (elementwise.mul, np.multiply),
    "div": (elementwise.div, np.divide),
    "pow": (elementwise.power, np.power),
    "complex": (lambda z, w: make_complex(imag(z), real(w)), lambda z, w: z.imag + 1j * w.real),
    "select": (
        lambda z, w: elementwise.select(elementwise.ne(z, w) & (real(z) > 0), z, w),
        lambda z, w: np.where((z != w) & (z.real > 0), z, w),
    ),
    "convert": (
        lambda z, w: elementwise.convert(elementwise.convert(z, dtype=real(z).dtype), dtype=z.dtype),
        lambda z, w: z.real + 0j,
    ),
    "views": (
        lambda z, w: views.pad(views.concatenate(z[::-1, 1::2], w, axis=1).T, padding=((1, 0, 0), (0, 2, 0))),
        lambda z, w: np.pad(np.concatenate([z[::-1, 1::2], w], 1).T, ((1, 0), (0, 2))),
    ),
    "reduce_sum": (lambda z, w: reductions.reduce_sum(z, axes=(0,)), lambda z, w: z.sum(0)),
    "reduce_prod": (lambda z, w: reductions.reduce_prod(z, axes=(1,)), lambda z, w: z.prod(1)),
    "running sum": (
        lambda z, w: reductions.cumulative(z, axis=1, combine="add", reverse=False),
        lambda z, w: z.cumsum(1),
    ),
    "running product": (
        lambda z, w: reductions.cumulative(z, axis=0, combine="mul", reverse=True),
        lambda z, w: z[::-1].cumprod(0)[::-1],
    ),
    "dot_general": (
        lambda z, w: dot_general(z, w, contract=((1,), (1,)), batch=((), ())),
        lambda z, w: z @ w.T,
    ),
    "gather": (lambda z, w: z[views.iota(shape=(6,), axis=0) % 4], lambda z, w: z[np.arange(6) % 4]),
    "scatter set": _scattered("set", False),
    "scatter add": _scattered("add", False),
    "scatter mul": _scattered("mul", True),
    "scan": (
        lambda z, w: lax.scan(lambda c, x: (elementwise.mul(c, x),) * 2, w[0], z)[1],
        lambda z, w: w[0] * z.cumprod(0),
    ),
    "while and cond": (
        lambda z, w: lax.while_loop(
            lambda s: s[0] < 3,
            lambda s: (s[0] + 1, lax.cond(s[0] == 1, conj, lambda x: elementwise.mul(x, w), s[1])),
            (0, z),
        )[1],
        lambda z, w: np.conj(z * w) * w,
    ),
}
WITHOUT_DERIVATIVES = {"repeated scatter mul": _scattered("mul", False)}
