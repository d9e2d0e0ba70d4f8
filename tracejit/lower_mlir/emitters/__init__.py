"""From the kernel IR to MLIR, for both targets: expressions, loop nests and control flow."""
