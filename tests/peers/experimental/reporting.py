"""Collecting a program's results, for the file that its command line names."""

import atexit
import pathlib
import pickle
import sys

import jax
import numpy as np

_results = {}
atexit.register(lambda: pathlib.Path(sys.argv[1]).write_bytes(pickle.dumps(_results)))


def report(name, *values):
    assert name not in _results
    _results[name] = [np.asarray(x) for x in jax.tree.leaves(values)]
