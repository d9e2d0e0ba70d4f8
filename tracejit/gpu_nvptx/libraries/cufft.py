"""cuFFT's transforms, along the last one to three axes of a contiguous array."""

from __future__ import annotations

import math

import numpy as np

from tracejit.gpu_nvptx.libraries.session import DATA_TYPES, Session, bindings

_KEPT_PLANS = 64
"""A plan holds tables on the device, and takes milliseconds to make."""

Side = tuple[tuple[int, ...], str]
"""The shape of one signal or spectrum, and its dtype."""


def _plan(session: Session, count: int, lengths: tuple[int, ...], given: Side, made: Side) -> tuple[int, int]:
    cufft, key = bindings("cufft"), (count, lengths, given, made)
    if (found := session.plans.pop(key, None)) is None:
        if len(session.plans) >= _KEPT_PLANS:
            session.driver.synchronize()  # the oldest may still have work queued
            cufft.destroy(session.plans.pop(next(iter(session.plans)))[0])
        layouts = [
            x for shape, kind in (given, made) for x in (list(shape), 1, math.prod(shape), DATA_TYPES[kind])
        ]
        working, plan = DATA_TYPES[np.result_type(given[1], made[1]).name], cufft.create()
        try:
            cufft.set_auto_allocation(plan, 0)
            found = plan, cufft.xt_make_plan_many(plan, len(lengths), list(lengths), *layouts, count, working)
            cufft.set_stream(plan, session.stream)
        except BaseException:
            cufft.destroy(plan)
            raise
    session.plans[key] = found
    return found


def transform(
    session: Session,
    x: int,
    y: int,
    *,
    count: int,
    lengths: tuple[int, ...],
    given: Side,
    made: Side,
    sign: int,
) -> None:
    """`count` unnormalized transforms. A spectrum that gives a real signal must be exactly Hermitian."""
    cufft, take, copy = bindings("cufft"), session.allocator.take, session.driver.copy
    plan, work_bytes = _plan(session, count, lengths, given, made)
    x_bytes, y_bytes = (count * math.prod(shape) * np.dtype(kind).itemsize for shape, kind in (given, made))
    # Real data must be aligned as complex data is, which a row of a scan may not be.
    alignment = np.result_type(given[1], made[1]).itemsize
    is_overwritten = np.dtype(made[1]).kind == "f"
    source = take(x_bytes) if is_overwritten or x % alignment else None
    target, work = take(y_bytes) if y % alignment else None, take(work_bytes)
    if source:
        copy(source.address, x, x_bytes)
    cufft.set_work_area(plan, work.address)
    cufft.xt_exec(plan, source.address if source else x, target.address if target else y, sign)
    if target:
        copy(y, target.address, y_bytes)
