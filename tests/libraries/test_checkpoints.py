"""Orbax reads on each engine what it wrote on the other."""

import pytest

from tests.libraries.engines import JOBS, assert_same, run

JOB = JOBS / "orbax_job.py"


@pytest.mark.parametrize(("writer", "reader"), [("jaxlib", "tracejit"), ("tracejit", "jaxlib")])
def test_a_checkpoint_moves_between_engines(writer, reader, tmp_path):
    run(writer, JOB, "save", tmp_path)
    assert_same(run(reader, JOB, "restore", tmp_path), run(writer, JOB, "restore", tmp_path))
