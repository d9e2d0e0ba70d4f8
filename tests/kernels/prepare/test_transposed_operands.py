"""What a loop reads is arranged once, ahead of all the loops around it."""

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tracejit import lax
from tracejit.kernels.prepare.decompose import decompose
from tracejit.transforms.dead_code import eliminate_dead_code
from tracejit.transforms.optimize.simplify import simplify

X, W = np.linspace(0, 1, 400).reshape(40, 10), np.linspace(-1, 1, 10)


def prepared(function, *args):
    return eliminate_dead_code(decompose(simplify(tracejit.make_ir(function)(*args))))


def test_a_matrix_is_transposed_ahead_of_nested_loops():
    def nested(x, w):
        inner = lambda i, w: w + tnp.tanh(x @ w).mean()
        return lax.fori_loop(0, 5, lambda i, w: lax.fori_loop(0, 6, inner, w / 2), w)

    program = prepared(nested, X, W)
    assert [e.primitive.name for e in program.all_equations()].count("transpose") == 1
    assert "transpose" in [e.primitive.name for e in program.equations]
    with tracejit.disable_jit():
        expected = nested(X, W)
    np.testing.assert_allclose(tracejit.jit(nested)(X, W), expected)


def test_a_loop_or_a_branch_takes_a_broadcasts_operand():
    def function(w, n):
        wide = tnp.broadcast_to(w, (50, 10))
        total = lax.fori_loop(0, n, lambda i, total: total + wide[i, i], 0.0)
        return lax.cond(total < 0, lambda: wide[n].sum() + total, lambda: total)

    assert all(x.type.size <= 10 for e in prepared(function, W, 3).equations for x in e.outputs)
    np.testing.assert_allclose(tracejit.jit(function)(W, 3), W.sum() + W[:3].sum())
