"""Primitives that call something: a Program, Python or a native routine."""
