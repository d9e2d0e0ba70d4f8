"""The symbolic sizes of `jax.export`."""
