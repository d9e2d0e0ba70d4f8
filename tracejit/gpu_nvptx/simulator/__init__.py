"""A GPU in NumPy: it executes PTX text, and reports the faults that hardware lets pass.

Loading parses the text (`ptx`), turns each instruction into a closure (`opcodes`) and orders the
control flow (`control_flow`). A launch runs many blocks at once (`execution`): a register is one array that
broadcasts to (blocks, threads), so a value that threads share is computed once.

On request it counts each launch's accesses to memory (`machine/costs.py`). `sampling` does that for a few
blocks of each kernel of a compiled function, and `occupancy` asks `ptxas` how many blocks run at once.

Where it differs from hardware:
- `.approx` and `.full` instructions are accurate to rounding, and `mma` sums in float64.
- The sign and payload of a NaN that arithmetic produces are the host's.
- Races are found in shared memory only.
- Threads that wait for each other must do so at the same instruction, and not by spinning on memory.
"""

from tracejit.gpu_nvptx.simulator.device import Simulator

__all__ = ["Simulator"]
