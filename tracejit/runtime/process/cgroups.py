"""The limits that Linux control groups, of either version, put on this process."""

from __future__ import annotations

import contextlib
import math
import pathlib
import re
from collections.abc import Iterator

PROCESS = pathlib.Path("/proc/self")


def _text(path: pathlib.Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _groups(controller: str, process: pathlib.Path) -> Iterator[pathlib.Path]:
    """The folders of this process's groups and of their ancestors, whose limits bind it too."""
    paths = {}
    for line in _text(process / "cgroup").splitlines():
        if match := re.fullmatch(r"\d+:([^:]*):(.*)", line):
            paths.update(dict.fromkeys(match[1].split(","), pathlib.PurePosixPath(match[2])))
    pattern = r"^(?:\S+ ){3}(\S+) (\S+) .* - cgroup(2?) \S+ (\S+)$"
    for root, mount, unified, options in re.findall(pattern, _text(process / "mountinfo"), re.MULTILINE):
        path = paths.get("" if unified else controller)
        if path is None or not (unified or controller in options.split(",")):
            continue
        # A container may see only its own group, mounted as the root.
        root = _unescaped(root)
        parts = path.relative_to(root).parts if path.is_relative_to(root) else ()
        for count in range(len(parts) + 1):
            yield pathlib.Path(_unescaped(mount), *parts[:count])


def cpu_quota(process: pathlib.Path = PROCESS) -> float:
    """How many processors' worth of time the process may use. Infinite if there is no quota."""
    quotas = [math.inf]
    for group in _groups("cpu", process):
        text = _text(group / "cpu.max") or " ".join(
            _text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")
        )
        with contextlib.suppress(ValueError, ZeroDivisionError):  # "max", or no such file
            quota, period = map(int, text.split())
            quotas.append(quota / period)
    return min(quota for quota in quotas if quota > 0)


def memory_limit(process: pathlib.Path = PROCESS) -> float:
    """The bytes of memory beyond which the process swaps or is killed. Infinite if there is no limit."""
    names = "memory.max", "memory.limit_in_bytes"
    texts = [_text(group / name).strip() for group in _groups("memory", process) for name in names]
    # Version 1 writes "no limit" as a number near 2**63.
    return min((int(text) for text in texts if text.isdecimal() and int(text) < 2**62), default=math.inf)


def swap_bytes() -> int:
    match = re.search(r"SwapTotal:\s*(\d+) kB", _text(pathlib.Path("/proc/meminfo")))
    return 1024 * int(match[1]) if match else 0
