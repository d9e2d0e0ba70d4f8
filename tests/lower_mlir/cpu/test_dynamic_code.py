"""Code for dynamic sizes is hardly longer than code for one size."""

import re
from unittest import mock

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import jit
from tracejit.lower_mlir.cpu import pipeline
from tracejit.runtime.native.target import host


def mlir_of(function, shapes, *args):
    """The module that a call compiles, whose result is checked against the eager one."""
    modules, lower = [], pipeline.lower

    def noting(program, target, *others):
        modules.append(lower(program, target).mlir)
        return lower(program, target, *others)

    with tracejit.config.override(device="cpu", cache_dir="off", num_threads=2):
        expected = function(*map(tnp.asarray, args))
        tracejit.clear_caches()
        with mock.patch.object(pipeline, "lower", noting):
            np.testing.assert_allclose(jit(function, dynamic_shapes=shapes)(*args), expected, 1e-12)
    (module,) = modules
    return module


def function_named(name, module):
    return re.search(rf"llvm.func @{name}\(.*?\nllvm.return", module, re.DOTALL)[0]


def test_the_offsets_of_a_long_program_are_a_table():
    def layers(x, y):
        for _ in range(10):
            x = tnp.tanh(x - x.mean(0) + y.sum(0))[::-1]
            y = tnp.sin(y + x.max(0))[::-1]
        return x

    rng = np.random.default_rng(0)
    main = function_named(
        "main", mlir_of(layers, {0: "n, 8", 1: "m, 8"}, rng.random((77, 8)), rng.random((9, 8)))
    )
    assert "@evaluate" in main
    assert "arith.muli" not in main and "arith.divsi" not in main


def test_a_task_of_rows_of_fixed_length_has_a_fixed_number_of_them():
    kernel = function_named("kernel0", mlir_of(lambda x: x * x[:, ::-1], {0: "n, 64"}, np.ones((300, 64))))
    assert kernel.count("arith.divsi") + kernel.count("arith.remsi") <= 3


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16])
@pytest.mark.parametrize("size", [5, 64, 131])
def test_the_tail_of_narrow_elements_is_copied_where_they_cannot_be_masked(dtype, size):
    module = mlir_of(lambda x: ~x, {0: "n"}, (np.arange(size) % 3).astype(dtype))
    assert ("masked" in module) == (host().least_masked_bytes == 1)
