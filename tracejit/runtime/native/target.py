"""Descriptions of the processors that code is generated for."""

from __future__ import annotations

import dataclasses
import functools
import pathlib

from tracejit.runtime.process.forks import compile_lock
from tracejit.runtime.settings import config


@dataclasses.dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int
    """Vector registers."""
    cache_bytes: int
    """The L2 cache of one core."""
    threads: int = 1

    @property
    def enabled_features(self) -> list[str]:
        return [feature[1:] for feature in self.features.split(",") if feature.startswith("+")]

    @property
    def has_avx512(self) -> bool:
        return self.cpu == "x86-64-v4" or "+avx512vl" in self.features

    @property
    def least_masked_bytes(self) -> int:
        """The narrowest element for which there are masked loads and stores. It is 16 if there are none."""
        return 1 if self.has_avx512 else 4 if self.triple.startswith("x86") else 16

    @property
    def multiplies_pairs(self) -> bool:
        """Whether one instruction multiplies two pairs of int16 and adds the products, as on every x86-64."""
        return self.triple.startswith("x86")


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
# Only these names reach LLVM, which aborts the process on a processor that it does not know.
NAMED_TARGETS = {
    "avx2": Target(_X86, "x86-64-v3", "", 32, 16, 512 * 1024),
    "avx512": Target(_X86, "x86-64-v4", "", 64, 32, 1024 * 1024),
    "arm64": Target(_ARM, "generic", "+neon", 16, 32, 1024 * 1024),
}


def _cache_bytes() -> int:
    try:
        return 1024 * int(
            pathlib.Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().rstrip("K\n")
        )
    except (OSError, ValueError):
        return 512 * 1024


@functools.cache
def host() -> Target:
    with compile_lock:
        import llvmlite.binding as llvm

        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        features = llvm.get_host_cpu_features()
    if features.get("avx512bw") and features.get("avx512dq"):
        vector_bytes, registers = 64, 32
    elif triple.startswith("x86"):
        vector_bytes, registers = 32 if features.get("avx") else 16, 16
    else:
        vector_bytes, registers = 16, 32
    cache_bytes = min(max(_cache_bytes(), 256 * 1024), 2048 * 1024)
    return Target(triple, cpu, features.flatten(), vector_bytes, registers, cache_bytes)


def current_target(name: str | None = None) -> Target:
    """This machine, or a named kind of machine, under the settings in force."""
    target = dataclasses.replace(NAMED_TARGETS.get(name or "cpu") or host(), threads=config.num_threads)
    if config.vector_bits == "native":
        return target
    vector_bytes = int(config.vector_bits) // 8
    registers = target.registers * min(target.vector_bytes, vector_bytes) // vector_bytes
    return dataclasses.replace(target, vector_bytes=vector_bytes, registers=max(registers, 8))
