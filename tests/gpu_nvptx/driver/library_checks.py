"""cuBLAS, cuSOLVER and cuFFT beside the CPU. These run inside a stand-in process, from `test_cuda.py`."""

import contextlib
import io
import re
import tempfile
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, explain, export, jit, lax, self_test
from tracejit.gpu_nvptx.libraries import cufft, products
from tracejit.numpy.fft import nvidia
from tracejit.scipy import linalg

CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def samples(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).uniform(-1, 1, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def beside_cpu(gpu, routines, function, *operands, tolerance=1e-4):
    """The results are the CPU's, come from these routines, and need no wait or download on the way."""
    before = len(gpu.calls)
    results = tracejit.tree.leaves(jit(function)(*operands))
    calls = set(gpu.calls[before:])
    assert calls >= set(routines.split()) and "cuMemcpyDtoHAsync" not in calls, calls
    with tracejit.default_device("cpu"):
        expected = tracejit.tree.leaves(function(*map(tnp.asarray, operands)))
    for got, wanted in zip(results, expected, strict=True):
        assert got.dtype == wanted.dtype
        got, wanted = (np.asarray(x).astype(complex) for x in (got, wanted))
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@check
def only_large_products_with_little_to_fuse_go_to_cublas(gpu, _):
    def routines(function, m, k, n, **options):
        operands = (ShapeDtypeStruct(shape, ml_dtypes.bfloat16) for shape in ((m, k), (k, n)))
        explanation = explain(function, *operands, **options)
        assert all(name in repr(explanation) for name in explanation.routines)
        return explanation.routines

    fused = lambda a, b: tnp.tanh(a @ b)
    assert routines(tnp.matmul, 2048, 2048, 2048) == routines(fused, 2048, 4096, 1024)
    assert routines(tnp.matmul, 2048, 2048, 2048) == ["cublasGemmStridedBatchedEx"]
    assert routines(tnp.matmul, 512, 512, 512) == routines(fused, 4096, 512, 4096) == []
    assert routines(tnp.matmul, 2048, 2048, 2048, target="sm_90") == []


@check
def products_in_every_layout_and_dtype(gpu, _):
    def layouts(a, b, at, bt):
        forms = [("mk", a), ("km", at)], [("kn", b), ("nk", bt)]
        return [tnp.einsum(f"s{i},s{j}->smn", x, y) for i, x in forms[0] for j, y in forms[1]]

    with mock.patch.multiple(products, _LEAST_WORK=1, _LEAST_SIDE=2):
        for dtype, tolerance in (("f2", 1e-2), (ml_dtypes.bfloat16, 2e-2), ("f4", 1e-5), ("f8", 1e-13)):
            a, b, before = samples(dtype, 2, 5, 7), samples(dtype, 2, 7, 3), len(gpu.calls)
            beside_cpu(gpu, "", layouts, a, b, a.mT.copy(), b.mT.copy(), tolerance=tolerance)
            assert {x[:3] for x in gpu.products[-4:]} == {(i, j, 2) for i in (0, 1) for j in (0, 1)}
            assert "cuLaunchKernel" not in gpu.calls[before:]
        a, b = samples("f2", 5, 7), samples("f2", 7, 3)
        beside_cpu(gpu, "", lambda a, b: tnp.matmul(a, b, preferred_element_type="float32"), a, b)
        beside_cpu(gpu, "", lambda a, b: tnp.matmul(a, b, precision="high"), a.astype("f4"), b.astype("f4"))
        assert [x[3:] for x in gpu.products[-2:]] == [(2, 0, 68), (0, 0, 77)]
        widened = lambda a, b: tnp.matmul(b.T, a.T, preferred_element_type="float32")
        beside_cpu(gpu, "", widened, a, b)
        assert gpu.products[-1] == (1, 1, 1, 2, 0, 68) and not explain(widened, a, b).kernels
        moved = lambda a, b: [tnp.tensordot(a.transpose(order), b, 1) for order in ((1, 2, 0), (2, 1, 0))]
        beside_cpu(gpu, "", moved, samples("f4", 7, 4, 5), samples("f4", 7, 3))
        layers = lambda x, weights: lax.scan(lambda x, w: (x @ w, None), x, weights)[0]
        beside_cpu(gpu, "cublasGemmStridedBatchedEx", layers, samples("f4", 40, 9), samples("f4", 3, 9, 9))


@check
def factorizations(gpu, _):
    def everything(a, tall):
        values, vectors = tnp.linalg.eigh(a, symmetrize_input=False)
        u, singular, vh = tnp.linalg.svd(tall.mT, full_matrices=False)
        solution = linalg.solve_triangular(a, tall, lower=True, trans=1)
        factors = tnp.linalg.cholesky(a, symmetrize_input=False), linalg.lu_factor(tall), tnp.linalg.qr(tall)
        return factors, solution, values, abs(vectors), abs(u), singular, abs(vh)

    for dtype, letter, stack in (("f4", "S", (2,)), ("c16", "Z", ())):
        x = samples(dtype, *stack, 12, 12)
        a = x @ x.conj().mT + np.diag(np.arange(1, 13)).astype(dtype) + np.triu(x, 1)
        names = " ".join(f"cusolverDnX{name}" for name in ("potrf", "getrf", "geqrf", "syevd", "gesvd"))
        beside_cpu(gpu, f"{names} cublas{letter}trsm_v2", everything, a, samples(dtype, *stack, 12, 10))


@check
def complete_bases_values_alone_and_failures(gpu, _):
    def function(a, tall):
        u, q = tnp.linalg.svd(tall)[0], tnp.linalg.qr(tall, mode="complete")[0]
        return tnp.linalg.cholesky(a), tnp.linalg.eigvalsh(a), tnp.linalg.svdvals(a), u @ u.T, q

    a = np.stack([np.eye(10), -np.eye(10), np.full((10, 10), np.nan)])
    beside_cpu(gpu, "cusolverDnXpotrf cusolverDnDorgqr", function, a, samples("f8", 12, 9))
    assert explain(tnp.linalg.cholesky, np.ones((100, 10, 10))).routines == []


@check
def fourier_transforms(gpu, _):
    def transforms(x, z):
        rows = lax.scan(
            lambda carry, row: (carry + 1, tnp.fft.irfft(tnp.fft.rfft(row), 45)), 0, x.reshape(2, 45)
        )
        real = tnp.fft.rfftn(x), tnp.fft.irfft2(z, axes=(3, 0)), tnp.fft.irfft(z, 7), rows[1]
        return real, tnp.fft.fftn(z), tnp.fft.ifft(z, axis=1)

    assert explain(tnp.fft.fft, np.ones(64)).routines == []
    with (
        mock.patch.multiple(nvidia, _LEAST_POINTS=2, _LEAST_SIZE=2),
        mock.patch.object(cufft, "_KEPT_PLANS", 4),
    ):
        jitted = samples("f4", 3, 2, 3, 5), samples("c16", 3, 4, 2, 4)
        assert set(explain(transforms, *jitted).routines) == {"cufftXtExec"}
        beside_cpu(gpu, "cufftXtExec cufftDestroy", transforms, *jitted)
    assert gpu.alive("plan") <= 4


@check
def the_self_test_reaches_each_library(gpu, _):
    checks, device = self_test._library_checks(), tracejit.devices()[0]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert self_test._passes(device, checks), printed.getvalue()
        gpu.fail("cufftXtExec", 6)
        assert not self_test._passes(device, {"cuFFT": checks["cuFFT"]})
    assert re.search("cufftXtExec failed with .*EXEC_FAILED", printed.getvalue()), printed.getvalue()


@check
def exported_code_calls_no_library(gpu, _):
    a = 4 * np.eye(10, dtype=np.float32)
    with tempfile.TemporaryDirectory() as folder:
        export.save(f"{folder}/f.tj", tnp.linalg.cholesky, a, targets=["sm_90"])
        before = len(gpu.calls)
        assert np.array_equal(export.load(f"{folder}/f.tj")(a), a / 2)
    assert not [name for name in gpu.calls[before:] if name.startswith("cusolver")]


@check
def the_interpreter_can_run_a_routine(gpu, _):
    with tracejit.config.override(debug_mode=True):
        assert np.array_equal(jit(tnp.linalg.cholesky)(4 * np.eye(9)), 2 * np.eye(9))
    gpu.fail("cusolverDnXsyevd", 7)
    with pytest.raises(RuntimeError, match="cusolverDnXsyevd failed with INTERNAL_ERROR"):
        tnp.linalg.eigvalsh(np.eye(3))
