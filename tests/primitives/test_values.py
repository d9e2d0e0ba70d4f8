"""Every primitive gives NumPy's values, eagerly and compiled, in every dtype and at every kind of shape."""

import importlib
import pkgutil

import pytest

import tracejit
import tracejit.primitives
import tracejit.sparse.primitives
from tests.primitives import complex_table, rows
from tests.primitives.table import TABLE, for_rows
from tests.primitives.trials import beyond_tolerance, check, special_trials, together, trials_of, usual_dtype
from tracejit.trace.primitive import Primitive


def test_every_primitive_has_one_row():
    defined = {x for x in vars(tracejit.sparse.primitives).values() if isinstance(x, Primitive)}
    for module in pkgutil.walk_packages(tracejit.primitives.__path__, "tracejit.primitives."):
        if ".distributed." in module.name:
            continue  # they need named axes or ranks: see tests/lax/test_collectives.py and tests/sharding
        if module.name.endswith((".fourier", ".constants")):
            continue  # only lowerings and rules make them: see the tests of the FFT and of the rewriter
        if module.name.endswith(".sizes"):
            continue  # it needs a dynamic size: see the tests of `dynamic_shapes`
        defined |= {
            x for x in vars(importlib.import_module(module.name)).values() if isinstance(x, Primitive)
        }
    listed = [row.name for row in TABLE] + [primitive.name for primitive in complex_table.OWN_PRIMITIVES]
    assert set(listed) == {primitive.name for primitive in defined}
    assert len(listed) == len(set(listed))


@for_rows()
def test_the_cases_of_a_row_use_its_primitive(row):
    for trial in trials_of(row, [rows.TINY], [usual_dtype(row)]):
        function = lambda *xs, trial=trial: trial.function(*xs)
        if row.derivatives == "reverse":  # it stands for a derivative, and is recorded only in one
            function = lambda *xs, trial=trial: tracejit.jvp(trial.function, xs, xs)
        program = tracejit.make_ir(function)(*trial.arrays)
        assert row.primitive in {equation.primitive for equation in program.all_equations()}, trial.label


@for_rows()
def test_every_dtype_with_special_values(row):
    check(special_trials(row, row.dtypes), beyond_tolerance(row))


@for_rows()
def test_shapes(row):
    shapes = [rows.EMPTY, rows.HOLLOW, rows.SCALAR, (1,), rows.LINE, rows.ODD, rows.RANK_8]
    check(trials_of(row, shapes, [usual_dtype(row)]), beyond_tolerance(row))


@for_rows(lambda row: row.primitive.family == "elementwise")
def test_scalars_of_every_dtype(row):
    check(trials_of(row, [rows.SCALAR], row.dtypes), beyond_tolerance(row))


@for_rows()
@pytest.mark.sweep
def test_large_arrays_on_several_threads(row):
    trials = trials_of(row, [rows.LARGE], [usual_dtype(row)])
    with tracejit.config.override(num_threads=3):
        check(trials, beyond_tolerance(row))
        shared = tracejit.explain(*together(trials)).mlir
    with tracejit.config.override(num_threads=1):
        alone = tracejit.explain(*together(trials)).mlir
    assert shared != alone or row.name == "callback", "the arrays are too small to be divided among threads"
