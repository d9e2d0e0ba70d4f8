"""The GPU benchmark's own machinery: its table, its checks and its arithmetic."""

import argparse
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tracejit
from benchmarks.gpu import __main__ as gpu
from benchmarks.gpu.workloads import WORKLOADS, arrays, shapes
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
    assert not gpu.agrees([np.array([1 + 1j])], [np.array([1 - 1j])], 1e-3)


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
        from benchmarks.gpu.engines import measure_card
        card, bandwidth = measure_card(0, 4096, 0)
        print(card.name, bandwidth > 0, "cuMemcpyDtoDAsync" in gpu.calls, gpu.queued)
    """
    assert stand_in.run(code) == "Stand-in 90 True True 0\n"


def run_module(*arguments):
    return subprocess.run(
        [sys.executable, "-m", *arguments],
        env={**os.environ, "TRACEJIT_DEVICE": "gpu-sim"},
        cwd=stand_in.ROOT,
        capture_output=True,
        text=True,
    )


def test_a_run_in_the_simulator_goes_in_parts_and_disowns_its_times(tmp_path):
    path = tmp_path / "figures.json"
    command = ["benchmarks.gpu", "scaled_sum", "eager_calls", "--small", "--engines", "tracejit"]
    done = run_module(*command, "--json", path, "--minutes", "0")
    assert done.returncode == gpu.UNFINISHED and "1 left" in done.stdout, done.stdout + done.stderr
    first = json.loads(path.read_text())["workloads"]["scaled_sum"]
    done = run_module(*command, "--json", path, "--minutes", "0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "NOT GPU FIGURES" in done.stdout and "2/2 right" in done.stdout and "%" not in done.stdout
    report = json.loads(path.read_text())
    assert report["gpu_figures"] is False and report["workloads"]["scaled_sum"] == first


@pytest.mark.parametrize("text", ["notes", '{"device": "gpu", "small": true, "engines": []}'])
def test_another_file_is_not_resumed(tmp_path, text):
    (path := tmp_path / "figures.json").write_text(text)
    options = argparse.Namespace(json=path, minutes=1)
    with pytest.raises(SystemExit, match="Name another file"):
        gpu.resumed({"device": "gpu-sim", "small": True, "engines": []}, options)


def test_the_tests_go_in_parts_and_get_past_a_crash(tmp_path):
    (tmp_path / "test_three.py").write_text(
        "import os\ndef test_a(): assert True\ndef test_b(): os._exit(9)\ndef test_c(): assert False\n"
    )
    path = tmp_path / "results.jsonl"
    command = ["tests.gpu_nvptx", "--results", path, "--minutes", "0", tmp_path / "test_three.py"]
    runs = [run_module(*command) for _ in range(3)]
    assert [done.returncode for done in runs] == [3, 9, 1], runs[-1].stdout + runs[-1].stderr
    assert "1 passed, 1 crashed, 1 failed, 0 left" in runs[-1].stdout
