"""What a compiled function needs while it runs. Nothing here imports MLIR."""
