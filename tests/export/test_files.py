"""The file: its format, its samples, and what happens when it or the disk is bad."""

import json
import os
import pathlib
import resource
import struct
import subprocess
import sys

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tracejit
import tracejit.numpy as tnp
from tests.fuzz import damage
from tests.probes import compiling
from tracejit import export, tree
from tracejit.export import container
from tracejit.flatten_util import ravel_pytree
from tracejit.runtime import storable

SAMPLES = pathlib.Path(__file__).with_name("samples")
VERSIONS = [1]
"""Those of files with fixed sizes."""


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "model.tracejit").write_bytes(damage.intact()[0])
    return path


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
@pytest.mark.parametrize("abi", [container.ABI, -1])
def test_the_model_of_each_version_still_runs(version, device, abi, monkeypatch):
    monkeypatch.setattr(container, "ABI", abi)
    model, x = export.load(SAMPLES / f"model-{version}.tracejit"), np.eye(2, 3, dtype=np.float32)
    with tracejit.default_device(device):
        assert model.target is None or abi > 0
        result = model({"x": x, "i": 1}, 5)
        assert result["y"].tolist() == [[5, 5.125, 5.25, 5.375], [5.5, 5.625, 5.75, 5.875]]
        assert result["picked"].tolist() == result["y"][1].tolist()
        with pytest.raises(IndexError, match=r"(?s)index 2 is out of bounds.*at model.py"):
            model({"x": x, "i": 2}, 5)
        with pytest.raises(ValueError, match="200 steps are too many"):
            model({"x": x, "i": 0}, 200)


@pytest.mark.parametrize("version", VERSIONS)
def test_the_operations_of_each_version_keep_their_meaning(version):
    now, then = map(tree.leaves, export.load(SAMPLES / f"operations-{version}.tracejit")())
    assert len(now) == len(then) > 100
    for got, expected in zip(now, then):
        assert got.type is expected.type
        np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=2e-5, atol=2e-5)


def test_every_name_of_format_1_is_registered_once_its_user_is_loaded():
    """A GPU's back end is loaded before its code is decoded, and two libraries when a name is unknown."""
    names = ["raiser", "packing", "complex host", "host algebra", "host fourier", "host entry", "cpu layout"]
    names += [f"{kind} check" for kind in ("range", "layer", "sparse", "user")]
    steps = ("program", "place", "launch", "launches", "row", "swap", "loop", "branch", "callback", "raise")
    names += [f"gpu {step}" for step in steps]
    script = f"""
import sys, tracejit.export, tracejit.nn.functional, tracejit.sparse, tracejit.execution.backends.gpu
from tracejit.runtime import storable
print(sorted(set({names}) - set(storable.by_name)), "mlir" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] False\n"


def test_a_new_process_loads_the_library_whose_check_a_file_holds(tmp_path):
    path, logits = tmp_path / "loss.tracejit", np.zeros((1, 3), np.float32)
    export.save(path, tracejit.nn.functional.cross_entropy, logits, np.array([0]))
    script = f"""
import numpy as np, tracejit
tracejit.export.load({str(path)!r})(np.zeros((1, 3), np.float32), np.array([7]))
"""
    error = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "IndexError: cross_entropy: class index 7 is out of bounds" in error


def test_a_stored_name_has_one_meaning():
    with pytest.raises(ValueError, match="already stored as 'raiser'"):
        storable.stored_as("raiser")(lambda: None)


def test_the_check_in_ravel_pytree_is_stored(tmp_path):
    f = lambda n, x: ravel_pytree((n, x))[0]
    export.save(tmp_path / "f", f, np.int32(0), np.float32(0))
    loaded = export.load(tmp_path / "f")
    assert loaded(np.int32(3), np.float32(0.5)).tolist() == [3, 0.5]
    with pytest.raises(ValueError, match="ravel_pytree"):
        loaded(np.int32(2**24 + 1), np.float32(0.5))


def test_it_is_a_safetensors_file(path):
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["weights/0"], damage.WEIGHTS)
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["version"] == "1"
        assert json.loads(file.metadata()["manifest"])["targets"] == ["cpu"]


@pytest.mark.parametrize("is_mapped", [False, True])
def test_overwriting_a_loaded_file_changes_no_result(is_mapped, tmp_path, monkeypatch):
    if is_mapped:
        monkeypatch.setattr(container, "MAX_COPIED_BYTES", 0)
    path, other = tmp_path / "model", tmp_path / "other"
    for file, weights in ((path, tnp.arange(3.0)), (other, -tnp.arange(3.0))):
        export.save(file, lambda x: x * weights, 1.0)  # noqa: B023
    kept, model = export.load(other), export.load(path)
    os.utime(path, (1, 1))
    assert model(1.0).tolist() == [0, 1, 2]
    for data in (other.read_bytes(), b""):
        path.write_bytes(data)
        if is_mapped:
            with pytest.raises(export.DamagedFileError, match="was overwritten"):
                model(1.0)
        else:
            assert model(1.0).tolist() == [0, 1, 2]
    path.replace(other)
    assert kept(1.0).tolist() == [0, -1, -2]


def test_a_truncated_file(path):
    data = path.read_bytes()
    for size in [*range(70), 500, len(data) // 2, len(data) - 1]:
        path.write_bytes(data[:size])
        with pytest.raises(export.TruncatedFileError, match=f"is truncated: it has {size:,} "):
            export.load(path)


def test_a_foreign_file(path):
    for data in (b"hello", b"\x80\x04a pickle, of some length", b"PK\x03\x04" + bytes(100), bytes(1000)):
        path.write_bytes(data)
        with pytest.raises(export.ForeignFileError, match=r"was not written by tracejit\.export\.save"):
            export.load(path)
    safetensors.numpy.save_file({"w": np.ones(3)}, path)
    with pytest.raises(export.ForeignFileError, match="plain safetensors"):
        export.load(path)
    with pytest.raises(FileNotFoundError):
        export.load(path.with_name("absent"))


def test_a_newer_file(path):
    path.write_bytes(path.read_bytes().replace(b'"version":"1"', b'"version":"27"'))
    with pytest.raises(export.NewerFileError, match=r"format version 27.*Upgrade"):
        export.load(path)


@pytest.mark.parametrize("name", ["program", "code/cpu/0", "weights/0"])
def test_a_flipped_bit(path, name):
    data = bytearray(path.read_bytes())
    (length,) = struct.unpack_from("<Q", data)
    data[8 + length + json.loads(data[8 : 8 + length])[name]["data_offsets"][0]] ^= 1
    path.write_bytes(data)
    with pytest.raises(export.DamagedFileError, match=f"{name} does not match its checksum"):
        export.load(path)
    if name == "weights/0":
        assert export.load(path, verify=False).targets == ("cpu",)


@pytest.mark.parametrize("seed", range(10))
def test_random_damage(seed):
    damage.check(seed)


def test_a_failed_save_leaves_the_old_file(path):
    old, loaded, weights = path.read_bytes(), export.load(path), np.ones(100_000)
    with pytest.raises(TypeError, match="calls Python"):
        export.save(path, lambda x: tracejit.debug.print("{}", x), 1.0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            export.save(path, lambda x: x * weights, 1.0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]
    export.save(path, tnp.sin, 1.0)
    with compiling(0):  # it still maps the file that was replaced
        assert loaded(damage.X, 2)["y"] == damage.intact()[1]["y"]


@pytest.mark.sweep
def test_more_than_two_gigabytes_of_weights(tmp_path):
    path, rows = tmp_path / "large.tracejit", 2**21 + 3
    table = np.zeros((rows, 256), np.float32)
    table[-1], table[5] = 2, 1
    first, last = tnp.from_dlpack(table), tnp.arange(256.0)
    try:
        export.save(path, lambda x, i: (first @ x)[i] + last[-1], np.ones(256, np.float32), np.arange(3))
        assert path.stat().st_size > 2**31
        script = f"""
import numpy as np
from tracejit import export
print(export.load({str(path)!r})(np.ones(256, np.float32), np.array([0, 5, -1])).tolist())
print(int(open("/proc/self/status").read().split("RssAnon:")[1].split()[0]) < 500_000)
"""
        printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
        assert printed.stdout == "[255.0, 511.0, 767.0]\nTrue\n", printed.stderr
    finally:
        path.unlink(missing_ok=True)
