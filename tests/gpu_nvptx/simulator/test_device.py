"""The driver interface: memory, graphs, counters and the attributes that steer the simulator."""

import ml_dtypes
import numpy as np
import pytest

from tests.gpu_nvptx.simulator.programs import by_hand, get, put
from tracejit.gpu_nvptx.driver.interface import DeviceError, Launch
from tracejit.gpu_nvptx.simulator import Simulator

INCREMENT = by_hand(
    """cvt.u64.u32 %d1, %t; mad.wide.u32 %d1, %b, 4, %d1; mad.lo.u64 %d0, %d1, 4, %a0;
    ld.global.u32 %r0, [%d0]; add.u32 %r0, %r0, 1; st.global.u32 [%d0], %r0;"""
)


@pytest.fixture
def device():
    return Simulator()


def increment(device, address, blocks):
    return Launch(device.load(INCREMENT, ["k"])[0], blocks, 4, (address,))


def test_graphs_and_counters(device):
    count = 100_000
    address = put(device, np.arange(count, dtype=np.uint32))
    graph = device.record([increment(device, address, count // 4)] * 2)
    assert device.launches == 0
    device.replay(graph)
    np.testing.assert_array_equal(get(device, address, count, np.uint32), np.arange(count) + 2)
    assert (device.launches, device.replays, device.uploads, device.downloads) == (2, 1, 1, 1)


@pytest.mark.parametrize("array", [np.array(True), np.ones((2, 3), ml_dtypes.bfloat16), np.array([1j])])
def test_round_trip_through_a_copy(device, array):
    target = device.allocate(array.nbytes + 3)
    assert target % 256 == 0
    device.copy(target + 3, put(device, array), array.nbytes)
    assert (get(device, target + 3, array.shape, array.dtype) == array).all()


def test_capacity():
    device = Simulator(memory_bytes=1000)
    address = device.allocate(600)
    with pytest.raises(MemoryError, match="400 free"):
        device.allocate(600)
    device.free(address)
    device.allocate(1000)
    assert device.allocated_bytes == 1000


def test_use_after_free(device):
    address = put(device, np.zeros(4, np.uint32))
    device.free(address)
    put(device, np.zeros(4, np.uint32))
    for attempt in (
        lambda: device.launch(increment(device, address, 1)),
        lambda: device.free(address),
        lambda: get(device, address, 1, np.uint8),
    ):
        with pytest.raises(DeviceError, match="has been freed"):
            attempt()


@pytest.mark.parametrize("nbytes", [4, 24])
def test_forgotten_memory_is_uninitialized(device, nbytes):
    address, other = put(device, np.zeros(8, np.uint32)), put(device, np.zeros(8, np.uint32))
    device.forget(address + 4, nbytes)
    device.copy(other, address, 32)
    assert get(device, other, 1, np.uint32) == get(device, other + 28, 1, np.uint32) == 0
    with pytest.raises(DeviceError, match="block 0, thread 1: uninitialized read"):
        device.launch(increment(device, other, 2))
    with pytest.raises(DeviceError, match="download: uninitialized read at offset 4"):
        get(device, address, 8, np.uint32)


def test_the_last_blocks_of_a_huge_grid(device):
    blocks = 700_000_000
    address = device.allocate(16 * blocks)
    device.forget(address, 16 * blocks)
    device.upload(tail := address + 16 * (blocks - 2), np.arange(8, dtype=np.uint32))
    device.only_blocks = range(blocks - 2, blocks)
    device.launch(increment(device, address, blocks))
    assert get(device, tail, 8, np.uint32).tolist() == list(range(1, 9))


def test_bounds_within_an_allocation(device):
    address = put(device, np.zeros(64, np.uint32))
    device.bounds = [(address, 20)]
    device.launch(increment(device, address, 1))
    with pytest.raises(DeviceError, match="block 1, thread 1: out-of-bounds"):
        device.launch(increment(device, address, 2))


def test_an_endless_loop_is_reported(device):
    device.step_limit = 1000
    with pytest.raises(DeviceError, match=r"line 8.*still running"):
        device.launch(Launch(device.load(by_hand("again: bra again;"), ["k"])[0], 1, 1, (0,)))
