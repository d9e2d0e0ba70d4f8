"""The symbolic sizes of `jax.export`, as far as `eval_shape` needs them."""
