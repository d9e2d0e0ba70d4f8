"""Tracers, and what happens to one that outlives its function."""

import gc
import threading
import weakref

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import checkpoint, grad, is_tracer, jit, jvp, lax, make_ir, vmap
from tracejit.errors import UnexpectedTracerError

TRANSFORMS = {
    "jit": lambda f: jit(f)(1.0),
    "grad": lambda f: grad(f)(1.0),
    "jvp": lambda f: jvp(f, (1.0,), (1.0,)),
    "vmap": lambda f: vmap(f)(tnp.ones(2)),
    "make_ir": lambda f: make_ir(f)(1.0),
    "checkpoint": lambda f: jit(checkpoint(f))(1.0),
    "while_loop": lambda f: lax.while_loop(lambda x: x < 0, f, 1.0),
    "cond": lambda f: lax.cond(True, f, f, 1.0),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_leaked_tracer_says_where_it_was_made(name):
    leaked = []

    def function(x):
        assert is_tracer(x * 2)
        assert isinstance(x, tracejit.Array)
        leaked.append(x * 2)  # made here
        return x

    TRANSFORMS[name](function)
    uses = [
        lambda x: x + 1,
        float,
        bool,
        np.asarray,
        jit(tnp.sin),
        grad(tnp.sin),
        lambda x: jit(lambda: x)(),
        lambda x: jit(lambda y: y + x)(1.0),
        lambda x: vmap(lambda y: y + x)(tnp.ones(2)),
        lambda x: lax.fori_loop(0, 2, lambda i, y: y, x),
    ]
    for use in uses:
        with raises(UnexpectedTracerError, "# made here", "Return it"):
            use(leaked[0])


def test_a_tracer_leaked_into_the_enclosing_function_is_an_error():
    def outer(x):
        leaked = []
        lax.fori_loop(0, 2, lambda i, y: (leaked.append(y), y)[1], x)
        return leaked[0] + 1  # used here

    with raises(UnexpectedTracerError, "fori_loop", "# used here"):
        jit(outer)(1.0)


def test_a_leaked_tracer_keeps_no_data_alive():
    leaked, x = [], tnp.asarray(np.ones(5))
    watcher = weakref.ref(x)
    grad(lambda x: (leaked.append(x), x.sum())[1])(x)
    del x
    gc.collect()
    assert watcher() is None


def test_concrete_values_are_not_tracers():
    assert not any(map(is_tracer, [1.0, np.ones(2), tnp.ones(2), jit(tnp.sin)(1.0), None]))
    assert isinstance(tnp.ones(2), tracejit.Array)


def test_an_error_while_tracing_leaves_no_trace_current():
    for run in TRANSFORMS.values():
        with pytest.raises(ZeroDivisionError):
            run(lambda x: 1 // 0)
        assert not is_tracer(tnp.ones(2) + 1)


def test_a_trace_belongs_to_its_thread():
    seen = []

    def function(x):
        thread = threading.Thread(target=lambda: seen.append(tnp.ones(2) + 1))
        thread.start()
        thread.join()
        return x

    make_ir(function)(1.0)
    assert not is_tracer(seen[0])


def test_a_numpy_array_is_read_when_it_is_used():
    def function(x):
        scale, total = np.zeros(2), 0
        for n in range(3):
            scale[:] = n
            total = total + x * scale
        return total

    assert_close(jit(function)(1.0), [3, 3])


def test_a_tracer_can_be_formatted_like_a_number():
    texts = []
    grad(lambda x: (texts.append(f"{x * 2:.2f} {x}"), x)[1])(1.5)
    jit(lambda x: texts.append(f"{x:.2f}"))(np.float32(1))
    assert texts == ["3.00 1.5", "Traced<float32[]>"]


@pytest.mark.parametrize(("size", "inputs"), [(3, 2), (5000, 4)])
@pytest.mark.parametrize("keeps_them", [False, True])
def test_which_temporaries_share_an_input_does_not_depend_on_their_addresses(size, inputs, keeps_them):
    def function(x):
        kept = []
        for _ in range(3):
            kept = [*kept, np.ones(size)] if keeps_them else []
            x = x + (kept[-1] if keeps_them else np.ones(size))
        return x

    assert len(make_ir(function)(np.ones(size)).inputs) == inputs


def test_a_temporary_does_not_follow_an_equal_array_that_changes():
    captured = np.ones(3)
    function = jit(lambda x: (x + np.ones(3), x + captured, x + np.ones(3)))
    function(tnp.zeros(3))
    captured[:] = 5
    assert [float(y[0]) for y in function(tnp.zeros(3))] == [1, 5, 1]
