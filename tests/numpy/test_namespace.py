"""The array API standard's description of the library, and the `device=` argument."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp

X = np.arange(3.0)
CONSTRUCTORS = {
    "arange": (3,),
    "array": ([1, 2],),
    "asarray": (X,),
    "astype": (X, np.int8),
    "empty": (2,),
    "empty_like": (X,),
    "eye": (2,),
    "full": (2, 7.0),
    "full_like": (X, 7),
    "linspace": (0, 1, 3),
    "ones": (2,),
    "ones_like": (X,),
    "zeros": (2,),
    "zeros_like": (X,),
}


@pytest.mark.parametrize("name", CONSTRUCTORS)
def test_a_constructor_puts_its_result_on_the_device(name):
    make, args = getattr(tnp, name), CONSTRUCTORS[name]
    result = make(*args, device=tracejit.devices("gpu-sim")[0])
    assert str(result.device) == "gpu-sim"
    np.testing.assert_array_equal(result, make(*args), strict=True)
    with pytest.raises(TypeError, match="expected a Device"):
        make(*args, device=0)


def test_to_device():
    x = tnp.asarray(X).to_device("gpu-sim")
    back = x.to_device(tracejit.devices("cpu")[0])
    assert (str(x.device), str(back.device), back.tolist()) == ("gpu-sim", "cpu", [0, 1, 2])
    assert str(x.astype(int, device="cpu").device) == "cpu"
    with pytest.raises(ValueError, match="stream=None"):
        x.to_device("cpu", stream=1)


def test_code_written_for_the_standard_traces():
    def centred(x):
        xp = x.__array_namespace__(api_version="2024.12")
        return x - xp.mean(x) + xp.ones(x.shape, dtype=x.dtype, device=x.device)

    assert tracejit.jit(centred)(X).tolist() == centred(tnp.asarray(X)).tolist() == [0, 1, 2]
    assert tnp.ones(1).__array_namespace__() is tnp and tnp.__array_api_version__ == "2024.12"
    with pytest.raises(ValueError, match=r"2024\.12"):
        tnp.ones(1).__array_namespace__(api_version="2019.01")


def test_namespace_info():
    info = tnp.__array_namespace_info__()
    assert info.default_device() == tnp.ones(1).device and info.default_device() in info.devices()
    assert info.dtypes() == np.__array_namespace_info__().dtypes()
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert tnp.ones((1,) * info.capabilities()["max dimensions"]).size == 1
    with pytest.raises(ValueError, match="real floating"):
        info.dtypes(kind="float")


@pytest.mark.parametrize("setting", ["float32", "float64"])
def test_default_dtypes_are_those_of_the_constructors(setting):
    with tracejit.config.override(default_float=setting):
        made = [tnp.zeros(1), tnp.zeros(1, complex), tnp.arange(1), tnp.argmax(X)]
        assert list(tnp.__array_namespace_info__().default_dtypes().values()) == [x.dtype for x in made]
