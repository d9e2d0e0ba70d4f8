"""`scan`, `while_loop`, `fori_loop` and `map`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracejit.api import float0
from tracejit.api.arguments import Function, as_count, flatten_with_float0, leaves_as_arrays, require_function
from tracejit.api.captures import share_captures
from tracejit.api.refs import ref_positions, with_parameters, with_refs, with_values
from tracejit.api.tracing import Spec, Traced, note_length, spec_of, trace_function
from tracejit.api.variables import load
from tracejit.api.vmap import vmap
from tracejit.control_flow.progress import UPDATES, with_progress
from tracejit.control_flow.promotion import carry_fixed_point, common_specs, control_scalar, converted_to
from tracejit.control_flow.traced_loop import TracedLoop
from tracejit.primitives import elementwise, views
from tracejit.primitives.views import reshaped
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.boundary import follows_jax, takes_callbacks
from tracejit.trace.errors import limits, located
from tracejit.trace.errors.source_lines import user_source
from tracejit.trace.ir.program import Literal, Program, Var, new_equation
from tracejit.trace.lists import split_list
from tracejit.trace.observation import unobserved
from tracejit.trace.pytrees import pytree
from tracejit.trace.pytrees.pytree import PyTreeDef
from tracejit.trace.rewriter import stage
from tracejit.trace.sizes import as_size
from tracejit.trace.tracing.state import Variable
from tracejit.trace.tracing.tracer import current_trace, full, is_tracer


def _carried(traced: Traced) -> list[Variable]:
    """The variables that a body sets, apart from the rows of refs that are scanned over."""
    return [variable for variable in traced.writes if variable not in traced.parameters]


def _carrying_writes(traced: Traced) -> Traced:
    """Rewrite a body so that the variables it sets are its first carries, and those it only reads are consts.

    The rows of refs that it sets are its last ys.
    """
    if not traced.reads:
        return traced
    variables = _carried(traced)
    traced = traced.writing(variables + [x for x in traced.writes if x in traced.parameters])
    body = traced.program
    captures, reads, arguments = split_list(body.inputs, len(traced.captured), len(traced.reads))
    results, written, rows = split_list(body.outputs, len(traced.weak), len(variables))
    constant = dict(zip(traced.reads, reads))
    carried = list(map(constant.pop, variables))
    inputs = [*captures, *constant.values(), *carried, *arguments]
    body = Program(inputs, body.equations, written + results + rows)
    return dataclasses.replace(
        traced, program=body, captured=[*traced.captured, *map(load, constant)], reads=[]
    )


def _results(traced: Traced, outputs: Sequence[Array], xs: Sequence[Any] = ()) -> Any:
    """(carry, ys) from the outputs of a loop whose body `_trace_loop` gave."""
    written, results, rows = split_list(list(outputs), len(_carried(traced)), len(traced.weak))
    return traced.results(results + written + rows, xs)


def _trace_loop(
    name: str, step: Function, init: Any, rows: Sequence[Spec] = (), describe_row: Callable[[int], str] = str
) -> tuple[Traced, list[Array]]:
    """Trace `step(carry, *rows) -> (carry, y)`, with the carry promoted until its dtypes settle."""
    start, structure, at_start = flatten_with_float0(init, name, "the carry")
    zeros = set(at_start)
    advice = "A step must return a carry with the structure and shapes that it was given."

    def body(specs: list[Spec], *leaves: Array) -> Any:
        carry = pytree.unflatten(structure, float0.restored(leaves[: len(start)], zeros))
        carry, y = step(carry, *leaves[len(start) :])
        values, returned, at_end = flatten_with_float0(carry, name, "the returned carry")
        zeros.intersection_update(at_end)
        specs[:] = common_specs(
            name, "the carry", advice, (specs, structure), (list(map(spec_of, values)), returned)
        )
        carry = pytree.unflatten(structure, float0.restored(map(converted_to, values, specs), zeros))
        ys, y_structure, y_zeros = flatten_with_float0(y, name, "y")
        return carry, pytree.unflatten(y_structure, float0.restored(ys, y_zeros))

    def describe(n: int) -> str:
        return (
            "the carry" + pytree.leaf_paths(structure)[n] if n < len(start) else describe_row(n - len(start))
        )

    def trace(specs: list[Spec]) -> Traced:
        function, inputs, count = functools.partial(body, specs), [*specs, *rows], len(zeros)
        traced = trace_function(
            f"the body of {name}", function, inputs, describe, writable=True, repeated=True
        )
        if len(zeros) < count:  # the step read as float0 a carry in which it then stores values
            specs[:] = inputs[: len(specs)]
            return trace(specs)
        return traced

    traced, specs = carry_fixed_point(list(map(spec_of, start)), trace)
    values = list(map(load, _carried(traced)))
    return _carrying_writes(traced), values + [converted_to(x, spec) for x, spec in zip(start, specs)]


def _length(name: str, rows: Sequence[Array], structure: PyTreeDef, length: int | None) -> int:
    if length is None and not rows:
        advice = "so length must be given" if name == "scan" else "so there is nothing to loop over"
        raise located(ValueError, f"{name}: xs holds no array, {advice}.")
    steps = None if length is None else as_count(length, name, "length")
    for number, x in enumerate(rows):
        if not x.shape or steps not in (None, x.shape[0]):
            paths = pytree.leaf_paths(structure)
            model = f"xs{paths[0]}" if length is None else "length"
            like = "" if steps is None else f" of {steps}, like {model}"
            raise located(
                ValueError, f"{name}: xs{paths[number]} must have a first axis{like}, but is {x.type}."
            )
        steps = x.shape[0]
    return steps or 0


def _run_scan(
    name: str,
    loop: TracedLoop,
    rows: Sequence[Array],
    steps: int,
    reverse: bool,
    unroll: int | bool,
    progress: bool,
) -> list[Array]:
    wanted = (steps if unroll else 1) if isinstance(unroll, bool) else as_count(unroll, name, "unroll")
    copies = min(wanted or steps, steps)
    if copies * max(loop.body.length, 1) > limits.MAX_LENGTH:
        raise limits.too_long(name)
    note_length(max(copies - 1, 0) * loop.body.length)
    if not progress:
        return loop.scan(rows, steps, bool(reverse), copies)
    stride = max(-(-steps // UPDATES), copies, 1)

    def run(groups: Sequence[Array], count: int, reverse: bool) -> list[Array]:
        total, each = (full(size, (), dtypes.INT64) for size in (steps, stride))
        outer = loop.nested(stride, reverse, copies)
        return with_progress(name, outer, total, each, lambda counted: counted.scan(groups, count, reverse))

    return loop.in_groups(rows, steps, bool(reverse), stride, run)


def _flatten_xs(name: str, xs: Any) -> tuple[list[Any], list[Array], PyTreeDef]:
    """The leaves, which may be refs, their values, and the structure."""
    leaves, structure = pytree.flatten(xs)
    return leaves, leaves_as_arrays(with_values(leaves), structure, name, "xs"), structure


def _trace_scan(
    name: str, f: Function, init: Any, leaves: Sequence[Any], rows: Sequence[Array], structure: PyTreeDef
) -> Any:
    def step(carry: Any, *row: Array) -> Any:
        result = f(carry, pytree.unflatten(structure, with_parameters(row, leaves)))
        if not isinstance(result, tuple | list) or len(result) != 2:
            advice = "Return (carry, None) if there is no y."
            raise located(TypeError, f"{name}: the body must return a pair (carry, y). {advice}")
        return result

    specs = [(x.type.with_shape(x.shape[1:]), x.weakness) for x in rows]
    return _trace_loop(
        name, step, init, specs, lambda n: "an element of xs" + pytree.leaf_paths(structure)[n]
    )


@unobserved
@takes_callbacks("f")
def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    _split_transpose: bool = False,
    *,
    progress: bool = False,
) -> Any:
    """Run `carry, y = f(carry, x)` for each x along the first axis of `xs`. Returns (carry, stacked ys).

    The carry keeps its structure and shapes; its dtypes are promoted as a Python loop would promote
    them. `unroll` copies the body that many times (True or 0: all), which a native loop seldom
    needs. `progress=True` shows a progress bar. `_split_transpose` is a scheduling hint of JAX's, and
    changes nothing.
    """
    require_function(f, "scan")
    leaves, rows, structure = _flatten_xs("scan", xs)
    steps = _length("scan", rows, structure, length)
    traced, start = _trace_scan("scan", f, init, leaves, rows, structure)
    loop = TracedLoop(traced.program, traced.captured, start)
    return _results(traced, _run_scan("scan", loop, rows, steps, reverse, unroll, progress), leaves)


@unobserved
@takes_callbacks("cond_fun", "body_fun")
def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Run `val = body_fun(val)` for as long as `cond_fun(val)` holds.

    Reverse mode works, with no bound on the number of steps: n steps take O(n log n) time.
    """
    name = "while_loop"
    require_function(cond_fun, name)
    require_function(body_fun, name)
    body, start = _trace_loop(name, lambda carry: (body_fun(carry), None), init_val)
    structure = body.structure.child(0)

    def condition(*leaves: Array) -> Array:
        trace, (written, carry) = current_trace.get(), split_list(leaves, len(body.writes))
        assert trace is not None
        trace.state.values.update(zip(body.writes, written))
        value = cond_fun(pytree.unflatten(structure, float0.restored(carry, body.float0_results)))
        return control_scalar(name, value, frozenset({dtypes.BOOL}), "the condition must be a bool scalar")

    def describe(n: int) -> str:
        n -= len(body.writes)
        return f"a {body.writes[n].noun}" if n < 0 else "the carry" + pytree.leaf_paths(structure)[n]

    test = trace_function(f"the condition of {name}", condition, list(map(spec_of, start)), describe)
    consts, (test_program, body_program) = share_captures([test, body])
    return _results(body, TracedLoop(body_program, consts, start).repeat_while(test_program))[0]


def _bounds(name: str, lower: Any, upper: Any) -> list[Array]:
    what = "the bounds must be integer scalars"
    accepted = dtypes.NUMBER if follows_jax() else dtypes.INTEGER
    bounds = [control_scalar(name, x, accepted, what) for x in (lower, upper)]
    dtype, weak = dtypes.promote([(x.dtype, x.weakness) for x in bounds])
    if dtype not in dtypes.INTEGER and all(x.dtype in dtypes.INTEGER for x in bounds):
        problem = f"no integer dtype holds both bounds, {bounds[0].type} and {bounds[1].type}"
        raise located(TypeError, f"{name}: {problem}. Convert one with .astype.")
    return [converted_to(x, (x.type.with_dtype(dtype), weak)) for x in bounds]


def _counted(traced: Traced, start: list[Array], first: Array) -> TracedLoop:
    """The loop of a body whose last input is a counter, which becomes its last carry."""
    body, counter = traced.program, traced.program.inputs[-1]
    advance = new_equation(elementwise.add, [counter, Literal(1, counter.type)], user_source())
    counting = Program(body.inputs, [*body.equations, advance], body.outputs + advance.outputs)
    return TracedLoop(counting, traced.captured, [*start, first])


def _run_until(name: str, loop: TracedLoop, stop: Array, progress: bool) -> list[Array]:
    """Run a loop until its last carry reaches `stop`, which becomes its first const."""
    body = Program([Var(stop.type), *loop.body.inputs], loop.body.equations, loop.body.outputs)
    first, carries = loop.start[-1], len(loop.start)

    def run(loop: TracedLoop) -> list[Array]:
        counter = len(loop.consts) + carries - 1
        return loop.repeat_while(stage(lambda *args: [args[counter] < args[0]], loop.body.input_types))

    loop = TracedLoop(body, [stop, *loop.consts], loop.start)
    if not progress:
        return run(loop)
    total = stop.astype(np.int64) - first.astype(np.int64)
    stride = -(-total // UPDATES)

    def until_next_report(end: Array, stride: Array, *args: Array) -> list[Array]:
        consts, carry = split_list(list(args), len(loop.consts) - 1)
        counter = carry[-1].astype(np.int64)
        pause = (counter + elementwise.minimum(stride, end.astype(np.int64) - counter)).astype(end.dtype)
        return run(TracedLoop(body, [pause, *consts], carry))

    outer = stage(until_next_report, [stop.type, stride.type, *body.input_types[1:]])
    return with_progress(
        name, TracedLoop(outer, [stop, stride, *loop.consts[1:]], loop.start), total, stride, run
    )


@unobserved
@takes_callbacks("body_fun")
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
    name, unroll = "fori_loop", False if unroll is None else unroll
    require_function(body_fun, name)
    first, stop = _bounds(name, lower, upper)
    if first.dtype in dtypes.FLOATING and not is_tracer(lower) and not is_tracer(upper):
        lower, upper = int(lower), int(upper)  # JAX truncates the floats whose values it has
        first, stop = _bounds(name, lower, upper)
    static = not isinstance(lower, Array) and not isinstance(upper, Array)
    if not static and unroll is not False and (unroll is True or unroll != 1):
        raise located(ValueError, f"{name}: unroll needs bounds that are Python integers.")
    traced, start = _trace_loop(
        name, lambda value, i: (body_fun(i, value), None), init_val, [spec_of(first)], lambda n: "the counter"
    )
    loop = _counted(traced, start, first)
    if static:
        results = _run_scan(
            name,
            loop,
            [],
            max(as_size(upper) - as_size(lower), 0),
            reverse=False,
            unroll=unroll,
            progress=progress,
        )
    else:
        results = _run_until(name, loop, stop, progress)
    return _results(traced, split_list(results, len(start))[0])[0]


@takes_callbacks("f")
def map_rows(f: Callable[[Any], Any], xs: Any, *, batch_size: int | None = None) -> Any:
    """Stack `f(x)` for each x along the first axis of `xs`, as a loop, which takes less memory than `vmap`.

    With `batch_size`, each step handles that many elements (0: all) with `vmap`.
    """
    require_function(f, "map")
    leaves, rows, structure = _flatten_xs("map", xs)
    length = _length("map", rows, structure, None)
    if batch_size is None:
        traced, start = _trace_scan("map", lambda carry, x: (carry, f(x)), (), leaves, rows, structure)
        loop = TracedLoop(traced.program, traced.captured, start)
        return _results(traced, loop.scan(rows, length, reverse=False), leaves)[1]
    size = as_count(batch_size, "map", "batch_size")
    structure = float0.restoring(structure, float0.positions(leaves))
    if not 0 < size < length:
        return vmap(f)(pytree.unflatten(structure, with_refs(rows, leaves)))
    if ref_positions(leaves):
        raise located(
            TypeError, "map: xs holds a ref, which cannot be cut into batches. Leave out batch_size."
        )
    whole = length - length % size
    batches = [x[:whole].reshape(length // size, size, *x.shape[1:]) for x in rows]
    stacked = map_rows(vmap(f), pytree.unflatten(structure, batches))
    results, returned, y_zeros = flatten_with_float0(stacked, "map", "the result")
    results = [y.reshape(whole, *y.shape[2:]) for y in results]
    if whole < length:
        last = vmap(f)(pytree.unflatten(structure, [x[whole:] for x in rows]))
        rest = flatten_with_float0(last, "map", "the result")[0]
        results = [views.concatenate(*pair, axis=0) for pair in zip(results, rest)]
    return pytree.unflatten(returned, float0.restored(results, y_zeros))


def each_element(function: Callable[..., Array], *arrays: Array) -> Array:
    """Map a function of scalars over arrays of one shape. Each element leaves its loops once it is done.

    A scan with no carry runs in SIMD lanes, or on GPU threads.
    """
    shape = arrays[0].shape
    if not shape:
        return function(*arrays)
    rows = [reshaped(x, (x.size,)) for x in arrays]
    return reshaped(scan(lambda carry, row: (carry, function(*row)), (), rows)[1], shape)
