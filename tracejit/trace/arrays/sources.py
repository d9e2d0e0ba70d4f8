"""Reading the data that `asarray` takes: nested sequences, and other libraries' arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracejit.trace import dtypes
from tracejit.trace.arrays.conversion import is_foreign, require_supported
from tracejit.trace.arrays.placement import hooks
from tracejit.trace.boundary import call_user
from tracejit.trace.errors import limits
from tracejit.trace.errors.blame import with_culprit

NESTING = (list, tuple, range)
_PYTHON_NUMBERS = frozenset({bool, int, float, complex})


def samples(operation: str, nested: Any, depth: int = 0) -> Iterator[Any]:
    """Leaves of nested sequences, among them one of each type that occurs."""
    if not isinstance(nested, NESTING):
        if isinstance(nested, np.ndarray):
            require_supported(nested, operation)  # NumPy would drop a mask
        yield nested
    elif depth == limits.MAX_RANK:
        raise limits.too_many_axes(operation, "sequences that are nested deeper, or contain themselves")
    elif (types := set(map(type, nested))) <= _PYTHON_NUMBERS:
        yield from (number() for number in types)
    else:
        for part in nested:
            yield from samples(operation, part, depth + 1)


def as_numpy(operation: str, x: Any) -> Any:
    """`x` with a NumPy array in place of each array of another library, or an Array if that is on a GPU."""
    if isinstance(x, NESTING):
        return [as_numpy(operation, part) for part in x]
    if not is_foreign(x):
        return x
    if (copied := hooks.from_gpu(operation, x, True)) is not None:
        return copied
    if str(getattr(x, "dtype", "")) == "torch.bfloat16":  # which PyTorch will not hand to NumPy
        return np.asarray(x.float()).astype(dtypes.BFLOAT16)
    host = call_user(np.asanyarray, x)  # which runs its `__array__`
    if host.dtype == object and hasattr(x, "columns") and hasattr(x, "items") and host.size:
        # pandas gives objects for a table with nullable columns, or with bools beside numbers.
        columns = [np.asarray(column) for _, column in x.items()]
        if all(column.dtype in dtypes.ARITHMETIC for column in columns):
            host = np.stack(columns, axis=1)
    try:
        dtypes.canonical(host.dtype, operation)
    except TypeError as error:
        with_culprit(error, x)
        raise
    return host
