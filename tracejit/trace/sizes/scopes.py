"""The symbols of one trace, and what tracing and compiling have assumed about them."""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.trace.errors import UnexpectedTracerError, located
from tracejit.trace.errors.source_lines import Source, user_source
from tracejit.trace.sizes.dims import (
    Compound,
    Dim,
    Minimum,
    Quotient,
    Symbol,
    evaluate,
    known_at_most,
    size_of,
    terms_of,
)
from tracejit.trace.sizes.polynomials import rank

open_scopes: list[SizeScope] = []
"""Those that are being traced or compiled, in all threads."""


class SizeGuard(NamedTuple):
    """The code holds only where `size` is not negative, or if `differs`, only where it is not zero."""

    size: Dim
    source: Source
    differs: bool = False

    def __str__(self) -> str:
        left, right = (
            size_of({monomial: sign * n for monomial, n in self.size.terms.items() if sign * n > 0})
            for sign in (1, -1)
        )
        if type(left) is not Dim:
            return f"{right!r} {'!=' if self.differs else '<='} {left}"
        return f"{left!r} {'!=' if self.differs else '>='} {right!r}"


class Specialization(BaseException):
    """Tracing must start again, with fewer symbols. `except Exception` in the user's code lets it pass."""

    def __init__(
        self, sizes: dict[Symbol, Any], source: Source, period: int = 0, needs_value: bool = False
    ) -> None:
        self.sizes, self.source = sizes, source
        """What each of some symbols equals: a number, or a size in the other symbols."""
        self.period = period
        """If it is not 0, the number is only the symbol's remainder when divided by this."""
        self.needs_value = needs_value
        """Whether any other values would have to be fixed in the same way."""

    def __str__(self) -> str:
        modulus = f" % {self.period}" * bool(self.period)
        return " and ".join(f"{symbol.name}{modulus} == {size!r}" for symbol, size in self.sizes.items())


def symbols_in(size: Any) -> list[Symbol]:
    found: list[Symbol] = []
    for factor in (factor for monomial in terms_of(size) for factor in monomial):
        is_compound = isinstance(factor, Compound)
        found += [x for operand in factor.operands for x in symbols_in(operand)] if is_compound else [factor]  # type: ignore[attr-defined, list-item]
    return list(dict.fromkeys(found))


def linear_part(size: Dim, symbol: Symbol) -> tuple[int, Any] | None:
    """(c, rest) such that the size is c * symbol + rest, if the rest does not depend on the symbol."""
    rest = size_of({monomial: n for monomial, n in size.terms.items() if monomial != (symbol,)})
    return None if symbol in symbols_in(rest) else (size.terms[symbol,], rest)


class SizeScope:
    """Guards are only ever added, so whatever was derived or cached under the earlier ones stays true."""

    def __init__(self, adapts: bool = False) -> None:
        self.adapts = adapts
        """Whether code may be chosen for the range that the sizes are in now, at the price of a guard."""
        self.symbols: list[Symbol] = []
        self.values: Sequence[int] = ()
        """While it is open: those of the symbols, in the call that is being traced."""
        self.guards: list[SizeGuard] = []
        self.compounds: dict[Any, Compound] = {}
        self.proofs: dict[Any, bool] = {}
        """By a Dim's key: whether its bounds show that it is not negative."""
        self.bounds: dict[Any, int] = {}
        """Likewise the lower bounds and the hints that have been asked for."""
        self.results: dict[Any, Any] = {}
        """Those of arithmetic, by operator and operands. A schedule repeats the same few many times."""
        self.facts: set[Any] = set()
        """The keys of Dims that are never negative, whatever their bounds."""
        self.is_open = False
        self.specialization: Specialization | None = None
        """The first one that was raised, in case native code has swallowed it."""
        self.claim = threading.Lock()

    def new_symbol(self, name: str) -> Any:
        self.symbols.append(symbol := Symbol(self, name, len(self.symbols)))
        return Dim({(symbol,): 1})

    @contextlib.contextmanager
    def opened(self, values: Sequence[int]) -> Iterator[None]:
        """Answer questions for a call with these values."""
        self.values, self.is_open, self.specialization = values, True, None
        open_scopes.append(self)
        try:
            yield
        except Exception:
            if self.specialization is None:
                raise
        finally:
            self.is_open = False
            open_scopes.remove(self)
        if self.specialization is not None:
            raise self.specialization

    def _now(self, size: Any) -> int:
        if not self.is_open:
            raise _escaped(size)
        return evaluate(size, lambda symbol: self.values[symbol.number])

    def adopt(self, size: Dim) -> Dim:
        """A size that is to meet one of this scope's."""
        if size.scope is not self:
            raise _escaped(size)
        return size

    def decide(self, size: Dim) -> bool:
        """Whether it is not negative, under a guard."""
        holds = self._now(size) >= 0
        self._require(size if holds else -1 - size)  # type: ignore[operator]
        return holds

    def _require(self, size: Any) -> None:
        if any(not guard.differs and known_at_most(guard.size, size) for guard in self.guards):
            return
        self.guards = [guard for guard in self.guards if guard.differs or not known_at_most(size, guard.size)]
        self.guards.append(SizeGuard(size, user_source()))
        (symbol, *others) = symbols_in(size)
        if not others and (line := linear_part(size, symbol)):
            slope, offset = line
            if slope > 0:
                symbol.least = max(symbol.least, -(offset // slope))
            else:
                symbol.greatest = min(symbol.greatest, offset // -slope)
            self.proofs.clear()
            self.bounds.clear()

    def is_zero(self, size: Any) -> bool:
        """False, under a guard. If it is zero, tracing starts again with that as a fact about a symbol."""
        if known_at_most(1, size) or known_at_most(size, -1):
            return False
        if not self._now(size):
            raise self._specializing(self._solved(size))
        if known_at_most(0, size) or known_at_most(size, 0):
            self._require(size - 1 if known_at_most(0, size) else -1 - size)
        elif not any(x.differs and x.size.key in (size.key, (-size).key) for x in self.guards):
            self.guards.append(SizeGuard(size, user_source(), differs=True))
        return False

    def _solved(self, size: Dim) -> Specialization:
        """The least that can be assumed, so that a size which is zero now is always zero."""
        for symbol in sorted(symbols_in(size), key=lambda symbol: -symbol.number):
            if (line := linear_part(size, symbol)) and abs(line[0]) == 1:
                return Specialization({symbol: -line[0] * line[1]}, user_source())
        for factor in (factor for monomial in size.terms for factor in monomial):
            if isinstance(factor, Quotient) and type(period := factor.operands[1]) is int:
                symbol = symbols_in(factor.operands[0])[0]
                return Specialization({symbol: self.values[symbol.number] % period}, user_source(), period)
        return self._fixing(size)

    def _fixing(self, size: Dim) -> Specialization:
        sizes = {x: self.values[x.number] for x in symbols_in(size)}
        return Specialization(sizes, user_source(), needs_value=True)

    def _specializing(self, specialization: Specialization) -> Specialization:
        self.specialization = self.specialization or specialization
        return self.specialization

    def value_of(self, size: Dim) -> int:
        """Python needs the number itself, so its symbols cannot be dynamic."""
        self._now(size)
        raise self._specializing(self._fixing(size))


def _escaped(size: Dim) -> Exception:
    return located(
        UnexpectedTracerError,
        f"the dynamic size {size!r} was used outside the jitted function that it belongs to. It escaped "
        "through a global or an attribute. Return it, or store int(size), which compiles for each size.",
    )


def as_data(size: Any) -> Any:
    """A size as nested lists of ints and strings, which name its symbols by their numbers."""
    if type(size) is not Dim:
        return size

    def factor(x: Any) -> Any:
        return x.number if isinstance(x, Symbol) else [type(x).__name__, *map(as_data, x.operands)]

    return [[size.terms[x], *map(factor, x)] for x in sorted(size.terms, key=rank)]


def from_data(data: Any, scope: SizeScope) -> Any:
    """The inverse of `as_data`, in the symbols of this scope."""
    if isinstance(data, int):
        return data

    def factor(x: Any) -> Any:
        if isinstance(x, int):
            return Dim({(scope.symbols[x],): 1})
        return (Quotient if x[0] == Quotient.__name__ else Minimum).of(*(from_data(y, scope) for y in x[1:]))

    return sum(math.prod(map(factor, factors), start=n) for n, *factors in data)
