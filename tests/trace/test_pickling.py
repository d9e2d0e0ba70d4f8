"""Arrays under `pickle` and `copy`."""

import copy
import pickle

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import jit, random


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_arrays_pickle_and_deep_copy(duplicate):
    double, consume = jit(lambda x: x * 2), jit(lambda x: x + 1, donate_argnums=0)
    for x in [double(1.5), tnp.ones((2, 3), tnp.bfloat16).T, tnp.zeros((0, 2), int), tnp.asarray([1j])]:
        twin = duplicate(x)
        assert (twin.type, twin.weak_type) == (x.type, x.weak_type)
        np.testing.assert_array_equal(double(twin), double(x))
    assert random.bits(duplicate(random.key(3))) == random.bits(random.key(3))
    twin = duplicate(original := double(np.ones(100_000)))
    consume(original)
    assert (np.asarray(twin) == 2).all()


def test_a_tracer_does_not_pickle():
    with raises(TypeError, "holds no data"):
        jit(pickle.dumps)(1.0)


def test_an_unpickled_array_does_not_see_writes_to_its_buffer():
    buffers = []
    pickled = pickle.dumps(tnp.arange(1, 4), 5, buffer_callback=buffers.append)
    memory = bytearray(buffers[0])
    x = pickle.loads(pickled, buffers=[memory])
    memory[:] = bytes(len(memory))
    assert x.tolist() == [1, 2, 3]
