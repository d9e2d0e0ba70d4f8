"""What NVIDIA's assembler `ptxas` gives each kernel, and how many blocks then fit on a multiprocessor."""

from __future__ import annotations

import glob
import os
import re
import shutil
import subprocess
import sys
import tempfile
from typing import NamedTuple

from tracejit.gpu_nvptx.driver.interface import DeviceError


class _Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kilobytes: int
    shared_unit: int = 128
    reserved_bytes: int = 1024
    """The shared memory that the system takes for each block."""


_MULTIPROCESSORS = {
    75: _Multiprocessor(32, 16, 64, 256, 0),
    80: _Multiprocessor(64, 32, 164),
    86: _Multiprocessor(48, 16, 100),
    89: _Multiprocessor(48, 24, 100),
    90: _Multiprocessor(64, 32, 228),
}
_SCHEDULERS, _SCHEDULER_REGISTERS, _REGISTER_UNIT = 4, 16384, 256
"""A warp takes its registers from those of one scheduler, in whole units."""


class Resources(NamedTuple):
    """What one kernel takes."""

    capability: int
    registers: int
    """Of each thread."""
    shared_bytes: int
    spilled_bytes: int

    def resident_blocks(self, threads: int) -> int:
        """How many blocks of this size a multiprocessor holds at once."""
        limits, warps = _MULTIPROCESSORS[self.capability], -(-threads // 32)
        warp_registers = -(-32 * max(self.registers, 1) // _REGISTER_UNIT) * _REGISTER_UNIT
        by_registers = _SCHEDULERS * (_SCHEDULER_REGISTERS // warp_registers)
        shared = -(-(self.shared_bytes + limits.reserved_bytes) // limits.shared_unit) * limits.shared_unit
        by_shared = 1024 * limits.shared_kilobytes // max(shared, 1)
        return min(limits.blocks, min(limits.warps, by_registers) // warps, by_shared)

    def occupancy(self, threads: int) -> float:
        """The share of a multiprocessor's warps that those blocks have."""
        return self.resident_blocks(threads) * -(-threads // 32) / _MULTIPROCESSORS[self.capability].warps


def find_ptxas() -> str | None:
    """On the PATH, or in one of NVIDIA's wheels."""
    folders = (glob.escape(folder) for folder in sys.path if folder)
    in_wheels = (x for folder in folders for x in glob.glob(os.path.join(folder, "nvidia/*/bin/ptxas")))
    return shutil.which("ptxas") or next(in_wheels, None)


def kernel_resources(ptx: str, ptxas: str) -> dict[str, Resources]:
    """Assemble a module for the target that it names. Kernels are given by name."""
    (capability,) = re.findall(r"\.target sm_(\d+)", ptx)
    with tempfile.TemporaryDirectory() as folder:
        with open(source := os.path.join(folder, "kernels.ptx"), "w") as file:
            file.write(ptx)
        command = [ptxas, f"-arch=sm_{capability}", "--verbose", source, "-o", source + ".cubin"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise DeviceError(f"{ptxas} refuses the module for sm_{capability}:\n{done.stderr[:2000]}")
    found = {}
    for report in (done.stdout + done.stderr).split("Compiling entry function '")[1:]:
        (registers,), (spilled,), shared = (
            re.findall(rf"(\d+) {what}", report) for what in ("registers", "bytes spill stores", "bytes smem")
        )
        figures = int(registers), sum(map(int, shared)), int(spilled)
        found[report.partition("'")[0]] = Resources(int(capability), *figures)
    return found
