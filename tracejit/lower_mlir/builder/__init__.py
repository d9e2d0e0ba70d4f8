"""Writing MLIR text. A `Builder` holds one function, and arithmetic on its `Value`s adds to it."""

from tracejit.lower_mlir.builder.core import Value
from tracejit.lower_mlir.builder.memory import Builder, Cell
from tracejit.lower_mlir.builder.types import FLOATS, INT32, POINTER, padded

__all__ = ["FLOATS", "INT32", "POINTER", "Builder", "Cell", "Value", "padded"]
