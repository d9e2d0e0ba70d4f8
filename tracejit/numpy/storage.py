"""Reading and writing NumPy's .npy and .npz files."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.conversion import copy_from_numpy

_TWO_RAW_BYTES = np.dtype("V2")
"""The format has no name for bfloat16, and stores it as this."""


def save(file: Any, arr: Any, allow_pickle: bool = True) -> None:
    """Write an array to a .npy file. It needs the values, so it cannot take a traced argument."""
    np.save(file, np.asarray(arr), allow_pickle=allow_pickle)


def savez(file: Any, *args: Any, allow_pickle: bool = True, **kwds: Any) -> None:
    """Write arrays to a .npz file, under their keywords or as arr_0, arr_1 and so on."""
    named: dict[str, Any] = {key: np.asarray(x) for key, x in kwds.items()}
    np.savez(file, *map(np.asarray, args), allow_pickle=allow_pickle, **named)


def load(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Read a .npy file as an Array, with the options of `numpy.load`.

    An archive, or data of a dtype that Arrays do not have, comes back as NumPy gives it.
    """
    found = np.load(file, *args, **kwargs)
    if not isinstance(found, np.ndarray):
        return found
    found = found.view(dtypes.BFLOAT16) if found.dtype == _TWO_RAW_BYTES else found
    return copy_from_numpy(found) if found.dtype.newbyteorder("=") in dtypes.ANY else found
