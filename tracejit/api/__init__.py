"""The functions that users call. This is the only layer that wires the ones below it together."""
