"""A pattern holds every entry that the dense Jacobian can have, and where it can be known, no other."""

import random

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.fuzz.programs import Builder, random_function, random_shape
from tests.sparse.matrices import messy
from tracejit import checkpoint, custom_jvp, custom_vjp, grad, jit, lax, sparse, vmap
from tracejit.api.tracing import spec_of, trace_function
from tracejit.flatten_util import ravel_pytree
from tracejit.sparse import COO
from tracejit.sparse.jacobians import analysis, dependence, recurrences
from tracejit.trace.tracing.interpreter import run_reference

N = 12
EDGES = np.array([[0, 3], [3, 4], [4, 11], [7, 0], [7, 8], [3, 4]])
BANDED = np.eye(N) - 2 * np.eye(N, k=2)
CROSS = np.array([[0.0, 1, 0], [1, -4, 1], [0, 1, 0]])
MATRIX = COO.from_scipy(messy(9, N))
EVEN = np.arange(N) % 2 == 0


@custom_jvp
def rule_reverses(x):
    return x


rule_reverses.defjvp(lambda primals, tangents: (primals[0], tangents[0][::-1] * primals[0]))


@custom_vjp
def rule_rolls(x):
    return tnp.sin(x)


rule_rolls.defvjp(lambda x: (tnp.sin(x), x), lambda x, cotangent: (tnp.roll(cotangent, 1) * x,))


def shifted(x):
    return tnp.sin(x) + tnp.pad(x[:-1], (1, 0))


def until_large(step, x):
    return lax.while_loop(lambda s: s[0] < 40 + x[0], lambda s: (s[0] + 1, step(s[1])), (0, x))[1]


EXACT = {
    "element-wise": lambda x: tnp.exp(x) * tnp.sin(x[::-1]),
    "views": lambda x: tnp.tile(x.reshape(3, 4).T[1:, ::2], (2, 1)) ** 2,
    "pad": lambda x: tnp.pad(x, 2, "reflect") * lax.pad(x[:8], 1.0, [(1, 0, 1)]),
    "many parts": lambda x: tnp.stack([x[n % N] * x[: n % 3 + 1].sum() for n in range(20)]),
    "many terms": lambda x: sum(tnp.roll(x, n) for n in range(10)) ** 2,
    "constant mask": lambda x: tnp.where(EVEN, x.sum(), x),
    "mask of positions": lambda x: tnp.where(tnp.arange(N) < 3, x[::-1], x),
    "mask as a factor": lambda x: (1 - tnp.asarray(EVEN, float)) * x.sum() + x,
    "triangle": lambda x: tnp.tril(x.reshape(3, 4)),
    "edges": lambda x: tnp.zeros_like(x).at[EDGES[:, 0]].add(tnp.sin(x[EDGES[:, 1]] - x[EDGES[:, 0]])),
    "set": lambda x: x.at[2:5].set(x[6:9] ** 2).at[EDGES[:3, 1]].set(1.0),
    "dropped": lambda x: x.at[np.array([1, 40, -40])].add(x[5:8], mode="drop"),
    "clipped": lambda x: x.at[np.array([1, 40])].get(mode="clip"),
    "computed indices": lambda x: x[tnp.floor(tnp.linspace(0, 10.5, 7)).astype(int)],
    "reductions": lambda x: x.reshape(3, 4).sum(0) + x.reshape(4, 3).prod(1),
    "cumulative": lambda x: (tnp.cumsum(x), lax.cumprod(x.reshape(2, 6), 1, reverse=True)),
    "banded": lambda x: (BANDED @ x**2, x @ BANDED, x.reshape(3, 4) @ BANDED[:4, :5]),
    "batched product": lambda x: x[:6].reshape(3, 1, 2) @ x[6:].reshape(3, 2, 1),
    "sparse product": lambda x: (MATRIX @ x, x[:9] @ MATRIX, MATRIX.varying(30) @ x),
    "sparse values": lambda x: MATRIX.with_data(tnp.tile(x, 2)) @ (1 + np.arange(2.0 * N).reshape(N, 2)),
    "sampled product": lambda x: grad(lambda a: x[:9] @ (a @ x))(MATRIX).data,
    "convolution": lambda x: lax.conv(x.reshape(1, 1, 3, 4), CROSS[None, None], (1, 1), "SAME"),
    "transposed convolution": lambda x: lax.conv_transpose(
        x[None, :, None], np.ones((3, 1, 1)), (2,), "SAME"
    ),
    "convolve": lambda x: tnp.convolve(x, np.array([1.0, 2, 3])),
    "windows": lambda x: lax.reduce_window(x, 0.0, lax.add, (3,), (2,), "SAME"),
    "calls": lambda x: checkpoint(lambda x: jit(shifted)(x)[EDGES[:, 0]])(x),
    "custom_jvp": rule_reverses,
    "custom_vjp": lambda x: rule_rolls(shifted(x))[2:],
    "stop_gradient": lambda x: x * lax.stop_gradient(x.sum()),
    "steps": lambda x: lax.fori_loop(0, 3, lambda _, x: shifted(x), x),
    "no steps": lambda x: lax.scan(lambda c, row: (shifted(c), c), x, None, length=0),
    "previous row": lambda x: lax.scan(lambda c, row: (row, c * row * x[5]), x[3], x),
    "running": lambda x: lax.scan(
        lambda c, row: (c + row[0], c * row[1]), 1.0, x.reshape(6, 2), reverse=True
    ),
    "indexing loop": lambda x: lax.fori_loop(1, N, lambda n, y: y.at[n].set(x[n] * x[n - 1]), x),
    "map": lambda x: lax.map(lambda edge: x[edge[0]] * x[edge[1]], EDGES),
    "while": lambda x: until_large(lambda y: y.at[1:].add(0.3 * y[:-1]), x),
    "complex": lambda x: (x[1:] * tnp.exp(1j * x[:-1])).imag,
    "fourier": lambda x: abs(tnp.fft.rfft(x.reshape(3, 4)) + 1j),
    "solves": lambda x: tnp.linalg.solve(x.reshape(3, 2, 2) + 3 * np.eye(2), np.ones((3, 2, 1))),
    "a dense row": lambda x: tnp.append(x, x.std()),
    "nothing": lambda x: (tnp.ones(3), x[:0]),
}
BY_VALUE = {
    # The most entries that each may have.
    "where": (lambda x: tnp.where(x > 0, x, x[::-1]), 2 * N),
    "max": (lambda x: x.reshape(3, 4).max(1), N),
    "sort": (lambda x: tnp.sort(x.reshape(3, 4)), 4 * N),
    "gather": (lambda x: x.reshape(3, 4)[tnp.argmax(x[:3])], N),
    "scatter": (lambda x: x.reshape(3, 4).at[tnp.argmax(x[:3])].set(x[:4] ** 2), 2 * N - 4),
    "cummax": (lambda x: lax.cummax(x.reshape(3, 4), 1), 4 * N),
    "cond": (lambda x: lax.cond(x[0] > 0, shifted, lambda x: x[::-1], x), 3 * N),
    "a rotation": (lambda x: until_large(lambda y: tnp.roll(y.reshape(3, 4), 1, 1).ravel(), x), 4 * N),
    "spsolve": (lambda x: sparse.spsolve(COO.from_dense(BANDED), x), N * N),
}


def interpreted(function, *args):
    """On NumPy alone, since compiling each of these would take long."""
    traced = trace_function("test", function, [spec_of(tnp.asarray(x)) for x in args])
    operands = [np.asarray(x) for x in (*traced.captured, *args)]
    return tracejit.tree.unflatten(
        traced.structure, map(tnp.asarray, run_reference(traced.program, operands))
    )


def compared(function, x, dense=tracejit.jacrev):
    """The pattern, and the dense Jacobian, once the sparse one is known to equal it."""
    both = lambda x: (sparse.jacobian(function)(x), dense(lambda x: ravel_pytree(function(x))[0])(x))
    matrix, expected = interpreted(both, x)
    scale = max(np.abs(np.asarray(expected)).max(initial=0), 1)
    np.testing.assert_allclose(matrix.to_scipy().toarray(), expected, 1e-9, 1e-11 * scale)
    return matrix.with_data(np.ones(matrix.nse)).to_scipy().toarray() != 0, np.asarray(expected)


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_exact(name):
    mode = tracejit.jacrev if name == "custom_vjp" else tracejit.jacfwd
    pattern, expected = compared(EXACT[name], np.random.default_rng(0).normal(size=N), mode)
    np.testing.assert_array_equal(pattern, expected != 0)


@pytest.mark.parametrize("name", BY_VALUE)
def test_a_pattern_holds_for_all_values(name):
    function, most = BY_VALUE[name]
    x = np.random.default_rng(1).normal(size=N)
    first, second = (compared(function, y, tracejit.jacfwd)[0] for y in (x, -x))
    assert (first == second).all() and first.sum() <= most


@pytest.mark.parametrize("name", ["steps", "previous row", "running", "indexing loop", "while", "banded"])
def test_giving_up_early_loses_no_entry(name, monkeypatch):
    monkeypatch.setattr(recurrences, "_MAX_POWERS", 1)
    monkeypatch.setattr(recurrences, "_CLOSURE_STEPS", 1)
    monkeypatch.setattr(analysis, "_MAX_UNROLLED", 0)
    monkeypatch.setattr(dependence, "_MAX_TERMS", 1)
    compared(lambda x: EXACT[name](2 * x), np.random.default_rng(2).normal(size=N), tracejit.jacfwd)


def random_case(seed):
    rng, data = random.Random(seed), np.random.default_rng(seed)
    x, unravel = ravel_pytree([data.normal(size=random_shape(rng, 24)) for _ in range(rng.randint(1, 3))])
    function, numbers = random_function(Builder, seed, 24, rng.randint(2, 8)), data.integers(0, 1000, 11)
    if seed % 2:  # indices that are not known while tracing
        return lambda x: function(unravel(x), numbers + (x.sum() > 0)), np.asarray(x)
    return lambda x: function(unravel(x), tnp.asarray(numbers)), np.asarray(x)


def check_random(seed):
    function, x = random_case(seed)
    if seed % 3:
        return compared(function, x, tracejit.jacfwd)
    return compared(grad(lambda x: tnp.sin(ravel_pytree(function(x))[0]).sum()), x, tracejit.jacfwd)


def test_random_programs():
    patterns = [check_random(seed)[0] for seed in range(18)]
    assert sum(x.any() and x.mean() < 0.5 for x in patterns) >= 6


LARGE = 200_000


def test_a_sum_that_is_broadcast_is_not_expanded():
    matrix = sparse.jacobian(lambda x: ((x - x.mean()) ** 2).sum() + tnp.cumsum(x)[-1])(np.ones(LARGE))
    np.testing.assert_allclose(np.asarray(matrix.data), np.ones(LARGE))


@pytest.mark.parametrize(
    ("function", "culprit"),
    [
        (lambda x, index: x - x.mean(), "reduce_sum at .*test_patterns.py"),
        (lambda x, index: x[index], "gather at .* not known while tracing"),
        (lambda x, index: tnp.fft.fft(x).real, "fourier"),
        (lambda x, index: lax.scan(lambda c, row: (c + row, c), 0.0, x)[1], "scan"),
        (lambda x, index: until_large(shifted, x), "while"),
    ],
)
def test_a_dense_pattern_is_refused(function, culprit):
    with pytest.raises(ValueError, match=f"sparse.jacobian.* too dense.*{culprit}"):
        jit(sparse.jacobian(function))(np.ones(LARGE // 10), np.arange(LARGE // 10))


def test_a_large_product_is_made_in_parts(monkeypatch):
    monkeypatch.setattr(dependence, "_MIN_LIMIT", 50)
    monkeypatch.setattr(dependence, "_LIMIT_PER_LINE", 0)
    blocks = np.kron(np.eye(3, dtype=bool), np.ones((4, 4), bool))
    matrix = dependence.relation(*np.nonzero(blocks), blocks.shape)
    np.testing.assert_array_equal(dependence.product(matrix, matrix, "").toarray(), blocks)
    with pytest.raises(dependence.TooDense):
        dependence.product(matrix + matrix[:, np.roll(np.arange(N), 1)], matrix, "")


def test_a_batch_of_indices_is_not_known():
    x, indices = np.arange(5.0), np.array([[0, 1], [4, 4]])
    got = vmap(lambda index: sparse.jacobian(lambda x: x[index] ** 2)(x).todense())(indices)
    np.testing.assert_array_equal(got, np.diag(2 * x)[indices])
