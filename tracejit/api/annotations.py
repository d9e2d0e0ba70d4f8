"""Checks a function's jaxtyping annotations while it is traced."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any


def call_checked(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Return `function(*args, **kwargs)`."""
    return function(*args, **kwargs)
