"""Each program here runs on JAX and on tracejit, and must report the same values."""

import pathlib
import pickle

import numpy as np
import pytest

from tests.compat.commands import python

PROGRAMS = sorted(pathlib.Path(__file__).parent.glob("*_program.py"))


def report(folder, *command):
    done = python(*command, folder / "report", JAX_PLATFORMS="cpu", JAX_DISABLE_MOST_OPTIMIZATIONS="1")
    assert done.returncode == 0, done.stderr
    return pickle.loads((folder / "report").read_bytes())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_it_gives_what_jax_gives(program, tmp_path):
    expected, got = report(tmp_path, program), report(tmp_path, "-m", "tracejit", program)
    assert expected and list(got) == list(expected)
    for name, leaves in expected.items():
        assert [(x.dtype, x.shape) for x in got[name]] == [(x.dtype, x.shape) for x in leaves], name
        for x, y in zip(got[name], leaves):
            if y.dtype.kind in "fc":
                tolerance = 1e-9 if y.dtype == np.float64 else 2e-5
                np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance / 10, err_msg=name)
            else:
                np.testing.assert_array_equal(x, y, err_msg=name)
