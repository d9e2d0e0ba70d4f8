"""`Dim`: a size that is known only when compiled code runs, and that stands wherever an int does.

Arithmetic on one is exact. A question that its bounds do not settle is answered for the call that is being
traced, and the answer becomes a guard of its `SizeScope`. So code that was written for ints stays right, and
only has to change where it should compile less often.
"""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracejit.trace.boundary import in_library
from tracejit.trace.sizes import polynomials
from tracejit.trace.sizes.polynomials import Factor, Terms, added, multiplied

LEAST_SIZE, GREATEST_SIZE = 2, 2**31 - 1
"""The range of a symbol. Sizes of 0 and 1 have rules of their own, so they are never dynamic."""
_HINT = 1 << 16
"""Costs are estimated for large sizes, since at small ones a wrong choice wastes little."""


class Reading(enum.Enum):
    """How comparisons are read."""

    EXACT = enum.auto()
    STRUCTURAL = enum.auto()
    """`==` asks whether two sizes are always equal, as code does that only looks for a shortcut."""
    ESTIMATE = enum.auto()
    """So does `==` here, and orderings and floats are those of the hints, as a cost model wants."""


reading: ContextVar[Reading] = ContextVar("tracejit_sizes", default=Reading.EXACT)


class Symbol(Factor):
    """A named size. Compiled code is given the values of its scope's symbols, in the order of `number`."""

    __slots__ = ("name", "number", "scope")

    def __init__(self, scope: Any, name: str, number: int) -> None:
        super().__init__(LEAST_SIZE, GREATEST_SIZE)
        self.scope, self.name, self.number = scope, name, number

    def at(self, value: Callable[[Symbol], Any]) -> Any:
        return value(self)

    def spell(self, name: Callable[[Symbol], str]) -> str:
        return name(self)


class Compound(Factor):
    """A function of two sizes that are never negative."""

    __slots__ = ("operands", "scope")
    operands: tuple[Any, Any]
    scope: Any

    @classmethod
    def of(cls, x: Any, y: Any) -> Any:
        scope = (x if type(x) is Dim else y).scope
        key = cls, _key(x), _key(y)
        if key not in scope.compounds:
            made = scope.compounds[key] = cls(*cls._range(x, y))
            made.operands, made.scope = (x, y), scope
        return Dim({(scope.compounds[key],): 1})

    @staticmethod
    def _range(x: Any, y: Any) -> tuple[int, int]:
        raise NotImplementedError


class Quotient(Compound):
    __slots__ = ()

    @classmethod
    def of(cls, x: Any, y: Any) -> Any:
        """Bounds cannot show where the remainder of a division by a dynamic size lies, so that is noted."""
        quotient = super().of(x, y)
        if type(y) is Dim:
            remainder = x - quotient * y
            y.scope.facts.update([remainder.key, (-1 - remainder + y).key])
        return quotient

    @staticmethod
    def _range(x: Any, y: Any) -> tuple[int, int]:
        return max(least(x), 0) // greatest(y), greatest(x) // max(least(y), 1)

    def enclosure(self) -> tuple[Terms, Terms]:
        x, y = self.operands
        upper = polynomials.scaled_down(terms_of(x), max(least(y), 1))
        return {(): self.least} if type(y) is Dim else polynomials.scaled_down(terms_of(x - y + 1), y), upper

    def at(self, value: Callable[[Symbol], Any]) -> Any:
        return evaluate(self.operands[0], value) // evaluate(self.operands[1], value)

    def spell(self, name: Callable[[Symbol], str]) -> str:
        texts = [spell(x, name) for x in self.operands]
        return "({} // {})".format(*(f"({text})" if " " in text or "*" in text else text for text in texts))


class Minimum(Compound):
    __slots__ = ()

    @staticmethod
    def _range(x: Any, y: Any) -> tuple[int, int]:
        return max(min(least(x), least(y)), 0), min(greatest(x), greatest(y))

    def enclosure(self) -> tuple[Terms, Terms]:
        return {(): self.least}, terms_of(self.operands[0])

    def at(self, value: Callable[[Symbol], Any]) -> Any:
        return minimum(*(evaluate(x, value) for x in self.operands))

    def spell(self, name: Callable[[Symbol], str]) -> str:
        return "min({}, {})".format(*(spell(x, name) for x in self.operands))


def terms_of(x: Any) -> Terms:
    return x.terms if type(x) is Dim else {(): x} if x else {}


def size_of(terms: Terms) -> Any:
    """An int if the polynomial is a constant, and otherwise a Dim."""
    return Dim(terms) if any(terms) else terms.get((), 0)


def _key(x: Any) -> Any:
    return x.key if type(x) is Dim else x


def same(x: Any, y: Any) -> bool:
    """Whether two sizes are always equal."""
    return _key(x) == _key(y)


def least(x: Any) -> int:
    if type(x) is not Dim:
        return x
    if x.key not in (known := x.scope.bounds):
        known[x.key] = polynomials.least(x.terms)
    return known[x.key]


def greatest(x: Any) -> int:
    return -least(-x)


def _is_ever_negative(x: Dim) -> bool:
    """Most claims are false, and the least or the greatest sizes show that sooner than bounds do."""
    ends = (lambda symbol: symbol.least), (lambda symbol: symbol.greatest)
    try:
        return not x.scope.guards and any(evaluate(x, end) < 0 for end in ends)
    except ZeroDivisionError:
        return False


def known_at_most(x: Any, y: Any) -> bool:
    """Whether x <= y is sure to hold. If this is False, it may hold or not."""
    difference = y - x
    if type(difference) is not Dim:
        return difference >= 0
    proofs = difference.scope.proofs
    if difference.key not in proofs and _is_ever_negative(difference):
        proofs[difference.key] = False
    elif difference.key not in proofs:
        proofs[difference.key] = (
            difference.key in difference.scope.facts or polynomials.least(difference.terms, 0) >= 0
        )
    return proofs[difference.key]


def is_nonnegative(x: Any) -> bool:
    """`x >= 0` under any reading, with a guard if the bounds do not settle it."""
    if type(x) is not Dim:
        return x >= 0
    return known_at_most(0, x) or (not known_at_most(x, -1) and x.scope.decide(x))


def minimum(x: Any, y: Any) -> Any:
    """The lesser of two sizes that are never negative. Unlike `min`, it needs no guard."""
    return x if known_at_most(x, y) else y if known_at_most(y, x) else Minimum.of(x, y)


def evaluate(x: Any, value: Callable[[Symbol], Any]) -> Any:
    """A size with these values for its symbols, which may be sizes of another scope."""
    return polynomials.evaluated(x.terms, lambda factor: factor.at(value)) if type(x) is Dim else x


def hint(x: Any) -> Any:
    """A size for estimating costs. It does not depend on the call that is being traced."""
    if type(x) is not Dim:
        return x
    if (key := ("hint", x.key)) not in (known := x.scope.bounds):
        known[key] = evaluate(x, _hint_of)
    return known[key]


def _hint_of(symbol: Symbol) -> int:
    return max(_HINT, 2 * symbol.least)


def spell(x: Any, name: Callable[[Symbol], str]) -> str:
    """A size as a Python expression."""
    if type(x) is not Dim:
        return str(x)
    parts = []
    for monomial in sorted(x.terms, key=polynomials.rank, reverse=True):
        coefficient, factors = x.terms[monomial], [factor.spell(name) for factor in monomial]
        sign = "-" * (coefficient < 0)
        parts.append(
            sign + "*".join([str(abs(coefficient))] * (abs(coefficient) != 1 or not factors) + factors)
        )
    return " + ".join(parts).replace("+ -", "- ")


def _floor_divide(x: Any, y: Any) -> Any:
    if not is_nonnegative(y - 1):
        if not y:
            raise ZeroDivisionError("integer division or modulo by zero")
        return -x // -y
    whole, rest = map(size_of, polynomials.divided(terms_of(x), terms_of(y)))
    if type(y) is not Dim:
        if type(rest) is not Dim:
            return whole + rest // y
        carried = rest.terms.get((), 0) // y  # so that equal quotients are one factor
        whole, rest = whole + carried, rest - carried * y
        common = math.gcd(y, *(n for monomial, n in rest.terms.items() if monomial))
        rest, y = size_of({m: n // common for m, n in rest.terms.items() if n // common}), y // common
    for quotient in (0, -1):
        if known_at_most(quotient * y, rest) and known_at_most(rest, (quotient + 1) * y - 1):
            return whole + quotient
    if known_at_most(0, rest):
        return whole + Quotient.of(rest, y)
    if known_at_most(0, x) or is_nonnegative(x):
        return Quotient.of(x, y)
    return -1 - (-1 - x) // y


def _power(x: Any, exponent: Any) -> Any:
    if type(exponent) is Dim:
        return x ** int(exponent)
    return math.prod([x] * exponent) if exponent >= 0 else x.as_number() ** exponent


def _arithmetic(exact: Callable[[Any, Any], Any] | None, inexact: Any, reflected: bool = False) -> Any:
    """An operator. One that gives a float works on the size as a traced number."""

    def method(self: Dim, other: Any) -> Any:
        if type(other) is Dim or isinstance(other, int | np.integer):
            other = self.scope.adopt(other) if type(other) is Dim else int(other)
            if exact:
                key, results = (method, self.key, _key(other)), self.scope.results
                if key not in results:
                    results[key] = exact(other, self) if reflected else exact(self, other)
                return results[key]
        elif not isinstance(other, float | complex | np.generic | np.ndarray):
            return NotImplemented
        if reading.get() is Reading.ESTIMATE:
            number, other = hint(self), hint(other)
        else:
            number = self.as_number() if type(other) in (Dim, int, float) else int(self)
        return inexact(other, number) if reflected else inexact(number, other)

    return method


def _on_value(operation: Callable[..., Any]) -> Any:
    return lambda self, *others: operation(int(self), *others)


def _ordering(compare: Callable[[Any, Any], Any], margin: Callable[[Any, Any], Any], up: bool) -> Any:
    """`margin(x, y)` is not negative exactly where the comparison holds. `up` says how a float rounds."""

    def method(self: Dim, other: Any) -> Any:
        if isinstance(other, float):
            if not math.isfinite(other):
                return compare(0, other)
            other = math.ceil(other) if up else math.floor(other)
        elif isinstance(other, np.ndarray | np.inexact):
            return compare(int(self), other)
        elif not isinstance(other, int | np.integer):
            return NotImplemented
        difference = margin(self, other)
        return hint(difference) >= 0 if reading.get() is Reading.ESTIMATE else is_nonnegative(difference)

    return method


def _hash_of(terms: Mapping[Any, int]) -> int:
    """-1 and -2 have one hash, and sizes that collide would be compared with `==`, which may add a guard."""
    return hash(frozenset([(monomial, 2 * n) for monomial, n in terms.items()]))


class Dim:
    """A polynomial in symbols, and in quotients and minima of other such sizes."""

    __slots__ = ("_hash", "key", "scope", "terms")
    __array_ufunc__ = None
    __class__ = int  # type: ignore[assignment]  # for `isinstance`

    to_array: Callable[..., Any]
    """(size, shape, dtype, weak) -> a traced array that is filled with it. `primitives` supplies this."""
    as_number: Callable[..., Any]
    """The size as a traced value that behaves as a Python int does."""

    def __init__(self, terms: Mapping[Any, int]) -> None:
        self.terms, self.key = dict(terms), frozenset(terms.items())
        self.scope, self._hash = next(filter(None, terms))[0].scope, _hash_of(terms)

    def __index__(self) -> int:
        return self.scope.value_of(self)

    def __hash__(self) -> int:
        """The user's code may look it up among ints, so there it has its value's hash."""
        return self._hash if in_library() or not self.scope.is_open else hash(int(self))

    def __eq__(self, other: object) -> Any:
        if type(other) is Dim and self.key == other.key:
            return True
        if isinstance(other, float):
            return other.is_integer() and self == int(other)
        if isinstance(other, np.ndarray | np.inexact):
            return int(self) == other
        if not isinstance(other, int | np.integer):
            return NotImplemented
        if reading.get() is not Reading.EXACT or not self.scope.is_open:
            return False
        if type(other) is Dim and other.scope is not self.scope:
            return False
        difference = operator.sub(self, other)
        return type(difference) is Dim and self.scope.is_zero(difference)

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal if isinstance(equal, np.ndarray) else not equal

    def __bool__(self) -> bool:
        return known_at_most(1, self) or not self.scope.is_zero(self)

    __lt__ = _ordering(operator.lt, lambda x, y: y - x - 1, up=True)
    __le__ = _ordering(operator.le, lambda x, y: y - x, up=False)
    __gt__ = _ordering(operator.gt, lambda x, y: x - y - 1, up=False)
    __ge__ = _ordering(operator.ge, lambda x, y: x - y, up=True)

    def __neg__(self) -> Any:
        return Dim(added({}, self.terms, -1))

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __pos__(self) -> Any:
        return self

    __ceil__ = __floor__ = __trunc__ = __copy__ = __pos__

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return round(int(self), digits) if digits else self

    def __float__(self) -> float:
        return float(hint(self) if reading.get() is Reading.ESTIMATE else int(self))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __int__ = __index__
    __str__, __format__, __invert__ = _on_value(str), _on_value(format), _on_value(operator.invert)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(int(self), name)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (int(self),)

    def __repr__(self) -> str:
        return spell(self, lambda symbol: symbol.name)


_EXACT: dict[str, Callable[[Any, Any], Any] | None] = {
    "add": lambda x, y: size_of(added(terms_of(x), terms_of(y))),
    "sub": lambda x, y: size_of(added(terms_of(x), terms_of(y), -1)),
    "mul": lambda x, y: size_of(multiplied(terms_of(x), terms_of(y))),
    "floordiv": _floor_divide,
    "mod": lambda x, y: x - y * _floor_divide(x, y),
    "pow": _power,
    "truediv": None,
    "lshift": lambda x, y: x * 2**y,
    "rshift": lambda x, y: x // 2**y,
    "and": lambda x, y: int(x) & int(y),
    "or": lambda x, y: int(x) | int(y),
    "xor": lambda x, y: int(x) ^ int(y),
}
for _name, _exact in _EXACT.items():
    for _prefix in ("", "r"):
        setattr(
            Dim,
            f"__{_prefix}{_name}__",
            _arithmetic(_exact, getattr(operator, f"__{_name}__"), bool(_prefix)),
        )
