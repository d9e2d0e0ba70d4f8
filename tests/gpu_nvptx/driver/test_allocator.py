import copy
import gc
import itertools
import sys
import threading

import numpy as np
import pytest

from tracejit.gpu_nvptx.driver.allocator import Allocator, size_class
from tracejit.gpu_nvptx.driver.interface import DeviceError, Properties
from tracejit.gpu_nvptx.simulator import Simulator


class Ledger:
    """The memory half of a driver, which only keeps accounts."""

    def __init__(self, memory_bytes=1 << 20):
        self.properties = Properties("Ledger", 90, 1, memory_bytes)
        self.blocks, self.forgotten, self.addresses = {}, [], itertools.count(256, 1 << 32)

    def allocate(self, nbytes):
        assert nbytes > 0
        if sum(self.blocks.copy().values()) + nbytes > self.properties.memory_bytes:
            raise MemoryError
        address = next(self.addresses)
        self.blocks[address] = nbytes
        return address

    def free(self, address):
        del self.blocks[address]

    def forget(self, address, nbytes):
        self.forgotten.append((address, nbytes))


def test_size_classes_are_few_and_waste_little():
    sizes = sorted({*range(3000), *(int(1.01**power) for power in range(2600))})
    for size in sizes:
        rounded = size_class(size)
        assert rounded % 256 == 0 and size_class(rounded) == rounded
        assert size <= rounded <= size + min(max(size // 8, 256), 32 << 20)
    assert len({size_class(size) for size in sizes if 1 << 20 < size <= 1 << 21}) == 8


def test_a_dropped_block_is_reused_and_forgotten():
    allocator = Allocator(ledger := Ledger())
    first, second = allocator.take(1000), allocator.take(1000)
    address = first.address
    assert (first.nbytes, ledger.forgotten) == (1000, []) and second.address != address
    del first
    assert (allocator.bytes_in_use, allocator.bytes_cached) == (1024, 1024)
    third = allocator.take(900)
    assert (third.address, third.nbytes, ledger.forgotten) == (address, 900, [(address, 1024)])
    del third
    allocator.clear()
    assert (allocator.bytes_in_use, allocator.bytes_cached) == (1024, 0)
    assert ledger.blocks == {second.address: 1024}


@pytest.mark.parametrize("exact", [False, True])
def test_odd_requests(exact):
    allocator = Allocator(Ledger(), exact=exact)
    first, second = allocator.take(0), allocator.take(0)
    assert first.nbytes == 0 and first.address != second.address
    with pytest.raises(ValueError, match="got -1"):
        allocator.take(-1)
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(first)


def test_the_cache_and_garbage_are_freed_before_giving_up():
    allocator = Allocator(Ledger(4096))
    allocator.take(3000)
    cycle = [allocator.take(2048)]
    assert allocator.bytes_cached == 0
    with pytest.raises(MemoryError, match="3,000 bytes on Ledger: arrays hold 2,048 of its 4,096"):
        allocator.take(3000)
    cycle.append(cycle)
    gc.disable()
    try:
        del cycle
        assert allocator.take(4096).nbytes == 4096
    finally:
        gc.enable()


def test_threads_and_collections_never_share_a_block():
    allocator, owners, clashes = Allocator(ledger := Ledger(1 << 30)), {}, []

    def work(index):
        for step in range(2000):
            cycle = [allocator.take(256 * (step % 3))]
            address = cycle[0].address
            if owners.setdefault(address, index) != index or address not in ledger.blocks:
                clashes.append(address)
            if step % 100 == 0:
                allocator.clear()
            if step % 2:
                cycle.append(cycle)
            del owners[address]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    gc.collect()
    assert (clashes, allocator.bytes_in_use) == ([], 0)
    assert allocator.bytes_cached == sum(ledger.blocks.values())


def test_exact_sizes_let_the_simulator_see_an_overrun():
    simulator = Simulator()
    memory = Allocator(simulator, exact=True).take(12)
    simulator.upload(memory.address, np.zeros(12, np.uint8))
    with pytest.raises(DeviceError):
        simulator.upload(memory.address, np.zeros(13, np.uint8))
