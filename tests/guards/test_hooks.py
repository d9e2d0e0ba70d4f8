"""Recording leaves debuggers, profilers and other threads alone, and they leave it whole."""

import argparse
import asyncio.tasks
import cProfile
import dis
import inspect
import io
import pdb
import pstats
import queue
import sys
import threading
import types

import pytest

from tracejit import grad, jit
from tracejit.guards.bytecode import decode, stack_heights


@pytest.fixture
def settings():
    before = sys.gettrace()
    yield types.SimpleNamespace(rate=2.0, traces=[])
    sys.settrace(before)


def scaled(settings, x):
    settings.traces.append(1)
    y = x * settings.rate
    return y


def assert_fresh(function, settings):
    assert [float(function(1.0)) for _ in range(2)] == [2, 2] and len(settings.traces) == 1
    settings.rate = 5.0
    assert function(1.0) == 5


def test_a_trace_function_sees_every_line_and_stays(settings):
    events = []

    def tracer(frame, event, argument):
        if frame.f_code is scaled.__code__:
            events.append((event, frame.f_lineno - frame.f_code.co_firstlineno))
            return tracer

    function = jit(grad(lambda x: scaled(settings, x)))
    sys.settrace(tracer)
    function(1.0)
    assert sys.gettrace() is tracer
    assert events == [("call", 0), ("line", 1), ("line", 2), ("line", 3), ("return", 3)]
    assert_fresh(function, settings)


def test_a_profiler_sees_the_traced_function_and_what_follows(settings):
    function = jit(lambda x: scaled(settings, x))
    with cProfile.Profile() as profile:
        function(1.0)
        scaled(types.SimpleNamespace(rate=1, traces=[]), 1)
    assert [row[0] for key, row in pstats.Stats(profile).stats.items() if key[2] == "scaled"] == [2]
    assert_fresh(function, settings)


def test_a_breakpoint_in_a_traced_function(settings):
    output = io.StringIO()
    commands = io.StringIO("next\nnext\np marker + 1\ncontinue\n")
    debugger = pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False)

    @jit
    def function(x):
        if settings.rate == 2:
            debugger.set_trace()
        marker = 41
        x = x + marker * 0
        return scaled(settings, x)

    function(1.0)
    assert "42" in output.getvalue() and sys.gettrace() is None
    assert_fresh(function, settings)


def test_a_function_that_takes_the_hook_away_is_never_stale(settings):
    function = jit(lambda x: (sys.settrace(None), scaled(settings, x))[1])
    for settings.rate in (2.0, 2.0, 2.0, 5.0):
        assert function(1.0) == settings.rate


def test_a_trace_from_a_debuggers_prompt_is_never_stale(settings):
    function = jit(lambda x: scaled(settings, x))

    def tracer(frame, event, argument):
        sys.settrace(None)
        function(1.0)

    sys.settrace(tracer)
    (lambda: None)()
    settings.rate = 5.0
    assert len(settings.traces) == 1 and function(1.0) == 5


def test_an_error_leaves_no_hook(settings):
    before = sys.gettrace()
    with pytest.raises(ZeroDivisionError):
        jit(grad(lambda x: 1 / 0))(1.0)
    assert sys.gettrace() is before
    assert_fresh(jit(lambda x: scaled(settings, x)), settings)


def test_threads_that_trace_at_once_keep_their_own_reads():
    both = [types.SimpleNamespace(rate=2.0, traces=[], turn=queue.SimpleQueue()) for _ in range(2)]

    def take_turns(own, other):
        def function(x):
            if own.rate == 2:
                other.turn.put(None), own.turn.get(timeout=60)
            y = scaled(own, x)
            if own.rate == 2:
                other.turn.put(None), own.turn.get(timeout=60)
            return y

        return jit(function)

    functions = [take_turns(*both), take_turns(*both[::-1])]
    threads = [threading.Thread(target=function, args=(1.0,)) for function in functions]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    both[1].rate = 5.0
    assert [float(function(1.0)) for function in functions] == [2, 5]
    assert [len(settings.traces) for settings in both] == [1, 2]


def all_code(code):
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from all_code(inner)


@pytest.mark.parametrize("module", [argparse, asyncio.tasks, pdb])
def test_stack_heights_agree_with_the_compiler(module):
    for code in all_code(compile(inspect.getsource(module), module.__file__, "exec")):
        instructions = decode(code)
        heights = stack_heights(code, instructions)
        assert 0 <= min(heights.values()) <= max(heights.values()) <= code.co_stacksize
        for start, height in heights.items():
            _, end, opcode, _ = instructions[start]
            if dis.opname[opcode] in ("LOAD_FAST", "POP_TOP", "STORE_FAST") and end in heights:
                assert heights[end] == height + (1 if dis.opname[opcode] == "LOAD_FAST" else -1)
