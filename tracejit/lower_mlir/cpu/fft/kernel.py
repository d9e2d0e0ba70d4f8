"""The CPU's kernel for `fourier_lines`. Each SIMD lane transforms one 1-D signal, so no pass shuffles.

A task takes a vector of signals through all their passes, in scratch that stays in its core's cache.
The passes decimate in frequency, in place, and the last one undoes the digit reversal.
A real signal of 2n points is transformed as n complex ones, and its spectrum is untangled afterwards.
A long signal is a matrix: `_Fft` transforms its columns, and `_Rows` its rows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tracejit.kernels.ir.expression import INDEX, Constant, Expr
from tracejit.kernels.ir.steps import Buffer, CustomKernel
from tracejit.lower_mlir.builder import Builder, Value
from tracejit.lower_mlir.builder.vectors import splat
from tracejit.lower_mlir.cpu.fft.butterflies import Complex, butterfly
from tracejit.lower_mlir.cpu.fft.layouts import Layout, Panel, Part
from tracejit.lower_mlir.cpu.scheduling.tasks import TASKS_PER_THREAD, Stage
from tracejit.lower_mlir.emitters.expressions import Pointers
from tracejit.lower_mlir.emitters.scopes import Span
from tracejit.primitives.fused.fourier import REAL_KINDS, SIGNS, radices
from tracejit.runtime.native.target import Target

_TASKS = 64
"""Several for each thread, so that a late one delays the rest little."""
_ALIASING_BYTES = 512
"""At a multiple of this pitch, a signal's points compete for a few sets of the cache."""
_DIRECT_BYTES = 32 * 1024
"""A group of signals that is no larger stays in the cache at any pitch."""
_PANEL_BYTES = 1024
"""Signals that would not stay are copied this many bytes at a time, a run that the processor prefetches."""
_LEVEL_WORK, _TRANSPOSES_WORK = 8, 24
"""Instructions for each point: in one of log2(n) levels of butterflies, and to transpose it in and out."""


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
        self.points = length // 2 if self.kind in REAL_KINDS else length
        outer, length_in, inner = kernel.types[0].shape
        length_out = kernel.results[0].size // (outer * inner)
        self.layouts = [Layout(n, inner, n * inner) for n in (length_in, length_out)]
        """Those of the operand and the result."""
        self.groups, self.signals = (1, outer) if inner == 1 else (outer, inner)
        """How many groups there are, and how many signals each has."""
        self._allocate(target)

    def _allocate(self, target: Target) -> None:
        itemsize = self.dtype.itemsize
        room = min([self.signals, *(x.length for x in self.layouts if x.is_contiguous)])
        self.width = min(target.vector_bytes // itemsize, 1 << room.bit_length() - 1)
        self.vectors_in_group = math.ceil(self.signals / self.width)
        self.vectors = self.groups * self.vectors_in_group
        self.working = Buffer(2 * (self.points + 1) * self.width, self.dtype)
        """Scratch for the points between passes."""
        self.in_panels = [x.is_folded or self._leaves_the_cache(x) for x in self.layouts]
        """Whether the operand, and the result, are copied a panel at a time."""
        most = _PANEL_BYTES // (self.width * itemsize), target.cache_bytes // 2 // self.working.nbytes
        enough_tasks = self.vectors // (TASKS_PER_THREAD * target.threads)
        self.panel_size = (
            max(min(*most, enough_tasks, self.vectors_in_group), 1) if any(self.in_panels) else 1
        )
        self.panels_in_group = math.ceil(self.vectors_in_group / self.panel_size)
        self.ordered = Buffer(self.panel_size * self.working.size, self.dtype)
        """Scratch for a panel's points in their natural order."""

    def _leaves_the_cache(self, layout: Layout) -> bool:
        """Whether a cache line would be evicted before the next vector of signals has used the rest of it."""
        pitch = layout.pitch * self.dtype.itemsize
        is_aliased = not layout.is_contiguous and pitch % _ALIASING_BYTES == 0
        return is_aliased and layout.length * pitch > _DIRECT_BYTES and len(radices(self.points)) > 1

    def write(self, code: Builder, pointer: Pointers, number: Value) -> None:
        """Transform one panel."""
        self.code, self.pointer = code, pointer
        group = number.trunc_div(self.panels_in_group)
        start = number.trunc_rem(self.panels_in_group) * self.panel_size
        panel = Panel(
            code,
            self.dtype,
            self.width,
            (code.constant(self.vectors_in_group) - start).minimum(self.panel_size)
            if self.panel_size > 1
            else 1,
            # The last vector of a group overlaps the one before it, and writes the same values there.
            lambda vector: ((start + vector) * self.width).minimum(self.signals - self.width),
            lambda vector: code.address(pointer(self.ordered), vector * self.working.size, self.dtype),
        )
        (given, made), (copies_in, copies_out) = self.layouts, self.in_panels
        operands = [self._part(x, group * given.group_size) for x in self.kernel.inputs]
        results = [self._part(x, group * made.group_size) for x in self.kernel.results]
        if copies_in:
            panel.copy(operands, given, inward=True)
        with code.loop(0, panel.count) as vector:
            first = panel.first(vector)
            source = sink = ordered = self._paired(panel.scratch(vector), self.width)
            if given.is_contiguous:
                panel.transpose(operands, given, vector, inward=True)
                parts = [x if isinstance(x, Value) else own for x, own in zip(operands * 2, ordered.parts)]
                source = _Points(self, parts, ordered.pitch)
            elif not copies_in:
                source = self._in_memory(operands, given, first)
            if not (made.is_contiguous or copies_out):
                sink = self._in_memory(results, made, first)
            self._transform(source, ordered, sink, first)
            if made.is_contiguous:
                panel.transpose(results, made, vector, inward=False)
        if copies_out:
            panel.copy(results, made, inward=False)

    def _transform(self, source: _Points, ordered: _Points, sink: _Points, first: Value) -> None:
        """Transform one vector of signals. The source and the sink may be `ordered`."""
        if self.kind == "irfftn":
            self._untangle(source, ordered)
            source = ordered
        self._passes(source, ordered if self.kind == "rfftn" else sink)
        if self.kind == "rfftn":
            self._untangle(ordered, sink)

    def _part(self, x: Buffer | Expr, offset: Value) -> Part:
        if isinstance(x, Expr):
            assert isinstance(x, Constant)
            return self.code.constant_bits(x.bits, self.dtype, self.width)
        return self.code.address(self.pointer(x), offset, self.dtype)

    def _paired(self, start: Part, pitch: int) -> _Points:
        """Real numbers at this pitch, two to a point."""
        second = start if isinstance(start, Value) else self.code.address(start, pitch, self.dtype)
        return _Points(self, [start, second], 2 * pitch)

    def _in_memory(self, parts: Sequence[Part], layout: Layout, first: Value) -> _Points:
        parts = _Points(self, parts, 1).at(first).parts
        return self._paired(parts[0], layout.pitch) if len(parts) == 1 else _Points(self, parts, layout.pitch)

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

    def _passes(self, source: _Points, sink: _Points) -> None:
        working = self._paired(self.pointer(self.working), self.width)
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


class _Rows(_Fft):
    """The four-step algorithm's transform of a matrix's rows, with the twiddle factors and the transpose."""

    def __init__(self, kernel: CustomKernel, target: Target) -> None:
        self.kernel, self.kind, length = kernel, kernel.params["kind"], kernel.params["length"]
        self.sign, self.dtype = SIGNS[self.kind], kernel.types[0].dtype
        rows, is_real = kernel.params["rows"], self.kind in REAL_KINDS
        self.points, self.groups = length // rows, kernel.types[0].shape[0]
        self.signals = rows // 2 + 1 if is_real else rows
        matrix = Layout(self.points, 1, self.signals * self.points)
        spectrum = Layout(self.points, rows, length // 2 + 1 if is_real else length, is_folded=is_real)
        self.layouts = [spectrum, matrix] if self.kind == "irfftn" else [matrix, spectrum]
        self.real_frequencies = [(0, 0), divmod(length // 2, rows)] if is_real else []
        """The point and the signal of each frequency that has no imaginary part."""
        self._allocate(target)

    def _transform(self, source: _Points, ordered: _Points, sink: _Points, first: Value) -> None:
        if self.kind == "irfftn":
            self._make_real(ordered, first)
            self._passes(source, ordered)
            self._rotate(ordered, sink, first)
        else:
            self._rotate(source, ordered, first)
            self._passes(ordered, sink)
            self._make_real(ordered, first)

    def _make_real(self, points: _Points, first: Value) -> None:
        code = self.code
        for position, signal in self.real_frequencies:
            lane = code.constant(signal) - first
            with code.when((lane >= 0) & (lane < self.width)):
                imag = str(points.at(position).parts[1])
                code.store(code.constant(0, self.dtype), code.address(imag, lane, self.dtype))

    def _rotate(self, source: _Points, sink: _Points, first: Value) -> None:
        """Multiply by twiddle factors. Each is a fine one times a coarse one, so the table is small."""
        code, length = self.code, self.kernel.params["length"]
        count = max(n for n in range(1, math.isqrt(self.points) + 1) if self.points % n == 0)
        powers = np.outer([*range(count), *range(0, self.points, count)], np.arange(self.signals))
        roots = _roots_of_unity(powers, length, self.sign)
        tables = [
            code.constant_table(self.dtype, x.astype(self.dtype).tobytes()) for x in (roots.real, roots.imag)
        ]
        table = _Points(self, [code.address(x, first, self.dtype) for x in tables], self.signals)
        fine = self._paired(self.pointer(self.working), self.width)
        with code.loop(0, count) as step:  # in the table they would compete for a few sets of the cache
            fine[step] = table[step]
        with code.loop(0, self.points // count) as block:
            coarse, inputs, outputs = table[block + count], source.at(block * count), sink.at(block * count)
            with code.loop(0, count) as step:
                outputs[step] = inputs[step] * (coarse * fine[step])


def fft_stage(kernel: CustomKernel, target: Target) -> Stage:
    fft = (_Rows if "rows" in kernel.params else _Fft)(kernel, target)
    panels = fft.groups * fft.panels_in_group
    share = math.ceil(panels / _TASKS)

    def write(code: Builder, pointer: Pointers, task: Value) -> None:
        with code.loop(*Span.clipped(task * share, share, panels)) as panel:
            fft.write(code, pointer, panel)

    transposes = any(layout.is_contiguous for layout in fft.layouts)
    point_work = _LEVEL_WORK * math.log2(fft.points) + _TRANSPOSES_WORK * transposes
    tasks, work = math.ceil(panels / share), fft.vectors * fft.points * point_work
    return Stage(tasks, work, write, private=(fft.ordered, fft.working))
