"""Every way in which the package calls the user's code. Each takes a probe, which that code must call."""

import pathlib

import numpy as np

import tracejit
import tracejit.numpy as tnp
from tracejit import grad, jit, lax, optim, tree, vmap
from tracejit.scipy.sparse.linalg import cg


def ones():
    return tnp.ones(2, "float32")


def custom(kind, *rules, function=tnp.sin):
    made = kind(function)
    (made.defjvp if kind is tracejit.custom_jvp else made.defvjp)(*rules)
    return grad(lambda x: made(x).sum())(ones())


def rebuilt_node(f):
    class Node:
        def __init__(self, x):
            self.x = x

    tracejit.tree_util.register_pytree_node(Node, lambda node: ([node.x], None), lambda _, x: Node(f(x[0])))
    return tracejit.eval_shape(lambda node: 0, Node(ones()))


def scheduled(f):
    optimizer = optim.chain(optim.sgd(lambda count: f(0.1)))
    return optimizer.update(ones(), optimizer.init(ones()))


def inside_the_package(function):
    scope = {"function": function}
    exec(
        compile(
            "call = lambda a, b: function(a, b)",
            str(pathlib.Path(tracejit.__file__).with_name("mine.py")),
            "exec",
        ),
        scope,
    )
    return scope["call"]


def solve(matvec, b):
    return b


WAYS = {
    "jit": lambda f: jit(f)(ones()),
    "eval_shape": lambda f: tracejit.eval_shape(f, ones()),
    "make_ir": lambda f: tracejit.make_ir(f)(ones()),
    "grad": lambda f: grad(f)(1.0),
    "value_and_grad": lambda f: tracejit.value_and_grad(fun=f)(1.0),
    "jvp": lambda f: tracejit.jvp(f, [1.0], [1.0]),
    "vjp": lambda f: tracejit.vjp(f, 1.0),
    "linearize": lambda f: tracejit.linearize(f, 1.0),
    "linear_transpose": lambda f: tracejit.linear_transpose(f, 1.0),
    "jacfwd": lambda f: tracejit.jacfwd(f)(1.0),
    "jacrev": lambda f: tracejit.jacrev(f)(1.0),
    "jacobian": lambda f: tracejit.jacobian(f)(1.0),
    "hessian": lambda f: tracejit.hessian(f)(1.0),
    "check_grads": lambda f: tracejit.check_grads(f, [ones()], 1),
    "vmap": lambda f: vmap(f)(ones()),
    "checkpoint": lambda f: tracejit.checkpoint(prevent_cse=False)(f)(1.0),
    "named_call": lambda f: tracejit.named_call(f)(1.0),
    "custom function": lambda f: custom(tracejit.custom_jvp, lambda x, t: (x[0], t[0]), function=f),
    "custom_jvp": lambda f: custom(tracejit.custom_jvp, lambda x, t: (f(x[0]), t[0])),
    "custom_vjp": lambda f: custom(tracejit.custom_vjp, lambda x: (x, None), lambda _, t: (f(t),)),
    "pure_callback": lambda f: tracejit.pure_callback(f, ones(), ones()),
    "cond": lambda f: lax.cond(True, lambda x: x, f, 1.0),
    "switch": lambda f: lax.switch(0, {"only": f}.values(), 1.0),
    "scan": lambda f: lax.scan(lambda carry, x: (carry, f(x)), 0, ones()),
    "map": lambda f: lax.map(f, ones()),
    "fori_loop": lambda f: lax.fori_loop(0, 2, lambda i, x: f(x), 1.0),
    "while_loop": lambda f: lax.while_loop(lambda x: f(x) < 0, lambda x: x, 1.0),
    "associative_scan": lambda f: lax.associative_scan(lambda a, b: f(a), ones()),
    "reduce_window": lambda f: lax.reduce_window(ones(), 0.0, lambda a, b: f(a), (2,), (1,), "VALID"),
    "reduce": lambda f: lax.reduce(ones(), 0.0, lambda a, b: f(a), (0,)),
    "scatter_apply": lambda f: lax.scatter_apply(ones(), [0], f, lax.ScatterDimensionNumbers((), (0,), (0,))),
    "platform_dependent": lambda f: lax.platform_dependent(1.0, default=f),
    "composite": lambda f: lax.composite(f, "probe")(1.0),
    "frompyfunc": lambda f: tnp.frompyfunc(lambda a, b: f(a), 2, 1).reduce(ones()),
    "einsum": lambda f: tnp.einsum("i,i", ones(), ones(), _dot_general=lambda x, *_, **__: f(x)),
    "custom_root": lambda f: lax.custom_root(f, 1.0, solve, solve),
    "custom_linear_solve": lambda f: lax.custom_linear_solve(f, ones(), solve),
    "cg": lambda f: cg(f, ones(), maxiter=1),
    "vectorize": lambda f: tnp.vectorize(f)(ones()),
    "piecewise": lambda f: tnp.piecewise(ones(), [ones() > 0], [f, 0]),
    "apply_along_axis": lambda f: tnp.apply_along_axis(f, 0, ones()),
    "fromfunction": lambda f: tnp.fromfunction(f, (2,)),
    "at.apply": lambda f: ones().at[0].apply(f),
    "tree.map": lambda f: tree.map(f, [ones()]),
    "unflatten": rebuilt_node,
    "schedule": scheduled,
    "step": lambda f: tracejit.run_steps(lambda x, batch: (f(x), None), ones(), [1.0], progress=False),
    "batches": lambda f: tracejit.run_steps(lambda *both: both, 0.0, map(f, [np.float32(1)]), progress=False),
}
