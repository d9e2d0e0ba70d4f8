"""Element-wise functions, which NumPy calls ufuncs."""
