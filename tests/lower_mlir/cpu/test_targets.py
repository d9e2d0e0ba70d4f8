"""The table of operations as object code for each named processor, and run at each vector width."""

import functools
import struct

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.fuzz.workers import outcomes
from tests.primitives.table import for_rows
from tests.primitives.trials import beyond_tolerance, check, special_trials, together
from tracejit.lower_mlir.cpu import machine_code, pipeline
from tracejit.runtime.native import llvm_jit
from tracejit.runtime.native.target import NAMED_TARGETS, host

MACHINES = {"avx2": 62, "avx512": 62, "arm64": 183}
"""ELF's number for each kind of processor."""
C_LIBRARY = {"fmod", "fmodf"}
"""All that the code may call. A JIT cannot resolve the compiler's own helpers, such as `__truncsfbf2`."""


def symbols(code):
    """The names that an ELF object defines, and those that it leaves undefined."""
    (start,), (size, count) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<HH", code, 58)
    sections = [struct.unpack_from("<4xI16xQQI", code, start + n * size) for n in range(count)]
    ((_, first, length, link),) = [section for section in sections if section[0] == 2]
    names, defined, undefined = sections[link][1], set(), set()
    for name, section in struct.iter_unpack("<I2xH16x", code[first : first + length]):
        (defined if section else undefined).add(code[names + name : code.index(0, names + name)].decode())
    return defined, undefined - {""}


def object_code(mlir, target):
    with llvm_jit.compile_lock, machine_code.Objects(target) as objects:
        (code,) = objects.finish(mlir)
    return code


def test_every_named_target_is_checked():
    assert MACHINES.keys() == NAMED_TARGETS.keys()


@pytest.mark.parametrize("name", MACHINES)
def test_a_call_of_a_helper_would_be_seen(name):
    mlir = "llvm.func @main(%x: f128) -> f16 {\n%y = llvm.fptrunc %x : f128 to f16\nllvm.return %y : f16\n}"
    assert symbols(object_code(mlir, NAMED_TARGETS[name]))[1] == {"__trunctfhf2"}


@for_rows()
@pytest.mark.sweep
def test_every_dtype_compiles_and_calls_only_the_c_library(row):
    program = tracejit.explain(*together(special_trials(row, row.dtypes)), target="arm64").ir
    for name, target in NAMED_TARGETS.items():
        code = object_code(pipeline.lower(program, target).mlir, target)
        defined, undefined = symbols(code)
        assert code[:4] == b"\x7fELF" and struct.unpack_from("<H", code, 18) == (MACHINES[name],)
        assert "main" in defined and undefined <= C_LIBRARY, name


@for_rows()
@pytest.mark.sweep
def test_every_dtype_at_the_other_vector_widths(row):
    """The tests of the table itself run it at this machine's own width."""
    trials = special_trials(row, row.dtypes)
    for bits in sorted({128, 256, 512} - {8 * host().vector_bytes}):
        with tracejit.config.override(vector_bits=bits):
            check(trials, beyond_tolerance(row), ways=["jit"])


def _reorder_bytes(task):
    channels, length = task

    def swapped(numpy, x):
        return numpy.stack([x[:, n] * x[:, n] for n in reversed(range(channels))], -1)

    def joined(numpy, x):
        return numpy.stack([row * row for row in x], -1)

    x = np.arange(channels * length).astype(np.uint8)
    for function, shape in ((swapped, (length, channels)), (joined, (channels, length))):
        traced, argument = functools.partial(function, tnp), x.reshape(shape)
        program = tracejit.explain(traced, argument, target="avx512").ir
        target = NAMED_TARGETS["avx512"]
        assert "main" in symbols(object_code(pipeline.lower(program, target).mlir, target))[0]
        np.testing.assert_array_equal(tracejit.jit(traced)(argument), function(np, argument))


def test_bytes_of_a_tail_are_reordered_without_vbmi():
    """In a worker, because LLVM would never return."""
    tasks = [(channels, length) for channels in (2, 3, 4) for length in (11, 17, 20, 25, 28, 45)]
    for outcome in outcomes(_reorder_bytes, tasks, 1, patience=60):
        assert not outcome.failure, outcome
