"""Captured arrays inside an ELF object.

LLVM would take minutes to parse and print them. So it compiles a section of one byte, and the arrays are
streamed to the end of the file, where that section's header is then made to point.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import BinaryIO

from tracejit.runtime.buffers import ALIGNMENT, bytes_of
from tracejit.trace.array import Array
from tracejit.trace.errors import located

SECTION = ".rodata.weights"
LIMIT = 2_000_000_000
"""Code reaches its data by offsets of 32 bits, which also have to span the rest of the program."""
_EXTENT_AT = 24
"""Where a section's header has its offset in the file, and then its size."""


class EmbeddedWeights:
    def __init__(self, arrays: Sequence[Array | None]) -> None:
        """None stands for an array that the code never reads."""
        self.arrays, self.nbytes = arrays, 0
        self.offsets: list[int] = []
        for x in arrays:
            self.offsets.append(self.nbytes)
            self.nbytes += 0 if x is None else x.nbytes + -x.nbytes % ALIGNMENT
        if self.nbytes > LIMIT:
            raise located(
                ValueError,
                f"export.save_c: the function captures {self.nbytes:,} bytes of arrays, but an object file "
                f"that links can hold {LIMIT:,}. Pass the large ones as arguments.",
            )

    def write_object(self, file: BinaryIO, code: bytes) -> None:
        """Write the object file `code`, with the arrays as its SECTION."""
        patched = bytearray(code + bytes(-len(code) % ALIGNMENT))
        struct.pack_into("<QQ", patched, _section_header(code) + _EXTENT_AT, len(patched), self.nbytes)
        file.write(patched)
        for x in self.arrays:
            if x is not None:
                file.write(bytes_of(x.to_numpy()).data)
                file.write(bytes(-x.nbytes % ALIGNMENT))


def _section_header(code: bytes) -> int:
    first, size, count, names_number = struct.unpack_from("<40xQ10xHHH", code)
    (names,) = struct.unpack_from("<Q", code, first + names_number * size + _EXTENT_AT)
    (header,) = (
        place
        for place in range(first, first + count * size, size)
        if code.startswith(f"{SECTION}\0".encode(), names + struct.unpack_from("<I", code, place)[0])
    )
    return header
