"""Settings for every test."""

import gc
import os

from tracejit import config

# A pass that makes an ill-formed Program, kernel or buffer plan then fails where it does so.
config.update("check_ir", True)

# Tests, and the processes that they start, run on the CPU even beside a GPU, unless they ask for one.
config.update("device", "cpu")
os.environ["TRACEJIT_DEVICE"] = "cpu"

# Each run compiles for itself, and leaves nothing in the user's cache.
config.update("cache_dir", "off")
os.environ["TRACEJIT_CACHE_DIR"] = "off"

# Tracing makes many small objects, and each full collection walks every test that has been collected.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--device", default="gpu-sim", help="where tests/gpu_nvptx runs: gpu-sim, gpu or gpu:N")
    parser.addoption(
        "--every-target", action="store_true", help="assemble every GPU kernel for sm_75, sm_80 and sm_90"
    )
