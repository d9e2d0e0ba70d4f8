"""How a job prints its results. It imports this file as `reporting`, since it runs from this folder."""

import json
import sys

import jax
import numpy as np


def dtype_name(leaf):
    if hasattr(leaf, "dtype") and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
        return "key"
    return str(getattr(leaf, "dtype", type(leaf).__name__))


def _described(leaf):
    if isinstance(leaf, str):
        return {"dtype": "str", "shape": [], "values": [leaf]}
    dtype = dtype_name(leaf)
    values = np.asarray(jax.random.key_data(leaf) if dtype == "key" else leaf)
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    values = values if values.dtype.kind in "biu" else values.astype(np.float64)
    return {"dtype": dtype, "shape": list(values.shape), "values": values.ravel().tolist()}


def report(results, tolerances=None):
    """Print a dict of named pytrees, whose leaves are arrays, numbers or strings, as the last line.

    Floats must agree within 1e-4 of the leaf's largest magnitude, or within `tolerances[name]` of it.
    """
    leaves = {
        name + jax.tree_util.keystr(path): {
            **_described(leaf),
            "tolerance": (tolerances or {}).get(name, 1e-4),
        }
        for name, tree in results.items()
        for path, leaf in jax.tree_util.tree_flatten_with_path(tree)[0]
    }
    engines = [name for name in ("jaxlib", "tracejit") if name in sys.modules]
    print("\n" + json.dumps({"engines": engines, "results": leaves}))
