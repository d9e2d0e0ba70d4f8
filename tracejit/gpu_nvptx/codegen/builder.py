"""The `gpu` and `nvvm` operations that kernels need, and the module that holds the kernels."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.kernels.ir import ops
from tracejit.kernels.ir.expression import BOOL, INDEX
from tracejit.kernels.ir.ops import Op
from tracejit.kernels.ir.steps import Buffer
from tracejit.lower_mlir.builder import FLOATS, INT32, POINTER, Cell, Code, Function, Value, table_definitions

WARP, BLOCK = 32, 256
SHARED_BYTES = 48 * 1024

# Each is one instruction, but as a `math` operation it would be lowered to a call of libdevice.
_INTRINSICS = {name: name for name in ("sqrt", "fma", "floor", "ceil", "trunc", "copysign")}
_INTRINSICS.update(abs="fabs", round="roundeven", popcount="ctpop", leading_zeros="ctlz")


class GpuCode(Code):
    max_shuffled_stride = 1

    def _register(self, name: str) -> Value:
        number = self.assign(f"gpu.{name} x")
        return Value(self.assign(f"arith.index_cast {number} : index to i64"), INDEX)

    def thread(self) -> Value:
        return self._register("thread_id")

    def block(self) -> Value:
        return self._register("block_id")

    def position(self, threads: int) -> Value:
        """The thread's number in the whole grid."""
        return self.apply("add", self.apply("mul", self.block(), threads), self.thread())

    def barrier(self) -> None:
        self.lines.append("gpu.barrier")

    def _generic(self, pointer: str, space: int) -> str:
        """LLVM follows this cast, and gives each access the instruction of its own address space."""
        return self.assign(f"llvm.addrspacecast {pointer} : !llvm.ptr<{space}> to {POINTER}")

    def global_pointer(self, position: int) -> str:
        """An address from the kernel's table."""
        entry = self.address(self._generic("%table", 1), 8 * position)
        return self._generic(self.assign(f"llvm.load {entry} : {POINTER} -> !llvm.ptr<1>"), 1)

    def shared(self, nbytes: int) -> str:
        """The block's shared memory. A kernel has one piece of it."""
        assert nbytes <= SHARED_BYTES
        return self._generic(self.assign(f"llvm.mlir.addressof @shared{nbytes} : !llvm.ptr<3>"), 3)

    def table(self, dtype: np.dtype, contents: bytes) -> str:
        tables = self.function.tables
        name = tables.setdefault((dtype, contents), f"table{len(tables)}")
        return self._generic(self.assign(f"llvm.mlir.addressof @{name} : !llvm.ptr<1>"), 1)

    def exchange(self, x: Value, distance: int) -> Value:
        """The value of the thread in this warp whose number differs by `xor distance`."""
        if x.dtype.itemsize == 8:
            bits = self.cast(x, np.dtype(np.uint64), bits=True)
            halves = [self.cast(y, np.dtype(np.uint32)) for y in (bits, self.apply("raw_shr", bits, 32))]
            low, high = (self.cast(self.exchange(half, distance), bits.dtype) for half in halves)
            return self.cast(self.apply("or", low, self.apply("raw_shl", high, 32)), x.dtype, bits=True)
        if x.dtype.itemsize < 4:
            return self.cast(self.exchange(self.cast(x, INT32), distance), x.dtype)
        name, operands = next(self.function.names), [self.constant(n, INT32).name for n in (distance, WARP)]
        self.lines.append(f"{name}:2 = gpu.shuffle xor {x.name}, {', '.join(operands)} : {x.type}")
        return x._replace(name=f"{name}#0")

    def atomically(self, how: Op, address: str, x: Value) -> Value:
        """Combine `x` into memory. Returns what was there."""
        if x.dtype in FLOATS:
            name = {ops.ADD: "fadd", ops.MAX: "fmaximum", ops.MIN: "fminimum"}[how]
        else:
            name = f"u{how}" if x.dtype.kind == "u" and how is not ops.ADD else how.name
        old = self.assign(
            f'llvm.atomicrmw {name} {address}, {x.name} syncscope("device") monotonic : {POINTER}, {x.type}'
        )
        return Value(old, x.dtype, x.width)

    def multiply_tiles(
        self, kind: str, depth: int, left: Sequence[Value], right: Sequence[Value], sums: Sequence[Value]
    ) -> list[Value]:
        """`mma.sync` on a 16 x depth and a depth x 8 tile, whose fragments are given as 32-bit words."""
        word = "vector<2xf16>" if kind == "f16" else "i32"
        a, b = (
            [self.assign(f"llvm.bitcast {x.name} : i32 to {word}") for x in words] for words in (left, right)
        )
        result = "!llvm.struct<(f32, f32, f32, f32)>"
        name = self.assign(
            f"nvvm.mma.sync A[{', '.join(a)}] B[{', '.join(b)}] C[{', '.join(x.name for x in sums)}] "
            "{layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, "
            f"multiplicandAPtxType = #nvvm.mma_type<{kind}>, multiplicandBPtxType = #nvvm.mma_type<{kind}>, "
            f"shape = #nvvm.shape<m = 16, n = 8, k = {depth}>}} : ({word}, {word}, f32) -> {result}"
        )
        return [Value(self.assign(f"llvm.extractvalue {name}[{n}] : {result}"), FLOATS[0]) for n in range(4)]

    @contextlib.contextmanager
    def _while_any(self, test: Callable[[Code], Value]) -> Iterator[Code]:
        head, body = GpuCode(self.function), GpuCode(self.function)
        going = head.any_lane(test(head))
        yield body
        self.lines += ["scf.while : () -> () {", *head.lines, f"scf.condition({going.name})"]
        self.lines += ["} do {", *body.lines, "scf.yield", "}"]

    def apply(self, op: str, x: Value, *others: Value | int) -> Value:
        if op == "raw_rem" and x.dtype in FLOATS:
            return self._exact_remainder(x, others[0])  # type: ignore[arg-type]
        if op in ("raw_shl", "raw_shr") and x.dtype.itemsize == 8 and isinstance(others[0], Value):
            # Unmasked, LLVM drops the select that guards a long shift, and shifts by the count's low half.
            others = (super().apply("and", others[0], 63),)
        if op not in _INTRINSICS:
            return super().apply(op, x, *others)
        args: list[Any] = [x, *others, self.constant(False, BOOL)] if op == "leading_zeros" else [x, *others]
        names, types = (", ".join(parts) for parts in zip(*[(arg.name, arg.type) for arg in args]))
        return x._replace(
            name=self.assign(f'llvm.call_intrinsic "llvm.{_INTRINSICS[op]}"({names}) : ({types}) -> {x.type}')
        )

    def _exact_remainder(self, x: Value, y: Value) -> Value:
        """C's fmod, by long division. LLVM's own goes through a rounded quotient."""
        zero, half, infinity, nan = (self.constant(v, x.dtype, x.width) for v in (0, 0.5, np.inf, np.nan))
        size, unit = self.apply("abs", x), self.apply("abs", y)
        valid = self.apply("and", self.apply("lt", size, infinity), self.apply("lt", zero, unit))
        unit = self.select(valid, unit, infinity)
        rest, step = Cell(self, self.select(valid, size, nan)), Cell(self, unit)

        def can_double(code: Code) -> Value:
            return code.apply("le", code.apply("add", step.get(code), step.get(code)), rest.get(code))

        with self._while_any(can_double) as code:
            step.set(
                code,
                code.select(
                    can_double(code), code.apply("add", step.get(code), step.get(code)), step.get(code)
                ),
            )
        with self._while_any(lambda code: code.apply("le", unit, rest.get(code))) as code:
            left, current = rest.get(code), step.get(code)
            rest.set(
                code, code.select(code.apply("le", current, left), code.apply("sub", left, current), left)
            )
            step.set(
                code, code.select(code.apply("lt", unit, current), code.apply("mul", current, half), current)
            )
        return self.apply("copysign", rest.get(self), x)


Pointers = Callable[[object], str]


@dataclasses.dataclass
class Grid:
    """One launch: `write(code, the address of each buffer, the alignment of each address)`."""

    write: Callable[[GpuCode, Pointers, dict[str, int]], None]
    blocks: int
    threads: int = BLOCK
    scratch_bytes: int = 0
    """How much of "scratch" it writes. That lasts until the next launch ends."""


class Module:
    def __init__(self, capability: int) -> None:
        self.capability = capability
        self.kernels: dict[tuple[str, int], str] = {}
        """The name of each kernel, by its body and its threads. Equal kernels compile once."""
        self.tables: dict[tuple[np.dtype, bytes], str] = {}

    def add(self, grid: Grid, alignment: Callable[[Buffer], int]) -> tuple[str, list[object]]:
        """A kernel's name, and what each entry of its table must be the address of.

        The table is its only parameter, so no number of inputs can pass the limit on parameters,
        and a recorded launch stays valid when the addresses change.
        """
        function = Function(self.tables, GpuCode)
        code, names, alignments = GpuCode(function), dict[object, str](), dict[str, int]()

        def pointer(key: object) -> str:
            if key not in names:
                names[key] = GpuCode.global_pointer(function.entry, len(names))  # type: ignore[arg-type]
                alignments[names[key]] = alignment(key) if isinstance(key, Buffer) else 16
            return names[key]

        grid.write(code, pointer, alignments)
        key = (function.text([*code.lines, "gpu.return"]), grid.threads)
        return self.kernels.setdefault(key, f"kernel{len(self.kernels)}"), list(names)

    def text(self) -> str:
        sizes = {int(part.split()[0]) for body, _ in self.kernels for part in body.split("@shared")[1:]}
        parts = table_definitions(self.tables, space=1)
        parts += [
            f"llvm.mlir.global internal @shared{size}() {{addr_space = 3 : i32, alignment = 16 : i64}} "
            f": !llvm.array<{size} x i8>"
            for size in sorted(sizes)
        ]
        # Without `minctasm`, ptxas spills registers to fit more blocks on a multiprocessor.
        parts += [
            f"gpu.func @{name}(%table: !llvm.ptr<1>) kernel "
            f"attributes {{known_block_size = array<i32: {threads}, 1, 1>, nvvm.minctasm = 1 : i32}} "
            f"{{\n{body}\n}}"
            for (body, threads), name in self.kernels.items()
        ]
        return "\n".join(
            ["module attributes {gpu.container_module} {", "gpu.module @kernels {", *parts, "}", "}", ""]
        )
