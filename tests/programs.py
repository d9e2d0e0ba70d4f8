"""Making and running Programs, for the tests of single passes."""

import numpy as np

from tracejit.trace.ir.program import check_program
from tracejit.trace.primitive import Primitive
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.trace.types import ArrayType


def f64(*shape):
    return ArrayType(shape, np.dtype(np.float64))


def program_of(function, *types):
    """`function` returns a list."""
    return stage(function, types)


def run(program, *args):
    check_program(program)
    arrays = [np.asarray(x, type.dtype) for x, type in zip(args, program.input_types, strict=True)]
    return [y.tolist() for y in run_reference(program, arrays)]


def names(program):
    return [equation.primitive.name for equation in program.equations]


def only(program, name):
    """The one equation of this primitive."""
    (equation,) = [x for x in program.equations if x.primitive.name == name]
    return equation


def primitive(reference=None, infer=lambda x, *others: x, **rules):
    """A primitive named `own`, for one test."""
    return Primitive("own", infer, reference, registered=False, **rules)
