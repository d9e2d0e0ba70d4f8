"""Adapters for `jax.experimental`."""
