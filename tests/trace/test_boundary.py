"""The user's calls are checked however they are reached, and the libraries' own calls never are."""

import ast
import functools
import inspect
import operator
import pathlib
import pickle
import re
import threading

import cloudpickle
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from scripts import api_reference
from tests.probes import raises
from tests.trace.callbacks import WAYS, inside_the_package
from tracejit import eval_shape, grad, jit, lax, nn, optim, random, strict_mode, tree, vmap
from tracejit.compat import staging
from tracejit.flatten_util import ravel_pytree
from tracejit.numpy.methods import ArrayMethods
from tracejit.scipy import special
from tracejit.trace import boundary

M, V = tnp.ones((3, 3)), tnp.ones(3)
PACKAGE = pathlib.Path(tracejit.__file__).parent


@pytest.mark.parametrize("add", [tnp.add, operator.add, functools.partial(tnp.add), tracejit.Array.__add__])
@pytest.mark.parametrize(
    "reach",
    [
        jit,
        inside_the_package,
        lambda f: lambda a, b: list(map(f, [a], [b])),
        lambda f: lambda a, b: vmap(f)(a[None], b[None]),
        lambda f: lambda a, b: tree.map(f, [a], [b]),
        lambda f: lambda a, b: lax.cond(True, f, f, a, b),
        lambda f: lambda a, b: tracejit.vjp(f, a, b),
    ],
)
def test_strict_mode_refuses_a_function_as_it_does_its_lambda(reach, add):
    with strict_mode(), raises(ValueError, "ranks differ"):
        reach(add)(M, V)


@pytest.mark.parametrize("way", WAYS)
def test_a_callback_is_the_users_code(way):
    with strict_mode(), raises(ValueError, "ranks differ"):
        WAYS[way](lambda x: M + V)


@pytest.mark.parametrize(
    "way",
    [
        lambda f: tracejit.pmap(f)(V[None]),
        lambda f: tracejit.custom_batching.sequential_vmap(f)(V),
        lambda f: grad(lambda x: tracejit.custom_gradient(lambda y: (y, f))(x).sum())(V),
    ],
)
def test_a_mapped_function_or_a_pull_back_is_the_users_code(way):
    with strict_mode(), raises(ValueError, "ranks differ"):
        way(lambda x: (M + x)[0])


def test_every_parameter_that_takes_a_function_is_declared():
    # These mark the function themselves, since they keep it or can be used as decorators.
    by_hand = {"checkpoint", "jit", "run_steps", "shard_map", "callback", "io_callback", "pure_callback"}
    by_hand |= {"eval_shape", "explain", "make_ir", "save", "save_c"}
    by_hand |= {"frompyfunc", "platform_dependent", "pmap"}
    undeclared = [
        f"{function.__name__}({name})"
        for module in api_reference.public_modules()
        if not module.__name__.startswith(("tracejit.tree", "tracejit.typing"))
        for function in filter(inspect.isfunction, api_reference.contents(module).values())
        for name, annotation in function.__annotations__.items()
        if name != "return" and re.search(r"\b(Callable|Function)\b", str(annotation))
        if function.__name__ not in by_hand and name not in getattr(function, "callback_parameters", ())
    ]
    assert not undeclared


def update_once(optimizer):
    return optimizer.update(V, optimizer.init(V), V)


@pytest.mark.parametrize(
    "call",
    [
        lambda: random.gamma(random.key(0), V),
        lambda: random.poisson(random.key(0), V),
        lambda: special.gammainc(V, V),
        lambda: grad(lambda x: tnp.sum(tnp.sort(nn.softmax(x))))(V),
        lambda: grad(lambda a: lax.custom_root(lambda x: tnp.subtract(x, a), 1.0, *[lambda f, x: x] * 2))(
            1.0
        ),
        lambda: nn.initializers.orthogonal()(random.key(0), (2, 2)),
        lambda: update_once(optim.adamw(optim.warmup_cosine_decay_schedule(0, 1, 2, 4))),
        lambda: ravel_pytree([M, V])[1](tnp.ones(12)),
        lambda: tnp.vectorize(tnp.add)(M, V),
        lambda: tracejit.sparse.COO.from_dense(np.eye(2)).T.todense(),
        lambda: (M.T, M.real, M.imag),
    ],
)
def test_the_libraries_operators_get_no_rules(call, monkeypatch):
    monkeypatch.setattr(boundary.array_rules, "intercept", lambda function, *_: pytest.fail(str(function)))
    eval_shape(call)


def test_the_compiler_gets_no_rules_when_it_runs_late(monkeypatch):
    function = staging.jit(lambda x: tnp.log(tnp.sum(tnp.exp(tnp.sort(x)))))
    monkeypatch.setattr(boundary.array_rules, "intercept", lambda function, *_: pytest.fail(str(function)))
    assert function.lower(V).compile()(V).item() == pytest.approx(1 + np.log(3))


def test_an_error_or_another_thread_leaves_the_users_calls_checked():
    refused = []

    def add():
        with strict_mode(), pytest.raises(ValueError, match="ranks differ"):
            M + V
        refused.append(True)

    def in_a_thread():
        thread = threading.Thread(target=add)
        thread.start()
        thread.join()

    boundary.as_library(in_a_thread)()
    with raises(ValueError):
        tnp.add(V, tnp.ones(2))
    add()
    assert refused == [True, True]


def test_every_public_function_is_wrapped_and_pickles():
    for module in api_reference.public_modules():
        for name, value in api_reference.contents(module).items():
            if inspect.isfunction(value) and module is not tracejit.typing:
                assert boundary.unwrap(value) is not value, name
                assert pickle.loads(pickle.dumps(value)) is value


def test_the_published_policy_that_keeps_everything_is_recognized():
    kept = tracejit.checkpoint(tnp.sin, policy=tracejit.checkpoint_policies.everything_saveable)
    assert [x.primitive.name for x in tracejit.make_ir(kept)(V).equations] == ["sin"]


def test_closures_can_be_sent_to_other_processes():
    slope, schedule = grad(lambda x: x * x), optim.cosine_decay_schedule(1.0, 4)
    slope, schedule = pickle.loads(cloudpickle.dumps((slope, schedule)))
    assert (slope(3.0), schedule(0)) == (6, 1)


def test_a_transformed_function_shows_the_original():
    def f(x):
        """Mine."""

    for made in (grad(f), vmap(f), jit(f), tracejit.checkpoint(f), tracejit.custom_jvp(f)):
        assert made.__wrapped__ is f and (made.__name__, made.__doc__) == ("f", "Mine.")


def test_array_declares_exactly_the_methods_that_are_defined():
    body = ast.parse(inspect.getsource(tracejit.Array)).body[0].body
    declarations = next(node for node in body if isinstance(node, ast.If))
    declared = {node.name for node in declarations.body if isinstance(node, ast.FunctionDef)}
    declared |= {x.id for x in ast.walk(declarations) if isinstance(getattr(x, "ctx", None), ast.Store)}
    defined = {name for name, x in vars(ArrayMethods).items() if callable(x) or isinstance(x, property)}
    assert {name for name in declared if not re.match("_[a-z]", name)} == defined


def test_only_diagnostics_and_guards_read_frames():
    reading = re.compile(
        r"_getframe|currentframe|inspect\.stack|walk_tb|\bf_back\b|\bf_lasti\b|^import dis$", re.M
    )
    readers = {
        path.name
        for path in PACKAGE.rglob("*.py")
        if "guards" not in path.parts and reading.search(path.read_text())
    }
    # Source lines, warnings, advice in a message, forks during an import, and waiting under %timeit.
    diagnostics = {"source_lines.py", "warnings.py", "concretization.py", "forks.py", "gpu_calls.py"}
    assert readers == diagnostics | {"breakpoints.py", "tracebacks.py"}  # the debugger, and source_info_util


def test_the_array_method_of_another_library_is_the_users_code():
    class Foreign:
        def __array__(self, dtype=None, copy=None):
            return np.asarray(M + V)

    with strict_mode(), raises(ValueError, "ranks differ"):
        tnp.asarray(Foreign())
