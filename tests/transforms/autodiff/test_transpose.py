"""Transposition, as a function from Program to Program."""

import dataclasses

import numpy as np

from tests.probes import raises
from tests.programs import f64, names, only, primitive, program_of, run
from tracejit import lax
from tracejit.primitives import elementwise, reductions
from tracejit.primitives.higher_order import calls
from tracejit.trace.errors.source_lines import UNKNOWN_SOURCE
from tracejit.transforms.autodiff.cotangents import DENSE, MASKED, ZERO
from tracejit.transforms.autodiff.transpose import transpose_program
from tracejit.transforms.batching import batch_program

X = f64()


def test_uses_become_sums_and_an_unused_input_gets_a_symbolic_zero():
    program = program_of(lambda a, x, unused: [a * x + x, -x], X, X, X)
    transposed, kinds = transpose_program(program, (False, True, True), (DENSE, DENSE))
    assert (kinds, run(transposed, 3, 1, 10)) == ((DENSE, ZERO), [-6])
    transposed, _ = transpose_program(program, (False, True, True), (ZERO, DENSE))
    assert names(transposed) == ["neg"]


def test_the_mask_of_a_select_keeps_an_infinite_slope_out():
    program = program_of(
        lambda a, x: [elementwise.select(a < np.inf, a * x, elementwise.like(0, x))], f64(2), f64(2)
    )
    assert run(transpose_program(program, (False, True), (DENSE,)).program, [2, np.inf], [1, 1]) == [[2, 0]]
    transposed, kinds = transpose_program(program, (False, True), (DENSE,), masks=True)
    assert (kinds, run(transposed, [2, np.inf], [1, 1])) == ((MASKED,), [[2, 0], [True, False]])


def test_a_scan_runs_backward():
    program = program_of(lambda xs: [lax.scan(lambda c, x: (2 * c + x, None), np.float64(0), xs)[0]], f64(3))
    transposed, _ = transpose_program(program, (True,), (DENSE,))
    assert only(transposed, "scan").params["reverse"]
    assert run(transposed, 1) == [[4, 2, 1]]


def test_a_rule_takes_the_cotangent_of_every_result():
    seen = []

    def transpose(cotangents, x):
        seen.append([c is not None for c in cotangents])
        return [sum(k * c for k, c in zip((2, 3), cotangents) if c is not None)]

    own = primitive(lambda x: [2 * x, 3 * x], lambda x: [x, x], multiple=True, transpose=transpose)
    program = program_of(own, X)
    assert run(transpose_program(program, (True,), (DENSE, DENSE)).program, 1, 10) == [32]
    assert run(transpose_program(program, (True,), (ZERO, DENSE)).program, 10) == [30]
    assert seen == [[True, True], [False, True]]


def test_a_missing_rule_raises_by_name_or_falls_back_on_the_definition():
    bare, defined = primitive(np.negative), primitive(definition=lambda a, x: a * x)
    with raises(TypeError, "cannot transpose own"):
        transpose_program(program_of(lambda x: [bare(x)], X), (True,), (DENSE,))
    program = program_of(lambda a, x: [defined(a, x)], X, X)
    assert run(transpose_program(program, (False, True), (DENSE,)).program, 3, 2) == [6]


def test_a_rules_results_are_type_checked():
    for rule in (lambda c, x: [reductions.reduce_sum(c, axes=(0,))], lambda c, x: [c, c]):
        own = primitive(np.positive, transpose=rule)
        with raises(TypeError, "the transpose rule of own gave", "must give [float64[3]]"):
            transpose_program(program_of(lambda x, own=own: [own(x)], f64(3)), (True,), (DENSE,))


@dataclasses.dataclass(frozen=True, repr=False)
class Swapping(calls.CustomRule):
    """The backward rule of (x, y) -> (y, x)."""

    def specialize(self, nonzero):
        return calls.RuleProgram(program_of(lambda *c: c[::-1], *[X] * sum(nonzero)), nonzero, nonzero[::-1])


def test_a_backward_rule_is_traced_for_each_pattern_of_zeros():
    params = dict(name="swap", source=UNKNOWN_SOURCE, backward=Swapping(), residuals=0, results=(X, X))
    program = program_of(lambda *tangents: calls.custom_linear(*tangents, **params), X, X)
    transposed, kinds = transpose_program(program, (True, True), (DENSE, ZERO))
    assert (kinds, run(transposed, 5)) == ((ZERO, DENSE), [5])
    batched, _ = batch_program(program, (True, False), 2)
    transposed, kinds = transpose_program(batched, (True, True), (DENSE, ZERO))
    assert (kinds, run(transposed, [5, 6])) == ((ZERO, DENSE), [11])
