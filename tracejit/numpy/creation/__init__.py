"""Making arrays: filled ones, ranges, matrices and grids. `array` itself is in `numpy/conversion.py`."""
