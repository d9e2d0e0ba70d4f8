"""The buffer plan alone, on blocks that are written out or come straight from fusion."""

import itertools

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.kernels.building import floats, fused, kernels_of
from tracejit import lax
from tracejit.kernels.buffers import plan_buffers
from tracejit.kernels.ir import index
from tracejit.kernels.ir.plan import Memory
from tracejit.kernels.ir.steps import Kernel, StepBlock, Store, load
from tracejit.runtime.buffers import POOLED_BYTES


def chain(length, size=256, stride=-1):
    """Each kernel negates the result of the one before, and by default reverses it."""
    buffers, i = [floats(size) for _ in range(length + 1)], index.axis(0, size)
    offset = index.shift(i, size - 1, -1) if stride < 0 else i
    kernels = [Kernel((Store(y, i, -load(x, offset), (i,)),)) for x, y in itertools.pairwise(buffers)]
    return StepBlock(buffers[:1], kernels, buffers[-1:]), buffers


def test_a_chain_needs_two_temporaries_however_long():
    block, buffers = chain(9)
    plan = plan_buffers(block)
    assert plan.arena_bytes == 2 * 1024
    assert [plan.storages[x].kind for x in buffers] == [Memory.ARGUMENT, *[Memory.ARENA] * 8, Memory.RESULT]
    assert len(plan.block.steps) == 9


def test_a_large_result_lends_its_memory_before_it_is_written():
    block, buffers = chain(3, POOLED_BYTES)
    plan = plan_buffers(block)
    assert [plan.storages[x].kind for x in buffers[1:]] == [Memory.RESULT, Memory.ARENA, Memory.RESULT]
    assert plan.arena_bytes == buffers[0].nbytes


@pytest.mark.parametrize(("stride", "reused"), [(1, {0: 0}), (-1, {})])
def test_a_donated_argument_is_overwritten_only_element_by_element(stride, reused):
    assert plan_buffers(chain(1, stride=stride)[0], donated=[0]).reused == reused


def test_a_result_that_is_an_argument_or_another_result_is_copied():
    block, (x, y) = chain(1)
    plan = plan_buffers(StepBlock([x], block.steps, [y, y, x]))
    assert len(plan.block.steps) == 3
    assert [repr(plan.storages[z]) for z in plan.block.outputs] == ["result 0", "result 1", "result 2"]


@pytest.mark.parametrize(("donated", "copies"), [((), 1), ((0,), 0)])
def test_an_update_copies_only_what_it_may_not_overwrite(donated, copies):
    block = fused(lambda x, i: x.at[i].set(1.0, mode="clip"), (1000,), np.int32(3))
    kernels = kernels_of(plan_buffers(block, donated).block)
    assert [kernel.operations for kernel in kernels].count(()) == copies
    assert all(kernel.sources for kernel in kernels)


@pytest.mark.parametrize(("body", "swaps"), [(tnp.sin, 0), (lambda x: tnp.sin(x[::-1]), 1)])
def test_a_carry_is_updated_in_place_or_swapped(body, swaps):
    plan = plan_buffers(fused(lambda x: lax.scan(lambda c, _: (body(c), None), x, length=3)[0], (256,)))
    loop = plan.block.steps[-1]
    assert (len(loop.swaps), len(loop.body.steps), plan.arena_bytes) == (swaps, 1, swaps * 1024)


def test_the_temporaries_of_a_parallel_loop_are_not_in_the_shared_arena():
    plan = plan_buffers(fused(lambda xs: lax.map(lambda x: tnp.cumsum(tnp.cumsum(x)), xs), (4, 1024)))
    assert (plan.arena_bytes, list(plan.lane_bytes.values())) == (0, [4096])
