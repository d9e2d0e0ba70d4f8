"""Extending tracejit: declare a primitive, read or evaluate a Program, and call a C function."""

from tracejit.extend.foreign import InOut, foreign_call
from tracejit.extend.primitives import Primitive
from tracejit.extend.programs import TracedFunction, evaluate, trace
from tracejit.trace.boundary import publish
from tracejit.trace.ir.program import Equation, Literal, Program, Var
from tracejit.trace.types import ArrayType

__all__ = [
    "ArrayType",
    "Equation",
    "InOut",
    "Literal",
    "Primitive",
    "Program",
    "TracedFunction",
    "Var",
    "evaluate",
    "foreign_call",
    "trace",
]

publish(globals())
