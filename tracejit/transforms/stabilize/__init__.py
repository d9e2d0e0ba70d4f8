"""Finding formulas that overflow or cancel. What replaces them is in `stability`."""
