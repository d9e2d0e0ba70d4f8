"""The checks of this folder, on real ranks, and the ways in which a job fails."""

import pytest

from tests.sharding.jobs import launch, passes


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_programs_match_one_process(ranks):
    passes(ranks, "programs")


@pytest.mark.parametrize(("module", "ranks"), [("arrays", 1), ("arrays", 4), ("mapped", 1), ("mapped", 4)])
def test_the_interface(module, ranks):
    passes(ranks, module)


@pytest.mark.parametrize("ranks", [3, 4])
def test_every_kind_of_operation(ranks):
    passes(ranks, "operations")


@pytest.mark.parametrize("program", ["jax_program", "jax_processes"])
def test_programs_that_are_written_for_jax(program):
    status, printed = launch(2, "-m", "tracejit", f"tests/sharding/{program}.py")
    assert status == 0 and printed.count("passed on tracejit") == 2, printed


def test_large_messages_and_threads():
    passes(3, "transfers", seconds=120)


def test_shards_on_a_gpu_are_staged_through_the_host():
    passes(2, "programs", "check_a_tensor_parallel_network", TRACEJIT_DEVICE="gpu-sim")


START = """
import sys, tracejit, tracejit.numpy as tnp
from tracejit.sharding import *
{early}
rank = tracejit.process_index()
x = relayout(tnp.arange(8), NamedSharding(make_mesh(-1, "x"), PartitionSpec("x")))
{late}
print("sum", int(x.sum()))
"""
CAUGHT = """
try:
    print("sum 28", tracejit.jit(lambda i: tnp.ones(7)[i].sum())(x), flush=True)
except IndexError:
    pass
"""


@pytest.mark.parametrize(
    ("early", "late", "words"),
    [
        ("", "if rank == 1: {}['lost']", ["rank 1 of 2 failed", "line 7", "KeyError: 'lost'"]),
        ("import os; assert os.environ['PMI_RANK'] == '0', 'before MPI'", "", ["AssertionError: before MPI"]),
        ("", "if rank == 1: sys.exit(0)", ["rank 1 has finished"]),
        ("", "if rank == 0: print(x)", ["is about to run a different one", "Printing"]),
        ("", CAUGHT, ["rank 1 of 2 failed", "index 7 is out of", "cannot be caught"]),
        ("make_mesh(3, 'x')", "", ["needs 3 ranks, but the job has 2"]),
        ("sys.modules['mpi4py'] = None", "", ["one of 2 ranks, which needs mpi4py", "[mpi]"]),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(early, late, words):
    status, printed = launch(2, "-c", START.format(early=early, late=late), seconds=120)
    assert status != 0
    assert "sum 28" not in printed
    assert all(word in printed for word in words), printed


def test_a_failing_task_that_never_started_mpi_just_exits():
    script = "import os, time, tracejit; assert os.environ['PMI_RANK'] == '0'; time.sleep(0.5); print('done')"
    status, printed = launch(2, "-c", script, seconds=120)
    assert status == 1 and "AssertionError" in printed and "done\n" in printed, printed


def test_one_process_needs_no_mpi():
    script = START.format(early="sys.modules['mpi4py'] = None", late="")
    assert launch(1, "-c", script) == (0, "sum 28\n")


def test_ranks_share_out_a_machines_cores_and_gpus():
    script = """
import os, tracejit
from unittest import mock
mock.patch("tracejit.gpu_nvptx.driver.cuda.device_count", lambda: 2).start()
with mock.patch("tracejit.gpu_nvptx.gpus.open_gpu"):
    device = tracejit.runtime.devices.current_device()
assert str(device) == f"gpu:{tracejit.process_index() % 2}", device
assert tracejit.config.num_threads <= max(os.cpu_count() // 3, 1)
"""
    assert launch(3, "-c", script, TRACEJIT_DEVICE="auto") == (0, "")
