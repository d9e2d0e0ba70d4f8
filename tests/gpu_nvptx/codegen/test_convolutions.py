"""Convolutions and both of their gradients: values, memory, and the shape of their launches."""

import math
import re

import numpy as np
import pytest

import tracejit
from tests.gpu_nvptx.assembler import assemble, needs_ptxas
from tests.gpu_nvptx.codegen.test_schedules import WIDE, accesses, same, whole
from tracejit import ShapeDtypeStruct, jit, lax, vjp
from tracejit.gpu_nvptx.codegen import pipeline

layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


def convolution(layout, batch, channels, filters, side, size=3, stride=1, groups=1):
    """A function of (x, w, cotangent) that gives the result and both gradients, and those three shapes."""
    names = layout, "OIHW" if layout == "NCHW" else "HWIO", layout

    def run(x, w, cotangent):
        options = {"dimension_numbers": names, "feature_group_count": groups}
        y, pull_back = vjp(
            lambda x, w: lax.conv_general_dilated(x, w, (stride,) * 2, "SAME", **options), x, w
        )
        return *pull_back(cotangent), y

    positions = math.ceil(side / stride)
    sizes = [
        {"N": batch, "C": channels, "H": side, "W": side},
        {"O": filters, "I": channels // groups, "H": size, "W": size},
        {"N": batch, "C": filters, "H": positions, "W": positions},
    ]
    return run, [tuple(map(known.get, axes)) for known, axes in zip(sizes, names)]


CASES = {
    "channels last": ("NHWC", 2, 8, 12, 9),
    "strided": ("NCHW", 2, 3, 7, 11, 5, 2),
    "depthwise": ("NHWC", 9, 6, 6, 16, 3, 1, 6),
    "thin groups": ("NCHW", 3, 8, 12, 27, 3, 1, 4),
    "strided groups": ("NHWC", 2, 16, 24, 8, 3, 2, 2),
    "prime sides": ("NCHW", 2, 6, 5, 37),
    "large filters": ("NHWC", 1, 44, 8, 3, 7),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(gpu, name):
    run, shapes = convolution(*CASES[name])
    operands = [whole(*shape) for shape in shapes]
    results = jit(run)(*operands)
    with tracejit.default_device("cpu"):
        for got, expected in zip(results, run(*operands), strict=True):
            same(got, np.asarray(expected))


def explained(number, *sizes):
    run, shapes = convolution(*sizes)
    operands = [ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return tracejit.explain(lambda *xs: run(*xs)[number], *operands, target="sm_90"), shapes


@layouts
@pytest.mark.parametrize(
    "sizes", [(32, 64, 64, 56), (1, 16, 16, 500), (7, 33, 50, 101, 3, 2), (32, 96, 96, 56, 3, 1, 96)]
)
def test_the_filter_gradient_has_many_blocks_and_no_copy_of_the_windows(layout, sizes):
    explanation, shapes = explained(1, layout, *sizes)
    lowered = pipeline.lower(explanation.ir, 90)
    bodies = dict(re.findall(r"(?s)gpu\.func @(\w+)(.*?)gpu\.return", lowered.mlir))
    multiplying = [x for x in lowered.layout.steps[0].kernels if re.search("llvm.fma|mulf", bodies[x.name])]
    assert max(x.blocks for x in multiplying) >= 128
    assert explanation.peak_bytes < 2 * 4 * math.prod(shapes[0])


def test_channels_last_are_fetched_16_bytes_at_a_time():
    ptx = explained(2, "NHWC", 32, 64, 64, 56)[0].assembly
    (matmul,) = [kernel for kernel in ptx.split(".entry") if "fma.rn" in kernel]
    assert accesses(matmul) and all(re.search(WIDE, access) for access in accesses(matmul))


def test_thin_groups_are_not_padded_to_tiles():
    assert ".shared" not in explained(2, "NCHW", 32, 128, 128, 28, 3, 1, 32)[0].assembly


@needs_ptxas
@pytest.mark.parametrize("sizes", [("NCHW", 32, 64, 128, 56, 3, 2), ("NHWC", 32, 128, 128, 28, 3, 1, 32)])
def test_no_spills_and_no_64_bit_division(sizes):
    explanation, shapes = explained(slice(None), *sizes)
    assert set(re.findall(r"(\d+) bytes spill stores", assemble(explanation.assembly, "--verbose"))) == {"0"}
    assert not re.search(r"(div|rem|mul\.hi)\.[su]64", explanation.assembly)
    assert explanation.peak_bytes < 5 * 4 * math.prod(shapes[0])
