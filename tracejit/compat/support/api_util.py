"""`jax.api_util`: turning a function of pytrees into a function of their leaves."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tracejit.api.arguments import Function, argument_numbers, name_of, positional_names
from tracejit.compat.interpreters.linear_util import WrappedFun, transformation_with_aux2
from tracejit.compat.trees.treedef import PyTreeDef
from tracejit.trace.errors import located
from tracejit.trace.pytrees import pytree

__all__ = ["argnums_partial", "debug_info", "flatten_axes", "flatten_fun", "flatten_fun_nokwargs", "safe_map"]


class DebugInfo(NamedTuple):
    traced_for: str
    func_src_info: str
    arg_names: tuple[str, ...]
    result_paths: None = None

    @property
    def func_name(self) -> str:
        return self.func_src_info


def debug_info(traced_for: str, fun: Function, args: Sequence[Any], kwargs: Any, **options: Any) -> DebugInfo:
    """The names of a transform, a function and its arguments."""
    return DebugInfo(traced_for, name_of(fun), (*positional_names(fun)[: len(args)], *sorted(kwargs)))


def _flat_result(result: Any, store: Any) -> list[Any]:
    leaves, structure = pytree.flatten(result)
    store.store(PyTreeDef(structure))
    return leaves


@transformation_with_aux2
def flatten_fun(inner: Function, store: Any, in_tree: PyTreeDef, /, *leaves: Any) -> list[Any]:
    args, kwargs = in_tree.unflatten(leaves)
    return _flat_result(inner(*args, **kwargs), store)


@transformation_with_aux2
def flatten_fun_nokwargs(inner: Function, store: Any, in_tree: PyTreeDef, /, *leaves: Any) -> list[Any]:
    return _flat_result(inner(*in_tree.unflatten(leaves)), store)


def argnums_partial(
    f: WrappedFun,
    dyn_argnums: int | Sequence[int],
    args: Sequence[Any],
    require_static_args_hashable: bool = True,
) -> tuple[WrappedFun, tuple[Any, ...]]:
    """A function of the chosen arguments alone, and those arguments."""
    numbers = argument_numbers(dyn_argnums, "argnums_partial", "dyn_argnums")

    def wrapper(inner: Function, /, *chosen: Any, **kwargs: Any) -> Any:
        merged = list(args)
        for number, value in zip(numbers, chosen, strict=True):
            merged[number] = value
        return inner(*merged, **kwargs)

    return f.wrap(wrapper), tuple(args[number] for number in numbers)


def flatten_axes(name: str, treedef: PyTreeDef, axis_tree: Any, **options: Any) -> list[Any]:
    """An axis for each leaf, from a prefix of the tree in which None is an axis."""
    try:
        return pytree.broadcast_prefix(axis_tree, treedef.structure)
    except ValueError:
        raise located(ValueError, f"{name}: {axis_tree!r} is not a prefix of {treedef}.") from None


def safe_map(f: Function, *iterables: Iterable[Any]) -> list[Any]:
    """`map` as a list, for iterables that must have one length."""
    return [f(*row) for row in list(zip(*iterables, strict=True))]
