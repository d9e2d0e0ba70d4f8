"""Sharing a GPU with another library. These run inside a stand-in process, which `test_cuda.py` starts."""

import ctypes
import gc
import weakref

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.gpu_nvptx.driver.checks import get, put
from tracejit.gpu_nvptx.driver import allocator
from tracejit.numpy.interop import dlpack

CHECKS = {}
X = np.arange(24, dtype=np.float32).reshape(4, 6)
double = tracejit.jit(lambda x: 2 * x)


def check(function):
    CHECKS[function.__name__] = function
    return function


class Tensor:
    """An array of the other library, whose `driver` has its own stream. Its values are still queued."""

    def __init__(self, driver, values=X, view=lambda x: x, **changes):
        self.driver, self.address, shown = driver, put(driver, values), view(values)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": shown.shape,
            "typestr": shown.dtype.str,
            "strides": shown.strides,
            "data": (self.address + shown.ctypes.data - values.ctypes.data, False),
            "stream": int(driver.stream),
        } | changes


class TorchLike:
    """It offers DLPack, and refuses NumPy."""

    def __init__(self, *args, **options):
        self.tensor = Tensor(*args, **options)

    def __array__(self, *args, **options):
        raise TypeError("copy it to the host first")

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream, max_version):
        self.tensor.driver.order_streams(int(self.tensor.driver.stream), stream)
        self.__array_interface__ = self.tensor.__cuda_array_interface__
        capsule = np.asarray(self).__dlpack__(max_version=max_version)
        del self.__array_interface__
        dlpack._header_of(capsule).device_type = 2
        return capsule


def clone(other, address):
    """Queue a copy on the other library's stream."""
    target = other.allocate(X.nbytes)
    other.copy(target, address, X.nbytes)
    return target


def through_dlpack(other, x):
    return clone(other, dlpack._header_of(_capsule := x.__dlpack__(stream=int(other.stream))).data)


def through_interface(other, x):
    return clone(other, x.__cuda_array_interface__["data"][0])


@check
def an_exported_buffer_is_not_reused_while_its_consumer_has_work_queued(gpu, other):
    for consume in (through_dlpack, through_interface):
        cloned = consume(other, double(X))
        later = [double(X + n).block_until_ready() for n in range(3)]
        assert np.array_equal(get(other, cloned, X), 2 * X) and np.array_equal(later[2], 2 * X + 4)


@check
def a_buffer_that_was_exported_is_not_overwritten_by_donation(gpu, other):
    negate = tracejit.jit(lambda x: -x, donate_argnums=0)
    for consume in (through_dlpack, through_interface) * 3:
        cloned = consume(other, x := double(X))
        assert np.array_equal(negate(x), -2 * X) and np.array_equal(get(other, cloned, X), 2 * X)


@check
def exporting_waits_rarely_and_holds_little(gpu, other):
    x, count = double(X), 3 * allocator.WAITING_BLOCKS
    memory, before = x.residence.accelerator.allocator, len(gpu.calls)
    used = memory.bytes_in_use
    for _ in range(count):
        x.__dlpack__(stream=int(other.stream), copy=True)
    calls = gpu.calls[before:]
    assert 2 <= calls.count("cuCtxSynchronize") <= 3 and "cuStreamSynchronize" not in calls
    assert calls.count("cuMemAlloc") <= allocator.WAITING_BLOCKS
    tracejit.clear_caches()
    assert memory.bytes_in_use <= used


@check
def the_interface_describes_the_array_and_survives_donation(gpu, other):
    x = double(X)
    interface = x.__cuda_array_interface__
    address = x.residence.memory.address
    expected = {"version": 3, "shape": (4, 6), "typestr": "<f4", "strides": None, "stream": None}
    assert interface == expected | {"data": (address, True)}
    x.delete()
    tracejit.clear_caches()
    assert np.array_equal(get(other, address, X), 2 * X)
    assert double(X[:0]).__cuda_array_interface__["data"] == (0, True)
    for y in (x, tracejit.device_put(X, "cpu"), tnp.ones(2, "bfloat16"), tracejit.random.key(0)):
        assert not hasattr(y, "__cuda_array_interface__")


@check
def asarray_copies_within_the_gpu_after_the_producer_and_before_its_next_write(gpu, other):
    views = [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: x.ravel()[1:], lambda x: x[:0]]
    for kind, view in [(kind, view) for kind in (Tensor, TorchLike) for view in views]:
        source, before = kind(other, X, view), len(gpu.calls)
        x = tnp.asarray(source)
        assert "cuMemcpyDtoHAsync" not in gpu.calls[before:] and str(x.device) == "gpu:0"
        other.upload(getattr(source, "tensor", source).address, -X)
        other.synchronize()
        np.testing.assert_array_equal(x, view(X), strict=True)
    assert np.array_equal(tnp.array([Tensor(other), Tensor(other, version=2, stream=None)]), [X, X])


@check
def borrowed_memory_outlives_our_kernels_and_no_finalizer_calls_cuda(gpu, other):
    for kind in (Tensor, TorchLike):
        source = kind(other)
        alive, x = weakref.ref(source), tnp.asarray(source, copy=False)
        assert x.residence.memory.address == getattr(source, "tensor", source).address
        y, before = double(x), len(gpu.calls)
        del source, x
        gc.collect()
        assert len(gpu.calls) == before and alive() is not None
        assert np.array_equal(y, 2 * X) and alive() is None


@check
def borrowed_memory_that_is_passed_on_waits_for_its_consumer(gpu, other):
    alive = weakref.ref(source := Tensor(other))
    cloned = through_dlpack(other, tnp.asarray(source, copy=False))
    del source
    double(X).block_until_ready()
    assert alive() is not None
    tracejit.clear_caches()
    assert alive() is None and np.array_equal(get(other, cloned, X), X)


@check
def a_copy_is_flagged(gpu, other):
    def flags(x, **options):
        capsule = x.__dlpack__(max_version=(1, 0), **options)
        return ctypes.c_uint64.from_address(
            dlpack._capsule_pointer(capsule, b"dltensor_versioned") + 24
        ).value

    for x in (double(X), tracejit.device_put(X, "cpu")):
        assert (flags(x), flags(x, copy=True)) == (1, 2)
    assert flags(double(X), dl_device=(1, 0)) & 2


@check
def the_callers_context_is_left_as_it_was(gpu, other):
    from cuda.bindings import driver as api

    theirs = api.cuDevicePrimaryCtxRetain(1)[1]
    for expected in (0, int(theirs)):
        if expected:
            api.cuCtxPushCurrent(theirs)
        x = tnp.asarray(Tensor(other))
        for _ in range(6):
            x = double(x) - x
        gpu.fail("cuLaunchKernel")
        with pytest.raises(RuntimeError, match="cuLaunchKernel failed"):
            double(x)
        assert np.array_equal(x, X) and int(api.cuCtxGetCurrent()[1]) == expected
    api.cuCtxPopCurrent()


@check
def mistakes_in_sharing_are_explained(gpu, other):
    for attempt, kind, message in [
        (lambda: double(X).__dlpack__(stream="main"), ValueError, "stream's handle"),
        (lambda: tnp.asarray(Tensor(other, stream=0)), ValueError, "0 as a stream"),
        (lambda: tnp.asarray(Tensor(other, mask=X)), TypeError, "lose its mask"),
        (lambda: tnp.asarray(Tensor(other, typestr=">f4")), BufferError, "byte order"),
        (lambda: tnp.asarray(Tensor(other, X, np.transpose), copy=False), ValueError, "not contiguous"),
        (lambda: tnp.asarray(Tensor(other, data=(64, False))), RuntimeError, "not a device address"),
        (lambda: double(Tensor(other)), TypeError, "asarray"),
        (lambda: tracejit.grad(lambda x: x * tnp.asarray(Tensor(other)).sum())(1.0), TypeError, "outside"),
    ]:
        with pytest.raises(kind, match=message):
            attempt()
