"""JAX's devices, meshes and processes, in terms of tracejit's devices and MPI ranks."""

from tracejit.compat.devices import backends, colocated, meshes, offloading, processes  # noqa: F401 (each of these provides names)
