"""`jax.example_libraries.optimizers`: the rules of `optim.classic`, applied to each leaf of a pytree."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit import tree_util
from tracejit.compat.narrowing import narrowed_operand
from tracejit.optim import classic
from tracejit.optim.classic import (
    Schedule,
    clip_grads,
    constant,
    exponential_decay,
    inverse_time_decay,
    l2_norm,
    make_schedule,
    piecewise_constant,
    polynomial_decay,
)
from tracejit.trace.arrays.conversion import to_input
from tracejit.trace.errors import located

__all__ = [
    "InitFn", "JoinPoint", "Optimizer", "OptimizerState", "Params", "ParamsFn", "Schedule", "State", "Step",
    "UpdateFn", "Updates", "adagrad", "adam", "adamax", "clip_grads", "constant", "exponential_decay",
    "inverse_time_decay", "l2_norm", "make_schedule", "momentum", "nesterov", "optimizer",
    "pack_optimizer_state", "piecewise_constant", "polynomial_decay", "rmsprop", "rmsprop_momentum", "sgd",
    "sm3", "unpack_optimizer_state",
]  # fmt: skip


class OptimizerState(NamedTuple):
    """The leaves of each parameter's state, the structure of the parameters, and that of each state."""

    packed_state: Any
    tree_def: Any
    subtree_defs: Any


tree_util.register_pytree_node(
    OptimizerState,
    lambda state: ((state.packed_state,), (state.tree_def, state.subtree_defs)),
    lambda structures, children: OptimizerState(*children, *structures),
)

Params = State = Updates = Any
Step = int
InitFn = Callable[[Any], OptimizerState]
UpdateFn = Callable[[int, Any, OptimizerState], OptimizerState]
ParamsFn = Callable[[OptimizerState], Any]


class Optimizer(NamedTuple):
    init_fn: InitFn
    update_fn: UpdateFn
    params_fn: ParamsFn


def _packed(structure: Any, states: list[Any]) -> OptimizerState:
    flat = list(map(tree_util.tree_flatten, states))
    return OptimizerState(tuple(leaves for leaves, _ in flat), structure, tuple(own for _, own in flat))


def _states(state: OptimizerState) -> list[Any]:
    return list(map(tree_util.tree_unflatten, state.subtree_defs, state.packed_state))


def optimizer(opt_maker: Callable[..., Any]) -> Callable[..., Optimizer]:
    """Decorate a function that gives (init, update, get_params) for one array, to work on pytrees."""

    @functools.wraps(opt_maker)
    def make(*args: Any, **kwargs: Any) -> Optimizer:
        init, update, value = opt_maker(*args, **kwargs)

        def init_all(params: Any) -> OptimizerState:
            leaves, structure = tree_util.tree_flatten(params)
            return _packed(structure, list(map(init, leaves)))

        def update_all(i: Any, grad_tree: Any, opt_state: OptimizerState) -> OptimizerState:
            gradients, structure = tree_util.tree_flatten(grad_tree)
            if structure != opt_state.tree_def:
                problem = f"the gradients are a {structure}, but the parameters a {opt_state.tree_def}"
                raise located(TypeError, f"{opt_maker.__name__}: {problem}.")
            pairs = zip(map(narrowed_operand, gradients), _states(opt_state))
            updated = _packed(structure, [update(i, g, state) for g, state in pairs])
            for new, old in zip(updated.subtree_defs, opt_state.subtree_defs):
                if new != old:
                    problem = f"its update turned a state that is a {old} into a {new}"
                    raise located(TypeError, f"{opt_maker.__name__}: {problem}.")
            return updated

        def values(opt_state: OptimizerState) -> Any:
            return tree_util.tree_unflatten(opt_state.tree_def, list(map(value, _states(opt_state))))

        return Optimizer(init_all, update_all, values)

    return make


def _adapted(make_rule: Callable[..., classic.Rule]) -> Callable[..., Optimizer]:
    @functools.wraps(make_rule)
    def make(*args: Any, **kwargs: Any) -> classic.Rule:
        rule = make_rule(*args, **kwargs)
        return rule._replace(init=lambda x: rule.init(to_input(x, make_rule.__name__)))

    adapted = optimizer(make)
    adapted.__module__ = __name__  # where pickle finds it
    return adapted


adagrad = _adapted(classic.adagrad)
adam = _adapted(classic.adam)
adamax = _adapted(classic.adamax)
momentum = _adapted(classic.momentum)
nesterov = _adapted(classic.nesterov)
rmsprop = _adapted(classic.rmsprop)
rmsprop_momentum = _adapted(classic.rmsprop_momentum)
sgd = _adapted(classic.sgd)
sm3 = _adapted(classic.sm3)


class JoinPoint:
    """One parameter's state, as a leaf."""

    def __init__(self, subtree: Any) -> None:
        self.subtree = subtree

    def __iter__(self) -> Any:
        yield self.subtree


def unpack_optimizer_state(opt_state: OptimizerState) -> Any:
    """The parameters' pytree with a `JoinPoint` at each leaf, which can be pickled."""
    return tree_util.tree_unflatten(opt_state.tree_def, list(map(JoinPoint, _states(opt_state))))


def pack_optimizer_state(marked_pytree: Any) -> OptimizerState:
    """The inverse of `unpack_optimizer_state`."""
    points, structure = tree_util.tree_flatten(marked_pytree)
    if not all(isinstance(point, JoinPoint) for point in points):
        raise located(TypeError, "pack_optimizer_state: expected what unpack_optimizer_state returns.")
    return _packed(structure, [point.subtree for point in points])
