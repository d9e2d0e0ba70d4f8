"""The IR: its printer, its checker, its equality and its interpreter."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import grad, jit, lax, make_ir, vmap
from tracejit.trace.ir.program import Equation, Program, Var, check_program
from tracejit.trace.tracing.interpreter import run_reference

X = np.arange(3, dtype=np.float32)


def test_a_program_prints_one_typed_equation_a_line():
    assert str(make_ir(lambda x, y: tnp.sum(tnp.sin(x) * y + 2))(X, X)).splitlines() == [
        "program(a: float32[3], b: float32[3]):",
        "  c: float32[3] = sin(a)",
        "  d: float32[3] = mul(c, b)",
        "  e: float32[3] = add(d, 2.0)",
        "  f: float32[] = reduce_sum(e, axes=(0,))",
        "  return f",
    ]


def test_nested_programs_are_indented_and_never_reuse_a_name():
    def function(x):
        return lax.scan(lambda c, v: (lax.cond(v > 0, tnp.sin, tnp.cos, c), None), x[0], x)[0]

    lines = str(make_ir(function)(X)).splitlines()
    assert any(line.startswith("    body(") for line in lines)
    assert sum(line.startswith("        branches[") for line in lines) == 2
    names = [word.split("(")[-1] for line in lines for word in line.split() if word.endswith(":")]
    names = [name for name in names if name[:-1].isalpha()]
    assert len(names) == len(set(names)) > 8


def test_a_returned_literal_shows_its_type():
    assert str(make_ir(lambda: tnp.ones((2, 3)))()).endswith("return 1.0: float32[2,3]")


def malformed():
    good = make_ir(lambda x: tnp.cos(tnp.sin(x)))(X)
    first, second = good.equations
    retyped = Equation(
        first.primitive, first.inputs, {}, [Var(first.outputs[0].type.stacked(2))], first.source
    )
    loop = make_ir(lambda x: lax.map(tnp.sin, x))(X)
    (equation,) = loop.equations
    hollow = Program(equation.params["body"].inputs, [], equation.params["body"].outputs)
    broken = Equation(
        equation.primitive,
        equation.inputs,
        {**equation.params, "body": hollow},
        equation.outputs,
        equation.source,
    )
    integer = Var(first.inputs[0].type.with_dtype(np.dtype(np.int32)))
    refused = Equation(first.primitive, [integer], {}, first.outputs, first.source)
    return [
        (Program(good.inputs, [second, first], good.outputs), "an operand of cos"),
        (Program(good.inputs, [first], good.outputs), "an output is not defined"),
        (Program(good.inputs, [first, first, second], good.outputs), "assigned twice"),
        (Program(good.inputs, [retyped], retyped.outputs), "gives [float32[3]], not [float32[2,3]]"),
        (Program(loop.inputs, [broken], loop.outputs), "an output is not defined"),
        (Program([integer], [refused], refused.outputs), "refuses its operands"),
    ]


@pytest.mark.parametrize(("program", "problem"), malformed(), ids=range(6))
def test_the_checker_finds(program, problem):
    with raises(AssertionError, "malformed Program", problem):
        check_program(program)


def test_programs_are_equal_if_they_compute_the_same_from_the_same_lines():
    def program(scale, x=X):
        return make_ir(lambda x: tnp.sin(x) * scale)(x)

    assert program(2.0) == program(2.0)
    assert hash(program(2.0)) == hash(program(2.0))
    assert program(np.nan) == program(np.nan)
    assert program(0.0) != program(-0.0)
    assert program(2.0) != program(3.0)
    assert program(2.0) != program(2.0, X.astype(np.float64))


def test_every_equation_keeps_the_users_line_through_rewrites():
    def function(x):
        return lax.fori_loop(0, 3, lambda i, v: tnp.sin(v), x)  # the only line

    program = make_ir(vmap(grad(jit(function))))(X)
    sources = {
        equation.source.text
        for equation in program.all_equations()
        if equation.primitive.name in ("sin", "cos")
    }
    assert len(sources) == 1
    assert sources.pop().endswith("# the only line")


@pytest.mark.sweep
def test_ten_thousand_equations_need_no_recursion():
    def chain(x):
        for _ in range(5000):
            x = x * 1.0001 + 0.5
        assert x > 0
        return x

    slope = 1.0001**5000
    assert_close(grad(chain)(1.0), slope, 1e-10)

    def unchecked(x):
        for _ in range(5000):
            x = x * 1.0001 + 0.5
        return x

    program = make_ir(vmap(unchecked))(np.zeros(2))
    check_program(program)
    assert len(str(program).splitlines()) > 10_000
    assert_close(run_reference(program, [np.zeros(2)])[0], [5000 * (slope - 1)] * 2, 1e-10)
    assert_close(jit(unchecked)(0.0), 5000 * (slope - 1), 1e-10)
