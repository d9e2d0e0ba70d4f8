"""Python code that a compiled function calls: a check's error, a print, a user's callback, a collective."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np


class HostFunction(abc.ABC):
    """The `function` parameter of the `callback` primitive. Like any parameter, it must be hashable."""

    calls_lapack: ClassVar[bool] = False
    """Whether it stands for one of the package's factorizations, which `describe` then names."""
    holds_resources: ClassVar[bool] = False
    """Whether it keeps something open between calls, which `release` must close after a failure."""

    @abc.abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Sequence[np.ndarray]:
        """Takes contiguous arrays, which it may keep, and gives arrays of exactly the declared types."""

    def run_into(self, arguments: Sequence[np.ndarray], results: Sequence[np.ndarray]) -> None:
        """The same on compiled code's own memory, which is only valid until it returns."""
        for result, value in zip(results, self(*map(np.array, arguments))):
            result[...] = value

    def batched(self, mapped: Sequence[bool], batch_size: int) -> HostFunction | None:
        """A function for a whole batch, whose `mapped` arguments and all of whose results have a first axis.

        With None, `vmap` calls this one for each element.
        """
        return None

    def release(self) -> None:
        """Close what it holds. Only one that `holds_resources` has anything to do."""
        return None

    def describe(self) -> str:
        """What an error message calls it."""
        return "a callback"

    def unwrapped(self) -> HostFunction:
        """The function that does the work, if this one only adapts its arguments and results."""
        return self
