"""The table of operations on a GPU."""

import pytest

from tests.primitives import rows
from tests.primitives.table import TABLE, for_rows
from tests.primitives.test_batching import batched_trials
from tests.primitives.test_derivatives import checked_trial, smooth_trials, too_far
from tests.primitives.trials import beyond_tolerance, check, generator, special_trials, trials_of, usual_dtype
from tracejit.primitives.higher_order import control

SOME = {"pow", "pad", "gather", "dot_general", "reduce_max", "scan", "cond"}
assert {row.name for row in TABLE} >= SOME


@for_rows()
@pytest.mark.sweep
def test_every_dtype_with_special_values(gpu, row):
    check(special_trials(row, row.dtypes), beyond_tolerance(row), ways=["jit"])
    assert gpu.calls["launch"] or row.name == "callback"


@for_rows()
def test_shapes(gpu, row):
    shapes = [rows.EMPTY, rows.HOLLOW, rows.SCALAR, (1,), rows.LINE, rows.ODD, rows.RANK_8, rows.LARGE]
    check(trials_of(row, shapes, [usual_dtype(row)]), beyond_tolerance(row), ways=["jit"])


@for_rows()
@pytest.mark.sweep
def test_eagerly(gpu, row):
    check(trials_of(row, [rows.SMALL], [usual_dtype(row)]), beyond_tolerance(row), ways=["eager"])


@for_rows(lambda row: row.name in SOME or row.primitive is control.while_loop)
def test_batching(gpu, row):
    check(list(batched_trials(row, rows.TINY, lanes=37)), beyond_tolerance(row), ways=["jit"])


@for_rows(lambda row: row.name in SOME or row.primitive is control.while_loop)
def test_derivatives(gpu, row):
    rng = generator(row)
    check([checked_trial(row, *parts, rng) for parts in smooth_trials(row, (4, 3), rng)], too_far, ["jit"])
