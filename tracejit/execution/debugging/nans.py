"""`debug_nans` and `debug_infs`.

An array with a NaN or an infinity gets a shadow: an array of codes for the operations that made them.
The error is raised when such an array reaches the user, so a NaN that `where` discards is none.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from tracejit.runtime.settings import config
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.placement import Placed, shard_of
from tracejit.trace.errors import located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.ir.program import CALLS_PYTHON, Program
from tracejit.trace.primitive import Primitive
from tracejit.trace.pytrees import pytree
from tracejit.transforms.autodiff.jvp import is_float
from tracejit.transforms.autodiff.nan_origins import (
    CLEAN,
    GIVEN,
    Fault,
    Site,
    paired,
    shadowed,
    site_of,
    unpaired,
)

Run = Callable[[Program, Sequence[Array]], list[Array]]

_INFINITY, _NAN = Fault(True), Fault(False)
_shadows: dict[tuple[int, Fault], Array] = {}
"""By the identity of an array's data, for as long as that lives."""


def watched() -> list[Fault]:
    """Infinities are followed under `debug_nans` too, since most NaNs come from one."""
    return [_INFINITY, _NAN] if config.debug_nans else [_INFINITY] * config.debug_infs


def _unwatched() -> AbstractContextManager[None]:
    return config.override(debug_nans=False, debug_infs=False, strict_mode=False)


def _data(x: Array) -> Any:
    return x.residence if isinstance(x, Placed) else shard_of(x) or x.to_numpy()


def _holds(x: Array, fault: Fault) -> bool:
    with np.errstate(all="ignore"):
        return is_float(x) and not np.all(
            np.isfinite(x.to_numpy()) if fault.infinite else ~np.isnan(x.to_numpy())
        )


def _shadow(x: Array, fault: Fault) -> Array | None:
    if not is_float(x):
        return None
    found = _shadows.get((id(_data(x)), fault))
    return found if found is not None and found.shape == x.shape else fault.mark(x, GIVEN)


def _remember(results: Sequence[Array], shadows: Sequence[Array | None], fault: Fault) -> None:
    for y, shadow in zip(results, shadows):
        if shadow is not None and shadow.to_numpy().max(initial=GIVEN) > GIVEN:
            key = id(_data(y)), fault
            _shadows[key] = shadow
            weakref.finalize(_data(y), _shadows.pop, key, None)


def run_primitive(
    primitive: Primitive[Any], operands: Sequence[Array], params: dict[str, Any], source: Source | None
) -> list[Array] | None:
    """An eager operation. None if nothing is being watched."""
    if not (faults := watched()):
        return None
    with _unwatched():
        results = primitive.bind(operands, params)
        for fault in faults:
            if any(_holds(y, fault) for y in results):
                arriving = [_shadow(x, fault) for x in operands]
                site = Site(primitive.name, source or user_source())
                _remember(results, fault.shadows(primitive, operands, arriving, params, results, site), fault)
    return results


def run_program(program: Program, operands: Sequence[Array], run: Run) -> list[Array]:
    """A compiled call. It runs as usual, and again with shadows only if a result holds a fault."""
    faults = watched()
    with _unwatched():
        if not program.effects & CALLS_PYTHON:
            results = run(program, operands)
            faults = [fault for fault in faults if any(_holds(y, fault) for y in results)]
            if not faults:
                return results
        for fault in faults:
            program, operands = (
                shadowed(program, fault),
                paired(operands, [_shadow(x, fault) for x in operands]),
            )
        results, found = run(program, operands), {}
        for fault in reversed(faults):
            results, shadows = unpaired(results)
            found[fault] = [shadow for shadow in shadows if shadow is not None]
        for fault in faults:
            _remember([y for y in results if is_float(y)], found[fault], fault)
    return results


def require_clean(result: Any, eager: str | None = None) -> None:
    """Raise if what a call gives the user holds a fault.

    `eager` names the call if it is a single operation, which may pass on a NaN that it was given.
    """
    if not watched():
        return
    arrays = [y for y in pytree.flatten(result)[0] if isinstance(y, Concrete) and not y.is_deleted()]
    first_infinity, first_nan = GIVEN, (GIVEN, GIVEN)
    for y in filter(is_float, arrays):
        infinities, nans = (_take_codes(y, fault) for fault in (_INFINITY, _NAN))
        first_infinity, first = max(first_infinity, infinities.max(initial=GIVEN)), nans.max(initial=GIVEN)
        first_nan = max(first_nan, (first, infinities.max(initial=GIVEN, where=nans == first)))

    def named(code: int) -> Site:
        site = site_of(code)
        return Site(eager, site.source) if eager and site.source == user_source() else site

    if config.debug_infs and first_infinity > GIVEN:
        operation, source = named(first_infinity)
        raise located(FloatingPointError, f"debug_infs: {operation} made an infinity.", source)
    if config.debug_nans and first_nan[0] > GIVEN:
        (operation, source), cause = named(first_nan[0]), ""
        if first_nan[1] > GIVEN and not eager:
            maker, line = named(first_nan[1])
            is_own = (maker, line) == (operation, source)
            cause = ", from an infinity " + ("of its own" if is_own else f"that {maker} made")
            cause += "." if line == source else f" in `{line.text}` ({line})."
        raise located(FloatingPointError, f"debug_nans: {operation} made a NaN{cause or '.'}", source)
    if config.debug_nans and not eager and any(_holds(y, _NAN) for y in arrays):
        problem = "a result holds a NaN that was already in an argument or a constant"
        raise located(FloatingPointError, f"debug_nans: {problem}. Look for it there with isnan.")


def _take_codes(x: Array, fault: Fault) -> np.ndarray:
    shadow = _shadows.pop((id(_data(x)), fault), None)
    return np.broadcast_to(CLEAN, x.shape) if shadow is None else shadow.to_numpy()
