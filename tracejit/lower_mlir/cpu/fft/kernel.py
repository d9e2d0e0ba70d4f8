"""The CPU's kernel for `fourier_lines`. Each SIMD lane transforms one 1-D signal, so no pass shuffles.

A task takes a vector of signals through all their passes, in scratch that stays in its core's cache.
The passes decimate in frequency, in place, and the last one undoes the digit reversal.
A real signal of 2n points is transformed as n complex ones, and its spectrum is untangled afterwards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracejit.kernels.ir.expression import INDEX, Constant, Expr
from tracejit.kernels.ir.steps import Buffer, CustomKernel
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.vectors import splat, transposed
from tracejit.lower_mlir.cpu.fft.butterflies import Complex, butterfly
from tracejit.lower_mlir.cpu.scheduling.tasks import Stage
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.lower_mlir.emitters.scopes import Span
from tracejit.primitives.fused.fourier import SIGNS, radices
from tracejit.runtime.native.target import Target

_TASKS = 64
"""Several for each thread, so that a late one delays the rest little."""
_LEVEL_WORK, _TRANSPOSES_WORK = 8, 24
"""Instructions for each point: in one of log2(n) levels of butterflies, and to transpose it in and out."""

Part = str | Value
"""The real or the imaginary parts of an array: their address, or the constant that they all equal."""


def _roots_of_unity(powers: np.ndarray, order: int, sign: int) -> np.ndarray:
    """`exp(sign * 2 pi i * powers / order)`, which is exact at multiples of a right angle."""
    quarters = (8 * powers + order) // (2 * order)
    rest = np.exp(0.5j * np.pi * (4 * powers - quarters * order) / order)
    roots = rest * np.array([1, 1j, -1, -1j])[quarters % 4]
    return roots if sign > 0 else roots.conj()


class _Points:
    """The complex points of a vector of signals, `pitch` elements from one to the next."""

    def __init__(self, fft: _Fft, parts: Sequence[Part], pitch: int) -> None:
        self.fft, self.parts, self.pitch = fft, parts, pitch

    def at(self, position: Value | int) -> _Points:
        """The points from this one on."""
        fft, offset = self.fft, position * self.pitch
        parts = [x if isinstance(x, Value) else fft.code.address(x, offset, fft.dtype) for x in self.parts]
        return _Points(fft, parts, self.pitch)

    def __getitem__(self, position: Value | int) -> Complex:
        fft, parts = self.fft, self.at(position).parts
        values = [x if isinstance(x, Value) else fft.code.load(x, fft.dtype, fft.width) for x in parts]
        return Complex(*values)

    def __setitem__(self, position: Value | int, point: Complex) -> None:
        for value, address in zip((point.real, point.imag), self.at(position).parts):
            self.fft.code.store(value, str(address))


class _Fft:
    """The transform of the middle axis of an array of shape (outer, length, inner)."""

    def __init__(self, kernel: CustomKernel, target: Target) -> None:
        self.kernel, self.kind, length = kernel, kernel.params["kind"], kernel.params["length"]
        self.sign, self.dtype = SIGNS[self.kind], kernel.types[0].dtype
        outer, self.length_in, self.inner = kernel.types[0].shape
        self.length_out = kernel.results[0].size // (outer * self.inner)
        self.points = length // 2 if self.kind in ("rfftn", "irfftn") else length
        self.is_contiguous = self.inner == 1
        """Whether each signal is contiguous in memory, so that squares of them are transposed in and out."""
        self.signals = outer if self.is_contiguous else self.inner
        """How many lie in one row, from which a vector takes its lanes."""
        room = min(self.signals, self.length_in, self.length_out) if self.is_contiguous else self.signals
        self.width = min(target.vector_bytes // self.dtype.itemsize, 1 << room.bit_length() - 1)
        self.vectors_in_row = math.ceil(self.signals / self.width)
        self.vectors = self.vectors_in_row * (1 if self.is_contiguous else outer)
        size = 2 * (self.points + 1) * self.width
        self.ordered, self.working = Buffer(size, self.dtype), Buffer(size, self.dtype)
        """Scratch for points in their natural order, and for those between passes."""

    def write(self, code: Builder, pointer: Pointers, vector: Value) -> None:
        self.code = code
        # The last vector of a row overlaps the one before it, and writes the same values there.
        first = (vector.trunc_rem(self.vectors_in_row) * self.width).minimum(self.signals - self.width)
        row = vector.trunc_div(self.vectors_in_row)

        def start(x: Buffer | Expr, length: int) -> Part:
            if isinstance(x, Expr):
                assert isinstance(x, Constant)
                return code.constant_bits(x.bits, self.dtype, self.width)
            in_row = first * length if self.is_contiguous else first
            return code.address(pointer(x), row * (length * self.inner) + in_row, self.dtype)

        operands = [start(x, self.length_in) for x in self.kernel.inputs]
        results = [start(x, self.length_out) for x in self.kernel.results]
        ordered, working = (self._paired(pointer(x), self.width) for x in (self.ordered, self.working))
        if self.is_contiguous:
            self._transpose(operands, pointer(self.ordered), self.length_in, inward=True)
            parts = [x if isinstance(x, Value) else own for x, own in zip(operands * 2, ordered.parts)]
            source, sink = _Points(self, parts, ordered.pitch), ordered
        else:
            source, sink = self._in_memory(operands), self._in_memory(results)
        if self.kind == "irfftn":
            self._untangle(source, ordered)
            source = ordered
        self._passes(source, working, ordered if self.kind == "rfftn" else sink)
        if self.kind == "rfftn":
            self._untangle(ordered, sink)
        if self.is_contiguous:
            self._transpose(results, pointer(self.ordered), self.length_out, inward=False)

    def _paired(self, start: Part, pitch: int) -> _Points:
        """Real numbers at this pitch, two to a point."""
        second = start if isinstance(start, Value) else self.code.address(start, pitch, self.dtype)
        return _Points(self, [start, second], 2 * pitch)

    def _in_memory(self, parts: Sequence[Part]) -> _Points:
        return self._paired(parts[0], self.inner) if len(parts) == 1 else _Points(self, parts, self.inner)

    def _transpose(self, parts: Sequence[Part], scratch: str, length: int, inward: bool) -> None:
        """Copy between contiguous signals and the scratch, in squares. The last may overlap."""
        code, dtype, side, pitch = self.code, self.dtype, self.width, len(parts) * self.width
        for number, signals in enumerate(parts):
            if isinstance(signals, Value):
                continue
            with code.loop(0, length, side) as position:
                position = position.minimum(length - side)
                across = code.address(signals, position, dtype)
                down = code.address(scratch, position * pitch, dtype)
                in_array = [code.address(across, n * length, dtype) for n in range(side)]
                in_scratch = [code.address(down, n * pitch + number * side, dtype) for n in range(side)]
                read, written = (in_array, in_scratch) if inward else (in_scratch, in_array)
                for value, address in zip(transposed([code.load(x, dtype, side) for x in read]), written):
                    code.store(value, address)

    def _twiddles(self, table: np.ndarray) -> Callable[[Value], Iterator[Complex]]:
        """A function that gives the numbers in one row of a complex table, each in every lane."""
        code, dtype = self.code, self.dtype
        numbers = np.stack([table.real, table.imag], -1).astype(dtype)
        start, pitch = code.constant_table(dtype, numbers.tobytes()), numbers[0].size

        def row(position: Value) -> Iterator[Complex]:
            address = code.address(start, position * pitch, dtype)
            scalars = (code.load(code.address(address, n, dtype), dtype) for n in range(pitch))
            values = (splat(x, self.width) for x in scalars)
            return map(Complex, values, values)

        return row

    def _passes(self, source: _Points, working: _Points, sink: _Points) -> None:
        code, (*early, last) = self.code, radices(self.points)
        span, places = self.points, np.zeros(1, np.int64)
        for radix in early:
            stride = span // radix
            powers = np.outer(np.arange(stride), np.arange(1, radix))
            twiddles = self._twiddles(_roots_of_unity(powers, span, self.sign))
            with code.loop(0, self.points, span) as block, code.loop(0, stride) as step:
                position = block + step
                inputs, outputs = source.at(position), working.at(position)
                outputs[0], *others = butterfly([inputs[n * stride] for n in range(radix)], self.sign)
                for n, (point, twiddle) in enumerate(zip(others, twiddles(step)), 1):
                    outputs[n * stride] = point * twiddle
            places = np.add.outer(places, len(places) * np.arange(radix)).ravel()
            source, span = working, stride
        table = code.constant_table(INDEX, places.tobytes())
        with code.loop(0, len(places)) as block:
            inputs = source.at(block * last)
            outputs = sink.at(code.load(code.address(table, block, INDEX), INDEX))
            for n, point in enumerate(butterfly([inputs[n] for n in range(last)], self.sign)):
                outputs[n * len(places)] = point

    def _untangle(self, source: _Points, sink: _Points) -> None:
        """Between half a real signal's spectrum and the spectrum of its pairs. It may work in place."""
        code, half, is_forward = self.code, self.points, self.kind == "rfftn"
        first = source[0]
        other = first.imag if is_forward else source[half].real
        total, difference, zero = first.real + other, first.real - other, other.operand(0)
        sink[0] = Complex(total, zero if is_forward else difference)
        if is_forward:
            sink[half] = Complex(difference, zero)
        scale, powers = 0.5 if is_forward else 1.0, np.arange(half // 2 + 1)[:, None]
        twiddles = self._twiddles(scale * self.sign * 1j * _roots_of_unity(powers, 2 * half, self.sign))
        with code.loop(1, len(powers)) as k:
            mirror = half - k
            x, y = source[k], source[mirror].conjugate()
            even, odd = (x + y).scaled(scale), (x - y) * next(twiddles(k))
            sink[k] = even + odd
            sink[mirror] = (even - odd).conjugate()


def fft_stage(kernel: CustomKernel, target: Target) -> Stage:
    fft = _Fft(kernel, target)
    share = math.ceil(fft.vectors / _TASKS)

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        with code.loop(*Span.clipped(task * share, share, fft.vectors)) as vector:
            fft.write(code, pointer, vector)

    point_work = _LEVEL_WORK * math.log2(fft.points) + _TRANSPOSES_WORK * fft.is_contiguous
    tasks, work = math.ceil(fft.vectors / share), fft.vectors * fft.points * point_work
    return Stage(tasks, work, write, private=(fft.ordered, fft.working))
