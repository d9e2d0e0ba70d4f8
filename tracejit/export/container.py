"""The file: a safetensors file whose metadata holds a manifest. The manual describes it."""

from __future__ import annotations

import hashlib
import io
import json
import mmap
import os
import re
import struct
import zlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from tracejit.execution.serialization import MALFORMED, type_from
from tracejit.export.errors import DamagedFileError, ForeignFileError, NewerFileError, TruncatedFileError
from tracejit.runtime.buffers import ALIGNMENT, bytes_of
from tracejit.trace import dtypes
from tracejit.trace.errors import located
from tracejit.trace.types import ArrayType

VERSION = 2
"""The latest. Version 2 adds dynamic sizes, and a file without them is written as version 1."""
ABI = 1
"""How code and runtime meet: the table, the context and the layouts. Code for another is not run."""
_START = b'{"__metadata__":{"format":"tracejit","version":"'
_STABLEHLO = re.compile(rb"ML\xefR.{1,9}StableHLO", re.DOTALL)
"""How its MLIR bytecode starts."""
_SEARCHED_BYTES = 1 << 24
"""JAX's description of the arguments comes before that."""
_CHUNK = 1 << 26
"""The most bytes in one write."""
MAX_COPIED_BYTES = 1 << 26
"""A file up to this size is read, in milliseconds, and may then change. Larger ones are mapped."""
CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "key": "U64",
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
}


def described(type: ArrayType) -> dict[str, Any]:
    """Complex numbers are stored as pairs in a last axis."""
    if type.dtype in dtypes.COMPLEX:
        return {"dtype": CODES[dtypes.PART[type.dtype].name], "shape": [*type.shape, 2]}
    return {"dtype": CODES[dtypes.name(type.dtype)], "shape": list(type.shape)}


def write_in_chunks(file: BinaryIO, data: np.ndarray) -> None:
    for start in range(0, data.size, _CHUNK):
        file.write(data[start : start + _CHUNK].data)


def write(file: BinaryIO, manifest: dict[str, Any], tensors: Mapping[str, np.ndarray]) -> None:
    entries: dict[str, Any] = {}
    contents, end = {}, 0
    for name, x in tensors.items():
        if padding := -end % ALIGNMENT:  # the format allows no gaps
            gap = ArrayType((padding,), dtypes.UINT8)
            entries[f"padding/{end}"] = {**described(gap), "data_offsets": [end, end + padding]}
        type, start = ArrayType(x.shape, x.dtype), end + padding
        end = start + type.nbytes
        entries[name] = {**described(type), "data_offsets": [start, end]}
        contents[name] = {"type": str(type), "start": start, "crc32": zlib.crc32(bytes_of(x).data)}
    text = json.dumps({**manifest, "tensors": contents, "data_bytes": end})
    digest = hashlib.sha256(text.encode()).hexdigest()
    version = VERSION if "sizes" in manifest else 1
    metadata = {"format": "tracejit", "version": str(version), "sha256": digest, "manifest": text}
    header = json.dumps({"__metadata__": metadata, **entries}, separators=(",", ":")).encode()
    header += b" " * (-(8 + len(header)) % ALIGNMENT)
    file.write(struct.pack("<Q", len(header)) + header)
    for x in tensors.values():
        file.write(bytes(-file.tell() % ALIGNMENT))
        write_in_chunks(file, bytes_of(x))


class FileReader:
    def __init__(self, source: str | bytes) -> None:
        """`source` is a path, or the content itself."""
        is_path = isinstance(source, str)
        self.subject = f"export.load: {source!s}" if is_path else "export.deserialize: the data"
        self._mapped: tuple[str, os.stat_result] | None = None
        with open(source, "rb") if is_path else io.BytesIO(source) as file:  # type: ignore[arg-type]
            start = file.read(8 + len(_START) + 16)
            self._require_ours(start, file)
            (length,) = struct.unpack_from("<Q", start)
            size = file.seek(0, os.SEEK_END)
            if isinstance(source, str) and size > MAX_COPIED_BYTES:
                self._mapped = os.path.realpath(source), os.fstat(file.fileno())
                self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            else:
                self.memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)  # aligned, unlike bytes
                file.seek(0)
                size = file.readinto(self.memory)
        self.data_start = 8 + length
        if self.data_start > size:
            raise self._truncated(size)
        try:
            metadata = json.loads(self.memory[8 : self.data_start])["__metadata__"]
            is_intact = hashlib.sha256(metadata["manifest"].encode()).hexdigest() == metadata["sha256"]
            self.manifest = json.loads(metadata["manifest"]) if is_intact else {}
            expected = self.data_start + self.manifest["data_bytes"]
        except MALFORMED:
            raise self.damaged("its manifest does not match its checksum") from None
        if size < expected:
            raise self._truncated(size, expected)
        if size > expected or self.data_start % ALIGNMENT:
            raise self.damaged(f"it has {size:,} bytes, where its manifest describes {expected:,}")

    def _require_ours(self, start: bytes, file: BinaryIO) -> None:
        # The first 8 bytes are a length, which is a multiple of 8 and far below 2**32.
        if not _START.startswith(start[8 : 8 + len(_START)]) or any(start[4:8]) or sum(start[:1]) % 8:
            problem = "was not written by tracejit.export.save or by serialize"
            if _START.startswith(start[8 : 8 + len(_START)]) and len(start) > 8 + len(_START):
                raise self.damaged("its header's length is wrong")
            if _STABLEHLO.search(start + file.read(_SEARCHED_BYTES)):
                problem = "holds StableHLO, as JAX writes it, which tracejit cannot run"
                problem += ". Export the function again under `python -m tracejit`"
            hint = " It may be plain safetensors, which export.load_tree reads." * (start[8:10] == b'{"')
            raise located(ForeignFileError, f"{self.subject} {problem}.{hint}")
        version, quote, _ = start[8 + len(_START) :].partition(b'"')
        if not quote and len(version) < 16:
            raise self._truncated(len(start))
        if not version.isdigit() or int(version) < 1:
            raise self.damaged("its version is no number")
        if int(version) > VERSION:
            raise located(
                NewerFileError,
                f"{self.subject} has format version {int(version)}, which is newer than this "
                f"tracejit's {VERSION}. Upgrade tracejit.",
            )

    def _truncated(self, size: int, expected: int | None = None) -> Exception:
        extent = f"of its {expected:,} bytes" if expected else "bytes, and ends inside its header"
        return located(
            TruncatedFileError,
            f"{self.subject} is truncated: it has {size:,} {extent}. Copy it again.",
        )

    def damaged(self, problem: str) -> Exception:
        return located(DamagedFileError, f"{self.subject} is damaged: {problem}. Copy or save it again.")

    def require_unchanged(self) -> None:
        """Raise if the mapped file was written to. One that was replaced or deleted is still whole."""
        if self._mapped is None:
            return
        path, then = self._mapped
        try:
            now = os.stat(path)
        except OSError:
            return
        is_untouched = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        if is_untouched or not os.path.samestat(now, then):
            return
        tensors = self.manifest["tensors"].values()
        if now.st_size != then.st_size or any(zlib.crc32(self._bytes(x).data) != x["crc32"] for x in tensors):
            problem = "was overwritten while its weights were in use. Load it again"
            raise located(DamagedFileError, f"{self.subject} {problem}.")
        self._mapped = path, now

    def _bytes(self, entry: Mapping[str, Any]) -> np.ndarray:
        size = type_from(entry["type"]).nbytes
        data = np.frombuffer(self.memory, np.uint8, size, self.data_start + entry["start"])
        data.flags.writeable = False
        return data

    def tensor(self, name: str, verify: bool = True) -> np.ndarray:
        """A read-only view of the file."""
        entry = self.manifest["tensors"][name]
        type, data = type_from(entry["type"]), self._bytes(entry)
        if verify and zlib.crc32(data.data) != entry["crc32"]:
            raise self.damaged(f"{name} does not match its checksum")
        return data.view(type.dtype).reshape(type.shape)
