"""Linear algebra, solvers and images, where JAX's conventions are the only reference."""

import importlib
import inspect

import jax
import numpy as np
import pytest

import tracejit
from tests.numpy.linalg.matrices import assert_close, operands, random
from tests.numpy.tables import lines

MODULES = "image lax.linalg scipy.fft scipy.linalg scipy.optimize scipy.signal scipy.sparse.linalg"


def compare(table, arrays):
    def run(library):
        names = {"jax": library, "la": library.lax.linalg, "sparse": library.scipy.sparse.linalg}
        return library.jit(lambda arrays: [eval(row, names | arrays) for row in lines(table)])(arrays)

    with jax.enable_x64():
        for row, found, expected in zip(lines(table), run(tracejit), run(jax)):
            assert_close(found, expected, row)


@pytest.mark.parametrize("module", MODULES.split())
def test_functions_take_the_arguments_of_jax(module):
    ours, theirs = (importlib.import_module(f"{top}.{module}") for top in ("tracejit", "jax"))
    shared = [name for name in ours.__all__ if name != "spsolve"]  # JAX keeps another one elsewhere
    for name in [name for name in shared if inspect.isfunction(getattr(ours, name))]:
        found, expected = (inspect.signature(getattr(x, name)).parameters.values() for x in (ours, theirs))
        assert [(p.name, p.kind) for p in found] == [(p.name, p.kind) for p in expected], name


def test_factorizations():
    table = """
    la.hessenberg(a); la.tridiagonal(a, lower=False); la.eig(a, compute_right_eigenvectors=False); la.lu(tall)
    la.qr(wide, pivoting=True); la.eigh(a, lower=False, symmetrize_input=False)[1]; la.schur(a)
    la.triangular_solve(a, b[..., 0], lower=True, transpose_a=True); la.cholesky(p)
    """
    compare(table, operands(3, "complex128", (2,)))


def test_steps_of_the_iterative_solvers():
    arrays = operands(7, "complex128")
    arrays["a"] += 12 * np.eye(7)
    table = "sparse.gmres(a, v, restart=3, maxiter=2, M=p)[0]; sparse.bicgstab(a, v, v, maxiter=2, M=p)[0]"
    compare(table, arrays)


@pytest.mark.parametrize("method", ["linear", "cubic", "cubic-pytorch", "lanczos3", "lanczos5", "area"])
def test_filters(method):
    table = f"""
    jax.image.resize(x, (3, 11), '{method}'); jax.image.resize(x, (3, 11), '{method}', False)
    jax.image.scale_and_translate(x, (24, 4), (0, 1), scale, shift, '{method}', False)
    """
    compare(table, {"x": random(7, 5), "scale": np.array([1.3, 0.6]), "shift": np.array([6.4, -1.2])})


def test_nearest_breaks_ties_as_jax_does():
    compare("jax.image.resize(x, (25, 49, 7), 'nearest')", {"x": random(10, 14, 6)})
