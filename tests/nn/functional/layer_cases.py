"""Calls of the layers and losses in `nn.functional`, written so that PyTorch can run them too.

The first row of each table for a function is also the one that is compiled, batched and simulated.
"""

import re

import numpy as np

import tracejit
from tests.numpy.tables import lines
from tracejit.nn import functional

_generator = np.random.default_rng(0)


def _normal(*shape):
    return _generator.standard_normal(shape)


def _uniform(*shape):
    return _generator.uniform(0.05, 0.95, shape)


VARIABLES = {
    **{name: 2 * _normal(3, 4) for name in ("x", "y", "z")},
    **{name: _normal(4) for name in ("a", "b")},
    **{name: _uniform(3, 4) for name in ("p", "p2")},
    **{name: _normal(3, 2, 4) for name in ("seq", "form")},
    **{name: _normal(5, 2, 4) for name in ("memory", "memory2")},
    **{name: _normal(4, 4) for name in ("w", "w2")},
    **{name: _normal(2, 2, 5, 3) for name in ("k", "v")},
    **{name: _normal(4, 5, 2) for name in ("static", "static2")},
    "corners": np.array([[0, 0.5, -0.5, 1], [-1, 25, -25, 0], [0, 0, 0, 0]]),
    "image": _normal(2, 4, 3, 2) + 3,
    "table": _normal(5, 4),
    "packed": _normal(12, 4) / 2,
    "offset": _normal(12),
    "q": _normal(2, 4, 4, 3),
    "bias": _normal(4, 5),
    "shares": _normal(7),
    "logits": _normal(6, 3, 4),
}
"""The arrays that are differentiated."""

CONSTANTS = {
    "mean": _normal(4),
    "scale": _uniform(4) + 0.5,
    "weights": _uniform(3, 4),
    "sure": np.array([[0.0, 1, 0, 1], [1, 1, 0, 0], [0, 1, 1, 0]]),
    "counts": np.array([[0.0, 1, 2, 5], [1, 7, 0, 3], [2, 2, 1, 0]]),
    "signs": np.array([[1.0, -1, -1, 1], [-1, -1, 1, 1], [1, -1, 1, -1]]),
    "labels": np.array([3, 0, 1]),
    "gaps": np.array([3, -100, 1]),
    "pixels": _generator.integers(0, 4, (2, 3, 2)),
    "sets": np.array([[3, 0, -1, 1], [-1, 2, 0, 0], [1, 1, 2, -1]]),
    "words": np.array([1, 4, 1, 0, 2, 2, 1]),
    "bags": np.array([[1, 4, 1], [2, 2, 2]]),
    "starts": np.array([0, 3, 3, 6, 7]),
    "ends": np.array([5, 5, 12], np.int32),
    "text": np.array([[1, 1, 2], [3, 2, -7], [2, 2, 2]]),
    "joined": np.array([1, 1, 2, 3, 2]),
    "frames": np.array([6, 4, 3]),
    "sizes": np.array([3, 2, 0]),
    "seen": np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 0, 0, 1, 1], [1, 1, 1, 1, 1]], bool),
    "wall": np.where(np.tri(4, 5, -1), 0, -np.inf),
    "future": ~np.tri(3, 5, 0, bool),
    "padding": np.array([[0, 0, 0, 1, 1], [0, 1, 0, 0, 0]], bool),
    "by_head": _normal(4, 3, 5),
}


def _reductions(table):
    """Each loss with each reduction."""
    rows = lines(table)
    return [*rows, *[f"{row[:-1]}, reduction='{how}')" for how in ("sum", "none") for row in rows]]


_HEADS = "F.multi_head_attention_forward"
_CROSS = f"{_HEADS}(seq, memory, memory2, 4, 2, packed, offset"
_PLAIN = f"{_CROSS}, None, None, False, 0.0, w, b"

TABLES = {
    "activations": lines("""
        F.relu(corners); F.relu(x + 0, inplace=True); F.leaky_relu(corners); F.leaky_relu(x, -2.0)
        F.prelu(image - 3, a); F.prelu(corners, a[:1]); F.prelu(a, b[0]); F.elu(corners, 2.0); F.elu(x)
        F.gelu(x); F.gelu(corners, approximate='tanh'); F.glu(x); F.glu(image, 1); F.silu(corners)
        F.sigmoid(corners); F.log_sigmoid(corners); F.tanh(corners); F.tanhshrink(x); F.softsign(corners)
        F.softplus(corners); F.softplus(x, 2.0, 1.0); F.softplus(x, -0.5); F.hardshrink(corners)
        F.hardshrink(x, 1.5); F.softshrink(corners); F.softshrink(x, 1.5); F.softmax(x, 0); F.softmax(x)
        F.softmax(seq); F.softmax(image); F.softmax(a[0], 0); F.softmax(labels, -1, dtype=x.dtype)
        F.softmin(x, -1); F.softmin(a); F.log_softmax(x * 500, 1); F.log_softmax(seq)
        F.one_hot(pixels, 6); F.one_hot(labels); F.one_hot(labels[0])
        F.hardtanh(corners); F.hardtanh(x, -0.5, 2.0); F.relu6(corners * 6); F.hardswish(corners * 3)
        F.threshold(corners, 0.5, 7.0); F.celu(corners, 2.0); F.celu(x, -1.5); F.selu(corners)
        F.mish(corners); F.hardsigmoid(corners * 3); F.logsigmoid(x); F.rrelu(corners); F.rrelu(x, 0.25, 0.5)
    """),
    "underscored activations": lines("""
        F.relu_(x + 0); F.selu_(x + 0); F.elu_(x + 0, 2.0); F.celu_(x + 0, 2.0); F.leaky_relu_(x + 0, 0.25)
        F.hardtanh_(x + 0, 0.0, 2.0); F.threshold_(x + 0, 0.5, 7.0); F.rrelu_(x + 0, 0.25, 0.5)
    """),
    "projections": lines("""
        F.linear(seq, w, b); F.linear(a, table); F.linear(x, a); F.linear(x, w, y); F.linear(x[:0], w, b)
        F.bilinear(x[:, :2], y, form, b[:3]); F.bilinear(a[:2], b, form); F.bilinear(seq[..., :2], seq, form)
        F.in_projection(x, y[:, :3], z, w, w2[:, :3], w2, a, None, b); F.in_projection(x, y, z, w, w2, w)
        F.in_projection_packed(seq, seq, seq, packed, offset); F.in_projection_packed(x, y, y, packed)
        F.in_projection_packed(seq, memory, memory2, packed, offset)
        F.grouped_mm(packed, packed.reshape(3, 4, 4), offs=ends); F.grouped_mm(packed.T, packed, offs=ends)
        F.grouped_mm(packed.reshape(3, 4, 4), packed.T, offs=ends); F.grouped_mm(w[None], w2[None])
    """),
    "distances": [
        *lines("""
            F.normalize(corners); F.normalize(image, dim=(1, -1)); F.normalize(x, 1, 0, eps=5.0)
            F.pairwise_distance(x, y); F.pairwise_distance(x, x, eps=0.0); F.pairwise_distance(a, b)
            F.pairwise_distance(seq, a, 3.0, 0.1, True); F.cosine_similarity(x, y)
            F.cosine_similarity(x[:, None], table, -1); F.cosine_similarity(x, y[:, :1])
            F.cosine_similarity(corners, y); F.cosine_similarity(x, y, 0, 3.0); F.pdist(table); F.pdist(x[:1])
        """),
        *[f"F.pdist(table[[0, 1, 0, 3]], {p})" for p in ("0", "0.5", "1", "2", "3", "inf")],
        *[f"F.normalize(x, {p})" for p in ("0", "0.5", "3", "-2", "inf", "-inf")],
        *[f"F.pairwise_distance(corners, 0 * a, {p}, 0.0)" for p in ("0", "0.5", "1", "3", "inf")],
    ],
    "normalizations": lines("""
        F.batch_norm(image, None, None, a, b, True); F.batch_norm(x, None, None, training=True, eps=0.5)
        F.batch_norm(image, mean, scale, a, b); F.batch_norm(x, mean, scale, eps=0.5)
        F.batch_norm(x, mean, scale, bias=b); F.batch_norm(x, mean + 0, scale + 0, a, None, True)
        F.instance_norm(image, weight=a, bias=b); F.instance_norm(seq, eps=0.5)
        F.instance_norm(image, mean, scale, a, b, False); F.group_norm(image, 2, a, b)
        F.group_norm(x, 1, eps=0.5); F.group_norm(image, 4, a); F.layer_norm(seq, (4,), a, b)
        F.layer_norm(image, (3, 2), eps=0.5); F.layer_norm(x, [3, 4], None, y); F.layer_norm(x[:0], (4,))
        F.rms_norm(seq, (4,), a); F.rms_norm(x * 1e-8, (3, 4)); F.rms_norm(x, [3, 4], y, 0.5)
    """),
    "idle dropouts": lines("""
        F.dropout(x, 0.5, False); F.dropout(x, 0.0); F.dropout2d(image, training=False)
        F.dropout3d(image, 0.0); F.alpha_dropout(x); F.feature_alpha_dropout(image); F.dropout1d(x, 0.0)
    """),
    "embeddings": [
        *lines("""
            F.embedding(bags, table + 0, -1, 1.5, 2.0, True); F.embedding(words, table)
            F.embedding(words[0], table)
            F.embedding(words, table, 1); F.embedding(words, table + 0, max_norm=2.5, norm_type=1.0)
            F.embedding(words[:0], table); F.embedding_bag(words, table, starts, mode='max', padding_idx=4)
            F.embedding_bag(words, table, starts[:3], mode='sum', per_sample_weights=shares, padding_idx=2)
            F.embedding_bag(bags, table, mode='sum', per_sample_weights=x[:2, :3])
            F.embedding_bag(words[:0], table, starts[:1])
            F.embedding_bag(words[:0], table, starts[:1], mode='max')
        """),
        *[
            f"F.embedding_bag({bags}, mode='{mode}'{option})"
            for bags in ("words, table + 0, starts", "bags, table + 0", "bags, table * 0 + table.sum()")
            for mode in ("sum", "mean", "max")
            for option in ("", ", padding_idx=2", ", max_norm=1.5", ", include_last_offset=True")
        ],
    ],
    "regression losses": [
        *_reductions("""
            F.l1_loss(x, y); F.l1_loss(corners, sure, weight=p); F.l1_loss(x, a); F.mse_loss(x, y)
            F.mse_loss(x, y, weight=p); F.mse_loss(x[:, :1], a); F.smooth_l1_loss(x, y)
            F.smooth_l1_loss(corners, sure, beta=0.0); F.smooth_l1_loss(x, a, beta=2.5); F.huber_loss(x, y)
            F.huber_loss(corners, sure, delta=0.5, weight=p); F.poisson_nll_loss(x, counts, full=True)
            F.poisson_nll_loss(p, p2, False, eps=0.1); F.kl_div(x, p); F.kl_div(x, sure)
            F.kl_div(x, y, log_target=True); F.binary_cross_entropy(p, p2)
            F.binary_cross_entropy(p, sure, scale); F.binary_cross_entropy_with_logits(corners, p)
            F.binary_cross_entropy_with_logits(x * 300, p, weights, pos_weight=scale)
            F.gaussian_nll_loss(x, y, p, True, 0.3); F.gaussian_nll_loss(x, a, p[:, 0])
            F.gaussian_nll_loss(x, y, 0.5); F.gaussian_nll_loss(x, y, p[:1])
        """),
        *lines("""
            F.kl_div(x, p, reduction='batchmean'); F.kl_div(a[0], p[0, 0], reduction='batchmean')
            F.mse_loss(x, y, False); F.mse_loss(x, y, True, False); F.l1_loss(x, y, None, True, 'sum')
        """),
    ],
    "class losses": _reductions("""
        F.cross_entropy(x, gaps, scale, label_smoothing=0.2); F.cross_entropy(x * 500, labels)
        F.cross_entropy(image, pixels, scale, ignore_index=2); F.cross_entropy(a, labels[0])
        F.cross_entropy(image, pixels, label_smoothing=1.0); F.cross_entropy(x, p)
        F.cross_entropy(image, image.clip(3, 4) - 3, scale, label_smoothing=0.2)
        F.cross_entropy(a, p[0], scale)
        F.cross_entropy(x, gaps * 0 - 100); F.cross_entropy(x[:0], labels[:0]); F.nll_loss(x, gaps, scale)
        F.nll_loss(image, pixels, ignore_index=0); F.nll_loss(a, labels[0], scale)
        F.multi_margin_loss(x, labels, 2, 0.5, scale); F.multi_margin_loss(corners, labels)
        F.multi_margin_loss(a, labels[0]); F.multi_margin_loss(a, labels[:1])
        F.multilabel_margin_loss(x, sets); F.multilabel_margin_loss(corners[0], sets[0])
        F.multilabel_soft_margin_loss(x, p, scale); F.multilabel_soft_margin_loss(a, sure[0])
        F.multilabel_soft_margin_loss(seq, sure[:, None])
        F.linear_cross_entropy(x, w, gaps, linear_bias=b, weight=scale, label_smoothing=0.2)
        F.linear_cross_entropy(a, w, p[0]); F.linear_cross_entropy(x, w, labels, ignore_index=0)
        F.linear_cross_entropy(x[:2], memory, pixels[:, 0], linear_bias=memory2[..., 0])
    """),
    "margin losses": _reductions("""
        F.soft_margin_loss(x, signs); F.soft_margin_loss(corners, signs[0])
        F.hinge_embedding_loss(x, signs, 2.0)
        F.hinge_embedding_loss(corners, -signs); F.margin_ranking_loss(x, y, signs, 0.5)
        F.margin_ranking_loss(corners, sure, signs[:1]); F.cosine_embedding_loss(x, y, signs[:, 0], -0.5)
        F.cosine_embedding_loss(corners, y[:1], signs[:, 2]); F.cosine_embedding_loss(a, b, signs[0, 0])
        F.triplet_margin_loss(x, y, z, swap=True); F.triplet_margin_loss(x, y, z[:1], 3.0, 1, 0.1)
        F.triplet_margin_loss(a, b, x[0], 5.0, 3); F.triplet_margin_with_distance_loss(x, y, z, margin=3.0)
        F.triplet_margin_with_distance_loss(x, y, z, distance_function=F.cosine_similarity, swap=True)
    """),
    # PyTorch's gradient is right only after log_softmax.
    "ctc": _reductions("""
        F.ctc_loss(F.log_softmax(logits, 2), text, frames, sizes)
        F.ctc_loss(F.log_softmax(logits, 2), joined, (6, 4, 3), (3, 2, 0))
        F.ctc_loss(F.log_softmax(logits, 2), joined - 1, frames, sizes, 3)
        F.ctc_loss(F.log_softmax(logits, 2), text, (6, 0, 4), (2, 0, 3), zero_infinity=True)
        F.ctc_loss(F.log_softmax(logits[:2], 2), joined, (2, 2, 2), (3, 1, 1), zero_infinity=True)
        F.ctc_loss(F.log_softmax(logits, 2), text, (6, 4, 3), (0, 0, 0))
        F.ctc_loss(F.log_softmax(logits[:, 0], 1), text[0], frames[0], sizes[0])
    """),
    "attention": [
        *[
            f"F.scaled_dot_product_attention({arguments})"
            for arguments in lines("""
                q, k, v, seen, enable_gqa=True; q[:, :2], k, v; q[:, :2], k, v[..., :2], scale=0.3
                x, table, table
                q, k[:, :1], v[0, 0]; q[:, :2], k, v, is_causal=True; k, q[:, :2], q[:, 2:], is_causal=True
                q, k, v[:, :1], bias, enable_gqa=True; q[:, :2], k, v, bias + wall; q[:, :2], k, v, seen[:1]
                q[:, :2], k, v, seen, is_causal=True; q[:, :2], k, v, wall, is_causal=True
            """)
        ],
        f"{_CROSS}, a[None, None], b[None, None], True, 0.0, w, b, True, padding, True, future)",
        f"{_HEADS}(seq, seq, seq, 4, 2, packed, None, None, None, False, 0.5, w, None, False)",
        f"{_HEADS}(x, table, table, 4, 4, packed, offset, None, None, True, 0.0, w, b, True, padding[0])",
        f"{_HEADS}(seq, memory[..., :3], memory2[..., :2], 4, 2, None, offset, None, None, False, 0.0, w, b, "
        "use_separate_proj_weight=True, q_proj_weight=w2, k_proj_weight=w[:, :3], v_proj_weight=w2[:, 2:])",
        *[
            f"{_PLAIN}, {options}, need_weights={need})"
            for need in (True, False)
            for options in lines("""
                average_attn_weights=False; attn_mask=by_head, key_padding_mask=padding; attn_mask=bias[:3]
                attn_mask=future, is_causal=True; attn_mask=future, is_causal=True, key_padding_mask=padding
                static_k=static, static_v=static2; key_padding_mask=bias[:2], attn_mask=future
            """)
        ],
    ],
}


def used(row, arrays):
    return {
        name: arrays[name]
        for name in dict.fromkeys(re.findall(r"(?<!\.)\b\w+\b(?!=)", row))
        if name in arrays
    }


def run(row, arrays, namespace=functional):
    """The arrays that a row gives."""
    result = eval(row, {"F": namespace, "inf": np.inf, **arrays})
    return [x for x in (result if isinstance(result, tuple | list) else [result]) if x is not None]


def cotangent(shape):
    return np.cos(np.arange(np.prod(shape, dtype=int))).reshape(shape)


def values_and_gradients(row, variables, constants):
    """A row's results, and the gradient by each of the variables of a fixed combination of them."""

    def total(variables):
        results = run(row, {**variables, **constants})
        return sum((x * cotangent(x.shape).astype(x.dtype)).sum() for x in results) * 1.0, results

    gradients, results = tracejit.grad(total, has_aux=True)(variables)
    return results, gradients
