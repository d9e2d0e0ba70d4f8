"""Running a JAX program on JAX or on tracejit, and comparing what it reports."""

import json
import pathlib

import numpy as np

from tests.compat.commands import python

JOBS = pathlib.Path(__file__).with_name("jobs")
COMMANDS = {"jaxlib": [], "tracejit": ["-m", "tracejit"]}
NOISE = 1e-6
"""An absolute difference that always passes: the rounding of a float32 result that should be zero."""


def run(engine, job, *arguments):
    done = python(*COMMANDS[engine], job, *arguments, JAX_PLATFORMS="cpu", KERAS_BACKEND="jax")
    assert done.returncode == 0, f"on {engine}:\n{done.stderr}"
    printed = json.loads(done.stdout.splitlines()[-1])
    assert printed["engines"] == [engine] and printed["results"]
    return printed["results"]


def _difference(ours, theirs):
    if (ours["dtype"], ours["shape"]) != (theirs["dtype"], theirs["shape"]):
        return f"is {ours['dtype']}{ours['shape']}, but on JAX {theirs['dtype']}{theirs['shape']}"
    got, expected = np.array(ours["values"]), np.array(theirs["values"])
    if expected.dtype.kind != "f":
        return None if np.array_equal(got, expected) else f"is {got}, but on JAX {expected}"
    if np.isnan(expected).any():
        return "is NaN on JAX, so it checks nothing"
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    is_close = np.isclose(got, expected, rtol=0, atol=theirs["tolerance"] * scale + NOISE)
    return None if is_close.all() else f"has {got[~is_close][:4]}, but on JAX {expected[~is_close][:4]}"


def assert_same(ours, theirs):
    assert list(ours) == list(theirs)
    differences = [f"{name} {text}" for name in ours if (text := _difference(ours[name], theirs[name]))]
    assert not differences, "\n".join(differences)
