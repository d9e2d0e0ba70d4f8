"""The CPU's kernel for `fourier_lines`. Each lane of a vector transforms one line, so no pass shuffles.

A task takes a vector of lines through all their passes, in scratch that stays in its core's cache.
The passes decimate in frequency, in place, and the last one puts each point where it belongs.
A real line of 2n points is transformed as n complex ones, and its spectrum is untangled afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracejit.kernels.ir.expression import INDEX, Constant, Expr
from tracejit.kernels.ir.steps import Buffer, CustomKernel
from tracejit.lower_mlir.builder import Code, Value
from tracejit.lower_mlir.cpu.fft.butterflies import Butterflies, Complex
from tracejit.lower_mlir.cpu.scheduling.stage import Pass, Pointers
from tracejit.primitives.fused.fourier import SIGNS, radices
from tracejit.runtime.native.target import Target

_TASKS = 64
Position = Value | int


def _roots(powers: np.ndarray, order: int, sign: int) -> np.ndarray:
    """`exp(sign * 2 pi i * powers / order)`, in which quarter turns are exact."""
    quarters = (8 * powers + order) // (2 * order)
    rest = np.exp(0.5j * np.pi * (4 * powers - quarters * order) / order)
    roots = rest * np.array([1, 1j, -1, -1j])[quarters % 4]
    return roots if sign > 0 else roots.conj()


class _Points:
    """The complex points of a vector of lines. Each part is at an address, or is a constant."""

    def __init__(self, parts: Sequence[str | Value], pitch: int, dtype: np.dtype, width: int) -> None:
        self.parts, self.pitch, self.dtype, self.width = parts, pitch, dtype, width

    def at(self, code: Code, position: Position) -> _Points:
        """The points from this one on."""
        offset = (
            position * self.pitch if isinstance(position, int) else code.apply("mul", position, self.pitch)
        )
        parts = [x if isinstance(x, Value) else code.address(x, offset, self.dtype) for x in self.parts]
        return _Points(parts, self.pitch, self.dtype, self.width)

    def read(self, code: Code, position: Position) -> Complex:
        real, imaginary = (
            x if isinstance(x, Value) else code.load(x, self.dtype, self.width)
            for x in self.at(code, position).parts
        )
        return real, imaginary

    def write(self, code: Code, position: Position, point: Complex) -> None:
        for value, address in zip(point, self.at(code, position).parts):
            code.store(value, str(address))


class _Transform:
    def __init__(self, kernel: CustomKernel, target: Target) -> None:
        self.kernel, self.kind, length = kernel, kernel.params["kind"], kernel.params["length"]
        self.sign, self.dtype = SIGNS[self.kind], kernel.types[0].dtype
        before, self.given, self.after = kernel.types[0].shape
        self.made = kernel.results[0].size // (before * self.after)
        self.points = length // 2 if self.kind in ("rfftn", "irfftn") else length
        self.is_turned = self.after == 1
        """Whether the lines lie along memory, so that squares of them are transposed in and out."""
        self.lines = before if self.is_turned else self.after
        room = min(self.lines, self.given, self.made) if self.is_turned else self.lines
        self.width = min(target.vector_bytes // self.dtype.itemsize, 1 << room.bit_length() - 1)
        self.groups_in_row = math.ceil(self.lines / self.width)
        self.groups = self.groups_in_row * (1 if self.is_turned else before)
        self.ordered, self.working = (
            Buffer(2 * (self.points + 1) * self.width, self.dtype) for _ in range(2)
        )

    def write_group(self, code: Code, pointer: Pointers, group: Value) -> None:
        # The last group of a row overlaps the one before it, and writes the same values there.
        first = code.apply("mul", code.apply("raw_rem", group, self.groups_in_row), self.width)
        first, row = (
            code.apply("min", first, self.lines - self.width),
            code.apply("raw_div", group, self.groups_in_row),
        )

        def start(x: Buffer | Expr, length: int) -> str | Value:
            if isinstance(x, Expr):
                assert isinstance(x, Constant)
                return code.constant_bits(x.bits, self.dtype, self.width)
            line = code.apply("mul", first, length) if self.is_turned else first
            return code.address(
                pointer(x), code.apply("add", code.apply("mul", row, length * self.after), line), self.dtype
            )

        operands = [start(x, self.given) for x in self.kernel.inputs]
        results = [start(x, self.made) for x in self.kernel.results]
        ordered, working = (self._paired(code, pointer(x), self.width) for x in (self.ordered, self.working))
        if self.is_turned:
            self._turn(code, operands, pointer(self.ordered), self.given, inward=True)
            parts = [x if isinstance(x, Value) else own for x, own in zip(operands * 2, ordered.parts)]
            source, sink = _Points(parts, ordered.pitch, self.dtype, self.width), ordered
        else:
            source, sink = self._in_memory(code, operands), self._in_memory(code, results)
        if self.kind == "irfftn":
            self._untangle(code, source, ordered)
            source = ordered
        self._passes(code, source, working, ordered if self.kind == "rfftn" else sink)
        if self.kind == "rfftn":
            self._untangle(code, ordered, sink)
        if self.is_turned:
            self._turn(code, results, pointer(self.ordered), self.made, inward=False)

    def _paired(self, code: Code, start: str | Value, pitch: int) -> _Points:
        """Real numbers that lie `pitch` apart, two to a point."""
        second = start if isinstance(start, Value) else code.address(start, pitch, self.dtype)
        return _Points([start, second], 2 * pitch, self.dtype, self.width)

    def _in_memory(self, code: Code, parts: Sequence[str | Value]) -> _Points:
        if len(parts) == 1:
            return self._paired(code, parts[0], self.after)
        return _Points(parts, self.after, self.dtype, self.width)

    def _turn(
        self, code: Code, parts: Sequence[str | Value], scratch: str, length: int, inward: bool
    ) -> None:
        """Copy between lines that lie along memory and the scratch, in squares. The last may overlap."""
        dtype, side, pitch = self.dtype, self.width, len(parts) * self.width
        for number, lines in enumerate(parts):
            if isinstance(lines, Value):
                continue
            with code.loop(0, length, side) as (body, position):
                position = body.apply("min", position, length - side)
                across = body.address(lines, position, dtype)
                down = body.address(scratch, body.apply("mul", position, pitch), dtype)
                outer = [body.address(across, n * length, dtype) for n in range(side)]
                inner = [body.address(down, n * pitch + number * side, dtype) for n in range(side)]
                read, written = (outer, inner) if inward else (inner, outer)
                for value, address in zip(
                    body.transposed([body.load(x, dtype, side) for x in read]), written
                ):
                    body.store(value, address)

    def _factors(self, code: Code, table: np.ndarray) -> Callable[[Code, Value], Iterator[Complex]]:
        """A function that gives the numbers in one row of a complex table, each in every lane."""
        numbers = np.stack([table.real, table.imag], -1).astype(self.dtype)
        start = code.table(self.dtype, numbers.tobytes())

        def row(code: Code, position: Value) -> Iterator[Complex]:
            address = code.address(start, code.apply("mul", position, numbers[0].size), self.dtype)
            loads = (
                code.load(code.address(address, n, self.dtype), self.dtype) for n in range(numbers[0].size)
            )
            values = (code.splat(x, self.width) for x in loads)
            return zip(values, values)

        return row

    def _passes(self, code: Code, source: _Points, working: _Points, sink: _Points) -> None:
        *early, last = radices(self.points)
        span, places = self.points, np.zeros(1, np.int64)
        for radix in early:
            stride = span // radix
            powers = np.outer(np.arange(stride), np.arange(1, radix))
            twiddles = self._factors(code, _roots(powers, span, self.sign))
            with code.loop(0, self.points, span) as (outer, block), outer.loop(0, stride) as (body, step):
                arithmetic, position = Butterflies(body, self.sign), body.apply("add", block, step)
                given, made = source.at(body, position), working.at(body, position)
                plain, *others = arithmetic.transform([given.read(body, n * stride) for n in range(radix)])
                made.write(body, 0, plain)
                for n, (point, twiddle) in enumerate(zip(others, twiddles(body, step)), 1):
                    made.write(body, n * stride, arithmetic.multiply(point, twiddle))
            places = np.add.outer(places, len(places) * np.arange(radix)).ravel()
            source, span = working, stride
        table = code.table(INDEX, places.tobytes())
        with code.loop(0, len(places)) as (body, block):
            given = source.at(body, body.apply("mul", block, last))
            made = sink.at(body, body.load(body.address(table, block, INDEX), INDEX))
            points = Butterflies(body, self.sign).transform([given.read(body, n) for n in range(last)])
            for n, point in enumerate(points):
                made.write(body, n * len(places), point)

    def _untangle(self, code: Code, source: _Points, sink: _Points) -> None:
        """Between half a real line's spectrum and the spectrum of its pairs. It may work in place."""
        half, is_forward = self.points, self.kind == "rfftn"
        first = source.read(code, 0)
        ends = first if is_forward else (first[0], source.read(code, half)[0])
        total, gap = code.apply("add", *ends), code.apply("sub", *ends)
        zero = code.constant(0, self.dtype, self.width)
        sink.write(code, 0, (total, zero if is_forward else gap))
        if is_forward:
            sink.write(code, half, (gap, zero))
        scale, steps = 0.5 if is_forward else 1.0, np.arange(half // 2 + 1)
        turns = self._factors(code, scale * self.sign * 1j * _roots(steps[:, None], 2 * half, self.sign))
        with code.loop(1, len(steps)) as (body, k):
            arithmetic, mirror = Butterflies(body, self.sign), body.apply("sub", body.constant(half), k)
            x, y = source.read(body, k), arithmetic.conjugate(source.read(body, mirror))
            even = arithmetic.scaled(arithmetic.add(x, y), scale)
            odd = arithmetic.multiply(arithmetic.subtract(x, y), next(turns(body, k)))
            sink.write(body, k, arithmetic.add(even, odd))
            sink.write(body, mirror, arithmetic.conjugate(arithmetic.subtract(even, odd)))


def fourier_pass(kernel: CustomKernel, target: Target) -> Pass:
    transform = _Transform(kernel, target)
    share = math.ceil(transform.groups / _TASKS)

    def write(code: Code, pointer: Pointers, task: Value) -> None:
        first = code.apply("mul", task, share)
        end = code.apply("min", code.apply("add", first, share), transform.groups)
        with code.loop(first, end) as (body, group):
            transform.write_group(body, pointer, group)

    work = transform.groups * transform.points * (8 * math.log2(transform.points) + 24 * transform.is_turned)
    scratch = transform.ordered, transform.working
    return Pass(math.ceil(transform.groups / share), work, write, 1000, private=scratch)
