"""Checks of CudaDriver that run inside a stand-in process. `test_cuda.py` starts it and reports on each."""

import gc
import os
import threading
import traceback
import warnings

import ml_dtypes
import numpy as np
import pytest

from tests.gpu_nvptx.driver import stand_in_device
from tracejit.gpu_nvptx.driver import cuda
from tracejit.gpu_nvptx.driver.allocator import Allocator
from tracejit.gpu_nvptx.driver.cuda import CudaDriver
from tracejit.gpu_nvptx.driver.interface import DeviceError, Launch, Properties

DEVICES = {"capabilities": (90, 75, 70, 86), "memory_bytes": 16 << 20}
PTX = """
.version 7.0
.target sm_75
.address_size 64

// x[i] = x[i] * scale + shift
.visible .entry affine(.param .u64 x, .param .u64 scale, .param .u64 shift)
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<7>;
    ld.param.u64 %rd0, [x];
    ld.param.u64 %rd1, [scale];
    ld.param.u64 %rd2, [shift];
    mov.u32 %r0, %ctaid.x;
    mov.u32 %r1, %ntid.x;
    mov.u32 %r2, %tid.x;
    mad.lo.s32 %r3, %r0, %r1, %r2;
    mul.wide.u32 %rd3, %r3, 8;
    add.s64 %rd4, %rd0, %rd3;
    ld.global.u64 %rd5, [%rd4];
    mad.lo.s64 %rd6, %rd5, %rd1, %rd2;
    st.global.u64 [%rd4], %rd6;
    ret;
}

.visible .entry nothing()
{
    ret;
}
"""
START = np.arange(64)
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def run_all(gpu, checks=CHECKS, argument=lambda: CudaDriver(0)):
    """{check: its traceback, or "" if it passed}."""
    outcomes = dict.fromkeys(checks, "")
    for name, function in checks.items():
        try:
            function(gpu, argument())
        except (Exception, pytest.fail.Exception):
            outcomes[name] = traceback.format_exc()
    return outcomes


def put(driver, values=START):
    address = driver.allocate(values.nbytes)
    driver.upload(address, values)
    return address


def get(driver, address, like=START):
    values = np.empty_like(like)
    driver.download(values, address)
    return values


def affine(driver):
    return driver.load(PTX, ["affine"])[0]


@check
def devices_and_their_properties(gpu, driver):
    assert (cuda.device_count(), cuda.missing()) == (4, None)
    assert driver.properties == Properties("Stand-in 90", 90, 4, 16 << 20)
    assert CudaDriver(1).properties.capability == 75
    with pytest.raises(DeviceError, match=r"gpu:2: .* sm_75 .* Stand-in 70 is sm_70.*TRACEJIT_DEVICE=cpu"):
        CudaDriver(2)
    for ordinal in (-1, 4):
        with pytest.raises(DeviceError, match=f"gpu:{ordinal}: .* finds gpu:0 to gpu:3"):
            CudaDriver(ordinal)


@check
def launches_are_queued_with_all_64_bits_of_each_argument(gpu, driver):
    nothing, kernel = driver.load(PTX, ["nothing", "affine"])
    x, before = put(driver), gpu.queued
    driver.launch(Launch(kernel, 2, 32, (x, 1 << 40, (1 << 64) - 5)))
    driver.launch(Launch(nothing, 1, 1, ()))
    driver.launch(Launch(kernel, 1, 64, (x, -3, np.int64(7))))
    y = driver.allocate(START.nbytes)
    driver.copy(y, x, START.nbytes)
    assert gpu.queued == before + 4
    assert np.array_equal(get(driver, y), (START * (1 << 40) - 5) * -3 + 7)


@check
def a_source_may_change_as_soon_as_upload_returns(gpu, driver):
    # Enough to go round the staging memory, then one too large for it.
    sizes = [3, *[cuda.STAGED_UPLOAD_BYTES] * 9, cuda.STAGED_UPLOAD_BYTES + 1]
    addresses = []
    for value, size in enumerate(sizes, 1):
        source = np.full(size, value, np.uint8)
        addresses.append(put(driver, source))
        source[:] = 0
    for value, (size, address) in enumerate(zip(sizes, addresses), 1):
        assert (get(driver, address, np.empty(size, np.uint8)) == value).all()
        driver.free(address)


@check
def arrays_of_every_kind_make_the_round_trip(gpu, driver):
    frozen = np.frombuffer(b"read-only", np.uint8)
    for values in (np.array(7), np.ones((2, 3), ml_dtypes.bfloat16), np.empty((0, 3)), frozen):
        assert np.array_equal(get(driver, put(driver, values), values), values)
    x = put(driver)
    driver.copy(x, x, 0)
    with pytest.raises(ValueError, match="upload: expected a C-contiguous array"):
        driver.upload(x, START[::2])
    with pytest.raises(ValueError, match="download: expected a C-contiguous array"):
        driver.download(np.empty((2, 3)).T, x)
    with pytest.raises(ValueError, match="download: expected a writable array"):
        driver.download(frozen, x)


@check
def graphs_replay_in_order_and_keep_their_module(gpu, driver):
    kernel, x = affine(driver), put(driver)
    graph = driver.record([Launch(kernel, 2, 32, (x, 2, shift)) for shift in (1, 10, 100)])
    del kernel
    assert np.array_equal(get(driver, x), START)
    driver.replay(graph)
    driver.replay(driver.record([]))
    driver.replay(graph)
    assert np.array_equal(get(driver, x), (START * 8 + 124) * 8 + 124)
    assert gpu.alive("template") == 0


@check
def what_is_dropped_is_released_after_its_work(gpu, driver):
    modules, graphs, x = gpu.alive("module"), gpu.alive("graph"), put(driver)
    driver.launch(Launch(affine(driver), 1, 64, (x, 1, 1)))
    cycle = [driver.record([Launch(affine(driver), 1, 64, (x, 3, 0))])]
    cycle.append(cycle)
    driver.replay(cycle[0])
    calls = len(gpu.calls)
    del cycle
    collector = threading.Thread(target=gc.collect)
    collector.start()
    collector.join()
    assert len(gpu.calls) == calls
    assert np.array_equal(get(driver, x), (START + 1) * 3)
    assert (gpu.alive("module"), gpu.alive("graph")) == (modules, graphs)
    for _ in range(3 * cuda.DROPPED_LIMIT):
        driver.record([])
    assert gpu.alive("graph") <= graphs + cuda.DROPPED_LIMIT


@check
def free_waits_for_work_on_the_memory(gpu, driver):
    x, y = put(driver), driver.allocate(START.nbytes)
    driver.copy(y, x, START.nbytes)
    driver.free(x)
    assert np.array_equal(get(driver, y), START)


@check
def threads_share_two_devices(gpu, driver):
    drivers, results = [driver, CudaDriver(1)], []

    def work(index):
        pairs = [(each, put(each)) for each in drivers]
        for _ in range(3):
            for each, x in pairs:
                each.replay(each.record([Launch(affine(each), 1, 64, (x, 1, index))]))
        results.extend(np.array_equal(get(each, x), START + 3 * index) for each, x in pairs)

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True] * 8


@check
def mistakes_are_explained(gpu, driver):
    with pytest.raises(DeviceError, match=r"(?s)cuModuleLoadDataEx failed with \w+INVALID_PTX.*\n.*juggle"):
        driver.load(PTX.replace("add.s64", "juggle.s64"), ["affine"])
    with pytest.raises(DeviceError, match=r"CUDA_ERROR_NOT_FOUND.*'absent'"):
        driver.load(PTX, ["absent"])
    short = Launch(affine(driver), 1, 1, (0, 0))
    for attempt in (lambda: driver.launch(short), lambda: driver.record([short])):
        with pytest.raises(DeviceError, match="affine takes 3 arguments, but got 2"):
            attempt()
    with pytest.raises(DeviceError, match="cuLaunchKernel failed with CUDA_ERROR_INVALID_VALUE"):
        driver.launch(Launch(short.kernel, 1, 2048, (0, 0, 0)))
    with pytest.raises(DeviceError, match=r"cuMemcpyHtoDAsync .* not within one allocation"):
        driver.upload(driver.allocate(8), START)
    assert gpu.alive("template") == 0


@check
def a_kernel_fault_shows_at_the_next_wait_and_stays(gpu, _):
    driver = CudaDriver(3)
    driver.launch(Launch(affine(driver), 100, 64, (put(driver), 1, 1)))
    with pytest.raises(DeviceError, match=r"(?s)cuStreamSynchronize .*ILLEGAL_ADDRESS.*launched earlier"):
        driver.synchronize()
    with pytest.raises(DeviceError, match="cuMemAlloc failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
        driver.allocate(8)


@check
def running_out_of_memory(gpu, driver):
    with pytest.raises(MemoryError, match="on a GPU that has 16,777,216"):
        driver.allocate(1 << 70)
    affine(driver)
    modules = gpu.alive("module")
    gpu.fail("cuMemAlloc", stand_in_device.OUT_OF_MEMORY)
    driver.allocate(8)
    assert gpu.alive("module") == modules - 1
    allocator = Allocator(driver)
    allocator.take(10 << 20)
    held = allocator.take(12 << 20)
    with pytest.raises(MemoryError, match="cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY"):
        driver.allocate(8 << 20)
    del held
    allocator.clear()


@check
def every_return_code_is_checked(gpu, _):
    def use_everything():
        driver = CudaDriver(0)
        x, y = put(driver), put(driver)
        launch = Launch(affine(driver), 1, 64, (x, 1, 1))
        driver.launch(launch)
        driver.replay(driver.record([launch]))
        driver.copy(y, x, START.nbytes)
        driver.order_streams(int(driver.stream), int(CudaDriver(0).stream))
        driver.synchronize_device()
        cuda.ordinal_of(x)
        del launch
        driver.free(x)
        get(driver, y)

    entry_points = {name for name in dir(gpu) if name.startswith("cu")}
    # The first three fail in test_cuda.py, in processes of their own.
    for name in sorted(
        entry_points - {"cuDriverGetVersion", "cuInit", "cuDeviceGetCount", "cuGetErrorString"}
    ):
        gpu.fail(name)
        called = name.removesuffix("WithFlags")  # As the bindings spell it.
        with pytest.raises(DeviceError, match=f"^{called} failed with CUDA_ERROR_UNKNOWN: injected failure"):
            use_everything()
    gpu.fail("cuDeviceGet")
    gpu.fail("cuGetErrorString")
    with pytest.raises(DeviceError, match=r"^cuDeviceGet failed with CUDA_ERROR_UNKNOWN\.$"):
        use_everything()


@check
def a_forked_child_is_told_what_to_do(gpu, driver):
    kernel, x = affine(driver), put(driver)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 warns of BLAS's threads.
        child = os.fork()
    if child == 0:
        try:
            del kernel
            for attempt in (driver.synchronize, lambda: driver.upload(x, START), CudaDriver):
                with pytest.raises(DeviceError, match=r"forked .*spawn"):
                    attempt()
            os._exit(cuda.device_count())
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    driver.launch(Launch(kernel, 1, 64, (x, 2, 0)))
    assert np.array_equal(get(driver, x), START * 2)


@check
def the_stand_in_refuses_misuse(gpu, driver):
    from cuda.bindings import driver as api

    statuses = []
    thread = threading.Thread(target=lambda: statuses.append(api.cuMemAlloc(8)[0]))
    thread.start()
    thread.join()
    with driver.context:
        statuses += [api.cuStreamSynchronize(0)[0], api.cuModuleUnload(8)[0], api.cuMemAlloc(0)[0]]
    kernel = driver.load(PTX, ["nothing"])[0]
    with CudaDriver(1).context:
        statuses.append(api.cuModuleUnload(kernel.module.handle)[0])
    expected = ["CONTEXT", "HANDLE", "HANDLE", "VALUE", "CONTEXT"]
    assert [status.name.removeprefix("CUDA_ERROR_INVALID_") for status in statuses] == expected
