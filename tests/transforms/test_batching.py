"""Batching, as a function from Program to Program."""

import numpy as np

from tests.probes import raises
from tests.programs import f64, names, only, primitive, program_of, run
from tracejit import lax
from tracejit.primitives.reductions import reduce_max
from tracejit.trace.contract import Traits, Unbatched
from tracejit.transforms.batching import batch_program

X = f64()


def test_what_no_mapped_input_reaches_is_computed_once():
    program = program_of(lambda x, y: [x + y * y, y * 2], X, X)
    batched, mapped = batch_program(program, (True, False), 3)
    assert (mapped, run(batched, [1, 2, 3], 2)) == ((True, False), [[5, 6, 7], 4])
    assert [x.outputs[0].type for x in batched.equations if x.primitive.name == "mul"] == [X, X]
    batched, mapped = batch_program(program, (True, False), 3, (False, True))
    assert (mapped, run(batched, [1, 2, 3], 2)[1]) == ((True, True), [4, 4, 4])


def test_matrix_vector_products_become_one_matrix_multiplication():
    batched, _ = batch_program(program_of(lambda w, x: [w @ x], f64(4, 3), f64(3)), (False, True), 5)
    assert "broadcast" not in names(batched)
    assert only(batched, "dot_general").params["batch"] == ((), ())


def test_a_carry_is_mapped_only_if_a_mapped_value_reaches_it():
    step = lambda carry, x: ((carry[0] + x, carry[1] + 1), None)
    program = program_of(lambda a, b, xs: list(lax.scan(step, (a, b), xs)[0]), X, X, f64(2))
    batched, mapped = batch_program(program, (False, False, True), 2)
    assert (mapped, run(batched, 0, 0, [[1, 2], [3, 4]])) == ((True, False), [[3, 7], 2])


def test_a_small_loop_that_diverges_runs_one_element_at_a_time():
    program = program_of(lambda x: [lax.while_loop(lambda x: x < 10, lambda x: x * 2, x)], X)
    batched, _ = batch_program(program, (True,), 3)
    assert names(only(batched, "scan").params["body"]) == ["while"]
    assert run(batched, [1, 3, 20]) == [[16, 12, 20]]


def batch_maximum():
    batch = lambda operands, mapped: Unbatched(reduce_max(*operands, axes=(0,)))
    return primitive(np.positive, batch=batch, traits=Traits(spans_batch=True))


def test_a_rule_may_return_an_unbatched_result():
    greatest = batch_maximum()
    batched, mapped = batch_program(program_of(lambda x: [greatest(x), x / greatest(x)], X), (True,), 2)
    assert (mapped, run(batched, [1, 4])) == ((False, True), [4, [0.25, 1]])


def test_a_body_that_looks_across_the_batch_stays_batched():
    greatest, xs = batch_maximum(), np.arange(1.0, 17.0)
    bodies = {
        lambda x: [lax.scan(lambda c, _: (c + greatest(c), None), x, length=1)[0]]: xs + 16,
        lambda x: [lax.while_loop(lambda c: c < 17, lambda c: c + greatest(c), x)]: xs + 16,
        lambda x: [lax.cond(x < 9, greatest, lambda x: x, x)]: np.maximum(xs, 8),
    }
    for function, expected in bodies.items():
        assert run(batch_program(program_of(function, X), (True,), 16)[0], xs) == [expected.tolist()]


def test_a_missing_rule_raises_by_name_or_follows_from_the_declaration():
    bare = primitive(np.flip)
    with raises(NotImplementedError, "the primitive own has no batching rule"):
        batch_program(program_of(lambda x: [bare(x)], f64(2)), (True,), 2)
    for own in (
        primitive(definition=lambda x: x[::-1]),
        primitive(lambda x: np.flip(x, -1), traits=Traits(core_rank=1)),
    ):
        batched, _ = batch_program(program_of(lambda x, own=own: [own(x)], f64(2)), (True,), 2)
        assert run(batched, [[1, 2], [3, 4]]) == [[[2, 1], [4, 3]]]


def test_a_rules_results_are_type_checked():
    own = primitive(np.positive, batch=lambda operands, mapped: operands[0][0])
    with raises(TypeError, "the batching rule of own gave [float64[]], but must give [float64[2]]"):
        batch_program(program_of(lambda x: [own(x)], X), (True,), 2)


def test_what_a_divergent_loop_or_branch_only_passes_on_stays_shared():
    def passing(w, x):
        x, looped = lax.while_loop(lambda c: c[0] < 10, lambda c: (c[0] * c[1], c[1]), (x, w))
        idle = lambda w: lax.fori_loop(0, 2, lambda i, w: w, w)
        return [x, looped, lax.cond(x > 12, idle, lambda w: w, w)]

    batched, mapped = batch_program(program_of(passing, X, X), (False, True), 3)
    assert (mapped, run(batched, 2, [1, 3, 11])) == ((True, False, False), [[16, 12, 11], 2, 2])
