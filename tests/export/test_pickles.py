"""Pickles that a release wrote keep opening. They name modules, which therefore stay where they are."""

import pathlib
import pickle

import numpy as np
import pytest

from tests.export.samples.make_pickle import checkpoint
from tracejit import random, tree

SAMPLES = sorted((pathlib.Path(__file__).parent / "samples").glob("*.pickle"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_a_released_pickle_opens_whole(path):
    stored, fresh = pickle.loads(path.read_bytes()), checkpoint()
    assert stored["descriptions"] == fresh["descriptions"]
    for state in (stored, fresh):
        state["keys"] = [random.bits(key.reshape(-1)[0], (2,)) for key in state["keys"][:2]] + state["keys"][
            2:
        ]
        state["products"] = [matrix @ np.arange(3, dtype=np.float32) for matrix in state["matrices"]]
        state["shared"] = state["shared"].get_value()
        del state["descriptions"]
    assert tree.structure(stored) == tree.structure(fresh)
    for then, now in zip(tree.leaves(stored), tree.leaves(fresh), strict=True):
        assert (then.dtype, then.shape, then.weak_type) == (now.dtype, now.shape, now.weak_type)
        np.testing.assert_allclose(np.asarray(then, complex), np.asarray(now, complex), rtol=1e-6)
