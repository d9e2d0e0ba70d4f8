"""The operations of the kernel IR, each with its operand count, type rule and cost.

A *basic* operation is one machine instruction, or close to it, and a target emits it directly. `kernels.math`
expands every other one into basic ones, and so all arithmetic on half-precision floats. It also declares the
elementary functions, each beside its expansion.

An element-wise primitive becomes the operation of the same name. Kernels have only the ORDERED dtypes:
complex values have become pairs of reals, and random keys uint64.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from tracejit.primitives import reductions
from tracejit.trace import dtypes
from tracejit.trace.dtypes import BITWISE, BOOL, FLOATING, INTEGER, NUMBER, ORDERED

INDEX = dtypes.INT64
MACHINE_FLOATS = frozenset({dtypes.FLOAT32, dtypes.FLOAT64})
MACHINE_NUMBERS = MACHINE_FLOATS | INTEGER

TypeRule = Callable[[np.dtype, Sequence[np.dtype]], bool]
"""Whether a result of the first dtype may come from operands of the others."""

BY_NAME: dict[str, Op] = {}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, slots=True)
class Op:
    """Compared by identity. Not an Enum, whose hash and member lookup are slow, and which is a closed set."""

    name: str
    arity: int | None
    """None for any number of operands."""
    type_rule: TypeRule
    cost: int = 1
    """Vector instructions on the usual path, in float32 or int32."""
    symbol: str = ""
    """If it prints as an operator."""

    def __post_init__(self) -> None:
        assert self.name not in BY_NAME, f"the operation {self.name} is declared twice"
        BY_NAME[self.name] = self

    def __repr__(self) -> str:
        return self.name


def uniform(allowed: Collection[np.dtype]) -> TypeRule:
    """The operands and the result have one dtype, which is among these."""
    return lambda result, operands: result in allowed and operands.count(result) == len(operands)


def _taking(*expected: np.dtype) -> TypeRule:
    return lambda result, operands: result in ORDERED and tuple(operands) == expected


def _converting(sources: Collection[np.dtype], results: Collection[np.dtype]) -> TypeRule:
    return lambda result, operands: result in results and operands[0] in sources


def _comparing(result: np.dtype, operands: Sequence[np.dtype]) -> bool:
    return result == BOOL and operands[0] == operands[1]


def _choosing(result: np.dtype, operands: Sequence[np.dtype]) -> bool:
    return tuple(operands) == (BOOL, result, result)


def _reinterpreting(result: np.dtype, operands: Sequence[np.dtype]) -> bool:
    return result in NUMBER and operands[0] in NUMBER and result.itemsize == operands[0].itemsize


# Leaves and structure. Each has a subclass of Expr, which holds what else it needs.
CONSTANT = Op("constant", 0, _taking(), cost=0)
AXIS = Op("axis", 0, _taking(), cost=0)
LOAD = Op("load", 2, _taking(INDEX, BOOL))
LOOKUP = Op("lookup", 1, _taking(INDEX))
REDUCE = Op("reduce", 1, uniform(ORDERED))
MATMUL = Op("matmul", 2, uniform(MACHINE_NUMBERS))

# Index arithmetic.
AFFINE = Op("affine", None, uniform({INDEX}), cost=0, symbol="+")
INDEX_DIV = Op("index_div", 1, uniform({INDEX}), symbol="//")
INDEX_MOD = Op("index_mod", 1, uniform({INDEX}), symbol="%")
CLAMP = Op("clamp", 1, uniform({INDEX}))

# Basic on integers, where they wrap, and on float32 and float64.
ADD = Op("add", 2, uniform(ORDERED), symbol="+")
SUB = Op("sub", 2, uniform(NUMBER), symbol="-")
MUL = Op("mul", 2, uniform(ORDERED), symbol="*")
NEG = Op("neg", 1, uniform(NUMBER))
# Of the comparisons, only NE holds for a NaN.
EQ = Op("eq", 2, _comparing, symbol="==")
NE = Op("ne", 2, _comparing, symbol="!=")
LT = Op("lt", 2, _comparing, symbol="<")
LE = Op("le", 2, _comparing, symbol="<=")

# Basic on float32 and float64.
DIV = Op("div", 2, uniform(NUMBER), cost=4, symbol="/")
ABS = Op("abs", 1, uniform(ORDERED))
SQRT = Op("sqrt", 1, uniform(FLOATING), cost=5)
FMA = Op("fma", 3, uniform(ORDERED))
FLOOR = Op("floor", 1, uniform(FLOATING))
CEIL = Op("ceil", 1, uniform(FLOATING))
ROUND = Op("round", 1, uniform(FLOATING))  # ties go to even
TRUNC = Op("trunc", 1, uniform(FLOATING))
COPYSIGN = Op("copysign", 2, uniform(FLOATING))
RSQRT14 = Op("rsqrt14", 1, uniform(MACHINE_FLOATS))  # AVX-512's estimate of 1 / sqrt(x), to 14 bits

# Basic on integers.
AND = Op("and", 2, uniform(BITWISE), symbol="&")
OR = Op("or", 2, uniform(BITWISE), symbol="|")
XOR = Op("xor", 2, uniform(BITWISE), symbol="^")
NOT = Op("not", 1, uniform(BITWISE))
POPCOUNT = Op("popcount", 1, uniform(INTEGER))
LEADING_ZEROS = Op("leading_zeros", 1, uniform(INTEGER))
MAX = Op("max", 2, uniform(ORDERED), cost=2)
MIN = Op("min", 2, uniform(ORDERED), cost=2)

# Basic on every dtype.
SELECT = Op("select", 3, _choosing)
UNLIKELY = Op("unlikely", 3, _choosing)
BITCAST = Op("bitcast", 1, _reinterpreting, cost=0)

# The machine's own instructions, which are undefined on bad input: a zero divisor, a long shift, an overflow.
RAW_DIV = Op("raw_div", 2, uniform(INTEGER))  # truncates
RAW_REM = Op("raw_rem", 2, uniform(MACHINE_NUMBERS))  # on floats, C's fmod
RAW_SHL = Op("raw_shl", 2, uniform(INTEGER), symbol="<<")
RAW_SHR = Op("raw_shr", 2, uniform(INTEGER), symbol=">>")  # arithmetic if signed
CAST = Op("cast", 1, _converting(MACHINE_NUMBERS | {BOOL}, MACHINE_NUMBERS))

# Never basic, and expanded differently for floats and for integers.
CONVERT = Op("convert", 1, _converting(ORDERED, ORDERED))
SIGN = Op("sign", 1, uniform(NUMBER), cost=4)
POW = Op("pow", 2, uniform(NUMBER), cost=70)
REM = Op("rem", 2, uniform(NUMBER), cost=16)
REMAINDER = Op("remainder", 2, uniform(NUMBER), cost=24)
FLOOR_DIVIDE = Op("floor_divide", 2, uniform(NUMBER), cost=36)
NEXTAFTER = Op("nextafter", 2, uniform(FLOATING), cost=12)
SHIFT_LEFT = Op("shift_left", 2, uniform(INTEGER), cost=2)
SHIFT_RIGHT = Op("shift_right", 2, uniform(INTEGER), cost=2)

# Only for stores, which combine what a buffer holds with a new value.
SET = Op("set", 2, uniform(ORDERED))
COMPENSATED_ADD = Op("compensated_add", 2, uniform(MACHINE_FLOATS))
"""It adds to the first half of a buffer, and adds its rounding error to the second."""

COMPARISONS = frozenset({EQ, NE, LT, LE})
COMBINERS = frozenset({ADD, MUL, MAX, MIN})
"""What a reduction may combine its values with."""
INTERNAL = frozenset(
    {CONSTANT, AXIS, LOAD, LOOKUP, REDUCE, MATMUL, AFFINE, INDEX_DIV, INDEX_MOD, CLAMP, RSQRT14, UNLIKELY}
    | {LEADING_ZEROS, RAW_DIV, RAW_REM, RAW_SHL, RAW_SHR, CAST, SET, COMPENSATED_ADD}
)
"""No primitive becomes one of these, even if it has the name."""


def identity(combine: Op, dtype: np.dtype) -> Any:
    """The number that a combiner leaves its other operand unchanged by."""
    return reductions.identity(combine.name, dtype)
