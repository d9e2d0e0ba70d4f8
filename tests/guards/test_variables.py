"""Rebinding a variable that a jitted function reads makes it trace again, and nothing else does."""

import sys
import types

import numpy as np
import pytest

from tests.probes import assert_close, compiling
from tracejit import jit

LIBRARY = """
import contextlib, dataclasses, functools
import tracejit, tracejit.numpy as tnp
from tracejit import lax

scale, unrelated, traces = 2.0, 0, []

def helper(x):
    return x * scale

def recursive(x, depth=2):
    return recursive(x, depth - 1) if depth else helper(x)

class Plain:
    @property
    def factor(self):
        return scale

    @staticmethod
    def static(x):
        return x * scale

class Base:
    def inherited(self, x):
        return helper(x)

class Model(Base):
    def __call__(self, x):
        return self.method(x)

    def method(self, x):
        return x * scale

    def unused(self):
        return unrelated

class Operator:
    def __matmul__(self, x):
        return x * scale

class Slotted:
    __slots__ = ("function",)

    def __init__(self, function):
        self.function = function

@dataclasses.dataclass
class Node:
    value: object

    def apply(self):
        return self.value * scale

@tracejit.custom_jvp
def custom(x):
    return x * x

custom.defjvp(lambda primals, tangents: (primals[0], tangents[0] * scale))

model, slotted, holder = Model(), Slotted(helper), Model()
holder.layers = [Model()]
table, inner, partial = {"f": [helper]}, tracejit.jit(helper), functools.partial(helper)
decorated, layers = contextlib.contextmanager(lambda: (yield))()(helper), [abs] * 100 + [helper]
"""

ROUTES = [
    "x * scale",
    "helper(x)",
    "recursive(x)",
    "sum(x * scale for _ in range(1))",
    "(lambda: helper(x))()",
    "model(x)",
    "model.inherited(x)",
    "Plain().factor * x",
    "Plain.static(x)",
    "Model().method(x)",
    "Operator() @ x",
    "holder.layers[0](x)",
    "slotted.function(x)",
    "Node(x).apply()",
    "table['f'][0](x)",
    "layers[-1](x)",
    "inner(x)",
    "partial(x)",
    "decorated(x)",
    "tracejit.grad(custom)(x)",
    "tracejit.grad(helper)(x)",
    "lax.fori_loop(0, 1, lambda i, x: helper(x), x)",
]


@pytest.fixture
def library(monkeypatch):
    module = types.ModuleType("library")
    module.__file__ = "library.py"
    monkeypatch.setitem(sys.modules, "library", module)
    exec(compile(LIBRARY, "library.py", "exec"), vars(module))
    return module


def warm(function, *args):
    return [function(*args) for _ in range(3)][-1]


@pytest.mark.parametrize("route", ROUTES)
def test_a_global_is_watched_through(route, library):
    function = jit(eval(f"lambda x: (traces.append(1), {route})[1]", vars(library)))
    assert_close(warm(function, 1.0), 2)
    library.unrelated = 1
    warm(function, 1.0)
    library.scale = 3.0
    assert_close([function(1.0), warm(function, 1.0)], [3, 3])
    assert len(library.traces) == 2


def test_a_global_is_watched_through_arguments_and_modules(library):
    def imports(x):
        import library

        return library.helper(x)

    def imports_a_name(x):
        from library import scale

        return x * scale

    calls = [
        (jit(lambda x: library.scale * x), 1.0),
        (jit(imports), 1.0),
        (jit(imports_a_name), 1.0),
        (jit(lambda f: f(1.0), static_argnums=0), library.helper),
        (jit(lambda m: m.method(1.0), static_argnums=0), library.model),
        (jit(lambda node: node.apply()), library.Node(1.0)),
        (jit(lambda nodes: nodes["a"].value.apply()), {"a": library.Node(library.Node(1.0))}),
        (jit(library.model), 1.0),
        (jit(library.model.method), 1.0),
        (jit(lambda x, f=library.helper: f(x)), 1.0),
    ]
    for value in (2.0, 3.0):
        library.scale = value
        assert [float(warm(*call)) for call in calls] == [value] * len(calls)


def test_helpers_and_methods_can_be_rebound(library):
    function = jit(lambda x: library.recursive(x) + library.model(x))
    assert_close(warm(function, 1.0), 4)
    library.helper = lambda x: x * 10
    assert_close(warm(function, 1.0), 12)
    library.Model.method = lambda self, x: x * 100
    assert_close(warm(function, 1.0), 110)
    del library.helper
    with pytest.raises(NameError):
        function(1.0)


def test_a_rebound_array_traces_again_but_does_not_compile_again():
    weights = np.full(3, 1.0)
    function = jit(lambda x: x * weights + 19.5)
    with compiling(1):
        for value in (1.0, 2.0, 3.0):
            weights = np.full(3, value)
            assert_close(warm(function, 1.0), [value + 19.5] * 3)


def test_every_signature_sees_a_rebinding():
    scale = 2
    function = jit(lambda x: x * scale)
    assert_close([warm(function, 1.0), warm(function, np.ones(2))], [2, [2, 2]])
    scale = 3
    assert_close([function(1.0), function(np.ones(2))], [3, [3, 3]])


def test_a_variable_that_the_function_assigns_is_its_own_state(library):
    count = 0

    @jit
    def function(x):
        nonlocal count
        count += 1
        library.unrelated += 1
        return x

    for _ in range(3):
        warm(function, 1.0), warm(function, 1)
    assert (count, library.unrelated) == (2, 2)


def test_a_helper_that_can_assign_a_variable_does_not_hide_it(library):
    exec("class Schedule:\n def decay(self):\n  global scale\n  scale /= 2", vars(library))
    exec("def step(x, decay=False):\n if decay: Schedule().decay()\n return x * scale", vars(library))
    function = jit(library.step)
    assert_close(warm(function, 1.0), 2)
    library.Schedule().decay()
    assert_close(function(1.0), 1)
