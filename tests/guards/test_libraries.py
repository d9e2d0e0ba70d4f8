"""A library's repeated calls are not observed, and its guards are checked by watching memory."""

import gc
import sys
import types
import weakref

import numpy as np
import pytest

from tracejit import jit
from tracejit.api.jit import jitted
from tracejit.guards.frames import Observer

LIBRARY = """
import dataclasses
import os
import numpy as np

EARLY = LATE = 1
_RATES = {"a": 1, "b": 1, "unread": 1}
_STEPS = [1, 1, 1, 1]
_TABLE = np.ones(2)
_calls = {"count": 0}
_BY_KEY, _CHOSEN, _STACK, _IN_USE = {0: 1, 1: 1, int: 1, float: [1]}, {"a"}, [1], {}

class Box:
    fallback = 1

    def __init__(self, held):
        self.held = held

@dataclasses.dataclass(frozen=True)
class Frozen:
    w: float

@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    w: float
    unset: None = None

slotted = Slotted(1)

def optional(box):
    return _RATES.get(box.held, 1)

def keyed(box):
    return float(np.sum(_BY_KEY.get(box.held, 1)))

def chosen(box):
    return 1 if (box.held in _CHOSEN) == (box.held == "a") else 5

def defaulted(box):
    return getattr(box.held, "extra", 1)

def stacked(box):
    return _STACK[0] if box.held else 1

def pushed(f):
    _STACK.append(1)
    return (f(), _STACK.pop())[0]

def configured(box):
    return int(os.getenv(box.held, "1"))

def marked(box):
    _IN_USE['busy'] = True
    return _IN_USE.pop('busy')

def closures():
    count = unread = 0
    def counted(box):
        nonlocal count
        if count < 0:
            return unread
        if box.held:
            count += 1
        return 1
    def change():
        nonlocal unread
        unread += 1
    return counted, change

def branch(box):
    return LATE * box.fallback if box.held is None else EARLY

def inside(box):
    return box.held.w

def called(box):
    return box.held.get()

def member(owner, name):
    return getattr(owner, name)

def setting(name):
    return getattr(options, name)

def variable(name):
    return globals()[name]

options = type(np)("options")
options.a = options.b = 1

def named(box):
    return _RATES[box.held]

def numbered(n):
    _calls["count"] += 1
    return _STEPS[n] * float(_TABLE[n % 2])

def fetched(get):
    return get().w

def filled(box, fill):
    fill(box)
    return box.held.w

def own():
    return Box(Frozen(1))
"""
PROGRAM = """
import types

class Base:
    def get(self):
        return 1

class Pair(tuple):
    w = 1

class Own(Base):
    w = 1

class Static(Base):
    get = staticmethod(lambda: 1)

def refilled(box):
    library.inside(box), library.inside(box)
    box.held = settings
    return library.inside(box)

counted, change = library.closures()
settings, frozen, traces = types.SimpleNamespace(w=1, other=1), library.Frozen(1), []
many = lambda f, *args: [f(*args) for _ in range(4)][0]
made = lambda: types.SimpleNamespace(w=1)
put = lambda get: lambda box: setattr(box, "held", get())
"""
CASES = [
    ("many(branch, Box(0)) * branch(Box(None))", "library.LATE = 5"),
    ("many(branch, Box(0)) * branch(Box(None))", "library.Box.fallback = 5"),
    ("many(inside, Box(made())) * inside(Box(settings))", "settings.w = 5"),
    ("many(inside, Box(made())) * inside(Box(frozen))", "frozen = library.Frozen(5)"),
    ("many(inside, Box(made())) * inside(Box(Own()))", "Own.w = 5"),
    ("many(inside, Box(made())) * inside(Box(Own))", "Own.w = 5"),
    ("many(called, Box(Base())) * called(Box(Own()))", "Own.get = lambda self: 5"),
    ("many(inside, Box(made())) * inside(Box(library.slotted))", "library.slotted = library.Slotted(5)"),
    ("many(member, made(), 'w') * member(Own(), 'w')", "Own.w = 5"),
    ("many(member, made(), 'w') * member(Pair(), 'w')", "Pair.w = 5"),
    ("many(member, made(), 'w') * member(settings, 'w')", "settings.w = 5"),
    ("many(setting, 'a') * setting('b')", "library.options.b = 5"),
    ("many(variable, 'EARLY') * variable('LATE')", "library.LATE = 5"),
    ("many(named, Box('a')) * named(Box('b'))", "library._RATES['b'] = 5"),
    ("many(numbered, 0) * many(numbered, 2) * numbered(3)", "library._STEPS[3] = 5"),
    ("many(numbered, 0) * numbered(1)", "library._TABLE[1] = 5"),
    ("many(fetched, made) * fetched(lambda: settings)", "settings.w = 5"),
    ("many(filled, own(), put(made)) * filled(own(), put(lambda: settings))", "settings.w = 5"),
    ("refilled(Box(made()))", "settings.w = 5"),
    ("many(called, Box(Base())) * called(Box(Static()))", "Static.get = staticmethod(lambda: 5)"),
    ("many(defaulted, Box(Base())) * defaulted(Box(Own()))", "Own.extra = 5"),
    ("many(optional, Box('a')) * optional(Box('new'))", "library._RATES['new'] = 5"),
    ("many(keyed, Box(0)) * keyed(Box(1))", "library._BY_KEY[1] = 5"),
    ("many(keyed, Box(0)) * keyed(Box(int))", "library._BY_KEY[int] = 5"),
    ("many(keyed, Box(0)) * keyed(Box(float))", "library._BY_KEY[float][0] = 5"),
    ("many(keyed, Box(0)) * keyed(Box(Own))", "library._BY_KEY[Own] = 5"),
    ("many(chosen, Box('a')) * chosen(Box('b'))", "library._CHOSEN.add('b')"),
    ("pushed(lambda: many(stacked, Box(0)) * stacked(Box(1)))", "library._STACK[0] = 5"),
    ("many(configured, Box('UNSET')) * configured(Box('RATE'))", "setenv('RATE', '5')"),
]


@pytest.fixture
def program(monkeypatch):
    library = types.ModuleType("library")
    library.__file__ = "/somewhere/site-packages/library.py"
    monkeypatch.setitem(sys.modules, "library", library)
    exec(compile(LIBRARY, library.__file__, "exec"), vars(library))
    space = {name: x for name, x in vars(library).items() if callable(x)}
    space.update(library=library, __name__="__main__", setenv=monkeypatch.setenv)
    exec(PROGRAM, space)
    return space


def traced(expression, program):
    return jit(eval(f"lambda x: (traces.append(1), x * ({expression}))[1]", program))


@pytest.mark.parametrize(("read", "change"), CASES)
def test_a_change_is_seen_behind_repeated_calls(read, change, program):
    function = traced(read, program)
    assert [float(function(1.0)) for _ in range(3)] == [1] * 3
    program["settings"].other += 1
    assert (float(function(1.0)), len(program["traces"])) == (1, 1)
    exec(change, program)
    assert [float(function(1.0)) for _ in range(3)] == [5] * 3
    assert len(program["traces"]) == 2


def test_repeated_calls_are_left_out(program, monkeypatch):
    observed, enter = [], Observer.enter

    def counting(self, frame):
        if (activation := enter(self, frame)) is not None:
            observed.append(frame.f_code.co_name)
        return activation

    monkeypatch.setattr(Observer, "enter", counting)
    traced("sum(inside(own()) for _ in range(50))", program)(1.0)
    assert 1 <= observed.count("inside") <= 2


def test_a_wrong_guess_costs_one_trace(program):
    function = traced("many(named, Box('a'))", program)
    for _ in range(5):
        function(1.0)
        program["library"]._RATES["unread"] += 1
    assert len(program["traces"]) == 2


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("many(marked, Box(0))", "library._IN_USE['other'] = True"),
        ("many(keyed, Box(0))", "library._BY_KEY[type('New', (), {})] = 5"),
        ("many(keyed, Box(0))", "library._BY_KEY[id(settings)] = 5"),
    ],
)
def test_a_librarys_bookkeeping_costs_no_trace(read, change, program):
    function = traced(read, program)
    function(1.0)
    exec(change, program)
    assert (float(function(1.0)), len(program["traces"])) == (1, 1)


@pytest.mark.parametrize(("last", "change"), [(0, "change()"), (1, "")])
def test_a_librarys_closure_does_not_trace_at_every_call(last, change, program):
    function = traced(f"many(counted, Box(0)) * counted(Box({last}))", program)
    for _ in range(6):
        function(1.0)
        exec(change, program)
    assert len(program["traces"]) <= 3


def test_many_replaced_values_rewrite_the_call_path_once(program, monkeypatch):
    written, write = [], jitted.write_fast_path
    monkeypatch.setattr(jitted, "write_fast_path", lambda *args: written.append(1) or write(*args))
    function = traced("sum(library.rates[n] for n in range(300))", program)
    rates = program["library"].rates = {}
    for _ in range(8):
        rates.update((n, n * 0.5) for n in range(300))
        function(np.float32(1))
    assert len(written) == 2


def test_a_classes_replaced_data_is_not_kept_alive(program):
    program["rates"], program["Own"].table = dict.fromkeys(range(300), 1), {"w": np.ones(100)}
    program["Own"].__module__ = __name__
    function = traced("sum(rates[n] for n in range(300)) * len(Own.table)", program)
    for _ in range(3):
        function(np.float32(1))
    old = weakref.ref(program["Own"].table["w"])
    program["Own"].table = None
    gc.collect()
    assert old() is None


@pytest.mark.parametrize(
    "change",
    [
        "library.G7 = 5",
        "library.Box.fallback = 5",
        "library.last.__code__ = (lambda w=1: 5).__code__",
        "library.last.__defaults__ = (5,)",
        "library.box.held = 5",
        "library.box.__dict__ = {'held': 5}",
        "library.box = library.Box(5)",
        "library._STEPS[0] = 5",
        "library._TABLE[1] = 5",
        "library.names.remove('a'); library.names.add('b')",
    ],
)
def test_a_change_is_seen_among_hundreds_of_guards(change, program):
    names, space = [f"G{n}" for n in range(300)], vars(program["library"])
    exec(f"{' = '.join(names)} = 1; box = Box(1); last = lambda w=1: w; names = {{'a'}}", space)
    names += [
        "box.held",
        "box.fallback",
        "last()",
        "_STEPS[0]",
        "float(_TABLE[1])",
        "(5 if 'b' in names else 1)",
    ]
    exec(f"def product(): return {' * '.join(names)}", space)
    function = traced("library.product()", program)
    for n in range(4):
        space.update(unrelated=n, box=space["Box"](1) if n == 2 else space["box"])
        assert [function(np.float32(1)) for _ in range(2)] == [1, 1]
    exec(change, program)
    assert (function(np.float32(1)), len(program["traces"])) == (5, 2)


def test_a_weak_table_of_objects_that_the_trace_made_causes_no_retrace():
    table, traces = weakref.WeakKeyDictionary(), []

    class Scope:
        def __init__(self):
            self.itself = self  # so that it outlives the trace
            table[self] = table.get(self, {})

    inner = jit(lambda x: (Scope(), x * 2)[1])
    outer = jit(lambda x: (traces.append(1), Scope(), inner(x))[2])
    for _ in range(3):
        assert outer(1.0) == 2
        gc.collect(1)
    assert len(traces) == 1
