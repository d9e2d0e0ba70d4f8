"""The new interpreters that `multiprocessing` starts get JAX's rules too. No other subprocess does."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from multiprocessing import util
from typing import Any

from tracejit.runtime.package import ROOT

_WORKERS = ("from multiprocessing.spawn import spawn_main", "from multiprocessing.forkserver import main")
"""How the code of a worker, and of the server that forks workers, begins. A resource tracker's differs."""
_PRELUDE = (
    f"import sys; sys.path.insert(0, {os.path.dirname(os.path.normpath(ROOT))!r}); import tracejit; "
    "del sys.path[0]; tracejit.compat.install(); "
)
"""It must run before the child imports the main module, which is before it gets the parent's `sys.path`."""


def pass_on_to_workers() -> None:
    start = util.spawnv_passfds

    @functools.wraps(start)
    def spawnv_passfds(path: Any, args: Sequence[Any], passfds: Sequence[int]) -> int:
        args = [
            _PRELUDE + x if isinstance(x, str) and any(map(x.__contains__, _WORKERS)) else x for x in args
        ]
        return start(path, args, passfds)

    util.spawnv_passfds = spawnv_passfds
