"""The IR, arrays, and the tracer that turns a Python function into a Program."""
