"""Functions that say what `vmap` does with them."""

from __future__ import annotations

import inspect
from typing import Any

from tracejit.api.arguments import Function, name_of
from tracejit.api.autodiff.custom import rule_setter
from tracejit.control_flow import map_rows
from tracejit.extend.primitives import Primitive
from tracejit.trace.boundary import public_methods, publish, takes_callbacks
from tracejit.trace.errors import located
from tracejit.trace.lists import merge_lists, partition_list
from tracejit.trace.pytrees import pytree

__all__ = ["custom_vmap", "sequential_vmap"]


@public_methods()
class custom_vmap(Primitive):
    """Decorate a function of arrays to give it a batching rule. Unlike JAX's, it also has a reverse mode."""

    def __init__(self, fun: Function) -> None:
        super().__init__(fun)

    def def_vmap(self, vmap_rule: Function) -> Function:
        """Set the rule: `vmap_rule(axis_size, in_batched, *args)` returns (result, which of it is mapped).

        `in_batched` has a bool for each array of `args`, and a mapped array has the batch as its first axis.
        """
        return self.def_batch(vmap_rule)

    def __getattr__(self, name: str) -> Any:
        return rule_setter(self, vars(self).get("definition"), name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        name = name_of(self.definition)
        if "batch" not in self.rules:
            raise located(
                AttributeError, f"{name} is a custom_vmap with no rule. Give it one with .def_vmap."
            )
        if kwargs:
            bound = inspect.signature(self.definition).bind(*args, **kwargs)
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise located(
                TypeError, f"{name}: a batching rule cannot take the keyword arguments {list(kwargs)}."
            )
        return super().__call__(*args)


@takes_callbacks("f")
def sequential_vmap(f: Function) -> custom_vmap:
    """Decorate a function so that `vmap` runs it for one element of the batch at a time, in a loop."""
    looped = custom_vmap(f)

    @looped.def_vmap
    def rule(axis_size: int, in_batched: Any, *args: Any) -> Any:
        (leaves, structure), flags = pytree.flatten(args), pytree.flatten(in_batched)[0]
        rows, shared = partition_list(leaves, flags)
        return map_rows(
            lambda row: looped(*pytree.unflatten(structure, merge_lists(flags, row, shared))), rows
        ), True

    return looped


publish(globals())
