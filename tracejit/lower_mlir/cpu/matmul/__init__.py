"""Matrix multiplication on the CPU."""
