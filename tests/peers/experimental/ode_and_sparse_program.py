import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import sparse
from jax.experimental.ode import odeint
from reporting import report


def predators(y, t, rates):
    return {
        "hares": y["hares"] * (rates[0] - y["lynxes"]),
        "lynxes": y["lynxes"] * (y["hares"] - rates[1] * t),
    }


def misfit(y0, times, rates):
    # At so loose a tolerance, only the same steps give the same numbers.
    ys = odeint(predators, y0, times, rates, rtol=1e-3, atol=1e-3)
    return (ys["hares"] ** 2 + ys["lynxes"]).sum(), ys


with jax.enable_x64(True):
    arguments = {"hares": 2.0, "lynxes": 0.5}, np.array([0.0, 1.0, 4.0]), np.array([1.5, 0.7])
    report("odeint", jax.jit(jax.value_and_grad(misfit, (0, 1, 2), has_aux=True))(*arguments))


@jax.jit
def matrices(a, v):
    x = sparse.BCOO.fromdense(a, nse=4)
    return {
        "formats": [x, sparse.BCSR.fromdense(a, nse=4), sparse.COO.fromdense(a, nse=4), sparse.eye(2, 3, 1)],
        "gradient": sparse.grad(lambda x: ((x @ v) ** 2).sum())(x),
        "layouts": [sparse.BCOO.fromdense(a, nse=2, n_batch=1), x.T, x.sum(0), x.reshape(6), x * v],
        "product": (x @ x.T).todense(),
        "sparsify": sparse.sparsify(lambda x: jnp.sin(x).T @ a)(x),
    }


for name, value in matrices(np.array([[0, 1.0, 0], [2, 0, 3]]), np.arange(3.0)).items():
    report(name, value)
