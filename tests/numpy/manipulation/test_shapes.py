"""Reshaping, joining, splitting and padding against NumPy."""

import numpy as np

from tests.numpy.tables import agree, every_way, normal, refuses

ARRAYS = {
    "x": normal(2, 3, 4),
    "m": normal(2, 3),
    "v": normal(5),
    "n": np.array([2, 0, 3]),
    "e": normal(0, 3),
}


@every_way
def test_rearranging(compiled):
    table = """
        x.reshape(4, -1); x.reshape((-1,)); np.reshape(x, (6, 4), 'F'); x.ravel('F'); x.flatten()
        e.reshape(-1, 3); x.T; x.mT; x.transpose(1, 0, 2); x.transpose((2, 0, -2))
        np.permute_dims(x, (1, 2, 0)); x.swapaxes(0, -1); np.moveaxis(x, 0, -1)
        np.moveaxis(x, (0, 1), (2, 0)); np.rollaxis(x, 2); np.rollaxis(x, 0, 3); np.rollaxis(x, 0, -1)
        np.expand_dims(m, (0, -1)); np.squeeze(x[:1, :, :1]); x[:1, :, :1].squeeze(-1); np.matrix_transpose(m)
        np.atleast_1d(v[0]); np.atleast_2d(v, m); np.atleast_3d(v[0], v, m); np.broadcast_to(n, (2, 3))
        np.broadcast_arrays(m, n); np.flip(x); np.flip(x, (2, 0)); np.fliplr(m); np.flipud(m); np.rot90(m)
        np.rot90(x, 2); np.rot90(x, -1, (2, 0)); np.rot90(m, 4); np.roll(v, 2); np.roll(x, -7)
        np.roll(x, (1, 2), (0, 2)); np.roll(x, 1, (1, 1)); np.roll(v, (1, 2), 0); np.roll(v, n[2])
        np.roll(x, -n[:2], (2, 1)); np.roll(e, 1, 0)
    """
    agree(table, ARRAYS, compiled, roundings=0)


@every_way
def test_joining_and_splitting(compiled):
    table = """
        np.concatenate([m, e, m]); np.concatenate([m, m], -1); np.concatenate([m, v], None); np.concatenate(x)
        np.concat([v, n]); np.concatenate([n, n], dtype='float32'); np.stack([m, m], -1)
        np.stack([v[0], 1.0]); np.stack([m]); np.vstack([m, n]); np.hstack([v, 1.0]); np.hstack([m, m])
        np.dstack([m, m]); np.column_stack([m.T, n]); np.append(m, v); np.append(m, m, 0)
        np.block([[m, m], [v, 1.0]]); np.block([v, 2.0]); np.unstack(x, axis=1); np.split(x, 2, -1)
        np.split(v, [1, -1, 9]); np.split(v, [3, 1]); np.array_split(v, 3); np.array_split(n, 5)
        np.hsplit(m, 3); np.hsplit(v, [2]); np.vsplit(m, 2); np.dsplit(x, 2); np.tile(m, 2)
        np.tile(v, (2, 1, 2)); np.tile(m, (0, 1)); np.tile(v[0], 3); np.tile(v, (1, 1)); np.repeat(m, 2)
        m.repeat(3, 0); np.repeat(m, [2, 0, 1], 1); np.repeat(v, 0); np.repeat(v[0], 2)
        np.repeat(m, n, 1, total_repeat_length=5) => np.repeat(m, n, 1); np.resize(v, (3, 4)); np.resize(e, 2)
        np.repeat(n, n, total_repeat_length=7) => np.array([2, 2, 3, 3, 3, 3, 3])
    """
    agree(table, ARRAYS, compiled, roundings=0)


@every_way
def test_padding(compiled):
    modes = ["constant", "edge", "reflect", "symmetric", "wrap", "maximum", "minimum", "mean", "linear_ramp"]
    rows = [
        f"np.pad({given}, {mode!r})"
        for mode in modes
        for given in ("m, ((1, 0), (2, 8))", "n, (9, 1)", "v[:1], 2")
    ]
    rows += [
        "np.pad(m, 1, constant_values=v[0])",
        "np.pad(m, ((1,), (2,)), constant_values=((1, 2), (3, 4)))",
        "np.pad(v, (11, 7), 'reflect', reflect_type='odd')",
        "np.pad(v, (11, 7), 'symmetric', reflect_type='odd')",
        "np.pad(m, 2, 'linear_ramp', end_values=(5, -4))",
        "np.pad(v, 2, 'mean', stat_length=(2, 3))",
        "np.pad(m, (1, 2), 'median', stat_length=2)",
        "np.pad(n, 1, 'median', stat_length=2)",
        "np.pad(m, 1, lambda v, w, axis, o: v.at[: w[0]].set(o['k'] + axis), k=7) => "
        "np.pad(m, 1, constant_values=((7, 0), (8, 0))) + np.eye(4, 1) * [0, 0, 0, 0, 7]",
        "np.pad(e, 1)",
        "np.pad(v[0], 1)",
    ]
    agree(rows, ARRAYS, compiled)


def test_errors():
    table = """
        x.reshape(5, -1) => TypeError 24 elements; x.reshape(-1, -1) => TypeError
        x.transpose(0, 1) => ValueError permutation; x.swapaxes(0, 3) => ValueError from -3 to 2
        np.flip(x, (0, -3)) => ValueError distinct; x.squeeze(0) => ValueError size 1
        np.broadcast_to(m, (3,)) => ValueError; np.concatenate([]) => ValueError at least one
        np.stack([m, v]) => ValueError one shape; np.concatenate([m, e.T]) => TypeError
        np.concatenate(y for y in x) => TypeError generator; v.mT => ValueError
        np.split(v, 2) => ValueError array_split; np.repeat(v, n) => ValueError counts
        np.roll(v, 1.5) => TypeError; np.pad(v, -1) => ValueError
        np.pad(v, 1, 'mirror') => ValueError reflect; np.pad(e, 1, 'edge') => ValueError empty
        np.pad(v, 1, 'edge', constant_values=1) => ValueError keyword
        np.pad(m, (1, 2, 3)) => ValueError pad_width; np.pad(v, 1, lambda *args: None) => ValueError return
    """
    refuses(table, ARRAYS)
