"""SciPy's functions on `Array`."""

from typing import Any as _Any

from tracejit.numpy.namespace import counterparts as _counterparts
from tracejit.scipy import special

__all__ = [
    "cluster",
    "fft",
    "integrate",
    "interpolate",
    "linalg",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "spatial",
    "special",
    "stats",
]

_counterparts["scipy.special"] = special


def __getattr__(name: str) -> _Any:
    """All but `special` are loaded on first use: their many modules would slow every start-up."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import tracejit.scipy.cluster
    import tracejit.scipy.fft
    import tracejit.scipy.integrate
    import tracejit.scipy.interpolate
    import tracejit.scipy.linalg
    import tracejit.scipy.ndimage
    import tracejit.scipy.optimize
    import tracejit.scipy.signal
    import tracejit.scipy.sparse
    import tracejit.scipy.spatial
    import tracejit.scipy.stats

    return vars(tracejit.scipy)[name]


def __dir__() -> list[str]:
    return list({*globals(), *__all__})
