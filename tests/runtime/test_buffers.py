"""Allocations that cannot succeed, and tables that must not grow for ever."""

import gc
import weakref

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import jit, lax, tree
from tracejit.primitives import elementwise
from tracejit.runtime import buffers

HUGE, ABSURD = (1 << 25, 1 << 25), (1 << 40, 1 << 40)


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: tnp.zeros(HUGE) + 1,
        lambda: tnp.zeros(ABSURD),
        lambda: tnp.arange(1 << 50),
        lambda: tnp.arange(1e30),
        lambda: tnp.ones((1 << 40, 1)) * tnp.ones((1, 1 << 40)),
        lambda: tnp.asarray(np.broadcast_to(1.0, HUGE)),
        lambda: jit(lambda x: tnp.full(ABSURD, x))(1.0),
        lambda: lax.scan(lambda c, x: (c, c), 1.0, length=1 << 50),
    ],
)
def test_an_impossible_allocation_gives_its_size(allocate):
    with pytest.raises(MemoryError, match=r"allocate [\d,.]+ (bytes|PiB)"):
        allocate()
    assert tnp.ones(3).sum() == 3


def test_more_than_the_cgroup_allows_is_refused_before_it_is_touched(monkeypatch):
    monkeypatch.setattr(buffers, "CEILING", 1 << 20)
    buffers.pool.clear()
    view = tnp.broadcast_to(tnp.ones(2), (1 << 20, 2))
    for allocate in [lambda: view + 1, lambda: tnp.array(view), jit(lambda: view[0] + tnp.ones(view.shape))]:
        with raises(MemoryError, "8,388,608 bytes", "cgroup allows 1,048,576"):
            allocate()


def test_the_pool_gives_its_idle_memory_to_an_eager_operation(monkeypatch):
    def only_with_room(x):
        if buffers.pool.idle_bytes:
            raise MemoryError
        return -x

    buffers.pool.take(1 << 20)
    assert buffers.pool.idle_bytes
    monkeypatch.setattr(elementwise.neg, "reference", only_with_room)
    assert -tnp.ones(()) == -1


def test_flattening_does_not_keep_every_class_of_leaf():
    first = weakref.ref(type(tree.leaves(type("Leaf", (), {})())[0]))
    for _ in range(2500):
        tree.leaves(type("Leaf", (), {})())
    gc.collect()
    assert first() is None
