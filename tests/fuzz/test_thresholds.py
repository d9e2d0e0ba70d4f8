"""The list of thresholds is complete, and shrinking them changes what the compiler does."""

import ast
import importlib
import pathlib

import numpy as np

import tracejit
from tests.fuzz.thresholds import FIXED, THRESHOLDS, shrunk
from tracejit.kernels.ir.steps import Matmul

ROOT = pathlib.Path(tracejit.__file__).parent
PASSES = ("primitives", "transforms", "kernels", "lower_mlir", "gpu_nvptx")


def integer_constants(path):
    """The names that a module sets to integers, but for those computed from others."""
    module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for statement in ast.parse(path.read_text()).body:
        if isinstance(statement, ast.Assign) and not any(
            isinstance(x, ast.Name) for x in ast.walk(statement.value)
        ):
            for name in (x.id for x in ast.walk(statement.targets[0]) if isinstance(x, ast.Name)):
                if name.isupper() and type(vars(importlib.import_module(f"tracejit.{module}"))[name]) is int:
                    yield module, name


def test_every_constant_of_the_compiler_is_listed():
    paths = [path for package in PASSES for path in (ROOT / package).rglob("*.py")]
    found = [
        x for path in paths if {"math", "simulator"}.isdisjoint(path.parts) for x in integer_constants(path)
    ]
    others = {name for module, name in found if name not in THRESHOLDS.get(module, ("", {}))[1]}
    assert others == set(" ".join(FIXED.values()).split())


def test_a_small_product_is_tiled_only_while_shrunk():
    def is_tiled():
        (kernel,) = tracejit.explain(lambda x: x @ x, np.ones((5, 5))).kernels
        return any(isinstance(x, Matmul) for x in kernel.nodes)

    assert not is_tiled()
    with shrunk():
        assert is_tiled()
    assert not is_tiled()
