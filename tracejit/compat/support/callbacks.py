"""Callbacks under JAX's rules: they get Arrays, and what they raise becomes a JaxRuntimeError."""

from __future__ import annotations

import dataclasses
import functools
import traceback
from typing import Any

import numpy as np

import tracejit
from tracejit.api.arguments import Function
from tracejit.api.callbacks.functions import Convention
from tracejit.compat.narrowing import narrowed_operand
from tracejit.compat.registry import provide
from tracejit.trace.array import Concrete
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.types import ArrayType


class JaxRuntimeError(RuntimeError):
    """A callback failed. Its own exception is this one's cause."""


@dataclasses.dataclass(frozen=True)
class JaxConvention(Convention):
    def argument(self, x: np.ndarray) -> Any:
        return Concrete(x)

    def result(self, result: Any, structure: PyTreeDef, types: tuple[ArrayType, ...]) -> Any:
        """Only the leaves count. They narrow, as operands do."""
        leaves = pytree.flatten(result)[0]
        if len(leaves) != len(types):
            return result
        for number, (x, declared) in enumerate(zip(leaves, types)):
            if isinstance(x, np.ndarray | np.generic) and x.dtype != declared.dtype:
                leaves[number] = narrowed_operand(x)
            elif isinstance(x, complex):
                leaves[number] = narrowed_operand(np.asarray(x))
        return structure.unflatten(leaves)

    def failure(self, name: str, error: Exception, source: Source) -> Exception:
        text = "".join(traceback.format_exception_only(error)).rstrip()
        return located(JaxRuntimeError, f"{name} failed with {text}", source)


def _without(keyword: str, function: Function) -> Function:
    """JAX has a keyword that says on which devices a callback runs. Here it always runs on the host."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop(keyword, None)
        return function(*args, **kwargs)

    return call


io_callback = _without("sharding", tracejit.io_callback)
provide("jax", io_callback=io_callback, pure_callback=_without("sharding", tracejit.pure_callback))
provide("jax.experimental", io_callback=io_callback)
provide(
    "jax.debug",
    callback=_without("partitioned", tracejit.debug.callback),
    print=_without("partitioned", tracejit.debug.print),
)
