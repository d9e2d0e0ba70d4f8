"""Initializers have the moments that they promise. tests/peers compares their numbers with JAX's."""

import numpy as np
import pytest

from tests.compat.commands import python
from tests.probes import assert_close, kind_of, raises
from tracejit import default_device, jit, random, vmap
from tracejit.nn import initializers

KEY = random.key(0)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("distribution", ["normal", "truncated_normal", "uniform"])
def test_the_variance_is_the_scale_over_the_fan(distribution, dtype):
    for mode, fan in {"fan_in": 180, "fan_out": 720, "fan_avg": 450, "fan_geo_avg": 360}.items():
        init = initializers.variance_scaling(2.0, mode, distribution, 2, 1, 0, dtype)
        assert np.var(np.asarray(init(KEY, (4, 80, 20, 3, 3)))) == pytest.approx(2 / fan, rel=0.015)


def test_orthogonal_gives_orthogonal_columns():
    matrix = np.asarray(initializers.orthogonal(2.0, 0)(KEY, (3, 2, 4))).reshape(3, 8)
    assert_close(matrix @ matrix.T, 4 * np.eye(3), 1e-5)


def test_they_work_under_transforms():
    init, keys = lambda key: initializers.he_normal()(key, (3, 4)), random.split(KEY, 2)
    for device in ("cpu", "gpu-sim"):
        expected = np.stack([np.asarray(init(key)) for key in keys])
        with default_device(device):
            assert_close(jit(vmap(init))(keys), expected, 1e-5)


def test_the_call_chooses_the_dtype_last():
    init = initializers.glorot_uniform(dtype="bfloat16")
    made = init(KEY, (2, 2)), init(KEY, (0, 2), np.float64), initializers.ones(None, (2,))
    assert list(map(kind_of, made)) == ["bfloat16", "float64", "float32"]


def test_bad_input_is_named():
    with raises(ValueError, "he_normal: in_axis=-2 is out of range for the shape (3,)", "bias"):
        initializers.he_normal()(KEY, (3,))
    with raises(ValueError, "mode must be one of"):
        initializers.variance_scaling(1, "in", "normal")
    with raises(ValueError, "normal: expected a float dtype"):
        initializers.normal()(KEY, (3,), np.int32)
    with raises(ValueError, "orthogonal: expected at least two axes"):
        initializers.orthogonal()(KEY, (3,))


def test_they_are_there_under_jaxs_name(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import jax\nfrom jax.nn.initializers import he_normal\n"
        "print(he_normal()(jax.random.key(0), (2, 3)).dtype,"
        "jax.nn.initializers.zeros(None, (2,), int).dtype)"
    )
    done = python("-m", "tracejit", program)
    assert done.stdout == "float32 int32\n", done.stderr


def test_delta_orthogonal_is_orthogonal_at_the_centre_and_zero_elsewhere():
    init = initializers.delta_orthogonal(2.0)
    weights = np.asarray(init(random.key(0), (3, 4, 2, 5)))
    np.testing.assert_allclose(weights[1, 1] @ weights[1, 1].T, 4 * np.eye(2), atol=1e-5)
    assert np.count_nonzero(weights) == 10 and isinstance(init, initializers.Initializer)
    with pytest.raises(ValueError, match="at least as many outputs"):
        init(random.key(0), (3, 5, 2))
