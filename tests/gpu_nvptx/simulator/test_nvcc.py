"""CUDA C kernels as nvcc compiles them, against NumPy."""

import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from tests.gpu_nvptx.simulator.programs import call
from tracejit.gpu_nvptx.simulator import Simulator

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not installed")


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    output = tmp_path_factory.mktemp("nvcc") / "kernels.ptx"
    source = Path(__file__).with_name("kernels.cu")
    subprocess.run(["nvcc", "-ptx", "-arch=sm_80", "-o", output, source], check=True)
    device = Simulator(80)
    return lambda name, *rest: call(device, device.load(output.read_text(), [name])[0], *rest)


def small_integers(*shape, dtype=np.float32):
    """Sums of these are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def test_shuffle_reduction(launch):
    x = small_integers(100_003)
    assert launch("total", 150, 256, np.zeros(1, np.float32), x, len(x))[0] == x.sum()


def test_shared_atomics(launch):
    x = np.random.default_rng(0).integers(0, 256, 5 * 96 * 4, np.uint8)
    counts, _ = launch("histogram", 5, 96, np.zeros(256, np.uint32), x)
    np.testing.assert_array_equal(counts, np.bincount(x, minlength=256))


def test_divergent_loops_on_the_stack(launch):
    x = small_integers(3 * 50, 8, dtype=np.int16)
    np.testing.assert_array_equal(launch("sort", 3, 50, x)[0], np.sort(x))


def test_elementary_functions(launch):
    x = np.random.default_rng(0).uniform(0.01, 8, (4, 128)).astype(np.float32)
    x[3, ::5] *= 1e9
    singles, doubles = launch("elementary", 4, 128, x, y := x.astype(np.float64))
    shared = [np.exp(y[0]), np.log(y[1]), np.tanh(y[2])]
    np.testing.assert_array_max_ulp(singles, np.array([*shared, np.sin(y[3])], np.float32), 2)
    np.testing.assert_array_max_ulp(doubles, np.array([*shared, np.arctan(y[3])]), 2)


def test_tiled_product(launch):
    a, b = small_integers(2, 64, 64)
    np.testing.assert_array_equal(launch("product", 16, 256, np.zeros_like(a), a, b, 64)[0], a @ b)


@pytest.mark.parametrize("name", ["f16_k8", "f16_k16", "bf16_k8", "bf16_k16", "tf32_k8", "staged_k16"])
def test_tensor_cores(launch, name):
    kind, depth = name.split("_k")
    dtype = {"bf16": ml_dtypes.bfloat16, "tf32": np.float32}.get(kind, np.float16)
    a, b, c = small_integers(6, 16, int(depth)), small_integers(6, int(depth), 8), small_integers(6, 16, 8)
    # Each of these types lacks the bits that the factor sets.
    actual, _, _ = launch(name, 3, 64, c, (a * (1 + 2**-15)).astype(dtype), b.astype(dtype))
    np.testing.assert_array_equal(actual, c + a @ b)
