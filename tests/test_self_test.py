"""`python -m tracejit --check`."""

import re

import numpy as np
import pytest

import tracejit
from tracejit import self_test
from tracejit.__main__ import main


def test_it_prints_versions_and_tests_each_device(capsys):
    assert main(["--check"]) == 0
    report = capsys.readouterr().out
    for line in (f"tracejit +{tracejit.__version__}", f"numpy +{np.__version__}", "cpu +ok", "gpu-sim +ok"):
        assert re.search(f"^  {line}", report, re.MULTILINE), report


def test_a_check_runs_on_the_device_that_is_named(monkeypatch):
    seen = []

    def check(device):
        result = tracejit.numpy.ones(2) + 1
        seen.append((device.name, result.device.name))
        return result, np.full(2, 2)

    monkeypatch.setattr(self_test, "CHECKS", {"sum": check})
    assert main(["--check"]) == 0
    assert seen[0] == ("cpu", "cpu") and seen[-1] == ("gpu-sim", "gpu-sim")


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        (lambda device: (np.ones(2), np.zeros(2)), "1 away from NumPy's"),
        (lambda device: (np.full(2, np.nan), np.zeros(2)), "nan away from NumPy's"),
        (lambda device: (np.zeros(1), np.zeros(2)), "has shape (1,)"),
        (lambda device: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_failure_is_reported_and_the_other_devices_still_run(check, problem, monkeypatch, capsys):
    monkeypatch.setattr(self_test, "CHECKS", {"planted": check})
    assert main(["--check"]) == 1
    report = capsys.readouterr().out
    assert problem in report and re.search("cpu +FAILED.*gpu-sim +FAILED", report, re.DOTALL)


def test_a_missing_extra_names_its_command(monkeypatch, capsys):
    monkeypatch.setattr(self_test, "CHECKS", {})
    monkeypatch.setattr(self_test, "_EXTRAS", {"no-such-package": "mpi"})
    assert main(["--check"]) == 0
    assert "pip install '.[mpi]'" in capsys.readouterr().out


def test_it_takes_no_arguments(capsys):
    assert main(["--check", "gpu"]) == 2
    assert "takes no arguments" in capsys.readouterr().err
