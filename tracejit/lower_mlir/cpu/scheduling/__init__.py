"""What the CPU's kernels share: stages, their division into tasks, and tiled transposes."""
