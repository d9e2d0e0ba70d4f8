"""NumPy's element-wise functions, under `lax`'s names and with its keywords."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, TypeVar

from tracejit.numpy.elementwise import arithmetic, complex_numbers, elementary, logic
from tracejit.numpy.operands import ArrayLike, as_real, cast, promoted
from tracejit.primitives import elementwise
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.errors import located

Function = TypeVar("Function", bound=Callable[..., Array])


class AccuracyMode(enum.Enum):
    """A value of `accuracy=`. Each function has one implementation, which serves both."""

    HIGHEST = 1
    DEFAULT = 2


@dataclasses.dataclass(frozen=True)
class Tolerance:
    """A value of `accuracy=`: the error that a caller would accept. It does not change the result."""

    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0

    def __post_init__(self) -> None:
        bounds = sorted((self.atol, self.rtol, self.ulps))
        if bounds[0] < 0 or bounds[-1] == 0:
            raise located(ValueError, f"Tolerance: expected a positive bound and no negative one: {self}.")


class RoundingMethod(enum.IntEnum):
    """Where `round` sends a number that lies halfway between two integers."""

    AWAY_FROM_ZERO = 0
    TO_NEAREST_EVEN = 1


def _named(made: Function, name: str, doc: str | None) -> Function:
    made.__name__, made.__qualname__, made.__doc__ = name, name, doc
    return made


def _unary(name: str, function: Callable[[Any], Array]) -> Callable[[ArrayLike], Array]:
    def apply(x: ArrayLike) -> Array:
        return function(x)

    return _named(apply, name, function.__doc__)


def _with_accuracy(name: str, function: Callable[[Any], Array]) -> Callable[..., Array]:
    def apply(x: ArrayLike, *, accuracy: Tolerance | AccuracyMode | None = None) -> Array:
        if accuracy is not None and not isinstance(accuracy, Tolerance | AccuracyMode):
            problem = f"expected a Tolerance, an AccuracyMode or None as the accuracy, but got {accuracy!r}."
            raise located(TypeError, f"{name}: {problem}")
        return function(x)

    return _named(apply, name, function.__doc__)


def binary(
    name: str, function: Callable[[Any, Any], Array], doc: str | None = None
) -> Callable[[ArrayLike, ArrayLike], Array]:
    """Make the function whose operands are called `x` and `y`."""

    def apply(x: ArrayLike, y: ArrayLike) -> Array:
        return function(x, y)

    return _named(apply, name, doc or function.__doc__)


def _of_floats(name: str, primitive: elementary.Unary, doc: str) -> Callable[..., Array]:
    return _with_accuracy(name, elementary.float_function(name, primitive, doc))


abs = _unary("abs", arithmetic.absolute)
neg = _unary("neg", arithmetic.negative)
sign = _unary("sign", arithmetic.sign)
square = _unary("square", arithmetic.square)
reciprocal = _unary("reciprocal", arithmetic.reciprocal)
floor = _unary("floor", arithmetic.floor)
ceil = _unary("ceil", arithmetic.ceil)
is_finite = _unary("is_finite", logic.isfinite)
conj = _unary("conj", complex_numbers.conjugate)
real = _unary("real", complex_numbers.real)
imag = _unary("imag", complex_numbers.imag)
bitwise_not = _unary("bitwise_not", logic.invert)

asin = _unary("asin", elementary.arcsin)
acos = _unary("acos", elementary.arccos)
atan = _unary("atan", elementary.arctan)
sinh = _unary("sinh", elementary.sinh)
cosh = _unary("cosh", elementary.cosh)
asinh = _unary("asinh", elementary.arcsinh)
acosh = _unary("acosh", elementary.arccosh)
atanh = _unary("atanh", elementary.arctanh)
erf = _unary("erf", _of_floats("erf", elementwise.erf, "The error function."))
erfc = _unary("erfc", _of_floats("erfc", elementwise.erfc, "`1 - erf(x)`, accurate for large `x`."))
erf_inv = _unary("erf_inv", _of_floats("erf_inv", elementwise.erf_inv, "The inverse of `erf`."))

sqrt = _with_accuracy("sqrt", elementary.sqrt)
cbrt = _with_accuracy("cbrt", elementary.cbrt)
exp = _with_accuracy("exp", elementary.exp)
exp2 = _with_accuracy("exp2", elementary.exp2)
expm1 = _with_accuracy("expm1", elementary.expm1)
log = _with_accuracy("log", elementary.log)
log1p = _with_accuracy("log1p", elementary.log1p)
sin = _with_accuracy("sin", elementary.sin)
cos = _with_accuracy("cos", elementary.cos)
tan = _with_accuracy("tan", elementary.tan)
tanh = _with_accuracy("tanh", elementary.tanh)
rsqrt = _of_floats("rsqrt", elementwise.rsqrt, "`1 / sqrt(x)`.")
logistic = _of_floats("logistic", elementwise.logistic, "`1 / (1 + exp(-x))`.")

add = binary("add", arithmetic.add)
sub = binary("sub", arithmetic.subtract)
max = binary("max", arithmetic.maximum)
min = binary("min", arithmetic.minimum)
rem = binary("rem", arithmetic.fmod, "The remainder of `div`. It has the sign of `x`.")
pow = binary("pow", arithmetic.power, "`x ** y`.")
atan2 = binary("atan2", elementary.arctan2, "The angle whose tangent is `x / y`, from -pi to pi.")
eq = binary("eq", logic.equal)
ne = binary("ne", logic.not_equal)
lt = binary("lt", logic.less)
le = binary("le", logic.less_equal)
gt = binary("gt", logic.greater)
ge = binary("ge", logic.greater_equal)
bitwise_and = binary("bitwise_and", logic.bitwise_and)
bitwise_or = binary("bitwise_or", logic.bitwise_or)
bitwise_xor = binary("bitwise_xor", logic.bitwise_xor)


def mul(x: ArrayLike, y: ArrayLike, *, out_dtype: Any = None) -> Array:
    """`x * y`, of operands that are first converted to `out_dtype` if it is given."""
    if out_dtype is not None:
        x, y = (cast(v, dtypes.canonical(out_dtype, "mul")) for v in promoted("mul", x, y))
    return arithmetic.multiply(x, y)


def nextafter(x1: ArrayLike, x2: ArrayLike) -> Array:
    """The float next to `x1` in the direction of `x2`."""
    return arithmetic.nextafter(x1, x2)


def round(x: ArrayLike, rounding_method: RoundingMethod = RoundingMethod.AWAY_FROM_ZERO) -> Array:
    """The nearest whole number. Unlike in `numpy.round`, a tie goes away from zero by default."""
    if rounding_method not in tuple(RoundingMethod):
        raise located(ValueError, f"round: expected a RoundingMethod, but got {rounding_method!r}.")
    x = as_real("round", x, borrow=True)
    nearest = elementwise.round_even(x)
    if rounding_method == RoundingMethod.TO_NEAREST_EVEN:
        return nearest
    whole = elementwise.trunc(x)
    return elementwise.select(arithmetic.absolute(x - whole) == 0.5, whole + elementwise.sign(x), nearest)
