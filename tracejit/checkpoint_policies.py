"""Policies for `checkpoint`, which say what reverse mode keeps instead of computing it again.

A policy is called as `policy(primitive, *operand_types, **params)` for each operation, and returns a bool.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.api.autodiff.checkpoint import everything_saveable
from tracejit.trace.boundary import publish

__all__ = [
    "checkpoint_dots",
    "checkpoint_dots_with_no_batch_dims",
    "dots_saveable",
    "dots_with_no_batch_dims_saveable",
    "everything_saveable",
    "nothing_saveable",
    "save_any_names_but_these",
    "save_anything_except_these_names",
    "save_from_both_policies",
    "save_only_these_names",
]

Policy = Callable[..., bool]


def nothing_saveable(prim: Any, *types: Any, **params: Any) -> bool:
    """Keep only the function's inputs. This is the default."""
    return False


def dots_saveable(prim: Any, *types: Any, **params: Any) -> bool:
    """Keep the results of matrix multiplications and convolutions."""
    return prim.name in ("dot_general", "convolution")


def dots_with_no_batch_dims_saveable(prim: Any, *types: Any, **params: Any) -> bool:
    """Keep the results of matrix multiplications that have no batch axis, such as a dense layer's."""
    return prim.name == "dot_general" and not any(params["batch"])


checkpoint_dots = dots_saveable
checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable


def save_only_these_names(*names: str) -> Policy:
    """Keep the values to which `checkpoint_name` gave one of these names."""
    return lambda primitive, /, *types, **params: primitive.name == "label" and params["name"] in names


def save_any_names_but_these(*names: str) -> Policy:
    """Keep the values to which `checkpoint_name` gave any other name."""
    return lambda primitive, /, *types, **params: primitive.name == "label" and params["name"] not in names


def save_anything_except_these_names(*names: str) -> Policy:
    """Keep the result of every operation, except where `checkpoint_name` gave one of these names."""
    return lambda primitive, /, *types, **params: primitive.name != "label" or params["name"] not in names


def save_from_both_policies(policy_1: Policy, policy_2: Policy) -> Policy:
    """Keep what either policy keeps."""
    return lambda *args, **params: policy_1(*args, **params) or policy_2(*args, **params)


publish(globals(), transparent=True)
