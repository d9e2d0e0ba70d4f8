"""The small modules of `jax` that libraries lean on, and those that they only import."""
