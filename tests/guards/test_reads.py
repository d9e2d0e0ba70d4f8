"""Whichever way a function reads something, a jitted call sees it change, and sees nothing else."""

import sys
import types

import numpy as np
import pytest

import tracejit
from tracejit import jit

WORLD = """
import array, collections, contextlib, contextvars, copy, dataclasses, enum, functools, itertools, json
import inspect, logging, math, operator, os, threading, types, weakref
import numpy as np, scipy.sparse
import tracejit, tracejit.numpy as tnp
from tracejit import lax, tree

traces, scale = [], 2.0

class Box:
    def __init__(self, **fields):
        vars(self).update(fields)

class Model:
    shared = 2.0

    def __init__(self, w=2.0):
        self.w, self.steps = w, 0

    def __call__(self, x):
        return x * self.w

    def __index__(self):
        return 2

    @property
    def weight(self):
        return self.w

    by_getter = property(operator.attrgetter("w"))

    @functools.cached_property
    def lazy(self):
        return Box(w=2.0)

    @classmethod
    def of_class(cls):
        return cls.shared

class Child(Model):
    def __call__(self, x):
        return super().__call__(x)

class Slotted:
    __slots__ = ("other", "w")

    def __init__(self):
        self.w = 2.0

class Forwarding:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)

class AttrDict(dict):
    __getattr__ = dict.__getitem__

class Convertible:
    def __array__(self, dtype=None, copy=None):
        return w

@dataclasses.dataclass
class Data:
    w: object = 2.0

@tracejit.tree_util.register_pytree_node_class
class Node(Model):
    def tree_flatten(self):
        return (self.w,), None

    @classmethod
    def tree_unflatten(cls, data, children):
        return cls(*children)

class Built:
    ready = False

    def __call__(self, x):
        if not self.ready:
            self.w, self.ready = 2.0, True
        return x * self.w

class Stacked:
    def __init__(self):
        self.layers = []

    def __call__(self, x):
        if not self.layers:
            self.layers.append(Model())
        return self.layers[0](x)

@functools.cache
def settings():
    return Box(w=2.0)

@functools.cache
def cached_scale():
    return scale

def memo(key, table={}):
    if key not in table:
        table[key] = Box(w=2.0)
    return table[key]

def default(x, factor=2.0, *, keyword=1.0):
    return x * factor * keyword

def generate():
    yield w

def matched(subject):
    match subject:
        case Data(w=value) | {"rate": value} | [value, *_]:
            return value

@contextlib.contextmanager
def pushed(value):
    stack.append(value)
    try:
        yield
    finally:
        stack.pop()

def product_of_contexts():
    with pushed(1.0):
        return math.prod(stack)

limits = {"n": 9}

def clipped():
    limits["n"] = min(limits["n"], 2)
    return limits["n"]

def after_an_error():
    try:
        raise KeyError
    except KeyError:
        return 0 + cfg["rate"]

def counter():
    count = 2.0
    def set_count(value):
        nonlocal count
        count = value
    return (lambda: count), set_count

@tracejit.custom_vjp
def custom(x):
    return x

custom.defvjp(lambda x: (x, None), lambda _, g: (g * model.w,))

model, child, slotted, data = Model(), Child(), Slotted(), Data()
node, built, stacked = Node(), Built(), Stacked()
cfg, nested, rates, names = {"rate": 2.0, "other": 0}, {"a": [{"b": 2.0}]}, [2.0], {"a", "b"}
layers, stack, queue, name = [Model()], [2.0], collections.deque([2.0]), "w"
space, local, attrs = types.SimpleNamespace(w=2.0), threading.local(), AttrDict(rate=2.0)
local.w = 2.0
variable = contextvars.ContextVar("variable", default=2.0)
pair = collections.namedtuple("Pair", "first second")(model, 1)
chain, proxy, view = collections.ChainMap({}, cfg), types.MappingProxyType(cfg), cfg.values()
ordered, many = collections.OrderedDict(a=2.0, b=5.0), dict.fromkeys(range(100), 0.02)
objects, defaults = np.array([model], object), collections.defaultdict(float)
forwarding, reference, weak = Forwarding(model), weakref.ref(model), weakref.proxy(model)
matrix = scipy.sparse.csr_array([[2.0]])
get_count, set_count = counter()
w, index, mask, count = np.full(1, 2.0), np.array([2]), np.arange(6) == 2, np.array(2)
weights, concrete, buffer = {"w": w}, tnp.asarray(2.0), array.array("d", [2.0])
large, locked_view = np.full(100, 2.0), np.broadcast_to(w, (1,))
bound, partial = model.__call__, functools.partial(Model.__call__, model)
keyworded = functools.partial(default, factor=2.0)
inner, slope, inner_sum = tracejit.jit(model), tracejit.grad(model), tracejit.jit(lambda x: x * w.sum())
inner_array, by_self = tracejit.jit(lambda x: x * w[0]), tracejit.jit(Model.__call__, static_argnums=0)
inner_operand = tracejit.jit(lambda x: (x * w)[0])
inner_concrete = tracejit.jit(lambda x: x * float(concrete))
"""

CASES = {
    "model.w = 5.0": [
        "model.w",
        "model(x)",
        "model.weight",
        "model.by_getter",
        "getattr(model, name)",
        "vars(model)['w']",
        "model.__dict__[name]",
        "operator.attrgetter('w')(model)",
        "sum(map(operator.attrgetter('w'), [model]))",
        "float('{0.w}'.format(model))",
        "copy.copy(model).w",
        "copy.deepcopy(model).w",
        "pair.first.w",
        "objects[0].w",
        "inspect.getattr_static(model, 'w')",
        "forwarding.w",
        "reference().w",
        "weak.w",
        "bound(x)",
        "partial(x)",
        "inner(x)",
        "slope(x)",
        "by_self(model, x)",
        "tracejit.jit(lambda y: y * model.w)(x)",
        "tracejit.grad(custom)(x)",
        "tracejit.checkpoint(model)(x)",
        "tracejit.vmap(model)(x[None])[0]",
        "lax.cond(x > 0, model, abs, x)",
        "lax.scan(lambda c, _: (model(c), None), x, length=1)[0]",
        "lax.while_loop(lambda y: y == 1, model, x)",
        "tree.map(model, [x])[0]",
        "tnp.vectorize(model)(x)",
        "lax.associative_scan(lambda a, b: model(a), tnp.stack([x, x]))[1]",
    ],
    "model = Model(5.0)": ["model.w", "model(x)", "by_self(model, x)", "2.0 if model is pair[0] else 5.0"],
    "Model.shared = 5.0": [
        "model.shared",
        "Child().shared",
        "Child.shared",
        "type(child).shared",
        "child.of_class()",
    ],
    "model.shared = 5.0": ["model.shared", "getattr(model, 'shared')"],
    "Child.shared = 5.0": ["child.shared"],
    "model.extra = 5.0": ["getattr(model, 'extra', 2.0)", "5.0 if hasattr(model, 'extra') else 2.0"],
    "Model.__call__ = lambda self, x: x * 5": ["model(x)", "child(x)", "inner(x)"],
    "Model.__init__ = lambda self: setattr(self, 'w', 5.0)": ["Model().w"],
    "Model.w = property(lambda self: 5.0)": ["model.w"],
    "defaults['new'] = 3.0": ["defaults['new'] + 2"],
    "Model.__index__ = lambda self: 5": ["tnp.arange(9)[:model].size", "tnp.arange(9).at[model].get()"],
    "matrix.data[0] = 5": ["tracejit.sparse.CSR.from_scipy(matrix).todense()[0, 0]"],
    "slotted.w = 5.0": ["slotted.w"],
    "space.w = 5.0": ["space.w", "5.0 if space == types.SimpleNamespace(w=5.0) else 2.0"],
    "local.w = 5.0": ["local.w"],
    "data.w = 5.0": [
        "tree.leaves(data)[0]",
        "dataclasses.asdict(data)['w']",
        "matched(data)",
        "tracejit.jit(lambda d: d.w)(data)",
    ],
    "node.w = 5.0": ["tree.leaves(node)[0]"],
    "built.w = 5.0": ["built(x)"],
    "stacked.layers[0].w = 5.0": ["stacked(x)"],
    "model.lazy.w = 5.0": ["model.lazy.w"],
    "settings().w = 5.0": ["settings().w"],
    "scale = 5.0; cached_scale.cache_clear()": ["cached_scale()"],
    "memo('a').w = 5.0": ["memo('a').w"],
    "scale = 5.0": ["globals()['scale']", "eval('scale')", "getattr(__import__('world'), 'scale')"],
    "abs = lambda x: 5.0": ["abs(-2.0)"],
    "set_count(5.0)": ["get_count()"],
    "variable.set(5.0)": ["variable.get()"],
    "default.__defaults__ = (5.0,)": ["default(x)"],
    "default.__kwdefaults__['keyword'] = 2.5": ["default(x)"],
    "default.__code__ = (lambda x, factor, *, keyword: x * 5).__code__": ["default(x)"],
    "keyworded.keywords['factor'] = 5.0": ["keyworded(x)"],
    "cfg['rate'] = 5.0": [
        "cfg['rate']",
        "cfg.get('rate')",
        "sum(cfg.values())",
        "sum(view)",
        "max(v for k, v in cfg.items())",
        "dict(cfg)['rate']",
        "{**cfg}['rate']",
        "(cfg | {})['rate']",
        "cfg.copy()['rate']",
        "(lambda rate, other: rate)(**cfg)",
        "operator.itemgetter('rate')(cfg)",
        "json.loads(json.dumps(cfg))['rate']",
        "float('%(rate)s' % cfg)",
        "float(f'{cfg}'[9:12])",
        "chain['rate']",
        "proxy['rate']",
        "matched(cfg)",
        "tree.leaves(cfg)[1]",
        "after_an_error()",
    ],
    "cfg['new'] = 5.0": [
        "cfg.get('new', 2.0)",
        "5.0 if 'new' in cfg else 2.0",
        "3 * len(cfg) - 4",
        "3 * len([*cfg]) - 4",
    ],
    "cfg['new'] = 5": ["cfg.setdefault('new', 2)"],
    "limits['n'] = -5": ["abs(clipped())"],
    "attrs['rate'] = 5.0": ["attrs.rate"],
    "many[7] += 3": ["round(sum(many.values()))"],
    "ordered.move_to_end('a')": ["next(iter(ordered.values()))"],
    "nested['a'][0]['b'] = 5.0": ["nested['a'][0]['b']", "tree.leaves(nested)[0]"],
    "rates[0] = 5.0": [
        "rates[0]",
        "rates.append(0) or rates[0]",
        "rates[:1][0]",
        "max(*rates, 0)",
        "(rates + [1])[0]",
        "matched(rates)",
        "tnp.asarray(rates)[0]",
        "np.array(rates)[0]",
    ],
    "rates.append(5.0)": [
        "rates[-1]",
        "max(rates)",
        "[r for r in rates][-1]",
        "3 * len(rates) - 1",
        "5.0 if 5 in rates else 2.0",
    ],
    "rates.clear()": ["2.0 if rates else 5.0"],
    "queue.appendleft(5.0)": ["queue[0]"],
    "names.add('c')": [
        "5.0 if 'c' in names else 2.0",
        "3 * len(names) - 4",
        "3 * len(names & {'a', 'c'}) - 1",
    ],
    "layers[0].w = 5.0": [
        "sum(layer.w for layer in layers)",
        "[m.w for _, m in enumerate(layers)][0]",
        "functools.reduce(lambda y, m: m(y), layers, x)",
    ],
    "layers.append(Model(2.5))": ["math.prod(layer.w for layer in layers)"],
    "stack.append(2.5)": ["product_of_contexts()"],
    "os.environ['TRACED_RATE'] = '5'": [
        "float(os.environ.get('TRACED_RATE', 2))",
        "float(os.getenv('TRACED_RATE', 2))",
    ],
    "w *= 2.5": [
        "(x * w)[0]",
        "(w * x)[0]",
        "w[0]",
        "w.sum()",
        "w.T[0]",
        "(w + 0)[0]",
        "(-w)[0] * -1",
        "np.sum(w)",
        "sum(w)",
        "tnp.sum(w)",
        "float(tnp.sum(w))",
        "np.concatenate([w])[0]",
        "tnp.array([w])[0, 0]",
        "sum(weights.values())[0]",
        "sum(generate())[0]",
        "sum(reversed([w]))[0]",
        "sum(map(lambda _: w, [0]))[0]",
        "tree.map(np.sum, weights)['w']",
        "tree.map(lambda v: v.sum(), weights)['w']",
        "tnp.asarray(Convertible())[0]",
        "locked_view[0]",
        "inner_sum(x)",
        "inner_array(x)",
        "inner_operand(x)",
        "lax.scan(lambda c, v: (v, None), x, w)[0]",
    ],
    "w = np.full(2, 2.5)": [
        "tnp.sum(w)",
        "3 * len(w) - 1",
        "3 * w.shape[0] - 1",
        "3 * tnp.ones_like(w).size - 1",
    ],
    "large *= 2.5": [
        "tree.map(np.max, [large])[0]",
        "tree.map(np.float32, [large])[0][0]",
        "tree.map(lambda v: v * x, [large])[0][0]",
        "lax.cond(x > 0, functools.partial(np.max, large), lambda: x)",
        "tnp.quantile(tnp.arange(11.0), large / 10)[0]",
    ],
    "index[0] = 5": [
        "tnp.arange(6)[index][0]",
        "tnp.repeat(tnp.ones(1), index).sum()",
        "tnp.ones(index).sum()",
    ],
    "mask[:] = np.arange(6) == 5": ["tnp.arange(6)[mask][0]"],
    "count[()] = 5": [
        "lax.fori_loop(0, count, lambda i, y: y + 1, 0.0)",
        "tnp.arange(9)[count]",
        "tnp.arange(9)[:count].size",
        "x * count",
    ],
    "buffer[0] = 5": ["buffer[0]", "tnp.asarray(buffer)[0]"],
    "concrete = tnp.asarray(5.0)": [
        "concrete",
        "float(concrete)",
        "2.0 if concrete < 3 else 5.0",
        "np.asarray(concrete)[()]",
        "inner_concrete(x)",
    ],
}


@pytest.fixture
def world(monkeypatch):
    module = types.ModuleType("world")
    monkeypatch.setitem(sys.modules, "world", module)
    monkeypatch.setenv("TRACED_RATE", "2")
    exec(CODE, vars(module))
    return vars(module)


CODE = compile(WORLD, np.__path__[0] + "_neighbour/world.py", "exec")  # as if it were in site-packages


def traced(expression, world):
    if expression.startswith(("inner", "by_self")):  # so that its own trace is cached already
        eval(expression, world, {"x": 1.0})
    return jit(eval(f"lambda x: (traces.append(1), x * ({expression}))[1]", world))


@pytest.mark.parametrize(("change", "read"), [(change, read) for change in CASES for read in CASES[change]])
def test_a_change_is_seen(change, read, world):
    function = traced(read, world)
    assert [float(function(1.0)) for _ in range(3)] == [2] * 3
    assert len(world["traces"]) == 1
    exec(change, world)
    assert [float(function(1.0)) for _ in range(3)] == [5] * 3
    assert len(world["traces"]) <= 2


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("model(x)", "model.steps += 1; model.new = 1; Model.shared = 0"),
        ("model(x)", "model = Model()"),
        ("by_self(model, x)", "model.steps += 1"),
        ("slotted.w", "slotted.other = 1"),
        ("cfg['rate']", "cfg['other'] += 1; cfg['new'] = 1; cfg['rate'] = float('2')"),
        ("cfg.get('rate')", "cfg = {'rate': 2.0}"),
        ("len(cfg)", "cfg['rate'] = 0"),
        ("rates[0]", "rates.append(1)"),
        ("2.0 if rates else 0", "rates.append(1)"),
        ("2.0 if x.ndim == 0 else model.steps * scale", "model.steps += 1; scale = 0"),
        ("2.0 * len(w) * w.size * tnp.ones_like(w)[0] * np.ndim(w)", "w += 1"),
        ("(traces.append(traces.pop()), len(traces), 2.0)[2]", "pass"),
        ("logging.getLogger('world').debug('%s', cfg) or 2.0", "logging.getLogger('world').setLevel(40)"),
    ],
)
def test_what_was_not_read_may_change(read, change, world):
    function = traced(read, world)
    for _ in range(3):
        assert function(1.0) == 2
        exec(change, world)
    assert len(world["traces"]) == 1


BOOKKEEPING = {
    "a global counter": ("calls = 0", "global calls; calls += 1; str(calls)"),
    "an attribute": ("pass", "model.steps += 1"),
    "a class's counter": ("Model.made = 0", "Model.made += 1"),
    "a list's item": ("calls = [0]", "calls[0] += 1"),
    "an array's item": ("calls = np.zeros(1, int)", "calls[0] += 1"),
    "an array of floats": ("calls = np.zeros(1)", "calls[0] += 1"),
    "a dict with a default": ("calls = {}", "calls['f'] = calls.get('f', 0) + 1; str(calls['f'])"),
    "a dict with setdefault": ("calls = {}", "calls.setdefault('f', 0); calls['f'] += 1; str(calls['f'])"),
    "a Counter": ("calls = collections.Counter()", "calls['f'] += 1; calls.update(['g']); str(calls['f'])"),
    "a defaultdict": ("calls = collections.defaultdict(list)", "calls['f'].append(1)"),
    "an iterator": ("ids = itertools.count()", "next(ids)"),
    "a log": ("log = []", "log.append(Box(n=len(log))); log[-1].n"),
    "a log that is rebound": ("log = ()", "global log; log = (*log, x.shape)"),
    "a set": ("shapes = set()", "x.shape in shapes or shapes.add(x.shape)"),
    "a timer": ("import time; model.seconds = 0.0", "model.seconds += time.perf_counter()"),
    "a stack of contexts": ("pass", "with pushed(Box(w=x)): stack[-1].w"),
    "a current context": (
        "local.now = None",
        "old = local.now; local.now = Box(x=x); local.now.x; local.now = old",
    ),
    "a context variable": ("pass", "token = variable.set(x); variable.get(); variable.reset(token)"),
    "a cache": ("pass", "memo(x.shape); settings()"),
    "a scratch attribute": ("pass", "model.shape = x.shape; str(model.shape)"),
    "a lock": ("lock = threading.RLock()", "with lock: pass"),
    "a mock": ("from unittest import mock; spy = mock.Mock()", "spy(1)"),
    "a warning": ("import warnings", "with warnings.catch_warnings(action='ignore'): warnings.warn('once')"),
    "an import": ("import sys; sys.modules.pop('colorsys', None)", "import colorsys; colorsys.ONE_THIRD"),
}


@pytest.mark.parametrize("kind", BOOKKEEPING)
def test_bookkeeping_traces_once_for_each_signature(kind, world):
    setup, statement = BOOKKEEPING[kind]
    exec(f"{setup}\ndef function(x):\n traces.append(1)\n {statement}\n return x * scale", world)
    function = jit(world["function"])
    for _ in range(3):
        function(1.0), function(np.ones(2))
    assert len(world["traces"]) == 2
    world["scale"] = 5.0
    assert function(1.0) == 5


def test_a_flag_that_goes_back_and_forth_traces_once_for_each_value(world):
    function = traced("2.0 if model.training else 5.0", world)
    for training in [True, False] * 6:
        world["model"].training = training
        assert [float(function(1.0)) for _ in range(2)] == [2 if training else 5] * 2
    assert len(world["traces"]) == 2


def test_a_number_is_told_from_an_equal_one(world):
    function = jit(eval("lambda x: x * cfg['rate']", world))
    for rate, expected in [(2, "-56"), (2.0, "200.0"), (0.0, "0.0"), (-0.0, "-0.0")]:
        world["cfg"]["rate"] = rate
        assert {str(function(np.int8(100))) for _ in range(3)} == {expected}


def test_a_callback_reaches_the_present_object(world):
    function = jit(eval("lambda x: tracejit.debug.callback(rates.append, x)", world))
    for _ in range(2):
        world["rates"] = []
        for _ in range(3):
            function(1.0)
        assert len(world["rates"]) == 3


def test_a_branch_that_does_not_run_is_not_followed():
    class Trap(types.ModuleType):
        @property
        def nn(self):
            raise AssertionError

    library = Trap("library")
    function = jit(lambda x: library.nn.functional.relu(x) if x.ndim else x + 1)
    assert [float(function(1.0)) for _ in range(3)] == [2] * 3


def test_a_rule_that_is_set_again_is_seen():
    double = tracejit.custom_jvp(lambda x: 2 * x)
    slope = jit(tracejit.grad(double))
    for factor in (2.0, 5.0):
        double.defjvp(lambda primals, tangents, factor=factor: (2 * primals[0], factor * tangents[0]))
        assert [float(slope(1.0)) for _ in range(3)] == [factor] * 3


def test_a_long_function_and_many_reads():
    table = [float(n) for n in range(2500)]
    names = ", ".join(f"a{n}" for n in range(300))
    space = {"table": table, **{f"a{n}": 0 for n in range(300)}}
    function = jit(eval(f"lambda x: x * sum([{names}]) + sum(table[n] for n in range(2500))", space))
    assert [float(function(1.0)) for _ in range(3)] == [sum(table)] * 3
    space["a299"], table[2499] = 1, 0.0
    assert function(1.0) == sum(table) + 1


@pytest.mark.parametrize("transform", [lambda f: f, jit])
def test_a_rule_that_is_traced_only_at_a_high_order(transform):
    def with_slope(slope):
        function = tracejit.custom_jvp(lambda x: x)
        function.defjvp(lambda primals, tangents: (primals[0], slope(primals[0]) * tangents[0]))
        return function

    function = lambda x: factor
    for _ in range(4):
        function = with_slope(function)
    derivative = jit(function)
    for _ in range(4):
        derivative = tracejit.grad(derivative)
    derivative = transform(derivative)
    for factor in (2.0, 5.0):
        assert [float(derivative(1.0)) for _ in range(2)] == [factor] * 2


def test_printing_reads_nothing(monkeypatch):
    class Stream:
        def write(self, text):
            lines.append((self.cell, text))

    lines, function = [], jit(lambda x: (print("a", end=""), sys.stdout.write("b"), x)[2])
    for cell in range(3):
        monkeypatch.setattr(sys, "stdout", Stream())
        sys.stdout.cell = cell
        function(1.0)
    assert [line for line in lines if line[1]] == [(0, "a"), (0, "b")]
