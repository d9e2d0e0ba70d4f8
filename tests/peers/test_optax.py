"""Unmodified Optax gives the same numbers under `python -m tracejit` as on JAX."""

import json
import pathlib

import numpy as np
import pytest

from tests.compat.commands import python

PROGRAM = pathlib.Path(__file__).with_name("optax_training.py")


def test_optax_trains_to_the_same_losses():
    runs = [python(*prefix, PROGRAM, JAX_PLATFORMS="cpu") for prefix in (["-m", "tracejit"], [])]
    assert [done.returncode for done in runs] == [0, 0], [done.stderr for done in runs]
    ours, theirs = (json.loads(done.stdout) for done in runs)
    assert ours["engine"].startswith("tracejit") and theirs["engine"].startswith("jax")
    assert ours["runs"].keys() == theirs["runs"].keys()
    for name, run in ours["runs"].items():
        assert run["losses"] == pytest.approx(theirs["runs"][name]["losses"], rel=1e-4, abs=1e-6), name
        assert run["dtypes"] == theirs["runs"][name]["dtypes"], name
        assert run["losses"][-1] < 0.9 * run["losses"][0], name
    np.testing.assert_allclose(ours["losses"], theirs["losses"], rtol=1e-5)
    np.testing.assert_allclose(ours["slopes"], theirs["slopes"], rtol=1e-4, atol=1e-5)
