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

NOT_LAYERS = {"boolean_dispatch", "handle_torch_function"}
NEED_FLOAT8 = {"scaled_mm", "scaled_grouped_mm"}
DOCUMENTED = {
    name
    for name, x in vars(torch.nn.functional).items()
    if inspect.isroutine(x) and x.__doc__ and not re.search("^_|^has_torch|_with_indices$", name)
}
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


ROWS = [row for table in TABLES.values() for row in table]
# PyTorch has no float64 `grouped_mm`, and holds the slope of `hardsigmoid` in float32.
SINGLE_PRECISION = [row for row in ROWS if re.match("F.(grouped_mm|hardsigmoid)", row)]


@pytest.mark.parametrize("row", [row for row in ROWS if row not in SINGLE_PRECISION])
def test_values_and_gradients(row):
    compare(row, used(row, VARIABLES), used(row, CONSTANTS))


def test_one_compilation_of_many_layers_in_float32():
    chosen = re.compile(
        r"F.(\w*(elu|elu6|sigmoid|ish|hardtanh|threshold)_?|pdist|gauss|linear_c|triplet_margin_w)"
    )
    first = {row.partition("(")[0]: row for row in reversed(ROWS) if chosen.match(row)}
    rows = sorted({*first.values(), *SINGLE_PRECISION})
    narrow = tracejit.tree.map(lambda x: np.float32(x) if x.dtype == float else x, (VARIABLES, CONSTANTS))
    found = tracejit.jit(lambda x, y: [values_and_gradients(row, used(row, x), y) for row in rows])(*narrow)
    for row, got in zip(rows, found):
        expected = in_torch(row, *(used(row, arrays) for arrays in narrow))
        for x, y in zip(*map(tracejit.tree.leaves, (got, expected)), strict=True):
            np.testing.assert_allclose(np.asarray(x), y, 1e-4, 1e-5, err_msg=row, strict=True)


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


@pytest.mark.parametrize("shape", [(30, 8, 2), (200, 2)], ids=str)
def test_dropout1d_drops_whole_channels(shape):
    ours = np.asarray(F.dropout1d(np.ones(shape), 0.3, key=tracejit.random.key(0)))
    theirs = THEIRS.dropout1d(torch.ones(shape, dtype=torch.float64), 0.3).numpy()
    np.testing.assert_allclose(np.unique(ours), np.unique(theirs), 1e-12)
    assert [np.ptp(ours, n).any() for n in range(ours.ndim)] == [
        np.ptp(theirs, n).any() for n in range(ours.ndim)
    ]


@pytest.mark.parametrize("row", ["F.hardtanh(x)", "F.relu6(x)", "F.threshold(x, 1, 9)"])
def test_integers_stay_integers(row):
    x = np.arange(-3, 9, dtype=np.int32)
    (got,), (expected,) = run(row, {"x": x}), run(row, {"x": torch.tensor(x)}, THEIRS)
    np.testing.assert_array_equal(np.asarray(got), expected.numpy(), strict=True)


def parameters(function):
    """Names, defaults and kinds. A built-in or a dispatcher has them only at the top of its docstring."""
    if function is THEIRS.conv_tbc:  # whose docstring only lists them
        function = lambda input, weight, bias, pad=0: None
    elif inspect.isbuiltin(function) or "args" in inspect.signature(function).parameters:
        listed = re.search(r"\w+\((.*?)\)", function.__doc__, re.DOTALL).group(1)
        function = eval(f"lambda {' '.join(listed.split())}: None")
    return [(p.name, p.default, p.kind.name) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", sorted({*DOCUMENTED, *F.__all__} - NOT_LAYERS - NEED_FLOAT8))
def test_parameters_and_defaults(name):
    assert name in F.__all__
    keys = [(key, None, "KEYWORD_ONLY") for key in ("key", "dropout_key")]
    assert [p for p in parameters(getattr(F, name)) if p not in keys] == parameters(getattr(THEIRS, name))
