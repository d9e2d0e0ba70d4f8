"""What a profile counts. Its times are only checked against each other."""

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import ShapeDtypeStruct, explain, jit, lax

X = np.ones((200, 200), np.float32)


def test_runs_flops_bytes_and_lines():
    def function(x):
        y = x @ x
        return lax.fori_loop(0, 7, lambda _, z: z * 0.5, y)

    profile = explain(function, X).profile(0.05)
    (product,) = (entry for entry in profile if "dot_general" in entry.name)
    assert (product.runs, product.flops) == (1, 2 * 200**3)
    assert [source.text for source in product.sources] == ["y = x @ x"]
    (halving,) = (entry for entry in profile if "mul" in entry.name)
    assert (halving.runs, halving.flops, halving.bytes) == (7, 7 * X.size, 14 * X.nbytes)
    assert sum(entry.seconds for entry in profile) <= profile.seconds * (1 + 1e-9)
    assert "GFLOP/s" in repr(profile) and "GB/s" in repr(profile)


def test_it_donates_nothing_and_sets_nothing():
    total, x = tracejit.shared(0.0), tnp.asarray(X)

    @jit(donate_argnums=0)
    def function(x):
        total.set_value(total.get_value() + 1)
        return x + 1

    explain(function, x).profile(0)
    assert total.get_value() == 0 and (x == 1).all()


def test_an_error_in_the_function_reaches_the_caller():
    with pytest.raises(IndexError):
        explain(lambda x, i: x[i], X, 200).profile(0)


def test_what_cannot_be_profiled():
    with raises(TypeError, "profile", "not ShapeDtypeStructs"):
        explain(tnp.exp, ShapeDtypeStruct((3,), np.float32)).profile()
    with raises(ValueError, "profile", "target='cpu'"):
        explain(tnp.exp, X, target="sm_90").profile()


def test_complex_arguments_and_a_fourier_transform():
    profile = explain(tnp.fft.fft2, X.astype(np.complex64)).profile(0)
    assert [entry.runs for entry in profile if "fourier_lines" in entry.name] == [1, 1]
