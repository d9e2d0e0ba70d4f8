"""`jax.tree` and `jax.tree_util`, where they differ from tracejit's."""
