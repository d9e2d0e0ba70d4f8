"""Products, polynomials and sampled functions."""
