"""Arrays of more than 2**31 and 2**32 elements. The simulator runs only the last blocks of a large grid."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.huge import LONG, MATRIX, MIDDLE, MIDDLE_MATRIX, WIDE
from tracejit import ShapeDtypeStruct, jit, lax
from tracejit.gpu_nvptx import gpus
from tracejit.gpu_nvptx.codegen import division
from tracejit.gpu_nvptx.simulator.machine.batch import Batch
from tracejit.numpy import blocks
from tracejit.runtime.devices import SIMULATOR
from tracejit.trace.arrays.placement import Placed, Residence
from tracejit.trace.types import ArrayType

END = 1 << 19


def same(got, expected):
    np.testing.assert_array_equal(np.asarray(got), expected)


class Ends:
    """Arrays that are zero except at their ends. On the simulator, untouched memory counts as zeros."""

    def __init__(self, gpu, monkeypatch):
        self.gpu, self.host, self.blocks, self.partials = gpu, gpus.open_gpu(gpu.device), 40, 0
        launch, take = gpu.driver.launch, self.host.allocator.take

        def last_blocks(one):
            first = one.blocks - self.blocks if one.blocks > 200 else 0
            monkeypatch.setattr(gpu.driver, "only_blocks", range(first, one.blocks))
            launch(one)

        def filled(nbytes):
            memory = take(nbytes)
            if self.partials and nbytes < END:
                gpu.driver.upload(memory.address, np.full(nbytes, self.partials, np.int8))
            return memory

        if gpu.device == SIMULATOR:
            monkeypatch.setattr(gpu.driver, "launch", last_blocks)
            monkeypatch.setattr(self.host.allocator, "take", filled)
            monkeypatch.setattr(Batch, "require_written", lambda *args: None)

    def array(self, shape, head=True, dtype=np.int8):
        """The same values in NumPy and on the device. The greatest of them is the last but two."""
        x = np.zeros(shape, dtype)
        flat, rng, memory = x.reshape(-1), np.random.default_rng(0), self.host.allocator.take(x.nbytes)
        flat[-END:], flat[: END * head] = rng.integers(1, 10, END), rng.integers(1, 10, END * head)
        flat[-3] = 10
        for start, stop in (
            [(0, END), (x.size - END, x.size)] if self.gpu.device == SIMULATOR else [(0, x.size)]
        ):
            self.gpu.driver.upload(memory.address + start * x.itemsize, flat[start:stop])
        return x, Placed(Residence(self.gpu.device, True, None, memory, self.host), ArrayType(shape, x.dtype))

    def last(self, y, count):
        got = np.empty(count, y.dtype)
        self.gpu.driver.download(got, y.residence.memory.address + y.nbytes - got.nbytes)
        return got


@pytest.fixture
def ends(gpu, monkeypatch):
    if gpu.driver.properties.memory_bytes < 14 << 30:
        pytest.skip("the device has too little memory for three arrays of 4 GiB")
    made = Ends(gpu, monkeypatch)
    made.host.allocator.clear()
    yield made
    made.host.allocator.clear()


def shapes(*chosen):
    return pytest.mark.parametrize("shape", chosen, ids=str)


@shapes(LONG, MIDDLE, MATRIX, MIDDLE_MATRIX, WIDE)
@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x[::-1], lambda x: x[..., ::-1], lambda x: x.T, lambda x: x[..., 1::2]],
    ids=["plain", "reversed", "mirrored", "transposed", "strided"],
)
def test_elementwise_on_views(ends, shape, view):
    host, x = ends.array(shape)
    same(ends.last(jit(lambda x: view(x) * 3 + 1)(x), 64), view(host).flat[-64:] * 3 + 1)


@shapes(MATRIX, MIDDLE_MATRIX)
def test_broadcasts(ends, shape):
    host, x = ends.array(shape)
    y = jit(lambda x: x + x[0] * x[:, -1:])(x)
    same(ends.last(y, 999), (host[-1] + host[0] * host[-1, -1])[-999:])


def test_a_total(ends):
    (host, x), ends.blocks = ends.array(LONG, head=False), 1
    assert jit(tnp.sum)(x) == host[-END:].sum()


def test_a_position_past_32_bits(ends):
    host, x = ends.array(LONG, head=False)
    ends.blocks, ends.partials = 1, 1  # a skipped block then has a low value at a very late position
    assert jit(tnp.argmax)(x) == host.size - 3


@shapes(MATRIX, MIDDLE_MATRIX)
def test_reductions_of_rows(ends, shape):
    (host, x), ends.blocks = ends.array(shape), 4
    sums, positions = jit(lambda x: (x.sum(1), x.argmax(1)))(x)
    same(ends.last(sums, 4), host[-4:].sum(1))
    same(ends.last(positions, 4), host[-4:].argmax(1))


def test_reductions_of_columns(ends):
    host, x = ends.array((2**7, 2**25 + 5))
    same(ends.last(jit(lambda x: x.sum(0))(x), 999), host[:, -999:].sum(0))


@shapes(LONG, MIDDLE, MATRIX, WIDE)
def test_gathers(ends, shape):
    host, x = ends.array(shape)
    at = np.unravel_index(np.r_[:30, host.size - 37 : host.size], shape)
    corner = [size - 2 for size in shape]

    def picks(x, at, corner):
        back = [places - size for places, size in zip(at, shape)]
        return x[at], x[*back], x.T[at[::-1]], lax.dynamic_slice(x, corner, (2,) * x.ndim)

    *picked, window = jit(picks)(x, at, corner)
    same(picked, [host[at]] * 3)
    same(window, host[*[slice(-2, None)] * x.ndim])
    with pytest.raises(IndexError, match=f"index {2**33 + 1} is out of bounds"):
        jit(lambda x, at: x[..., at])(x, np.array([0, 2**33 + 1]))


@shapes(LONG, MIDDLE)
def test_scatters(ends, shape):
    host, x = ends.array(shape)
    at = host.size - np.array([1, 7, 7, 300])
    y = jit(lambda x, at: x.at[at].set(50).at[at].add(2), donate_argnums=0)(x, at)
    host[at] = 50
    np.add.at(host, at, 2)
    same(ends.last(y, 999), host[-999:])


def test_cumulative_sums_of_rows(ends):
    host, x = ends.array((2**25 + 3, 129))
    same(ends.last(jit(lambda x: x.cumsum(1, np.int8))(x), 129 * 9), host[-9:].cumsum(1, np.int8).ravel())


def test_a_long_cumulative_sum(ends):
    host, x = ends.array(LONG, head=False)
    same(ends.last(jit(lambda x: x.cumsum(dtype=np.int8))(x), 999), host[-END:].cumsum(dtype=np.int8)[-999:])


def test_a_matmul(ends):
    (host, x), ends.blocks = ends.array((2**26 + 3, 64), dtype=np.float16), 2
    y = np.arange(64 * 8).reshape(64, 8).astype(np.float16) % 3
    same(ends.last(jit(tnp.matmul)(x, y), 8 * 50), (host[-50:] @ y).ravel())


def test_the_last_update_wins_with_a_table_in_parts(gpu, monkeypatch):
    monkeypatch.setattr(division, "_TABLE_PLACES", 16)
    rows, columns = np.random.default_rng(0).integers(-2, 13, (2, 300))
    values, expected = np.arange(1, 301), np.zeros((9, 11), np.int64)
    for row, column, value in zip(rows, columns, values):
        if row < 9 and column < 11:
            expected[row, column] = value
    put = jit(lambda x, rows, columns, values: x.at[rows, columns].set(values, mode="drop"))
    same(put(np.zeros_like(expected), rows, columns, values), expected)


def test_a_scatter_keeps_no_number_for_each_element():
    x, at = ShapeDtypeStruct(LONG, np.int8), np.arange(99)
    assert tracejit.explain(lambda x, at: x.at[at].set(1), x, at, target="sm_90").peak_bytes < 1.3 * LONG[0]


def test_eager_work_by_blocks_compiles_once_for_each_shape(gpu, monkeypatch):
    monkeypatch.setattr(blocks, "HUGE", 1000)
    monkeypatch.setattr(blocks, "BLOCK", 100)
    host = np.random.default_rng(0).integers(0, 9, 3200).astype(np.int8)
    x = tnp.asarray(host)
    assert x.sum() == host.sum() and gpu.calls["load"] < 10
    same(tnp.arange(9)[x], host)


def test_a_grid_that_is_too_large_is_refused():
    with pytest.raises(ValueError, match="2,147,483,647 blocks"):
        tracejit.explain(tnp.negative, ShapeDtypeStruct((2**43,), np.int8), target="sm_90")
