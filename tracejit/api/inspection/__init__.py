"""Looking at what a function would do, without running it."""

from __future__ import annotations

import dataclasses
import functools
import math
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from tracejit.api import float0
from tracejit.api.annotations import call_checked
from tracejit.api.arguments import (
    Function,
    argument_numbers,
    as_arrays,
    describe_argument,
    leaf_name,
    name_of,
    positional_names,
    require_function,
    wraps,
)
from tracejit.api.jit.jitted import CallArguments, Jitted, jitted_functions, select_arguments
from tracejit.api.jit.stateful import overwritten_inputs
from tracejit.api.refs import Ref, with_parameters, with_values
from tracejit.api.tracing import Traced, spec_of, trace_function
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.arrays.formats import Format, sharding_for
from tracejit.trace.arrays.scalars import standing_for
from tracejit.trace.boundary import as_user, follows_jax
from tracejit.trace.errors import located
from tracejit.trace.ir.program import Names, Program
from tracejit.trace.pytrees import pytree
from tracejit.trace.sizes import as_size
from tracejit.trace.tracing.tracer import zeros
from tracejit.trace.types import ArrayType, Shape


class UnknownSize:
    """The base of sizes that have no value. A ShapeDtypeStruct may hold one, and an array may not."""

    ranges: dict[str, Any]
    """The least and the greatest value of each name in it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnknownSize) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __index__(self) -> int:
        message = f"The size {self} is symbolic, and only eval_shape and export take one. Give an integer."
        raise located(TypeError, message)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class ShapeDtypeStruct:
    """A shape and a dtype, to stand for an array where no data is needed.

    It keeps a `sharding` for libraries that make the array, as when they load a checkpoint.
    """

    shape: Shape
    dtype: np.dtype
    weak_type: bool
    _sharding: Any = None
    _from_integers: bool = dataclasses.field(default=False, compare=False)

    def __init__(
        self, shape: Iterable[int], dtype: Any, *, sharding: Any = None, weak_type: dtypes.Weakness = False
    ) -> None:
        if dtype is None:
            raise located(ValueError, "ShapeDtypeStruct: expected a dtype, but got None.")
        if not isinstance(shape, Iterable):
            raise located(TypeError, f"ShapeDtypeStruct: shape must be a tuple of sizes, but got {shape!r}.")
        sizes = tuple(n if isinstance(n, UnknownSize) else as_size(n) for n in shape)
        if any(type(n) is int and n < 0 for n in sizes):
            raise located(ValueError, f"ShapeDtypeStruct: sizes cannot be negative, but got {sizes}.")
        is_float0 = isinstance(dtype, np.dtype) and dtype == dtypes.FLOAT0
        given = dtype if is_float0 else dtypes.canonical(dtype, "ShapeDtypeStruct")
        weak = bool(weak_type) and (given in dtypes.NARROWER or given in dtypes.NARROWER.values())
        vars(self).update(shape=sizes, dtype=given, weak_type=weak)
        vars(self).update(_from_integers=weak and weak_type == dtypes.FROM_INTEGERS)
        if sharding is not None:
            vars(self).update(_sharding=sharding_for(sharding))

    @classmethod
    def like(cls, x: Any) -> Self:
        """The shape, dtype and weakness of an array or a number. The sharding of a struct is kept too."""
        found = typeof(x)
        return cls(found.shape, found.dtype, sharding=found._sharding, weak_type=found.weakness)

    @property
    def sharding(self) -> Any:
        """The Sharding that it was given, or None."""
        return self._sharding

    @property
    def format(self) -> Format:
        """The sharding, as JAX's `Format`."""
        return Format(None, self.sharding)

    def update(self, **changes: Any) -> Self:
        """A copy with another `shape`, `dtype`, `sharding` or `weak_type`."""
        old = {"shape": self.shape, "dtype": self.dtype, "weak_type": self.weakness}
        return type(self)(**{**old, "sharding": self._sharding, **changes})

    @property
    def weakness(self) -> dtypes.Weakness:
        return dtypes.FROM_INTEGERS if self._from_integers else self.weak_type

    @property
    def type(self) -> ArrayType:
        shape = tuple(map(as_size, self.shape))
        return ArrayType(shape, dtypes.BOOL if self.dtype == dtypes.FLOAT0 else self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise located(TypeError, "len(): a scalar has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        weak = ", weak_type=True" if self.weakness else ""
        sharding = "" if self._sharding is None else f", sharding={self._sharding}"
        return f"ShapeDtypeStruct(shape={self.shape}, dtype={dtypes.printed(self.dtype)}{sharding}{weak})"


class AbstractRef(ShapeDtypeStruct):
    """The type of a ref, which `typeof` gives. `eval_shape`, `make_ir` and `explain` take it for a ref."""

    def __init__(self, inner_aval: Any, memory_space: Any = None, kind: Any = None) -> None:
        if memory_space is not None or kind is not None:
            raise located(ValueError, "AbstractRef: tracejit has one kind of ref, in its device's memory.")
        inner = typeof(inner_aval)
        super().__init__(inner.shape, inner.dtype, weak_type=inner.weakness)

    @property
    def inner_aval(self) -> ShapeDtypeStruct:
        """The type of its value."""
        return ShapeDtypeStruct(self.shape, self.dtype, weak_type=self.weakness)

    def update(self, **changes: Any) -> Self:
        """A copy with another `shape`, `dtype` or `weak_type`."""
        return type(self)(self.inner_aval.update(**changes))

    def __repr__(self) -> str:
        return f"Ref{{{self.type}}}"


def typeof(x: Any) -> ShapeDtypeStruct:
    """The shape, dtype and weakness that an array or a number has under a transform."""
    if isinstance(x, ShapeDtypeStruct):
        return x
    if type(x) is Ref:
        return AbstractRef(ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weakness))
    if isinstance(x, np.ndarray):
        if x.dtype == dtypes.FLOAT0:
            return ShapeDtypeStruct(x.shape, x.dtype)
        return ShapeDtypeStruct(x.shape, to_input(np.empty(0, x.dtype), "typeof", borrow=True).dtype)
    array = to_input(x, "typeof")
    return ShapeDtypeStruct(array.shape, array.dtype, weak_type=array.weakness)


def stand_in(x: Any) -> Any:
    """An array that takes no memory, for a leaf of which only the type matters."""
    if follows_jax() and _describes_array(x):
        x = ShapeDtypeStruct(x.shape, x.dtype)
    if isinstance(x, ShapeDtypeStruct | np.ndarray):
        found = typeof(x)
        if found.dtype == dtypes.FLOAT0:
            return float0.zeros_like(found)
        value = zeros(found.type).with_weak_type(found.weakness)
        return Ref(value) if isinstance(x, AbstractRef) else value
    return x


def _describes_array(x: Any) -> bool:
    """Whether it is an object of the user's that has a shape and a dtype, which is all that JAX asks."""
    is_known = isinstance(x, Array | Ref | ShapeDtypeStruct | np.ndarray | np.generic)
    return not is_known and isinstance(getattr(x, "dtype", None), np.dtype) and hasattr(x, "shape")


def result_shapes(traced: Traced) -> Any:
    """What a traced function returns, with a ShapeDtypeStruct for each array."""
    leaves = [ShapeDtypeStruct(type.shape, type.dtype, weak_type=weak) for type, weak in traced.specs]
    for number in traced.float0_results:
        leaves[number] = ShapeDtypeStruct(leaves[number].shape, dtypes.FLOAT0)
    return pytree.unflatten(traced.structure, leaves)


class Inspected(NamedTuple):
    traced: Traced
    donated: list[int]
    """The inputs that the function may overwrite."""
    leaves: list[Any]
    """Those of the arguments that are not static."""
    names: Callable[[], Names]
    arguments: CallArguments


def _names(function: Function, arguments: CallArguments, traced: Traced) -> Names:
    positional = positional_names(function)
    inputs = ["captured"] * len(traced.captured) + [variable.noun.split()[0] for variable in traced.reads]
    inputs += [leaf_name(positional, accessor) for accessor in pytree.accessors(arguments.structure)]
    results = ["result" + path for path in pytree.leaf_paths(traced.structure)]
    return Names(
        name_of(function), inputs, results + [f"{x.noun.split()[0]}, updated" for x in traced.writes]
    )


def jitted_state(function: Any) -> tuple[Jitted | None, tuple[Any, ...]]:
    """That of a jitted function or method, and the instance that a method is bound to."""
    if isinstance(function, types.MethodType) and function.__func__ in jitted_functions:
        return jitted_state(function.__func__)[0], (function.__self__,)
    known = jitted_functions.get(function) if isinstance(function, types.FunctionType) else None
    return known() if known else None, ()


def trace_abstractly(
    operation: str,
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    static: Sequence[int] = (),
    as_written: bool = False,
    shapes: Sequence[Shape] = (),
    resolve: Callable[[Any], int] | None = None,
) -> Inspected:
    """Trace a function as `jit` would, with its own options if it has any. `shapes` replace the leaves'."""
    require_function(function, operation)
    state, bound = jitted_state(function)
    if bound:
        args, static = (*bound, *args), [n + (n >= 0) for n in static]
    state = state or Jitted(function)
    chosen = select_arguments(state.function, static, None, "static")
    state = Jitted(state.function, state.static | chosen, state.donated)
    arguments = state.flatten(args, kwargs)
    leaves = list(arguments.leaves)
    if resolve:
        shapes = [
            tuple(resolve(n) if isinstance(n, UnknownSize) else n for n in typeof(x).shape) for x in leaves
        ]
    for n, shape in enumerate(shapes):
        if isinstance(leaves[n], ShapeDtypeStruct):  # no array has a symbolic size
            leaves[n] = leaves[n].update(shape=(1,) * len(shape))
    arguments.leaves = list(map(stand_in, leaves))
    specs = list(map(spec_of, state.arrays(arguments)))
    specs[: len(shapes)] = [(type.with_shape(shape), weak) for (type, weak), shape in zip(specs, shapes)]
    traced = state.trace(arguments, specs, as_written)
    donated = [*state.donated_inputs(arguments, traced), *overwritten_inputs(traced)]
    return Inspected(
        traced, donated, leaves, functools.partial(_names, state.function, arguments, traced), arguments
    )


def make_ir(fun: Function, static_argnums: int | Sequence[int] = ()) -> Function:
    """A function that takes `fun`'s arguments and returns its Program, to print or draw with `to_dot`."""
    static = argument_numbers(static_argnums, "make_ir", "static_argnums")

    @wraps(fun, "make_ir")
    def traced(*args: Any, **kwargs: Any) -> Program:
        inspected = trace_abstractly("make_ir", fun, args, kwargs, static)
        return inspected.traced.program.named(inspected.names())

    return traced


def trace_shapes(
    name: str,
    function: Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    captures_literals: bool = False,
) -> Traced:
    """Trace a function as it is written, on the types of its arguments. It captures the variables."""
    leaves, structure = pytree.flatten((tuple(args), kwargs))
    describe = functools.partial(describe_argument, function, structure)
    leaves = [stand_in(x) if isinstance(x, ShapeDtypeStruct) else x for x in leaves]
    arrays = as_arrays(with_values(list(map(stand_in, leaves))), name, describe)

    def call(*tracers: Array) -> Any:
        given, named = pytree.unflatten(
            structure, with_parameters(list(map(standing_for, tracers, leaves)), leaves)
        )
        return call_checked(function, given, named)

    return trace_function(
        name, call, list(map(spec_of, arrays)), describe, as_written=True, captures_literals=captures_literals
    )


def trace_for_shapes(
    fun: Function, args: Sequence[Any], kwargs: dict[str, Any], resolve: Callable[[Any], int] | None = None
) -> Traced:
    """Trace a function that may take and return ShapeDtypeStructs. `resolve` replaces each UnknownSize."""

    def with_arrays(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = pytree.flatten(call_checked(as_user(fun), args, kwargs))
        return pytree.unflatten(
            structure, [stand_in(x) if isinstance(x, ShapeDtypeStruct) else x for x in leaves]
        )

    function = fun if jitted_state(fun)[0] else wraps(fun, "eval_shape", guarded=False)(with_arrays)
    return trace_abstractly("eval_shape", function, args, kwargs, as_written=True, resolve=resolve).traced
