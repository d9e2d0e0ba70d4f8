"""What the layers and losses refuse, in their own terms."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.nn.functional.layer_cases import CONSTANTS, VARIABLES, run, used
from tests.numpy.tables import lines

HEADS = (
    "F.multi_head_attention_forward(seq, memory, memory, 4, {}, packed, None, None, None, "
    "False, {}, w, b, {})"
)
SHAPES_AND_OPTIONS = f"""
    F.prelu(image, a[:3]) => ValueError 4 channels; F.gelu(x, True) => ValueError 'tanh'
    F.hardtanh(x, 1, 0) => ValueError min_val; F.celu(x, 0) => ValueError alpha
    F.relu6(x * 1j) => TypeError complex
    F.rrelu(x, 0.5, 0.25) => ValueError lower; F.rrelu(x, training=True) => TypeError needs a key
    F.gumbel_softmax(x) => TypeError needs a key; F.gumbel_softmax(x, 0) => ValueError tau
    F.dropout1d(image) => ValueError of shape; F.pdist(a) => ValueError of shape
    F.pdist(x, -1) => ValueError p to
    F.gaussian_nll_loss(x, y, scale) => ValueError var of shape
    F.linear_cross_entropy(x, w[:, :3], labels) => ValueError 4 features
    F.linear_cross_entropy(x, table, labels, linear_bias=a) => ValueError linear_bias
    F.triplet_margin_with_distance_loss(x, y, z, distance_function=2) => TypeError a function
    F.grouped_mm(x, w) => ValueError needs offs; F.grouped_mm(x, y, offs=ends) => ValueError mat_b of shape
    F.grouped_mm(x, w[None], offs=ends) => ValueError offs of shape
    F.softmax(x, 2) => AxisError axis 2; F.softshrink(x, -1) => ValueError lambd
    F.one_hot(x) => TypeError integers; F.one_hot(labels, 0) => ValueError num_classes
    F.linear(x, w[:, :3]) => ValueError input has 4 features but weight expects 3
    F.linear(x, form) => ValueError weight of shape; F.linear(x, table, a) => ValueError gives 5 features
    F.bilinear(x, y, form) => ValueError input1 has 4; F.bilinear(x[:2, :2], y, form) => ValueError input2
    F.in_projection(x, x, x, w, table, w) => ValueError key weight
    F.in_projection_packed(x, x, x, w) => ValueError packed weight; F.normalize(a) => AxisError axis 1
    F.pairwise_distance(x, w) => ValueError broadcast; F.cosine_similarity(x, w) => ValueError broadcast
    F.batch_norm(a, None, None) => ValueError of shape
    F.batch_norm(x, None, None) => ValueError needs running
    F.batch_norm(seq, mean, scale) => ValueError input has 2 channels but running_mean
    F.batch_norm(x, mean, None) => ValueError both; F.instance_norm(x) => ValueError more than 1 value
    F.batch_norm(x[:1], None, None, training=True) => ValueError more than 1 value
    F.group_norm(image, 3) => ValueError 4 channels into 3; F.layer_norm(x, 3) => ValueError last axes
    F.rms_norm(x, 4, y) => ValueError weight of shape; F.layer_norm(x * 1j, 4) => TypeError complex
    F.dropout(x) => TypeError needs a key; F.dropout(x, 1.5, False) => ValueError between 0 and 1, but got 1.5
    F.dropout2d(a) => ValueError of shape; F.embedding(x, table) => TypeError integers
    F.embedding(words, a) => ValueError weight of shape
    F.embedding(words, table, 5) => ValueError padding_idx 5
    F.embedding_bag(words, table) => ValueError needs offsets
    F.embedding_bag(bags, table, starts) => ValueError offsets
    F.embedding_bag(words, table, starts, per_sample_weights=shares) => ValueError mode='sum'
    F.mse_loss(x, w) => ValueError broadcast; F.l1_loss(x, y, reduction='avg') => ValueError 'mean'
    F.huber_loss(x, y, delta=0) => ValueError delta; F.binary_cross_entropy(p, p[0]) => ValueError target
    F.cross_entropy(x, words) => ValueError class indices of shape
    F.cross_entropy(x, a[:3]) => TypeError integers
    F.cross_entropy(x, labels, a[:3]) => ValueError 4 classes
    F.cross_entropy(x, p, ignore_index=0) => ValueError ignore
    F.cross_entropy(x, labels, label_smoothing=2) => ValueError label_smoothing
    F.multi_margin_loss(x, labels, 3) => ValueError p to be; F.margin_ranking_loss(x, y, a) => ValueError axes
    F.cosine_embedding_loss(x, y, signs) => ValueError target
    F.triplet_margin_loss(x, y, a) => ValueError axes
    F.ctc_loss(logits, text, frames, sizes, 4) => ValueError blank 4
    F.ctc_loss(logits, text, frames[:2], sizes) => ValueError input_lengths
    F.scaled_dot_product_attention(q, k, v) => ValueError broadcast
    F.scaled_dot_product_attention(x, k, v) => ValueError query has 4 features but key has 3
    F.scaled_dot_product_attention(q[:, :3], k, v, enable_gqa=True) => ValueError 2 key heads
    F.scaled_dot_product_attention(x, y, z, seen) => ValueError attn_mask of shape
    F.scaled_dot_product_attention(x, y, z, labels) => TypeError bools or floats
    F.scaled_dot_product_attention(x, y, z, dropout_p=0.5) => TypeError dropout_key=
    {HEADS.format(3, 0, "")} => ValueError 4 features into 3
    {HEADS.format(2, -1, "")} => ValueError dropout_p
    {HEADS.format(2, 0, "is_causal=True")} => ValueError causal mask
    {HEADS.format(2, 0, "key_padding_mask=future")} => ValueError key_padding_mask of shape
    nn.dot_product_attention(q, k, v[..., :1, :]) => ValueError key and value of shape
    nn.dot_product_attention(q, k, v) => ValueError 5 key heads
    nn.dot_product_attention(q, q, q, mask=w) => TypeError bools
"""
VALUES = """
    F.cross_entropy(x, labels + 1) => IndexError class index 4 is out of bounds for 4 classes
    F.nll_loss(x, labels - 1) => IndexError class index -1; F.one_hot(labels, 3) => IndexError class index 3
    F.multi_margin_loss(x, gaps) => IndexError class index -100
    F.multilabel_margin_loss(x, sets - 1) => IndexError -2
    F.embedding(words - 1, table) => IndexError index -1 is out of bounds for 5 embeddings
    F.embedding_bag(words, table, starts + 1) => ValueError rise from 0 to at most 7, but got 1
    F.binary_cross_entropy(sure * 2, p) => ValueError every input to be between 0 and 1, but got 2.0
    F.gaussian_nll_loss(x, y, signs) => ValueError var to be at least 0, but got -1
    F.grouped_mm(x, w, offs=ends) => ValueError at most 4, but got 5
    F.dropout(x, counts[0, 2], False) => ValueError but got 2.0
    F.ctc_loss(logits, text, frames, sizes + 1) => ValueError target_lengths from 0 to 3, but got 4
    F.ctc_loss(logits, text + 1, frames, sizes) => IndexError class index 4
    F.ctc_loss(logits, words[:6], frames, sizes) => ValueError add up to 5
"""


def refused(row, transform=lambda function: function, prepare=tnp.asarray):
    call, expected = row.split(" => ")
    kind, _, words = expected.partition(" ")
    arrays = {name: prepare(x) for name, x in used(call, {**VARIABLES, **CONSTANTS}).items()}
    with pytest.raises(Exception, match=words) as caught:
        tracejit.block_until_ready(transform(lambda given: run(call, {**given, "nn": tracejit.nn}))(arrays))
    assert caught.type.__name__ == kind
    assert str(caught.value).startswith(call.partition(".")[2].partition("(")[0] + ": ")
    assert "\n  at <string>:1" in str(caught.value)


@pytest.mark.parametrize("row", lines(SHAPES_AND_OPTIONS) + lines(VALUES))
def test_eager_errors(row):
    refused(row)


@pytest.mark.parametrize("row", lines(VALUES))
def test_bad_values_raise_in_compiled_code(row):
    refused(row, tracejit.jit)


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_a_bad_class_raises_from_one_example(device):
    def batch(x):
        return tnp.asarray(np.stack([0 * x, x]))

    with tracejit.default_device(device):
        refused(lines(VALUES)[0], lambda function: tracejit.jit(tracejit.vmap(function)), batch)
