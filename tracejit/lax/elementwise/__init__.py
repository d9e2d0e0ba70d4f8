"""Element-wise operations. Unlike in JAX, operands promote and broadcast."""
