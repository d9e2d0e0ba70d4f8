"""Half precision is converted by the hardware's instructions, with NumPy's results."""

import ml_dtypes
import numpy as np
import pytest

from tests.gpu_nvptx.codegen.test_schedules import card  # noqa: F401
from tracejit import jit


@pytest.mark.parametrize(("dtype", "name"), [(np.float16, "f16"), (ml_dtypes.bfloat16, "bf16")])
def test_every_value_and_every_tie(card, dtype, name):  # noqa: F811
    halves = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        ties = (wide.astype(float) / 2 + np.roll(wide, 1).astype(float) / 2).astype(np.float32)
        near = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        expected = wide, near.astype(dtype), (wide * wide[::-1]).astype(dtype), wide < wide[::-1]
        run = jit(lambda x, y, z: (x.astype(np.float32), y.astype(dtype), x * z, x < z))
        for got, wanted in zip(run(halves, near, halves[::-1]), expected, strict=True):
            np.testing.assert_array_equal(np.asarray(got).astype(float), wanted.astype(float))
    assert (f"cvt.rn.{name}" in card.ptx) == (name == "f16" or card.capability >= 80)
