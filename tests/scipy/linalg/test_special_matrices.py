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


def test_matrices_made_from_vectors():
    table = """
    sl.circulant(v); sl.companion(v); sl.fiedler(v); sl.hankel(v); sl.hankel(v, v[1:]); sl.leslie(v, v[1:])
    sl.fiedler_companion(v); sl.fiedler_companion(v[1:]); sl.fiedler_companion(v[:2])
    sl.convolution_matrix(v, 3); sl.convolution_matrix(v, 4, 'same'); sl.convolution_matrix(v, 9, 'valid')
    """
    check(table, operands(6), "eager", sl=scipy.linalg)


def test_matrices_made_from_a_size():
    table = """
    sl.hadamard(8); sl.dft(5, 'sqrtn', dtype='complex128') => sl.dft(5, 'sqrtn')
    sl.helmert(4) => np.float32(sl.helmert(4)); sl.hilbert(3) => np.float32(sl.hilbert(3))
    sl.invhilbert(6) => np.float32(sl.invhilbert(6)); sl.invhilbert(40) => np.float32(sl.invhilbert(40))
    sl.pascal(5) => np.float32(sl.pascal(5)); sl.pascal(3, 'upper') => np.float32(sl.pascal(3, 'upper'))
    sl.invpascal(5) => np.float32(sl.invpascal(5))
    """
    check(table, {}, "eager", sl=scipy.linalg)
