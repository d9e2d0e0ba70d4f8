import scipy.linalg

from tests.numpy.linalg.matrices import cases, check, operands


@cases(("eager", 3, "complex64", (2,)), ("jit", 3, "float64", (2,)))
def test_values(way, n, dtype, stack):
    table = """
        sl.block_diag(b[0], v, a[0, :0], v[0]); sl.block_diag(a, b[0]); sl.toeplitz(v)
        sl.toeplitz(v, wide[0, 0])
        sl.toeplitz(a[0], b[0, 0]); sl.toeplitz(v[:0], v); sl.toeplitz(v, v[:1])
    """
    check(table, operands(n, dtype, stack), way, sl=scipy.linalg)
