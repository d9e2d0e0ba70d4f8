"""The counts of accesses whose cost CUDA's programming guide gives, and how `explain` reports them."""

import numpy as np
import pytest

import tracejit
from tests.gpu_nvptx.assembler import needs_ptxas
from tests.gpu_nvptx.simulator.programs import by_hand, call
from tracejit import ShapeDtypeStruct
from tracejit.gpu_nvptx.simulator import Simulator, sampling
from tracejit.gpu_nvptx.simulator.occupancy import Resources

REGISTERS = {4: ".u32 %r1", 8: ".v2.u32 {%r1, %r2}", 16: ".v4.u32 {%r1, %r2, %r3, %r4}"}


def counted(body, blocks=1, threads=32):
    device = Simulator()
    device.costs = []
    (kernel,) = device.load(by_hand(body, head=".shared .align 16 .b8 s[8192];"), ["k"])
    call(device, kernel, blocks, threads, np.zeros(8192, np.uint8))
    return device.costs[0]


def in_shared(stride):
    return f"mov.u32 %r5, s; mad.lo.u32 %r0, %t, {stride}, %r5;"


@pytest.mark.parametrize(
    ("width", "stride", "wavefronts", "ideal"),
    [(4, 4, 1, 1), (4, 8, 2, 1), (4, 12, 1, 1), (4, 128, 32, 1), (4, 132, 1, 1), (8, 8, 2, 2), (8, 16, 4, 2)]
    + [(16, 16, 4, 4), (16, 64, 16, 4), (16, 80, 4, 4)],
)
def test_bank_conflicts(width, stride, wavefronts, ideal):
    kind, values = REGISTERS[width].split(" ", 1)
    cost = counted(f"{in_shared(stride)} st.shared{kind} [%r0], {values};", blocks=3)
    assert (cost.wavefronts, cost.ideal_wavefronts, cost.requests) == (3 * wavefronts, 3 * ideal, 0)


def test_a_broadcast_is_one_wavefront_and_atomics_take_turns():
    start = f"{in_shared(4)} st.shared.u32 [%r0], 0; bar.sync 0;"
    assert counted(f"{start} ld.shared.u32 %r1, [s];").wavefronts == 1 + 1
    assert counted(f"{start} red.shared.add.u32 [s], 1;").wavefronts == 1 + 32


@pytest.mark.parametrize(("stride", "wavefronts"), [(16, 4), (128, 32)])
def test_an_asynchronous_copy_counts_once_and_ldmatrix_by_tiles(stride, wavefronts):
    cost = counted(
        f"""{in_shared(stride)} mad.wide.u32 %d0, %t, 16, %a0;
        cp.async.cg.shared.global [%r0], [%d0], 16; cp.async.wait_all; bar.sync 0;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{%r1, %r2, %r3, %r4}}, [%r0];"""
    )
    assert (cost.wavefronts, cost.ideal_wavefronts, cost.bytes_moved) == (2 * wavefronts, 8, 512)


@pytest.mark.parametrize(
    ("width", "stride", "shift", "sectors"),
    [(4, 0, 0, 1), (4, 4, 0, 4), (4, 4, 4, 5), (4, 64, 0, 32), (16, 16, 0, 16)],
)
def test_sectors(width, stride, shift, sectors):
    cost = counted(f"mad.wide.u32 %d0, %t, {stride}, %a0; ld.global{REGISTERS[width]}, [%d0+{shift}];", 2)
    assert (cost.requests, cost.sectors_per_request, cost.bytes_written) == (2, sectors, 0)
    assert (cost.bytes_read, cost.distinct_bytes) == (64 * sectors, 32 * sectors)


def test_idle_threads_cost_nothing():
    body = "mad.wide.u32 %d0, %t, 4, %a0; setp.lt.u32 %p0, %t, 40; @%p0 st.global.u32 [%d0], 0;"
    cost = counted(body, threads=100)
    assert (cost.requests, cost.bytes_written, cost.bytes_read) == (2, 160, 0)


@pytest.mark.parametrize(
    ("resources", "threads", "blocks"),
    [((80, 128, 0), 256, 2), ((80, 129, 0), 256, 1), ((90, 32, 49152), 128, 4), ((75, 32, 0), 256, 4)],
)
def test_resident_blocks(resources, threads, blocks):
    assert Resources(*resources, 0).resident_blocks(threads) == blocks


def doubling():
    return tracejit.explain(lambda x: x * 2, ShapeDtypeStruct((1 << 28,), np.float32), target="sm_80")


@needs_ptxas
def test_explain_counts_a_few_blocks_of_a_huge_grid():
    (cost,) = costs = doubling().costs()
    assert cost.simulated_blocks == 2 and 1 <= cost.bytes_moved / (8 << 28) < 1.07
    assert cost.resident_blocks == 8 and "occupancy: 100%" in repr(costs)


def test_explain_says_what_it_cannot_count(monkeypatch):
    monkeypatch.setattr(sampling, "find_ptxas", lambda: None)
    assert "ptxas is not installed" in repr(doubling().costs())
    with pytest.raises(ValueError, match="positive number of blocks"):
        doubling().costs(0)
    with pytest.raises(ValueError, match="for a GPU"):
        tracejit.explain(lambda x: x * 2, 1.0, target="cpu").costs()
