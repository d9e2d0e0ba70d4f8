"""Running Python in a new process, since `compat.install()` lasts as long as one."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).parents[2]
RULES = pathlib.Path(__file__).with_name("rules_program.py")


def python(*arguments, cwd=ROOT, **variables):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**inherited, "PYTHONPATH": str(ROOT), **variables},
        capture_output=True,
        text=True,
    )
