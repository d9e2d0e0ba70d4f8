"""`ufunc`: element-wise functions that also reduce, accumulate and update."""
