"""`jax.config`: JAX's options, in terms of tracejit's settings."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from tracejit.api.devices import default_device
from tracejit.compat import promotion
from tracejit.numpy.products.precision import as_setting
from tracejit.runtime.settings import config
from tracejit.trace.errors import located

_BOOL_WORDS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "on"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "off"], False),
}
_GUARD_LEVELS = (None, "allow", "log", "disallow", "log_explicit", "disallow_explicit")

_given: dict[str, Any] = {}
"""The value of each option that was updated, for those that no setting can tell."""
_given_here: ContextVar[tuple[tuple[str, Any], ...]] = ContextVar("tracejit_jax_options", default=())


@dataclasses.dataclass(frozen=True)
class _Option:
    parse: Callable[[str, Any], Any]
    """(the option's name, what the user gave) -> its value."""
    settings: Callable[[Any], dict[str, Any]] = lambda value: {}
    """The settings that mean a value."""
    read: Callable[[], Any] | None = None
    default: Any = None
    """The first value of an option that has no `read`."""


def _as_given(name: str, value: Any) -> Any:
    return value


def _parse_bool(name: str, value: Any) -> bool:
    if str(value).lower() not in _BOOL_WORDS:
        raise located(ValueError, f"config: {name} must be True or False, but got {value!r}.")
    return _BOOL_WORDS[str(value).lower()]


def _parse_number(name: str, value: Any) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(str(value))
    raise located(ValueError, f"config: {name} must be a number, but got {value!r}.")


def _parse_choice(*choices: Any) -> Callable[[str, Any], Any]:
    def parse(name: str, value: Any) -> Any:
        if value not in choices:
            raise located(ValueError, f"config: {name} must be one of {choices}, but got {value!r}.")
        return value

    return parse


def _x64_settings(wide: bool) -> dict[str, Any]:
    return {"narrow_inputs": not wide, "default_float": "float64" if wide else "float32"}


def _platform_settings(value: Any) -> dict[str, Any]:
    first = (value or "auto").partition(",")[0]
    return {"device": "gpu" if first == "cuda" else first}


def _as_set_by(block: Callable[[Any], Any], setting: str) -> Callable[[Any], dict[str, Any]]:
    def settings(value: Any) -> dict[str, Any]:
        with block(value):
            return {setting: getattr(config, setting)}

    return settings


def default_matmul_precision(new_val: Any) -> contextlib.AbstractContextManager[None]:
    """Inside this `with` block, products with no `precision=` have at least this one."""
    return config.override(default_matmul_precision=as_setting(new_val))


def _cache_settings(folder: Any) -> dict[str, Any]:
    """A folder of its own, since eviction must not reach JAX's files. A URL leaves the cache where it is."""
    is_local = folder and "://" not in str(folder) and not os.environ.get("TRACEJIT_CACHE_DIR")
    return {"cache_dir": os.path.join(folder, "tracejit")} if is_local else {}


def _setting(setting: str, parse: Callable[[str, Any], Any] = _parse_bool) -> _Option:
    return _Option(parse, lambda value: {setting: value}, lambda: getattr(config, setting))


def _fixed(only: Any) -> _Option:
    """An option that changes results, and of which tracejit has one behaviour."""

    def parse(name: str, value: Any) -> Any:
        if str(_parse_bool(name, value) if isinstance(only, bool) else value).lower() != str(only).lower():
            problem = f"tracejit supports only {name}={only!r}, but got {value!r}."
            raise located(NotImplementedError, f"config: {problem}")
        return only

    return _Option(parse, default=only)


def _inert(default: Any, *names: str) -> dict[str, _Option]:
    """Options that change no result. They tune XLA, or add checks that tracejit does not make."""
    parse = {bool: _parse_bool, int: _parse_number, float: _parse_number}.get(type(default), _as_given)
    return dict.fromkeys(names, _Option(parse, default=default))


_PLATFORM = _Option(_as_given, _platform_settings, lambda: None if config.device == "auto" else config.device)
_TRANSFER_GUARDS = [
    f"transfer_guard{way}" for way in ("", "_host_to_device", "_device_to_device", "_device_to_host")
]
_SHORT_NAMES = {
    "enable_x64": _Option(_parse_bool, _x64_settings, lambda: not config.narrow_inputs),
    **{name: _setting(name) for name in ("debug_infs", "debug_nans", "disable_jit", "log_compiles")},
    "check_static_indices": _Option(
        _parse_bool,
        lambda on: {"static_indices": "check" if on else "clamp"},
        lambda: config.static_indices == "check",
    ),
    "enable_checks": _setting("check_ir"),
    "explain_cache_misses": _setting("log_compiles"),
    "numpy_dtype_promotion": _setting(
        "dtype_promotion", _parse_choice(*promotion.SETTINGS["dtype_promotion"])
    ),
    "numpy_rank_promotion": _setting("rank_promotion", _parse_choice(*promotion.SETTINGS["rank_promotion"])),
    "default_matmul_precision": _Option(
        _as_given,
        _as_set_by(default_matmul_precision, "default_matmul_precision"),
        lambda: config.default_matmul_precision,
    ),
    "default_device": _Option(_as_given, _as_set_by(default_device, "device")),
    "platforms": _PLATFORM,
    "platform_name": _PLATFORM,
    "compilation_cache_dir": _Option(_as_given, _cache_settings),
    "enable_compilation_cache": _Option(
        _parse_bool, lambda on: {} if on else {"cache_dir": "off"}, default=True
    ),
    "traceback_filtering": _Option(
        _parse_choice("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames"),
        lambda value: {"full_tracebacks": value == "off"},
        default="auto",
    ),
    "default_prng_impl": _setting("default_prng_impl", _as_given),
    "explicit_x64_dtypes": _fixed("warn"),
    "random_seed_offset": _fixed(0),
    "threefry_partitionable": _fixed(True),
    **dict.fromkeys(["enable_custom_prng", "high_dynamic_range_gumbel", "no_execution"], _fixed(False)),
    **dict.fromkeys(_TRANSFER_GUARDS, _Option(_parse_choice(*_GUARD_LEVELS))),
    "legacy_prng_key": _Option(_parse_choice("allow", "warn", "error"), default="allow"),
    **dict.fromkeys(["check_tracer_leaks", "no_tracing"], _Option(_parse_bool, default=False)),
    **_inert(False, "debug_key_reuse", "disable_most_optimizations", "enable_pgle"),
    **_inert(False, "log_checkpoint_residuals", "raise_persistent_cache_errors", "softmax_custom_jvp"),
    **_inert(True, "compiler_enable_remat_pass", "cpu_enable_async_dispatch", "use_direct_linearize"),
    **_inert(True, "include_full_tracebacks_in_locations", "pprint_use_color", "use_shardy_partitioner"),
    **_inert(0, "exec_time_optimization_effort", "persistent_cache_min_entry_size_bytes"),
    "num_cpu_devices": _Option(_parse_number, default=-1),
    **_inert(-1, "compilation_cache_max_size"),
    **_inert(1.0, "persistent_cache_min_compile_time_secs"),
    **_inert(2_000_000_000, "captured_constants_warn_bytes"),
    **_inert(None, "array_garbage_collection_guard", "cpu_collectives_implementation", "debug_log_modules"),
    **_inert(None, "logging_level", "optimization_level", "persistent_cache_enable_xla_caches"),
    **_inert("", "backend_target", "xla_backend"),
}
_OPTIONS = {f"jax_{name}": option for name, option in _SHORT_NAMES.items()}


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
        option = _option(name)
        value = option.parse(name, val)
        for setting, meaning in option.settings(value).items():
            config.update(setting, meaning)
        _given[name] = value

    def read(self, name: str) -> Any:
        """The value of an option."""
        option = _option(name)
        return option.read() if option.read else (_given | dict(_given_here.get())).get(name, option.default)

    __getattr__ = read

    @property
    def x64_enabled(self) -> bool:
        return not config.narrow_inputs

    @property
    def values(self) -> dict[str, Any]:
        return {name: self.read(name) for name in _OPTIONS}

    def config_with_absl(self) -> None:
        """Define a flag of Abseil's for each option. It takes effect when the command line is parsed."""
        from absl import flags

        class OptionFlag(flags.Flag):
            present: int

            def parse(flag, argument: Any) -> None:
                self.update(flag.name, argument)
                flag.value, flag.present = self.read(flag.name), flag.present + 1

        for name, value in self.values.items():
            if name not in flags.FLAGS:
                parser, serializer = flags.ArgumentParser[Any](), flags.ArgumentSerializer[Any]()
                flag = OptionFlag(
                    parser, serializer, name, None, "An option of JAX.", boolean=type(value) is bool
                )
                flag.value = value
                flags.DEFINE_flag(flag)

    def parse_flags_with_absl(self) -> None:
        """`config_with_absl`, and then take the options that `sys.argv` gives as `--jax_...=value`."""
        self.config_with_absl()
        for argument in sys.argv[1 : (*sys.argv, "--").index("--")]:
            flag, has_value, value = argument.partition("=")
            name = flag.removeprefix("--").removeprefix("no")
            is_option = flag.startswith("--") and name in _OPTIONS
            if is_option and (has_value or _OPTIONS[name].parse is _parse_bool):
                self.update(name, value if has_value else not flag.startswith("--no"))


OPTIONS = Options()


@dataclasses.dataclass(frozen=True)
class _Block:
    """Sets an option inside a `with` block or a decorated function, for this thread."""

    name: str

    @property
    def value(self) -> Any:
        return OPTIONS.read(self.name)

    @contextlib.contextmanager
    def __call__(self, new_val: Any = True) -> Iterator[None]:
        option = _OPTIONS[self.name]
        value = option.parse(self.name, new_val)
        token = _given_here.set((*_given_here.get(), (self.name, value)))
        try:
            with config.override(**option.settings(value)):
                yield
        finally:
            _given_here.reset(token)


enable_x64 = _Block("jax_enable_x64")
CONTEXT_MANAGERS = {
    name: _Block(f"jax_{name}")
    for name in [
        *("array_garbage_collection_guard", "check_tracer_leaks", "debug_key_reuse", "default_prng_impl"),
        *("enable_checks", "enable_custom_prng", "explain_cache_misses", "legacy_prng_key", "no_tracing"),
        *("numpy_dtype_promotion", "numpy_rank_promotion", "softmax_custom_jvp", "threefry_partitionable"),
        *_TRANSFER_GUARDS,
    ]
}
CONTEXT_MANAGERS["checking_leaks"] = CONTEXT_MANAGERS["check_tracer_leaks"]


def adopt_rules() -> None:
    """Take JAX's defaults, and then the options that its environment variables give."""
    for name, choices in promotion.SETTINGS.items():
        config.declare(name, *choices)
    config.declare("static_indices", "clamp", "check")
    config.update("bad_index", "clamp_or_drop")
    OPTIONS.update("jax_enable_x64", False)
    for name, option in _OPTIONS.items():
        text = os.environ.get(name.upper())
        # TRACEJIT_DEVICE comes first: it can name devices that JAX has no word for.
        if text and not (option is _PLATFORM and os.environ.get("TRACEJIT_DEVICE")):
            OPTIONS.update(name, text)
