"""Compiling and calling one function that a test writes with the builder."""

import ctypes

import numpy as np

from tracejit.lower_mlir.builder import POINTER, Builder
from tracejit.lower_mlir.builder.memory import table_definitions
from tracejit.lower_mlir.toolchain import to_llvm_ir
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import host


def call(write, *arrays):
    """Run the code that `write(code, *addresses)` emits, on the memory of these arrays."""
    code, names = Builder({}), [f"%array{n}" for n in range(len(arrays))]
    write(code, *names)
    function = (
        f"llvm.func @f({', '.join(f'{x}: {POINTER}' for x in names)}) {{\n{code.text()}\nllvm.return\n}}"
    )
    llvm_ir = to_llvm_ir("\n".join([*table_definitions(code.tables), function]))
    library = llvm_jit.Library([llvm_jit.object_code(llvm_ir, host())], ["f"])
    ctypes.CFUNCTYPE(None)(library["f"])(*[ctypes.c_void_p(x.ctypes.data) for x in arrays])


def evaluate(function, *arrays):
    """The values that a function of Values returns, with each array as one vector."""
    memory, types = np.zeros((32, 1024), np.uint8), []

    def write(code, results, *addresses):
        for n, y in enumerate(function(*[code.load(p, x.dtype, x.size) for p, x in zip(addresses, arrays)])):
            code.store(y, code.address(results, n * memory.shape[1]))
            types.append((y.dtype, max(y.width, 1)))

    call(write, memory, *arrays)
    return [row.view(dtype)[:width] for row, (dtype, width) in zip(memory, types)]


def assert_all_equal(got, expected):
    for number, (x, y) in enumerate(zip(got, expected, strict=True)):
        np.testing.assert_array_equal(x, y, f"result {number}", strict=True)
