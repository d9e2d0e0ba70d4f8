"""Extending tracejit: declare a primitive, and read or evaluate a Program."""

from tracejit.extend.primitives import Primitive
from tracejit.extend.programs import TracedFunction, evaluate, trace
from tracejit.trace.boundary import publish
from tracejit.trace.ir.program import Equation, Literal, Program, Var
from tracejit.trace.types import ArrayType

__all__ = [
    "ArrayType",
    "Equation",
    "Literal",
    "Primitive",
    "Program",
    "TracedFunction",
    "Var",
    "evaluate",
    "trace",
]

publish(globals())
