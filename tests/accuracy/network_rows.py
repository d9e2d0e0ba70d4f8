"""The rows for `nn` and `nn.functional`: activations, element-wise losses, and softmax over two elements."""

from math import inf, log

import mpmath as mp

import tracejit.numpy as tnp
from tests.accuracy.elementary_rows import (
    PAIR,
    SIGMOID,
    erfc,
    exp,
    logaddexp,
    odd,
    sigmoid,
    softplus,
    tanh,
    within,
)
from tests.accuracy.points import POSITIVE, REAL, UNIT, Domain
from tests.accuracy.sweep import Row
from tracejit import nn
from tracejit.nn import functional as F

RAMP = {-inf: (0, 0, 0), inf: (inf, 1, 0)}
"""Level on the left, and the identity on the right."""
TAILS = (0, 5, 12, 20, -20, -80)
HUGE = tuple((1.75 * 2.0**n, y * 2.0**n) for n in (127, 1023) for y in (1, -1.75))
"""Pairs whose sums or differences overflow float32 and float64."""


def cornered(name, function, exact, corners, limits):
    """A function made of lines and parabolas, which few points cover."""
    return Row(name, function, exact, (Domain(marks=corners),), limits, count=8)


def clip(x, low, high):
    return max(min(x, high), low)


def elu(x, alpha=1):
    return x if x > 0 else alpha * mp.expm1(max(x, -10_000))


def tanh_gelu(x):
    return x * sigmoid(2 * mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


def tanhshrink(x):
    with mp.extraprec(max(-2 * mp.mag(x), 0) if x else 0):
        return x - tanh(x)


def of_two(function):
    return lambda x, y: function(tnp.stack([x, y], -1))


def each(loss, **options):
    return lambda *args: loss(*args, reduction="none", **options)


def apart(x, y):
    """At a tie, the second derivative of a share crosses zero as the difference of two shares."""
    return abs(x - y) > 0.5


def logmeanexp(x, y):
    return max(x, y) + mp.log1p(mp.expm1(-min(abs(x - y), 10_000)) / 2)


def first_class(x):
    return F.cross_entropy(x, tnp.zeros(len(x), int), reduction="none")


def huber(x):
    return x * x / 2 if abs(x) < 1 else abs(x) - 0.5


ROWS = [
    Row("nn.sigmoid", nn.sigmoid, sigmoid, limits=SIGMOID, points=TAILS, count=4),
    Row("nn.softplus", nn.softplus, softplus, limits={**RAMP, 0: (log(2), 0.5, 0.25)}, points=TAILS),
    Row(
        "nn.log_sigmoid", nn.log_sigmoid, lambda x: -softplus(-x), limits={-inf: (-inf, 1, 0), inf: (0, 0, 0)}
    ),
    Row(
        "nn.log1mexp",
        nn.log1mexp,
        lambda x: mp.log(-mp.expm1(-x)) if x < 1 else mp.log1p(-exp(-x)),
        (POSITIVE,),
        {0: (-inf, inf, -inf), inf: (0, 0, 0)},
    ),
    Row("nn.gelu", nn.gelu, tanh_gelu, limits=RAMP, points=TAILS),
    Row(
        "nn.gelu exact",
        lambda x: nn.gelu(x, False),
        lambda x: x * erfc(-x / mp.sqrt(2)) / 2,
        limits=RAMP,
        points=TAILS,
    ),
    Row("nn.silu", nn.silu, lambda x: x * sigmoid(x), limits=RAMP, points=TAILS),
    Row("nn.mish", nn.mish, lambda x: x * tanh(softplus(x)), limits=RAMP, points=TAILS),
    Row("nn.elu", nn.elu, elu, limits={**RAMP, -inf: (-1, 0, 0)}),
    Row("nn.celu", lambda x: nn.celu(x, 0.5), lambda x: elu(2 * x) / 2, limits={**RAMP, -inf: (-0.5, 0, 0)}),
    Row("nn.selu", nn.selu, lambda x: mp.mpf("1.0507009873554805") * elu(x, mp.mpf("1.6732632423543772"))),
    Row("nn.soft_sign", nn.soft_sign, lambda x: x / (1 + abs(x)), limits=odd({0: (0, 1), inf: (1, 0, 0)})),
    Row(
        "nn.squareplus",
        nn.squareplus,
        lambda x: (x + mp.hypot(x, 2)) / 2 if x > 0 else 2 / (mp.hypot(x, 2) - x),
        limits=RAMP,
        points=(0,),
    ),
    Row(
        "nn.glu",
        lambda x, y: of_two(nn.glu)(x, y)[:, 0],
        lambda x, y: x * sigmoid(y),
        (within(1e4), REAL),
        count=8,
    ),
    cornered("nn.relu", nn.relu, lambda x: max(x, 0), (0,), {**RAMP, 0: (0, 0, 0)}),
    cornered("nn.relu6", nn.relu6, lambda x: clip(x, 0, 6), (0, 6), {**RAMP, 6: (6, 0, 0), inf: (6, 0, 0)}),
    cornered(
        "nn.leaky_relu", nn.leaky_relu, lambda x: max(x, x / 100), (0,), {**RAMP, -inf: (-inf, 0.01, 0)}
    ),
    cornered(
        "nn.hard_tanh", nn.hard_tanh, lambda x: clip(x, -1, 1), (-1, 0, 1), odd({1: (1, 1), inf: (1, 0, 0)})
    ),
    cornered(
        "nn.hard_sigmoid", nn.hard_sigmoid, lambda x: clip(x + 3, 0, 6) / 6, (-3, 3), {**RAMP, inf: (1, 0, 0)}
    ),
    cornered("nn.hard_silu", nn.hard_silu, lambda x: x * clip(x + 3, 0, 6) / 6, (-3, 0, 3), RAMP),
    cornered(
        "nn.sparse_plus", nn.sparse_plus, lambda x: x if x > 1 else max(x + 1, 0) ** 2 / 4, (-1, 1), RAMP
    ),
    cornered(
        "nn.sparse_sigmoid",
        nn.sparse_sigmoid,
        lambda x: clip(x + 1, 0, 2) / 2,
        (-1, 1),
        {**RAMP, inf: (1, 0, 0)},
    ),
    Row(
        "nn.softmax",
        lambda x, y: of_two(nn.softmax)(x, y)[:, 0],
        lambda x, y: sigmoid(x - y),
        PAIR,
        {(1, -inf): (1, 0, 0, 0, 0, 0)},
        ((20, 0),),
        where=apart,
    ),
    Row(
        "nn.log_softmax",
        lambda x, y: of_two(nn.log_softmax)(x, y)[:, 0],
        lambda x, y: -softplus(y - x),
        PAIR,
        {(1, -inf): (0, 0, 0, 0, 0, 0)},
        ((20, 0),),
    ),
    Row(
        "nn.logsumexp",
        of_two(lambda x: nn.logsumexp(x, -1)),
        logaddexp,
        PAIR,
        {(1, -inf): (1, 1, 0, 0, 0, 0), (-inf, -inf): (-inf, 0, 0), (inf, 1): (inf, 1, 0)},
        ((0, -20),),
    ),
    Row("F.tanhshrink", F.tanhshrink, tanhshrink, limits=odd({0: (0, 0, 0), inf: (inf, 1, 0)})),
    Row("F.softplus", lambda x: F.softplus(x, 0.5, inf), lambda x: 2 * softplus(x / 2), limits=RAMP, count=8),
    Row("F.elu", lambda x: F.elu(x, 2.0), lambda x: elu(x, 2), limits={**RAMP, -inf: (-2, 0, 0)}, count=8),
    cornered(
        "F.hardshrink", F.hardshrink, lambda x: x * (abs(x) > 0.5), (-0.5, 0.5), odd({inf: (inf, 1, 0)})
    ),
    cornered(
        "F.softshrink", F.softshrink, lambda x: x - clip(x, -0.5, 0.5), (-0.5, 0.5), odd({inf: (inf, 1, 0)})
    ),
    Row(
        "F.huber_loss",
        each(F.huber_loss),
        lambda x, y: huber(x - y),
        PAIR,
        where=lambda x, y: abs(abs(x - y) - 1) > 1e-3,
        count=8,
    ),
    Row(
        "F.smooth_l1_loss",
        each(F.smooth_l1_loss),
        lambda x, y: huber(x - y),
        PAIR,
        where=lambda x, y: abs(abs(x - y) - 1) > 1e-3,
        count=8,
    ),
    Row(
        "F.soft_margin_loss",
        each(F.soft_margin_loss),
        lambda x, y: softplus(-x * y),
        (REAL, Domain(-2, 2, whole=True)),
        count=8,
    ),
    Row(
        "F.poisson_nll_loss",
        each(F.poisson_nll_loss),
        lambda x, k: mp.exp(x) - k * x,
        (within(1e3), Domain(0, 1e4, marks=(1,))),
        {(-inf, 0): (0, 0), (-inf, 1): (inf, -1), (inf, 1): (inf, inf)},
        # Where the rate is near the count, the slope depends on the count's last bits.
        where=lambda x, k: abs(exp(x) - k) > k / 4,
        by=(0,),
        count=8,
    ),
    Row(
        "F.kl_div",
        each(F.kl_div),
        lambda x, p: p * (mp.log(p) - x),
        (Domain(high=0), Domain(1e-30, 1)),
        {(-1, 0): (0, 0), (-inf, 0): (0, 0)},
        count=8,
    ),
    Row(
        "F.kl_div of logs",
        each(F.kl_div, log_target=True),
        lambda x, y: exp(y) * (y - x),
        (Domain(-1e4, 0), Domain(high=0)),
        {(-1, -inf): (0, 0, 0), (-inf, -inf): (0, 0, 0)},
        count=8,
    ),
    Row(
        "F.binary_cross_entropy",
        each(F.binary_cross_entropy),
        lambda p, y: -y * mp.log(p) - (1 - y) * mp.log1p(-p),
        (Domain(1e-11, 1 - 1e-11), UNIT),
        count=8,
    ),
    Row(
        "F.binary_cross_entropy_with_logits",
        each(F.binary_cross_entropy_with_logits),
        lambda x, y: y * softplus(-x) + (1 - y) * softplus(x),
        (REAL, UNIT),
        {(inf, 1): (0, 0), (-inf, 0): (0, 0), (inf, 0): (inf, 1), (-inf, 1): (inf, -1)},
        ((20, 1), (-20, 0)),
        lambda x, y: abs(sigmoid(x) - y) > 0.25 * min(y, 1 - y),
        by=(0,),
    ),
    Row(
        "nn.logmeanexp",
        of_two(lambda x: nn.logmeanexp(x, -1)),
        logmeanexp,
        PAIR,
        {(1, -inf): (1 - log(2), 1, 0), (inf, 1): (inf, 1, 0)},
        ((1e-10, 2e-10),),
        count=8,
    ),
    Row(
        "F.cross_entropy",
        of_two(first_class),
        lambda x, y: softplus(y - x),
        PAIR,
        {(1, -inf): (0, 0, 0, 0, 0, 0), (-inf, 1): (inf, -1, 1)},
        ((20, 0), (0, 20)),
    ),
    Row(
        "F.cross_entropy of probabilities",
        of_two(lambda x: each(F.cross_entropy)(x, tnp.zeros_like(x).at[:, 0].set(1))),
        lambda x, y: softplus(y - x),
        PAIR,
        {(1, -inf): (0, 0, 0)},
        ((20, 0),),
        count=8,
    ),
    Row(
        "F.layer_norm",
        lambda x, y: of_two(lambda v: F.layer_norm(v, 2))(x, y)[:, 0],
        lambda x, y: (x - y) / mp.sqrt((x - y) ** 2 + mp.mpf("4e-5")),
        PAIR,
        points=HUGE,
        order=0,
    ),
    Row(
        "nn.standardize",
        lambda x, y: of_two(nn.standardize)(x, y)[:, 0],
        lambda x, y: (x - y) / mp.sqrt((x - y) ** 2 + mp.mpf("4e-5")),
        PAIR,
        points=HUGE,
        order=0,
    ),
    Row(
        "F.rms_norm",
        lambda x, y: of_two(lambda v: F.rms_norm(v, 2, eps=0.5))(x, y)[:, 0],
        lambda x, y: x / mp.sqrt((x * x + y * y + 1) / 2),
        PAIR,
        points=HUGE,
        order=0,
    ),
]
