"""Any safetensors file, as views of its memory.

The safetensors library copies each tensor that it gives to NumPy, and does not say where in the file one is.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tracejit.execution.serialization import MALFORMED
from tracejit.export.container import CODES
from tracejit.export.errors import (
    DamagedFileError,
    ForeignFileError,
    LoadError,
    TruncatedFileError,
    UnsupportedDtypeError,
)
from tracejit.trace import dtypes
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

METADATA = "__metadata__"
MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
MAX_COPIED_BYTES = 1 << 24
"""A file up to this size is read, so it keeps no descriptor open and may then change. Others are mapped."""
_CHUNK = 1 << 20
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0
"""MAP_NORESERVE, without which a private mapping cannot be larger than the machine's memory."""
_DTYPES = {CODES[x.name]: x for x in dtypes.ORDERED} | {"C64": dtypes.COMPLEX64}
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer, and not the file that it stands for. Run `git lfs pull`",
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write, and not safetensors",
    b"\x93NUMPY": "a .npy file, and not safetensors. Use tracejit.numpy.load",
    b"GGUF": "a GGUF file, and not safetensors",
    **{bytes([0x80, protocol]): "a pickle, and not safetensors" for protocol in range(2, 6)},
    b"<": "HTML or XML, as a failed download leaves, and not safetensors",
    b"{": "JSON, and not safetensors. If it is a model's index, load each of the files that it lists",
}


class Entry(NamedTuple):
    type: ArrayType
    start: int
    """From the end of the header."""


class TensorFile:
    """The header is checked when it is made. Only the views that `tensor` gives outlive the open file."""

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path, self._file = path, file
        size = os.fstat(file.fileno()).st_size
        self._data_start = 8 + self._header_length(file.read(64), size)
        file.seek(8)
        try:
            header = json.loads(file.read(self._data_start - 8).decode(), object_pairs_hook=_without_repeats)
            self.metadata: dict[str, str] = {**(header.pop(METADATA, None) or {})}
            self.entries = {name: self._entry(name, x) for name, x in header.items()}
        except LoadError:
            raise
        except (*MALFORMED, MemoryError) as error:
            raise self.damaged(f"its header cannot be read ({type(error).__name__}: {error})") from None
        self._require_layout(size)
        if size > MAX_COPIED_BYTES:
            # Copy-on-write, because another library that is lent an array may write to it.
            self._memory = mmap.mmap(file.fileno(), size, mmap.MAP_PRIVATE | _NO_RESERVE)
        else:
            self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)  # aligned, unlike bytes
            file.seek(0)
            self._require_layout(file.readinto(self._memory))  # type: ignore[attr-defined]

    def error(self, kind: type[Exception], problem: str) -> Exception:
        return located(kind, f"export.load_tree: {self.path} {problem}.")

    def damaged(self, problem: str) -> Exception:
        return self.error(DamagedFileError, f"is damaged: {problem}. Copy or save it again")

    def _truncated(self, size: int, extent: str) -> Exception:
        return self.error(TruncatedFileError, f"is truncated: it has {size:,} {extent}. Copy it again")

    def _header_length(self, start: bytes, size: int) -> int:
        length = int.from_bytes(start[:8], "little")
        has_brace = start[8:].lstrip()[:1] in (b"{", b"")
        if length > MAX_HEADER_BYTES or not has_brace:
            other = next((text for magic, text in _OTHER_FORMATS.items() if start.startswith(magic)), None)
            if other is None and start[8:10] == b'{"':
                raise self.damaged("its header's length is wrong")
            raise self.error(ForeignFileError, f"is {other or 'not a safetensors file'}")
        if 8 + length > size:
            raise self._truncated(size, "bytes, and ends inside its header")
        return length

    def _entry(self, name: str, described: dict[str, Any]) -> Entry:
        code, shape, (start, end) = described["dtype"], tuple(described["shape"]), described["data_offsets"]
        if type(code) is not str or any(type(n) is not int or n < 0 for n in (*shape, start, end)):
            raise self.damaged(f"the tensor {name!r} is described as {described}")
        if code not in _DTYPES:
            problem = f"holds the tensor {name!r} as {code}, a dtype that tracejit lacks"
            raise self.error(UnsupportedDtypeError, f"{problem}. Convert the file, or get a 16-bit version")
        if end - start != math.prod(shape) * _DTYPES[code].itemsize:
            raise self.damaged(f"the tensor {name!r} is {code}{list(shape)}, but has {end - start:,} bytes")
        return Entry(ArrayType(shape, _DTYPES[code]), start)

    def _require_layout(self, size: int) -> None:
        end = 0
        for start, count, name in sorted((x.start, x.type.nbytes, name) for name, x in self.entries.items()):
            if start != end:
                raise self.damaged(f"the tensor {name!r} does not start where the one before it ends")
            end += count
        expected = self._data_start + end
        if size < expected:
            raise self._truncated(size, f"of its {expected:,} bytes")
        if size > expected:
            raise self.damaged(f"it has {size:,} bytes, where its header describes {expected:,}")

    def _chunks(self, name: str) -> Iterator[bytes]:
        """A tensor's bytes, read past the mapping so that they do not stay resident."""
        type, start = self.entries[name]
        self._file.seek(self._data_start + start)
        for done in range(0, type.nbytes, _CHUNK):
            yield self._file.read(min(_CHUNK, type.nbytes - done))

    def checksum(self, name: str) -> int:
        checksum = 0
        for chunk in self._chunks(name):
            checksum = zlib.crc32(chunk, checksum)
        return checksum

    def require_bools(self, name: str) -> None:
        """Compiled code and NumPy would disagree on any byte other than 0 and 1."""
        if any(chunk.translate(None, b"\0\1") for chunk in self._chunks(name)):
            raise self.damaged(f"the tensor {name!r} holds bools that are neither 0 nor 1")

    def tensor(self, name: str, type: ArrayType) -> np.ndarray:
        """A read-only view, which may not be aligned. An Array copies such data when it must."""
        entry = self.entries[name]
        if type.nbytes != entry.type.nbytes:
            raise self.damaged(f"the tensor {name!r} should be {type}, but is {entry.type}")
        data = np.frombuffer(self._memory, np.uint8, type.nbytes, self._data_start + entry.start)
        data.flags.writeable = False
        return data.view(type.dtype).reshape(type.shape)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a name occurs twice")
    return found
