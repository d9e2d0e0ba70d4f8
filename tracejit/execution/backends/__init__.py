"""The implementations of `Backend`: the CPU, a GPU, and the ranks of an MPI job."""
