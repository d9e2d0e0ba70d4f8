"""The GPU benchmark's own machinery: its table, its checks and its arithmetic."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tracejit
from benchmarks import gpu
from benchmarks.gpu_workloads import WORKLOADS, arrays, shapes
from benchmarks.run import leaves
from tests.gpu_nvptx.driver import stand_in


@pytest.mark.parametrize("name", WORKLOADS)
def test_described_arguments_are_the_ones_drawn(name):
    inputs = WORKLOADS[name](tracejit, small=True)[1]
    described, drawn = leaves(shapes(tracejit, inputs)), leaves(arrays(inputs))
    assert [(x.shape, x.dtype) for x in described] == [(x.shape, x.dtype) for x in drawn]
    assert all(x.any() for x in drawn)


def test_wrong_results_do_not_agree():
    right = np.full((2, 3), 300, np.float16)
    assert gpu.agrees([right + np.float16(0.25)], [right], 1e-3)
    for wrong in ([], [right.T], [right + 1], [right * np.nan], [right, right]):
        assert not gpu.agrees(wrong, [right], 1e-3)


def test_shares_of_the_ceilings():
    row = {"tracejit": {"steady": 2.0, "bytes": 100}, "jax": {"steady": 3.0}, "torch": {"steady": 1.5}}
    found = {name: gpu.comparisons(name, row, 200) for name in ("softmax", "matmul")}
    assert found == {"softmax": {"jax": 1.5, "copy": 0.25}, "matmul": {"jax": 1.5, "cublas": 0.75}}
    line = gpu.table_row("matmul", row, ["tracejit", "torch.compile"], found["matmul"])
    assert line.split() == ["matmul", "2000.0000", "-", "1.50", "75%"]
    lines = list(gpu.summary({"softmax": found["softmax"]}))
    assert "mean 25% over 1" in lines[1] and lines[2] == "share of cuBLAS: not measured"


def test_the_copy_is_measured_through_the_driver():
    code = """
        from benchmarks.gpu_engines import measure_card
        card, bandwidth = measure_card(0, 4096, 0)
        print(card.name, bandwidth > 0, "cuMemcpyDtoDAsync" in gpu.calls, gpu.queued)
    """
    assert stand_in.run(code) == "Stand-in 90 True True 0\n"


def test_a_run_in_the_simulator_disowns_its_times(tmp_path):
    command = [sys.executable, "-m", "benchmarks.gpu", "scaled_sum", "--small", "--engines", "tracejit"]
    done = subprocess.run(
        [*command, "--json", tmp_path / "figures.json"],
        env={**os.environ, "TRACEJIT_DEVICE": "gpu-sim"},
        cwd=stand_in.ROOT,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "NOT GPU FIGURES" in done.stdout and "1/1 right" in done.stdout and "%" not in done.stdout
    assert json.loads((tmp_path / "figures.json").read_text())["gpu_figures"] is False
