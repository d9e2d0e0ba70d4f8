"""Products and einsum against NumPy."""

import numpy as np
import pytest

import tracejit.numpy as tnp
from tests.numpy.tables import agree, every_way, normal, primitives, refuses

ARRAYS = {
    "v": normal(3),
    "a": normal(2, 3),
    "b": normal(3, 4),
    "s": normal(3, 3),
    "x": normal(5, 2, 3),
    "y": normal(5, 3, 4),
}


@every_way
def test_products(compiled):
    table = """
        a @ b; v @ v; v @ b; a @ v; x @ b; a @ y; x @ y; v @ y; x @ v; x[:, None] @ y; x[:1] @ y; x @ y[:1]
        x[None] @ y[:, None]; x[:1] @ y[:1]; x[:0] @ y[:1]; a[:, :0] @ b[:0]
        np.matmul(a, b, precision='highest') => a @ b; np.dot(x, y); np.dot(a, v); np.dot(2, a); a.dot(b)
        np.inner(x, a); np.inner(v, 2); np.vdot(a, a.T); np.outer(a, v); np.vecdot(x, v)
        np.vecdot(b, s[:, :1], axis=0); np.matvec(x, y[..., 0]); np.vecmat(v, y); np.tensordot(a, b, 1)
        np.tensordot(v, a, 0); np.tensordot(x, a); np.tensordot(x, y, ([2, 0], [1, 0]))
        np.tensordot(x, y, (0, 0)); np.kron(a, b); np.kron(v, x); np.cross(x, v)
        np.cross(s, b[:, :3], axis=0); np.cross(a[:, :2], v) => np.cross(a * [1, 1, 0], v)
        np.cross(v, a[:, :2]) => np.cross(v, a * [1, 1, 0]); np.cross(v[:2], a[:, :2]) => np.cross(v, a)[:, 2]
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_einsum(compiled):
    table = """
        np.einsum('ij,jk->ik', a, b); np.einsum('ij,jk', a, b); np.einsum('ji', a); np.einsum('ii', s)
        np.einsum('ii->i', s); np.einsum('ij->', a); np.einsum('bij, bjk -> kbi', x, y)
        np.einsum('...ij,...jk', x[:, None], y); np.einsum('i,j->ji', v, a[:, 0])
        np.einsum('i...,i...->...', x, y[:, 0, :3]); np.einsum('ij,ij->ij', a, a[:1])
        np.einsum('ij,kl->i', a, b); np.einsum(',i', 2.0, v); np.einsum('ij,jk,kl,l->i', a, s, b, b[0])
        np.einsum('i,i,i', v, v, v, optimize=False); np.einsum('iji,j', s[:, None] * a, a[:, 0])
        np.einsum(a, [0, 1], b, [1, 2], [2, 0]); np.einsum(x, [..., 0], v, [0]); np.einsum('bA,Ac', a, b)
        np.einsum('ij,j', a[:, :1], v)
        np.einsum('ij,jk,k', a, s, v, optimize=['einsum_path', (1, 2), (0, 1)])
        np.einsum('ij,jk', a[:, :0], b[:0])
    """
    agree(table, ARRAYS, compiled)


@every_way
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16"])
def test_dtypes(dtype, compiled):
    table = """
        a @ a.T; np.einsum('ij->i', a)
        np.dot(a, a.T, preferred_element_type='float32') => a.astype('float32') @ a.T.astype('float32')
    """
    agree(table, {"a": np.array([[100, 3], [0, 7]]).astype(dtype)}, compiled)


def test_nothing_is_broadcast():
    x, y, b = ARRAYS["x"], ARRAYS["y"], ARRAYS["b"]
    assert primitives(lambda x, b: x @ b, x, b) == primitives(lambda x, y: x @ y, x, y) == ["dot_general"]
    assert "broadcast" not in primitives(lambda x, y: x @ y, x[:, None], y)


def test_errors():
    table = """
        a @ a => TypeError transpose; a @ 2 => ValueError axis; x[:2] @ y => ValueError broadcast
        np.dot(v, a) => TypeError dot; np.dot(a, b, precision='low') => ValueError precision
        np.cross(b, b) => ValueError components; np.tensordot(a, b, -1) => ValueError
        np.einsum('ij,jk', a) => ValueError 2 operands; np.einsum('i', a) => ValueError subscripts
        np.einsum('ij,ij', a, b) => ValueError sizes; np.einsum('ij->k', a) => ValueError result
        np.einsum('i.j', a) => ValueError letters; np.einsum('ii', a) => ValueError sizes
        np.einsum('i,i,i', v, v, v, optimize='quick') => ValueError optimize
    """
    refuses(table, ARRAYS)


def test_einsum_path_finds_the_cheap_order_and_einsum_follows_it():
    a, b, c = normal(30, 2), normal(2, 30), normal(30, 2)
    path, report = tnp.einsum_path("ij,jk,kl", a, b, c)
    assert path == [(1, 2), (0, 1)]
    assert "ij,jk,kl->il" in str(report)
    np.testing.assert_allclose(tnp.einsum("ij,jk,kl", a, b, c, optimize=path), a @ b @ c)
    assert tnp.einsum_path(a, [..., 0], b, [0, 1])[0] == [(0, 1)]
