"""The shape of the code that each schedule makes, and its values."""

import re

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import tracejit
import tracejit.numpy as tnp
from tracejit import jit, lax, nn, random, vmap
from tracejit.gpu_nvptx import gpus
from tracejit.gpu_nvptx.simulator import Simulator
from tracejit.runtime.devices import SIMULATOR
from tracejit.trace.arrays.placement import Placed, Residence
from tracejit.trace.types import ArrayType

WIDE = r"\.(?:v4\.[bf]32|v2\.[bf]64)"


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def whole(*shape, dtype=np.float32):
    """Small integers, whose sums and products are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def same(got, expected):
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def accesses(ptx):
    """The global loads and stores, but for those of the table of addresses."""
    return [
        x
        for x in re.findall(r"\b(?:ld|st)\.global\S*", ptx)
        if not re.fullmatch(r"ld\.global(\.nc)?\.b64", x)
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "float16"])
def test_element_wise_kernels_move_16_bytes_at_a_time(gpu, dtype):
    x = whole(40, 96, dtype=dtype)
    same(jit(lambda x, y: 2 * x + y)(x, x[::-1]), 2 * x + x[::-1])
    found = accesses(gpu.ptx)
    assert gpu.calls["launch"] == 1 and len(found) >= 3
    assert all(re.search(WIDE, access) for access in found), found


@pytest.mark.parametrize("size", [1, 3, 1021])
def test_ragged_ends_and_unaligned_views(gpu, size):
    x = whole(size + 1)
    same(jit(lambda x: x[1:] - x[:-1])(x), np.diff(x))


@pytest.mark.parametrize("size", [3, 4, 1091])
def test_selecting_bytes(gpu, size):
    """LLVM aborts on a select of 1 or 0 in four lanes of 8 bits."""
    x = whole(size)
    for one, zero in [(np.int8(1), np.int8(0)), (np.uint8(0), np.uint8(1))]:
        same(jit(lambda x, one=one, zero=zero: tnp.where(x > 0, one, zero))(x), np.where(x > 0, one, zero))


def layer_norm(numpy, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / numpy.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize("shape", [(37, 100), (5, 1024), (3, 5001)])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (nn.softmax, lambda x: scipy.special.softmax(x, -1)),
        (lambda x: layer_norm(tnp, x), lambda x: layer_norm(np, x)),
    ],
    ids=["softmax", "layer_norm"],
)
def test_row_normalizations_are_one_launch_with_shuffles(gpu, function, reference, shape):
    x = normal(*shape)
    np.testing.assert_allclose(
        jit(function)(x), reference(x.astype(float)), rtol=1e-5, atol=1e-6 * abs(reference(x)).max()
    )
    assert gpu.calls["launch"] == 1 and "shfl.sync" in gpu.ptx


@pytest.mark.parametrize("axis", [0, None])
def test_column_and_full_reductions_use_many_blocks(gpu, monkeypatch, axis):
    x, grids, launch = whole(5003, 41), [], gpu.driver.launch
    monkeypatch.setattr(gpu.driver, "launch", lambda one: (grids.append(one.blocks), launch(one)))
    total, top, place = jit(lambda x: (x.sum(axis), x.max(axis), x.argmin(axis)))(x)
    same(total, x.sum(axis))
    same(top, x.max(axis))
    same(place, x.argmin(axis))
    assert max(grids) >= 8 and (axis == 0 or "shfl.sync" in gpu.ptx)


@pytest.mark.parametrize(("shape", "axis"), [((1 << 21,), 0), ((1 << 19, 3), 0), ((3, 1 << 19), 1)])
def test_long_sums_are_accurate(gpu, shape, axis):
    total = jit(lambda x: x.sum(axis))(np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(total, shape[axis] * float(np.float32(0.1)), rtol=3e-6)


def test_half_precision_sums_in_float32(gpu):
    same(jit(tnp.sum)(np.ones(40_000, np.float16)), np.float16(40_000))


@pytest.mark.parametrize(
    ("shape", "order", "dtype"),
    [((70, 45), (1, 0), "float32"), ((3, 33, 65), (0, 2, 1), "int8"), ((32, 2, 64), (2, 1, 0), "float64")],
)
def test_transposes_pass_through_shared_memory(gpu, shape, order, dtype):
    x = whole(*shape, dtype=dtype)
    same(jit(lambda x: x.transpose(order) + 1)(x), x.transpose(order) + 1)
    assert gpu.calls["launch"] == 1 and "st.shared" in gpu.ptx and "bar.sync" in gpu.ptx


@pytest.fixture(params=["own", 75])
def card(gpu, request, monkeypatch):
    """The device under test, and then a simulated sm_75."""
    if request.param == "own":
        yield gpu
        return
    tracejit.clear_caches()
    monkeypatch.setitem(gpus.opened, SIMULATOR, gpus.Gpu(Simulator(capability=75), exact=True))
    with tracejit.default_device(SIMULATOR):
        yield (watched := type(gpu)(SIMULATOR, monkeypatch))
    tracejit.clear_caches()
    watched.assemble()


def tensor_core_types(ptx):
    return set(re.findall(r"mma\.sync\S*\.f32\.(\w+)\.\1", ptx))


@pytest.mark.parametrize(
    ("dtype", "precision", "kind", "since"),
    [
        (np.float32, None, None, 0),
        (np.float64, "tensorfloat32", None, 0),
        (np.int32, None, None, 0),
        (np.float16, None, "f16", 75),
        (ml_dtypes.bfloat16, None, "bf16", 80),
        (np.float32, "tensorfloat32", "tf32", 80),
    ],
)
def test_matmuls_with_epilogues(card, dtype, precision, kind, since):
    def matmuls(numpy, a, b, bias, c, d):
        return [numpy.maximum(a @ b + bias, 0), numpy.einsum("bki,bjk->bij", c, d) * 2]

    operands = [whole(*shape, dtype=dtype) for shape in [(67, 43), (43, 70), (70,), (2, 40, 72), (2, 48, 40)]]
    with tracejit.default_matmul_precision(precision):
        results = jit(lambda *xs: matmuls(tnp, *xs))(*operands)
    for got, expected in zip(results, matmuls(np, *(x.astype(float) for x in operands))):
        same(got, expected.astype(dtype))
    assert card.calls["launch"] == 2 and "st.shared" in card.ptx
    assert tensor_core_types(card.ptx) == ({kind} if kind and card.capability >= since else set())


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_matmuls_in_large_tiles(gpu, dtype):
    a, b = whole(1500, 24, dtype=dtype), whole(24, 1540, dtype=dtype)
    same(jit(tnp.matmul)(a, b), (a.astype(float) @ b.astype(float)).astype(dtype))


def test_float32_matmuls_keep_every_bit_unless_told_otherwise(gpu):
    a, identity = normal(64, 64), np.eye(64, dtype=np.float32)
    same(jit(lambda a, b: a @ b)(a, identity), a)
    with tracejit.default_matmul_precision("tensorfloat32"):
        same(jit(lambda a, b: tnp.matmul(a, b, precision="highest"))(a, identity), a)
    rounded = np.asarray(jit(lambda a, b: tnp.matmul(a, b, precision="tensorfloat32"))(a, identity))
    np.testing.assert_allclose(rounded, a, rtol=2**-11)
    assert (rounded != a).any() == (gpu.capability >= 80)


@pytest.mark.parametrize("dtype", ["float32", "int64", "int8"])
def test_scatters_with_repeats(gpu, dtype):
    x, updates, rows = whole(9, 5, dtype=dtype), whole(700, 5, dtype=dtype), whole(700, dtype=int) + 3
    added, largest, last = jit(lambda x, i, u: (x.at[i].add(u), x.at[i].max(u), x.at[i].set(u)))(
        x, rows, updates
    )
    for got, function in [(added, np.add), (largest, np.maximum)]:
        function.at(expected := x.copy(), rows, updates)
        same(got, expected)
    x[rows] = updates
    same(last, x)
    assert dtype == "int8" or re.search(r"\b(atom|red)\.\S*add\.[fu]", gpu.ptx)


@pytest.mark.parametrize(("shape", "axis"), [((100_003,), 0), ((7, 3001), 1), ((3001, 7), 0)])
def test_cumulative_sums(gpu, shape, axis):
    x = whole(*shape)
    forward, backward = jit(lambda x: (tnp.cumsum(x, axis), lax.cumsum(x, axis, reverse=True)))(x)
    same(forward, x.cumsum(axis))
    same(backward, np.flip(np.flip(x, axis).cumsum(axis), axis))


def test_random_numbers_are_the_cpus(gpu):
    @jit
    def draw(seed):
        keys = random.split(random.fold_in(random.key(seed), 3), 4)
        exact = (
            random.bits(keys[0], (1001,)),
            random.uniform(keys[1], (33, 31)),
            random.randint(keys[2], (99,), -5, 70),
        )
        return [random.key_data(keys), *exact, random.normal(keys[3], (1001,))]

    results = draw(7)
    assert results[0].device == gpu.device
    with tracejit.default_device("cpu"):
        for got, expected in zip(results, draw(7), strict=True):
            same(got, np.asarray(expected))


def test_vmap_of_a_small_loop_is_one_launch(gpu):
    def collatz(n):
        step = lambda state: (tnp.where(state[0] % 2 == 1, 3 * state[0] + 1, state[0] // 2), state[1] + 1)
        return lax.while_loop(lambda state: state[0] > 1, step, (n, 0))[1]

    def in_python(n):
        return 0 if n == 1 else 1 + in_python(3 * n + 1 if n % 2 else n // 2)

    counts = jit(vmap(collatz))(np.arange(1, 301))
    assert (gpu.calls["launch"], gpu.calls["download"]) == (1, 0)
    assert counts.tolist() == [in_python(n) for n in range(1, 301)]


def test_a_kernel_with_1000_inputs(gpu):
    arrays = list(whole(1000, 40))
    same(jit(lambda xs: sum(xs[1:], xs[0]))(arrays), np.sum(arrays, 0))
    assert gpu.ptx.count(".param .") == gpu.ptx.count(".entry")


def test_offsets_past_32_bits(gpu, monkeypatch):
    """Only the ends of the arrays are written and read. The simulator also runs only the last blocks."""
    size, tail = 2**32 + 4099, whole(1 << 20, dtype=np.int8)
    host, launch = gpus.open_gpu(gpu.device), gpu.driver.launch
    if host.driver.properties.memory_bytes < 3 * size:
        pytest.skip("the device has too little memory for two arrays of 4 GiB")
    if gpu.device == SIMULATOR:

        def last_blocks(one):
            monkeypatch.setattr(gpu.driver, "only_blocks", range(one.blocks - 40, one.blocks))
            launch(one)

        monkeypatch.setattr(gpu.driver, "launch", last_blocks)
    memory = host.allocator.take(size)
    gpu.driver.upload(memory.address + size - len(tail), tail)
    x = Placed(Residence(gpu.device, True, None, memory, host), ArrayType((size,), tail.dtype))
    y = jit(lambda x: x + (tnp.arange(size) >> 32).astype(np.int8))(x)
    gpu.driver.download(got := np.empty(5000, np.int8), y.residence.memory.address + size - 5000)
    same(got, tail[-5000:] + (np.arange(size - 5000, size) >> 32).astype(np.int8))
    del x, y, memory
    host.allocator.clear()
