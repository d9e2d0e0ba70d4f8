"""A builder with the `gpu` and `nvvm` operations that kernels need."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Buffer
from tracejit.lower_mlir.builder import FLOATS, INT32, POINTER, Builder, Cell, Value
from tracejit.lower_mlir.builder.memory import Tables
from tracejit.lower_mlir.builder.types import type_name
from tracejit.lower_mlir.builder.vectors import any_lane
from tracejit.trace.dtypes import BFLOAT16, FLOAT32

WARP, BLOCK = 32, 256
"""The threads of a warp, and of a block unless a schedule says otherwise."""
SHARED_BYTES = 48 * 1024
"""The most static shared memory that a block can have."""
ACCESS_BYTES = 16
"""The widest load or store of one thread."""
AMPERE = 80
"""From this compute capability on, there are asynchronous copies, and tensor cores take bf16 and tf32."""

# Each is one instruction, but as a `math` operation it would be lowered to a call of libdevice.
_INTRINSICS = {
    **{op: op.name for op in (ops.SQRT, ops.FMA, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.COPYSIGN)},
    **{ops.ABS: "fabs", ops.ROUND: "roundeven", ops.POPCOUNT: "ctpop", ops.LEADING_ZEROS: "ctlz"},
}
_GLOBAL, _SHARED = 1, 3


def vector_of(scalars: Sequence[Value]) -> Value:
    """A vector with these lanes, of which there are a power of two."""
    first, names = scalars[0], ", ".join(x.name for x in scalars)
    operation = f"vector.from_elements {names} : {type_name(first.dtype, len(scalars))}"
    return first.code.define(operation, first.dtype, len(scalars))


class GpuBuilder(Builder):
    """One kernel. Its only parameter is a table of addresses.

    So no number of inputs can pass the limit on parameters, and a recorded launch stays valid when the
    addresses change.
    """

    max_shuffled_stride = 1

    def __init__(self, tables: Tables, alignment: Callable[[Buffer], int]) -> None:
        super().__init__(tables)
        self.arguments: dict[Buffer | str, str] = {}
        self.alignments: dict[str, int] = {}
        self._alignment = alignment
        self.sizes = lambda: self.pointer("sizes")

    def pointer(self, key: Buffer | str) -> str:
        """The address of a buffer, or of the call's "scratch", "records", "failure" or "sizes"."""
        if key not in self.arguments:
            with self.at(self.entry):
                slot = self.address(self._generic("%table", _GLOBAL), 8 * len(self.arguments))
                loaded = self.assign(f"llvm.load {slot} : {POINTER} -> !llvm.ptr<{_GLOBAL}>")
                name = self.arguments[key] = self._generic(loaded, _GLOBAL)
            self.alignments[name] = self._alignment(key) if isinstance(key, Buffer) else ACCESS_BYTES
        return self.arguments[key]

    def _generic(self, pointer: str, space: int) -> str:
        """LLVM follows this cast, and gives each access the instruction of its own address space."""
        return self.assign(f"llvm.addrspacecast {pointer} : !llvm.ptr<{space}> to {POINTER}")

    def address_of(self, symbol: str, space: int = _GLOBAL) -> str:
        return self._generic(self.assign(f"llvm.mlir.addressof @{symbol} : !llvm.ptr<{space}>"), space)

    def shared(self, nbytes: int) -> str:
        """The block's shared memory. A kernel has one piece of it."""
        assert nbytes <= SHARED_BYTES
        return self.address_of(f"shared{nbytes}", _SHARED)

    def _special_register(self, name: str) -> Value:
        number = self.assign(f"gpu.{name} x")
        return self.define(f"arith.index_cast {number} : index to i64", INDEX)

    def thread_id(self) -> Value:
        return self._special_register("thread_id")

    def block_id(self) -> Value:
        return self._special_register("block_id")

    def global_id(self, threads: int) -> Value:
        """The thread's number in the whole grid."""
        return self.block_id() * threads + self.thread_id()

    def barrier(self) -> None:
        self.emit("gpu.barrier")

    def shuffle_xor(self, x: Value, distance: int) -> Value:
        """The value of the thread in this warp whose number differs by `xor distance`. 32 bits go at once."""
        if x.dtype.itemsize == 8:
            bits = self.cast(x, np.dtype(np.uint64), bits=True)
            words = [self.cast(y, np.dtype(np.uint32)) for y in (bits, bits >> 32)]
            low, high = (self.cast(self.shuffle_xor(word, distance), bits.dtype) for word in words)
            return self.cast(low | high << 32, x.dtype, bits=True)
        if x.dtype.itemsize < 4:
            return self.cast(self.shuffle_xor(self.cast(x, INT32), distance), x.dtype)
        name, operands = next(self.names), [self.constant(n, INT32).name for n in (distance, WARP)]
        self.emit(f"{name}:2 = gpu.shuffle xor {x.name}, {', '.join(operands)} : {x.type}")
        return Value(self, f"{name}#0", x.dtype, x.width)

    def reduce_threads(self, how: Op, x: Value, threads: int) -> Value:
        """Combine the values of each aligned group of threads in a warp. All of them get the result."""
        while threads > 1:
            threads //= 2
            x = self.combine(how, x, self.shuffle_xor(x, threads))
        return x

    def atomically(self, how: Op, address: str, x: Value) -> Value:
        """Combine `x` into memory. Returns what was there."""
        if x.dtype in FLOATS:
            name = {ops.ADD: "fadd", ops.MAX: "fmaximum", ops.MIN: "fminimum"}[how]
        else:
            name = f"u{how}" if x.dtype.kind == "u" and how is not ops.ADD else how.name
        operands = f'{address}, {x.name} syncscope("device") monotonic : {POINTER}, {x.type}'
        return self.define(f"llvm.atomicrmw {name} {operands}", x.dtype, x.width)

    def _in_space(self, pointer: str, space: int) -> str:
        return self.assign(f"llvm.addrspacecast {pointer} : {POINTER} to !llvm.ptr<{space}>")

    def copy_async(self, destination: str, source: str, nbytes: int, valid: Value) -> None:
        """Start to copy 4, 8 or 16 aligned bytes from global to shared memory, or zeros unless `valid`."""
        size = self.select(valid, self.constant(nbytes, INT32), self.constant(0, INT32))
        pointers = f"{self._in_space(destination, _SHARED)}, {self._in_space(source, _GLOBAL)}"
        self.emit(
            f"nvvm.cp.async.shared.global {pointers}, {nbytes}, cache = {'cg' if nbytes == 16 else 'ca'}, "
            f"{size.name} : !llvm.ptr<{_SHARED}>, !llvm.ptr<{_GLOBAL}>, i32"
        )

    def commit_copies(self) -> None:
        """Close a group of this thread's asynchronous copies."""
        self.emit("nvvm.cp.async.commit.group")

    def await_copies(self, pending: int = 0) -> None:
        """Wait for all but this thread's newest groups. Other threads see them after the next barrier."""
        self.emit(f"nvvm.cp.async.wait.group {pending}")

    def load_matrices(self, address: str, transposed: bool) -> list[Value]:
        """`ldmatrix`: a word of each of four 8 x 8 tiles, whose 32 rows the warp's threads address."""
        result, pointer = "!llvm.struct<(i32, i32, i32, i32)>", self._in_space(address, _SHARED)
        intrinsic = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.b16"
        name = self.assign(
            f'llvm.call_intrinsic "{intrinsic}"({pointer}) : (!llvm.ptr<{_SHARED}>) -> {result}'
        )
        return [self.define(f"llvm.extractvalue {name}[{n}] : {result}", INT32) for n in range(4)]

    def intrinsic(self, name: str, *args: Value, dtype: np.dtype | None = None) -> Value:
        """A call of `llvm.<name>`. The result is like the first operand, unless it has its own `dtype`."""
        dtype, width = args[0].dtype if dtype is None else dtype, args[0].width
        names, types = ", ".join(x.name for x in args), ", ".join(x.type for x in args)
        call = f'llvm.call_intrinsic "llvm.{name}"({names}) : ({types}) -> {type_name(dtype, width)}'
        return self.define(call, dtype, width)

    def to_tf32(self, word: Value) -> Value:
        """The bits of a float32, rounded to nearest."""
        return self.intrinsic("nvvm.f2tf32.rna", self.cast(word, FLOAT32, bits=True), dtype=INT32)

    def convert_float(self, x: Value, dtype: np.dtype) -> Value:
        """Between half precision and float32. For sm_75, LLVM rounds to bf16 in integers."""
        if x.dtype == dtype:
            return x
        half = type_name(np.dtype(np.int16), x.width)
        native = half.replace("i16", "bf16" if BFLOAT16 in (x.dtype, dtype) else "f16")
        if x.dtype == FLOAT32:
            name = self.assign(f"llvm.fptrunc {x.name} : {x.type} to {native}")
            return self.define(f"llvm.bitcast {name} : {native} to {half}", dtype, x.width)
        name = self.assign(f"llvm.bitcast {x.name} : {half} to {native}")
        return self.define(f"llvm.fpext {name} : {native} to {type_name(dtype, x.width)}", dtype, x.width)

    def as_word(self, x: Value) -> Value:
        """The 32 bits of a float32, or of two halves."""
        return self.define(f"llvm.bitcast {x.name} : {x.type} to i32", INT32)

    def mma(
        self, kind: str, k: int, left: Sequence[Value], right: Sequence[Value], sums: Sequence[Value]
    ) -> list[Value]:
        """`mma.sync` on a 16 x k and a k x 8 tile, whose fragments are given as 32-bit words."""
        word = "vector<2xf16>" if kind == "f16" else "i32"
        a, b = ([self.assign(f"llvm.bitcast {x.name} : i32 to {word}") for x in xs] for xs in (left, right))
        result = "!llvm.struct<(f32, f32, f32, f32)>"
        name = self.assign(
            f"nvvm.mma.sync A[{', '.join(a)}] B[{', '.join(b)}] C[{', '.join(x.name for x in sums)}] "
            "{layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, "
            f"multiplicandAPtxType = #nvvm.mma_type<{kind}>, multiplicandBPtxType = #nvvm.mma_type<{kind}>, "
            f"shape = #nvvm.shape<m = 16, n = 8, k = {k}>}} : ({word}, {word}, f32) -> {result}"
        )
        return [self.define(f"llvm.extractvalue {name}[{n}] : {result}", FLOATS[0]) for n in range(4)]

    def apply(self, op: Op, x: Value, *others: Value) -> Value:
        if op is ops.RAW_REM and x.dtype in FLOATS:
            return self._exact_remainder(x, *others)
        if op in (ops.RAW_SHL, ops.RAW_SHR) and x.dtype.itemsize == 8:
            # Unmasked, LLVM drops the select that guards a long shift, and shifts by the count's low half.
            others = (others[0] & 63,)
        if op not in _INTRINSICS:
            return super().apply(op, x, *others)
        args = [x, *others, self.constant(False, BOOL)] if op is ops.LEADING_ZEROS else [x, *others]
        return self.intrinsic(_INTRINSICS[op], *args)

    @contextlib.contextmanager
    def _while_any(self, test: Callable[[], Value]) -> Iterator[None]:
        with self.at([]) as head:
            self.emit(f"scf.condition({any_lane(test()).name})")
        with self.at([]) as body:
            yield
            self.emit("scf.yield")
        self.lines += ["scf.while : () -> () {", *head, "} do {", *body]
        self.emit("}")

    def _exact_remainder(self, x: Value, y: Value) -> Value:
        """C's fmod, by long division. LLVM's own goes through a rounded quotient."""
        dividend, divisor = abs(x), abs(y)
        valid = (dividend < np.inf) & (divisor > 0)
        divisor = self.select(valid, divisor, x.operand(np.inf))
        rest, step = Cell(self, self.select(valid, dividend, x.operand(np.nan))), Cell(self, divisor)

        def can_double() -> Value:
            return step.get() + step.get() <= rest.get()

        with self._while_any(can_double):
            step.set(self.select(can_double(), step.get() + step.get(), step.get()))
        with self._while_any(lambda: divisor <= rest.get()):
            left, current = rest.get(), step.get()
            rest.set(self.select(current <= left, left - current, left))
            step.set(self.select(divisor < current, current * 0.5, current))
        return rest.get().copysign(x)


@dataclasses.dataclass
class Grid:
    """One launch, and how to write its kernel."""

    write: Callable[[GpuBuilder], None]
    blocks: int
    threads: int = BLOCK
    scratch_bytes: int = 0
    """How much of "scratch" it writes. That lasts until the next launch ends."""
