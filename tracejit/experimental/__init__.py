"""Functions that JAX keeps under `jax.experimental`."""

from tracejit.experimental import checkify, ode

__all__ = [
    "checkify",
    "ode",
]
