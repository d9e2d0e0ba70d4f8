import numpy as np
import pytest
import scipy.cluster.vq

from tests.numpy.tables import assert_same, normal
from tracejit.scipy.cluster.vq import vq


def test_vq():
    points, codes = normal(9, 2), normal(3, 2)
    assert_same(vq(points, codes), scipy.cluster.vq.vq(points, codes), dtype=False)
    assert_same(vq(np.array([1e200]), np.array([-3e200, 2e200])), (np.array([1]), np.array([1e200])))
    with pytest.raises(ValueError, match="shapes"):
        vq(points, codes.T)
