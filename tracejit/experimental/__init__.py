"""Functions that JAX keeps under `jax.experimental`."""

from tracejit.experimental import ode

__all__ = ["ode"]
