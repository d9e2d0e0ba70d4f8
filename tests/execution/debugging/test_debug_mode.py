"""`debug_mode` finds each kind of planted fault, and finds none in right programs that round badly."""

import dataclasses
import re

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import debug, debug_mode, grad, io_callback, jit, lax, random, vmap
from tracejit.errors import CompilerError, StaleTraceError
from tracejit.kernels import buffers
from tracejit.kernels.fusion import driver
from tracejit.kernels.ir import index
from tracejit.kernels.ir.plan import Memory
from tracejit.kernels.prepare import decompose
from tracejit.kernels.verifier import structure
from tracejit.primitives import elementwise
from tracejit.trace.ir.program import Equation, Program, Var
from tracejit.transforms.optimize import algebra

X = np.linspace(0.1, 2, 200, dtype=np.float32).reshape(10, 20)


@pytest.fixture(params=["cpu", "gpu-sim"])
def device(request):
    tracejit.clear_caches()
    with tracejit.default_device(request.param):
        yield request.param
    tracejit.clear_caches()


def model(x):
    y = tnp.cumsum(x * x, axis=0)
    z = tnp.sin(y)  # the line at fault
    return tnp.cumsum(z, axis=1)


def looped(x):
    return lax.fori_loop(0, 3, lambda i, x: model(x), x)


def report(function):
    with debug_mode(), pytest.raises(CompilerError) as caught:
        jit(function)(X)
    return str(caught.value)


def plant_in_kernels(monkeypatch, change):
    finish = driver._Walk._kernel

    def faulty(walk, group):
        kernel = finish(walk, group)
        return kernel.with_stores(list(map(change, kernel.stores))) if "sin" in kernel.operations else kernel

    monkeypatch.setattr(driver._Walk, "_kernel", faulty)


def sine(x):
    return tnp.sin(x)  # the line at fault


@pytest.mark.parametrize("function", [model, looped, grad(lambda x: (model(x) ** 2).sum())])
def test_a_wrong_rewrite_in_simplify(monkeypatch, device, function):
    rewrite = algebra.rewrite

    def faulty(builder, primitive, inputs, *rest):
        if primitive is elementwise.sin:
            return builder.emit(elementwise.tanh, *inputs)
        return rewrite(builder, primitive, inputs, *rest)

    monkeypatch.setattr(algebra, "rewrite", faulty)
    message = report(function)
    assert "after the pass simplify" in message
    assert message.endswith("# the line at fault")


def test_a_slightly_wrong_rule_in_decompose(monkeypatch, device):
    monkeypatch.setitem(decompose._RULES, elementwise.sin, lambda x: [elementwise.sin(x) * 1.0001])
    message = report(lambda x: sine(x) + 1)
    assert "after the pass decompose" in message
    assert message.endswith("# the line at fault")


def test_a_pass_that_makes_malformed_ir(monkeypatch, device):
    def faulty(program):
        first, *rest = program.equations
        lost = Equation(first.primitive, [Var(x.type) for x in first.inputs], {}, first.outputs, first.source)
        return Program(program.inputs, [lost, *rest], program.outputs)

    monkeypatch.setattr(decompose, "recompute", faulty)
    with tracejit.config.override(check_ir=False):
        message = report(sine)
    assert re.search(r"pass decompose made a malformed Program: an operand of sin at .*mode.py", message)


@pytest.mark.parametrize("function", [model, looped])
def test_a_kernel_with_wrong_values(monkeypatch, device, function):
    square = lambda v: v * v
    plant_in_kernels(monkeypatch, lambda store: dataclasses.replace(store, value=square(store.value)))
    message = report(function)
    assert re.search(r"the kernel float32\[200\] = .*sin", message)
    assert "# the line at fault" in message
    assert "where the interpreter gives" in message


@pytest.mark.parametrize(("shift", "words"), [(1, "past the end"), (-1, "before the start")])
def test_a_stray_write(monkeypatch, device, shift, words):
    monkeypatch.setattr(structure, "_bounds_problem", lambda *access: None)  # as for a computed offset
    moved = lambda store: dataclasses.replace(store, offset=index.shift(store.offset, 16 * shift))
    plant_in_kernels(monkeypatch, moved)
    message = report(sine)
    assert f"wrote {words} of a float32[10,20] result" in message
    assert message.endswith("# the line at fault")


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_an_unwritten_result(monkeypatch, device, dtype):
    partial = lambda store: dataclasses.replace(store, guard=index.within(store.offset, 192))
    plant_in_kernels(monkeypatch, partial)
    assert "left 8 of 200 elements unwritten, the first at [9, 12]" in report(lambda x: sine(x).astype(dtype))


def test_a_buffer_plan_that_overlaps_live_values(monkeypatch, device):
    pack = buffers._pack

    def faulty(block, storages, outside):
        total = pack(block, storages, outside)
        for storage in storages.values():
            storage.place *= storage.kind is not Memory.ARENA
        return total

    monkeypatch.setattr(buffers, "_pack", faulty)
    function = lambda x: tnp.cumsum(x, 0)[::-1] * tnp.cumsum(x, 1)[::-1]
    with tracejit.config.override(check_ir=False):
        assert "the pass plan_buffers made malformed kernel IR" in report(function)
    monkeypatch.setattr(buffers, "check_plan", lambda *plan: None)
    assert "each kernel is right alone, but with its buffer plan" in report(function)


@dataclasses.dataclass
class Options:
    rate: float = 2.0
    squash: bool = False
    axis: int = 0
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.ones(20, np.float32))


@pytest.mark.parametrize(
    ("changed", "words", "line"),
    [
        (Options(rate=3.0), "was 2.0 and is now 3.0", "rate"),
        (Options(squash=True), "now does tanh where it did sin", "squash"),
        (Options(axis=1), "axis of cumulative was 0 and is now 1", "axis"),
        (
            Options(weights=np.zeros(20, np.float32)),
            "a captured float32[20] array now holds other",
            "weights",
        ),
    ],
)
def test_a_function_that_draws_from_an_iterator(changed, words, line):
    source = iter([Options(), Options(), changed])

    @jit
    def f(x):
        options = next(source)
        x = lax.scan(lambda c, _: (c * options.rate, None), x, length=2)[0]
        x = tnp.tanh(x) if options.squash else tnp.sin(x)
        x = tnp.cumsum(x, options.axis)
        return x + options.weights

    before = [f(X) for _ in range(3)][-1]
    with debug_mode():
        np.testing.assert_array_equal(f(X), before)
        with pytest.raises(StaleTraceError, match=re.escape(words)) as caught:
            f(X)
    assert f"options.{line}" in str(caught.value).splitlines()[-1]
    np.testing.assert_array_equal(f(X), before)


def test_functions_that_each_trace_defines_anew_are_no_mutation(capsys):
    @jit
    def f(x):
        double = tracejit.custom_vjp(lambda x: 2 * x)
        double.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))
        debug.callback(lambda v: print(v, x.shape), x)
        return grad(double)(x) + double(x)

    with debug_mode():
        assert [f(1.0), f(2.0)] == [4, 6]
    assert capsys.readouterr().out == "1.0 ()\n2.0 ()\n"


def test_effects_happen_once_and_state_is_kept(device):
    drawn, total = [], tracejit.shared(tnp.zeros(3))

    def draw():
        drawn.append(np.float32(len(drawn)))
        return drawn[-1]

    @jit(donate_argnums=0)
    def f(x):
        step = lambda c, _: (c + io_callback(draw, tracejit.ShapeDtypeStruct((), "float32")), None)
        total.set_value(total.get_value() + lax.scan(step, x, length=4)[0])
        return x + 1

    x = tnp.ones(3)
    with debug_mode():
        assert f(x).tolist() == [2, 2, 2]
        with pytest.raises(IndexError, match="index 7"):
            jit(lambda x, i: x[i])(X[0, :3], 7)
    assert (len(drawn), total.get_value().tolist(), x.is_deleted()) == (4, [7, 7, 7], True)


def newton(a):
    step = lambda s: (s[1], tnp.minimum(s[1], (s[1] + a / s[1]) / 2))
    return lax.while_loop(lambda s: s[0] != s[1], step, (a + 2, a + 1))[1]


SENSITIVE = {
    "cancellation": lambda x: (x * x + 1e4) - (tnp.exp(2 * tnp.log(x)) + 1e4),
    "thresholds": lambda x: (tnp.floor(tnp.exp(tnp.log(tnp.round(x * 10)))), tnp.exp(tnp.log(x)) == x),
    "chaos": lambda x: lax.fori_loop(0, 100, lambda i, v: 1 - 1.9 * tnp.sin(v) * v, x / 3),
    "ties": lambda x: tnp.argmax(tnp.sin(x) ** 2 + tnp.cos(x) ** 2, axis=1),
    "settling": lambda x: vmap(newton)(x[0]),
    "singular": lambda x: tnp.linalg.solve(x[:6, :6], x[0, :6]),
    "libraries": lambda x: (tnp.fft.rfft(x), tnp.sort(-x), random.normal(random.key(0), (5,))),
    "constants": lambda x: (tnp.zeros(5).at[1:3].add(x[0, :2]), tnp.concatenate([x, tnp.ones((2, 20))]), 1.0),
    "halves": lambda x: tracejit.nn.softmax(x.astype("bfloat16") @ x.T.astype("bfloat16")),
}


@pytest.mark.parametrize("name", SENSITIVE)
def test_no_false_alarm(device, name):
    f = jit(SENSITIVE[name])
    expected = f(X)
    with debug_mode():
        got = f(X)
    tracejit.tree.map(np.testing.assert_array_equal, tracejit.device_get(got), tracejit.device_get(expected))
    assert tracejit.tree.leaves(got)[0].device == tracejit.devices()[0]


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_how_far_a_bad_operand_spreads_through_a_transform_is_no_fault(bad):
    x = np.ones((12, 22), np.float32)
    x[0, 3] = bad
    with tracejit.debug_mode():
        spectrum = tracejit.jit(tnp.fft.rfft)(x)
    assert np.isfinite(spectrum).all(1).tolist() == [False] + [True] * 11
