"""The kernels of a stable radix sort."""
