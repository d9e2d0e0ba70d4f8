"""Each job in `jobs` gives the same values and dtypes under `python -m tracejit` as on JAX.

A job is an ordinary JAX program, named `<library>_job.py`, that ends with `reporting.report(results)`.
"""

import pytest

from tests.libraries.engines import JOBS, assert_same, run


@pytest.mark.parametrize("job", sorted(JOBS.glob("*_job.py")), ids=lambda job: job.stem.removesuffix("_job"))
def test_a_job_gives_what_it_gives_on_jax(job):
    assert_same(run("tracejit", job), run("jaxlib", job))
