"""Differentiation. Reverse mode is `jvp`, then partial evaluation, then `transpose`."""
