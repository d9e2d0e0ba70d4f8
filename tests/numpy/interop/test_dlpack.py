"""Sharing memory through DLPack."""

import gc
import weakref

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.gpu_nvptx.driver import stand_in
from tracejit import jit


class Foreign:
    """Shows only the protocol, as another library's array would."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


class Legacy(Foreign):
    """A producer from before version 1."""

    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = lambda stream=None: x.__dlpack__(), x.__dlpack_device__


def shared(a, b):
    return np.shares_memory(np.asarray(a), np.asarray(b))


@pytest.mark.parametrize("wrap", [Foreign, Legacy])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "bfloat16", "float64", "complex64"])
def test_a_round_trip_shares_memory(wrap, dtype):
    x = tnp.asarray(np.arange(6).reshape(2, 3).astype(dtype))
    y = tnp.from_dlpack(wrap(x))
    assert (y.dtype, y.tolist()) == (x.dtype, x.tolist()) and shared(x, y)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3)])
def test_scalars_and_empty_arrays(shape):
    np.testing.assert_array_equal(
        tnp.from_dlpack(Foreign(tnp.ones(shape))), np.ones(shape, "f4"), strict=True
    )


def test_numpy_gets_a_read_only_view_or_a_copy_of_its_own():
    x = jit(lambda x: x + 1)(np.arange(4.0))
    view, copy = np.from_dlpack(x), np.from_dlpack(x, copy=True)
    assert shared(view, x) and not view.flags.writeable and not shared(copy, x)
    assert view.tolist() == copy.tolist() == [1, 2, 3, 4]


def test_exports_are_contiguous():
    for x in (tnp.arange(4)[::-1], tnp.broadcast_to(tnp.arange(2), (3, 2))):
        view = np.from_dlpack(x)
        assert view.flags.c_contiguous and view.tolist() == x.tolist()


def test_from_dlpack_borrows_for_as_long_as_the_array_lives():
    source = np.arange(12.0)
    alive, x = weakref.ref(source), tnp.from_dlpack(source[::-2])
    assert np.shares_memory(x.to_numpy(), source) and shared(tnp.from_dlpack(source), source)
    assert not shared(tnp.from_dlpack(source, copy=True), source)
    del source
    assert alive() is not None and jit(tnp.negative)(x).tolist() == [-11, -9, -7, -5, -3, -1]
    del x
    gc.collect()
    assert alive() is None


def test_donation_never_overwrites_shared_memory():
    step, source = jit(lambda x: x + 1, donate_argnums=0), np.zeros(20_000)
    x = step(tnp.from_dlpack(source))
    view = np.from_dlpack(x)
    assert (step(x) == 2).all() and (view == 1).all() and (source == 0).all()


def test_the_simulator_is_reached_by_copying():
    x = tnp.from_dlpack(np.arange(3), device="gpu-sim")
    assert str(x.device) == str(tnp.from_dlpack(x, copy=True).device) == "gpu-sim"
    assert np.from_dlpack(x).tolist() == [0, 1, 2]
    with pytest.raises(BufferError, match="copy=False"):
        np.from_dlpack(x, copy=False)
    with pytest.raises(ValueError, match="copy=False"):
        tnp.from_dlpack(np.arange(3), device="gpu-sim", copy=False)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: tnp.from_dlpack([1.0]), TypeError, "Use asarray"),
        (lambda: tnp.ones(2).__dlpack__(dl_device=(2, 0)), BufferError, "or the CPU"),
        (lambda: tnp.ones(2).__dlpack__(stream=5), ValueError, "stream=None"),
        (lambda: tracejit.random.key(0).__dlpack__(), BufferError, "key_data"),
        (lambda: jit(np.from_dlpack)(np.ones(2)), tracejit.errors.ConcretizationTypeError, "__dlpack__"),
    ],
)
def test_errors(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_gpu_memory_is_shared_without_a_transfer():
    code = """
        import tracejit.numpy as tnp
        from tests.numpy.interop.test_dlpack import Foreign

        x = tracejit.device_put(np.zeros(20_000, np.float32), "gpu")
        assert x.__dlpack_device__() == (2, 0)
        before = len(gpu.calls)
        y = tnp.from_dlpack(Foreign(x))
        assert not [call for call in gpu.calls[before:] if "Memcpy" in call]
        assert y.device == x.device and y.residence.memory.address == x.residence.memory.address
        assert tnp.from_dlpack(Foreign(x), copy=True).residence.memory.address != x.residence.memory.address
        z = tracejit.jit(lambda y: y + 1, donate_argnums=0)(y)
        print(np.from_dlpack(x, device="cpu").sum(), np.asarray(z).sum())
    """
    assert stand_in.run(code).split() == ["0.0", "20000.0"]
