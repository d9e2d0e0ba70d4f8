"""The real driver class, through the real cuda-bindings, on a stand-in libcuda."""

import functools
import json

import pytest

from tests.gpu_nvptx.driver import call_checks, checks, library_checks, sharing_checks, stand_in

REPORT = """
import json, sys
from tracejit.gpu_nvptx.driver import cuda
try:
    cuda.CudaDriver(0)
except cuda.DeviceError as error:
    print(json.dumps([cuda.device_count(), cuda.missing(), str(error), "cuda.bindings" in sys.modules]))
"""


@pytest.fixture(scope="module")
def outcomes():
    code = """
        import json
        from tests.gpu_nvptx.driver.checks import run_all
        print(json.dumps(run_all(gpu)))
    """
    return json.loads(stand_in.run(code, **checks.DEVICES))


@pytest.mark.parametrize("name", checks.CHECKS)
def test_driver(outcomes, name):
    assert not outcomes[name], outcomes[name]


@functools.cache
def outcomes_of(module, run=stand_in.run):
    code = f"""
        import json
        from tests.gpu_nvptx.driver import checks, {module}
        print(json.dumps(checks.run_all(gpu, {module}.CHECKS)))
    """
    return json.loads(run(code, capabilities=(90, 90)))


@pytest.mark.parametrize("name", sharing_checks.CHECKS)
def test_sharing(name):
    assert not (failure := outcomes_of("sharing_checks")[name]), failure


@pytest.mark.parametrize("name", call_checks.CHECKS)
def test_calls(name):
    assert not (failure := outcomes_of("call_checks")[name]), failure


@pytest.mark.parametrize("name", library_checks.CHECKS)
def test_libraries(name):
    assert not (failure := outcomes_of("library_checks", stand_in.run_with_libraries)[name]), failure


def test_a_gpu_that_is_too_old_means_the_cpu_and_one_warning():
    code = """
        import pytest
        with pytest.warns(UserWarning, match="running on the CPU.*sm_70.*TRACEJIT_DEVICE=cpu") as caught:
            print(tracejit.numpy.ones(2).sum().device, tracejit.devices())
        assert len(caught) == 1
        with pytest.raises(RuntimeError, match="sm_70"):
            tracejit.default_device("gpu")
    """
    assert stand_in.run(code, capabilities=(70,)) == "cpu [Device('cpu')]\n"


def reason(output, imported):
    count, missing, error, bindings_imported = json.loads(output)
    assert (count, error, bindings_imported) == (0, f"cannot use gpu:0: {missing}", imported)
    return missing


def test_a_missing_extra_is_named_and_a_script_called_cuda_is_not_run(tmp_path):
    (tmp_path / "cuda.py").write_text("raise SystemExit('imported')")
    for hide in ("sys.modules['cuda'] = None", f"sys.path.insert(0, {str(tmp_path)!r})"):
        missing = reason(stand_in.run_python(hide + REPORT, tmp_path), imported=False)
        assert missing == "the `cuda` extra is not installed. In tracejit's clone, run: pip install '.[cuda]'"


def test_a_missing_driver_is_named_without_importing_the_bindings(tmp_path):
    stand_in.build()  # Skips where there are no bindings.
    (tmp_path / "libcuda.so.1").touch()  # Hides a real driver, if this machine has one.
    missing = reason(stand_in.run_python(REPORT, tmp_path), imported=False)
    assert missing.startswith("the NVIDIA driver is not installed")


@pytest.mark.parametrize(
    ("options", "before", "expected"),
    [
        ({"capabilities": ()}, "", "the NVIDIA driver finds no device"),
        ({"version": 11080}, "", "the NVIDIA driver is for CUDA 11.8"),
        ({}, "gpu.fail('cuInit', 803)", "cuInit failed with CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({}, "gpu.fail('cuDriverGetVersion')", "does not start (cuDriverGetVersion failed"),
        ({}, "gpu.fail('cuDeviceGetCount')", "does not start (cuDeviceGetCount failed"),
    ],
)
def test_a_driver_that_offers_no_device_is_explained(options, before, expected):
    assert expected in reason(stand_in.run(before + REPORT, **options), imported=True)


def test_exit_is_quiet_and_exit_handlers_can_still_use_the_gpu():
    code = """
        import atexit

        @atexit.register
        def last():
            driver.synchronize()
            driver.replay(graph)
            print(get(driver, memory.address)[1])
            driver.replay(graph)

        from tests.gpu_nvptx.driver.checks import *
        driver = CudaDriver(0)
        memory = Allocator(driver).take(START.nbytes)
        driver.upload(memory.address, START)
        graph = driver.record([Launch(affine(driver), 1, 64, (memory.address, 5, 2))])
    """
    assert stand_in.run(code) == "7\n"
