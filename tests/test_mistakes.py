"""Common mistakes give a short traceback that ends at the user's line, and say what to write instead."""

import pickle
import subprocess
import sys
import traceback

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import config, grad, jit, lax, vmap

X = tnp.arange(3.0)


def branch_on_a_tracer():
    def f(x):
        return x if x.sum() > 0 else -x  # here

    jit(vmap(f))(X)


def shape_mismatch():
    def f(x):
        return (x + tnp.ones(4)).sum()  # here

    jit(grad(f))(X)


def eager_shape_mismatch():
    tnp.ones((2, 3)) @ tnp.ones((2, 3))  # here


def mismatch_in_a_loop():
    def body(i, x):
        return tnp.concatenate([x, x[None]])  # here

    lax.fori_loop(0, 3, body, X)


def grad_of_a_vector():
    grad(tnp.sin)(X)  # here


def grad_of_integers():
    jit(grad(lambda x: x * 2.0))(3)  # here


def item_assignment():
    def f(x):
        x[0] = 1  # here

    jit(f)(X)


def boolean_mask():
    def f(x):
        return x[x > 0]  # here

    jit(f)(X)


def unequal_vmap_sizes():
    vmap(tnp.add)(X, tnp.ones(4))  # here


def unhashable_static_argument():
    jit(tnp.reshape, static_argnums=1)(X, [3, 1])  # here


def string_argument():
    jit(lambda x, mode: x)(X, "fast")  # here


def reused_donated_array():
    f, x = jit(lambda x: x + 1, donate_argnums=0), tnp.ones(3)
    f(f(f(x)))
    f(x)  # here


def bad_update():
    X.at[0].set(X)  # here


def through_numpy():
    def f(x):
        return np.add(x, tnp.ones(2))  # here

    jit(f)(X)


def grad_by_a_shared_variable():
    grad(lambda p: p["w"].get_value().sum())({"w": tracejit.shared(X)})  # here


def arithmetic_on_a_shared_variable():
    2 * tracejit.shared(X)  # here


def view_with_a_shape():
    X.view(1, 3)  # here


def flatten_from_an_axis():
    X.flatten(1)  # here


def sparse_product_of_other_shapes():
    tracejit.sparse.CSR.from_dense(tnp.eye(2)) @ X  # here


def sparse_vector():
    tracejit.sparse.COO.from_dense(X)  # here


def export_of_a_print():
    tracejit.export.save("unwritten", lambda x: tracejit.debug.print("{}", x), X)  # here


def own_exception():
    def f(x):
        raise KeyError("mine")  # here

    jit(grad(f))(1.0)


@pytest.mark.parametrize(
    ("mistake", "kind", "advice"),
    [
        (branch_on_a_tracer, TypeError, "lax.cond"),
        (shape_mismatch, ValueError, r"add an axis with x\[:, None\]"),
        (eager_shape_mismatch, TypeError, "transpose"),
        (mismatch_in_a_loop, (TypeError, ValueError), "concatenate"),
        (grad_of_a_vector, TypeError, r"\.sum\(\)"),
        (grad_of_integers, TypeError, "Write 1.0 for 1"),
        (item_assignment, TypeError, r"x = x\.at\[i\]\.set\(y\)"),
        (boolean_mask, IndexError, r"where\("),
        (unequal_vmap_sizes, ValueError, "in_axes"),
        (unhashable_static_argument, TypeError, "Use a tuple"),
        (string_argument, TypeError, "argument mode is a str.*static_argnames"),
        (reused_donated_array, RuntimeError, "Use that function's result"),
        (bad_update, ValueError, "broadcast"),
        (through_numpy, ValueError, "broadcast"),
        (grad_by_a_shared_variable, TypeError, "get_value"),
        (arithmetic_on_a_shared_variable, TypeError, "get_value"),
        (view_with_a_shape, TypeError, "use reshape"),
        (flatten_from_an_axis, TypeError, "use reshape"),
        (sparse_product_of_other_shapes, ValueError, "To scale a matrix"),
        (sparse_vector, ValueError, "expected a matrix"),
        (export_of_a_print, TypeError, "export.save"),
        (own_exception, KeyError, "mine"),
    ],
)
def test_the_traceback_holds_only_the_users_lines(mistake, kind, advice):
    with pytest.raises(kind, match=advice) as caught:
        mistake()
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert {frame.filename for frame in frames} == {__file__}
    assert len(frames) <= 3
    assert frames[-1].line.endswith("# here")
    assert caught.value.__cause__ is None
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_an_error_at_run_time_names_the_line_that_was_traced():
    def f(x, i):
        return x[i]

    with pytest.raises(IndexError, match=r"(?s)mode=.*test_mistakes.py:\d+: return x\[i\]") as caught:
        jit(f)(X, 5)
    assert [frame.line for frame in traceback.extract_tb(caught.value.__traceback__)] == ["jit(f)(X, 5)"]


def test_a_fault_of_the_packages_own_keeps_its_frames(monkeypatch):
    def depth(call, kind):
        with pytest.raises(kind) as caught:
            call()
        return sum(frame.filename != __file__ for frame in traceback.extract_tb(caught.value.__traceback__))

    with config.override(full_tracebacks=True):
        assert depth(shape_mismatch, ValueError) > 5
    monkeypatch.setattr("tracejit.api.tracing.stabilize", None)
    assert depth(lambda: jit(lambda x: x)(X), TypeError) > 3


@pytest.mark.parametrize("runner", [[], ["-m", "tracejit"]])
def test_what_a_script_prints(tmp_path, runner):
    module = "jax" if runner else "tracejit"
    script = tmp_path / "script.py"
    script.write_text(f"import {module}.numpy as np\n\nnp.add(np.ones(2), np.ones(3))\n")
    printed = subprocess.run([sys.executable, *runner, script], capture_output=True, text=True).stderr
    assert printed.count('File "') == 1
    assert 'script.py", line 3' in printed


def test_public_functions_keep_their_identity():
    assert tnp.abs is tnp.absolute
    assert tracejit.nn.logsumexp is tracejit.scipy.special.logsumexp
    for function in (tnp.sum, tnp.linalg.inv, lax.scan, tracejit.nn.relu, tracejit.tree.map, grad):
        assert pickle.loads(pickle.dumps(function)) is function
