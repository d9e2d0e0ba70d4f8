"""The disk cache, and the lifetime of loaded code."""

import errno
import gc
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import compiling
from tracejit import config, jit, lax
from tracejit.execution.backends import compilation
from tracejit.runtime import cache

X = np.arange(4, dtype=np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "compiler_identity", lambda: b"one compiler")
    with config.override(cache_dir=tmp_path / "cache"):
        yield tmp_path / "cache" / f"code-{os.getuid()}"


def entries(folder):
    return sorted(path for path in folder.iterdir() if len(path.name) == 64)


@pytest.fixture
def builds(monkeypatch):
    """Runs a function in a process that has forgotten everything, and counts its compilations."""
    seen = []
    monkeypatch.setattr(compilation, "simplify", lambda *a, f=compilation.simplify: seen.append(a) or f(*a))

    def run(f, *args):
        tracejit.clear_caches(), seen.clear()
        return tracejit.tree.map(lambda y: y.tolist(), jit(f)(*args)), len(seen)

    return run


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
def test_a_hit_needs_the_same_program_target_settings_and_compiler(folder, builds, monkeypatch, device):
    f = lambda x: lax.fori_loop(0, 2, lambda _, v: v * 3, x)
    with tracejit.default_device(device):
        assert [builds(f, X), builds(f, X + 1)] == [([0, 9, 18, 27], 1), ([9, 18, 27, 36], 0)]
        assert builds(lambda x: lax.fori_loop(0, 2, lambda _, v: v * 2, x), X) == ([0, 4, 8, 12], 1)
        assert builds(f, X[:3])[1] == builds(f, X.astype(float))[1] == 1
        for setting in ({"vector_bits": 128}, {"num_threads": 7}, {"default_float": "float64"}):
            with config.override(**setting):
                assert builds(f, X)[1] == 1
        monkeypatch.setattr(cache, "compiler_identity", lambda: b"another")
        assert builds(f, X)[1] == 1


def test_a_hit_uses_this_process_s_weights_callbacks_and_lines(folder, builds):
    def make(weights, function, line):
        source = "\n" * line + "f = lambda x, i: tracejit.pure_callback(function, x, x * weights)[i] + 1j"
        space = {"tracejit": tracejit, "weights": weights, "function": function}
        exec(compile(source, "cell", "exec"), space)
        return space["f"]

    assert builds(make(X, np.negative, 0), X, 2) == (-4 + 1j, 1)
    assert builds(make(2 * X, np.square, 6), X, 2) == (64 + 1j, 0)
    with pytest.raises(IndexError, match="at cell:7"):
        builds(make(X, np.square, 6), X, 9)


def test_code_that_calls_libraries_is_kept(folder, builds):
    f = lambda a: (tnp.linalg.eigvalsh(a), tnp.fft.fft(tnp.tile(a, 97)).real, tracejit.nn.softmax(a))
    (first, one), (second, zero) = (builds(f, np.eye(9)) for _ in range(2))
    assert (first, one, zero) == (second, 1, 0)


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-1], lambda b: bytes(len(b)), lambda b: b[:-99] + b"x" + b[-98:], None],
)
def test_a_damaged_entry_costs_one_compilation(folder, builds, damage):
    builds(tnp.negative, X)
    other, before = entries(folder)[0].read_bytes(), set(entries(folder))
    builds(tnp.square, X)
    (path,) = set(entries(folder)) - before
    path.write_bytes(damage(path.read_bytes()) if damage else other)
    assert [builds(tnp.square, X) for _ in range(2)] == [([0, 1, 4, 9], 1), ([0, 1, 4, 9], 0)]


def test_a_full_disk(folder, builds):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    builds(tnp.negative, X)
    before = set(folder.iterdir())
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        outcomes = [builds(tnp.square, X) for _ in range(2)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcomes == [([0, 1, 4, 9], 1)] * 2
    assert set(folder.iterdir()) == before


def test_a_read_only_folder_is_still_read(folder, builds, monkeypatch):
    def refuse(*args, **options):  # permissions would not stop a test that runs as root
        raise OSError(errno.EROFS, "Read-only file system")

    builds(tnp.negative, X)
    for name in ("open", "utime", "mkdir"):
        monkeypatch.setattr(os, name, refuse)
    assert builds(tnp.negative, X)[1] == 0
    assert [builds(tnp.square, X) for _ in range(2)] == [([0, 1, 4, 9], 1)] * 2
    with config.override(cache_dir=folder / "new"):
        assert builds(tnp.square, X) == ([0, 1, 4, 9], 1)


def test_the_folder_is_private_or_it_is_not_used(folder, builds):
    builds(tnp.square, X)
    assert [path.stat().st_mode & 0o777 for path in (folder, entries(folder)[0])] == [0o700, 0o600]
    folder.chmod(0o777)
    assert builds(tnp.square, X)[1] == 1
    folder.chmod(0o700)
    folder.rename(elsewhere := folder.with_name("elsewhere"))
    folder.symlink_to(elsewhere)
    assert builds(tnp.square, X)[1] == 1
    with config.override(cache_dir=entries(elsewhere)[0]):  # a file
        assert builds(tnp.square, X) == ([0, 1, 4, 9], 1)


def test_the_size_is_bounded_and_what_is_used_stays(folder):
    with config.override(cache_bytes=100_000):
        cache.write(b"used", [b"a", b""])
        (folder / "notes.txt").write_text("not ours")
        for number in range(100):
            cache.write(b"%d" % number, [bytes(7000)])
            os.utime(folder / cache._name(b"%d" % number), (number, number))
            assert cache.read(b"used") == [b"a", b""]
            assert sum(path.stat().st_size for path in folder.iterdir()) < 100_000
            if number == 50:
                (folder / "ledger").unlink()
        cache.write(b"huge", [bytes(200_000)])
        assert [bool(cache.read(key)) for key in (b"0", b"99", b"huge")] == [False, True, False]
        assert (folder / "notes.txt").exists()


SCRIPT = """
import sys, numpy as np, tracejit, tracejit.numpy as tnp
{}
results = [tracejit.jit(lambda x: tnp.cumsum(x * x) + n)(np.arange(3.0)).tolist() for n in range(4)]
assert results == [[n, 1 + n, 5 + n] for n in range(4)]
print("mlir" in sys.modules)
"""


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """A copy, which a test may change, and which nobody changes meanwhile."""
    home = tmp_path_factory.mktemp("package")
    shutil.copytree(tracejit.__path__[0], home / "tracejit")
    return home


def start(package, folder, prelude=""):
    environment = {**os.environ, "TRACEJIT_CACHE_DIR": str(folder.parent)}
    command = [sys.executable, "-c", SCRIPT.format(prelude)]
    return subprocess.Popen(command, cwd=package, env=environment, stdout=subprocess.PIPE, text=True)


def imports_mlir(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return {"True\n": True, "False\n": False}[printed]


def test_eight_processes_share_one_and_a_hit_never_imports_mlir(package, folder):
    assert any([imports_mlir(process) for process in [start(package, folder) for _ in range(8)]])
    assert len(entries(folder)) == len(list(folder.iterdir())) - 1 == 5
    assert not imports_mlir(start(package, folder))
    edit = "open(tnp.__file__, 'a').write('# changed')"
    assert imports_mlir(start(package, folder, edit))
    assert len(entries(folder)) == 5  # it ran the old source, so it stored nothing
    assert imports_mlir(start(package, folder))
    assert len(entries(folder)) == 10


def test_a_process_that_is_killed_while_it_writes(package, folder):
    prelude = f"""
import os
def replace(partial, path):
    os.truncate(partial, 100)
    os.kill(os.getpid(), {int(signal.SIGKILL)})
os.replace = replace
"""
    with start(package, folder, prelude) as process:
        assert process.wait() == -signal.SIGKILL
    (partial,) = folder.glob("*.partial")
    assert not entries(folder)
    assert [imports_mlir(start(package, folder)) for _ in range(2)] == [True, False]
    os.utime(partial, (time.time() - 3600,) * 2)
    with config.override(cache_bytes=8192):
        cache.write(b"key", [b""])
    assert not partial.exists()


@pytest.mark.parametrize("device", ["cpu", "gpu-sim"])
@pytest.mark.parametrize("calls_back", [False, True])
def test_dropping_a_function_frees_its_code(device, calls_back):
    tracejit.clear_caches()
    f = jit(lambda x: tracejit.pure_callback(np.negative, x, x) if calls_back else -x)
    with tracejit.default_device(device):
        assert [f(X).tolist() for _ in range(3)][-1] == [0, -1, -2, -3]
    (code,) = map(weakref.ref, compilation._loaded.values())
    del f
    gc.collect()
    assert code() is None


def test_a_function_that_lives_keeps_its_code():
    f = lambda x: 7 - x
    with compiling(1):
        assert [jit(f)(X).tolist() for _ in range(3)] == [[7, 6, 5, 4]] * 3
