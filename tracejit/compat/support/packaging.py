"""What libraries ask about JAX's installation: its version in the metadata, and `jaxlib`."""

from __future__ import annotations

import importlib.abc
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import tracejit
from tracejit.compat.placeholders import placeholder
from tracejit.compat.spellings import VERSION, VERSION_TEXT

_NO_JAXLIB = "It is not installed, and tracejit has a compiler and a runtime of its own."


def distributions(name: str | None) -> Iterator[Any]:
    """The answer to `importlib.metadata.version(name)`. A list of all that is installed gets no entry."""
    from importlib import metadata

    class Distribution(metadata.Distribution):
        def read_text(self, filename: str) -> str | None:
            version = f"{VERSION_TEXT}+tracejit.{tracejit.__version__}"
            return (
                f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" * (filename == "METADATA")
                or None
            )

        def locate_file(self, path: Any) -> Any:
            raise NotImplementedError(f"{name} has no files: in this process it is tracejit.")

    yield Distribution()


class _JaxlibModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if name == "version":
            return self
        return placeholder(f"{self.__name__}.{name}", _NO_JAXLIB)


class JaxlibFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A `jaxlib` with a version and placeholders. It comes last, so it answers only where there is none."""

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_ours = fullname == "jaxlib" or (fullname.startswith("jaxlib.") and not path)
        return ModuleSpec(fullname, self, origin="tracejit", is_package=True) if is_ours else None

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        return distributions("jaxlib") if getattr(context, "name", None) == "jaxlib" else iter(())

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _JaxlibModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__version__=VERSION_TEXT, __version_info__=VERSION)
