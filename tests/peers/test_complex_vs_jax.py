"""Complex random numbers and the convention for complex derivatives, against JAX."""

import jax
import numpy as np

import tracejit


def test_complex_normals():
    ours, theirs = (lib.random.normal(lib.random.key(3), (50,), np.complex64) for lib in (tracejit, jax))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_gradients_and_cotangents():
    z = np.array([0.3 + 0.4j, -1.2 + 0.1j], np.complex64)

    def derivatives(lib):
        xp = lib.numpy
        loss = lambda z: (abs(xp.exp(z) * xp.conj(z)) + xp.angle(z) + xp.imag(z**3)).sum()
        return lib.jit(lib.grad(loss))(z), lib.vjp(lambda x: xp.exp(1j * x), xp.asarray(z.real))[1](
            xp.asarray(z)
        )[0]

    for ours, theirs in zip(derivatives(tracejit), derivatives(jax)):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)
