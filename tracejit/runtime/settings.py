"""Settings. Each has `config.update`, a context manager and a `TRACEJIT_*` environment variable."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import math
import os
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from tracejit.runtime.process import cgroups, launcher

MAX_THREADS = 256


@dataclasses.dataclass(frozen=True)
class Setting:
    default: Any
    expected: str
    parse: Callable[[Any], Any]
    """Returns the value in its usual form, or None if it is not valid."""


def _one_of(*choices: str) -> Setting:
    def parse(value: Any) -> str | None:
        name = getattr(value, "__name__", str(value))
        return name if name in choices else None

    return Setting(choices[0], "one of " + ", ".join(map(repr, choices)), parse)


def _switch(default: bool) -> Setting:
    words = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
    return Setting(default, "True or False (also 1, 0, 'on', 'off')", lambda x: words.get(str(x).lower()))


def usable_cpus() -> int:
    """Those that its affinity allows, but no more than its share of the machine and of its cgroup's quota."""
    allowed = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    shared = math.ceil(min(max(os.cpu_count() or 1, allowed), cgroups.cpu_quota()))
    return max(min(allowed, shared // launcher.local_size()), 1)


def _thread_count(value: Any) -> int | None:
    return int(value) if str(value).isdecimal() and 1 <= int(value) <= MAX_THREADS else None


def _device_name(value: Any) -> str | None:
    name = str(getattr(value, "name", value))
    return name if re.fullmatch(r"auto|cpu|gpu(:\d+|-sim)?", name) else None


def _folder_name(value: Any) -> str | None:
    if value is None or value is False or value in ("", "off"):
        return "off"
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else None


def _default_cache() -> str:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(home, "tracejit") if os.path.isabs(home) else "off"


def _byte_count(value: Any) -> int | None:
    return int(value) if str(value).isdecimal() else None


SETTINGS = {
    "bad_index": _one_of("raise", "clamp_or_drop", "expose"),
    "cache_bytes": Setting(1 << 30, "a number of bytes", _byte_count),
    "cache_dir": Setting(_default_cache(), "a folder, or 'off'", _folder_name),
    "check_ir": _switch(False),
    "debug_infs": _switch(False),
    "debug_mode": _switch(False),
    "debug_nans": _switch(False),
    "default_float": _one_of("float32", "float64"),
    "default_matmul_precision": _one_of("float32", "tensorfloat32"),
    "default_prng_impl": _one_of("threefry2x32", "rbg", "unsafe_rbg"),
    "device": Setting("auto", "'auto', 'cpu', 'gpu', 'gpu:N' or 'gpu-sim'", _device_name),
    "disable_jit": _switch(False),
    "full_tracebacks": _switch(False),
    "log_compiles": _switch(False),
    "mesh": Setting(
        False, "a Mesh, or False", lambda x: x if x is False or hasattr(x, "axis_names") else None
    ),
    "narrow_inputs": _switch(False),
    "num_threads": Setting(
        min(usable_cpus(), MAX_THREADS), f"an integer from 1 to {MAX_THREADS}", _thread_count
    ),
    "stabilize": _switch(True),
    "strict_mode": _switch(False),
    "vector_bits": _one_of("native", "128", "256", "512"),
}
UNTRACED = frozenset(
    {"cache_bytes", "cache_dir", "debug_infs", "debug_mode", "debug_nans", "full_tracebacks", "log_compiles"}
)
"""The settings that no trace depends on."""
CODEGEN = ("num_threads", "vector_bits")
"""The settings that a back end reads, so that one Program has different code for each of their values."""

changed: set[str] = set()
"""The settings that have ever had another value than their default, which is a quicker thing to look up."""
overrides: ContextVar[tuple[tuple[str, Any], ...]] = ContextVar("tracejit_settings", default=())


def _setting(name: str, error: type[Exception]) -> Setting:
    if name not in SETTINGS:
        raise error(f"config: there is no setting {name!r}. The settings are: {', '.join(SETTINGS)}.")
    return SETTINGS[name]


def _validated(name: str, value: Any, origin: str = "config") -> Any:
    setting = _setting(name, ValueError)
    parsed = setting.parse(value)
    if parsed is None:
        raise ValueError(f"{origin}: {name} must be {setting.expected}, but got {value!r}.")
    if parsed != setting.default:
        changed.add(name)
    return parsed


def _reader(name: str) -> Callable[[Config], Any]:
    def read(config: Config) -> Any:
        if changes := overrides.get():
            for overridden, value in reversed(changes):
                if overridden == name:
                    return value
        return config.base[name]

    return read


class Config:
    """The settings in force. Read one as an attribute: `config.default_float`."""

    __slots__ = ("base",)
    base: dict[str, Any]
    """Replaced by every update and never changed, so that its identity tells whether anything did."""

    def __init__(self) -> None:
        values, names = {}, {f"TRACEJIT_{name.upper()}": name for name in SETTINGS}
        for variable in os.environ:
            # Others may belong to other versions or tools, but one this close is a typo.
            is_unknown = variable.startswith("TRACEJIT_") and variable not in names
            if is_unknown and difflib.get_close_matches(variable, names, 1, 0.9):
                raise ValueError(f"{variable} names no setting. The settings are: {', '.join(SETTINGS)}.")
        for variable, name in names.items():
            text = os.environ.get(variable)
            values[name] = _validated(name, text, variable) if text else SETTINGS[name].default
        self.base = values

    def __getattr__(self, name: str) -> Any:
        _setting(name, AttributeError)
        return _reader(name)(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "base":
            raise AttributeError(
                f"config: settings cannot be assigned. Write config.update({name!r}, {value!r})."
            )
        super().__setattr__(name, value)

    def declare(self, name: str, *choices: str) -> None:
        """Add a setting that only a layer above has a use for. Its default is the first choice."""
        SETTINGS[name] = _one_of(*choices)
        self.update(name, choices[0])

    def update(self, name: str, value: Any) -> None:
        """Change a setting for the whole process."""
        self.base = {**self.base, name: _validated(name, value)}

    @contextlib.contextmanager
    def override(self, **values: Any) -> Iterator[None]:
        """Change settings inside a `with` block, for this thread only."""
        changes = tuple((name, _validated(name, value)) for name, value in values.items())
        token = overrides.set(overrides.get() + changes)
        try:
            yield
        finally:
            overrides.reset(token)

    def values(self) -> dict[str, Any]:
        """Every setting, by name."""
        return {**self.base, **dict(overrides.get())}

    def codegen(self) -> tuple[Any, ...]:
        """The values of the `CODEGEN` settings, for the key of any cache of compiled code."""
        return tuple([getattr(self, name) for name in CODEGEN])

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{name}={value!r}' for name, value in self.values().items())})"


for _name in SETTINGS:  # several times quicker to read than through `__getattr__`
    setattr(Config, _name, property(_reader(_name)))

config = Config()
