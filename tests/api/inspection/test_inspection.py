"""make_ir, eval_shape, typeof and explain, and what importing the package loads."""

import subprocess
import sys

import numpy as np

import tracejit.numpy as tnp
from tests.probes import compiling, raises
from tracejit import ShapeDtypeStruct, eval_shape, explain, grad, jit, lax, make_ir, typeof, vmap

HUGE = ShapeDtypeStruct((10**6, 10**6), np.float32)


def test_eval_shape_computes_and_allocates_nothing():
    def function(params, scale):
        rows = lax.map(tnp.sum, params["w"])
        return {"gradient": grad(lambda w: (w @ w).sum())(params["w"]), "rest": (rows, scale * 2, None)}

    with compiling(0):
        result = eval_shape(function, {"w": HUGE}, scale=1)
    weak = ShapeDtypeStruct((), int, weak_type=True)
    assert result == {"gradient": HUGE, "rest": (ShapeDtypeStruct((10**6,), float), weak, None)}
    assert eval_shape(vmap(tnp.sum), HUGE).shape == (10**6,)
    assert eval_shape(lambda: tnp.ones((10**6, 10**6)) + 1) == HUGE


def test_eval_shape_works_inside_a_trace_and_records_nothing():
    def function(x):
        return tnp.zeros(eval_shape(lambda y: tnp.outer(x, y), x).shape)

    program = make_ir(function)(np.ones(3))
    assert (program.equations, str(program.output_types)) == ((), "[float32[3,3]]")


def test_a_stand_in_has_no_value():
    with raises(TypeError, "the argument x"):
        eval_shape(lambda x: x if x > 0 else -x, ShapeDtypeStruct((), float))


def test_inspection_honours_static_arguments():
    def repeat(x, times):
        return tnp.concatenate([x] * times)

    class Model:
        @jit(static_argnums=(0, 2))
        def repeat(self, x, times):
            return repeat(x, times)

    x = np.ones(2)
    assert make_ir(repeat, static_argnums=1)(x, 3).output_types[0].shape == (6,)
    assert make_ir(repeat, static_argnums=1)(x, times=3).output_types[0].shape == (6,)
    assert eval_shape(jit(repeat, static_argnames="times"), x, times=3).shape == (6,)
    assert eval_shape(Model().repeat, x, 3).shape == (6,)
    assert explain(jit(repeat, static_argnums=1), x, 3).ir.output_types[0].shape == (6,)


def test_a_captured_array_is_an_input_and_not_a_constant():
    table = np.arange(1000.0)
    program = make_ir(lambda x: x * table + table)(1.0)
    assert str(program.input_types) == "[float64[1000], float64[]]"


def test_typeof():
    assert typeof(1.0) == typeof(np.float64(1)) == ShapeDtypeStruct((), np.float64, weak_type=True)
    assert typeof(True) == ShapeDtypeStruct((), bool)
    assert typeof(np.ones((2, 3), np.int8)) == ShapeDtypeStruct([2, 3], "int8")
    assert repr(typeof(1)) == "ShapeDtypeStruct(shape=(), dtype=int64, weak_type=True)"
    assert (HUGE.ndim, HUGE.size, typeof(HUGE)) == (2, 10**12, HUGE)
    seen = []
    vmap(lambda x: seen.append(typeof(x)))(tnp.ones((2, 3)))
    assert seen == [ShapeDtypeStruct((3,), float)]
    with raises(TypeError, "typeof", "str"):
        typeof("text")
    with raises(ValueError, "negative"):
        ShapeDtypeStruct((-1,), float)
    with raises(TypeError, "ShapeDtypeStruct", "shape must be", "3"):
        ShapeDtypeStruct(3, float)


def test_explain_shows_every_stage():
    def function(x):
        return tnp.exp(x) + 1  # the kernel's line

    explanation = explain(function, ShapeDtypeStruct((1024,), float))
    (kernel,) = explanation.kernels
    assert [source.text.endswith("# the kernel's line") for source in kernel.sources] == [True]
    assert "exp" in str(explanation.ir)
    assert "vector<" in explanation.mlir
    assert "x float>" in explanation.llvm
    assert "main" in explanation.assembly
    assert explanation.peak_bytes == 4096
    assert repr(explanation).startswith("1 kernel, 4,096 bytes")
    with raises(ValueError, "'avx2'", "'z80'"):
        explain(function, 1.0, target="z80")


def test_eager_work_loads_neither_mlir_llvm_nor_scipy():
    code = """
import sys, tracejit, tracejit.numpy as tnp
function = tracejit.jit(tnp.sin)
tracejit.vmap(tracejit.grad(tnp.tanh))(tnp.ones(2)), tracejit.make_ir(function)(1.0)
print(sorted({"mlir", "llvmlite", "scipy", "tqdm", "jax", "torch"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_large_parts_are_loaded_on_first_use_even_inside_a_trace():
    code = """
import sys, tracejit
parts = "nn.functional", "scipy.stats", "transforms.partition.emission"
print([part for part in parts if "tracejit." + part in sys.modules], "stats" in dir(tracejit.scipy))
def function(x):
    print("traced")
    return tracejit.nn.functional.relu(x) + tracejit.scipy.stats.expon.logpdf(x + 1)
function = tracejit.jit(function)
print([float(function(x)) for x in (0.0, 2.0, -0.5)], hasattr(tracejit.nn, "missing"))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "[] True\ntraced\n[-1.0, -1.0, -0.5] False\n", done.stderr


def test_explain_says_why_two_operations_were_not_fused():
    def function(x):
        sums = tnp.cumsum(x)  # producer
        return tnp.sin(sums[::-1])  # consumer

    report = explain(function, np.ones(50, np.float32))
    (refusal,) = report.unfused
    assert (refusal.producer, str(refusal.type), refusal.consumer) == ("cumulative", "float32[50]", "sin")
    assert refusal.source.text.endswith("# producer") and refusal.consumer_source.text.endswith("# consumer")
    for shown in (repr(report), report._repr_html_()):
        assert f"cumulative ({refusal.source.brief}) stores float32[50] for sin" in shown
        assert "a cumulative operation has loops of its own" in shown
    assert "running add=" in repr(report.plan)
