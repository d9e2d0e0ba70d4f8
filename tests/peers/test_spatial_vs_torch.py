"""Convolution, pooling, padding and resampling beside PyTorch's: values and gradients over the options."""

import itertools
import warnings

import numpy as np
import pytest
import torch

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import assert_same, normal
from tracejit.nn import functional as F

torch.set_num_threads(1)  # its idle threads spin, which costs more than these small operations

SPATIAL = {1: (11,), 2: (7, 10), 3: (5, 6, 7)}
ranks = pytest.mark.parametrize("rank", [1, 2, 3])


def options(**choices):
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


def mixed(rank, *values):
    return values[:rank]


def by_torch(name, arrays, settings):
    """The results, and the gradients of a weighted sum of the first. None if PyTorch refuses."""
    tensors = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            results = getattr(torch.nn.functional, name)(*tensors, **settings)
    except (RuntimeError, ValueError):
        return None
    results = list(results) if isinstance(results, tuple) else [results]
    results[0].backward(torch.tensor(normal(*results[0].shape, dtype=arrays[0].dtype)))
    return [x.detach().numpy() for x in results] + [x.grad.numpy() for x in tensors if x.requires_grad]


def by_tracejit(name, arrays, settings):
    def apply(*floats):
        results = getattr(F, name)(*floats, *arrays[len(floats) :], **settings)
        return (results[0], list(results[1:])) if isinstance(results, tuple) else (results, [])

    result, pullback, rest = tracejit.vjp(apply, *[x for x in arrays if x.dtype.kind == "f"], has_aux=True)
    return [result, *rest, *pullback(normal(*result.shape, dtype=result.dtype))]


def compare(name, arrays, table, roundings=512):
    """Every row eagerly, and the last compiled. What PyTorch refuses must be refused."""
    accepted = []
    for settings in table:
        expected = by_torch(name, arrays, settings)
        if expected is None:
            with pytest.raises(ValueError, match=name):
                getattr(F, name)(*arrays, **settings)
        else:
            found = by_tracejit(name, arrays, settings)
            assert_same(found, expected, f"{name} {settings}", roundings=roundings)
            accepted.append((settings, expected))
    settings, expected = accepted[-1]
    found = tracejit.jit(lambda *args: by_tracejit(name, args, settings))(*arrays)
    assert_same(found, expected, f"jit {name} {settings}", roundings=roundings)


@ranks
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolutions(rank, groups):
    batch = () if groups == 2 else (2,)
    x, kernel = normal(*batch, 4, *SPATIAL[rank]), mixed(rank, 3, 2, 4)
    table = options(
        stride=[1, mixed(rank, 2, 3, 1)],
        padding=["valid", "same", 0, mixed(rank, 3, 0, 1)],
        dilation=[1, mixed(rank, 2, 3, 2)],
        groups=[groups],
    )
    compare(f"conv{rank}d", [x, normal(8, 4 // groups, *kernel), normal(8)], table)


@ranks
@pytest.mark.parametrize("groups", [1, 2])
def test_transposed_convolutions(rank, groups):
    x = normal(*(() if groups == 2 else (2,)), 4, *mixed(rank, 4, 3, 2))
    table = options(
        dilation=[mixed(rank, 2, 1, 2), 1],
        stride=[1, mixed(rank, 2, 3, 2)],
        padding=[0, mixed(rank, 3, 0, 1)],
        output_padding=[0, mixed(rank, 1, 2, 0)],
        groups=[groups],
    )
    arrays = [x, normal(4, 3, *mixed(rank, 4, 2, 3)), normal(3 * groups)]
    compare(f"conv_transpose{rank}d", arrays[: 1 + groups], table)


@ranks
def test_max_pooling_with_ties(rank):
    table = options(
        kernel_size=[2, mixed(rank, 3, 4, 3)],
        stride=[None, 1, mixed(rank, 3, 2, 4)],
        padding=[0, 1, 2],
        dilation=[1, 2],
        ceil_mode=[False, True],
        return_indices=[True],
    )
    compare(f"max_pool{rank}d", [normal(2, 2, *SPATIAL[rank]).round()], table[:: 2 * rank - 1])
    compare(f"max_pool{rank}d", [normal(2, *SPATIAL[rank])], [{"kernel_size": 5, "padding": 2}])


def test_max_pooling_of_infinities_and_nans():
    x = np.array([[-np.inf, -np.inf, -np.inf, 1, np.nan, np.nan, np.inf, np.inf, 0]])
    compare("max_pool1d", [x], options(kernel_size=[3], stride=[1, 2], padding=[1], return_indices=[True]))


@ranks
def test_average_pooling(rank):
    table = options(
        kernel_size=[2, mixed(rank, 5, 4, 3)],
        stride=[None, mixed(rank, 3, 2, 4)],
        padding=[0, 1, 2],
        count_include_pad=[True, False],
        ceil_mode=[False, True],
    )
    compare(f"avg_pool{rank}d", [normal(2, 2, *SPATIAL[rank])], table[:: 2 * rank - 1])
    table = options(kernel_size=[3], ceil_mode=[True], **({"divisor_override": [5, 0]} if rank > 1 else {}))
    compare(f"avg_pool{rank}d", [normal(2, *SPATIAL[rank])], table)


@ranks
def test_adaptive_pooling(rank):
    sizes = [1, 13, mixed(rank, 4, 5, 2), 3] + ([mixed(rank, None, 2, 1)] if rank > 1 else [])
    for x in (normal(2, 2, *SPATIAL[rank]).round(), normal(1, *[6] * rank)):
        compare(f"adaptive_avg_pool{rank}d", [x], options(output_size=sizes))
        compare(f"adaptive_max_pool{rank}d", [x], options(output_size=sizes, return_indices=[True]))


@ranks
def test_unpooling(rank):
    for batch, padding in (((2,), 0), ((), 1)):
        x = normal(*batch, 2, *[8] * rank)
        pooled = getattr(F, f"max_pool{rank}d")(x, 3, padding=padding, return_indices=True)
        sizes = [x.shape[-rank:], (20,) * rank, x.shape if batch else (9,) * rank]
        table = options(kernel_size=[3], padding=[padding], output_size=sizes)
        compare(f"max_unpool{rank}d", list(map(np.asarray, pooled)), table)
    pooled = getattr(F, f"max_pool{rank}d")(x, 2, return_indices=True)
    compare(f"max_unpool{rank}d", list(map(np.asarray, pooled)), [{"kernel_size": 2}])


def test_unfold_and_fold():
    table = options(kernel_size=[2, (3, 4)], dilation=[1, (2, 3)], padding=[0, (1, 2)], stride=[1, (3, 2)])
    for x in (normal(2, 3, 7, 9), normal(2, 7, 10)):
        compare("unfold", [x], table)
    for settings in table[1::7]:
        for x in (normal(2, 3, 7, 10), normal(2, 7, 10)):
            columns = normal(*F.unfold(x, **settings).shape)
            compare("fold", [columns], [{**settings, "output_size": size} for size in ((7, 10), 20)])


@ranks
def test_padding(rank):
    amounts = [(0, 0, 1, 0, 0, 2), (4, 1, 0, 3, 2, 2), (-1, 2, 3, -2, -1, -1), (2, -3, 5, 1, 0, 0), (7,) * 6]
    table = options(
        pad=[a[: 2 * rank] for a in amounts], mode=["constant", "reflect", "replicate", "circular"]
    )
    compare("pad", [normal(2, 2, *[5] * rank)], table)
    table = options(pad=[amounts[1][: 2 * rank], amounts[2][: 2 * rank]], mode=["reflect", "constant"])
    compare("pad", [normal(2, *[5] * rank)], [*table, {"pad": (1, 0) * (rank + 1), "value": -2.5}])


@pytest.mark.parametrize(
    ("mode", "rank"),
    [
        *itertools.product(["nearest", "nearest-exact", "area"], [1, 2, 3]),
        *[("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2), ("lanczos", 2)],
    ],
)
def test_interpolation(mode, rank):
    targets = [{"size": size} for size in (1, 14, mixed(rank, 3, 10, 4))]
    targets += options(
        scale_factor=[2, 0.5, mixed(rank, 1.7, 0.45, 2.3)], recompute_scale_factor=[None, True]
    )
    flags = options(mode=[mode], align_corners=[None, True], antialias=[False, True])
    compare("interpolate", [normal(2, 2, *SPATIAL[rank])], [a | b for a in flags for b in targets])


# PyTorch's own kernels disagree on the side that a position between two elements falls to, and one of them
# contracts to an FMA for "nearest-exact" in float32. Each row picks a kernel that follows the plain formula.
@pytest.mark.parametrize(
    ("mode", "dtype", "rank"),
    [("nearest", "f4", 1), ("nearest", "f8", 1), ("nearest-exact", "f4", 2), ("nearest-exact", "f8", 1)],
)
def test_nearest_rounds_positions_as_pytorch_does(mode, dtype, rank):
    targets = [{"size": (1, n)[-rank:]} for n in range(1, 70)]
    targets += [{"scale_factor": (1, n / 20)[-rank:]} for n in (*range(10, 70), 20.2, 40.2)]
    for length, target in itertools.product([2, 6, 14, 26, 44], targets):
        x = np.arange(length, dtype=dtype)[(None,) * (rank + 1)]
        expected = torch.nn.functional.interpolate(torch.tensor(x), mode=mode, **target)
        assert_same(F.interpolate(x, mode=mode, **target), expected.numpy(), f"{length} {target}")


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_factor_that_keeps_the_size(mode):
    x = normal(1, 2, 4, 5)
    for settings in options(scale_factor=[1.1, (1.1, 2)], mode=[mode], antialias=[False, True]):
        expected = torch.nn.functional.interpolate(torch.tensor(x), **settings)
        assert_same(F.interpolate(x, **settings), expected.numpy(), str(settings), roundings=64)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "lanczos"])
def test_bytes_are_resized_to_within_the_rounding_of_fixed_point_weights(mode):
    x = np.random.default_rng(0).integers(0, 256, (1, 3, 20, 24), np.uint8)
    for size in ((9, 7), (31, 40)):
        found = F.interpolate(x, size, mode=mode, antialias=True)
        expected = torch.nn.functional.interpolate(torch.tensor(x), size, mode=mode, antialias=True)
        assert found.dtype == np.uint8
        assert abs(np.asarray(found, int) - expected.numpy()).max() <= 1


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("sizes", [(5, 3), (4, 1, 5)])
def test_grid_sample(mode, sizes):
    grid = 1.5 * normal(2, *[4] * len(sizes), len(sizes))
    grid.reshape(-1)[:6] = -1, 1, 0, 0, 1, -1
    arrays = [normal(2, 3, *sizes), grid]
    table = options(mode=[mode], padding_mode=["zeros", "border", "reflection"], align_corners=[None, True])
    if mode == "bicubic" and len(sizes) == 3:
        table.append({})
    compare("grid_sample", arrays, table)


def test_pixel_shuffles_and_local_response_norm():
    compare("pixel_shuffle", [normal(2, 18, 2, 3)], options(upscale_factor=[1, 2, 3]))
    compare("pixel_unshuffle", [normal(2, 6, 9)], options(downscale_factor=[1, 2, 3]))
    for x in (normal(2, 5, 3), normal(2, 6, 3, 2)):
        compare("local_response_norm", [x], options(size=[1, 2, 5, 8], alpha=[0.3], beta=[0.6], k=[2.0]))
    compare("local_response_norm", [normal(1, 4, 2, 2, 2)], [{"size": 3}])


def test_integers():
    x = (9 * normal(2, 2, 5, 6)).astype(np.int64)
    for call in (
        lambda F, x: F.avg_pool2d(x, 3, 2, 1, True, False),
        lambda F, x: F.max_pool2d(x, 3, 2, 1),
        lambda F, x: F.conv2d(x, x[:, :, :2, :3], padding=1),
        lambda F, x: F.pad(x, (1, 2), value=7),
    ):
        assert_same(call(F, tnp.asarray(x)), call(torch.nn.functional, torch.tensor(x)).numpy())


@ranks
def test_lp_pooling(rank):
    x = normal(2, 2, *SPATIAL[rank])
    windows = {
        "kernel_size": [2, 3 if rank == 1 else mixed(rank, 3, 2, 1)],
        "stride": [None, 2],
        "ceil_mode": [False, True],
    }
    compare(f"lp_pool{rank}d", [abs(x)], options(norm_type=[1.5, -2], **windows))
    compare(f"lp_pool{rank}d", [np.maximum(x, 0)], options(norm_type=[3], kernel_size=[2]))
    compare(f"lp_pool{rank}d", [x[0]], options(norm_type=[np.inf, -np.inf, 1, 2], **windows))


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fractional_pooling(rank, dtype):
    name, x = f"fractional_max_pool{rank}d", normal(2, 3, *SPATIAL[rank], dtype=dtype).round()
    x.flat[[3, 4]] = np.nan
    samples = np.random.default_rng(0).random((2, 3, rank)).astype(dtype)
    for given, drawn in ((x, samples), (x[0], samples[:1])):
        for size in [
            {"output_size": 1},
            {"output_size": mixed(rank, 3, 4, 5)},
            {"output_ratio": (0.6,) * rank},
        ]:
            settings = {"kernel_size": mixed(rank, 2, 1, 2), "return_indices": True, **size}
            expected = by_torch(name, [given], {**settings, "_random_samples": torch.tensor(drawn)})
            run = lambda x, drawn, settings=settings: by_tracejit(
                name, [x], {**settings, "_random_samples": drawn}
            )
            assert_same(run(given, drawn), expected, str(settings))
    assert_same(tracejit.jit(run)(given, drawn), expected)


@pytest.mark.parametrize("size", [(2, 1, 3, 4), (2, 3, 1, 4, 2)], ids=str)
def test_affine_grid(size):
    theta = normal(2, len(size) - 2, len(size) - 1)
    compare("affine_grid", [theta], options(size=[size], align_corners=[None, True]))


def test_channel_shuffles_time_major_convolution_and_older_names():
    x = normal(2, 6, 3, 2)
    compare("channel_shuffle", [x], options(groups=[1, 4, 2, 3]))
    expected = torch.nn.functional.native_channel_shuffle(torch.tensor(x), 2)
    assert_same(tracejit.jit(lambda x: F.native_channel_shuffle(x, 2))(x), expected.numpy())
    compare("conv_tbc", [normal(5, 2, 3), normal(2, 3, 4), normal(4)], options(pad=[0, 2]))
    compare("upsample", [x], options(size=[5], mode=["nearest", "bilinear"], align_corners=[None, True]))
    for name in ("upsample_nearest", "upsample_bilinear"):
        compare(name, [x], [{"size": (4, 5)}, {"scale_factor": 2}])
