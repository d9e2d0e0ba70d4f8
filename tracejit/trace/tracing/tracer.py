"""The tracer: while a trace is current, every primitive is recorded into it instead of running."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.boundary import follows_jax
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import ConcretizationTypeError, UnexpectedTracerError, limits, located
from tracejit.trace.errors.source_lines import Source, derived, user_source
from tracejit.trace.ir.program import Atom, Equation, Literal, Program, Var
from tracejit.trace.observation import tell
from tracejit.trace.sizes import Dim
from tracejit.trace.tracing.state import State, Variable
from tracejit.trace.types import ArrayType, Shape

if TYPE_CHECKING:
    from tracejit.trace.primitive import Primitive

_COMPARED_BYTES = 4096
"""Equal arrays up to this size that a trace makes share one input, as in a Python loop that rebuilds one."""

current_trace: ContextVar[Trace | None] = ContextVar("tracejit_trace", default=None)


class Tracer(Array):
    """An Array that stands for a variable of a Program, or for a literal."""

    __slots__ = ("atom", "builder")

    def __init__(self, trace: Trace, atom: Atom, weak: Weakness = False) -> None:
        self.builder, self.atom, self.type, self.weakness = trace, atom, atom.type, weak

    def with_weak_type(self, weak: Weakness) -> Tracer:
        return Tracer(self.builder, self.atom, weak)

    def to_numpy(self) -> np.ndarray:
        if isinstance(self.atom, Literal):
            return self.atom.to_numpy()
        if self.builder.active and current_trace.get() is not None:  # Matplotlib, for one, calls this method
            return self.concretize("numpy.asarray()", drops_derivative=True)
        raise self.leak_error()

    def concretize(self, purpose: str, *, drops_derivative: bool = False) -> np.ndarray:
        from tracejit.trace.tracing.concretization import concretize

        return concretize(self, purpose, drops_derivative)

    def leak_error(self) -> UnexpectedTracerError:
        made = next((e.source for e in self.builder.equations if self.atom in e.outputs), None)
        origin = f"was made at {made.describe()}\n" if made else "was an argument "
        return located(
            UnexpectedTracerError,
            f"a traced {self.type} array was used outside the function that made it. It {origin}"
            f"inside {self.builder.name}, and escaped through a global, an attribute or a list. "
            "Return it from the function instead.",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        raise located(
            TypeError, f"pickle: a traced {self.type} array holds no data. Return it, and pickle the result."
        )

    def _peek(self) -> Concrete | None:
        from tracejit.trace.tracing.concretization import peek

        return peek(self)

    def __repr__(self) -> str:
        text, value = f"Traced<{self.type}{', weak' if self.weakness else ''}>", self._peek()
        if value is None:
            return text
        values = value.to_numpy()["key"] if self.dtype == dtypes.KEY else value.to_numpy()
        return f"{text}({np.array2string(values, separator=', ', prefix=f'{text}(')})"

    def __str__(self) -> str:
        return format(self)

    def __format__(self, spec: str) -> str:
        if (value := self._peek()) is not None:
            return format(value, spec)
        if spec and not self.shape:
            with contextlib.suppress(ConcretizationTypeError):
                return format(self.concretize("format()").item(), spec)
        return repr(self)


class Filled(Concrete):
    """A literal that was made while a trace folds constants. To the user it is an array with data."""

    __slots__ = ("literal",)

    def __init__(self, literal: Literal, weak: Weakness = False) -> None:
        super().__init__(literal.to_numpy(), literal.type, weak)
        self.literal = literal

    def with_weak_type(self, weak: Weakness) -> Filled:
        return Filled(self.literal, weak)


@dataclasses.dataclass
class Known:
    """The value behind an input or a capture. It may itself be a tracer of an enclosing trace."""

    value: Array
    differentiated: bool = False


class _View(NamedTuple):
    result: Array
    primitive: Primitive
    operands: Sequence[Array]
    params: dict[str, Any]


class Trace:
    """A Program under construction. Use it in a `with` block, which makes it current."""

    def __init__(self, name: str, *, transparent: bool = False, immediate: bool = False) -> None:
        """An `immediate` trace runs once, where it was called (as `vmap` does).

        A `transparent` one also knows its arguments (as `grad` does).
        """
        self.name = name
        self.parent = current_trace.get()
        self.eager: bool = transparent and (self.parent is None or self.parent.eager)
        self.folds: bool = (transparent or immediate) and (
            self.parent.folds if self.parent else follows_jax()
        )
        """An operation on data alone runs at once, as it does in JAX outside `jit`."""
        self.views: dict[int, _View] | None = self.parent.views if self.parent and self.folds else None
        """If set, the views that were folded, by identity. One that is captured is recorded after all."""
        self.derivatives: tuple[Trace, ...] = self.parent.derivatives if transparent and self.parent else ()
        """The traces that will differentiate these equations where they stand, innermost last."""
        self.shielded: tuple[Trace, ...] = ()
        """Those whose derivatives a custom rule supplies, so that Python may read the inputs' values."""
        self.activity: Any = None
        """What `autodiff/activity.py` has found so far."""
        self.source: Source | None = self.parent.source if self.parent else None
        """Set by a rewrite, so that new equations keep the line of the one they replace."""
        self.inputs: list[Var] = []
        self.describe_input: Callable[[int], str] = lambda number: "an argument"
        self.captures: list[Var] = []
        self.known: dict[Var, Known] = {}
        self.equations: list[Equation] = []
        self.active = False
        self.concretizer: Any = None
        self.saw_outer_value = False
        """Python asked for the value of an enclosing trace's tracer, so the Program holds only for that."""
        self.depends_on_origins = False
        """A result's dtype depends on whether a scalar argument is Python's, NumPy's or an Array."""
        self.is_unique = False
        """It refers to a rule that is still being traced, so its Program can equal no other yet."""
        self.revived: Container[Any] = self.parent.revived if self.parent else ()
        """The (trace, atom) of each tracer that may be captured although its trace has ended."""
        self.literal_scope: object = self.parent.literal_scope if self.parent else None
        """If it is set, a literal that was made outside it is captured, as any other array is."""
        self.state = State()
        self.rewrites: list[Any] = []
        """The stability rules that fired in the functions that it called."""
        self.depth: int = self.parent.depth if self.parent else 0
        """How many of the user's functions are being traced, out to the first."""
        self.levels = 0
        """How deep the functions that it called are nested."""
        self.inlined = 0
        """The equations of the jitted functions that it called."""
        self.final_checks: list[Callable[[Sequence[Atom]], None]] = []
        """Each gets the outputs as the trace finishes, and may refuse them."""
        self._captured: dict[Any, Var] = {}
        self._copies: dict[Hashable, Any] = self.parent._copies if self.parent else {}

    @property
    def main(self) -> Trace:
        """What JAX's libraries compare to tell one transform from another."""
        return self

    def __enter__(self) -> Trace:
        self._token, self.active = current_trace.set(self), True
        return self

    def __exit__(self, *exception: Any) -> None:
        current_trace.reset(self._token)
        # A leaked tracer keeps its trace alive, and must not keep the data too.
        self.active, self.concretizer, self.parent, self.state = False, None, None, State()
        self.known, self._captured, self._copies, self.revived = {}, {}, {}, ()
        self.derivatives, self.shielded, self.activity, self.views = (), (), None, None

    def add_input(self, type: ArrayType, weak: Weakness = False, known: Known | None = None) -> Tracer:
        variable = Var(type)
        self.inputs.append(variable)
        if known:
            self.known[variable] = known
        return Tracer(self, variable, weak)

    def atom(self, x: Array) -> Atom:
        """The atom for `x`. Data, or a tracer of an enclosing trace, becomes a hidden input."""
        key: Any = id(x)
        if isinstance(x, Tracer):
            if x.builder is self or (isinstance(x.atom, Literal) and not self.captures_literal(x)):
                return x.atom
            key = capture_key(x)
            if not x.builder.active and key not in self.revived:
                raise x.leak_error()
        elif type(x) is Filled and not self.captures_literal(x):
            return x.literal
        elif self.views and (view := self.views.get(key)) is not None:
            return self.atom(*self.record(view.primitive, view.operands, view.params, [x.type]))
        if key not in self._captured:
            self._captured[key] = self.capture(Var(x.type), x)
        return self._captured[key]

    def note_view(self, result: Array, primitive: Primitive, operands: Sequence[Array], params: Any) -> None:
        if self.views is not None and (not operands or result is not operands[0]):
            self.views[id(result)] = _View(result, primitive, operands, params)

    def captures_literal(self, x: Array) -> bool:
        """Whether a literal is from outside `literal_scope`, so that its value must not be built in."""
        if self.literal_scope is None:
            return False
        if isinstance(x, Tracer):
            return x.builder.active and x.builder.literal_scope is not self.literal_scope
        return not self.folds

    def capture(self, variable: Var, value: Array) -> Var:
        self.captures.append(variable)
        self.known[variable] = Known(value)
        return variable

    def captured_values(self) -> list[Array]:
        return [self.known[variable].value for variable in self.captures]

    def read(self, variable: Variable) -> Array:
        """What a variable holds here. A trace that runs once sees the enclosing trace's value."""
        state = self.state
        if variable not in state.values:
            if state.repeated:
                state.inputs[variable] = Var(variable.type)
                state.values[variable] = Tracer(self, state.inputs[variable])
            else:
                state.values[variable] = self.parent.read(variable) if self.parent else variable.snapshot()
        return state.values[variable]

    def write(self, variable: Variable, value: Array) -> None:
        state = self.state
        outlives = variable.home is not self or variable in state.parameters
        if outlives and not state.writable:
            raise located(
                TypeError, f"a {variable.noun} can be read inside {self.name}, but not set. Set it outside."
            )
        if isinstance(value, Tracer) and isinstance(value.atom, Var) and not value.builder.active:
            raise value.leak_error()
        if outlives:
            self.read(variable)  # so that a loop has a value to start from, and `jit` memory to reuse
            state.written[variable] = None
        state.values[variable] = value

    def copy_of(self, array: np.ndarray, copy: Callable[[np.ndarray], Concrete]) -> Concrete:
        """One copy of a NumPy array, however often it is used, unless it changes between uses.

        Which copies are shared must not depend on where a freed array lay, or ranks would trace differently.
        """
        if array.nbytes <= _COMPARED_BYTES and array.flags.writeable and not tell("can_borrow", array):
            key = array.shape, array.dtype, array.tobytes()
            if key not in self._copies:
                self._copies[key] = None, copy(array)
            return self._copies[key][1]
        original, earlier = self._copies.get(id(array), (None, None))
        if original is not None and original() is array:
            host = earlier.host if earlier.host is not None else earlier.to_numpy()  # no use of its values
            if (host.shape, host.dtype) == (array.shape, array.dtype):
                bits = f"V{array.itemsize}" if array.itemsize > 8 else f"u{array.itemsize}"
                if np.array_equal(host.view(bits), array.view(bits)):
                    return earlier
        self._copies[id(array)] = weakref.ref(array), (made := copy(array))
        return made

    def record(
        self,
        primitive: Primitive,
        operands: Sequence[Array],
        params: dict[str, Any],
        types: Sequence[ArrayType],
    ) -> list[Array]:
        if len(self.equations) >= limits.MAX_LENGTH:
            raise limits.too_long(self.name)
        outputs, inputs = tuple(map(Var, types)), tuple(map(self.atom, operands))
        self.equations.append(Equation(primitive, inputs, params, outputs, self.source or user_source(2)))
        return [Tracer(self, outputs[0])] if len(outputs) == 1 else [Tracer(self, x) for x in outputs]

    def finish(self, results: Sequence[Array]) -> tuple[Program, list[Array]]:
        """The Program, and the captured values that it takes before its other inputs.

        Variables that are inputs come next, and those that were set follow the results.
        """
        state = self.state
        outputs = [self.atom(x) for x in (*results, *map(state.values.__getitem__, state.written))]
        for check in self.final_checks:
            check(outputs)
        inputs = [*self.captures, *state.inputs.values(), *self.inputs]
        return Program(inputs, self.equations, outputs), self.captured_values()


def differentiating(operation: str) -> None:
    """In a rewrite: until the line next changes, what is recorded is the derivative of this operation."""
    trace = current_trace.get()
    if trace is not None and trace.source is not None:
        trace.source = derived(trace.source, operation)


@contextlib.contextmanager
def outside_trace() -> Iterator[None]:
    """Run primitives at once, even if a trace is current."""
    token = current_trace.set(None)
    try:
        yield
    finally:
        current_trace.reset(token)


@contextlib.contextmanager
def ensure_compile_time_eval() -> Iterator[None]:
    """Inside this `with` block, operations on arrays that hold data run at once, even under `jit`.

    Their results are ordinary arrays, which Python can branch on or keep. Those on traced values are traced.
    """
    trace = current_trace.get()
    if trace is None:
        yield
        return
    before, trace.folds = trace.folds, True
    try:
        yield
    finally:
        trace.folds = before


def from_literal(literal: Literal, weak: Weakness = False) -> Array:
    trace = current_trace.get()
    if trace is None:
        return Concrete(literal.to_numpy(), literal.type, weak)
    return Filled(literal, weak) if trace.folds else Tracer(trace, literal, weak)


def literal_of(x: Array) -> Literal | None:
    """The literal that `x` stands for, if it is one."""
    if isinstance(x, Tracer):
        literal = x.atom if isinstance(x.atom, Literal) else None
    else:
        literal = x.literal if type(x) is Filled else None
    trace = None if literal is None else current_trace.get()
    return None if trace is not None and trace.captures_literal(x) else literal


def capture_key(x: Array) -> Any:
    """Equal for arrays that share a hidden input. Two literals do not, even if their values are equal."""
    if not isinstance(x, Tracer):
        return id(x)
    return x.builder, id(x.atom) if isinstance(x.atom, Literal) else x.atom


def full(value: Any, shape: Shape, dtype: np.dtype, weak: Weakness = False) -> Array:
    """An array filled with one number. It takes no memory until something needs it to."""
    if type(value) is Dim:
        return value.to_array(shape, dtype, weak)
    return from_literal(Literal(value, ArrayType(shape, dtype)), weak)


def zeros(type: ArrayType) -> Array:
    return from_literal(Literal(np.zeros((), type.dtype)[()], type))


def is_tracer(x: Any) -> bool:
    """Whether `x` is an array being traced by a transform, rather than one that holds data."""
    return isinstance(x, Tracer)
