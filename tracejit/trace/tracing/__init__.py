"""From Python to a Program, and back: the tracer, the interpreter and the rewriter."""
