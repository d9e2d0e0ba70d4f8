"""Loops and branches that are traced once and run as native code.

`lax` exports them. They lie below `numpy`, whose sorts and factorizations are written with them.
"""

from tracejit.control_flow.branches import cond, switch
from tracejit.control_flow.loops import fori_loop, map_rows, scan, while_loop

__all__ = ["cond", "fori_loop", "map_rows", "scan", "switch", "while_loop"]
