"""Saving and loading arrays."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import DTYPES, assert_same, normal


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_saved_array_comes_back(dtype, tmp_path):
    x = np.abs(9 * normal(2, 3)).astype(dtype)
    tnp.save(tmp_path / "x.npy", tnp.asarray(x).T)
    assert_same(tnp.load(tmp_path / "x.npy"), x.T, roundings=0)


def test_archives_and_text_stay_numpy(tmp_path):
    tnp.savez(tmp_path / "x.npz", tnp.arange(3), ones=tnp.ones(2))
    with tnp.load(tmp_path / "x.npz") as archive:
        assert {key: x.tolist() for key, x in archive.items()} == {"arr_0": [0, 1, 2], "ones": [1, 1]}
    np.save(tmp_path / "words.npy", ["a", "b"])
    assert tnp.load(tmp_path / "words.npy").tolist() == ["a", "b"]


def test_a_traced_array_cannot_be_saved(tmp_path):
    with pytest.raises(TypeError, match="traced"):
        tracejit.jit(lambda x: tnp.save(tmp_path / "x.npy", x))(1.0)
    assert not list(tmp_path.iterdir())
