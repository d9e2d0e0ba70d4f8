import numpy as np

from tests.numpy.linalg.matrices import cases, check, operands
from tests.numpy.tables import refuses


@cases(("eager", 3, "complex64", (2,)), ("jit", 3, "complex128", (2,)))
def test_values(way, n, dtype, stack):
    table = """
        la.norm(a); la.norm(tall, 2, (2, 0), True); la.norm(tall[0], -2); la.norm(v, 0); la.norm(v, 3)
        la.matrix_norm(wide, ord='nuc'); la.matrix_norm(wide, keepdims=True); la.matrix_norm(a, ord=-inf)
        la.vector_norm(a, ord=1); la.vector_norm(a, axis=(0, 2), ord=inf, keepdims=True); la.vector_norm(v[0])
        la.cond(tall); la.cond(a, -2); la.cond(a, 'fro'); la.cond(a, 1); la.cond(a * 0); la.cond(a * 0, inf)
    """
    check(table, operands(n, np.dtype(dtype), stack), way)


def test_errors():
    table = """
        np.linalg.vector_norm(a, ord='fro') => ValueError number
        np.linalg.matrix_norm(v) => ValueError 2 axes
        np.linalg.cond(tall, 1) => ValueError square; np.linalg.cond(a[:0]) => ValueError empty
    """
    refuses(table, operands(3))
