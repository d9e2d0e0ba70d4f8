"""MLIR names the user's lines, and nothing that is made from it depends on them."""

import re

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import export, lax
from tracejit.lower_mlir.builder import Builder
from tracejit.lower_mlir.cpu import pipeline
from tracejit.runtime.native.target import current_target

X = np.ones((3, 50), np.float32)
on_both_targets = pytest.mark.parametrize("target", ["cpu", "sm_80"])

MODEL = """def f(x):
    y = tnp.sqrt(x)
    return y / 3
"""


def defined(text, file="/home/author/model.py"):
    exec(compile(text, file, "exec"), scope := {"tnp": tnp, "lax": lax})
    return scope["f"]


def lines_of(operation, mlir):
    """For each operation whose text holds this, the lines of model.py in its location."""
    aliases = dict(re.findall(r"(?m)^(#\w+) = (.*)", mlir))
    found = [re.search(r"loc\((#\w+)\)$", row)[1] for row in mlir.splitlines() if operation in row]
    return [sorted(map(int, re.findall(r'"model.py":(\d+):0', aliases[alias]))) for alias in found]


@on_both_targets
def test_an_operation_names_the_lines_of_its_kernel_and_no_folder(target):
    mlir = tracejit.explain(defined(MODEL), X, target=target).mlir
    assert {tuple(lines) for lines in lines_of("arith.divf", mlir)} == {(2, 3)}
    assert "author" not in mlir


@on_both_targets
def test_kernels_inside_a_loop_keep_their_own_lines(target):
    text = """def f(x):
        def step(c):
            return c / 3
        return lax.while_loop(
            lambda c: c > 1, step, x)
    """
    mlir = tracejit.explain(defined(text), np.float32(9), target=target).mlir
    assert (lines_of("arith.divf", mlir), lines_of("arith.cmpf", mlir)) == ([[3]], [[5]])


@on_both_targets
def test_kernels_that_differ_only_in_their_lines_are_shared(target):
    text = "def f(x, y):\n    a = x / x[::-1]\n    b = (y / y[::-1]).reshape(1, -1)\n    return a, b"
    report = tracejit.explain(defined(text), X[0], X[0], target=target)
    assert len(report.kernels) == 2 and report.mlir.count(".func @kernel") == 1
    assert {tuple(lines) for lines in lines_of("arith.divf", report.mlir)} == {(2, 3)}


@on_both_targets
def test_moving_a_function_changes_its_locations_and_no_code(target):
    first, moved = (tracejit.explain(defined("\n" * n + MODEL), X, target=target) for n in (0, 100))
    assert lines_of("arith.divf", moved.mlir)[0] == [102, 103]
    assert moved.llvm == first.llvm and moved.assembly == first.assembly
    assert "!dbg" not in first.llvm and "model" not in first.llvm


def test_object_files_do_not_depend_on_locations():
    """The disk cache relies on it, since its keys hold none."""
    text = "def f(xs):\n" + "".join(f"    xs[{n}] = tnp.sin(xs[{n}])\n" for n in range(3)) + "    return xs"

    def objects(function):
        program = tracejit.explain(function, [np.ones(n, np.float32) for n in (50, 60, 70)]).ir
        with tracejit.config.override(num_threads=2):
            return pipeline.compile_program(program, current_target())[1]

    first = objects(defined(text))
    assert len(first) > 1 and objects(defined("\n" * 1000 + text, "long" * 50 + ".py")) == first


@pytest.mark.parametrize("file", ['a "b" \\.py', "@kernel7 loc(#0).py", "größe\n.py", "\udcff.py", "<stdin>"])
def test_any_file_name(file, tmp_path):
    function = defined(MODEL, file)
    for target in ("cpu", "sm_80"):
        assert tracejit.explain(function, X, target=target).llvm
    assert export.save_c(tmp_path, function, X).object.exists()


@on_both_targets
@pytest.mark.parametrize(
    "mistake",
    [
        pytest.param("arith.addf {x}, {x} : i1", id="parser"),
        pytest.param("arith.extf {x} : {type} to {type}", id="verifier"),
        pytest.param("builtin.unrealized_conversion_cast to {type}", id="translation"),
    ],
)
def test_invalid_code_is_reported_with_the_users_lines(target, mistake, monkeypatch):
    def apply(code, op, x, *others):
        if op.name == "div":
            x = code.define(mistake.format(x=x.name, type=x.type), x.dtype, x.width)
        return right(code, op, x, *others)

    right = Builder.apply
    monkeypatch.setattr(Builder, "apply", apply)
    with pytest.raises(RuntimeError, match=r"invalid code.*\n  at model.py:2\n  at model.py:3$"):
        assert tracejit.explain(defined(MODEL), X, target=target).llvm
