"""Moving values between the lanes of vectors: broadcasts, shuffles, transposes and horizontal reductions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.ops import Op, identity
from tracejit.lower_mlir.builder.core import CoreBuilder, Value
from tracejit.lower_mlir.builder.types import FLOATS, padded, type_name


def iota(code: CoreBuilder, width: int, stride: int = 1, dtype: np.dtype = INDEX) -> Value:
    """0, stride, 2 * stride and so on. Padding lanes repeat the last, so bounds hold for them too."""
    return code.literal(str([min(n, width - 1) * stride for n in range(padded(width))]), dtype, width)


def valid_lanes(code: CoreBuilder, width: int, mask: Value | None = None) -> Value:
    """A mask that leaves out the padding lanes."""
    if mask is not None and width == padded(width):
        return mask
    valid = code.literal(str([n < width for n in range(padded(width))]).lower(), BOOL, width)
    return valid if mask is None else mask & valid


def splat(x: Value, width: int) -> Value:
    if x.width == width:
        return x
    operation = f"vector.broadcast {x.name} : {x.type} to {type_name(x.dtype, width)}"
    return x.code.define(operation, x.dtype, width)


def extract(x: Value, lane: int) -> Value:
    return x.code.define(f"vector.extract {x.name}[{lane}] : {type_name(x.dtype)} from {x.type}", x.dtype)


def from_lanes(lanes: Sequence[Value]) -> Value:
    code, dtype, width = lanes[0].code, lanes[0].dtype, len(lanes)
    vector = code.constant(0, dtype, width)
    for n, x in enumerate(lanes):
        vector = code.define(
            f"vector.insert {x.name}, {vector.name}[{n}] : {x.type} into {vector.type}", dtype, width
        )
    return vector


def shuffle(x: Value, lanes: Sequence[int], y: Value | None = None) -> Value:
    """Lanes of x, and past its padding those of y. The last one chosen fills the result's padding."""
    y, chosen = x if y is None else y, [*lanes, *[lanes[-1]] * (padded(len(lanes)) - len(lanes))]
    operation = f"vector.shuffle {x.name}, {y.name} {chosen} : {x.type}, {y.type}"
    return x.code.define(operation, x.dtype, len(lanes))


def widened(x: Value, width: int) -> Value:
    """A vector with its last lane repeated up to this width."""
    return x if x.width == width else shuffle(x, [min(n, x.width - 1) for n in range(width)])


def reordered(x: Value, lanes: Sequence[int], width: int) -> Value:
    """A shuffle between memory's order and that of a loop with `width` lanes.

    For AVX-512 without VBMI, LLVM never finishes some shuffles of 64 bytes that it makes by merging a
    tail's shuffles and dropping their padding. Fences prevent both. They would slow whole vectors.
    """
    if type_name(x.dtype) != "i8" or padded(x.width) < 64 or width == padded(width):
        return shuffle(x, lanes)
    return _fenced(shuffle(_fenced(x), lanes))


def _fenced(x: Value) -> Value:
    """The same bytes, which LLVM cannot trace to their source. Its fence takes floats only."""
    floats = type_name(FLOATS[0], padded(x.width) // 4)
    name = x.code.assign(f"llvm.bitcast {x.name} : {x.type} to {floats}")
    name = x.code.assign(f'llvm.call_intrinsic "llvm.arithmetic.fence"({name}) : ({floats}) -> {floats}')
    return x.code.define(f"llvm.bitcast {name} : {floats} to {x.type}", x.dtype, x.width)


def interleaved(vectors: Sequence[Value]) -> Value:
    """Lane 0 of each vector, then lane 1 of each, and so on."""
    count, width, stride = len(vectors), vectors[0].width, padded(vectors[0].width)
    joined = [*vectors, *[vectors[-1]] * (padded(count) - count)]
    while len(joined) > 1:
        joined = [shuffle(x, range(2 * padded(x.width)), y) for x, y in zip(joined[::2], joined[1::2])]
    return reordered(joined[0], [n * stride + lane for lane in range(width) for n in range(count)], width)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """The columns of a square of vectors. Each round swaps the off-diagonal blocks of one size."""
    side, rows = len(rows), list(rows)
    for bit in (1 << level for level in range(side.bit_length() - 1)):
        upper = [n - bit + side if n & bit else n for n in range(side)]
        lower = [n + side if n & bit else n + bit for n in range(side)]
        for n in (n for n in range(side) if not n & bit):
            rows[n], rows[n + bit] = (shuffle(rows[n], lanes, rows[n + bit]) for lanes in (upper, lower))
    return rows


def reduce_lanes(how: Op, x: Value) -> Value:
    """Combine the lanes of a vector, as a tree."""
    code, width = x.code, padded(x.width)
    if width != x.width:
        neutral = code.constant(identity(how, x.dtype), x.dtype, x.width)
        x = code.select(valid_lanes(code, x.width), x, neutral)
    while width > 1:
        width //= 2
        x = code.combine(how, shuffle(x, range(width)), shuffle(x, range(width, 2 * width)))
    return extract(x, 0)


def any_lane(x: Value) -> Value:
    if not x.width:
        return x
    x = valid_lanes(x.code, x.width, x)
    return x.code.define(f'"llvm.intr.vector.reduce.or"({x.name}) : ({x.type}) -> i1', BOOL)


def rsqrt14(x: Value) -> Value:
    """AVX-512's estimate of 1 / sqrt(x). It takes only whole registers, of 128 to 512 bits."""
    if not x.width:
        return extract(rsqrt14(splat(x, 16 // x.dtype.itemsize)), 0)
    lanes = padded(x.width)
    bits = 8 * x.dtype.itemsize * lanes
    if bits < 128:
        return shuffle(rsqrt14(shuffle(x, range(2 * lanes))), range(x.width))
    if bits > 512:
        low, high = (rsqrt14(shuffle(x, range(n, n + lanes // 2))) for n in (0, lanes // 2))
        return shuffle(low, range(x.width), high)
    intrinsic = f"llvm.x86.avx512.rsqrt14.{'ps' if x.dtype.itemsize == 4 else 'pd'}.{bits}"
    mask = x.code.constant(-1, np.dtype(np.int16 if lanes > 8 else np.int8))
    operands = f"({x.name}, {x.name}, {mask.name}) : ({x.type}, {x.type}, {mask.type})"
    return x.code.define(f'llvm.call_intrinsic "{intrinsic}"{operands} -> {x.type}', x.dtype, x.width)
