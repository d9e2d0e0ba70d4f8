"""Devices as a user meets them."""

import concurrent.futures
import copy
import pickle

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.gpu_nvptx.driver import stand_in
from tracejit import device_get, device_put, grad, jit

X = np.arange(3000, dtype=np.float32).reshape(30, 100)
(CPU,) = tracejit.devices("cpu")


def same(got, expected):
    np.testing.assert_array_equal(np.asarray(got), expected, strict=True)


def test_the_default_device(gpu):
    assert gpu.device in tracejit.devices() == tracejit.devices("gpu")
    assert tracejit.default_backend() == gpu.device.platform == "gpu"
    x = tnp.arange(3.0) + 1
    assert x.device == gpu.device and x.devices() == {gpu.device}
    with tracejit.default_device(CPU):
        assert tracejit.devices() == [CPU] and (x + 1).device == jit(tnp.sin)(x).device == CPU
        assert x.device == gpu.device


def test_put_and_get_take_pytrees_and_copy(gpu):
    source = X.copy()
    tree = device_put({"x": source, "more": [2, np.zeros((0, 3)), None]}, gpu.device)
    source[:] = 0
    assert {x.device for x in tracejit.tree.leaves(tree)} == {gpu.device}
    back = device_get(tree)
    assert type(back["x"]) is np.ndarray and back["more"][0] == 2 and back["more"][1].shape == (0, 3)
    same(back["x"], X)


def test_results_follow_an_operand_that_was_put(gpu):
    double = jit(lambda x, y: x + y)
    with tracejit.default_device(CPU):
        assert double(X, X).device == CPU
        there = device_put(X, gpu.device)
        for result in (double(there, X), X + there, double(X, there + 0)):
            assert result.device == gpu.device
            same(result, 2 * X)
    gpu.calls.clear()
    here = device_put(there, CPU)
    assert double(here, X).device == (here * 2).device == CPU and gpu.calls["launch"] == 0


@pytest.mark.parametrize("function", [tnp.add, jit(tnp.add)], ids=["eager", "jit"])
def test_operands_on_two_devices_are_refused(gpu, function):
    with pytest.raises(ValueError, match=f"different devices, cpu and {gpu.device}.*device_put"):
        function(device_put(X, CPU), device_put(X, gpu.device))


@pytest.mark.parametrize("transform", [lambda f: f, jit], ids=["eager", "jit"])
def test_arrays_stay_on_the_device(gpu, transform):
    step = transform(lambda x: x - grad(lambda x: (x[:, ::-1].T.reshape(-1) ** 2).sum() / 4)(x))
    x = device_put(X)
    gpu.calls.clear()
    for _ in range(3):
        x = step(x)
    assert gpu.calls["download"] == 0 and gpu.calls["bytes uploaded"] < X.nbytes
    same(x, X / 8)
    assert gpu.calls["download"] == 1


def test_a_captured_array_is_uploaded_once(gpu):
    weights, x = tnp.asarray(X), device_put(X[0])
    function = jit(lambda x: x * weights)
    function(x)
    gpu.calls.clear()
    same(function(x), X[0] * X)
    assert gpu.calls["bytes uploaded"] < X.nbytes


def test_python_numbers_stay_weak(gpu):
    assert float(grad(lambda x: x * x)(0.1)) == 0.2
    assert (jit(lambda x: x + 1.5)(2.0) * tnp.ones(2, "float16")).dtype == np.float16
    assert bool(tnp.arange(5).sum() == 10) and repr(tnp.arange(2) + 1).startswith("Array([1, 2]")


def test_donation_reuses_memory_and_spares_other_arrays(gpu):
    update = jit(lambda x: x.at[0].set(-1), donate_argnums=0)
    expected, x = np.concatenate([-np.ones((1, 100), np.float32), X[1:]]), device_put(X)
    address = x.residence.memory.address
    y = update(x)
    assert x.is_deleted() and y.residence.memory.address == address
    with pytest.raises(RuntimeError, match="donated"):
        np.asarray(x)
    same(y, expected)
    x = device_put(X)
    flat = x.reshape(-1)
    same(update(x), expected)
    same(flat, X.ravel())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_outlive_their_original(gpu, duplicate):
    x = device_put(X) + 1
    y = duplicate(x)
    jit(lambda x: x * 0, donate_argnums=0)(x)
    same(y + 0, X + 1)
    assert y.device == gpu.device


def test_waiting(gpu):
    x = device_put(X) + 1
    gpu.calls.clear()
    assert x.block_until_ready() is x and tracejit.block_until_ready([x, x])[0] is x
    assert gpu.calls == {"synchronize": 2}


def test_threads_share_a_compiled_function(gpu):
    function, x = jit(lambda x, n: (x * n - x.min(0)).max(1)), device_put(X, gpu.device)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for n, result in enumerate(pool.map(lambda n: function(x, n), range(12))):
            same(result, (X * n - X.min(0)).max(1))


@pytest.mark.parametrize(
    ("attempt", "error", "message"),
    [
        (lambda: tracejit.devices("tpu"), ValueError, "backends are .* 'tpu'"),
        (lambda: device_put(X, "gpu0"), ValueError, "'gpu:N'.*'gpu0'"),
        (lambda: device_put(X, 0), TypeError, "device_put: expected a Device"),
        (lambda: tracejit.explain(tnp.sin, X, target="sm_70"), ValueError, "sm_75"),
    ],
)
def test_bad_names(attempt, error, message):
    with pytest.raises(error, match=message):
        attempt()


def test_without_a_gpu_the_cpu_is_the_default_and_asking_says_why():
    code = """
        print(tracejit.devices(), tracejit.numpy.ones(2).device)
        for attempt in (
            lambda: tracejit.devices("gpu"),
            lambda: tracejit.device_put(1, "gpu"),
            lambda: tracejit.default_device("gpu:0"),
        ):
            try:
                attempt()
            except RuntimeError as error:
                print(error)
    """
    default, *errors = stand_in.run(code, capabilities=()).splitlines()
    assert default == "[Device('cpu')] cpu"
    assert len(errors) == 3 and all("finds no device" in error for error in errors)


def test_end_to_end_through_the_cuda_driver():
    code = """
        import pytest
        import tracejit.numpy as tnp
        from tracejit import device_put, grad, jit, lax

        first, second = tracejit.devices()
        assert (str(first), str(second)) == ("gpu:0", "gpu:1") and tnp.ones(2).device == first
        x = np.linspace(0, 1, 4096, dtype=np.float32).reshape(64, 64)
        step = jit(lambda w: w - 1e-3 * grad(lambda w: (tnp.tanh(x @ w) ** 2).sum())(w))

        def work(device):
            w = step(step(step(device_put(x / 64, device))))
            w = jit(lambda w: lax.while_loop(lambda w: abs(w).sum() < 500, lambda w: 2 * w.T, w))(w)
            assert w.device == device
            return np.asarray(w[np.arange(3)] + 1)

        with tracejit.default_device("cpu"):
            expected = work(tracejit.devices()[0])
        assert "cuLaunchKernel" not in gpu.calls
        for device in (first, second):
            np.testing.assert_allclose(work(device), expected, rtol=1e-5)
        assert "cuGraphLaunch" in gpu.calls

        assert (np.asarray(device_put(device_put(x, first) * 2, second) / 2) == x).all()
        with pytest.raises(IndexError, match="64"):
            jit(lambda x, i: x[i])(x, 64)
        with pytest.raises(MemoryError, match="Drop arrays"):
            jit(lambda x: x + tnp.arange(1 << 30))(1)
        with pytest.raises(RuntimeError, match="gpu:2"):
            tracejit.default_device("gpu:2")
        print(int(tnp.arange(5).sum()))
    """
    assert stand_in.run(code, capabilities=(90, 75)) == "10\n"
