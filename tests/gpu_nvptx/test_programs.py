"""Whole programs on a GPU: random ones, the elementary functions' hard cases, the demo and the benchmark."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits

import tracejit
from benchmarks.gpu.workloads import WORKLOADS, shapes
from examples import digits
from tests.fuzz import checks
from tests.gpu_nvptx.assembler import assemble, needs_ptxas
from tests.kernels.math import test_ulp as ulp


@pytest.mark.parametrize("seed", range(60))
@pytest.mark.sweep
def test_random_program(gpu, seed):
    checks.check(seed, gpu.device)
    assert gpu.calls["download"] or not any(x.size for x in checks.build(seed)[0].interpreted())


@pytest.mark.parametrize(("name", "dtype"), ulp.CASES)
@pytest.mark.sweep
def test_elementary_function_over_its_whole_range(gpu, name, dtype):
    ulp.test_error_over_the_whole_range(name, dtype)
    assert gpu.calls["launch"]


def test_the_digits_demo_trains_as_on_the_cpu(gpu):
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 8 - 1).astype(np.float32)

    def train():
        layers = digits.initial_layers(np.random.default_rng(0))
        for batch in np.arange(3 * digits.BATCH).reshape(3, -1):
            layers = digits.step(layers, images[batch], labels[batch])
        return tracejit.tree.leaves(layers), digits.accuracy(layers, images[:256], labels[:256])

    values, score = train()
    assert {x.device for x in values} == {gpu.device} and gpu.calls["download"] == 0
    with tracejit.default_device("cpu"):
        expected, expected_score = train()
    for ours, theirs in zip(values, expected, strict=True):
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=0, atol=2e-6)
    assert float(score) == float(expected_score) > 0.3


@needs_ptxas
@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.sweep
def test_the_benchmark_spills_no_registers(name, assembled_capability):
    capability = assembled_capability
    function, inputs = WORKLOADS[name](tracejit)
    with tracejit.default_matmul_precision(WORKLOADS[name].precision):
        ptx = tracejit.explain(function, *shapes(tracejit, inputs), target=f"sm_{capability}").assembly
    assert f".target sm_{capability}" in ptx
    spills = re.findall(r"for (\w+)\s.* (\d+) bytes spill stores", assemble(ptx, "--verbose"))
    assert len(spills) == ptx.count(".entry") > 0
    assert [(kernel, size) for kernel, size in spills if size != "0"] == []
