"""Runs Python code in a process whose CUDA driver is a stand-in, backed by the PTX simulator.

    output = run('''
        x = tracejit.numpy.arange(4) + 1
        assert "cuLaunchKernel" in gpu.calls
    ''', environment={"TRACEJIT_DEVICE": "gpu"})

The code finds `np`, `tracejit` and `gpu` (a `stand_in_device.StandIn`) already defined.
"""

import atexit
import functools
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import textwrap

import pytest

HERE = pathlib.Path(__file__).parent
ROOT = HERE.parents[2]
COMPILER = shutil.which("gcc") or shutil.which("cc") or shutil.which("clang")
PRELUDE = """\
import numpy as np
from tests.gpu_nvptx.driver.stand_in_device import StandIn
gpu = StandIn(**{options!r})
sys.modules["nvmath"] = None  # or it might find real libraries, which cannot run on this driver
import tracejit
"""
LIBRARY_PRELUDE = """\
import numpy as np
from tests.gpu_nvptx.driver.stand_in_libraries import WithLibraries
gpu = WithLibraries({directory!r}, **{options!r})
import tracejit
"""


@functools.cache
def build():
    """A temporary directory that holds the library."""
    if sys.platform != "linux":
        pytest.skip("the CUDA driver and its bindings exist only on Linux")
    if not COMPILER:
        pytest.skip("there is no C compiler to build the stand-in libcuda")
    directory = tempfile.mkdtemp(prefix="stand-in-cuda-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    flags = ["-std=gnu11", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run([COMPILER, *flags, HERE / "stand_in.c", "-o", f"{directory}/libcuda.so.1"], check=True)
    return directory


def run_python(code, libraries, environment=None):
    """Run `code` with a directory first on the library path. It must succeed, and leave stderr empty."""
    variables = {name: value for name, value in os.environ.items() if name != "TRACEJIT_DEVICE"}
    path = os.pathsep.join(filter(None, [str(libraries), os.environ.get("LD_LIBRARY_PATH")]))
    variables |= {"LD_LIBRARY_PATH": path, **(environment or {})}
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        # From a file, so that tracebacks show the lines.
        script.write(f"import sys; sys.path[0] = {str(ROOT)!r}\n{textwrap.dedent(code)}")
        script.flush()
        command = [sys.executable, "-W", "error", script.name]
        done = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def run(code, *, environment=None, **options):
    """Run `code` on the stand-in and return what it printed. `options` are those of `StandIn`."""
    return run_python(PRELUDE.format(options=options) + textwrap.dedent(code), build(), environment)


def run_with_libraries(code, **options):
    """`run`, with stand-ins for cuBLAS, cuSOLVER and cuFFT too."""
    from tests.gpu_nvptx.driver.stand_in_libraries import FILES, source

    driver = build()
    with tempfile.TemporaryDirectory() as directory:
        for library, name in FILES.items():
            flags = [
                "-Wall",
                "-Werror",
                "-shared",
                "-fPIC",
                f"-Wl,-soname,{name}",
                "-o",
                f"{directory}/{name}",
            ]
            command = [COMPILER, *flags, "-xc", "-", "-xnone", f"{driver}/libcuda.so.1"]
            subprocess.run(command, input=source(library), text=True, check=True)
        prelude = LIBRARY_PRELUDE.format(directory=directory, options=options)
        return run_python(prelude + textwrap.dedent(code), driver)
