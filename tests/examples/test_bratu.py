"""Newton's method on Bratu's problem."""

import numpy as np

from examples import bratu


def test_it_converges_quadratically_to_the_known_temperature(capsys):
    u = bratu.main(31)
    assert len(capsys.readouterr().out.splitlines()) <= 6
    assert np.abs(np.asarray(bratu.residual(u, 6.0))).max() < 1e-10
    np.testing.assert_allclose(float(u.max()), 0.7971, 1e-3)
