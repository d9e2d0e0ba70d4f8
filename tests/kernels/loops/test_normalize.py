"""Each rewrite of `normalize` happens, and leaves the stored values as they were."""

import itertools
import operator

import numpy as np

from tests.kernels.building import floats
from tracejit.kernels.ir import index, ops
from tracejit.kernels.ir.expression import Constant, select
from tracejit.kernels.ir.index import Affine, IndexDivision, LoopAxis
from tracejit.kernels.ir.steps import Kernel, Load, Reduce, Store, StoreMode, load, matmul, reduce
from tracejit.kernels.loops.normalize import normalize

MEANINGS = {
    ops.ADD: operator.add,
    ops.MUL: operator.mul,
    ops.LT: operator.lt,
    ops.LE: operator.le,
    ops.AND: operator.and_,
    ops.FMA: lambda x, y, z: x * y + z,
    ops.SELECT: lambda condition, x, y: x if condition else y,
}


def points(axes):
    return [dict(zip(axes, point)) for point in itertools.product(*(range(axis.size) for axis in axes))]


def value(x, at):
    """Every buffer holds its own offsets, so a value shows what was loaded, and all sums are exact."""
    if isinstance(x, Constant | LoopAxis):
        return x.value if isinstance(x, Constant) else at[x]
    if isinstance(x, Reduce):
        return sum(value(x.args[0], at | point) for point in points(x.over))
    args = [value(arg, at) for arg in x.args]
    if isinstance(x, Affine):
        return np.dot(args, x.multiples) + x.offset
    if isinstance(x, IndexDivision):
        return divmod(args[0], x.divisor)[x.op is ops.INDEX_MOD]
    return args[0] if isinstance(x, Load) else MEANINGS[x.op](*args)


def stored(kernels):
    stores = [store for kernel in kernels for store in kernel.stores]
    return sorted((value(s.offset, at), value(s.value, at)) for s in stores for at in points(s.axes))


def axes(*sizes):
    return tuple(index.axis(number, size) for number, size in enumerate(sizes))


def normalized(loops, element, **options):
    offset = index.flatten(loops, [axis.size for axis in loops])
    kernel = Kernel((Store(floats(index.extent(loops)), offset, element, loops, **options),))
    parts = normalize(kernel)
    assert stored(parts) == stored([kernel])
    return parts


def sizes(parts):
    return [[axis.size for axis in store.axes] for part in parts for store in part.stores]


def kinds(parts):
    return {x.op for part in parts for x in part.nodes}


def test_loops_that_step_as_one_are_collapsed():
    i, j = loops = axes(5, 6)
    assert sizes(normalized(loops, load(floats(30), index.flatten((i, j), (5, 6))))) == [[30]]
    assert sizes(normalized(loops, load(floats(30), index.flatten((j, i), (6, 5))))) == [[5, 6]]


def test_a_divided_counter_is_split():
    (i,) = loops = axes(30)
    row, column = index.unflatten(i, (5, 6))
    parts = normalized(loops, load(floats(30), index.flatten((column, row), (6, 5))))
    assert sizes(parts) == [[5, 6]] and kinds(parts).isdisjoint({ops.INDEX_DIV, ops.INDEX_MOD})


def test_only_a_short_reduction_is_unrolled():
    for length, left in [(3, ops.FMA), (20, ops.REDUCE)]:
        i, j = axes(7, length)
        x = load(floats(7 * length), index.flatten((i, j), (7, length)))
        assert kinds(normalized((i,), reduce(ops.ADD, (j,), x * x))) & {ops.FMA, ops.REDUCE} == {left}


def test_a_short_inner_loop_becomes_several_stores():
    i, j = loops = axes(20, 3)
    assert sizes(normalized(loops, load(floats(60), index.flatten((j, i), (3, 20))))) == [[20]] * 3


def test_the_edges_of_a_pad_are_peeled():
    (i,) = loops = axes(30)
    inside = index.shift(i, -5)
    parts = normalized(loops, select(index.within(inside, 18), load(floats(18), inside), -1))
    assert sizes(parts) == [[5], [18], [7]] and kinds(parts).isdisjoint({ops.SELECT, ops.LT, ops.LE})


def test_a_running_store_keeps_its_last_axis():
    loops = axes(5, 6, 3)
    x = load(floats(90), index.flatten(loops, (5, 6, 3)))
    assert sizes(normalized(loops, x, mode=StoreMode.RUNNING, combine=ops.ADD)) == [[30, 3]]


def test_a_matmul_contracts_in_the_order_of_its_larger_operand():
    i, j, k, m = axes(40, 8, 5, 6)
    left = load(floats(1200), index.flatten((m, i, k), (6, 40, 5)))
    right = load(floats(240), index.flatten((k, m, j), (5, 6, 8)))
    store = Store(floats(320), index.flatten((i, j), (40, 8)), matmul((k, m), left, right, False), (i, j))
    (part,) = normalize(Kernel((store,)))
    assert part.stores[0].value.over == (m, k)
