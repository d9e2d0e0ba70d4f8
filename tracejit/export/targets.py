"""Building code for a named target, and choosing the stored code that this machine can run."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from tracejit.execution.backends import cpu
from tracejit.execution.code_cache import Code
from tracejit.runtime.devices import CPU, Device
from tracejit.runtime.native.target import NAMED_TARGETS, current_target, host
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Program

ABI = 1
"""How code and runtime meet: the table, the context and the layouts. Code for another is not run."""

_GPUS = ("sm_75", "sm_80", "sm_86", "sm_89", "sm_90")
_AVX2 = ("avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_NEEDED = {
    "avx2": _AVX2,
    "avx512": (*_AVX2, "avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"),
    "arm64": (),
}
_CPUS = ("cpu", "avx512", "avx2", "arm64")
"""The best first."""


def _capability(device: Device) -> int:
    from tracejit.gpu_nvptx.gpus import open_gpu

    return open_gpu(device).driver.properties.capability


def names_for(targets: str | Iterable[str] | None, device: Device) -> list[str]:
    if targets is None:
        return ["cpu"] if device is CPU else [n for n in _GPUS if int(n[3:]) <= _capability(device)][-1:]
    names = [targets] if isinstance(targets, str) else list(targets)
    for name in names:
        if name not in _CPUS + _GPUS:
            known = ", ".join(map(repr, _CPUS + _GPUS))
            raise located(ValueError, f"export.save: there is no target {name!r}. The targets are {known}.")
    return list(dict.fromkeys(names))


def _features(flattened: str) -> list[str]:
    return [feature[1:] for feature in flattened.split(",") if feature.startswith("+")]


def _system(triple: str) -> list[str]:
    return [triple.partition("-")[0].replace("arm64", "aarch64"), "linux" if "linux" in triple else triple]


def build(program: Program, name: str, threads: int) -> tuple[dict[str, Any], Code]:
    """What a machine needs to run the code, and the code."""
    if name in _GPUS:
        from tracejit.execution.backends.gpu import code_for

        return {"abi": ABI, "capability": int(name[3:])}, code_for(program, int(name[3:]), ())
    target = dataclasses.replace(NAMED_TARGETS.get(name) or current_target(), threads=threads)
    features = _NEEDED[name] if name in _NEEDED else _features(target.features)
    needs = {"abi": ABI, "system": _system(target.triple), "features": features, "threads": threads}
    return needs, cpu.code_for(program, target, ())


def best_for(device: Device, stored: Mapping[str, Mapping[str, Any]]) -> str | None:
    usable = {name: needs for name, needs in stored.items() if needs["abi"] == ABI}
    if device is not CPU:
        return next((n for n in _GPUS[::-1] if n in usable and int(n[3:]) <= _capability(device)), None)
    system, features = _system(host().triple), set(_features(host().features))
    fits = lambda needs: needs["system"] == system and features.issuperset(needs["features"])
    return next((name for name in _CPUS if name in usable and fits(usable[name])), None)
