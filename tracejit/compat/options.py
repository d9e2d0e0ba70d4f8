"""`jax.config`: JAX's options, in terms of tracejit's settings."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tracejit.api.devices import default_matmul_precision
from tracejit.runtime.settings import config
from tracejit.trace.errors import located

_BOOL_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off"], False),
}


@dataclasses.dataclass(frozen=True)
class _Option:
    read: Callable[[], Any]
    settings: Callable[[str, Any], dict[str, Any]]
    """(the option's name, its new value) -> the settings that mean it."""


def _parse_bool(name: str, value: Any) -> bool:
    if str(value).lower() not in _BOOL_WORDS:
        raise located(ValueError, f"config: {name} must be True or False, but got {value!r}.")
    return _BOOL_WORDS[str(value).lower()]


def _x64_settings(name: str, value: Any) -> dict[str, Any]:
    wide = _parse_bool(name, value)
    return {"narrow_inputs": not wide, "default_float": "float64" if wide else "float32"}


def _platform_settings(name: str, value: Any) -> dict[str, Any]:
    first = (value or "auto").partition(",")[0]
    return {"device": "gpu" if first == "cuda" else first}


def _precision_settings(name: str, value: Any) -> dict[str, Any]:
    with default_matmul_precision(value):
        return {"default_matmul_precision": config.default_matmul_precision}


def _switch(setting: str) -> _Option:
    return _Option(lambda: getattr(config, setting), lambda name, on: {setting: _parse_bool(name, on)})


def _fixed(only: Any) -> _Option:
    """An option of which tracejit has one behaviour."""

    def settings(name: str, value: Any) -> dict[str, Any]:
        if (_parse_bool(name, value) if isinstance(only, bool) else value) != only:
            problem = f"tracejit supports only {name}={only!r}, but got {value!r}."
            raise located(NotImplementedError, f"config: {problem}")
        return {}

    return _Option(lambda: only, settings)


_PLATFORM = _Option(lambda: None if config.device == "auto" else config.device, _platform_settings)
_OPTIONS = {
    "jax_enable_x64": _Option(lambda: not config.narrow_inputs, _x64_settings),
    **{f"jax_{name}": _switch(name) for name in ("debug_infs", "debug_nans", "disable_jit", "log_compiles")},
    "jax_default_matmul_precision": _Option(lambda: config.default_matmul_precision, _precision_settings),
    "jax_platforms": _PLATFORM,
    "jax_platform_name": _PLATFORM,
    "jax_default_prng_impl": _fixed("threefry2x32"),
    "jax_numpy_dtype_promotion": _fixed("standard"),
    "jax_numpy_rank_promotion": _fixed("allow"),
    "jax_threefry_partitionable": _fixed(True),
}


def _option(name: str) -> _Option:
    if name not in _OPTIONS:
        problem = f"tracejit does not have JAX's option {name!r}. It has {', '.join(_OPTIONS)}."
        raise located(AttributeError, f"config: {problem}")
    return _OPTIONS[name]


class Options:
    """`jax.config`. Read an option as an attribute, and change it with `update`."""

    __slots__ = ()

    def update(self, name: str, val: Any) -> None:
        """Change an option for the whole process."""
        for setting, value in _option(name).settings(name, val).items():
            config.update(setting, value)

    def read(self, name: str) -> Any:
        """The value of an option."""
        return _option(name).read()

    __getattr__ = read

    @property
    def x64_enabled(self) -> bool:
        return not config.narrow_inputs

    @property
    def values(self) -> dict[str, Any]:
        return {name: option.read() for name, option in _OPTIONS.items()}


def enable_x64(new_val: bool = True) -> AbstractContextManager[None]:
    """Set `jax_enable_x64` inside a `with` block, for this thread."""
    return config.override(**_x64_settings("jax_enable_x64", new_val))


def adopt_rules() -> None:
    """Take JAX's defaults, and then the options that its environment variables give."""
    options = Options()
    config.update("bad_index", "clamp_or_drop")
    options.update("jax_enable_x64", False)
    for name, option in _OPTIONS.items():
        text = os.environ.get(name.upper())
        # TRACEJIT_DEVICE comes first: it can name devices that JAX has no word for.
        if text and not (option is _PLATFORM and os.environ.get("TRACEJIT_DEVICE")):
            options.update(name, text)
