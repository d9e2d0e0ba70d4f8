"""How many processors this process may use."""

from __future__ import annotations

import math
import os

from tracejit.runtime import cgroups


def usable_cpus() -> int:
    """Those that its affinity allows, but no more than its cgroup's quota keeps busy, rounded up."""
    allowed = (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    return math.ceil(min(allowed, cgroups.cpu_quota()))
