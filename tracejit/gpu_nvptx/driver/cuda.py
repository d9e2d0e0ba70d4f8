"""A real GPU, through NVIDIA's cuda-bindings and the CUDA driver API."""

from __future__ import annotations

import array
import collections
import ctypes
import functools
import importlib
import importlib.util
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.gpu_nvptx.driver import native
from tracejit.gpu_nvptx.driver.interface import DeviceError, Launch, Properties, Table, UnsupportedGpu

OLDEST_CAPABILITY = 75
OLDEST_DRIVER = 12000
"""CUDA 12.0, as `cuDriverGetVersion` writes it."""
STAGING_BYTES = 8 << 20
STAGED_UPLOAD_BYTES = 1 << 20
DROPPED_LIMIT = 64
"""With this many dropped modules and graphs waiting, making another first waits to release them."""

_NATIVE_SECONDS = 0.02
"""A native loop comes back to Python about this often, so that Ctrl-C and other threads get their turn."""

_KERNEL_FAULTS = {
    "CUDA_ERROR_ASSERT",
    "CUDA_ERROR_HARDWARE_STACK_ERROR",
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_ILLEGAL_INSTRUCTION",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "CUDA_ERROR_INVALID_PC",
    "CUDA_ERROR_LAUNCH_FAILED",
    "CUDA_ERROR_LAUNCH_TIMEOUT",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
}
_NO_DEVICE = "the NVIDIA driver finds no device. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
_FORKED = (
    "CUDA cannot be used in a process forked from one that had started it. "
    'Start processes with multiprocessing.get_context("spawn"), or fork before the first array operation.'
)
_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*\(([^)]*)\)")

_api: Any = None
"""The module `cuda.bindings.driver`, once `_probe` has imported it."""
_forked = False


def _after_fork() -> None:
    global _forked
    _forked = True


def _call(name: str, *args: Any) -> Any:
    """Call the driver, raise if it failed, and return its result if it has one."""
    answer = getattr(_api, name)(*args)
    if answer[0]:
        raise _failure(name, answer[0])
    return answer[-1]


def _failure(name: str, status: Any) -> Exception:
    unknown, text = _api.cuGetErrorString(status)
    message = f"{name} failed with {status.name}"
    message += "." if unknown else f": {text.decode(errors='replace')}."
    if status.name in _KERNEL_FAULTS:
        message += " A kernel launched earlier is at fault, and this process cannot use the GPU again."
    return (MemoryError if status.name == "CUDA_ERROR_OUT_OF_MEMORY" else DeviceError)(message)


def _native_failure(outcome: int) -> Exception:
    if _forked:
        return DeviceError(_FORKED)
    return _failure(native.ENTRY_POINTS[outcome >> 16], _api.CUresult(outcome & 0xFFFF))


@functools.cache
def _entry_points() -> list[int]:
    """The addresses of those that native code calls, with the signatures of the oldest driver."""
    answers = [_api.cuGetProcAddress(name.encode(), OLDEST_DRIVER, 0) for name in native.ENTRY_POINTS]
    for name, (status, address, _) in zip(native.ENTRY_POINTS, answers):
        if status or not address:
            raise DeviceError(f"the NVIDIA driver has no {name}. Install one for CUDA 12 or later.")
    return [int(answer[1]) for answer in answers]


def _extra_installed() -> bool:
    # Looking for a submodule imports its parent, which must not be somebody's script named cuda.py.
    parent = importlib.util.find_spec("cuda")
    return bool(parent and parent.submodule_search_locations and importlib.util.find_spec("cuda.bindings"))


@functools.cache
def _probe() -> tuple[int, str | None]:
    """The number of devices, and the reason if that is 0."""
    global _api
    if not _extra_installed():
        return 0, "the `cuda` extra is not installed. In tracejit's clone, run: pip install '.[cuda]'"
    try:
        # Importing the bindings takes a tenth of a second, so look for the driver first.
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return 0, f"the NVIDIA driver is not installed ({error}). Install one for CUDA 12 or later."
    try:
        _api = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        return 0, f"the `cuda` extra does not load ({error}). Run: pip install --upgrade cuda-bindings"
    try:
        version = _call("cuDriverGetVersion")
        if version < OLDEST_DRIVER:
            found = f"{version // 1000}.{version % 1000 // 10}"
            return 0, f"the NVIDIA driver is for CUDA {found}. Install one for CUDA 12 or later."
        os.register_at_fork(after_in_child=_after_fork)
        (status,) = _api.cuInit(0)
        if status.name == "CUDA_ERROR_NO_DEVICE":
            return 0, _NO_DEVICE
        if status:
            raise _failure("cuInit", status)
        count = _call("cuDeviceGetCount")
    except (RuntimeError, MemoryError) as error:
        # The bindings raise RuntimeError themselves when the library lacks an entry point.
        return 0, f"the NVIDIA driver does not start ({error}). Check `nvidia-smi`; CUDA 12 is the minimum."
    return count, None if count else _NO_DEVICE


def device_count() -> int:
    """How many GPUs this process can see. It is 0 if anything is absent, and `missing` says what."""
    return 0 if _forked else _probe()[0]


def missing() -> str | None:
    """What keeps this process from using a GPU and how to get it, or None if nothing does."""
    return _FORKED if _forked else _probe()[1]


def ordinal_of(address: int) -> int:
    """The number of the GPU that holds an address of another library's."""
    if reason := missing():
        raise DeviceError(f"cannot use an array on a GPU: {reason}")
    attribute = _api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(_call("cuPointerGetAttribute", attribute, address))


class _CurrentContext:
    """Inside a `with` block the thread has this context. Afterwards it has its caller's again, or none."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def __enter__(self) -> None:
        if _forked:
            raise DeviceError(_FORKED)
        _call("cuCtxPushCurrent", self.handle)

    def __exit__(self, *exception: Any) -> None:
        _call("cuCtxPopCurrent")


class Module:
    """Loaded PTX. It is unloaded once its kernels, and the graphs that hold them, are all dropped."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


class CudaKernel:
    def __init__(self, module: Module, name: str, parameter_count: int) -> None:
        self.module, self.name, self.parameter_count = module, name, parameter_count
        try:
            self.handle = _call("cuModuleGetFunction", module.handle, name.encode())
        except DeviceError as error:
            raise DeviceError(f"{error} The kernel asked for is {name!r}.") from None


class CudaGraph:
    def __init__(self, handle: Any) -> None:
        self.handle = handle


def _pack(launch: Launch) -> tuple[array.array, int]:
    """A buffer of the arguments and a pointer to each, and the address of those pointers."""
    kernel, count = launch.kernel, len(launch.arguments)
    if count != kernel.parameter_count:
        # The driver cannot know, and would follow whatever lies past the last pointer.
        raise DeviceError(f"launch: {kernel.name} takes {kernel.parameter_count} arguments, but got {count}.")
    try:
        words = array.array("Q", launch.arguments * 2)
    except OverflowError:
        words = array.array("Q", [int(word) % (1 << 64) for word in launch.arguments] * 2)
    start = words.buffer_info()[0]
    pointers = start + 8 * count
    words[count:] = array.array("Q", range(start, pointers, 8))
    return words, pointers if count else 0


def _host_address(operation: str, values: np.ndarray) -> int:
    if not values.flags.c_contiguous:
        raise ValueError(
            f"{operation}: expected a C-contiguous array, but got strides {values.strides} "
            f"for shape {values.shape}. Use np.ascontiguousarray."
        )
    return values.ctypes.data


class CudaDriver:
    """One GPU's primary context and one stream on it, both kept until the process ends.

    Finalizers never call CUDA, since they run in any thread, in forked children and during exit, and
    perhaps while the GPU still runs what was dropped. They leave a note, which `synchronize` acts on.
    """

    properties: Properties

    def __init__(self, ordinal: int = 0) -> None:
        if reason := missing():
            raise DeviceError(f"cannot use gpu:{ordinal}: {reason}")
        count = device_count()
        if not 0 <= ordinal < count:
            present = "only gpu:0" if count == 1 else f"gpu:0 to gpu:{count - 1}"
            raise DeviceError(f"cannot use gpu:{ordinal}: the NVIDIA driver finds {present}.")
        device, attributes = _call("cuDeviceGet", ordinal), _api.CUdevice_attribute
        major, minor, multiprocessors = (
            _call("cuDeviceGetAttribute", getattr(attributes, f"CU_DEVICE_ATTRIBUTE_{name}"), device)
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        name = _call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode(errors="replace")
        capability = 10 * major + minor
        if capability < OLDEST_CAPABILITY:
            raise UnsupportedGpu(
                f"cannot use gpu:{ordinal}: it takes sm_{OLDEST_CAPABILITY} (Turing) or later, but "
                f"{name} is sm_{capability}. Set TRACEJIT_DEVICE=cpu, or choose another GPU."
            )
        self.properties = Properties(name, capability, multiprocessors, _call("cuDeviceTotalMem", device))
        self.context = _CurrentContext(_call("cuDevicePrimaryCtxRetain", device))
        with self.context:
            self.stream = _call("cuStreamCreate", _api.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
            self._event = _call("cuEventCreate", _api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
            staging = int(_call("cuMemHostAlloc", STAGING_BYTES + 1, 0))
        handles = int(self.context.handle), int(self.stream)
        # Native code shares this. The byte after the staging memory takes a loop's predicate.
        self._state = native.Stream(
            tuple(_entry_points()), *handles, staging, STAGING_BYTES, 0, staging + STAGING_BYTES
        )
        self._dropped: collections.deque[tuple[str, Any, Any]] = collections.deque()
        # Guards the staging memory, the event, and graphs, which CUDA does not make safe between threads.
        self._lock = threading.RLock()

    def allocate(self, nbytes: int) -> int:
        """The address of new memory. Raises MemoryError if there is not enough."""
        with self.context:
            if nbytes > self.properties.memory_bytes:
                total = self.properties.memory_bytes
                raise MemoryError(f"cannot allocate {nbytes:,} bytes on a GPU that has {total:,}.")
            try:
                return int(_call("cuMemAlloc", max(nbytes, 1)))
            except MemoryError:
                if not self._dropped:
                    raise
            self.synchronize()  # Dropped modules and graphs hold device memory too.
            return int(_call("cuMemAlloc", max(nbytes, 1)))

    def free(self, address: int) -> None:
        """Wait for the queued work, which cuMemFree does not promise to do, and release the memory."""
        self.synchronize()
        with self.context:
            _call("cuMemFree", address)

    def upload(self, address: int, source: np.ndarray) -> None:
        """Copy a contiguous array to the device. One larger than STAGED_UPLOAD_BYTES waits for its turn.

        An asynchronous copy may read its source after the call returns: it does if the source is pinned,
        and nothing is promised if it is pageable. So the source is either our own copy, or waited for.
        """
        host, nbytes = _host_address("upload", source), source.nbytes
        with self.context:
            if nbytes > STAGED_UPLOAD_BYTES:
                _call("cuMemcpyHtoDAsync", address, host, nbytes, self.stream)
                self.synchronize()
            elif nbytes:
                with self._lock:
                    if self._state.staged_bytes + nbytes > STAGING_BYTES:
                        _call("cuStreamSynchronize", self.stream)
                        self._state.staged_bytes = 0
                    staged = self._state.staging + self._state.staged_bytes
                    self._state.staged_bytes += -(-nbytes // 256) * 256
                    ctypes.memmove(staged, host, nbytes)
                    _call("cuMemcpyHtoDAsync", address, staged, nbytes, self.stream)

    def download(self, destination: np.ndarray, address: int) -> None:
        """Fill a contiguous array from the device, after all queued work."""
        host = _host_address("download", destination)
        if not destination.flags.writeable:
            raise ValueError("download: expected a writable array, but got a read-only one. Use np.empty.")
        if destination.nbytes:
            with self.context:
                _call("cuMemcpyDtoHAsync", host, address, destination.nbytes, self.stream)
        self.synchronize()

    def copy(self, destination: int, source: int, nbytes: int) -> None:
        """Queue a copy between two ranges of device memory that do not overlap."""
        if nbytes:
            with self.context:
                _call("cuMemcpyDtoDAsync", destination, source, nbytes, self.stream)

    def forget(self, address: int, nbytes: int) -> None:
        """Nothing to do: hardware keeps no record of what was written."""

    def load(self, ptx: str, names: Sequence[str]) -> list[CudaKernel]:
        """Have the driver compile a PTX module, and return the named kernels."""
        self._limit_dropped()
        log, option = bytearray(16384), _api.CUjit_option
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        with self.context:
            try:
                handle = _call("cuModuleLoadDataEx", ptx.encode() + b"\0", 2, options, [log, len(log)])
            except DeviceError as error:
                text = log.partition(b"\0")[0].decode(errors="replace")
                raise DeviceError(f"{error}\n{text}".rstrip()) from None
            self._release_when_dropped(module := Module(handle), "cuModuleUnload")
            counts = {name: parameters.count(".param") for name, parameters in _ENTRY.findall(ptx)}
            return [CudaKernel(module, name, counts.get(name, 0)) for name in names]

    def launch(self, launch: Launch) -> None:
        """Queue a kernel. A fault in it is reported by a later call."""
        _words, pointers = _pack(launch)
        kernel, blocks, threads, _ = launch
        with self.context:
            _call("cuLaunchKernel", kernel.handle, blocks, 1, 1, threads, 1, 1, 0, self.stream, pointers, 0)

    def record(self, launches: Sequence[Launch]) -> CudaGraph:
        """A graph of these launches. It keeps their kernels alive, but not the memory that they name."""
        self._limit_dropped()
        with self.context:
            template = _call("cuGraphCreate", 0)
            try:
                previous: list[Any] = []
                for launch in launches:
                    _words, pointers = _pack(launch)
                    node = _api.CUDA_KERNEL_NODE_PARAMS()
                    node.func, node.kernelParams = launch.kernel.handle, pointers
                    node.gridDimX, node.gridDimY, node.gridDimZ = launch.blocks, 1, 1
                    node.blockDimX, node.blockDimY, node.blockDimZ = launch.threads, 1, 1
                    previous = [_call("cuGraphAddKernelNode", template, previous, len(previous), node)]
                graph = CudaGraph(_call("cuGraphInstantiate", template, 0))
                self._release_when_dropped(graph, "cuGraphExecDestroy", {each.kernel for each in launches})
            finally:
                _call("cuGraphDestroy", template)
        return graph

    def replay(self, graph: CudaGraph) -> None:
        """Queue a graph's launches."""
        with self.context, self._lock:
            _call("cuGraphLaunch", graph.handle, self.stream)

    def launcher(self, launches: Sequence[Launch], table: Table) -> Callable[[bytes], None]:
        """A function of 64-bit words that fills the table and queues the launches, in one native call."""
        graph, first = self.record(launches) if len(launches) > 1 else None, launches[0]
        arrays = np.array([table.bases, table.offsets, table.offsets], np.int64)
        call = native.Call(ctypes.addressof(self._state), len(table.bases), *(x.ctypes.data for x in arrays))
        call.address, call.graph = table.address, graph and int(graph.handle)
        call.kernel, call.blocks, call.threads = int(first.kernel.handle), first.blocks, first.threads
        call.kept = self, graph, first, arrays
        run, pointer, lock = (
            native.functions().queue,
            ctypes.cast(ctypes.pointer(call), ctypes.c_void_p),
            self._lock,
        )

        def queue(words: bytes) -> None:
            if _forked:  # before the lock, which another thread may have held
                raise DeviceError(_FORKED)
            with lock:
                outcome = run(pointer, words)
            if outcome:
                raise _native_failure(outcome)

        return queue

    def replay_while(self, graphs: Sequence[CudaGraph], predicates: Sequence[int]) -> int:
        """Replay two graphs by turns until one leaves the byte 0 at its predicate, and count the replays."""
        pair, run = ctypes.c_uint64 * 2, native.functions().replay_while
        given = ctypes.byref(self._state), pair(*(int(x.handle) for x in graphs)), pair(*predicates)
        total, limit, steps = 0, 2, ctypes.c_int64()  # an even limit leaves the turn with the first graph
        while True:
            start = time.perf_counter()
            with self.context, self._lock:
                if outcome := run(*given, limit, ctypes.byref(steps)):
                    raise _native_failure(outcome)
                holds = ctypes.c_uint8.from_address(self._state.flag).value
            total += steps.value
            if not holds:
                return total
            limit = 2 * limit if time.perf_counter() - start < _NATIVE_SECONDS else max(limit // 4 * 2, 2)

    def order_streams(self, first: int, then: int) -> None:
        """Make later work on the stream `then` wait for what `first` holds now. The host does not wait."""
        if first != then:
            with self.context, self._lock:
                _call("cuEventRecord", self._event, first)
                _call("cuStreamWaitEvent", then, self._event, 0)

    def synchronize_device(self) -> None:
        """Wait for every stream of the context, which other libraries share."""
        with self.context:
            _call("cuCtxSynchronize")

    def synchronize(self) -> None:
        """Wait for the queued work, and release the modules and graphs that have been dropped."""
        with self.context:
            while True:
                # Only what was dropped before the wait is sure to have no launch left after it.
                idle = self._take_dropped()
                try:
                    _call("cuStreamSynchronize", self.stream)
                    while idle:
                        note = idle.pop()
                        _call(note[0], note[1])
                        del note  # A graph's note holds its modules, which may now be dropped in turn.
                finally:
                    self._dropped.extend(idle)
                if not self._dropped:
                    return

    def _take_dropped(self) -> list[tuple[str, Any, Any]]:
        if not self._dropped:
            return []
        with self._lock:
            return [self._dropped.popleft() for _ in range(len(self._dropped))]

    def _release_when_dropped(self, owner: Module | CudaGraph, call: str, needs: Any = None) -> None:
        finalizer = weakref.finalize(owner, self._dropped.append, (call, owner.handle, needs))
        finalizer.atexit = False  # What is alive at exit may still be used by another exit handler.

    def _limit_dropped(self) -> None:
        if len(self._dropped) >= DROPPED_LIMIT:
            self.synchronize()
