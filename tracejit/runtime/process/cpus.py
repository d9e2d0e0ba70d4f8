"""How many processors this process may use."""

from __future__ import annotations

import math
import os

from tracejit.runtime.process import cgroups, launcher


def usable_cpus() -> int:
    """Those that its affinity allows, but no more than its share of the machine and of its cgroup's quota."""
    allowed = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    shared = math.ceil(min(max(os.cpu_count() or 1, allowed), cgroups.cpu_quota()))
    return max(min(allowed, shared // launcher.local_size()), 1)
