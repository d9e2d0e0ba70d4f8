"""The layers and losses of `nn.functional` against PyTorch: values, gradients and signatures."""

import inspect
import re
import types

import numpy as np
import pytest
import torch

import tracejit
import tracejit.numpy as tnp
from tests.nn.functional.layer_cases import (
    CONSTANTS,
    TABLES,
    VARIABLES,
    cotangent,
    run,
    used,
    values_and_gradients,
)
from tests.numpy.tables import normal
from tracejit.nn import functional as F

NAMES = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d
    adaptive_max_pool3d alpha_dropout avg_pool1d avg_pool2d avg_pool3d batch_norm bilinear
    binary_cross_entropy binary_cross_entropy_with_logits conv1d conv2d conv3d conv_transpose1d
    conv_transpose2d conv_transpose3d cosine_embedding_loss cosine_similarity cross_entropy ctc_loss dropout
    dropout2d dropout3d elu embedding embedding_bag feature_alpha_dropout fold gelu glu grid_sample
    group_norm hardshrink hinge_embedding_loss huber_loss in_projection in_projection_packed instance_norm
    interpolate kl_div l1_loss layer_norm leaky_relu linear local_response_norm log_sigmoid log_softmax
    margin_ranking_loss max_pool1d max_pool2d max_pool3d max_unpool1d max_unpool2d max_unpool3d mse_loss
    multi_head_attention_forward multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss
    nll_loss normalize one_hot pad pairwise_distance pixel_shuffle poisson_nll_loss prelu relu rms_norm
    scaled_dot_product_attention sigmoid silu smooth_l1_loss soft_margin_loss softmax softmin softplus
    softshrink softsign tanh tanhshrink triplet_margin_loss unfold
"""
RENAMED = {
    "log_sigmoid": "logsigmoid",
    "in_projection": "_in_projection",
    "in_projection_packed": "_in_projection_packed",
}
THEIRS = types.SimpleNamespace(
    **{name: getattr(torch.nn.functional, RENAMED.get(name, name)) for name in F.__all__}
)

# Broadcast targets and the old reduction flags warn in both, and PyTorch warns of other old options.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:size_average and:DeprecationWarning")


def in_torch(row, variables, constants):
    variables = {name: torch.tensor(x, requires_grad=True) for name, x in variables.items()}
    results = run(row, {**variables, **{name: torch.tensor(x) for name, x in constants.items()}}, THEIRS)
    total = sum((x * torch.tensor(cotangent(x.shape))).sum() for x in results)
    if total.requires_grad:
        total.backward()
    gradients = {name: torch.zeros_like(x) if x.grad is None else x.grad for name, x in variables.items()}
    return [x.detach().numpy() for x in results], {name: x.numpy() for name, x in gradients.items()}


def compare(row, variables, constants):
    expected, slopes = in_torch(row, variables, constants)
    results, gradients = values_and_gradients(row, *tracejit.tree.map(tnp.asarray, (variables, constants)))
    assert len(results) == len(expected)
    for got, wanted in zip(results, expected):
        np.testing.assert_allclose(np.asarray(got), wanted, 1e-9, 1e-11, strict=True)
    for name, wanted in slopes.items():
        np.testing.assert_allclose(
            np.asarray(gradients[name]), wanted, 1e-8, 1e-10, err_msg=name, strict=True
        )


@pytest.mark.parametrize("row", [row for table in TABLES.values() for row in table])
def test_values_and_gradients(row):
    compare(row, used(row, VARIABLES), used(row, CONSTANTS))


def test_attention_that_is_long_enough_for_tiles():
    variables = {"q": normal(1, 2, 130, 4), "k": normal(1, 1, 140, 4), "v": normal(1, 1, 140, 3)}
    seen = (normal(130, 140) > 0) & (np.arange(130) != 5)[:, None]
    for option in ("is_causal=True", "seen"):
        row = f"F.scaled_dot_product_attention(q, k, v, {option}, enable_gqa=True)"
        results, gradients = tracejit.jit(values_and_gradients, static_argnums=0)(
            row, variables, {"seen": seen}
        )
        (expected,), slopes = in_torch(row, variables, {"seen": seen})
        for got, wanted in [(results[0], expected), *[(gradients[name], slopes[name]) for name in slopes]]:
            np.testing.assert_allclose(np.asarray(got), wanted, 1e-9, 1e-11)


def test_binary_cross_entropy_of_certainties():
    p, y = np.array([0, 1, 0, 1, 1e-20]), np.array([0, 1, 1, 0, 0.3])
    row = "F.binary_cross_entropy(p, y, reduction='none')"
    ours, theirs = values_and_gradients(row, {"p": p}, {"y": y}), in_torch(row, {"p": p}, {"y": y})
    np.testing.assert_allclose(np.asarray(ours[0][0]), theirs[0][0], 1e-12)
    # PyTorch holds its limit of 1e-12 in float32.
    np.testing.assert_allclose(np.asarray(ours[1]["p"]), theirs[1]["p"], 1e-7)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
def test_running_statistics(name):
    start = CONSTANTS["mean"], CONSTANTS["scale"]
    ours, theirs = [tracejit.shared(x) for x in start], [torch.tensor(x) for x in start]
    step = tracejit.jit(lambda x: getattr(F, name)(x, *ours, None, None, True, 0.3))
    for x in (VARIABLES["image"], 2 * VARIABLES["image"]):
        step(x)
        getattr(THEIRS, name)(torch.tensor(x), *theirs, None, None, True, 0.3)
    np.testing.assert_allclose([np.asarray(x.get_value()) for x in ours], torch.stack(theirs).numpy(), 1e-12)


@pytest.mark.parametrize(
    "name", ["dropout", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"]
)
@pytest.mark.parametrize("shape", [(30, 8, 2, 2, 2), (200, 2, 2, 2), (30, 8, 2)], ids=str)
def test_dropouts_give_the_same_values_and_share_draws_along_the_same_axes(name, shape):
    torch.manual_seed(0)
    x = np.full(shape, 1.5)
    ours = np.asarray(getattr(F, name)(x, 0.3, True, key=tracejit.random.key(0)))
    theirs = getattr(THEIRS, name)(torch.tensor(x), 0.3, True).numpy()
    np.testing.assert_allclose(np.unique(ours), np.unique(theirs), 1e-12)
    for axis in range(x.ndim):
        assert np.ptp(ours, axis).any() == np.ptp(theirs, axis).any()


def their_parameters(function):
    """Names and defaults. A built-in or a dispatcher has them only in the first line of its docstring."""
    if inspect.isbuiltin(function) or "args" in inspect.signature(function).parameters:
        listed = re.search(r"\w+\((.*?)\)", function.__doc__, re.DOTALL).group(1)
        function = eval(f"lambda {' '.join(listed.split())}: None")
    return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", sorted({*NAMES.split(), *F.__all__}))
def test_parameters_and_defaults(name):
    assert name in F.__all__
    ours = inspect.signature(getattr(F, name)).parameters.values()
    assert {p.name for p in ours if p.kind == p.KEYWORD_ONLY} <= {"key", "dropout_key"}
    positional = [(p.name, p.default) for p in ours if p.kind != p.KEYWORD_ONLY]
    assert positional == their_parameters(getattr(THEIRS, name))
