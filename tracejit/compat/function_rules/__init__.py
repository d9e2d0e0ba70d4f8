"""More rules in the manner of `result_types`, for single functions of `jax.numpy` and `jax.scipy`."""
