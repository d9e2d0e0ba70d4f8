"""Loops and branches that are traced once and run as native code."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit.api.tracing import (
    Function,
    Spec,
    Traced,
    flatten_arrays,
    is_array_like,
    share_captures,
    spec_of,
    trace_function,
)
from tracejit.api.vmap import vmap
from tracejit.lax.progress import Progress
from tracejit.primitives import control, elementwise, views
from tracejit.trace import dtypes, pytree
from tracejit.trace.array import Array
from tracejit.trace.conversion import require_fit, to_array
from tracejit.trace.errors import located
from tracejit.trace.interpreter import evaluate
from tracejit.trace.program import Program
from tracejit.trace.pytree import PyTreeDef
from tracejit.trace.tracer import current_trace, literal_of, stage


def _promoted(x: Array, spec: Spec, name: str) -> Array:
    type, weak = spec
    if (
        x.dtype != type.dtype
        and x.dtype == dtypes.INT64
        and type.dtype in dtypes.INTEGER
        and x.weak_type
        and x.size == 1
    ):
        if literal_of(x) or not current_trace.get():
            require_fit(int(x), type.dtype, name)
    return (x if x.type is type else elementwise.convert(x, dtype=type.dtype)).with_weak_type(weak)


def _joined(
    name: str,
    what: str,
    advice: str,
    first: tuple[Sequence[Spec], PyTreeDef],
    second: tuple[Sequence[Spec], PyTreeDef],
) -> list[Spec]:
    """The types in which two pytrees meet. Their structures and shapes must be the same."""
    if first[1] != second[1]:
        raise located(TypeError, f"{name}: {pytree.describe_difference(first[1], second[1], what)}. {advice}")
    joined = []
    for number, ((x, x_weak), (y, y_weak)) in enumerate(zip(first[0], second[0])):
        if x.shape != y.shape or (x.dtype == dtypes.KEY) != (y.dtype == dtypes.KEY):
            raise located(
                TypeError,
                f"{name}: {what}{pytree.leaf_paths(first[1])[number]} should be {x}, but is {y}. {advice}",
            )
        dtype, weak = dtypes.promote([(x.dtype, x_weak), (y.dtype, y_weak)])
        joined.append((x.with_dtype(dtype), weak))
    return joined


def _trace_loop(
    name: str, step: Function, init: Any, rows: Sequence[Spec] = ()
) -> tuple[Traced, list[Array]]:
    """Trace `step(carry, *rows) -> (carry, extra)`, with the carry promoted until its dtypes settle."""
    start, structure = flatten_arrays(init, name, "the carry")
    specs = list(map(spec_of, start))

    def body(*leaves: Array) -> Any:
        carry, extra = step(pytree.unflatten(structure, leaves[: len(start)]), *leaves[len(start) :])
        values, returned = flatten_arrays(carry, name, "the returned carry")
        advice = "A step must return a carry with the structure and shapes that it was given."
        specs[:] = _joined(
            name, "the carry", advice, (specs, structure), (list(map(spec_of, values)), returned)
        )
        return pytree.unflatten(
            structure, [_promoted(x, spec, name) for x, spec in zip(values, specs)]
        ), extra

    while True:
        tried = list(specs)
        traced = trace_function(
            f"the body of {name}",
            body,
            [*tried, *rows],
            lambda n: "the carry" if n < len(start) else "an element",
        )
        if specs == tried:
            return traced, [_promoted(x, spec, name) for x, spec in zip(start, specs)]


def _scan(
    name: str,
    f: Function,
    init: Any,
    xs: Any,
    length: int | None,
    reverse: bool,
    unroll: int | bool,
    progress: bool,
) -> Any:
    rows, structure = flatten_arrays(xs, name, "xs")
    steps = _length(name, rows, structure, length)
    if not isinstance(unroll, int | np.integer) or unroll < 0:
        raise located(ValueError, f"{name}: unroll must be a bool or a count, but got {unroll!r}.")
    bar = Progress.start(name, steps) if progress else None

    def step(carry: Any, *row: Array) -> Any:
        result = f(carry, pytree.unflatten(structure, row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise located(
                TypeError,
                f"{name}: the body must return a pair (carry, y). Return (carry, None) if there is no y.",
            )
        return result

    traced, start = _trace_loop(
        name, step, init, [(x.type.with_shape(x.shape[1:]), x.weak_type) for x in rows]
    )
    body, consts, carries = traced.program, traced.captured, len(start)
    if bar:
        body, start = bar.counting(body, len(consts)), [bar.zero(), *start]
    copies = (
        steps if unroll is True or (unroll == 0 and unroll is not False) else min(max(int(unroll), 1), steps)
    )
    results = _unrolled_scan(body, consts, start, rows, steps, bool(reverse), copies)
    if bar:
        bar.finish()
    return traced.results(results[len(start) - carries :])


def _length(name: str, rows: Sequence[Array], structure: PyTreeDef, length: int | None) -> int:
    sizes = {} if length is None else {operator.index(length): "length"}
    for number, x in enumerate(rows):
        if not x.shape or (sizes and x.shape[0] not in sizes):
            path = f"xs{pytree.leaf_paths(structure)[number]}"
            expected = "".join(f" of {size}, like {origin}" for size, origin in sizes.items())
            raise located(ValueError, f"{name}: {path} must have a first axis{expected}, but is {x.type}.")
        sizes.setdefault(x.shape[0], "the first of xs")
    if not sizes or min(sizes) < 0:
        raise located(
            ValueError, f"{name}: with no arrays in xs, length must be a count of steps, but got {length}."
        )
    return min(sizes)


def _unrolled_scan(
    body: Program,
    consts: list[Array],
    start: list[Array],
    rows: list[Array],
    length: int,
    reverse: bool,
    copies: int,
) -> list[Array]:
    fixed, carries = len(consts) + len(start), len(start)

    def run(program: Program, carry: Sequence[Array], xs: Sequence[Array], steps: int) -> list[Array]:
        return control.scan(
            *consts,
            *carry,
            *xs,
            body=program,
            consts=len(consts),
            carries=carries,
            length=steps,
            reverse=reverse,
        )

    if copies <= 1:
        return run(body, start, rows, length)

    def several(*args: Array) -> list[Array]:
        carry, ys = list(args[len(consts) : fixed]), {}
        for n in reversed(range(copies)) if reverse else range(copies):
            results = evaluate(body, [*args[: len(consts)], *carry, *(x[n] for x in args[fixed:])])
            carry, ys[n] = results[:carries], [y[None] for y in results[carries:]]
        return carry + [views.concatenate(*group, axis=0) for group in zip(*(ys[n] for n in range(copies)))]

    groups, left = divmod(length, copies)
    whole, rest = (
        (slice(left, None), slice(left)) if reverse else (slice(length - left), slice(length - left, None))
    )
    wide = stage(
        several, body.input_types[:fixed] + [type.stacked(copies) for type in body.input_types[fixed:]]
    )
    first = run(
        wide, start, [views.reshape(x[whole], shape=(groups, copies, *x.shape[1:])) for x in rows], groups
    )
    last = run(body, first[:carries], [x[rest] for x in rows], left)
    flat = [views.reshape(y, shape=(length - left, *y.shape[2:])) for y in first[carries:]]
    return last[:carries] + [
        views.concatenate(*(pair[::-1] if reverse else pair), axis=0) for pair in zip(flat, last[carries:])
    ]


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    progress: bool = False,
) -> Any:
    """Run `carry, y = f(carry, x)` for each x along the first axis of `xs`. Returns the last carry and the stacked ys.

    The carry keeps its structure and shapes; its dtypes are promoted as a Python loop would promote
    them. `unroll` writes out that many steps at a time (True: all), which a native loop seldom
    needs. `progress=True` shows a progress bar.
    """
    return _scan("scan", f, init, xs, length, reverse, unroll, progress)


def _predicate(name: str, value: Any, accepted: frozenset[np.dtype], what: str) -> Array:
    x = to_array(value, name) if is_array_like(value) else None
    if x is None or x.shape or x.dtype not in accepted:
        got = type(value).__name__ if x is None else x.type
        raise located(
            TypeError,
            f"{name}: {what}, but got {got}. For an array of conditions use where, vmap, .any() or .all().",
        )
    return x


def _while(name: str, cond_fun: Function, body_fun: Function, init: Any) -> Any:
    body, start = _trace_loop(name, lambda carry: (body_fun(carry), None), init)

    def going(*leaves: Array) -> Array:
        value = cond_fun(pytree.unflatten(body.structure.child(0), leaves))
        return _predicate(name, value, frozenset({dtypes.BOOL}), "the condition must be a bool scalar")

    test = trace_function(f"the condition of {name}", going, list(map(spec_of, start)), lambda n: "the carry")
    consts, (test_program, body_program) = share_captures([test, body])
    return body.results(
        control.while_loop(*consts, *start, test=test_program, body=body_program, consts=len(consts))
    )[0]


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Run `val = body_fun(val)` for as long as `cond_fun(val)` holds.

    Reverse mode works, with no bound on the number of steps: n steps take O(n log n) time.
    """
    return _while("while_loop", cond_fun, body_fun, init_val)


def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Function,
    init_val: Any,
    *,
    unroll: int | bool | None = None,
    progress: bool = False,
) -> Any:
    """Run `val = body_fun(i, val)` for i in range(lower, upper).

    Python bounds make a `scan`, and array bounds a `while_loop`, so that other bounds need no new
    compilation. Both can be differentiated. `progress=True` shows a progress bar.
    """
    name = "fori_loop"
    first, stop = (
        _predicate(name, x, dtypes.INTEGER, "the bounds must be integer scalars") for x in (lower, upper)
    )
    dtype, weak = dtypes.promote([(x.dtype, x.weak_type) for x in (first, stop)])
    if dtype not in dtypes.INTEGER:
        raise located(
            TypeError,
            f"{name}: no integer dtype holds both bounds, {first.type} and {stop.type}. Convert one with .astype.",
        )
    static = all(not isinstance(given, Array) or literal_of(given) for given in (lower, upper))
    count = max(int(stop) - int(first), 0) if static else 0
    first, stop = (_promoted(x, (x.type.with_dtype(dtype), weak), name) for x in (first, stop))

    def step(state: _Counted) -> _Counted:
        return _Counted(state.counter + 1, body_fun(state.counter, state.value))

    if static:
        return _scan(
            name,
            lambda state, _: (step(state), None),
            _Counted(first, init_val),
            None,
            count,
            False,
            unroll or 1,
            progress,
        )[0].value
    if unroll not in (None, False, 1) or unroll is True:
        raise located(ValueError, f"{name}: unroll needs bounds that are Python integers.")
    bar = Progress.start(name, (stop - first).astype(np.int64)) if progress else None

    def counted_step(state: _Counted) -> _Counted:
        if bar:
            bar.tick((state.counter - first).astype(np.int64))
        return step(state)

    result = _while(name, lambda state: state.counter < stop, counted_step, _Counted(first, init_val)).value
    if bar:
        bar.finish()
    return result


class _Counted(NamedTuple):
    counter: Array
    value: Any


def _branch(name: str, index: Array, functions: Sequence[Function], operands: Sequence[Any]) -> Any:
    if not all(map(callable, functions)):
        raise located(
            TypeError, f"{name}: each branch must be a function. To pick between values, use where."
        )
    leaves, structure = pytree.flatten(tuple(operands))
    arguments = pytree.unflatten(structure, [to_array(x, name) if is_array_like(x) else x for x in leaves])
    traces = [trace_function(f"a branch of {name}", lambda f=f: f(*arguments), []) for f in functions]
    results = [(list(zip(traced.program.output_types, traced.weak)), traced.structure) for traced in traces]
    specs = results[0][0]
    for result in results[1:]:
        specs = _joined(
            name,
            "the result",
            "All branches must return the same structure and shapes.",
            (specs, results[0][1]),
            result,
        )

    def promoting(program: Program, traced: Traced) -> Program:
        def run(*args: Array) -> list[Array]:
            return [
                _promoted(x.with_weak_type(weak), spec, name)
                for x, weak, spec in zip(evaluate(program, args), traced.weak, specs)
            ]

        return (
            program
            if program.output_types == [type for type, _ in specs]
            else stage(run, program.input_types)
        )

    captured, programs = share_captures(traces)
    outputs = control.cond(index, *captured, branches=tuple(map(promoting, programs, traces)))
    return pytree.unflatten(
        traces[0].structure, [x.with_weak_type(weak) for x, (_, weak) in zip(outputs, specs)]
    )


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any, **named: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, and otherwise `false_fun(*operands)`. Only one of them runs.

    Their results must agree in structure and shapes; dtypes are promoted. One operand may be passed as `operand=`.
    """
    truth = _predicate("cond", pred, dtypes.ORDERED, "the predicate must be a scalar")
    index = elementwise.convert(truth if truth.dtype == dtypes.BOOL else truth != 0, dtype=dtypes.INT64)
    return _branch("cond", index, [false_fun, true_fun], _operands("cond", operands, named))


def switch(index: Any, branches: Sequence[Function], *operands: Any, **named: Any) -> Any:
    """`branches[index](*operands)`, with the index clamped into range. See `cond`."""
    number, functions = (
        _predicate("switch", index, dtypes.BITWISE, "the index must be an integer scalar"),
        list(branches),
    )
    if not functions:
        raise located(ValueError, "switch: there must be at least one branch.")
    last = len(functions) - 1
    number = (
        elementwise.minimum(number, elementwise.like(last, number))
        if number.dtype == dtypes.UINT64
        else number
    )
    number = elementwise.convert(number, dtype=dtypes.INT64)
    number = elementwise.minimum(
        elementwise.maximum(number, elementwise.like(0, number)), elementwise.like(last, number)
    )
    return _branch("switch", number, functions, _operands("switch", operands, named))


def _operands(name: str, operands: Sequence[Any], named: dict[str, Any]) -> Sequence[Any]:
    if set(named) - {"operand"} or (named and operands):
        raise located(
            TypeError,
            f"{name}: pass the operands by position, or one alone as operand=, but got {list(named)}.",
        )
    return list(named.values()) if named else operands


def map_rows(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Stack `f(x)` for each x along the first axis of `xs`, as a loop, which takes less memory than `vmap`.

    With `batch_size`, each step handles that many elements with `vmap`.
    """
    if batch_size is None:
        return _scan("map", lambda carry, x: (carry, f(x)), (), xs, None, False, 1, False)[1]
    rows, structure = flatten_arrays(xs, "map", "xs")
    length, size = _length("map", rows, structure, None), operator.index(batch_size)
    if size < 0:
        raise located(ValueError, f"map: batch_size cannot be negative, but got {size}.")
    groups, left = divmod(length, size or length or 1)
    if groups == 0:
        return vmap(f)(xs)
    batches = [x[: length - left].reshape(groups, size or length, *x.shape[1:]) for x in rows]
    results, returned = pytree.flatten(map_rows(vmap(f), pytree.unflatten(structure, batches)))
    results = [y.reshape(length - left, *y.shape[2:]) for y in results]
    if left:
        rest = pytree.flatten(vmap(f)(pytree.unflatten(structure, [x[length - left :] for x in rows])))[0]
        results = [views.concatenate(*pair, axis=0) for pair in zip(results, rest)]
    return pytree.unflatten(returned, results)
