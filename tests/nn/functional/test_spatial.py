"""Convolution, pooling, padding and resampling under each transform and on each device, and their errors."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import assert_same, every_way, lines, normal, refuses
from tracejit.nn import functional as F

SHAPES = {
    "v": (2, 2, 7),
    "x": (1, 2, 5, 6),
    "z": (2, 3, 4, 3),
    "w": (2, 2, 2, 3),
    "b": (2,),
    "g": (1, 2, 3, 2),
}
ARRAYS = {name: normal(*shape, dtype=np.float32) for name, shape in SHAPES.items()}
KEY = np.uint32([0, 1])

TABLE = """
F.conv1d(v, w[:, :1, 0], b, 2, 1, 1, 2); F.conv2d(x, w, b, (2, 1), 1, (1, 2))
F.conv3d(z, w[:, :, None], None, 1, 'same')
F.conv_transpose1d(v, w[:, :, 0], b, 2, 1, 1); F.conv_transpose2d(x, w[:, :1], b, (1, 2), groups=2)
F.conv_transpose3d(z, w[:, :, None], dilation=2)
F.max_unpool1d(*F.max_pool1d(v, 2, return_indices=True), 2); F.max_pool2d(x, 3, 2, 1, ceil_mode=True)
F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=(5, 6))
F.max_unpool3d(*F.max_pool3d(z, 2, return_indices=True), 2, output_size=(3, 4, 3))
F.avg_pool1d(v, 3, 2, 1, True); F.avg_pool2d(x, 3, 2, 1, count_include_pad=False); F.avg_pool3d(z, 2)
F.adaptive_avg_pool1d(v, 3); F.adaptive_avg_pool2d(x, (3, 4)); F.adaptive_avg_pool3d(z, 1)
F.adaptive_max_pool1d(v, 3); F.adaptive_max_pool2d(x, (2, None)); F.adaptive_max_pool3d(z, (1, 2, 3))
F.unfold(x, 2, 1, 1, 2); F.fold(x.reshape(12, 5), (2, 7), (2, 3)); F.local_response_norm(x, 2, 0.5)
F.pad(x, (1, -1, 2, 0), value=3); F.pad(v, (2, 1), 'reflect'); F.pad(v, (2, 1), 'circular')
F.pad(x, (2, 1, 0, 1), 'replicate'); F.pixel_shuffle(x.reshape(4, 3, 5), 2); F.pixel_unshuffle(w[..., 1:], 2)
F.interpolate(x, scale_factor=2); F.interpolate(v, 5, mode='nearest-exact'); F.interpolate(v, 3, mode='area')
F.interpolate(x, (3, 8), mode='bilinear'); F.interpolate(x, 3, mode='bicubic', antialias=True)
F.grid_sample(x, g); F.grid_sample(x, g, 'nearest', 'reflection'); F.grid_sample(x, g, 'bicubic', 'border')
F.lp_pool2d(x, 2, 2, ceil_mode=True); F.affine_grid(w[0], (2, 1, 3, 2))
F.channel_shuffle(z.reshape(1, 6, 12), 2)
F.fractional_max_pool2d(x, 2, (3, 4), key=KEY); F.conv_tbc(v.T, w[0].T, b, 1)
"""


def with_gradients(row):
    """A function for the row's value and its gradients, and the arrays that it takes."""

    def run(arrays):
        result, pullback = tracejit.vjp(lambda given: eval(row, {"F": F, "KEY": KEY, **given}), arrays)
        return [result, *pullback(tnp.sin(result))[0].values()]

    return run, {name: ARRAYS[name] for name in compile(row, "row", "eval").co_names if name in ARRAYS}


@pytest.mark.parametrize("row", lines(TABLE))
@pytest.mark.sweep
def test_compiled_batches_equal_eager_calls(row):
    run, arrays = with_gradients(row)
    examples = [arrays, {name: 0.5 - x for name, x in arrays.items()}]
    stacked = tracejit.tree.map(lambda *parts: np.stack(parts), *examples)
    expected = [np.stack(parts) for parts in zip(*map(run, examples))]
    for device in ("cpu", "gpu-sim"):
        with tracejit.default_device(device):
            assert_same(tracejit.jit(tracejit.vmap(run))(stacked), expected, device, roundings=128)


@pytest.mark.parametrize("dtype", [tnp.float16, tnp.bfloat16])
def test_half_precision_is_kept(dtype):
    arrays = {name: tnp.asarray(x, dtype) for name, x in ARRAYS.items()}
    wide = {name: x.astype(np.float32) for name, x in arrays.items()}
    for row in lines(TABLE):
        found, expected = (eval(row, {"F": F, "KEY": KEY, **given}) for given in (arrays, wide))
        assert_same(found, expected.astype(dtype), row, roundings=2)


def test_an_empty_batch():
    x, w, g = ARRAYS["x"][:0], ARRAYS["w"], ARRAYS["g"][:0]
    for row in lines(TABLE):
        if "(x, " in row:
            expected = eval(row, {"F": F, "KEY": KEY, **ARRAYS}).shape[1:]
            assert eval(row, {"F": F, "KEY": KEY, **ARRAYS, "x": x, "w": w, "g": g}).shape == (
                0,
                *expected,
            ), row


def run_on(compiled, function, *args):
    with tracejit.default_device("gpu-sim" if compiled == "gpu-sim" else "cpu"):
        return np.asarray((tracejit.jit(function) if compiled else function)(*args))


@every_way
def test_same_padding_with_dilation(compiled):
    conv = lambda x, w: F.conv2d(x, w, dilation=(1, 2), padding="same")
    found = run_on(compiled, conv, np.ones((1, 5, 5), np.float32), np.ones((1, 1, 3, 3), np.float32))
    assert found.tolist() == [[[4, 4, 6, 4, 4], *[[6, 6, 9, 6, 6]] * 3, [4, 4, 6, 4, 4]]]


@every_way
def test_a_window_that_overhangs_is_averaged_over_what_it_holds(compiled):
    slope = tracejit.grad(lambda x: F.avg_pool1d(x, 4, 4, ceil_mode=True).sum())
    assert run_on(compiled, slope, normal(1, 6)).tolist() == [[0.25, 0.25, 0.25, 0.25, 0.5, 0.5]]


@every_way
def test_the_powers_of_lp_pool_need_not_fit_the_dtype(compiled):
    found = run_on(compiled, lambda x: F.lp_pool1d(x, 2, 2), np.float32([[3e30, 4e30, 3e-30, 4e-30]]))
    np.testing.assert_allclose(found, [[5e30, 5e-30]], 1e-6)


@every_way
def test_the_first_of_tied_maxima_has_the_gradient(compiled):
    slope = tracejit.grad(lambda x: F.max_pool2d(x, 2, 1).sum())
    assert run_on(compiled, slope, np.float32([[[0, 5, 5], [5, 5, 5]]])).tolist() == [[[0, 2, 0], [0, 0, 0]]]


@pytest.mark.parametrize("device", [True, "gpu-sim"])
def test_filters_too_large_for_shared_memory(device):
    x, w = normal(1, 24, 20, 20, dtype=np.float32), normal(8, 24, 19, 19, dtype=np.float32)
    assert w.nbytes > 256 * 1024
    patches = np.lib.stride_tricks.sliding_window_view(x.astype(float), (19, 19), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", patches, w)
    np.testing.assert_allclose(run_on(device, F.conv2d, x, w), expected, atol=1e-3)


@every_way
@pytest.mark.parametrize("index", [-1, 4])
def test_unpooling_refuses_a_bad_index(compiled, index):
    with pytest.raises(IndexError, match=f"max_unpool1d: index {index} is out of bounds"):
        run_on(compiled, lambda x, i: F.max_unpool1d(x, i, 2), np.ones((1, 2)), np.array([[0, index]]))


@every_way
def test_a_grid_far_outside_reads_zeros(compiled):
    grid = np.float32([[[[1e30, 0], [0, -1e30], [-3e9, 3e9]]]])
    assert not run_on(compiled, F.grid_sample, ARRAYS["x"], grid).any()


def test_second_derivatives():
    x, w, g = (ARRAYS[name].astype(float) for name in "xwg")
    layers = lambda x, w, g: F.grid_sample(F.max_pool2d(F.conv2d(x, w, padding=1), 2, 1), g, "bicubic")
    tracejit.check_grads(layers, (x, w, g), order=2)


def test_errors():
    table = """
    conv2d(z[None, 0], w) => ValueError conv2d: input has 3 channels but weight expects 2
    conv2d(x, w, groups=2) => ValueError expects 4 .2 in each
    conv2d(x, w, groups=3) => ValueError must divide
    conv2d(b, w) => ValueError .N, C, H, W. or; conv1d(v, w) => ValueError weight with 3 axes
    conv2d(x, w, b[:1]) => ValueError bias; conv2d(x, w, stride=(1, 2, 3)) => ValueError stride
    conv2d(x, w, padding=-1) => ValueError padding; conv2d(x, w, padding='full') => ValueError 'same'
    conv2d(x, w, stride=2, padding='same') => ValueError stride of 1
    conv2d(x, w, stride=1.5) => TypeError stride
    conv2d(x, w, dilation=3) => ValueError does not fit; conv_transpose2d(x, w, padding=4) => ValueError crops
    conv_transpose2d(x, w, output_padding=1) => ValueError output_padding
    max_pool2d(x, 2, padding=2) => ValueError half
    max_pool1d(v, 9, 1, ceil_mode=True) => ValueError does not fit
    avg_pool2d(x, 0) => ValueError kernel_size; avg_pool2d(x, 2, divisor_override=0) => ValueError not 0
    adaptive_avg_pool2d(x, (1, 2, 3)) => ValueError output_size; max_pool2d(x * 1j, 2) => TypeError complex
    max_unpool1d(v, v, 2) => TypeError integers; max_unpool1d(v, v[0].argsort(), 2) => ValueError indices
    max_unpool1d(v, v.argsort(), 2, output_size=[20]) => ValueError output_size
    fold(v, 4, 2) => ValueError 9 columns; fold(x, 4, 2) => ValueError shape
    unfold(x, 7) => ValueError not fit
    pad(v, (1,)) => ValueError two amounts; pad(v, (7, 0), 'reflect') => ValueError at most 6
    pad(v, (-4, -4)) => ValueError removes; pad(v, (1, 1), 'circular', 2) => ValueError no value
    interpolate(x) => ValueError exactly one; interpolate(x, 2, mode='linear') => ValueError 3 axes
    interpolate(x, 2, align_corners=True) => ValueError align_corners
    interpolate(x, (2,)) => ValueError 2 spatial
    interpolate(x, scale_factor=0.1) => ValueError above 0
    interpolate(x, 2, antialias=True) => ValueError antialias
    grid_sample(x, w) => ValueError grid; grid_sample(x, g, 'cubic') => ValueError mode
    lp_pool1d(v, 0, 2) => ValueError norm_type; channel_shuffle(x, 3) => ValueError 2 channels into 3
    affine_grid(w[0], (1, 1, 2, 2)) => ValueError theta of shape; affine_grid(w[0], (2, 2)) => ValueError size
    fractional_max_pool2d(x, 2, 3) => TypeError needs a key
    fractional_max_pool2d(x, 2) => ValueError output_size
    fractional_max_pool2d(x, 2, 5) => ValueError do not fit; conv_tbc(v, v, b) => ValueError weight of shape
    pixel_shuffle(x, 2) => ValueError multiple of 4; local_response_norm(b, 2) => ValueError shape
    """
    refuses("\n".join(f"nn.functional.{row}" for row in lines(table)), ARRAYS)
