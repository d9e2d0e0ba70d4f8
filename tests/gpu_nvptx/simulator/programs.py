"""Make PTX by hand, with LLVM or with nvcc, and run it on arrays."""

import llvmlite.binding as llvm
import numpy as np

from tracejit.gpu_nvptx.driver.interface import Launch
from tracejit.gpu_nvptx.simulator import Simulator


def by_hand(body, parameters=1, target=90, head=""):
    """A kernel `k` whose parameters are in %a0, %a1, ..., with %t the thread and %b the block."""
    declared = ", ".join(f".param .u64 p{i}" for i in range(parameters))
    loads = " ".join(f"ld.param.u64 %a{i}, [p{i}];" for i in range(parameters))
    return f""".version 8.0
.target sm_{target}
.address_size 64
{head}
.visible .entry k({declared}) {{
.reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<19>, %t, %b; .reg .b64 %d<9>, %a<{parameters + 1}>;
{loads} mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x;
{body}
ret;
}}"""


def by_llvm(text, target=90):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu=f"sm_{target}", opt=2)
    module = llvm.parse_assembly('target triple = "nvptx64-nvidia-cuda"\n' + text, llvm.create_context())
    module.verify()
    return machine.emit_assembly(module)


def put(device, array):
    address = device.allocate(array.nbytes)
    device.upload(address, np.ascontiguousarray(array))
    return address


def get(device, address, shape, dtype):
    array = np.empty(shape, dtype)
    device.download(array, address)
    return array


def call(device, kernel, blocks, threads, *arguments):
    """Launch with arrays and integers, and return the arrays as the kernel left them."""
    values = [put(device, x) if isinstance(x, np.ndarray) else x for x in arguments]
    device.launch(Launch(kernel, blocks, threads, tuple(values)))
    return [get(device, a, x.shape, x.dtype) for a, x in zip(values, arguments) if isinstance(x, np.ndarray)]


def run(ptx, blocks, threads, *arguments):
    device = Simulator()
    return call(device, device.load(ptx, ["k"])[0], blocks, threads, *arguments)


def each(instruction, result, *operands):
    """Apply PTX that sets %z from %x0, %x1, ... to vectors, one thread to an element."""
    count = len(operands[0])
    arrays = [*operands, np.zeros(count, result)]
    lines = []
    for i, array in enumerate(arrays):
        bits, name = 8 * array.itemsize, f"%x{i}" if i < len(operands) else "%z"
        lines.append(f".reg .b{max(bits, 16)} {name}; mad.wide.u32 %d0, %b, {array.itemsize}, %a{i};")
        lines.append(f"ld.global.b{bits} {name}, [%d0];")
    lines.append(f"{instruction}; st.global.b{bits} [%d0], %z;")
    return run(by_hand("\n".join(lines), len(arrays)), count, 1, *arrays)[-1]


def assert_same_floats(actual, expected, label=""):
    """Equal bit for bit, but for which NaN."""
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        actual, expected = (np.where(x != x, 0x7F, x.view(bits)) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected, label)
