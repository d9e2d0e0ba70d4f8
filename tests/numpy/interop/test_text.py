"""Arrays as text, and from text, raw files and iterators."""

import numpy as np

import tracejit.numpy as tnp
from tests.probes import raises
from tracejit import jit


def test_print_options_apply_to_one_call():
    x = tnp.array([1 / 3, 2])
    assert tnp.array_repr(x, precision=2) == "Array([0.33, 2.  ], dtype=float32)"
    assert tnp.array_str(x, precision=1) == "[0.3 2. ]"
    assert tnp.array_str(x) == str(x) == str(np.asarray(x))


def test_reading(tmp_path):
    np.array([0.1, 2]).tofile(tmp_path / "raw")
    assert tnp.fromfile(tmp_path / "raw").tolist() == [0.1, 2]
    assert tnp.fromstring("1, 2", int, sep=",").tolist() == [1, 2]
    assert tnp.fromiter(iter(range(9)), "int8", 2).tolist() == [0, 1]
    with raises(TypeError, "only once"):
        jit(lambda: tnp.fromfile(tmp_path / "raw"))()
