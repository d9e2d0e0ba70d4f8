"""Python and NumPy scalars give the same dtypes and values as arguments of a transform as in a plain call."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import compiling, eager, kind_of, raises
from tracejit import checkpoint, eval_shape, grad, jit, lax, run_steps, value_and_grad, vmap

HALF = tnp.ones(2, "float16")


def scaled(a, b):
    return tnp.array([a, b]) * HALF


def described(results):
    return [(kind_of(x), x.tolist()) for x in results]


def constructed(a, b):
    made = [tnp.array([a, b]), tnp.asarray(a), tnp.array([[a * 2, -b], [abs(a) / b, 1]]), tnp.full(2, a + b)]
    made += [tnp.linspace(b, a, 2), tnp.r_[a, b], tnp.stack([a, b]), tnp.full_like(a, 3), tnp.squeeze(a)]
    made += [tnp.array(divmod(a, b)), tnp.asarray(np.sqrt(b * b)), tnp.asarray(np.float64(2) * a)]
    made += [tnp.asarray(tnp.abs(a)), tnp.array([round(a)]), tnp.array([a, tnp.float16(1)])]
    return [*made, *(x[..., None] * HALF[0] for x in made), round(b) * tnp.ones(2, "int8")]


@pytest.mark.parametrize("arguments", [(1e5, 2.0), (100000, 2), (np.float64(1e5), 2.0), (tnp.abs(1e5), 2.0)])
def test_constructors_agree_with_the_plain_call(arguments):
    with np.errstate(over="ignore"):
        expected = described(constructed(*arguments))
    assert described(jit(constructed)(*arguments)) == expected


def test_a_list_of_python_floats_is_float32_under_every_transform():
    transformed = [
        scaled,
        jit(scaled),
        jit(jit(scaled)),
        jit(checkpoint(scaled)),
        jit(lambda a, b: vmap(lambda _: scaled(a, b))(HALF)[0]),
        lambda a, b: value_and_grad(lambda a: (a, scaled(a, b)), has_aux=True)(a)[0][1],
        lambda a, b: lax.cond(True, scaled, scaled, a, b),
        lambda a, b: lax.scan(lambda c, _: (c, scaled(*c)), (a, b), length=1)[1][0],
    ]
    assert described(f(1e5, 2.0) for f in transformed) == [("float32", [1e5, 2.0])] * len(transformed)
    assert eval_shape(lambda a: tnp.asarray(a), 1.0).dtype == np.float32


@pytest.mark.parametrize("mode", [eager, jit])
def test_a_differentiated_number_keeps_its_precision_and_its_range(mode):
    slope = mode(grad(lambda x: tnp.sin(tnp.array([x, 1.0])).sum() + tnp.asarray(x)))(0.1)
    assert float(slope) == pytest.approx(np.cos(0.1) + 1, rel=1e-15)
    value, _ = mode(value_and_grad(lambda x: (tnp.full(2, x) * HALF).sum()))(1e5)
    assert (kind_of(value), float(value)) == ("float32", 2e5)


def test_calls_with_each_class_of_scalar_get_their_own_trace():
    wrapped = jit(lambda a: tnp.asarray(a))
    cases = [(0.5, "float32"), (np.float64(0.5), "float64"), (tnp.abs(0.5), "weak float64")]
    for function in (wrapped, jit(lambda a: wrapped(a))):
        for x, kind in [*cases, *cases[::-1]]:
            assert [kind_of(function(x)) for _ in range(3)] == [kind] * 3


def test_a_function_that_cannot_tell_the_classes_apart_compiles_once():
    halve = jit(lambda x: x / 2)
    with compiling(1):
        assert halve(halve(np.float64(halve(8.0)))) == 1


def test_python_bools_are_ints_in_arithmetic():
    def compute(a, b, x):
        return a + b, a - b, -a, (x > 0) - (x < 0), (a & b) + (a | b), x**-1

    assert [x.item() for x in jit(compute)(True, True, -2)] == list(compute(True, True, -2))
    add = jit(lambda a, b: a + b)
    assert [add(x, x).item() for x in (np.True_, True, np.True_)] == [True, 2, True]


def test_a_traced_negative_power_of_an_integer_raises():
    with raises(ValueError, "negative power", "-1"):
        jit(lambda n: 2**n)(-1)


@pytest.mark.parametrize("steps", [1, 4])
def test_a_step_sees_python_numbers_however_many_share_a_call(steps):
    def step(state, x):
        return state, tnp.asarray(x) * HALF

    _, metrics = run_steps(step, HALF, [1e5] * 3, steps_per_execution=steps, progress=False)
    assert described([metrics]) == [("float32", [[1e5, 1e5]] * 3)]


def test_a_list_is_not_rounded_on_its_way_to_float64():
    x = tnp.zeros(1, "float64")
    made = tnp.full_like(x, [0.1]), tnp.linspace([0.1], 1, 2, dtype="float64"), tnp.polyint(x, k=[0.1])[1:]
    assert [y.ravel()[0].item() for y in made] == [0.1] * 3
