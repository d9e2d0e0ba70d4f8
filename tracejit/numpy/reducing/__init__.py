"""Sums, products, extrema and norms along axes."""
