"""NVIDIA's `ptxas`, as an independent judge of the PTX that the back end writes."""

import os
import re
import shutil
import subprocess
import tempfile

import pytest

PTXAS = shutil.which("ptxas")
CAPABILITIES = (75, 80, 90)
needs_ptxas = pytest.mark.skipif(PTXAS is None, reason="ptxas, from the CUDA toolkit, is not installed")


def assemble(ptx, *flags):
    """What `ptxas` prints. It must accept the module, for the target that it names, without a warning."""
    target = re.search(r"\.target (\w+)", ptx)[1]
    with tempfile.NamedTemporaryFile("w", suffix=".ptx") as source:
        source.write(ptx)
        source.flush()
        command = [PTXAS, f"-arch={target}", "--warning-as-error", *flags, source.name, "-o", os.devnull]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"ptxas refuses the module for {target}:\n{done.stderr[:2000]}"
    return done.stderr
