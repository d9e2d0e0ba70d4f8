"""The CPU's schedules, and the MLIR that they become."""
