"""Whether rounding explains a difference, in programs that repeat a few values many times.

`unexplained` rounds each element at random, so the errors of n terms add up to about sqrt(n) of them. Equal
terms round alike, and theirs add up to n. So a second trial moves all of an operation's results one way.
"""

import types
from unittest import mock

import numpy as np

from tracejit.api.debugging import tape, tolerance
from tracejit.transforms.simplify import simplify


class _CoherentNoise(tolerance._Noise):
    def __init__(self):
        super().__init__()
        source = self.random
        self.random = types.SimpleNamespace(
            random=source.random, integers=lambda low, high, shape: np.full(shape, source.integers(low, high))
        )


def wrong_elements(got, expected, staged):
    """None, or a wrong result's number and mask. `staged()` gives the Program and its arguments."""
    with tape.recording():
        if tolerance.unexplained(got, expected, lambda: [staged()]) is None:
            return None
        program, args = staged()
        # A lowering has roundings of its own. Only its spread counts, never its values.
        cases = [(program, args), (simplify(program), args)]
        with mock.patch.object(tolerance, "_Noise", _CoherentNoise):
            return tolerance.unexplained(got, expected, lambda: cases)
