"""From a Program to fused kernels and their buffers, for every target. Nothing here writes MLIR."""
