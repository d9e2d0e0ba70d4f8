"""Matrix multiplications on tensor cores: values in every layout, counted costs, and the waits."""

import re

import ml_dtypes
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.gpu_nvptx.assembler import needs_ptxas
from tests.gpu_nvptx.codegen.test_convolutions import convolution
from tests.gpu_nvptx.codegen.test_schedules import card, same, whole  # noqa: F401
from tracejit import ShapeDtypeStruct, jit
from tracejit.gpu_nvptx.codegen import matmul_tiles
from tracejit.gpu_nvptx.codegen.builder import GpuBuilder
from tracejit.gpu_nvptx.driver.interface import DeviceError

LAYOUTS = ["ik,kj->ij", "ik,jk->ij", "ki,kj->ij", "ki,jk->ij"]
kinds = pytest.mark.parametrize(
    "dtype", [np.float16, ml_dtypes.bfloat16, np.float32], ids=["f16", "bf16", "tf32"]
)


def shapes(**sizes):
    return [tuple(map(sizes.get, axes)) for x in LAYOUTS for axes in x.partition("-")[0].split(",")]


def in_every_layout(*operands):
    pairs = zip(LAYOUTS, operands[::2], operands[1::2])
    return [tnp.einsum(*pair, precision="tensorfloat32") for pair in pairs]


def check_every_layout(dtype, **sizes):
    operands = [whole(*shape, dtype=dtype) for shape in shapes(**sizes)]
    for got, layout, a, b in zip(jit(in_every_layout)(*operands), LAYOUTS, operands[::2], operands[1::2]):
        same(got, np.einsum(layout, a.astype(float), b.astype(float)).astype(dtype))


def assert_efficient(costs):
    assert costs
    for cost in costs:
        assert cost.wavefronts and cost.wavefronts_per_ideal <= 1.1, cost
        assert cost.resources.spilled_bytes == 0 and cost.resident_blocks >= 2, cost


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32], ids=["bf16", "tf32"])
def test_large_ragged_tiles_in_every_layout(gpu, dtype, monkeypatch):
    monkeypatch.setattr(matmul_tiles, "_LARGE_TILES", 1)
    check_every_layout(dtype, i=136, j=152, k=104)


def test_rows_that_are_aligned_to_less_than_16_bytes(card):  # noqa: F811
    check_every_layout(np.float16, i=66, j=76, k=106)
    assert "ldmatrix" in card.ptx and ("cp.async" in card.ptx) == (card.capability >= 80)


@needs_ptxas
@kinds
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.sweep
def test_no_conflicts_no_spills_and_two_blocks(dtype, target):
    operands = [ShapeDtypeStruct(shape, dtype) for shape in shapes(i=4096, j=2048, k=32)]
    explanation = tracejit.explain(in_every_layout, *operands, target=target)
    assert_efficient(costs := explanation.costs(blocks=1))
    assert [cost.blocks for cost in costs] == [32 * 16] * 4
    assert not re.search(r"ld\.global\.v", explanation.assembly)
    assert dtype == np.float32 or re.search(r"cvt\.rn\.b?f16x2\.f32", explanation.assembly)


@needs_ptxas
def test_a_convolution_copies_its_windows_asynchronously():
    run, sizes = convolution("NHWC", 8, 16, 128, 32)
    operands = [ShapeDtypeStruct(shape, ml_dtypes.bfloat16) for shape in sizes]
    explanation = tracejit.explain(lambda *xs: run(*xs)[2], *operands, target="sm_80")
    assert_efficient(explanation.costs(blocks=1)[-1:])
    assert not re.search(r"st\.shared\.v4", explanation.assembly) and "cp.async.cg" in explanation.assembly


@pytest.mark.parametrize(("step", "fault"), [("await_copies", "uninitialized read"), ("barrier", "race")])
def test_the_simulator_catches_a_missing_wait_or_barrier(step, fault, monkeypatch):
    monkeypatch.setattr(GpuBuilder, step, lambda *args: None)
    x = ShapeDtypeStruct((64, 256), np.float16)
    with pytest.raises(DeviceError, match=fault):
        tracejit.explain(lambda a: a @ a.T, x, target="sm_80").costs()


@needs_ptxas
def test_full_precision_float32_has_room_for_two_blocks_too():
    a, b = ShapeDtypeStruct((2048, 16), np.float32), ShapeDtypeStruct((16, 2048), np.float32)
    assert_efficient(tracejit.explain(tnp.matmul, a, b, target="sm_90").costs(blocks=1))
