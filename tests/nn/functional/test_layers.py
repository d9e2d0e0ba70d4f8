"""Layers and losses under `jit` and `vmap` and on the simulator, against their eager selves.

tests/peers compares the eager values with PyTorch's.
"""

import re

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.nn.functional.layer_cases import CONSTANTS, TABLES, VARIABLES, run, used, values_and_gradients
from tests.numpy.tables import BFLOAT16, every_way, lines, normal
from tests.probes import assert_close
from tracejit import grad, jit, nn, random, tree, vmap
from tracejit.nn import functional as F

RANDOM = lines("""
    F.dropout(x, 0.3, key=key); F.dropout2d(image, key=key); F.dropout3d(image, key=key)
    F.alpha_dropout(x, 0.3, True, key=key); F.feature_alpha_dropout(image, 0.3, True, key=key)
    F.dropout1d(seq, key=key); F.rrelu(x, training=True, key=key); F.gumbel_softmax(x, 2.0, True, key=key)
""")
JAX_LAYOUT = "nn.dot_product_attention(q, k.swapaxes(1, 2), v.swapaxes(1, 2), bias, seen, is_causal=True)"


def first_rows(table):
    rows = {}
    for row in table:
        rows.setdefault(row.partition("(")[0], row)
    return list(rows.values())


GROUPS = {title: first_rows(table) for title, table in TABLES.items() if title != "idle dropouts"}
GROUPS["dropouts"] = RANDOM
GROUPS["attention"].append(JAX_LAYOUT)
GROUPS["embeddings"] += ["F.embedding_bag(words, table, starts)", "F.embedding_bag(bags, table, mode='max')"]
GROUPS["normalizations"].append("F.batch_norm(image, mean, scale, a, b)")
by_group = pytest.mark.parametrize("rows", GROUPS.values(), ids=list(GROUPS))


def operands(rows, dtype=np.float64):
    text = " ".join(rows)
    arrays = used(text, VARIABLES), used(text, {**CONSTANTS, "key": random.PRNGKey(3)})
    return tree.map(lambda x: tnp.asarray(x, dtype if x.dtype == np.float64 else None), arrays)


def outcomes(rows):
    return lambda variables, constants: [
        values_and_gradients(row, used(row, variables), {**constants, "nn": nn}) for row in rows
    ]


def test_every_layer_and_loss_has_a_row():
    spatial = re.compile("conv|pool|fold|^pad$|interpolate|upsample|grid|shuffle|local_response_norm")
    called = {row.partition("(")[0].removeprefix("F.") for rows in GROUPS.values() for row in rows}
    assert {name for name in F.__all__ if not spatial.search(name)} <= called


@by_group
@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
@pytest.mark.sweep
def test_compiled_values_and_gradients(rows, device):
    expected = outcomes(rows)(*operands(rows))
    with tracejit.default_device(device):
        got = jit(outcomes(rows))(*tracejit.device_put(operands(rows), tracejit.devices(device)[0]))
    assert_close(got, expected, 1e-10)


@by_group
@pytest.mark.sweep
def test_vmap_over_every_operand(rows):
    first = operands(rows)
    floats = tree.map(lambda x: x[::-1] if x.dtype == np.float64 else x, first)
    flipped = {
        name: x[::-1] for name, x in first[1].items() if name in ("labels", "gaps", "words", "key", "sizes")
    }
    second = (floats[0], {**floats[1], **flipped})
    if "text" in second[1]:
        second[1]["text"] = second[1]["text"][::-1]
    got = jit(vmap(outcomes(rows)))(*tree.map(lambda *examples: tnp.stack(examples), first, second))
    for example, arrays in enumerate((first, second)):
        assert_close(tree.map(lambda x, example=example: x[example], got), outcomes(rows)(*arrays), 1e-10)


@by_group
@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float16"), BFLOAT16], ids=str)
def test_results_keep_the_dtype(rows, dtype):
    variables, constants = operands(rows, dtype)
    given = {**variables, **constants}
    exact = tree.map(lambda x: x.astype(np.float64) if x.dtype == dtype else x, given)
    for row in rows:
        if "gumbel" in row:  # float64 draws other noise
            assert run(row, given)[0].dtype == dtype
            continue
        for got, expected in zip(run(row, {**given, "nn": nn}), run(row, {**exact, "nn": nn})):
            assert got.dtype == (dtype if expected.dtype == np.float64 else np.int64), row
            tolerance = 8 * float(tnp.finfo(dtype).eps) * max(float(abs(expected).max()), 1)
            np.testing.assert_allclose(
                np.asarray(got, float), np.asarray(expected), 0, tolerance, err_msg=row
            )


@pytest.mark.parametrize(
    "row",
    lines("""
        F.layer_norm(x, 4, a, b, p[0, 0]); F.batch_norm(x, None, None, a, b, True)
        F.cross_entropy(x, gaps, a * a)
        F.binary_cross_entropy(p, p2); F.binary_cross_entropy_with_logits(x, p, pos_weight=a)
        F.ctc_loss(logits, text, frames, sizes)
    """),
)
def test_first_and_second_derivatives_match_differences(row):
    variables, constants = operands([row])
    tracejit.check_grads(lambda given: run(row, {**given, **constants})[0], (variables,), 2)


@every_way
def test_the_gradient_of_ctc_loss_by_log_probs_is_the_true_one(compiled):
    slope = grad(lambda x, target: F.ctc_loss(x, target, [2], [1]))
    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        got = (jit(slope) if compiled else slope)(np.full((2, 1, 3), np.log(1 / 3)), np.array([[1]]))
    assert_close(got, [[[-1 / 3, -2 / 3, 0]]] * 2)


def test_ctc_loss_of_joined_targets_with_traced_lengths():
    logits, given = VARIABLES["logits"], [CONSTANTS[name] for name in ("joined", "frames", "sizes")]
    assert_close(jit(F.ctc_loss)(logits, *given), F.ctc_loss(logits, CONSTANTS["text"], *given[1:]))


def test_a_target_with_no_alignment_has_an_infinite_loss_and_no_gradient():
    got = tracejit.value_and_grad(F.ctc_loss)(normal(2, 4), [1, 2, 3], 2, 3)
    assert_close(got, (np.inf, np.zeros((2, 4))))


def test_what_is_ignored_cannot_spoil_a_loss():
    x = np.array([[0, np.log(3), -np.inf], [np.nan, np.inf, 0]])
    value, slope = tracejit.value_and_grad(F.cross_entropy)(x, np.array([1, -100]))
    assert_close((value, slope), (np.log(4 / 3), [[0.25, -0.25, 0], [0, 0, 0]]))


def test_large_inputs_do_not_cancel():
    x = np.float32([[1e6, 1e6 + 1]])
    assert_close(F.cross_entropy(x, [1]), np.log1p(np.exp(-1)), 1e-6)
    assert_close(F.layer_norm(x, 2, eps=0.0), [[-1, 1]], 1e-6)
    loss = F.binary_cross_entropy_with_logits(np.float32([40]), np.float32([1]))
    np.testing.assert_allclose(float(loss), np.exp(-40), 1e-6)


def test_scale_grad_by_freq_in_bags():
    def total(table):
        return F.embedding_bag([1, 1, 2, 3, 3, 3], table, [0, 3], scale_grad_by_freq=True, mode="sum").sum()

    assert_close(grad(total)(normal(4, 1)), [[0], [1], [1], [1]])


def test_entries_after_the_last_offset_are_in_no_bag():
    got = F.embedding_bag([1, 2, 3], np.arange(4.0)[:, None], [0, 2], include_last_offset=True)
    assert_close(got, [[1.5]])


@pytest.mark.parametrize("name", ["dropout", "alpha_dropout"])
def test_dropout_keeps_the_moments_that_it_should(name):
    x, drop = normal(40000) + (name == "dropout"), getattr(F, name)
    got = np.asarray(drop(x, 0.25, True, key=random.key(0)))
    assert abs(got.mean() - x.mean()) < 0.02
    assert abs(np.unique(got, return_counts=True)[1].max() / x.size - 0.25) < 0.01
    assert name == "dropout" or abs(got.var() - x.var()) < 0.03
    assert (got != np.asarray(drop(x, 0.25, True, key=random.key(1)))).any()
    assert_close(jit(lambda p: drop(x, p, True, key=random.key(0)))(0.25), got)
    assert not drop(x, 1.0, True, key=random.key(0)).any()


def test_rrelu_draws_a_uniform_slope_for_each_element():
    slopes = -np.asarray(F.rrelu(-np.ones(4000), 0.25, 0.75, True, key=random.key(0)))
    np.testing.assert_allclose(np.quantile(slopes, [0, 0.25, 0.5, 1]), [0.25, 0.375, 0.5, 0.75], atol=0.015)


def test_gumbel_softmax_draws_classes_and_has_the_soft_gradient():
    shares, key = np.array([0.1, 0.2, 0.7, 0]), random.key(0)
    logits = tnp.log(np.tile(shares[:, None], 4000))
    (soft, expected), (hard, got) = (
        tracejit.jvp(
            lambda x, hard=hard: F.gumbel_softmax(x, 0.5, hard, dim=0, key=key), (logits,), (normal(4, 4000),)
        )
        for hard in (False, True)
    )
    np.testing.assert_array_equal(hard, soft == soft.max(0))
    np.testing.assert_allclose(hard.mean(1), shares, atol=0.02)
    assert_close(
        (soft, got), (nn.softmax((logits + random.gumbel(key, (4, 4000), np.float64)) / 0.5, 0), expected)
    )


def test_grouped_mm_past_the_last_group_with_a_bias_and_a_wider_result():
    x, w = np.full((3, 2), 300, np.float16), np.full((2, 2, 1), 300, np.float16)
    got = F.grouped_mm(x, w, offs=[1, 2], bias=np.float16([1]), out_dtype=np.float32)
    assert (got.dtype, got.tolist()) == (np.float32, [[180001], [180001], [1]])


def test_attention_drops_its_weights():
    q, key = normal(2, 3, 4), random.key(0)
    weights = F.scaled_dot_product_attention(q, q, np.eye(3))
    got = F.scaled_dot_product_attention(q, q, np.eye(3), dropout_p=0.5, dropout_key=key)
    assert_close(got, F.dropout(weights, 0.5, key=key))
    x, packed = q[0], np.tile(np.eye(4), (3, 1))
    given = (x, x, x, 4, 1, packed, None, None, None, False, 0.5, np.eye(4), None)
    result, dropped = F.multi_head_attention_forward(*given, dropout_key=key)
    assert_close((result, dropped), (dropped @ x, F.dropout(weights[0], 0.5, key=key)))


@every_way
def test_shared_running_statistics_move_and_plain_ones_do_not(compiled):
    x = normal(4, 2, 3)
    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        mean, variance, plain = tracejit.shared(np.zeros(2)), tracejit.shared(np.ones(2)), np.ones(2)
        step = grad(lambda x: (F.batch_norm(x, mean, variance, training=True) ** 3).sum())
        (jit(step) if compiled else step)(x)
        got = F.batch_norm(x, mean, variance, eps=0.0)
        F.batch_norm(x, plain, plain, training=True)
    moved = 0.1 * x.mean((0, 2)), 0.9 + 0.1 * x.var((0, 2), ddof=1)
    assert_close((mean.get_value(), variance.get_value(), plain), (*moved, [1, 1]))
    assert_close(got, (x - moved[0][:, None]) / np.sqrt(moved[1][:, None]))


@pytest.mark.parametrize("name", ["l1_loss", "mse_loss", "smooth_l1_loss", "huber_loss"])
def test_a_broadcast_target_warns_at_the_callers_line(name):
    with pytest.warns(UserWarning, match=rf"{name}: the target size \(3,\) .* to \(3, 3\)") as caught:
        getattr(F, name)(normal(3, 1), normal(3))
    assert caught[0].filename == __file__


def test_a_class_check_goes_through_loops_checkpoints_and_inactive_examples():
    x, labels = normal(2, 3, 4), np.array([[3, 0, 1], [2, 2, 0]])

    def looped(x):
        step = tracejit.checkpoint(lambda total, batch: (total + F.cross_entropy(*batch), None))
        return tracejit.lax.scan(step, 0.0, (x, labels))[0]

    def guarded(x, labels):
        return tracejit.lax.cond(labels.max() < 4, lambda: F.cross_entropy(x, labels), lambda: x.sum() * 0)

    expected = vmap(grad(F.cross_entropy))(x, labels)
    assert_close(jit(grad(looped))(x), expected)
    assert_close(jit(vmap(grad(guarded)))(x, labels + np.array([[0], [9]])), expected.at[1].set(0))


def planned(function, *shapes):
    return tracejit.explain(function, *[tracejit.ShapeDtypeStruct(*given) for given in shapes])


def test_cross_entropy_stores_nothing_as_large_as_its_logits():
    assert planned(F.cross_entropy, ((256, 4096), "float32"), ((256,), "int64")).peak_bytes < 256 * 4096 / 10


def test_norms_store_little_but_their_result():
    image, vector = ((8, 64, 32, 32), "float32"), ((64,), "float32")
    inference = planned(F.batch_norm, image, *[vector] * 4)
    assert len(inference.kernels) <= 2
    assert inference.peak_bytes < 1.01 * 4 * np.prod(image[0])
    layer = planned(lambda x, w: F.layer_norm(x, 64, w, w), ((512, 64), "float32"), vector)
    assert len(layer.kernels) == 1


def test_masked_attention_does_not_store_its_scores():
    slope = grad(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask).sum())
    assert planned(slope, ((1, 4096, 16), "float32"), ((4096,), "bool")).peak_bytes < 4096 * 4096
