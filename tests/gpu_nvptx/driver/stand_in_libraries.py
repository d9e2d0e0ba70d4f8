"""Stand-ins for cuBLAS, cuSOLVER and cuFFT, which the real nvmath-python bindings load and call.

They follow NVIDIA's documentation of each routine, compute with SciPy on column-major device memory when the
handle's stream gets that far, and refuse a bad leading dimension, workspace, alignment or stream. Where the
documentation lets a routine overwrite something, they do.
"""

import ctypes
import math
import pathlib
import types

import ml_dtypes
import numpy as np
import scipy.fft
import scipy.linalg

from tests.gpu_nvptx.driver.stand_in_device import StandIn, host_bytes, read, require, write

DTYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
DTYPES = {code: np.dtype(dtype) for code, dtype in DTYPES.items()}
LETTERS = {"S": 0, "D": 1, "C": 4, "Z": 5}
FILES = {"cublas": "libcublas.so.12", "cusolver": "libcusolver.so.11", "cufft": "libcufft.so.11"}
FILES |= {name: f"lib{name}.so.12" for name in ("cublasLt", "cusparse", "nvJitLink", "nvrtc")}
"""The last are empty. nvmath-python only needs them to load, as the real three depend on them."""
SIGNATURES = {}
"""For each entry point, a letter for each parameter: `w` has 64 bits, `i` 32, and `c` 8."""
HOST_BYTES = 48


def entry(signature, *names):
    def declare(function):
        for name in names or [function.__name__]:
            SIGNATURES[name] = signature, function
        return function

    return declare


def source(library):
    """C for one library. Every argument is an integer or a pointer, so each function forwards words."""
    lines = ["#include <stdint.h>", "int stand_in_forward(const char *, const uint64_t *, int);"]
    lines.append(f"int {library}GetProperty(int which, int *out) {{ *out = 12; return 0; }}")
    lines += [
        f'const char *{library}GetStatus{x}(int status) {{ return "refused"; }}' for x in ("Name", "String")
    ]
    for name, (signature, _) in SIGNATURES.items():
        if name.startswith(library):
            kinds = {"w": "uint64_t", "i": "int", "c": "signed char"}
            parameters = ", ".join(f"{kinds[kind]} a{n}" for n, kind in enumerate(signature))
            words = ", ".join(f"a{n}" for n in range(len(signature)))
            call = f'stand_in_forward("{name}", (uint64_t[]){{{words}}}, {len(signature)})'
            lines.append(f"int {name}({parameters}) {{ return {call}; }}")
    return "\n".join(lines)


def lapack(name, *arrays):
    return scipy.linalg.get_lapack_funcs(name, arrays)


class Matrix:
    """Column-major device memory."""

    def __init__(self, gpu, address, code, rows, columns=1, leading=None):
        self.simulator, self.address, self.dtype = gpu.context.simulator, address, DTYPES.get(code, code)
        self.rows, self.columns, self.leading = rows, columns, rows if leading is None else leading
        require(rows > 0 and columns > 0, "an empty matrix")
        require(self.leading >= rows, f"the leading dimension {leading} is below {rows}")
        require(address % self.dtype.itemsize == 0, "misaligned")
        gpu.check_range(address, (self.leading * (columns - 1) + rows) * self.dtype.itemsize)

    def parts(self, values):
        if self.leading == self.rows:
            return [(self.address, values.reshape(-1))]
        return [(self.address + n * self.leading * self.dtype.itemsize, x) for n, x in enumerate(values)]

    def get(self):
        values = np.empty((self.columns, self.rows), self.dtype)
        for address, part in self.parts(values):
            self.simulator.download(part, address)
        return values.T

    def set(self, values):
        values = (
            np.broadcast_to(values, (self.rows, self.columns)) if np.ndim(values) != 1 else values[:, None]
        )
        for address, part in self.parts(np.array(values.T, self.dtype, order="C")):
            self.simulator.upload(address, part)


class WithLibraries(StandIn):
    def __init__(self, directory, **options):
        super().__init__(**options)
        self.products = []
        self.files = [ctypes.CDLL(pathlib.Path(directory, x), ctypes.RTLD_GLOBAL) for x in FILES.values()]

    def entry_point(self, name):
        if name not in SIGNATURES:
            return super().entry_point(name)
        self.routine = name
        return lambda *words: SIGNATURES[name][1](self, *(ctypes.c_int64(x).value for x in words))

    def later(self, state, work):
        require(
            state.stream, "the handle is on the default stream, which is not ordered with a non-blocking one"
        )
        self.find("stream", state.stream).append(work)

    def scratch(self, address, nbytes):
        """Check a workspace, and give what spoils it."""
        require(address % 256 == 0, "the workspace is not aligned to 256 bytes")
        memory = Matrix(self, address, np.dtype("u1"), nbytes)
        return lambda: memory.set(0xFF)

    @entry("w", "cublasCreate_v2", "cusolverDnCreate", "cusolverDnCreateParams")
    def create_handle(self, out):
        self.create(self.routine, types.SimpleNamespace(stream=0, workspace=None, mode=0), out)

    @entry("ww")
    def cublasSetStream_v2(self, handle, stream):
        vars(self.find("cublasCreate_v2", handle)).update(stream=stream, workspace=None)

    @entry("www")
    def cublasSetWorkspace_v2(self, handle, address, nbytes):
        self.scratch(address, nbytes)
        self.find("cublasCreate_v2", handle).workspace = address, nbytes

    @entry("wi")
    def cublasSetMathMode(self, handle, mode):
        self.find("cublasCreate_v2", handle).mode = mode

    def blas(self, handle):
        state = self.find("cublasCreate_v2", handle)
        require(state.workspace, "there is no workspace, or setting the stream has reset it")
        self.check_range(*state.workspace)
        return state

    @entry("wiiiiiwwiiwwiiwwwiiwiii")
    def cublasGemmStridedBatchedEx(self, handle, turn_a, turn_b, m, n, k, alpha, *rest):
        state, (beta, *result), (count, compute, algorithm) = self.blas(handle), rest[8:13], rest[13:]
        given, made = rest[1], result[1]
        allowed = {68: [(2, 2), (14, 14), (2, 0), (14, 0), (0, 0)], 77: [(0, 0)], 70: [(1, 1)]}
        require(rest[5] == given and (given, made) in allowed[compute], "these types do not go together")
        require(algorithm == -1 and {turn_a, turn_b} <= {0, 1}, f"not modelled: {turn_a, turn_b, algorithm}")
        require(state.mode & 16 or made in (0, 1), "partial sums may be added in half precision")
        scalar = ctypes.c_double if compute == 70 else ctypes.c_float
        (scale,), (keep,) = read(alpha, 1, scalar), read(beta, 1, scalar)
        self.products.append((turn_a, turn_b, count, given, made, compute))

        def matrix(i, address, code, leading, stride, rows, columns, turned=0):
            shape = (columns, rows) if turned else (rows, columns)
            return Matrix(self, address + i * stride * DTYPES[code].itemsize, code, *shape, leading)

        def multiply(a, b, c):
            left, right = (x.get().astype(scalar) for x in (a, b))
            product = (left.T if turn_a else left) @ (right.T if turn_b else right)
            c.set(scale * product + (keep * c.get() if keep else 0))

        for i in range(count):
            three = (
                matrix(i, *rest[:4], m, k, turn_a),
                matrix(i, *rest[4:8], k, n, turn_b),
                matrix(i, *result, m, n),
            )
            self.later(state, lambda three=three: multiply(*three))

    @entry("wiiiiiiwwiwi", *(f"cublas{x}trsm_v2" for x in LETTERS))
    def trsm(self, handle, right, upper, turn, unit, m, n, alpha, a, lda, b, ldb):
        code, side = LETTERS[self.routine[6]], n if right else m
        a, b = Matrix(self, a, code, side, side, lda), Matrix(self, b, code, m, n, ldb)
        scale = host_bytes(alpha, a.dtype.itemsize).view(a.dtype)[0]
        solve = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype)
        options = {"side": right, "lower": not upper, "trans_a": turn, "diag": unit}
        self.later(self.blas(handle), lambda: b.set(solve(scale, a.get(), b.get(), **options)))

    @entry("ww")
    def cusolverDnSetStream(self, handle, stream):
        self.find("cusolverDnCreate", handle).stream = stream

    def needs(self, a):
        return 1000 + 3 * a.rows * a.columns * a.dtype.itemsize

    def solver(self, handle, params, a, compute, tail, work):
        """The end of every routine of the 64-bit API, and of its query for the sizes of the workspaces."""
        state = self.find("cusolverDnCreate", handle)
        self.find("cusolverDnCreateParams", params)
        require(DTYPES[compute] == a.dtype, "the type to compute in must be the matrix's")
        if self.routine.endswith("_bufferSize"):
            write(tail[0], self.needs(a))
            write(tail[1], HOST_BYTES)
            return
        device, device_bytes, host, on_host, status = tail
        require(device_bytes >= self.needs(a) and host and on_host >= HOST_BYTES, "a workspace is too small")
        spoil, status = self.scratch(device, device_bytes), Matrix(self, status, np.dtype("i4"), 1)
        marker = host_bytes(host, HOST_BYTES)
        marker[:] = 0xA5

        def run():
            require((marker == 0xA5).all(), "the host's workspace was freed while the routine was queued")
            spoil()
            status.set(work())

        self.later(state, run)

    def real_vector(self, a, code, address, length):
        require(DTYPES[code] == np.finfo(a.dtype).dtype, "the values must be real, of the matrix's precision")
        return Matrix(self, address, code, length)

    @entry("wwiwiwwiww", "cusolverDnXpotrf_bufferSize")
    @entry("wwiwiwwiwwwww")
    def cusolverDnXpotrf(self, handle, params, upper, n, code, a, lda, compute, *tail):
        a = Matrix(self, a, code, n, n, lda)

        def work():
            factor, status = lapack("potrf", a.get())(a.get(), lower=not upper, clean=False)
            a.set(factor)
            return status

        self.solver(handle, params, a, compute, tail, work)

    @entry("wwwwiwwiww")
    def cusolverDnXgetrf_bufferSize(self, handle, params, m, n, code, a, lda, compute, *tail):
        self.solver(handle, params, Matrix(self, a, code, m, n, lda), compute, tail, None)

    @entry("wwwwiwwwiwwwww")
    def cusolverDnXgetrf(self, handle, params, m, n, code, a, lda, pivots, compute, *tail):
        a, pivots = Matrix(self, a, code, m, n, lda), Matrix(self, pivots, np.dtype("i8"), min(m, n))

        def work():
            factors, rows, status = lapack("getrf", a.get())(a.get())
            a.set(factors)
            pivots.set(rows + 1)
            return status

        self.solver(handle, params, a, compute, tail, work)

    @entry("wwwwiwwiwiww", "cusolverDnXgeqrf_bufferSize")
    @entry("wwwwiwwiwiwwwww")
    def cusolverDnXgeqrf(self, handle, params, m, n, code, a, lda, weight_code, weights, compute, *tail):
        require(weight_code == code, "the weights must have the matrix's type")
        a, weights = Matrix(self, a, code, m, n, lda), Matrix(self, weights, code, min(m, n))

        def work():
            packed, tau, _, status = lapack("geqrf", a.get())(a.get())
            a.set(packed)
            weights.set(tau)
            return status

        self.solver(handle, params, a, compute, tail, work)

    @entry("wiiiwiww", *(f"cusolverDn{x}gqr_bufferSize" for x in ("Sor", "Dor", "Cun", "Zun")))
    @entry("wiiiwiwwiw", *(f"cusolverDn{x}gqr" for x in ("Sor", "Dor", "Cun", "Zun")))
    def orgqr(self, handle, m, n, k, a, lda, weights, *tail):
        require(m >= n >= k, "the sizes are out of order")
        code, state = LETTERS[self.routine[10]], self.find("cusolverDnCreate", handle)
        a, weights = Matrix(self, a, code, m, n, lda), Matrix(self, weights, code, k)
        if len(tail) == 1:
            return write(tail[0], 64 * n, ctypes.c_int)
        require(tail[1] >= 64 * n, "the workspace is too small")
        spoil = self.scratch(tail[0], tail[1] * a.dtype.itemsize)
        status = Matrix(self, tail[2], np.dtype("i4"), 1)

        def work():
            spoil()
            q, _, outcome = lapack("orgqr", a.get())(a.get(), weights.get()[:, 0])
            a.set(q)
            status.set(outcome)

        self.later(state, work)

    @entry("wwiiwiwwiwiww", "cusolverDnXsyevd_bufferSize")
    @entry("wwiiwiwwiwiwwwww")
    def cusolverDnXsyevd(self, handle, params, vectors, upper, n, code, a, lda, real, values, compute, *tail):
        a = Matrix(self, a, code, n, n, lda)
        values = self.real_vector(a, real, values, n)

        def work():
            found, basis = scipy.linalg.eigh(a.get(), lower=not upper, driver="evd")  # which refuses NaN
            values.set(found)
            a.set(basis if vectors else np.nan)
            return 0

        self.solver(handle, params, a, compute, tail, work)

    @entry("wwccwwiwwiwiwwiwwiww", "cusolverDnXgesvd_bufferSize")
    @entry("wwccwwiwwiwiwwiwwiwwwww")
    def cusolverDnXgesvd(self, handle, params, job, other_job, m, n, code, a, lda, real, values, *rest):
        u_code, u, ldu, vh_code, vh, ldvh, compute, *tail = rest
        require(m >= n, "it only takes m >= n")
        require(job == other_job and chr(job) in "ASN" and u_code == vh_code == code, "not modelled")
        require(ldu >= m and ldvh >= n, "a leading dimension is too small")
        a, shapes = (
            Matrix(self, a, code, m, n, lda),
            [(u, m, m if chr(job) == "A" else n, ldu), (vh, n, n, ldvh)],
        )
        values = self.real_vector(a, real, values, n)
        bases = [Matrix(self, x, code, *shape) for x, *shape in shapes if chr(job) != "N"]

        def work():
            left, found, right = scipy.linalg.svd(a.get(), full_matrices=chr(job) == "A")
            for target, made in zip([values, *bases], [found, left, right]):
                target.set(made)
            a.set(np.nan)
            return 0

        self.solver(handle, params, a, compute, tail, work)

    @entry("w")
    def cufftCreate(self, out):
        write(
            out,
            self.create("plan", types.SimpleNamespace(stream=0, allocates=1, work=0, queued=0)),
            ctypes.c_int,
        )

    @entry("i")
    def cufftDestroy(self, plan):
        require(not self.find("plan", plan).queued, "the plan has work queued")
        self.destroy("plan", plan)

    @entry("ii")
    def cufftSetAutoAllocation(self, plan, allocates):
        self.find("plan", plan).allocates = allocates

    @entry("iw")
    def cufftSetStream(self, plan, stream):
        self.find("plan", plan).stream = stream

    @entry("iw")
    def cufftSetWorkArea(self, plan, address):
        self.find("plan", plan).work = address

    @entry("iiwwwwiwwwiwwi")
    def cufftXtMakePlanMany(self, plan, rank, lengths, *rest):
        state, (count, out, working) = self.find("plan", plan), rest[8:]
        require(
            1 <= rank <= 3 and not state.allocates, "a bad rank, or memory that the allocator would not see"
        )
        state.lengths, state.count, state.codes = read(lengths, rank), count, (rest[3], rest[7])
        require(
            (*state.codes, working) in [(4, 4, 4), (5, 5, 5), (0, 4, 4), (1, 5, 5), (4, 0, 4), (5, 1, 5)],
            "types",
        )
        half = [*state.lengths[:-1], state.lengths[-1] // 2 + 1]
        state.shapes = [
            half if code > other else state.lengths for code, other in (state.codes, state.codes[::-1])
        ]
        for shape, (embedding, stride, distance, _) in zip(state.shapes, (rest[:4], rest[4:8])):
            require(
                (read(embedding, rank), stride, distance) == (shape, 1, math.prod(shape)), "not contiguous"
            )
        state.needs = 8 * count * math.prod(state.lengths)
        write(out, state.needs)

    @entry("iwwi")
    def cufftXtExec(self, plan, x, y, sign):
        state = self.find("plan", plan)
        require(sign in (-1, 1) and x != y, "a bad direction, or in place")
        require(not (x | y) % DTYPES[max(state.codes)].itemsize, "the data is not aligned as complex data is")
        x, y = (
            Matrix(self, *z, state.count * math.prod(n)) for *z, n in zip((x, y), state.codes, state.shapes)
        )
        spoil, axes = self.scratch(state.work, state.needs), range(1, 1 + len(state.lengths))
        state.queued += 1

        def work():
            spoil()
            given, state.queued = x.get().reshape(state.count, *state.shapes[0]), state.queued - 1
            if y.dtype.kind == "f":
                edges = given[..., [0, -1][: 2 - state.lengths[-1] % 2]]
                require(len(axes) == 1 and not edges.imag.any(), "the spectrum may not be Hermitian")
                made = scipy.fft.irfftn(given, state.lengths, axes, "forward")
                x.set(np.nan)
            elif x.dtype.kind == "f":
                made = scipy.fft.rfftn(given, axes=axes)
            else:
                made = (
                    scipy.fft.fftn(given, axes=axes)
                    if sign < 0
                    else scipy.fft.ifftn(given, None, axes, "forward")
                )
            y.set(made.ravel())

        self.later(state, work)
