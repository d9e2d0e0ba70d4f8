"""The dtypes that JAX gives to counts, histograms and positions."""

from __future__ import annotations

import math
from typing import Any

from tracejit.compat.result_types import Call, argument, dtype_of, each_array, float_for, rule_table
from tracejit.numpy.arguments import static_shape
from tracejit.numpy.elementwise.arithmetic import maximum
from tracejit.numpy.operands import Kind, cast, common_kind
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import to_input


def _replaced(args: list[Any], kwargs: dict[str, Any], place: int, name: str, value: Any) -> tuple[Any, Any]:
    if place < len(args):
        return [*args[:place], value, *args[place + 1 :]], kwargs
    return args, kwargs | {name: value}


def _joint_kind(*operands: Any) -> Kind | None:
    """None unless there are some, and all are arrays or numbers."""
    given = [x for x in operands if x is not None]
    return common_kind("promote", given) if given and all(dtype_of(x) is not None for x in given) else None


def _bincount(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """A negative value counts as 0, and integer weights keep their dtype."""
    values, weights = argument(args, kwargs, 0, "x"), dtype_of(argument(args, kwargs, 1, "weights"))
    if dtype_of(values) in dtypes.SIGNED:
        args, kwargs = _replaced(args, kwargs, 0, "x", maximum(values, 0))
    result = call(args, kwargs)
    return cast(result, weights) if weights in dtypes.INTEGER else result


def _histogram_rule(samples: tuple[str, ...], split: Any, join: Any) -> Any:
    """Samples and weights meet in one float dtype, which the edges and the totals have.

    `split` takes a result apart into its totals and the `bins=` that gives its edges, and `join` undoes that.
    """

    def rule(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
        count = len(samples)
        weights = argument(args, kwargs, count + 2, "weights")
        kind = _joint_kind(*[argument(args, kwargs, n, name) for n, name in enumerate(samples)], weights)
        if kind is None or kind[0] in dtypes.COMPLEX:
            return call(args, kwargs)
        dtype = float_for(kind[0])
        if dtype_of(weights) in dtypes.HALF and dtype not in dtypes.HALF:
            args, kwargs = _replaced(
                args, kwargs, count + 2, "weights", cast(to_input(weights, "promote"), dtype)
            )
        totals, edges = split(call(args, kwargs))
        edges = each_array(lambda x: cast(x, dtype) if x.weakness or dtype in dtypes.HALF else x, edges)
        if dtype in dtypes.HALF and totals is not None:  # count again, between the edges as they were rounded
            totals = split(call(*_replaced(args, kwargs, count, "bins", edges)))[0]
        is_count = (
            weights is None and samples != ("a",) and totals is not None and totals.dtype in dtypes.INTEGER
        )
        return join(totals if totals is None or is_count else cast(totals, dtype), edges)

    return rule


def _like_indices(result: Array, kind: Kind | None, largest: int) -> Array:
    """Positions in the dtype of those that they came from, if that holds them."""
    if kind is None or kind[0] not in dtypes.INTEGER or largest > dtypes.extremes(kind[0])[1]:
        return result
    return cast(result, *kind)


def _unravel_index(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result, kind = call(args, kwargs), _joint_kind(argument(args, kwargs, 0, "indices"))
    sizes = static_shape("unravel_index", argument(args, kwargs, 1, "shape"))
    return tuple(_like_indices(x, kind, max(sizes) - 1) for x in result)


def _ravel_multi_index(call: Call, args: list[Any], kwargs: dict[str, Any]) -> Any:
    result = call(args, kwargs)
    kind = _joint_kind(*argument(args, kwargs, 0, "multi_index")) if kwargs.get("dtype") is None else None
    size = math.prod(static_shape("ravel_multi_index", argument(args, kwargs, 1, "dims")))
    return _like_indices(result, kind and (kind[0], False), size - 1)


RULES = rule_table(
    (_bincount, "bincount"),
    (_histogram_rule(("a",), tuple, lambda *parts: parts), "histogram"),
    (_histogram_rule(("a",), lambda edges: (None, edges), lambda _, edges: edges), "histogram_bin_edges"),
    (_histogram_rule(("sample",), tuple, lambda *parts: parts), "histogramdd"),
    (_histogram_rule(("x", "y"), lambda x: (x[0], x[1:]), lambda totals, x: (totals, *x)), "histogram2d"),
    (_ravel_multi_index, "ravel_multi_index"),
    (_unravel_index, "unravel_index"),
)
