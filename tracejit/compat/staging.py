"""JAX's ways to look at a function before it runs: `make_jaxpr` and `jit(f).lower(...).compile()`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit.api.arguments import Function, as_arrays, describe_argument, wraps
from tracejit.api.inspection import eval_shape, make_ir, stand_in
from tracejit.api.inspection.explain import Explanation, explain
from tracejit.api.jit import stateful
from tracejit.api.jit.jitted import Jitted, jitted_functions
from tracejit.api.jit.jitted import jit as plain_jit
from tracejit.api.tracing import spec_of, with_weakness
from tracejit.compat.sharding import require_one_device
from tracejit.runtime.process.forks import cached_property
from tracejit.trace.arrays.placement import pinned
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree
from tracejit.trace.tracing.tracer import current_trace


def make_jaxpr(
    fun: Function, static_argnums: int | Sequence[int] = (), return_shape: bool = False
) -> Function:
    """`make_ir` by JAX's name. The result prints readably, but it is tracejit's Program and not a jaxpr."""
    traced = make_ir(fun, static_argnums)
    if not return_shape:
        return traced
    static = plain_jit(fun, static_argnums=static_argnums)

    @wraps(fun, "make_jaxpr")
    def with_shape(*args: Any, **kwargs: Any) -> Any:
        return traced(*args, **kwargs), eval_shape(static, *args, **kwargs)

    return with_shape


class _Stage:
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"{type(self).__name__}.{name} is not available: in this process `jax` is tracejit, which does "
            "not have that name. as_text() and tracejit.explain show what the compiler makes of a function."
        )


class Lowered(_Stage):
    """A jitted function, traced for arguments of certain types."""

    def __init__(self, jitted: Function, state: Jitted, /, *args: Any, **kwargs: Any) -> None:
        self._explain = functools.partial(explain, jitted, *args, **kwargs)
        self.state, arguments = state, state.flatten(args, kwargs)
        arguments.leaves = list(map(stand_in, arguments.leaves))
        self.examples = state.arrays(arguments, borrow=True)
        self.traced = state.trace(arguments, list(map(spec_of, self.examples)))
        self.donated = state.donated_inputs(arguments, self.traced)
        (args, kwargs), static = arguments.tree, arguments.static
        dynamic = (
            tuple(x for n, x in enumerate(args) if n not in static),
            {name: x for name, x in kwargs.items() if name not in static},
        )
        self.structure = pytree.flatten(dynamic)[1]
        self.describe = functools.partial(describe_argument, state.function, arguments.structure)

    @cached_property
    def explanation(self) -> Explanation:
        return self._explain()

    def as_text(self) -> str:
        """The MLIR of the fused kernels."""
        return self.explanation.mlir

    def compile(self) -> Compiled:
        """Compile it now. For a GPU that happens in the first call."""
        return Compiled(self)


class Compiled(_Stage):
    """Code for arguments of fixed types. Call it without the static arguments."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered, self._name = lowered, f"{lowered.state.name}.lower().compile()"
        self._bind([*lowered.traced.captured, *lowered.examples])

    def _bind(self, operands: Sequence[Any]) -> None:
        self._invoke = stateful.bind(self._lowered.traced, operands, self._lowered.donated)

    def as_text(self) -> str:
        """The machine code as text, or for a GPU the PTX."""
        return self._lowered.explanation.assembly

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        lowered = self._lowered
        if current_trace.get() is not None:
            problem = "compiled code cannot be transformed. Call the jitted function here instead."
            raise located(TypeError, f"{self._name}: {problem}")
        leaves, structure = pytree.flatten((args, kwargs))
        if structure != lowered.structure:
            difference = pytree.describe_difference(lowered.structure, structure, "(args, kwargs)")
            raise located(TypeError, f"{self._name}: {difference}. Leave out the static arguments.")
        arrays = as_arrays(leaves, self._name, lowered.describe, borrow=True)
        for number, (x, example) in enumerate(zip(arrays, lowered.examples)):
            if x.type is not example.type:
                problem = f"{lowered.describe(number)} was compiled as {example.type}, but is {x.type}."
                raise located(TypeError, f"{self._name}: {problem} Lower the function again for it.")
        if not lowered.traced.fits_variables():
            problem = "a shared variable has another shape or dtype than it was compiled for."
            raise located(TypeError, f"{self._name}: {problem} Lower the function again for it.")
        arrays = with_weakness(arrays, [x.weakness for x in lowered.examples])
        operands = list(map(pinned, [*lowered.traced.captured, *arrays]))
        results = self._invoke(*operands)
        if results is None:  # the arguments are on another device than the examples were
            self._bind(operands)
            results = self._invoke(*operands)
        return pytree.unflatten(lowered.traced.structure, results)  # type: ignore[arg-type]


def jit(
    fun: Function | None = None, /, *, in_shardings: Any = None, out_shardings: Any = None, **options: Any
) -> Any:
    """`tracejit.jit`, whose result also has the methods `lower` and `eval_shape`."""
    require_one_device("jit", "in_shardings", in_shardings)
    require_one_device("jit", "out_shardings", out_shardings)
    for option in ("device", "backend", "compiler_options"):
        if options.pop(option, None) is not None:
            problem = (
                f"tracejit does not support {option}=. Choose a device with default_device or device_put."
            )
            raise located(NotImplementedError, f"jit: {problem}")
    if fun is None:
        return functools.partial(jit, **options)
    jitted = plain_jit(fun, **options)
    state = jitted_functions[jitted]()
    assert state is not None
    jitted.lower = functools.partial(Lowered, jitted, state)
    jitted.eval_shape = functools.partial(eval_shape, jitted)
    return jitted
