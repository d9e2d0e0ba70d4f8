"""Rotations against SciPy's."""

import itertools

import numpy as np
import pytest
from scipy.spatial import transform as reference

from tracejit import jacrev, jit, random, vmap
from tracejit.scipy.spatial.transform import Rotation, Slerp

RANDOM = np.random.default_rng(0)
VECTORS = np.concatenate(
    [2 * RANDOM.normal(size=(12, 3)), [[0, 0, 0], [1e-9, 0, 0], [0, 0.03, 0], [0, 0, 3.14]]]
)
OURS, THEIRS = Rotation.from_rotvec(VECTORS), reference.Rotation.from_rotvec(VECTORS)
SEQUENCES = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize("form", ["quat", "matrix", "rotvec", "mrp"])
def test_conversions(form):
    expected = getattr(THEIRS, f"as_{form}")()
    close(getattr(OURS, f"as_{form}")(), expected)
    close(
        getattr(Rotation, f"from_{form}")(expected).as_quat(True, True),
        THEIRS.as_quat(True, scalar_first=True),
    )


@pytest.mark.parametrize("seq", [*SEQUENCES, *map(str.upper, SEQUENCES)])
def test_euler_angles(seq):
    close(OURS[:12].as_euler(seq, True), THEIRS[:12].as_euler(seq, True))
    close(Rotation.from_euler(seq, VECTORS).quat, reference.Rotation.from_euler(seq, VECTORS).as_quat())
    middles = (0, 180) if seq[0] == seq[2] else (-90, 90)
    locked = Rotation.from_euler(seq, np.array([[20.0, middle, 50] for middle in middles]), degrees=True)
    assert not locked.as_euler(seq)[:, 2].any()
    close(Rotation.from_euler(seq, locked.as_euler(seq)).as_matrix(), locked.as_matrix())


def test_operations():
    def results(r):
        mean = r.mean(np.arange(16.0)).as_matrix()
        return (r * r[3].inv()).as_matrix(), r.apply(VECTORS[::-1].copy(), True), r.magnitude(), mean

    for found, expected in zip(results(OURS), results(THEIRS)):
        close(found, expected)
    assert len(list(Rotation.concatenate([OURS, Rotation.identity()]))) == 17


def test_interpolation_under_transforms():
    knots, times = np.arange(16.0) ** 2, np.array([0, 0.3, 4, 100.5, 225])
    found = jit(vmap(lambda slerp, t: slerp(t), (None, 0)))(Slerp.init(knots, OURS), times)
    close(found.as_matrix(), reference.Slerp(knots, THEIRS)(times).as_matrix())


def test_the_derivative_at_the_identity():
    close(jacrev(lambda v: Rotation.from_rotvec(v).as_rotvec())(np.zeros(3)), np.eye(3))


def test_random_rotations_have_no_preferred_direction():
    assert abs(Rotation.random(random.key(0), 10_000).as_matrix().mean(0)).max() < 0.03


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Rotation.from_quat(VECTORS), r"ends in \(4,\)"),
        (lambda: Rotation.from_euler("xY", VECTORS[:, :2]), "1 to 3 axes"),
        (lambda: OURS.as_euler("xxy"), "each unlike the last"),
        (lambda: OURS.mean(np.ones(3)), "16 weights"),
        (lambda: Slerp.init(np.arange(3), OURS), "each with a rotation"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
