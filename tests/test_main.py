"""The command line, `python -m tracejit`."""

import pytest

from tests.compat.commands import python
from tracejit.__main__ import main

PROGRAM = """
import sys, jax.numpy as jnp, neighbour
print(__name__, sys.modules["__main__"].jnp is jnp, sys.argv[1:], jnp.arange(2).dtype)
sys.exit(3)
"""


@pytest.mark.parametrize("way", ["script", "module", "code"])
def test_a_program_runs_as_under_python(tmp_path, way):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").write_text("")
    command = {"script": [tmp_path / "program.py"], "module": ["-m", "program"], "code": ["-c", PROGRAM]}[way]
    done = python("-m", "tracejit", *command, "-h", "x", cwd=tmp_path.parent if way == "script" else tmp_path)
    assert (done.returncode, done.stdout) == (3, "__main__ True ['-h', 'x'] int32\n"), done.stderr


def test_a_traceback_starts_in_the_program(tmp_path):
    (tmp_path / "program.py").write_text("1 / 0\n")
    done = python("-m", "tracejit", "program.py", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.count("File ") == 1 and "ZeroDivisionError" in done.stderr


def test_a_missing_module():
    done = python("-m", "tracejit", "-m", "no_such.module")
    assert done.returncode == 2 and "no module 'no_such.module'" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "expected a program"),
        (["-m"], "name of a module"),
        (["-x"], "no option -x"),
        (["no.py"], "'no.py'"),
    ],
)
def test_bad_usage(arguments, problem, capsys):
    assert main(arguments) == 2
    message = capsys.readouterr().err
    assert problem in message and "usage:" in message
