"""Primitives that act across ranks or a named axis."""
