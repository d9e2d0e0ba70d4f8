"""packbits and unpackbits."""

import numpy as np

from tests.numpy.tables import agree, every_way, normal, refuses

ARRAYS = {"b": normal(3, 11) > 0, "u": np.array([[1, 130, 255], [0, 77, 16]], np.uint8)}


@every_way
def test_values(compiled):
    table = """
    np.packbits(b); np.packbits(b, 0); np.packbits(b, -1, 'little') => np.packbits(b, -1, bitorder='little')
    np.packbits(b * -256); np.packbits(b[:0]); np.unpackbits(u); np.unpackbits(u, 0)
    np.unpackbits(u, count=0)
    np.unpackbits(u, 1, count=-3, bitorder='little'); np.unpackbits(u, 1, count=5)
    np.unpackbits(u, 0, count=20)
    """
    agree(table, ARRAYS, compiled)


def test_errors():
    table = """
    np.packbits(b * 1.0) => TypeError integers or bools; np.unpackbits(b) => TypeError uint8
    np.packbits(b, bitorder='middle') => ValueError bitorder
    np.unpackbits(u, count=-49) => ValueError drop 49
    """
    refuses(table, ARRAYS)
