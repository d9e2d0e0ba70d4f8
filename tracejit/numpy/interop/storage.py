"""Reading and writing NumPy's .npy and .npz files.

The format lacks three things that an Array has. Each is stored so that NumPy still reads the file: bfloat16
as two raw bytes, a random key as a record, and weakness as tabs among the spaces that pad the header.
"""

from __future__ import annotations

import contextlib
import os
from contextlib import AbstractContextManager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tracejit.runtime.buffers import bytes_of
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import copy_from_numpy
from tracejit.trace.dtypes import Weakness
from tracejit.trace.errors import located

_TWO_RAW_BYTES = np.dtype("V2")
_MAGIC = npy.magic(1, 0)
_WEAKNESSES = (False, True, dtypes.FROM_INTEGERS)
"""By the number of tabs that end the header."""

_StoredArray = tuple[np.ndarray, Weakness]


def _to_store(x: Any) -> _StoredArray:
    if isinstance(x, np.ndarray) and hasattr(x, "_mask"):
        raise located(TypeError, "save: a masked array would lose its mask. Use .filled(value).")
    return np.asarray(x), x.weakness if isinstance(x, Array) else False


def _with_suffix(file: Any, suffix: str) -> Any:
    return file if hasattr(file, "write") else os.fspath(file).removesuffix(suffix) + suffix


def _opened(file: Any, mode: str) -> AbstractContextManager[IO[bytes]]:
    return open(file, mode) if isinstance(file, str | bytes | os.PathLike) else contextlib.nullcontext(file)


def _write(stream: IO[bytes], entry: _StoredArray, allow_pickle: bool) -> None:
    values, weakness = entry
    if not weakness:
        return npy.write_array(stream, values, allow_pickle=allow_pickle)
    text = repr(npy.header_data_from_array_1_0(values)).encode()
    end = b"\t" * _WEAKNESSES.index(weakness) + b"\n"
    header = text + b" " * (-(len(_MAGIC) + 2 + len(text) + len(end)) % npy.ARRAY_ALIGN) + end
    stream.write(_MAGIC + len(header).to_bytes(2, "little") + header)
    stream.write(bytes_of(values).data)


def _weakness(stream: IO[bytes]) -> Weakness:
    """Of the array that starts here. The stream is left where it was."""
    start = stream.tell()
    is_ours = stream.read(len(_MAGIC)) == _MAGIC
    header = stream.read(int.from_bytes(stream.read(2), "little")) if is_ours else b""
    stream.seek(start)
    return _WEAKNESSES[header[-len(_WEAKNESSES) :].count(b"\t") % len(_WEAKNESSES)]


def _with_bfloat16(values: np.ndarray) -> np.ndarray:
    return values.view(dtypes.BFLOAT16) if values.dtype == _TWO_RAW_BYTES else values


class Archive(np.lib.npyio.NpzFile):
    """A .npz file. Entries are NumPy arrays, except random keys and weak values, which are Arrays."""

    def __getitem__(self, key: str) -> Any:
        values = super().__getitem__(key)
        if not isinstance(values, np.ndarray):
            return values
        assert self.zip is not None  # reading from a closed archive has already raised
        with self.zip.open(key if key in self.zip.NameToInfo else f"{key}.npy") as stream:
            weakness = _weakness(stream)
        if weakness or values.dtype == dtypes.KEY:
            return copy_from_numpy(values).with_weak_type(weakness)
        return _with_bfloat16(values)


def save(file: Any, arr: Any, allow_pickle: bool = True) -> None:
    """Write an array to a .npy file. It needs the values, so it cannot take a traced argument.

    `load` restores every dtype, and weakness, with no pickle. NumPy reads bfloat16 as raw bytes.
    """
    entry = _to_store(arr)
    with _opened(_with_suffix(file, ".npy"), "wb") as stream:
        _write(stream, entry, allow_pickle)


def savez(file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any) -> None:
    """Write arrays to a .npz file as `save` would, under their keywords or as arr_0, arr_1 and so on."""
    import zipfile

    numbered = {f"arr_{n}": x for n, x in enumerate(args)}
    if twice := numbered.keys() & kwds.keys():
        raise located(ValueError, f"savez: {min(twice)} names a positional array too. Use another keyword.")
    entries = {name: _to_store(x) for name, x in (kwds | numbered).items()}
    with zipfile.ZipFile(_with_suffix(file, ".npz"), "w") as archive:
        for name, entry in entries.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                _write(stream, entry, allow_pickle)


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Read a .npy file as an Array, with the options of `numpy.load`.

    A .npz file gives a mapping, as in NumPy. Its entries are NumPy arrays, bfloat16 among them, or Arrays
    for random keys and weak values. Data of a dtype that Arrays do not have comes back as NumPy gives it.
    """
    with _opened(file, "rb") as stream:
        weakness = _weakness(stream)
    found = np.load(file, *args, **kwargs)
    if isinstance(found, np.lib.npyio.NpzFile):
        found.__class__ = Archive  # it keeps the open file, and the options
    if not isinstance(found, np.ndarray):
        return found
    found = _with_bfloat16(found)
    if found.dtype.newbyteorder("=") not in dtypes.ANY:
        return found
    return copy_from_numpy(found).with_weak_type(weakness)
