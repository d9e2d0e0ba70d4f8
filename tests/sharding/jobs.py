"""Running a script as the ranks of an MPI job on this machine."""

import os
import pathlib
import signal
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]
MPIEXEC = pathlib.Path(sys.executable).with_name("mpiexec")


def launch(ranks, *arguments, seconds=600, **variables):
    """The exit status and all that was printed. One rank runs with no launcher. A hang is an error."""
    command = [MPIEXEC, "-n", str(ranks)] * (ranks > 1) + [sys.executable, "-W", "error", *arguments]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "TRACEJIT_CHECK_IR": "1", **variables}
    environment["MALLOC_MMAP_THRESHOLD_"] = "131072"  # so that freed arrays leave the resident memory
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=ROOT, env=environment, text=True, start_new_session=True, **options
    ) as job:
        try:
            printed = job.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            raise
    return job.returncode, printed


def passes(ranks, module, *arguments, **variables):
    """Run every `check_` function of a module of this folder on each rank."""
    status, printed = launch(ranks, "-m", "tests.sharding.ranks", module, *arguments, **variables)
    assert status == 0, printed
    assert printed.count("passed") == ranks, printed
