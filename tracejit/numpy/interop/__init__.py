"""Exchanging arrays with NumPy, other libraries and files."""
