"""Setting most of an array at a known place, as a stencil does with `x.at[1:-1, 1:-1].set(...)`.

In a loop that carries the array, the window is written in place if nothing needs the old values afterwards.
Anywhere else it is one pass that picks the new value or the old, and fuses with what is around it.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence

from tracejit.primitives import views
from tracejit.primitives.elementwise import select
from tracejit.primitives.indexing import gather, scatter
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.ir.program import Atom, Equation, Literal, Program
from tracejit.trace.sizes import hint, same_shape
from tracejit.trace.tracing.tracer import full


def _corner(update: Equation) -> tuple[int, ...] | None:
    """The first element of the window, if the equation sets most of its array at a known place."""
    x, values, *starts = update.inputs
    known = [int(start.value) for start in starts if isinstance(start, Literal) and not start.type.shape]
    if (
        update.params["combine"] != "set"
        or len(known) < len(starts)
        or 2 * hint(values.type.size) < hint(x.type.size)
    ):
        return None
    first = dict(zip(update.params["axes"], known))
    return tuple(first.get(axis, 0) for axis in range(x.type.ndim))


def as_selection(update: Equation, x: Array, values: Array) -> Array | None:
    if (corner := _corner(update)) is None:
        return None
    padding = tuple((n, size - window - n, 0) for n, size, window in zip(corner, x.shape, values.shape))
    if any(n < 0 for amounts in padding for n in amounts):
        return x
    inside = views.pad(full(True, values.shape, dtypes.BOOL), padding=padding)
    return select(inside, views.pad(values, padding=padding), x)


def updates_in_place(body: Program, carries: Sequence[Atom]) -> set[Equation]:
    """Of a loop's body, whose first outputs are the next values of these inputs."""
    users: dict[Atom, list[Equation]] = collections.defaultdict(list)
    for equation in body.equations:
        for x in equation.inputs:
            users[x].append(equation)
    order = {equation: n for n, equation in enumerate(body.equations)}
    found: set[Equation] = set()
    for x, following in zip(carries, body.outputs):
        chain = []
        while update := next((y for y in users[x] if y.primitive is scatter and y.inputs[0] is x), None):
            chain.append(update)
            x = update.outputs[0]
        if x is following and all(_corner(y) is None or _is_last_use(y, users, order, body) for y in chain):
            found.update(chain)
    return found


def _is_last_use(
    update: Equation, users: Mapping[Atom, Sequence[Equation]], order: Mapping[Equation, int], body: Program
) -> bool:
    """Whether the old array feeds only earlier updates, and this one only element by element."""
    (array, values, *_), corner = update.inputs, _corner(update)
    if same_shape(array.type.shape, values.type.shape):  # that is no update at all
        return False
    pending, seen = [(array, False)], set()
    while pending:
        x, is_aligned = pending.pop()
        if x in body.outputs:
            return False
        for user in users.get(x, ()):
            if user.primitive is scatter:
                is_replaced = x is array and x not in user.inputs[1:]
                if order[user] > order[update] or (user is update and not (is_aligned or is_replaced)):
                    return False
                continue
            if user.primitive.family not in ("elementwise", "view") and user.primitive is not gather:
                return False
            is_window = (
                x is array and user.primitive is views.static_slice and user.params["starts"] == corner
            )
            is_window = is_window and set(user.params["steps"]) == {1}
            state = user.outputs[0], is_window or (is_aligned and user.primitive.family == "elementwise")
            if state not in seen:
                seen.add(state)
                pending.append(state)
    return True
