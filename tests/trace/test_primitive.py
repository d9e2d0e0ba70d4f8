"""A primitive that no pass has heard of works from its declaration alone, or is refused by name."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import assert_close, eager, raises
from tests.programs import f64, names, primitive, program_of, run
from tracejit import export, grad, jit, lax, vmap
from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import control
from tracejit.trace.contract import Traits, Unbatched
from tracejit.trace.ir.program import CALLS_PYTHON
from tracejit.trace.ir.regions import RegionInterface
from tracejit.trace.primitive import PRIMITIVES, Primitive
from tracejit.trace.rewriter import inline, rewrite, stage
from tracejit.trace.tracing.interpreter import evaluate

X = tnp.asarray(np.array([0.5, -1.5, 2.0]))


def test_primitives_register_by_name():
    assert PRIMITIVES["tanh"] is elementwise.tanh
    with raises(ValueError, "already a primitive named tanh"):
        Primitive("tanh", lambda x: x, np.tanh)
    with raises(TypeError, "own needs a reference or a definition"):
        primitive()


def test_every_primitive_that_gives_floats_says_how_it_is_differentiated():
    silent = {
        name
        for name, x in PRIMITIVES.items()
        if x.family != "other" and not (x.jvp or x.value_and_jvp or x.definition)
    }
    integers = {"iota", "not", "and", "or", "xor", "shift_left", "shift_right", "popcount", "size_value"}
    assert silent - {"fma"} == integers | {"eq", "ne", "lt", "le"}


@pytest.mark.parametrize("mode", [eager, jit])
def test_a_definition_is_enough(mode):
    cube = primitive(definition=lambda x: x * x * x)
    assert_close(mode(cube)(X), X**3)
    assert_close(mode(cube)(X * 1j), -1j * X**3)
    assert_close(mode(vmap(grad(grad(cube))))(X), 6 * X)


def test_references_definitions_and_lowerings_are_type_checked():
    with raises(TypeError, "the reference of own gave [float32[3]], but must give [float64[3]]"):
        primitive(lambda x: x.astype(np.float32))(X)
    with raises(TypeError, "the definition of own gave [float64[]], but must give [float64[3]]"):
        jit(primitive(definition=lambda x: x.sum()))(X)
    with raises(TypeError, "the lowering of own gave [float64[]]"):
        jit(primitive(np.positive, lowering=lambda platform, x: x.sum()))(X)


@pytest.mark.parametrize("family", ["elementwise", "other"])
@pytest.mark.parametrize("multiplier", [1, 1j])
def test_one_that_cannot_be_compiled_is_refused_by_name(family, multiplier):
    with raises(NotImplementedError, "the primitive own has no"):
        jit(primitive(np.square, family=family))(X * multiplier)


def test_a_loop_needs_only_its_region_interface_and_a_definition():
    def definition(*operands, test, body, consts):
        return control.while_loop(
            *operands[:consts], *evaluate(body, operands), test=test, body=body, consts=consts
        )

    do_while = primitive(
        infer=lambda *types, test, body, consts: body.output_types,
        definition=definition,
        multiple=True,
        regions=RegionInterface(consts="consts", test="test"),
    )
    types = [f64()] * 3
    test, body = stage(lambda w, x, dead: [x < 10], types), stage(lambda w, x, dead: [w * x, -dead], types)
    power = lambda w: do_while(w, w, w, test=test, body=body, consts=1)[0]
    bases = tnp.asarray(np.array([2.0, 20.0]))
    assert_close(jit(vmap(power))(bases), [16, 400])
    assert_close(jit(vmap(grad(power)))(bases), [32, 40])
    with tracejit.debug_nans():
        assert_close(jit(power)(bases[1]), 400)


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
@pytest.mark.parametrize("table", [[0.0, -0.0, np.inf], [2.0] * 3, np.arange(200.0), np.arange(70) * 1j])
def test_a_rule_may_make_constants(table, device):
    table = np.array(table)
    scale = primitive(definition=lambda x: x * tnp.asarray(table))
    with tracejit.default_device(device):
        assert (
            np.asarray(jit(scale)(tnp.ones_like(table))).tobytes() == (np.ones_like(table) * table).tobytes()
        )


def test_a_constant_is_differentiated_batched_and_exported(tmp_path):
    slopes = lambda: tnp.asarray(np.array([1.0, 2.0, 3.0]))
    own = primitive(
        np.positive, family="elementwise", jvp=lambda primals, y, tangents: tangents[0] * slopes()
    )
    gradient = grad(lambda x: own(x).sum())
    assert_close(jit(vmap(lambda x: gradient(x) * x))(tnp.ones((2, 3), np.float64)), [[1, 2, 3]] * 2)
    export.save(tmp_path / "f", lambda x: gradient(x) * x, X, targets=[])
    assert_close(export.load(tmp_path / "f")(X), X * slopes())


def test_a_rule_may_not_use_an_outer_tracer():
    with raises(TypeError, "a primitive's rule uses a traced float64[3] array"):
        jit(lambda x: stage(lambda y: [x + y], [x.type]) and x)(X)


def test_the_rewriter_replaces_keeps_or_inlines_each_equation():
    doubled = program_of(lambda x: [-(x + x)], f64())
    rules = {"exp": lambda x: doubled, "neg": lambda x: [x * 10]}
    rule = lambda equation, operands: rules.get(equation.primitive.name, lambda *args: None)(*operands)
    program = rewrite(program_of(lambda x: [elementwise.exp(x - 1)], f64()), rule)
    assert (names(program), run(program, 3)) == (["sub", "add", "mul"], [40])


def test_inlining_opens_the_calls_that_it_is_told_to():
    inner = jit(lambda x: -x)
    program = program_of(lambda x: [jit(lambda x: tracejit.checkpoint(inner)(inner(x)))(x)], f64())
    equations, _ = inline(program, program.inputs, lambda equation: equation.primitive.name == "call")
    assert [x.primitive.name for x in equations] == ["neg", "checkpoint"]


def test_commuting_operands_are_merged_only_if_each_is_used_as_often():
    total = primitive(definition=lambda x, y, z: x + y + z, traits=Traits(commutative=True))
    assert_close(jit(lambda x, y: total(x, y, y) - total(x, x, y))(X, 3 * X), 2 * X)


@pytest.mark.parametrize(("name", "registered"), [("exp", False), ("clamp", True)])
def test_a_name_does_not_make_a_primitive_an_operation_of_the_kernels(name, registered):
    own = Primitive(name, lambda x: x, np.abs, family="elementwise", registered=False)
    own.registered = registered
    with raises(NotImplementedError, f"the primitive {name} has no lowering"):
        jit(own)(X)


def test_a_body_stays_batched_if_a_definition_in_it_looks_across_the_batch():
    largest = primitive(
        definition=lambda x: x,
        batch=lambda operands, mapped: Unbatched(operands[0].max(0)),
        traits=Traits(spans_batch=True),
    )
    outer = primitive(definition=lambda x: largest(x))
    assert_close(vmap(lambda row: lax.map(outer, row))(tnp.stack([X, -X])), tnp.stack([abs(X)] * 2))
    loop = lambda x: lax.while_loop(lambda c: c[0] < x, lambda c: (c[0] + 9, outer(x)), (x * 0 - 3, x))[1]
    assert_close(vmap(loop)(X), tnp.full_like(X, 2))


def test_a_rule_that_returns_a_numpy_array_is_refused_by_name():
    wrong = np.ones(3)
    linear = primitive(np.positive, jvp=lambda x, y, t: linear(*t), transpose=lambda c, x: [wrong])
    for role, transformed in [
        ("transpose", grad(lambda x: linear(x).sum())),
        ("jvp", grad(lambda x: primitive(np.positive, jvp=lambda *args: wrong)(x).sum())),
        ("batching", vmap(primitive(np.positive, batch=lambda *args: wrong))),
    ]:
        with raises(TypeError, f"the {role} rule of own gave [<class 'numpy.ndarray'>]"):
            transformed(X)


def test_a_definition_that_prints_must_say_so(capsys):
    def definition(x):
        tracejit.debug.print("seen")
        return x

    with raises(TypeError, "the definition of own has undeclared effects"):
        jit(primitive(definition=definition))(X)
    declared = primitive(definition=definition, effects=lambda: CALLS_PYTHON)
    jit(lambda x: [declared(x), declared(x), x][-1])(X)
    assert capsys.readouterr().out == "seen\nseen\n"
