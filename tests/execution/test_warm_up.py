"""The compiler loads in the background at a prompt, and in a script only once it is needed."""

import subprocess
import sys

import pytest

PROGRAM = """
import os, sys, threading
if {interactive}: sys.ps1 = ">>> "
import tracejit
if {forks} and not (child := os.fork()):
    os._exit(int(tracejit.jit(lambda x: x + 1)(2)))
elif {forks}:
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
for thread in threading.enumerate()[1:]:
    thread.join()
print("mlir.ir" in sys.modules, tracejit.jit(lambda x: x + 1)(1))
"""


@pytest.mark.parametrize(("interactive", "forks"), [(False, False), (True, False), (True, True)])
def test_only_a_prompt_loads_the_compiler_at_import(interactive, forks):
    command = [sys.executable, "-c", PROGRAM.format(interactive=interactive, forks=forks)]
    assert subprocess.check_output(command, text=True, timeout=60).split() == [str(interactive), "2"]
