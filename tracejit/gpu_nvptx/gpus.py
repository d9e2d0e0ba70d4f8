"""The GPUs of this process: each one's driver and allocator, opened when it is first used."""

from __future__ import annotations

import threading

import numpy as np

from tracejit.gpu_nvptx.driver.allocator import Allocation, Allocator, Borrowed
from tracejit.gpu_nvptx.driver.interface import Driver
from tracejit.runtime.buffers import aligned_empty, bytes_of
from tracejit.runtime.devices import SIMULATOR, Device
from tracejit.trace.types import ArrayType

opened: dict[Device, Gpu] = {}
_opening = threading.Lock()


class Gpu:
    def __init__(self, driver: Driver, exact: bool) -> None:
        self.driver, self.allocator = driver, Allocator(driver, exact=exact)

    def upload(self, host: np.ndarray) -> Allocation:
        memory = self.allocator.take(host.nbytes)
        if host.size:
            self.driver.upload(memory.address, bytes_of(host))
        return memory

    def download(self, memory: Allocation, type: ArrayType) -> np.ndarray:
        host = aligned_empty(type.shape, type.dtype)
        if host.size:
            self.allocator.after_waiting(
                self.driver.download, host.reshape(-1).view(np.uint8), memory.address
            )
        return host

    def duplicate(self, memory: Allocation | Borrowed) -> Allocation:
        copy = self.allocator.take(memory.nbytes)
        self.driver.copy(copy.address, memory.address, memory.nbytes)
        return copy

    def synchronize(self) -> None:
        self.allocator.after_waiting(self.driver.synchronize)


def _driver(device: Device) -> Driver:
    if device == SIMULATOR:
        from tracejit.gpu_nvptx.simulator import Simulator

        return Simulator()
    from tracejit.gpu_nvptx.driver.cuda import CudaDriver

    return CudaDriver(device.id)


def open_gpu(device: Device) -> Gpu:
    if device not in opened:
        with _opening:
            if device not in opened:
                opened[device] = Gpu(_driver(device), exact=device == SIMULATOR)
    return opened[device]
