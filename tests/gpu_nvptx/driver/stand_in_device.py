"""The devices behind the stand-in libcuda: they check each call and run it on the PTX simulator.

They take every liberty that the driver API allows. Queued work, copies from host memory included, runs
only when its stream is waited for, so a missing wait gives a wrong answer or an error.
"""

import collections
import ctypes
import dataclasses
import functools
import itertools
import re
import struct
import threading
import traceback

import numpy as np

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_DEVICE, INVALID_CONTEXT = 1, 2, 100, 101, 201
INVALID_PTX, INVALID_HANDLE, NOT_FOUND, ILLEGAL_ADDRESS, UNKNOWN = 218, 400, 500, 700, 999
ERROR_LOG, ERROR_LOG_SIZE = 5, 6
HANDLER = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.c_uint64, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int
)
KERNEL_NODE = struct.Struct("P7IPPPP")


class Refusal(Exception):
    """A status code, and the text that cuGetErrorString then gives for it."""


def require(condition, text, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status, text)


def read(address, count=1, kind=ctypes.c_uint64):
    require(address or not count, "null pointer")
    return (kind * count).from_address(address)[:] if count else []


def write(address, value, kind=ctypes.c_uint64):
    require(address, "null pointer")
    kind.from_address(address).value = value


def host_bytes(address, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(address), np.uint8)


@dataclasses.dataclass
class Context:
    simulator: object
    blocks: dict = dataclasses.field(default_factory=dict)
    fault: str = ""


Resource = collections.namedtuple("Resource", "kind context value")


class StandIn:
    """One device for each of `capabilities`. `calls` lists the entry points called so far."""

    def __init__(self, capabilities=(90,), memory_bytes=1 << 30, version=13000):
        self.capabilities, self.memory_bytes, self.version = capabilities, memory_bytes, version
        self.calls, self.failures, self.messages, self.is_busy = [], {}, {}, False
        self.contexts, self.resources, self.handles = {}, {}, itertools.count(0x1000, 0x10)
        self.lock, self.callback = threading.RLock(), HANDLER(self.handle)
        self.library = ctypes.CDLL("libcuda.so.1")
        self.library.stand_in_attach(self.callback)

    def fail(self, name, status=UNKNOWN):
        """Make the next call of this entry point fail."""
        assert self.entry_point(name)
        self.failures[name] = status

    def entry_point(self, name):
        return getattr(self, name)

    def alive(self, kind):
        """How many of "module", "template", "graph" or "stream" exist."""
        return sum(resource.kind == kind for resource in self.resources.values())

    @property
    def queued(self):
        """How much work is waiting, on all streams."""
        return sum(len(each.value) for each in self.resources.values() if each.kind == "stream")

    def handle(self, name, context, arguments, count):
        name = name.decode()
        with self.lock:
            self.calls.append(name)
            self.is_busy = True
            self.context = self.contexts.get(context)
            try:
                require(name not in self.failures, "injected failure", self.failures.pop(name, None))
                if self.context and not name.startswith(("cuGet", "cuCtx", "cuDevice")):
                    require(not self.context.fault, self.context.fault, ILLEGAL_ADDRESS)
                self.entry_point(name)(*arguments[:count])
                return 0
            except Refusal as refusal:
                status, text = refusal.args
            except Exception:
                status, text = UNKNOWN, traceback.format_exc()
            finally:
                self.is_busy = False
            self.messages[status] = ctypes.create_string_buffer(text.encode())
            return status

    def create(self, kind, value, out=None):
        handle = next(self.handles)
        self.resources[handle] = Resource(kind, self.context, value)
        if out is not None:
            write(out, handle)
        return handle

    def find(self, kind, handle):
        resource = self.resources.get(handle)
        require(resource and resource.kind == kind, f"{handle:#x} is not a live {kind}", INVALID_HANDLE)
        require(resource.context is self.context, f"the {kind} is another context's", INVALID_CONTEXT)
        return resource.value

    def destroy(self, kind, handle):
        self.find(kind, handle)
        del self.resources[handle]

    def capability(self, device):
        require(device < len(self.capabilities), "no such device", INVALID_DEVICE)
        return self.capabilities[device]

    def check_range(self, address, nbytes):
        blocks = self.context.blocks.items()
        inside = any(start <= address and address + nbytes <= start + size for start, size in blocks)
        require(inside, f"{nbytes} bytes at {address:#x} are not within one allocation")

    def launcher(self, function, grid, block, shared, parameters, extra):
        """Copy a launch's arguments now, as the driver does, and return what runs it later."""
        from tracejit.gpu_nvptx.driver.interface import Launch

        module, kernel, count = self.find("function", function)
        self.find("module", module)
        require(1 <= grid[0] < 2**31 and 1 <= block[0] <= 1024, "bad grid or block size")
        require(grid[1:] == block[1:] == (1, 1) and not shared and not extra, "not modelled")
        require(8 * count <= 4096, "too many parameters")
        arguments = tuple(read(pointer)[0] for pointer in read(parameters, count))

        def run():
            self.find("module", module)
            self.context.simulator.launch(Launch(kernel, grid[0], block[0], arguments))

        return run

    def cuGetErrorString(self, status, out):
        require(status in self.messages, "unknown status")
        write(out, ctypes.addressof(self.messages[status]))

    def cuDriverGetVersion(self, out):
        write(out, self.version, ctypes.c_int)

    def cuInit(self, flags):
        require(flags == 0, "flags must be 0")
        require(self.capabilities, "no device", NO_DEVICE)

    def cuDeviceGetCount(self, out):
        write(out, len(self.capabilities), ctypes.c_int)

    def cuDeviceGet(self, out, ordinal):
        self.capability(ordinal)
        write(out, ordinal, ctypes.c_int)

    def cuDeviceGetName(self, out, length, device):
        name = f"Stand-in {self.capability(device)}\0".encode()
        require(length >= len(name), "the buffer is too short")
        ctypes.memmove(out, name, len(name))

    def cuDeviceGetAttribute(self, out, which, device):
        major, minor = divmod(self.capability(device), 10)
        write(out, {16: 4, 75: major, 76: minor}[which], ctypes.c_int)

    def cuDeviceTotalMem(self, out, device):
        self.capability(device)
        write(out, self.memory_bytes)

    def cuDevicePrimaryCtxRetain(self, out, device):
        from tracejit.gpu_nvptx.simulator import Simulator

        capability, handle = self.capability(device), 0x100 + device
        if handle not in self.contexts:
            self.contexts[handle] = Context(Simulator(capability=capability))
        write(out, handle)

    def cuCtxPushCurrent(self, context):
        require(context in self.contexts, "no such context", INVALID_CONTEXT)

    def cuCtxPopCurrent(self):
        """The stack of contexts is in the C file."""

    def cuCtxSynchronize(self):
        for resource in list(self.resources.values()):
            if resource.kind == "stream" and resource.context is self.context:
                self.drain(resource.value)

    def cuStreamCreate(self, out, flags):
        require(flags == 1, "the stream must be non-blocking")
        self.create("stream", collections.deque(), out)

    def drain(self, queue, marker=None):
        """Run a stream's work: all of it, or as far as a marker."""
        try:
            while queue and (marker is None or marker in queue):
                queue.popleft()()
        except Exception as error:
            self.context.fault = f"{type(error).__name__}: {error}"
        require(not self.context.fault, self.context.fault, ILLEGAL_ADDRESS)

    def cuStreamSynchronize(self, stream):
        self.drain(self.find("stream", stream))

    def cuEventCreate(self, out, flags):
        require(flags == 2, "an event that only orders streams must not be timed")
        self.create("event", [], out)

    def cuEventRecord(self, event, stream):
        queue, marker = self.find("stream", stream), lambda: None
        queue.append(marker)
        self.find("event", event)[:] = queue, marker

    def cuStreamWaitEvent(self, stream, event, flags):
        require(flags == 0 and self.find("event", event), "the event was never recorded")
        self.find("stream", stream).append(functools.partial(self.drain, *self.find("event", event)))

    def cuPointerGetAttribute(self, out, which, address):
        require(which == 9, "only the device's ordinal is modelled")
        owners = [
            handle - 0x100
            for handle, context in self.contexts.items()
            if any(start <= address < start + size for start, size in context.blocks.items())
        ]
        require(owners, "not a device address")
        write(out, owners[0], ctypes.c_int)

    def cuMemAlloc(self, out, nbytes):
        require(nbytes, "zero bytes")
        blocks = self.context.blocks
        require(sum(blocks.values()) + nbytes <= self.memory_bytes, "out of memory", OUT_OF_MEMORY)
        address = self.context.simulator.allocate(nbytes)
        blocks[address] = nbytes
        write(out, address)

    def cuMemFree(self, address):
        require(self.context.blocks.pop(address, None), f"{address:#x} is not an allocation")
        self.context.simulator.free(address)

    def cuMemHostAlloc(self, out, nbytes, flags):
        require(nbytes and flags < 8, "bad size or flags")
        memory = np.empty(nbytes, np.uint8)
        self.create("host memory", memory)
        write(out, memory.ctypes.data)

    def cuMemcpyHtoDAsync(self, destination, source, nbytes, stream):
        self.check_range(destination, nbytes)
        copy = functools.partial(self.context.simulator.upload, destination, host_bytes(source, nbytes))
        self.find("stream", stream).append(copy)

    def cuMemcpyDtoHAsync(self, destination, source, nbytes, stream):
        self.check_range(source, nbytes)
        copy = functools.partial(self.context.simulator.download, host_bytes(destination, nbytes), source)
        self.find("stream", stream).append(copy)

    def cuMemcpyDtoDAsync(self, destination, source, nbytes, stream):
        self.check_range(destination, nbytes)
        self.check_range(source, nbytes)
        require(abs(destination - source) >= nbytes, "the ranges overlap")
        copy = functools.partial(self.context.simulator.copy, destination, source, nbytes)
        self.find("stream", stream).append(copy)

    def cuModuleLoadDataEx(self, out, image, count, options, values):
        from tracejit.gpu_nvptx.driver.interface import DeviceError

        ptx = ctypes.string_at(image).decode()
        settings = dict(zip(read(options, count, ctypes.c_int), read(values, count)))
        entries = dict(re.findall(r"\.entry\s+([^\s(]+)([^{]*)\{", ptx))
        try:
            kernels = self.context.simulator.load(ptx, list(entries))
        except DeviceError as error:
            if ERROR_LOG in settings:
                log = str(error).encode()[: settings[ERROR_LOG_SIZE] - 1] + b"\0"
                ctypes.memmove(settings[ERROR_LOG], log, len(log))
            raise Refusal(INVALID_PTX, "the PTX does not compile") from None
        counts = [len(re.findall(r"\.param\s", header)) for header in entries.values()]
        self.create("module", dict(zip(entries, zip(kernels, counts))), out)

    def cuModuleGetFunction(self, out, module, name):
        kernels, name = self.find("module", module), ctypes.string_at(name).decode()
        require(name in kernels, "no such function", NOT_FOUND)
        self.create("function", (module, *kernels[name]), out)

    def cuModuleUnload(self, module):
        self.destroy("module", module)

    def cuLaunchKernel(self, function, *arguments):
        shared, stream, parameters, extra = arguments[6:]
        run = self.launcher(function, arguments[:3], arguments[3:6], shared, parameters, extra)
        self.find("stream", stream).append(run)

    def cuGraphCreate(self, out, flags):
        require(flags == 0, "flags must be 0")
        self.create("template", {}, out)

    def cuGraphAddKernelNode(self, out, template, dependencies, count, node):
        nodes, after = self.find("template", template), read(dependencies, count)
        require(after == list(nodes)[-1:], "a node must follow the one before it, or the two would race")
        fields = KERNEL_NODE.unpack(ctypes.string_at(node, KERNEL_NODE.size))
        require(fields[10:] == (0, 0), "kern and ctx must be null beside func")
        handle = next(self.handles)
        nodes[handle] = self.launcher(fields[0], fields[1:4], fields[4:7], *fields[7:10])
        write(out, handle)

    def cuGraphInstantiateWithFlags(self, out, template, flags):
        require(flags == 0, "not modelled")
        self.create("graph", list(self.find("template", template).values()), out)

    def cuGraphDestroy(self, template):
        self.destroy("template", template)

    def cuGraphLaunch(self, graph, stream):
        self.find("stream", stream).extend(self.find("graph", graph))

    def cuGraphExecDestroy(self, graph):
        self.destroy("graph", graph)
