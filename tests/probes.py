"""What the front end's tests observe: values, compilations, source lines and effects."""

import contextlib
import re
from unittest import mock

import numpy as np
import pytest

from tracejit import tree
from tracejit.execution.backends import compilation


def assert_close(got, expected, tolerance=1e-12):
    """Two pytrees of arrays agree. A list of numbers in `expected` stands for an array."""
    if isinstance(got, tuple | list | dict):
        assert len(got) == len(expected)
        for key in got if isinstance(got, dict) else range(len(got)):
            assert_close(got[key], expected[key], tolerance)
    else:
        assert tree.structure(got).is_leaf()
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=tolerance, atol=tolerance)


def kind_of(x):
    """The dtype's name, after "weak " if the value is."""
    return f"{'weak ' * x.weak_type}{x.dtype.name}"


@contextlib.contextmanager
def compiling(times):
    """The block compiles exactly this many Programs."""
    with mock.patch.object(compilation, "code_for", wraps=compilation.code_for) as spy:
        yield
    assert spy.call_count == times


@contextlib.contextmanager
def raises(kind, *phrases):
    """The block raises `kind` with each phrase. A message quotes its line, so a comment can be a phrase."""
    with pytest.raises(kind) as caught:
        yield
    for phrase in phrases:
        caught.match(re.escape(phrase))


def eager(function):
    """The counterpart of `jit`, for tests that run both ways."""
    return function
