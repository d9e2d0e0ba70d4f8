"""The CPU's plans for matrix multiplications and convolutions. Small integers make every result exact."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, explain, grad, jit, lax, nn, tree, vjp, vmap


def integers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]


def convolved(strides, padding, **options):
    def run(x, w):
        apply = lambda x, w: lax.conv_general_dilated(x, w, strides, padding, **options)
        y, backward = vjp(apply, x, w)
        return y, backward(y % 3)

    return run


CHANNELS_LAST = {"dimension_numbers": ("NHWC", "HWIO", "NHWC")}
PLANS = {
    "several blocks each way": (lambda a, b: a @ b - 1, (301, 1100), (1100, 291)),
    "few columns": (lambda a, b: a.T @ b, (500, 700), (500, 3)),
    "long sums in parts": (lambda a, b: 2 * (a.T @ b), (9001, 37), (9001, 21)),
    "far rows of a transpose": (lambda a, b: a.T @ b, (130, 601), (130, 150)),
    "transposed right operand": (lambda a, b: a @ b.T, (100, 256), (192, 256)),
    "batches": (lambda a, b: tnp.einsum("ibk,kjb->bji", a, b), (45, 5, 33), (33, 50, 5)),
    "channels first": (convolved((1, 1), "SAME"), (3, 5, 13, 18), (19, 5, 3, 3)),
    "channels last": (convolved((2, 1), "SAME", **CHANNELS_LAST), (2, 11, 9, 17), (3, 2, 17, 20)),
    "depthwise": (convolved((1, 2), "VALID", feature_group_count=6), (2, 6, 20, 37), (6, 1, 3, 3)),
}


@pytest.mark.parametrize(("bits", "threads"), [(128, 1), (256, 3), (512, 2)])
@pytest.mark.parametrize("name", PLANS)
def test_every_plan_at_every_width(name, bits, threads):
    function, *shapes = PLANS[name]
    args = integers(*shapes)
    with tracejit.config.override(vector_bits=bits, num_threads=threads):
        results = jit(function)(*args)
    tree.map(np.testing.assert_array_equal, results, function(*map(tnp.asarray, args)))


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_convolution_stores_no_windows(target):
    x, w = ShapeDtypeStruct((16, 32, 64, 64), np.float32), ShapeDtypeStruct((32, 32, 5, 5), np.float32)
    loss = lambda x, w: (lax.conv_general_dilated(x, w, (1, 1), "SAME") ** 2).sum()
    # The windows would take 25 times the input's memory.
    assert explain(grad(loss, (0, 1)), x, w, target=target).peak_bytes < 6 * 4 * x.size


def test_a_sum_of_outer_products_is_a_matmul():
    function = lambda a, b: vmap(tnp.outer)(a, b).sum(0)
    args = integers((200, 30), (200, 40))
    assert [kernel.operations.count("dot_general") for kernel in explain(function, *args).kernels] == [1]
    np.testing.assert_array_equal(jit(function)(*args), args[0].T @ args[1])


def test_transposes_cancel_through_splits_and_pads():
    def function(x):
        padded = tnp.pad(x.transpose(2, 0, 1), ((1, 1), (0, 0), (2, 0)))
        return padded.reshape(2, 4, 4, 7).transpose(2, 3, 0, 1)

    (x,) = integers((4, 5, 6))
    assert "transpose" not in str(explain(function, x).ir)
    np.testing.assert_array_equal(jit(function)(x), function(x))


def test_threads_share_the_independent_steps_of_a_loop():
    function = lambda xs, w: lax.map(lambda x: nn.relu(x @ w) @ w.T + x.sum(0), xs)
    xs, w = integers((37, 40, 50), (50, 60))
    for threads in (1, 3):
        with tracejit.config.override(num_threads=threads):
            np.testing.assert_array_equal(
                jit(function)(xs, w), np.maximum(xs @ w, 0) @ w.T + xs.sum(1, keepdims=True)
            )
