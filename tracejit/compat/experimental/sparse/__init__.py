"""`jax.experimental.sparse`, on `sparse.tensors`."""
