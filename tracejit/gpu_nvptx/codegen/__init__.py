"""GPU schedules, written as MLIR and compiled to PTX."""
