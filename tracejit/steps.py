"""`run_steps`: a training loop that takes several steps in each native call.

Batches are copied into stacks of a fixed capacity, and the compiled loop is told how many rows are
filled. So the number of steps in a call can change without compiling again.
"""

from __future__ import annotations

import copy
import dataclasses
import itertools
import operator
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tracejit import lax
from tracejit.api.annotations import call_checked
from tracejit.api.arguments import Function, as_arrays, flatten_arrays, wraps
from tracejit.api.devices import block_until_ready, device_put
from tracejit.api.inspection import trace_abstractly
from tracejit.api.jit.decorator import jit
from tracejit.api.jit.frozen import Frozen
from tracejit.api.tracing import Spec, spec_of, with_weakness
from tracejit.control_flow.progress import open_bar
from tracejit.control_flow.promotion import common_specs
from tracejit.execution.in_place import calls_back
from tracejit.runtime.buffers import aligned_empty
from tracejit.runtime.settings import config
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import ROUTED_CLASSES, adopt, committed_device
from tracejit.trace.arrays.scalars import origin_of, standing_for
from tracejit.trace.boundary import as_library, as_user
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.tracing.tracer import current_trace, zeros

_CALL_SECONDS = 0.05
"""How long a call should take: Python's share is then nothing, and the bar still moves."""
_AUTO_BYTES, _AUTO_STEPS = 4 << 20, 1024
"""The limits of a stack when `steps_per_execution` is "auto"."""
_MOST_BYTES, _MOST_STEPS = 256 << 20, 65536
"""The limits of a stack when `steps_per_execution` is a number."""
_COLLECTIONS = (list, tuple, range, np.ndarray, Concrete)
"""Drawing a batch from one of these runs none of the user's code."""

TreeSpec = tuple[PyTreeDef, tuple[Spec, ...]]
_MOST_UNREAD = 64
"""The metrics of this many single steps may stay on the device before they are read."""
_MOST_GROWTH = 4
"""Each call takes at most this many times the steps of the last, in case that one was timed too low."""


def _tree_spec(tree: Any) -> TreeSpec:
    leaves, structure = pytree.flatten(tree)
    return structure, tuple(map(spec_of, leaves))


def _stacking_key(leaf: Any) -> object:
    """Equal for leaves that can share a stack."""
    if isinstance(leaf, np.ndarray):
        return type(leaf), leaf.shape, leaf.dtype
    return (leaf.type, leaf.weakness, type(leaf)) if isinstance(leaf, Array) else type(leaf)


class _Metrics:
    """The metrics so far, in pieces of a call each."""

    def __init__(self) -> None:
        self.structure: PyTreeDef | None = None
        self.specs: list[Spec] = []
        self.pieces: list[list[np.ndarray]] = []
        self.unread: list[list[Array]] = []
        """Those of single steps. Reading each at once would make a GPU wait for Python."""

    def expect(self, tree_spec: TreeSpec) -> None:
        structure, specs = tree_spec
        if self.structure is None:
            self.structure, self.specs = structure, list(specs)
        advice = "Metrics are stacked, so every step must give the same shapes. Reduce them over the batch."
        self.specs = common_specs(
            "run_steps", "metrics", advice, (self.specs, self.structure), (specs, structure)
        )

    def add_one(self, metrics: Any) -> None:
        self.unread.append(pytree.flatten(metrics)[0])
        if len(self.unread) >= _MOST_UNREAD:
            self._read()

    def add_rows(self, stacks: Sequence[Array], count: int) -> None:
        self._read()
        self.pieces.append([x.to_numpy()[:count].copy() for x in stacks])

    def _read(self) -> None:
        self.pieces += [[x.to_numpy()[None].copy() for x in row] for row in self.unread]
        self.unread.clear()

    def stacked(self) -> Any:
        if self.structure is None:
            return None
        self._read()
        with np.errstate(all="ignore"):
            arrays = [
                adopt(np.concatenate(column, dtype=type.dtype, casting="unsafe")).with_weak_type(weak)
                for column, (type, weak) in zip(zip(*self.pieces), self.specs)
            ]
        return pytree.unflatten(self.structure, arrays)


@dataclasses.dataclass
class _StepPlan:
    """How to run steps from one type of state on one type of batch."""

    rows: tuple[Spec, ...]
    capacity: int
    loop: Function | None
    """(state, stacks, count) -> (state, stacks of metrics). None if steps must run one at a time."""
    settled: bool
    """Whether a step returns the type of state that it was given."""
    changed: Callable[[], bool] | None = None
    """Whether the iterator has changed something that the step reads. `loop` keeps the values from before."""


class _Runner:
    def __init__(self, step: Function, state: Any, fixed: int | None, bar: Any, watches: bool) -> None:
        @wraps(step, "run_steps")
        def checked(state: Any, batch: Any) -> Any:
            result = call_checked(as_user(step), (state, batch), {})
            if not isinstance(result, tuple | list) or len(result) != 2:
                advice = "Return (state, None) if there are no metrics."
                raise located(TypeError, f"run_steps: step must return a pair (state, metrics). {advice}")
            return tuple(result)

        leaves, structure = flatten_arrays(state, "run_steps", "state")
        # The state is donated, so take second handles to it: memory that two handles share is copied first,
        # and the caller's arrays survive.
        self.state = pytree.unflatten(structure, map(copy.copy, leaves))
        self.step, self.fixed, self.bar = jit(checked, donate_argnums=0), fixed, bar
        self.watches, self.may_stack = watches, True
        """Whether to look out for changes by the iterator, and whether there has been none."""
        self.metrics = _Metrics()
        self.plans: dict[Hashable, _StepPlan] = {}
        self.stacks: list[np.ndarray] = []
        self.filled, self.wanted, self.started = 0, 1, time.perf_counter()
        self.plan: _StepPlan
        self.accepted: Any = None
        """The structure of the batches that `plan` is for, and the kinds of their leaves."""

    def feed(self, batch: Any) -> None:
        leaves, structure = pytree.flatten(batch)
        kinds = list(map(_stacking_key, leaves))
        if (structure, kinds) != self.accepted:
            self.flush()
            self._prepare(leaves, structure)
            self.accepted = (structure, kinds) if self.plan.settled else None
        if self.plan.changed is not None and self.plan.changed():
            self.flush()
            self.may_stack = False
            self._prepare(leaves, structure)
        if self.plan.loop is None:
            self.state, metrics = self.step(self.state, batch)
            self.metrics.add_one(metrics)
            self.bar.update(1)
            return
        row = self.filled
        for stack, x in zip(self.stacks, leaves):
            stack[row] = x.to_numpy() if type(x) is Concrete else x
        self.filled = row + 1
        if self.filled >= self.wanted:
            self.flush()

    def flush(self) -> None:
        """Run the batches that wait, and choose how many the next call takes."""
        count, self.filled = self.filled, 0
        if not count:
            return
        assert self.plan.loop is not None
        self.state, stacks = self.plan.loop(self.state, self.stacks, count)
        self.metrics.add_rows(stacks, count)
        block_until_ready(self.state)
        self.bar.update(count)
        before, self.started = self.started, time.perf_counter()
        if self.fixed is None:
            fitting = int(count * _CALL_SECONDS / max(self.started - before, 1e-9))
            self.wanted = max(1, min(fitting, _MOST_GROWTH * self.wanted, self.plan.capacity))

    def _prepare(self, leaves: Sequence[Any], structure: PyTreeDef) -> None:
        arrays = as_arrays(
            leaves, "run_steps", lambda n: "batch" + pytree.leaf_paths(structure)[n], borrow=True
        )
        # Stacking arrays that are on a device would bring them back to the host.
        stackable = self.may_stack and ROUTED_CLASSES.isdisjoint(map(type, leaves))
        origins = tuple(map(origin_of, leaves))
        key = _tree_spec(self.state), structure, tuple(map(spec_of, arrays)), origins, stackable
        if key not in self.plans:
            self.plans[key] = self._plan(leaves, arrays, structure, stackable)
        self.plan = plan = self.plans[key]
        types = [type.stacked(plan.capacity) for type, _ in plan.rows] if plan.loop else []
        self.stacks = [aligned_empty(type.shape, type.dtype) for type in types]
        self.wanted = min(self.fixed or self.wanted, plan.capacity)

    def _plan(
        self, leaves: Sequence[Any], arrays: Sequence[Array], structure: PyTreeDef, stackable: bool
    ) -> _StepPlan:
        numbers = [x if origin_of(x) else None for x in leaves]
        example = (
            self.state,
            pytree.unflatten(structure, [y if x is None else x for x, y in zip(numbers, arrays)]),
        )
        frozen = Frozen(self.step, example) if self.watches and stackable and not config.disable_jit else None
        if frozen is None:  # The lambda keeps `step` a nested call, whose trace the real calls then find.
            traced = trace_abstractly("run_steps", lambda *args: self.step(*args), example, {}).traced
        else:
            traced = frozen.traced
        after, metrics = traced.structure.children()
        specs, count = tuple(traced.specs), after.num_leaves
        tree_spec, rows = (metrics, specs[count:]), tuple(map(spec_of, arrays))
        self.metrics.expect(tree_spec)
        each = max(sum(type.nbytes for type, _ in (*rows, *tree_spec[1])), 1)
        if self.fixed is not None:
            capacity = min(_MOST_BYTES // each, _MOST_STEPS, self.fixed)
        elif (
            traced.reads
            or calls_back(traced.program)
            or (self.watches and not (frozen and frozen.is_watched))
        ):
            capacity = 1  # its effects, or what it reads, would show that it ran late
        else:
            capacity = min(_AUTO_BYTES // each, _AUTO_STEPS)
        settled = (after, specs[:count]) == _tree_spec(self.state)
        if capacity < 2 or not settled or not stackable:
            return _StepPlan(rows, 1, None, settled)
        step = frozen or self.step

        def steps(state: Any, stacks: list[Array], count: Array) -> Any:
            # Each batch is fetched an iteration early, and its metrics are stored an iteration late. Neither
            # then fuses with the step, which keeps the kernels, and so the rounding, that it has alone.
            def fetch(n: Array | int) -> list[Array]:
                return [lax.dynamic_index_in_dim(stack, n, keepdims=False) for stack in stacks]

            def stored(columns: list[Array], metrics: list[Array], n: Array) -> list[Array]:
                return [lax.dynamic_update_index_in_dim(*pair, n, 0) for pair in zip(columns, metrics)]

            def iteration(n: Array, carry: Any) -> Any:
                state, row, columns, previous = carry
                columns = stored(columns, previous, lax.max(n - 1, 0))
                row = with_weakness(row, [weak for _, weak in rows])
                batch = pytree.unflatten(structure, map(standing_for, row, numbers))
                state, metrics = step(state, batch)
                latest = [x.with_weak_type(False) for x in pytree.flatten(metrics)[0]]
                return state, fetch(lax.min(n + 1, count - 1)), columns, latest

            types = [type for type, _ in tree_spec[1]]
            columns = [zeros(type.stacked(capacity)) for type in types]
            start = state, fetch(0), columns, list(map(zeros, types))
            state, _, columns, last = lax.fori_loop(0, count, iteration, start)
            return state, stored(columns, last, count - 1)

        return _StepPlan(
            rows, capacity, jit(as_library(steps), donate_argnums=0), True, frozen.changed if frozen else None
        )


def _fixed_count(given: Any) -> int | None:
    if isinstance(given, str) and given == "auto":
        return None
    if isinstance(given, bool) or not isinstance(given, int | np.integer) or given < 1:
        problem = f'steps_per_execution must be "auto" or a positive integer, but got {given!r}'
        raise located(ValueError, f"run_steps: {problem}.")
    return int(given)


def run_steps(
    step: Function,
    state: Any,
    batches: Iterable[Any],
    steps_per_execution: int | str = "auto",
    progress: bool = True,
) -> tuple[Any, Any]:
    """Run `state, metrics = step(state, batch)` on each batch. Returns the last state and stacked metrics.

    Several steps share one native call: at most `steps_per_execution`, or with "auto" as many as take
    about 50 ms. Batches are therefore drawn ahead of their steps, and copied as they are drawn. With
    "auto", each step still sees the values that it would see in a Python loop. Each new shape of batch
    compiles once. The given state stays usable. With no batch the metrics are None.
    """
    fixed = _fixed_count(steps_per_execution)
    if current_trace.get() is not None:
        raise located(TypeError, "run_steps: it cannot be called under a transform. Use lax.scan there.")
    try:
        iterator = iter(batches)
    except TypeError:
        raise located(
            TypeError, f"run_steps: batches must be iterable, but is a {type(batches).__name__}."
        ) from None
    total = operator.length_hint(batches) or None
    with open_bar("run_steps", total, disable=not progress) as bar:
        runner = _Runner(step, state, fixed, bar, fixed is None and type(batches) not in _COLLECTIONS)
        try:
            for batch in map(as_user(next), itertools.repeat(iterator)):  # which ends when `next` does
                runner.feed(batch)
        except Exception:
            runner.flush()  # the steps before a bad batch still print and set their shared variables
            raise
        runner.flush()
    metrics, device = runner.metrics.stacked(), committed_device(pytree.flatten(runner.state)[0])
    return runner.state, metrics if device is None else device_put(metrics, device)
