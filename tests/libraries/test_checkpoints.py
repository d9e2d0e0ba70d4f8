"""Orbax reads on each engine what it wrote on the other, and `save_tree` stores the libraries' models."""

import pytest

from tests.compat.commands import python
from tests.libraries.engines import JOBS, assert_same, run

JOB = JOBS / "orbax_job.py"


@pytest.mark.parametrize(("writer", "reader"), [("jaxlib", "tracejit"), ("tracejit", "jaxlib")])
def test_a_checkpoint_moves_between_engines(writer, reader, tmp_path):
    run(writer, JOB, "save", tmp_path)
    assert_same(run(reader, JOB, "restore", tmp_path), run(writer, JOB, "restore", tmp_path))


def test_training_resumes_from_a_saved_tree(tmp_path):
    done = python("-m", "tracejit", JOBS.with_name("resuming_program.py"), tmp_path / "state")
    assert done.stdout == "passed\n", done.stderr
