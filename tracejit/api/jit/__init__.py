"""`jit`, and the path of a call."""
