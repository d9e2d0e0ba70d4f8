"""Whether rounding explains a difference between a compiled program and the interpreter."""

from tracejit.execution.debugging import tape, tolerance
from tracejit.transforms.optimize.simplify import simplify


def wrong_elements(got, expected, staged):
    """None, or a wrong result's number and mask. `staged()` gives the Program and its arguments."""

    def cases():
        # A lowering has roundings of its own. Only its spread counts, never its values.
        program, args = staged()
        return [(program, args), (simplify(program), args)]

    with tape.recording():
        return tolerance.unexplained(got, expected, cases)
