"""What each rank runs: `python -m tests.sharding.ranks MODULE [CHECK ...]`, and what the checks share."""

import importlib
import sys

import numpy as np

import tracejit
from tracejit.sharding import PartitionSpec, default_mesh, make_mesh


def meshes():
    """A line of all the ranks, and for four of them a square. Both have the axes "x" and "y"."""
    count = tracejit.process_count()
    return [make_mesh(shape, ("x", "y")) for shape in [(count, 1), *[(2, 2)] * (count == 4)]]


def normal(*shape, dtype=np.float64):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape).astype(dtype)


def random_spec(rng, ndim):
    entries = [[] for _ in range(ndim + 1)]
    for name in rng.permutation(["x", "y"]):
        entries[rng.integers(ndim) if ndim and rng.random() < 0.85 else ndim].append(str(name))
    return PartitionSpec(*entries[:ndim])


def assert_close(got, expected, tolerance=1e-11):
    assert tracejit.tree.structure(got) == tracejit.tree.structure(expected)
    for x, y in zip(tracejit.tree.leaves(got), tracejit.tree.leaves(expected)):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), (x.type, y.type)
        x, y = (np.asarray(v).astype(np.complex128) for v in (x, y))
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance)


def kinds(f, *args):
    """The collectives of a function on this rank."""
    return [collective.kind for collective in tracejit.explain(f, *args).collectives]


if __name__ == "__main__":
    module = importlib.import_module(f"tests.sharding.{sys.argv[1]}")
    names = sys.argv[2:] or [name for name in vars(module) if name.startswith("check_")]
    assert names
    for mesh in meshes():
        with default_mesh(mesh):
            for name in names:
                getattr(module, name)(mesh)
    print("passed")
