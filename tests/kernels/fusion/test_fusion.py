"""Speed, guarded by structure: how many kernels there are, and what they hold."""

import re

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import explain, grad, jit, lax, nn, vmap


def ones(*shape):
    return np.ones(shape, np.float32)


def layer_norm(x, gain, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain + bias


def accelerations(position):
    offset = position[None] - position[:, None]
    return (offset * lax.rsqrt((offset**2).sum(-1) + 0.01)[..., None]).sum(1)


ONE_KERNEL = {
    "softmax": (nn.softmax, ones(4096, 1000)),
    "small softmax": (nn.softmax, ones(7)),
    "softmax of heads": (nn.softmax, ones(2, 3, 50, 50)),
    "layer norm": (layer_norm, ones(4096, 768), ones(768), ones(768)),
    "layer norm by var": (lambda x: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), ones(64, 96)),
    "layer norm gradient": (
        grad(lambda *a: (layer_norm(*a) ** 2).sum(), (0, 1, 2)),
        ones(512, 768),
        ones(768),
        ones(768),
    ),
    "dense layer": (lambda x, w, b: nn.gelu(x @ w + b), ones(128, 784), ones(784, 512), ones(512)),
    "transposed product": (lambda x, w: tnp.tanh((x.T @ w.T).T), ones(70, 50), ones(90, 70)),
    "views": (lambda x: tnp.pad(x.T[::2], 1).reshape(-1) * 2, ones(30, 40)),
    "several outputs": (
        vmap(tracejit.value_and_grad(lambda x, y: tnp.exp(x * y) / y, (0, 1))),
        ones(999),
        ones(999),
    ),
    "pairs": (accelerations, ones(500, 3)),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_and_no_temporary(name):
    function, *args = ONE_KERNEL[name]
    report = explain(function, *args)
    assert len(report.kernels) == 1, report
    if "dot_general" not in report.kernels[0].operations:
        results = sum(x.size * 4 for x in tracejit.tree.leaves(tracejit.eval_shape(function, *args)))
        assert report.peak_bytes <= 1.2 * results + 1024


def test_bias_and_activation_are_the_products_epilogue():
    (kernel,) = explain(*ONE_KERNEL["dense layer"]).kernels
    assert {"dot_general", "add"} <= set(kernel.operations)


def test_a_kernel_knows_its_source_lines():
    (kernel,) = explain(*ONE_KERNEL["layer norm"]).kernels
    assert [source.text.split()[0] for source in kernel.sources] == ["centred", "return"]


def test_softmax_takes_each_exponential_once():
    def multiplies(function):
        return explain(function, ones(64, 1024), target="avx2").mlir.count("math.fma")

    assert multiplies(nn.softmax) == multiplies(lambda x: tnp.exp(x).sum(1))


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("avx2", r"vfmadd\w+ps.*ymm"), ("avx512", r"vfmadd\w+ps.*zmm"), ("arm64", r"fmla\s+v\d+\.4s")],
)
def test_code_is_vectorized_and_calls_nothing(target, instruction):
    for name in ("softmax", "dense layer"):
        assembly = explain(*ONE_KERNEL[name], target=target).assembly
        assert re.search(instruction, assembly)
        assert not re.search(r"\b(callq?|bl)\s+(?!kernel|\*|\.L|memcpy|memset)", assembly)


@pytest.mark.parametrize("columns", [48, 96, 512])
def test_a_products_tile_stays_in_registers(columns):
    assembly = explain(tnp.matmul, ones(64, 256), ones(256, columns), target="avx512").assembly
    loop = max(re.split(r"\.LBB\w+:", assembly), key=lambda block: block.count("vfmadd"))
    assert loop.count("vfmadd") >= 20
    assert "(%rsp)" not in loop.split("\tj")[0]


def test_equal_kernels_compile_once():
    report = explain(lambda xs: [tnp.tanh(x) for x in xs], [ones(100)] * 20)
    assert len(report.kernels) == 20
    assert report.mlir.count("llvm.func @kernel") == 1


def test_a_chain_of_stencils_does_not_explode():
    def smooth(u):
        for _ in range(30):
            u = tnp.roll(u, 1) + u + tnp.roll(u, -1)
        return u

    assert len(explain(smooth, ones(1000)).mlir.splitlines()) < 5000


def test_a_recomputed_product_has_one_value():
    """If only one of the two were contracted, their difference would overflow `exp`."""
    x = np.linspace(1e30, 3e30, 4 * 50, dtype=np.float32).reshape(4, 50)
    np.testing.assert_array_equal(jit(lambda x: nn.softmax(x * 0.3))(x), np.eye(50)[[-1] * 4])
    assert not np.asarray(jit(lambda x, y: x * y - y * x)(x * 1e-20, x * 3e-30)).any()


def test_a_small_mapped_loop_runs_in_vector_lanes():
    def halvings(x):
        return lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] * 0.7, s[1] + 1), (x, 0))[1]

    report = explain(vmap(halvings), ones(10_000), target="avx2")
    assert re.search(r"vmulps.*ymm", report.assembly)
    assert report.peak_bytes == 8 * 10_000


def test_a_tiny_carry_stays_in_registers():
    def orbit(y):
        return lax.fori_loop(0, 1000, lambda i, y: y + 0.01 * tnp.stack([y[1], -y[0] * y[1]]), y)

    assembly = explain(orbit, np.ones(2), target="avx2").assembly
    loop = max(re.split(r"\.LBB\w+:", assembly), key=lambda block: block.count("vfm")).split("\tj")[0]
    assert "vfm" in loop
    assert not re.search(r"\(%r(?!ip)", loop)


def test_a_check_stays_unless_bounds_prove_it():
    def is_checked(function):
        return "check_" in str(explain(function, ones(5, 7), np.arange(5)).ir)

    assert not is_checked(lambda x, i: x[tnp.arange(5), x.argmax(1)])
    assert not is_checked(lambda x, i: x[i % 5] + x[tnp.clip(i, 0, 3) + 1])
    assert is_checked(lambda x, i: x[i % 6])
    assert is_checked(lambda x, i: x[tnp.arange(5) + 1])
    assert is_checked(lambda x, i: x[tnp.minimum(i, 4) - 1 + 1])


def test_rows_under_a_total_are_still_shared_among_threads():
    def threaded(function):
        with tracejit.config.override(num_threads=2):
            return "llvm.mlir.addressof @kernel" in explain(function, ones(1000, 2000)).mlir

    assert threaded(lambda x: nn.logsumexp(x, 1).mean())
    assert threaded(lambda x: x.max(1).sum())


@pytest.mark.parametrize("stride", [2, 3, 4, -2])
@pytest.mark.parametrize("length", [16, 1003])
def test_a_strided_mask_is_reordered_as_bytes(stride, length):
    def masked(mask, x):
        return tnp.where(mask[::stride], x, 0)

    mask, x = np.random.default_rng(0).random(abs(stride) * length) < 0.5, np.arange(1, length + 1, dtype="f")
    np.testing.assert_array_equal(jit(masked)(mask, x), np.where(mask[::stride], x, 0))
    shuffles = re.findall(r"vector\.shuffle .*", explain(masked, mask, x, target="avx512").mlir)
    assert shuffles
    assert not [line for line in shuffles if "xi1>" in line]
