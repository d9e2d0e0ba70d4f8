"""Saving and loading arrays."""

import io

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


def unusual():
    key = tracejit.random.key(3)
    return {
        "half": tnp.arange(6, dtype=tnp.bfloat16).reshape(2, 3).T,
        "key": key,
        "keys": tracejit.random.split(key, 3)[::-1],
        "weak": tnp.sin(1.0),
        "count": tracejit.jit(lambda n: n + 1)(1),
        "ratio": tnp.arange(3) / 2,
        "complex": tnp.ones(2, "complex64") * 1j,
        "empty": tnp.zeros((0, 2), tnp.bfloat16),
    }


def assert_restored(got, x):
    got = got if isinstance(got, tracejit.Array) else tnp.asarray(got)
    assert (got.type, got.weakness, np.asarray(got).tobytes()) == (
        x.type,
        x.weakness,
        np.asarray(x).tobytes(),
    )


def test_every_dtype_and_weakness_comes_back_with_no_pickle(tmp_path):
    arrays, stream = unusual(), io.BytesIO()
    tnp.savez(tmp_path / "all", allow_pickle=False, **arrays)
    for x in arrays.values():
        tnp.save(stream, x, allow_pickle=False)
    stream.seek(0)
    with tnp.load(tmp_path / "all.npz") as archive, np.load(tmp_path / "all.npz") as plain:
        for name, x in arrays.items():
            assert_restored(archive[name], x)
            assert_restored(tnp.load(stream), x)
            assert (plain[name].shape, plain[name].tobytes()) == (x.shape, np.asarray(x).tobytes())
        assert archive.f.half.dtype == tnp.bfloat16 and plain["weak"].dtype == np.float64
        assert tracejit.random.normal(archive["key"]) == tracejit.random.normal(arrays["key"])
    tnp.save(tmp_path / "weak", arrays["ratio"])
    assert_restored(tnp.load(tmp_path / "weak.npy", mmap_mode="r"), arrays["ratio"])


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_numpys_archives_are_read(write, tmp_path):
    """The last release wrote its archives with `numpy.savez`."""
    half, swapped = np.arange(6).astype(tnp.bfloat16).reshape(2, 3).T, np.arange(3, dtype=">u2")
    write(tmp_path / "x.npz", half=half, swapped=swapped, words=["a"], key=unusual()["key"])
    with tnp.load(tmp_path / "x.npz") as archive:
        np.testing.assert_array_equal(archive["half"], half, strict=True)
        np.testing.assert_array_equal(archive["swapped.npy"], swapped, strict=True)
        assert archive["words"].tolist() == ["a"]
        assert_restored(archive["key"], unusual()["key"])


def test_what_would_lose_data_is_refused(tmp_path):
    with pytest.raises(TypeError, match="mask"):
        tnp.save(tmp_path / "x", np.ma.array([1, 2], mask=[0, 1]))
    with pytest.raises(ValueError, match="arr_0"):
        tnp.savez(tmp_path / "x", 1, arr_0=2)
    assert not list(tmp_path.iterdir())
