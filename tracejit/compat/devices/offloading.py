"""The policies of `checkpoint` that keep values in the host's memory. On the CPU that is where they are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import checkpoint_policies
from tracejit.checkpoint_policies import Policy
from tracejit.compat.registry import provide
from tracejit.runtime.devices import current_device
from tracejit.sharding.specs import require_memory_kind
from tracejit.trace.boundary import unwrap
from tracejit.trace.errors import located


def _offloading(name: str, policy: Policy, source: str, destination: str) -> Policy:
    def keeps(*args: Any, **params: Any) -> bool:
        for kind in (source, destination):  # the default device may have changed
            require_memory_kind(name, kind, current_device())
        return unwrap(policy)(*args, **params)

    return keeps


def offload_dot_with_no_batch_dims(offload_src: str, offload_dst: str) -> Policy:
    """`dots_with_no_batch_dims_saveable`. On a GPU it raises, since nothing would leave its memory."""
    policy = checkpoint_policies.dots_with_no_batch_dims_saveable
    return _offloading("offload_dot_with_no_batch_dims", policy, offload_src, offload_dst)


def save_and_offload_only_these_names(
    *,
    names_which_can_be_saved: Sequence[str],
    names_which_can_be_offloaded: Sequence[str],
    offload_src: str,
    offload_dst: str,
) -> Policy:
    """`save_only_these_names` of both lists. On a GPU it raises, since nothing would leave its memory."""
    name = "save_and_offload_only_these_names"
    if both := set(names_which_can_be_saved) & set(names_which_can_be_offloaded):
        raise located(
            ValueError, f"{name}: a name is saved or offloaded, but {sorted(both)} are in both lists."
        )
    names = [*names_which_can_be_saved, *names_which_can_be_offloaded]
    return _offloading(name, checkpoint_policies.save_only_these_names(*names), offload_src, offload_dst)


provide(
    "jax.checkpoint_policies",
    offload_dot_with_no_batch_dims=offload_dot_with_no_batch_dims,
    save_and_offload_only_these_names=save_and_offload_only_these_names,
)
