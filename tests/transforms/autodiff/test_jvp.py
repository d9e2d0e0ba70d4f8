"""Forward mode, as a function from Program to Program."""

import dataclasses

import numpy as np

from tests.probes import raises
from tests.programs import f64, names, only, primitive, program_of, run
from tracejit import lax
from tracejit.primitives import elementwise
from tracejit.primitives.higher_order import calls
from tracejit.transforms.autodiff.jvp import jvp_program
from tracejit.transforms.batching import batch_program

X = f64()


def test_only_nonzero_tangents_are_taken_and_given():
    program = program_of(lambda x, y: [x * y, y + 1, elementwise.floor(x), x < y], X, X)
    both, has_tangent = jvp_program(program, (True, False))
    assert has_tangent == (True, False, False, False)
    assert names(both).count("mul") == 2
    assert run(both, 2.5, 3, 10) == [7.5, 4, 2, True, 30]
    both, has_tangent = jvp_program(program, (True, False), (False, True, False, False))
    assert has_tangent == (True, True, False, False)
    assert run(both, 2.5, 3, 10)[4:] == [30, 0]


def test_a_tangent_spreads_through_a_loops_carries_and_no_further():
    def step(carry, _):
        a, b, _, d = carry
        return (a * 2, a, b, d + 1), None

    program = program_of(lambda *start: list(lax.scan(step, start, length=3)[0]), X, X, X, X)
    both, has_tangent = jvp_program(program, (True, False, False, False))
    assert has_tangent == (True, True, True, False)
    assert only(both, "scan").params["carries"] == 7
    assert run(both, 1, 0, 0, 0, 1) == [8, 4, 2, 3, 8, 4, 2]


def test_a_carry_that_never_changes_becomes_a_const():
    loop = lambda x, w: lax.while_loop(lambda s: s[0] < 20, lambda s: (s[0] * s[1], s[1]), (x, w))
    both, _ = jvp_program(program_of(lambda *args: list(loop(*args)), X, X), (False, True))
    assert only(both, "while").params["consts"] == 2
    assert run(both, 1, 3, 1) == [27, 3, 27, 1]


def test_branches_agree_on_their_tangents():
    program = program_of(lambda x, y: [lax.cond(y > 0, lambda: x * y, lambda: y)], X, X)
    both, _ = jvp_program(program, (True, False))
    assert [run(both, 2, y, 1) for y in (3, -3)] == [[6, 3], [-3, 0]]


def test_a_missing_rule_raises_by_name_or_falls_back_on_the_definition():
    bare = primitive(np.square)
    with raises(NotImplementedError, "the primitive own has no derivative rule", "# the use"):
        jvp_program(program_of(lambda x: [bare(x)], X), (True,))  # the use
    assert jvp_program(program_of(lambda x, y: [bare(y) * x], X, X), (True, False))[1] == (True,)
    defined = primitive(definition=lambda x: x * x)
    assert run(jvp_program(program_of(lambda x: [defined(x)], X), (True,))[0], 3, 1) == [9, 6]


def test_a_rule_may_compute_the_primal():
    def together(primals, tangents):
        y = elementwise.exp(primals[0])
        return y, y * tangents[0]

    own = primitive(np.exp, value_and_jvp=together)
    both, _ = jvp_program(program_of(lambda x: [own(x)], X), (True,))
    assert names(both) == ["exp", "mul"]
    assert run(both, 0, 5) == [1, 5]


def test_a_rules_results_are_type_checked():
    narrow = lambda x: elementwise.convert(x, dtype=np.dtype(np.float32))
    for rules in (
        {"jvp": lambda primals, result, tangents: narrow(tangents[0])},
        {"value_and_jvp": lambda primals, tangents: (narrow(primals[0]), tangents[0])},
    ):
        own = primitive(np.positive, **rules)
        with raises(TypeError, "the jvp rule of own gave [float32[]], but must give [float64[]]"):
            jvp_program(program_of(lambda x, own=own: [own(x)], X), (True,))


@dataclasses.dataclass(frozen=True, repr=False)
class Doubling(calls.CustomRule):
    """For (x, y) -> (x, y): each tangent that is not zero is doubled, and the others stay symbolic."""

    seen: list = dataclasses.field(default_factory=list, compare=False)

    def specialize(self, nonzero):
        self.seen.append(nonzero)
        program = program_of(
            lambda x, y, *tangents: [x, y, *(2 * t for t in tangents)], *[X] * (2 + sum(nonzero))
        )
        return calls.RuleProgram(program, nonzero, nonzero)


def test_a_custom_rule_is_traced_for_each_pattern_of_zeros():
    rule, body = Doubling(), program_of(lambda x, y: [x, y], X, X)
    program = program_of(
        lambda *args: calls.custom_jvp(*args, name="f", body=body, rule=rule, captured=0), X, X
    )
    assert not rule.seen
    both, has_tangent = jvp_program(program, (False, True))
    assert (has_tangent, run(both, 1, 2, 3)) == ((False, True), [1, 2, 6])
    both, has_tangent = jvp_program(batch_program(program, (True, False), 2)[0], (True, False))
    assert (has_tangent, run(both, [1, 2], 3, [4, 5])) == ((True, False), [[1, 2], [3, 3], [8, 10]])
    assert rule.seen == [(False, True), (True, False)]
