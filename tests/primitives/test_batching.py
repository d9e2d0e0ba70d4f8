"""`vmap` of every primitive, with every choice of mapped operands, equals a Python loop."""

import itertools

import numpy as np
import pytest

from tests.primitives import rows
from tests.primitives.table import for_rows
from tests.primitives.trials import Trial, beyond_tolerance, check, expected_results, generator, usual_dtype
from tracejit import vmap


def batched_trials(row, shape, lanes):
    rng = generator(row)
    for case in row.cases(shape, usual_dtype(row)):
        for axes in itertools.product([0, None], repeat=len(case.operands)):
            drawn = [rows.ordinary_values(case, rng) for _ in range(max(lanes, 1))]
            examples = [
                [x if axis == 0 else shared for x, shared, axis in zip(xs, drawn[0], axes)] for xs in drawn
            ]
            looped = [
                np.stack(group)[:lanes] for group in zip(*(expected_results(case, xs) for xs in examples))
            ]
            arrays = [
                np.stack(group)[:lanes] if axis == 0 else group[0]
                for group, axis in zip(zip(*examples), axes)
            ]
            yield Trial(f"{case} {axes=}", vmap(case.apply, axes, axis_size=lanes), arrays, looped)


@for_rows()
@pytest.mark.sweep
def test_every_pattern_of_mapped_operands(row):
    check(list(batched_trials(row, (2, 4, 3), lanes=5)), beyond_tolerance(row))


@for_rows(lambda row: any(row.cases(rows.SCALAR, usual_dtype(row))))
def test_many_lanes_of_scalars(row):
    check(list(batched_trials(row, rows.SCALAR, lanes=83)), beyond_tolerance(row))


@for_rows()
def test_no_lanes(row):
    check(list(batched_trials(row, rows.TINY, lanes=0)), beyond_tolerance(row))
