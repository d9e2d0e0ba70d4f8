"""Settings: update, override and environment variables."""

import os
import threading

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import config, jit
from tracejit.runtime.settings import SETTINGS, Config


@pytest.fixture
def fresh(monkeypatch):
    """Makes a Config from exactly these environment variables."""
    for name in [name for name in os.environ if name.startswith("TRACEJIT_")]:
        monkeypatch.delenv(name)

    def make(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"TRACEJIT_{name}", value)
        return Config()

    return make


def test_defaults(fresh):
    settings = fresh()
    assert (settings.default_float, settings.disable_jit, settings.check_ir) == ("float32", False, False)
    assert 1 <= settings.num_threads <= os.cpu_count()
    assert all(f"{name}=" in repr(settings) for name in SETTINGS)


def test_environment_variables(fresh):
    settings = fresh(DEFAULT_FLOAT="float64", NUM_THREADS="3", DISABLE_JIT="On", CHECK_IR="")
    assert (settings.default_float, settings.num_threads) == ("float64", 3)
    assert (settings.disable_jit, settings.check_ir) == (True, False)
    with raises(ValueError, "TRACEJIT_NUM_THREADS", "from 1 to", "'many'"):
        fresh(NUM_THREADS="many")


def test_a_misspelt_environment_variable_is_an_error(fresh):
    with raises(ValueError, "TRACEJIT_NUM_THREAD", "num_threads"):
        fresh(NUM_THREAD="1")


@pytest.mark.parametrize("value", ["float64", np.float64, np.dtype("float64"), tnp.float64])
def test_update(fresh, value):
    settings = fresh()
    settings.update("default_float", value)
    assert settings.default_float == settings.values()["default_float"] == "float64"


def test_default_float_governs_constructors():
    def dtypes():
        made = tnp.zeros(2), tnp.linspace(0, 1, 3), tnp.asarray([1.0]), tnp.ones(1, float), tnp.arange(2)
        return [x.dtype.name for x in made]

    assert dtypes() == ["float32"] * 4 + ["int64"]
    with config.override(default_float="float64"):
        assert dtypes() == ["float64"] * 4 + ["int64"]


def test_overrides_nest_unwind_and_stay_in_their_thread():
    seen = []
    with config.override(default_float="float64", num_threads=1):
        with pytest.raises(KeyError), config.override(num_threads=5):
            assert (config.default_float, config.num_threads) == ("float64", 5)
            raise KeyError
        assert config.num_threads == 1
        thread = threading.Thread(target=lambda: seen.append(config.default_float))
        thread.start()
        thread.join()
    assert seen == [config.default_float] == ["float32"]


def test_every_thread_count_gives_the_same_bits():
    function, x = jit(lambda x: tnp.sin(x).sum(0)), np.random.default_rng(0).random((100_000, 3), np.float32)
    results = set()
    for count in (1, 2, 3):
        with config.override(num_threads=count):
            results.add(np.asarray(function(x)).tobytes())
    assert len(results) == 1


def test_errors_list_what_is_valid():
    before = config.values()
    with raises(ValueError, "'threads'", *SETTINGS):
        config.update("threads", 1)
    with raises(ValueError, "'threads'", *SETTINGS), config.override(threads=1):
        pass
    with raises(AttributeError, "'threads'", *SETTINGS):
        _ = config.threads
    with raises(AttributeError, "config.update"):
        config.num_threads = 1
    with raises(ValueError, "'float32', 'float64'", "'float16'"):
        config.update("default_float", "float16")
    for count in (0, -1, 1.5, True, 10**6, None):
        with raises(ValueError, "an integer from 1 to"):
            config.update("num_threads", count)
    with raises(ValueError, "True or False"):
        config.update("disable_jit", "maybe")
    assert config.values() == before
