"""Sparse arrays of any rank, as lists of coordinates. Their products are those of the sparse matrices."""
