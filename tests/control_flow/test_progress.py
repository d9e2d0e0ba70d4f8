"""progress=True on scan and fori_loop."""

import numpy as np
import pytest
import tqdm.auto

import tracejit.numpy as tnp
from tests.probes import assert_close, eager
from tracejit import grad, jit, lax, vmap


@pytest.fixture
def bars(monkeypatch):
    """The bars that have been opened."""
    opened = []

    class Bar:
        def __init__(self, total, leave, **options):
            self.total, self.leave, self.n, self.updates, self.closed = total, leave, 0, 0, False
            opened.append(self)

        def update(self, count):
            self.n, self.updates = self.n + count, self.updates + 1

        def close(self):
            self.closed = True

    monkeypatch.setattr(tqdm.auto, "tqdm", Bar)
    return opened


def states(bars):
    return [(bar.n, bar.total, bar.closed) for bar in bars]


def count(steps, start=0.0):
    return lax.fori_loop(0, steps, lambda i, x: x + 1, start, progress=True)


def test_a_real_bar_reaches_its_end(capsys):
    assert_close(count(50), 50)
    assert "50/50" in capsys.readouterr().err


@pytest.mark.parametrize("mode", [eager, jit])
@pytest.mark.parametrize("steps", [0, 3, 1_000_000])
def test_a_loop_calls_python_a_bounded_number_of_times(bars, mode, steps):
    assert_close([mode(lambda: count(steps))(), mode(count)(tnp.asarray(steps))], [steps] * 2)
    assert states(bars) == [(steps, steps, True)] * 2
    assert all(min(steps, 32) <= bar.updates <= 66 for bar in bars)


def test_each_call_has_its_own_bar_and_results_are_unchanged(bars):
    function = jit(
        lambda xs: lax.scan(lambda c, x: (c + x, c), 0.0, xs, reverse=True, unroll=2, progress=True)
    )
    for _ in range(2):
        assert_close(function(np.arange(5.0)), (10, [10, 9, 7, 4, 0]))
    assert states(bars) == [(5, 5, True)] * 2


def test_transforms_show_one_bar(bars):
    power = lambda x, n: lax.fori_loop(0, n, lambda i, y: y * x, 1.0, progress=True)
    for steps in (3, tnp.asarray(3)):
        assert_close(grad(power)(2.0, steps), 12)
        assert_close(vmap(power, (0, None))(np.arange(16.0), steps), np.arange(16) ** 3)
    assert states(bars) == [(3, 3, True)] * 4


def test_bounds_in_a_narrow_dtype(bars):
    lax.fori_loop(tnp.int8(-100), tnp.asarray(100, np.int8), lambda i, x: x, 0, progress=True)
    lax.fori_loop(tnp.asarray(5, np.uint8), tnp.uint8(2), lambda i, x: x, 0, progress=True)
    assert states(bars) == [(200, 200, True), (0, 0, True)]


def test_only_the_outer_bar_stays_on_the_screen(bars):
    loop = lambda steps, body, x: lax.fori_loop(0, steps, lambda i, x: body(x), x, progress=True)
    assert_close(loop(2, lambda x: loop(3, lambda x: x + 1, x), 0), 6)
    assert states(bars) == [(2, 2, True), (3, 3, True), (3, 3, True)]
    assert [bar.leave for bar in bars] == [True, False, False]


@pytest.mark.parametrize("mode", [eager, jit])
def test_a_loop_that_fails_does_not_disturb_the_next(bars, mode):
    with pytest.raises(TypeError):
        mode(lambda: lax.scan(lambda c, x: c, 0, length=2, progress=True))()
    assert not bars
    with pytest.raises(IndexError):
        mode(lambda x: lax.fori_loop(0, 9, lambda i, c: c + x[i], 0.0, progress=True))(tnp.ones(3))
    count(4)
    assert [(bar.closed, bar.leave) for bar in bars] == [(True, True)] * 2
