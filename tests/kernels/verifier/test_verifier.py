"""The verifier refuses each kind of malformed kernel IR, and runs where it should."""

from dataclasses import replace

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.kernels.building import FLOAT32, floats, fused
from tracejit import debug, lax
from tracejit.errors import CompilerError
from tracejit.kernels import buffers
from tracejit.kernels.buffers import plan_buffers
from tracejit.kernels.fusion import driver
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import INDEX, TRUE, Expr, constant
from tracejit.kernels.ir.plan import Memory, Storage
from tracejit.kernels.ir.steps import Buffer, Kernel, Load, StepBlock, Store, StoreMode, load, matmul, reduce
from tracejit.kernels.loops import normalize
from tracejit.kernels.verifier.memory import check_plan
from tracejit.kernels.verifier.structure import MalformedError, check_block, check_kernel, check_step

ROW, COLUMN = index.axis(0, 8), index.axis(1, 5)
SOURCE, TARGET = floats(8), floats(8)
X = load(SOURCE, ROW)
STORE = Store(TARGET, ROW, X, (ROW,))
UPDATE = replace(STORE, mode=StoreMode.UPDATE)
PRODUCT = matmul((COLUMN,), X, X, False)


def storing(value=X, **changes):
    return Kernel((replace(STORE, value=value, **changes),))


KERNELS = {
    "1 operands, but add takes 2": storing(Expr.intern(ops.ADD, FLOAT32, (X,))),
    r"cannot give float32 from \(float32, int64\)": storing(Expr.intern(ops.ADD, FLOAT32, (X, ROW))),
    r"cannot give float32 from \(float32, float32\)": storing(X & X),
    r"cannot give float32 from \(int64, float32, float32\)": storing(
        Expr.intern(ops.SELECT, FLOAT32, (ROW, X, X))
    ),
    r"cannot give float32 from \(int64\)": storing(Expr.intern(ops.BITCAST, FLOAT32, (ROW,))),
    r"cannot give float32 from \(float32, bool\)": storing(load(SOURCE, X, TRUE)),
    "has the class Expr": storing(Expr.intern(ops.LOAD, FLOAT32, (ROW, TRUE))),
    "is loaded as float32": storing(Load.intern(ops.LOAD, FLOAT32, (ROW, TRUE), (Buffer(8, INDEX),))),
    "out of bounds, at offsets from 1 to 8": storing(load(SOURCE, index.shift(ROW, 1), TRUE)),
    "out of bounds, at offsets from -1 to 6": storing(offset=index.shift(ROW, -1)),
    "out of bounds, at offsets from 8 to 10": storing(
        load(SOURCE, index.shift(index.modulo(ROW, 3), 8), TRUE)
    ),
    "cannot combine with sub": storing(reduce(ops.SUB, (COLUMN,), X)),
    r"over \(i1, i1\), which are not distinct axes": storing(reduce(ops.ADD, (COLUMN, COLUMN), X)),
    r"over \(0,\), which are not distinct axes": storing(reduce(ops.ADD, (index.ZERO,), X)),
    "uses i1 < 5 outside any loop": storing(load(SOURCE, COLUMN)),
    "a guard of int64, int64, bool": storing(ROW),
    "a guard of int64, float32, float32": storing(guard=X),
    "cannot WRITE with add": storing(combine=ops.ADD),
    "cannot ACCUMULATE with set": storing(mode=StoreMode.ACCUMULATE),
    "more than once": storing(axes=(ROW, COLUMN)),
    "has no store": Kernel(()),
    "another store beside an update": Kernel((UPDATE, STORE)),
    "has no update": Kernel((STORE,), initial=SOURCE),
    r"from float32\[9\]": Kernel((UPDATE,), initial=floats(9)),
    "an axis that it does not loop over": Kernel((UPDATE,), ordered=(COLUMN,)),
    "is not one matmul": storing(PRODUCT + matmul((COLUMN,), X, -X, False)),
}


@pytest.mark.parametrize("problem", KERNELS)
def test_a_malformed_kernel(problem):
    with pytest.raises(MalformedError, match=problem):
        check_kernel(KERNELS[problem])


def test_what_may_be_right_is_accepted():
    check_kernel(storing(load(SOURCE, index.shift(ROW, 1))))  # guarded
    check_kernel(storing(load(SOURCE, index.shift(index.modulo(ROW, 3), 6), TRUE)))  # its bounds may be loose
    check_kernel(storing(reduce(ops.ADD, (COLUMN,), load(SOURCE, COLUMN))))
    check_kernel(storing(load(SOURCE, COLUMN)), outer=[COLUMN])


HALF = index.axis(0, 4)
BLOCKS = {
    "an operand that nothing wrote": ([], [storing()], "read before it is all written"),
    "an output that nothing wrote": ([SOURCE], [], "read before it is all written"),
    "an output with a hole": ([], [storing(constant(0, FLOAT32), offset=HALF, axes=(HALF,))], "all written"),
    "a write to an input": ([SOURCE, TARGET], [storing()], "is an input"),
    "a write after a read": (
        [SOURCE],
        [storing(), storing(load(TARGET, ROW), buffer=floats(8)), storing()],
        "been read",
    ),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_a_malformed_block(name):
    inputs, steps, problem = BLOCKS[name]
    with pytest.raises(MalformedError, match=problem):
        check_block(StepBlock(inputs, steps, [TARGET]))


def scan(x):
    return lax.scan(lambda c, y: (tnp.sin(c[::-1]) * y, c[0]), x, x)


def repeat(x):
    return lax.while_loop(lambda x: x[0] < 1, tnp.exp, x)


def choose(x):
    return lax.cond(x[0] > 0, tnp.sin, tnp.cos, x)


@pytest.mark.parametrize(
    ("function", "change", "problem"),
    [
        (scan, lambda step: {"length": 99}, "the operands are"),
        (scan, lambda step: {"results": step.results[:1]}, "the results are"),
        (scan, lambda step: {"in_tasks": True}, "parallel loop"),
        (repeat, lambda step: {"test": step.body}, "the test's buffers are"),
        (choose, lambda step: {"operands": step.operands[::-1]}, "the selector's elements are"),
        (choose, lambda step: {"operands": step.operands[:1]}, "the inputs of branch 0 are"),
        (choose, lambda step: {"results": [TARGET]}, "the outputs of branch 0 are"),
        (lambda x: debug.print("{}", x), lambda step: {"operands": step.operands[1:]}, "the operands are"),
        (lambda x: tnp.linalg.cholesky(tnp.outer(x, x)), lambda step: {"written": ()}, "the results are"),
    ],
)
def test_a_malformed_step(function, change, problem):
    (step,) = [step for step in fused(function, (100,)).steps if not isinstance(step, Kernel)]
    with pytest.raises(MalformedError, match=problem):
        check_step(replace(step, **change(step)))


def three_sums(x):
    first = tnp.cumsum(x)
    return tnp.cumsum(tnp.cumsum(first))[::-1] + first


def moved(plan, buffer, storage):
    old = plan.storages[buffer]
    return replace(plan, storages={x: storage if y is old else y for x, y in plan.storages.items()})


@pytest.mark.parametrize(
    ("storage", "problem"),
    [
        (lambda first, second: replace(first), "has been overwritten"),
        (lambda first, second: first, "has been overwritten"),
        (lambda first, second: replace(second), "overlaps arena.*, which is live"),
        (lambda first, second: second, "its other elements are still to be loaded"),
        (lambda first, second: Storage(1024, Memory.ARENA, 2052), "is not aligned"),
        (lambda first, second: Storage(1024, Memory.ARENA, 3072), "outside the 3072 bytes"),
        (lambda first, second: Storage(1020, Memory.ARENA, 2048), "does not fit"),
        (lambda first, second: Storage(1024, Memory.ARGUMENT, 0), "was not donated"),
        (lambda first, second: Storage(1024, Memory.RESULT, 0), "overlaps result 0, which is live"),
    ],
)
def test_a_misplaced_temporary(storage, problem):
    plan = plan_buffers(fused(three_sums, (256,)))
    first, second, third = (step.results[0] for step in plan.block.steps[:3])
    with pytest.raises(MalformedError, match=problem):
        check_plan(moved(plan, third, storage(plan.storages[first], plan.storages[second])))


def test_a_result_in_the_wrong_place():
    plan = plan_buffers(fused(lambda x: (tnp.sin(x), x[::-1]), (256,)))
    with pytest.raises(MalformedError, match="result 0 is left in result 1"):
        check_plan(replace(plan, block=replace(plan.block, outputs=plan.block.outputs[::-1])))


@pytest.mark.parametrize("same", [True, False])
def test_a_loop_that_overwrites_what_its_next_step_needs(same):
    def function(x):
        scale = tnp.cumsum(x)
        return lax.scan(lambda c, _: (tnp.cumsum(tnp.cumsum(tnp.cumsum(c * scale))), None), x, length=3)[0]

    plan = plan_buffers(fused(function, (256,)))
    scale, loop = plan.storages[plan.block.steps[0].results[0]], plan.block.steps[-1]
    with pytest.raises(MalformedError, match="has been overwritten" if same else "which is live"):
        check_plan(moved(plan, loop.body.steps[1].results[0], scale if same else replace(scale)))


def test_a_branch_that_leaves_its_result_unwritten():
    plan = plan_buffers(fused(choose, (100,)))
    *before, branch = plan.block.steps
    branch = replace(branch, blocks=[branch.blocks[0], replace(branch.blocks[1], steps=[])])
    with pytest.raises(MalformedError, match="never written"):
        check_plan(replace(plan, block=replace(plan.block, steps=[*before, branch])))


def stray(kernel):
    return kernel.with_stores([replace(s, offset=index.shift(s.offset, 1)) for s in kernel.stores])


FAULTS = {
    "fusion": (driver._Walk, "_kernel", stray),
    "normalize": (normalize, "_unroll_stores", stray),
    "plan_buffers": (buffers, "_pack", lambda total: total // 2),
}


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
@pytest.mark.parametrize("name", FAULTS)
def test_each_pass_is_checked_only_on_request(monkeypatch, name, target):
    owner, attribute, damage = FAULTS[name]
    right = getattr(owner, attribute)
    monkeypatch.setattr(owner, attribute, lambda *args: damage(right(*args)))
    compile_only = lambda: tracejit.explain(three_sums, np.ones(16, np.float32), target=target)
    with tracejit.config.override(check_ir=False):
        assert compile_only().kernels
        with tracejit.debug_mode(), pytest.raises(CompilerError, match=f"the pass {name} made malformed"):
            compile_only()
    with pytest.raises(CompilerError, match=r"= kernel\((.|\n)*tnp.cumsum"):
        compile_only()
