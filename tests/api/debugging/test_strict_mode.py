import warnings

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import device_get, device_put, grad, jit, nn, strict_mode, vmap
from tracejit.errors import PerformanceWarning
from tracejit.nn import functional
from tracejit.scipy import stats

M, V = tnp.ones((3, 3)), tnp.ones(3)
NOISY = [
    (lambda: functional.mse_loss(M, M, reduce=False), DeprecationWarning, "reduction='none'"),
    (lambda: functional.mse_loss(V[:, None], V[None]), UserWarning, "give both the same shape"),
    (lambda: (V * 1j).astype("float32"), np.exceptions.ComplexWarning, r"\.real"),
    (lambda: M @ np.ones(3), PerformanceWarning, r"\.astype"),
]


@pytest.mark.parametrize(("call", "kind", "replacement"), NOISY)
def test_warnings_become_errors(call, kind, replacement):
    with pytest.warns(kind, match=replacement) as seen:
        call()
    assert seen[0].filename == __file__
    with warnings.catch_warnings(), strict_mode(), pytest.raises(kind, match=replacement):
        warnings.simplefilter("ignore")
        call()


@pytest.mark.parametrize(
    "f",
    [
        lambda m, v: m + v,
        lambda m, v: v < m,
        lambda m, v: np.ones(3, np.float32) * m,
        lambda m, v: tnp.where(v > 0, m, 0),
        lambda m, v: m.astype(int) - v,
        tnp.maximum,
        tnp.power,
        tnp.clip,
        stats.norm.logpdf,
    ],
)
@pytest.mark.parametrize("way", [lambda f: f, lambda f: jit(lambda m, v: f(m, v))])
def test_rank_promotion_is_refused(f, way):
    f = way(f)
    assert f(M, V).shape == f(M, V).shape == (3, 3)
    with strict_mode(), pytest.raises(ValueError, match=r"ranks differ.*x\[None, :\]"):
        f(M, V)


def test_scalars_and_library_functions_may_broadcast():
    def f(m, v):
        y = functional.layer_norm(functional.linear(m * 2 + v[None], m, v), (3,), v, v)
        return (nn.softmax(y @ m) * v.sum()).var() + vmap(lambda row: row + v)(m).sum() + m.at[:].add(v).sum()

    with strict_mode():
        got = jit(grad(f))(M, V), f(M, V)
    np.testing.assert_allclose(got[0], grad(f)(M, V), atol=1e-5)
    assert got[1] == f(M, V)


def test_implicit_transfers_are_refused():
    x, host, add = device_put(V, "gpu-sim"), np.ones(3, np.float32), jit(tnp.add)
    with tracejit.default_device("gpu-sim"):
        follower = tnp.ones(3) + 1
    assert [add(x, host).tolist() for _ in range(3)][-1] == [2, 2, 2]
    with strict_mode():
        for call in (lambda: add(x, host), lambda: add(x, V), lambda: x + host, lambda: tnp.dot(V, x)):
            with pytest.raises(RuntimeError, match=r"from the host to the GPU.*device_put"):
                call()
        for call in (lambda: np.asarray(x), lambda: float(x[0]), lambda: bool(x[0] > 0)):
            with pytest.raises(RuntimeError, match=r"from the GPU to the host.*device_get"):
                call()
        for call in (lambda: np.sin(x), lambda: np.sum(x), lambda: follower + 1, lambda: add(follower, 1)):
            with pytest.raises(RuntimeError, match="from the GPU to the host"):
                call()
        y = add(x * 2, device_put(host, "gpu-sim"))
        assert device_get(y).tolist() == y.tolist() == [3, 3, 3]
        assert y.sum().item() == 9
        with tracejit.default_device("gpu-sim"):
            assert add(tnp.asarray(host), tnp.arange(3.0)).tolist() == [1, 2, 3]
