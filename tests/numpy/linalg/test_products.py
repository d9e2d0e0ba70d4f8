import tracejit
from tests.numpy.linalg.matrices import cases, check, operands, random
from tests.numpy.tables import refuses


@cases(("eager", 3, "complex64", (2,)), ("jit", 3, "float64", (2,)))
def test_values(way, n, dtype, stack):
    table = """
        la.matmul(a, b); la.tensordot(a[0], p[0], axes=1); la.outer(v, v); la.cross(a, v); la.vecdot(a, v)
        la.diagonal(wide, offset=1); la.trace(tall, offset=-1); la.matrix_transpose(b)
        la.multi_dot([v, wide[0], tall[0], b[0]]); la.multi_dot([v, a[0], v]); la.multi_dot([tall[0], v])
    """
    check(table, operands(n, dtype, stack), way)


def test_a_chain_takes_the_cheapest_order():
    a, b = random(7, 2), random(2, 7)
    assert "[7,7]" not in str(tracejit.make_ir(tracejit.numpy.linalg.multi_dot)([a, b, a, b, a]))


def test_errors():
    table = """
        np.linalg.outer(a, v) => ValueError vectors; np.linalg.cross(b, b) => ValueError 3 elements
        np.linalg.multi_dot([a, v, a]) => ValueError matrices; np.linalg.trace(v) => ValueError 2 axes
    """
    refuses(table, operands(3))
