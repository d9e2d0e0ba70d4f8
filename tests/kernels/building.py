"""Kernel IR for the tests of single passes, made without `jit`."""

import numpy as np

import tracejit
from tracejit.kernels.fusion.driver import fuse
from tracejit.kernels.fusion.groups import FusionOptions
from tracejit.kernels.ir.steps import Buffer, Kernel, all_steps
from tracejit.kernels.prepare.decompose import decompose
from tracejit.transforms.optimize.simplify import simplify

FLOAT32 = np.dtype(np.float32)


def floats(size):
    return Buffer(size, FLOAT32)


def fused(function, *shapes, **options):
    """A shape stands for a float32 array. Any other argument is passed as it is."""
    args = [tracejit.ShapeDtypeStruct(x, FLOAT32) if isinstance(x, tuple) else x for x in shapes]
    program = decompose(simplify(tracejit.make_ir(function)(*args), "cpu"))
    return fuse(program, FusionOptions(**options))


def kernels_of(block):
    return [step for step in all_steps(block) if isinstance(step, Kernel)]
