import warnings

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import config, jit, lax, log_compiles
from tracejit.errors import PerformanceWarning
from tracejit.nn import functional

SCALE = 2


def test_the_log_says_what_changed(caplog, monkeypatch):
    @jit(static_argnames="mode")
    def f(params, x, mode="sum"):
        return getattr(params["w"] * x, mode)() * SCALE

    def logged(*args, **kwargs):
        caplog.clear()
        with log_compiles():
            f(*args, **kwargs)
        return [
            record.getMessage().splitlines()[0].removeprefix("compiling jit(f) ") for record in caplog.records
        ]

    w = {"w": tnp.ones(3)}
    assert logged(w, 1.0, "sum") == ["for (float32[3], a weak float64[])"]
    assert caplog.records[0].getMessage().endswith("f(*args, **kwargs)")
    assert logged(w, 2.0, "sum") == logged(w, 2.0, "sum") == []
    assert logged({"w": tnp.ones(4)}, 1.0, "sum") == [
        "again: the argument params['w'] changed from float32[3] to float32[4]"
    ]
    assert logged(w, np.float32(1), "sum") == [
        "again: the argument x changed from a weak float64[] to float32[]"
    ]
    assert logged(w, 1.0, "max") == ["again: the static argument mode changed from 'sum' to 'max'"]
    assert "another structure" in logged({**w, "b": 1}, 1.0, "sum")[0]
    with config.override(default_float="float64"):
        assert logged(w, 1.0, "max") == [
            "again: the setting default_float changed from 'float32' to 'float64'"
        ]
    monkeypatch.setitem(globals(), "SCALE", 3)
    assert logged(w, 1.0, "sum") == ["again: the variable SCALE was rebound"]
    caplog.clear()
    f({"w": tnp.ones(5)}, 1.0, "sum")
    assert not caplog.records


def test_one_warning_for_a_function_that_keeps_compiling():
    f = jit(lambda batch: batch)
    with pytest.warns(PerformanceWarning) as seen:
        for size in range(25):
            f(np.ones(size))
    (warning,) = seen
    assert "10 times, this time because the argument batch changed from float64[8] to" in str(warning.message)
    assert warning.filename == __file__


def test_one_warning_for_jit_in_a_loop():
    def scaled(rate):
        return jit(lambda x: rate * x)(1.0)

    with pytest.warns(PerformanceWarning, match="closure's rate changed from 8.0 to 9.0.*jit once") as seen:
        assert [scaled(float(n)) for n in range(12)] == list(range(12))
    assert len(seen) == 1


def test_a_helper_that_one_trace_uses_at_many_shapes_is_no_recompilation():
    helper = jit(tnp.sum)
    assert tracejit.eval_shape(lambda: sum(helper(tnp.ones(n)) for n in range(20))).shape == ()


@pytest.mark.parametrize(
    "product",
    [
        lambda x, w: x @ w,
        lambda x, w: tnp.einsum("ij,jk", x, w),
        lambda x, w: functional.linear(x, w),
        lambda x, w: lax.conv(x[None], w[None], (1,), "VALID"),
    ],
)
def test_one_warning_for_a_product_that_widens(product):
    x = tnp.ones((2, 2))
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        product(x, x), product(x.astype("float64"), np.eye(2)), product(x.astype(int), np.eye(2))
        assert not seen
        assert product(x, np.eye(2)).dtype == jit(product)(x, np.eye(2)).dtype == np.float64
    assert [warning.category for warning in seen] == [PerformanceWarning]
