"""Stacks of small matrices on the CPU, with one matrix in each SIMD lane."""
