"""The short run of the random-program test, and tests that it can fail. `make fuzz` is the long run."""

import time
from unittest import mock

import numpy as np
import pytest

import tracejit
from tests.fuzz import coverage, sizes
from tests.fuzz.checks import check
from tests.fuzz.guards import guard_pages
from tests.fuzz.rounding import wrong_elements
from tests.fuzz.workers import outcomes
from tests.primitives.table import TABLE
from tracejit.kernels import math
from tracejit.kernels.ir import ops
from tracejit.lower_mlir.builder import Builder
from tracejit.trace import dtypes
from tracejit.trace.boundary import follows_jax


@pytest.mark.parametrize("seed", range(50))
def test_random_program(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(50, 90))
def test_random_program_with_shrunk_thresholds(seed):
    check(seed, shrink=True)


@pytest.mark.parametrize("seed", range(16))
def test_random_program_with_dynamic_sizes(seed):
    assert sizes.check(seed, shrink=seed >= 10) == {"dynamic"}


@pytest.mark.parametrize("seed", [1, 3, 6, 9])
def test_random_program_with_dynamic_sizes_on_a_gpu(seed):
    assert sizes.check(seed, shrink=seed > 5, device="gpu-sim") == {"dynamic"}


def test_dynamic_buffers_whose_sizes_are_rounded_up():
    assert sizes.check(2484) == {"dynamic"}


@pytest.mark.parametrize(
    ("seed", "dtype", "right", "wrong"),
    [(253, dtypes.INT32, ops.FLOOR_DIVIDE, ops.DIV), (510, dtypes.FLOAT64, ops.REMAINDER, ops.REM)],
)
def test_a_planted_fault_is_found(seed, dtype, right, wrong):
    """The seeds are of programs that use the operation. They change with the generator."""
    rules = math._RULES[dtype]
    with mock.patch.dict(rules, {right: rules[wrong]}), pytest.raises(AssertionError, match="interpreted"):
        check(seed)
    tracejit.clear_caches()
    check(seed)


def test_equal_terms_may_round_alike():
    x = np.full(40_000, 0.3, np.float32)
    program = tracejit.make_ir(lambda x: (x * x - 0.09).sum())(x)
    expected = (x * x - np.float32(0.09)).sum()
    fused = (np.square(x, dtype=float) - np.float32(0.09)).sum().astype(np.float32)
    assert fused != expected
    assert wrong_elements([fused], [expected], lambda: (program, [x])) is None
    assert wrong_elements([fused + np.float32(0.1)], [expected], lambda: (program, [x])) is not None


def test_the_list_of_primitives_has_the_libraries_too():
    names = {row.name for row in TABLE} | {"svd", "fourier", "sort", "betainc", "linear_solve", "fma", "conj"}
    assert names <= coverage.every_primitive()
    assert not follows_jax()


def test_dead_code_is_not_covered():
    function, x = lambda x: [tracejit.lax.sort(tracejit.lax.erf(x)), x / 1.2345][1], np.ones(7, np.float16)
    with coverage.observed(tracejit.make_ir(function)(x)) as covered:
        tracejit.jit(function)(x)
    assert "float16" in covered
    assert not covered & {"sort", "erf", "float64"}


def _stray(task):
    """Run code whose every load or store is `shift` elements off."""
    access, shift, side = task
    right = getattr(Builder, access)

    def load(code, address, dtype, *rest, **options):
        return right(code, code.address(address, shift, dtype), dtype, *rest, **options)

    def store(code, x, address, *rest, **options):
        return right(code, x, code.address(address, shift, x.dtype), *rest, **options)

    tracejit.clear_caches()
    with (
        mock.patch.object(Builder, access, {"load": load, "store": store}[access]),
        guard_pages(side) as runs,
    ):
        tracejit.jit(lambda x: -x)(np.ones(37, np.float32))
    return runs[0][0].tolist()


def test_a_stray_access_crashes_its_own_task_alone(monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", "off")
    tasks = [("load", 1, "end"), ("store", 1, "start"), ("store", -1, "start"), ("load", 0, "end")]
    results = list(outcomes(_stray, tasks, 1))
    assert [x.task for x in results] == tasks
    assert all(results[n].failure in ("crashed with SIGSEGV", "crashed with SIGBUS") for n in (0, 2))
    assert "a write outside a buffer" in results[1].failure
    assert results[3].value == [-1] * 37


def test_a_hang_is_reported():
    assert [x.failure for x in outcomes(time.sleep, [60], 1, patience=1)] == ["hung"]
