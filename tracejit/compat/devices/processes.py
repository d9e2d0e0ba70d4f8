"""JAX's processes, which are the ranks of an MPI job: `jax.distributed` and `multihost_utils`."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

import tracejit
from tracejit.compat.registry import provide
from tracejit.runtime.mpi.ranks import process_count, process_index
from tracejit.sharding import (
    Mesh,
    NamedSharding,
    PartitionSpec,
    local_part,
    make_array_from_process_local_data,
    make_mesh,
    relayout,
)
from tracejit.trace.arrays.placement import shard_of
from tracejit.trace.boundary import public
from tracejit.trace.errors import located


class _GlobalState:
    """What JAX knows of the job. There is no `client`, which is JAX's link to a store of keys and values."""

    client = None
    is_initialized = False
    process_id = property(lambda self: process_index())
    num_processes = property(lambda self: process_count())


global_state = _GlobalState()


@public
def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Join the MPI job. `mpiexec` connects the processes, so only their count and numbers are checked."""
    if num_processes not in (None, process_count()) or process_id not in (None, process_index()):
        problem = f"this is rank {process_index()} of {process_count()}, not {process_id} of {num_processes}"
        advice = "tracejit's processes are MPI ranks: start them with mpiexec."
        raise located(RuntimeError, f"distributed.initialize: {problem}. {advice}")
    global_state.is_initialized = True


def is_initialized() -> bool:
    """Whether `initialize` has been called since the last `shutdown`."""
    return global_state.is_initialized


def shutdown() -> None:
    """Undo `initialize`. MPI itself ends with the process."""
    global_state.is_initialized = False


def _from_every_rank(x: Any) -> np.ndarray:
    """Each rank's own `x`, along a new first axis."""
    by_rank = NamedSharding(make_mesh(-1, "processes"), PartitionSpec("processes"))
    return np.asarray(make_array_from_process_local_data(by_rank, np.asarray(x)[None]))


@public
def process_allgather(in_tree: Any, tiled: bool = False) -> Any:
    """Every rank's arrays as NumPy arrays, stacked or if `tiled` concatenated. A sharded one comes whole."""

    def gather(x: Any) -> np.ndarray:
        if shard_of(x):
            return np.asarray(x)
        stack = _from_every_rank(x)
        return np.concatenate(stack) if tiled and stack.ndim > 1 else stack

    return tracejit.tree.map(gather, in_tree)


@public
def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The arrays of rank 0, or of the one rank that passes `is_source=True`, as NumPy arrays."""
    sources = np.flatnonzero(_from_every_rank(process_index() == 0 if is_source is None else is_source))
    if len(sources) != 1:
        problem = f"expected one rank to be the source, but got {sources.tolist()}"
        raise located(ValueError, f"broadcast_one_to_all: {problem}.")
    return tracejit.tree.map(lambda x: _from_every_rank(x)[sources[0], ...], in_tree)


@public
def assert_equal(in_tree: Any, fail_message: str = "") -> None:
    """Raise AssertionError on every rank unless they all have the same arrays."""
    for stack in map(_from_every_rank, tracejit.tree.leaves(in_tree)):
        if not (stack == stack[0]).all():
            raise AssertionError(f"{fail_message} The ranks have different values: {stack}.".lstrip())


@public
def sync_global_devices(name: str) -> None:
    """Wait until every rank has made this call, with the same name."""
    assert_equal(np.uint32(zlib.crc32(name.encode())), f"sync_global_devices: not every rank is at {name!r}.")


def reached_preemption_sync_point(step_id: int) -> bool:
    """False: nothing tells an MPI job that it is about to be stopped."""
    return False


def _on_mesh(mesh: Mesh, specs: Any) -> Any:
    named = lambda spec: NamedSharding(mesh, PartitionSpec() if spec is None else spec)
    return tracejit.tree.map(named, specs, is_leaf=lambda spec: spec is None)


@public
def host_local_array_to_global_array(local_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """Sharded arrays, from each rank's parts."""
    return make_array_from_process_local_data(_on_mesh(global_mesh, pspecs), local_inputs)


@public
def global_array_to_host_local_array(global_inputs: Any, global_mesh: Mesh, pspecs: Any) -> Any:
    """This rank's parts of arrays in a layout."""
    return tracejit.tree.map(local_part, relayout(global_inputs, _on_mesh(global_mesh, pspecs)))


provide("jax.distributed", initialize=initialize, is_initialized=is_initialized, shutdown=shutdown)
provide("jax._src.distributed", global_state=global_state)
provide(
    "jax.experimental.multihost_utils",
    assert_equal=assert_equal,
    broadcast_one_to_all=broadcast_one_to_all,
    global_array_to_host_local_array=global_array_to_host_local_array,
    host_local_array_to_global_array=host_local_array_to_global_array,
    process_allgather=process_allgather,
    reached_preemption_sync_point=reached_preemption_sync_point,
    sync_global_devices=sync_global_devices,
)
