"""Partial evaluation and dead-code elimination, as functions from Program to Program."""

from tests.probes import raises
from tests.programs import f64, names, only, primitive, program_of, run
from tracejit import checkpoint, lax
from tracejit.primitives.elementwise import exp
from tracejit.trace.ir.regions import RegionInterface
from tracejit.trace.tracing.interpreter import run_reference
from tracejit.transforms.dead_code import keep_outputs
from tracejit.transforms.partial_eval import partial_eval

X = f64()


def test_the_known_part_gives_its_outputs_and_then_the_residuals():
    parts = partial_eval(program_of(lambda a, x: [a + 1, exp(a) * x + a], X, X), (False, True))
    assert (parts.unknown, parts.forwarded) == ((False, True), (True,))
    assert run(parts.known, 0) == [1, 1]
    assert (names(parts.rest), run(parts.rest, 2, 3, 4)) == (["mul", "add"], [14])


def test_a_scan_stacks_only_the_residuals_that_change():
    def loop(w, a, x):
        return list(lax.scan(lambda c, _: ((c[0] + 1, c[1] * c[0] * exp(w)), None), (a, x), length=5)[0])

    parts = partial_eval(program_of(loop, X, X, X), (False, False, True))
    assert parts.unknown == (False, True)
    assert sorted(x.shape for x in parts.known.output_types[1:]) == [(), (5,)]


def test_a_checkpoint_keeps_no_residuals():
    parts = partial_eval(program_of(lambda a, x: [checkpoint(lambda: exp(a) * x)()], X, X), (False, True))
    assert not parts.known.outputs
    assert names(only(parts.rest, "checkpoint").params["body"]) == ["exp", "mul"]


def test_a_loop_keeps_the_carries_that_its_results_and_its_test_need():
    def loop(*start):
        return list(
            lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] + s[2], s[2] * 2, -s[3]), start)
        )

    live, used = keep_outputs(program_of(loop, X, X, X, X), (False, True, False, False))
    assert used == (True, True, True, False)
    assert run(live, 0, 0, 1, 0) == [7]


def test_a_branch_keeps_the_operands_that_any_side_needs():
    program = program_of(lambda p, a, b, c: list(lax.cond(p > 0, lambda: (a, c), lambda: (b, c))), X, X, X, X)
    live, used = keep_outputs(program, (True, False))
    assert used == (True, True, True, False)
    assert [run(live, p, 1, 2, 3) for p in (1, -1)] == [[1], [2]]


def test_a_primitive_with_regions_and_no_rule_is_refused_by_name():
    own = primitive(
        run_reference, lambda *types, body: body.output_types, multiple=True, regions=RegionInterface()
    )
    body = program_of(lambda a, x: [a, a * x], X, X)
    with raises(NotImplementedError, "the primitive own has no partial evaluation rule"):
        partial_eval(program_of(lambda *args: own(*args, body=body), X, X), (False, True))


def test_branches_share_the_results_that_hold_their_residuals():
    branches = [lambda a, x: exp(a) * x, lambda a, x: (a + 1) * x, lambda a, x: (a * a) * x + (a - 5) * x]
    choice = program_of(lambda n, a, x: [lax.switch(n.astype(int), branches, a, x)], X, X, X)
    parts = partial_eval(choice, (False, False, True))
    assert len(only(parts.known, "cond").outputs) == 2
    for n, a, expected in (0, 0, 10), (1, 3, 40), (2, 3, 70):
        assert run(parts.rest, *run(parts.known, n, a), 10) == [expected]
