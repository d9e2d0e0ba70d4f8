"""How each library runs a GPU workload and is timed. `gpu.py` calls this in one process per engine."""

import contextlib
import functools
import importlib
import os
import statistics
import time
import types

import ml_dtypes
import numpy as np

from benchmarks import peers
from benchmarks.gpu.workloads import WORKLOADS, arrays, map_leaves
from benchmarks.run import leaves

SECONDS_PER_SAMPLE = 0.01
"""Calls are queued for about this long before each wait, so that the wait itself hardly counts."""

# What `prepare` leaves for `time_prepared`.
current = types.SimpleNamespace(call=None, wait=None, settings=contextlib.ExitStack())


def start(engine, device):
    """Direct this process to `device`, before any library loads. Return whether the engine can go there."""
    on_gpu = device.partition(":")[0] == "gpu"
    current.own_precision, engine = engine.endswith(".default"), engine.removesuffix(".default")
    current.engine, current.ordinal = engine, int(device.partition(":")[2] or 0) if on_gpu else None
    os.environ["TRACEJIT_DEVICE"] = device
    if engine == "jax":
        # The engines share the card, and JAX would take three quarters of it.
        os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_PLATFORMS="" if on_gpu else "cpu")
        import jax

        if on_gpu and jax.default_backend() != "gpu":
            return False
        jax.config.update("jax_default_device", jax.devices()[current.ordinal or 0])
    elif engine.startswith("torch") and on_gpu:
        import torch

        if not torch.cuda.is_available():
            return False
        torch.cuda.set_device(current.ordinal)
    return True


def torch_versions():
    import torch
    import torch.nn.functional as F

    def attention_grad(q, k, v, cotangent):
        causal = functools.partial(F.scaled_dot_product_attention, is_causal=True)
        return torch.func.vjp(causal, q, k, v)[1](cotangent)

    def attention_bfloat16(*operands):
        by_head = [x.transpose(1, 2) for x in operands]
        return F.scaled_dot_product_attention(*by_head, is_causal=True).transpose(1, 2)

    def transformer_step(wrap):
        gradient = peers.torch_versions()["transformer_grad"](wrap)

        def step(blocks, momenta, x):
            grads = gradient(map_leaves(torch.Tensor.bfloat16, blocks), x.bfloat16())
            momenta = torch._foreach_add([g.float() for g in grads], leaves(momenta), alpha=0.9)
            return torch._foreach_add(leaves(blocks), momenta, alpha=-0.1), momenta

        return step

    plain = {
        "attention_bfloat16": attention_bfloat16,
        "sort": lambda x: torch.sort(x, stable=True).values,
        "fft": torch.fft.fft,
        "cholesky": lambda a: torch.linalg.cholesky_ex(a).L,
        "eager_calls": lambda x, y: (torch.tanh(x * y + x) - y).sum(),
        "attention_grad": attention_grad,
        "convolution": lambda x, w: F.conv2d(x, w, padding=1),
        "scaled_sum": lambda x, y: torch.add(y, x, alpha=2.5),
        "transpose": lambda x: x.T.contiguous(),
        "row_sums": lambda x: x.sum(1),
        "column_sums": lambda x: x.sum(0),
        "sum_of_squares": lambda x: torch.dot(x, x),
        "layer_norm": lambda x, gain, bias: F.layer_norm(x, gain.shape, gain, bias),
        **dict.fromkeys(("matmul_tf32", "matmul_float16", "matmul_bfloat16"), lambda a, b: a @ b),
    }
    wrapped = {name: lambda wrap, f=f: wrap(f) for name, f in plain.items()}
    return peers.torch_versions() | wrapped | {"transformer_step": transformer_step}


def prepare_torch(build, small):
    import torch

    import tracejit

    version = torch_versions().get(build.__name__)
    if version is None:
        return None
    on_gpu = current.ordinal is not None
    if not current.own_precision:
        torch.set_float32_matmul_precision("high" if build.precision == "tensorfloat32" else "highest")
        torch.backends.cudnn.allow_tf32 = build.precision == "tensorfloat32"
        # tracejit sums half-precision matmuls in float32, so cuBLAS must too.
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    current.settings.callback(torch.cuda.empty_cache)

    def put(x):
        if x.dtype == ml_dtypes.bfloat16:
            return put(x.astype(np.float32)).bfloat16()
        dtype = torch.long if x.dtype.kind == "i" else None
        return torch.tensor(x, dtype=dtype, device="cuda" if on_gpu else "cpu")

    def get(x):
        x = x.detach().cpu()
        return x.float().numpy().astype(ml_dtypes.bfloat16) if x.dtype == torch.bfloat16 else x.numpy()

    compiles = current.engine == "torch.compile" and not build.eager
    function = version(torch.compile if compiles else lambda f: f)
    wait = (lambda _: torch.cuda.synchronize()) if on_gpu else (lambda _: None)
    return function, arrays(build(tracejit, small)[1]), put, get, wait


def prepare_traced(build, small):
    library = importlib.import_module(current.engine)
    importlib.import_module(current.engine + ".scipy.special")
    if current.engine == "jax":
        library.config.update("jax_enable_x64", build.float64)
    current.settings.callback(library.clear_caches)
    if not current.own_precision:  # JAX would give float32 matmuls only TF32's precision
        current.settings.enter_context(library.default_matmul_precision(build.precision))
    function, inputs = build(library, small)
    function = function if build.eager else library.jit(function)
    return function, arrays(inputs), library.device_put, np.asarray, library.block_until_ready


def prepare(name, small):
    """Run a workload once. Return (seconds, results, bytes of arguments and results), or None if absent."""
    current.call = current.wait = None
    current.settings.close()
    prepared = (prepare_torch if "torch" in current.engine else prepare_traced)(WORKLOADS[name], small)
    if prepared is None:
        return None
    function, host_args, put, get, wait = prepared
    args = map_leaves(put, host_args)
    wait(args)
    began = time.perf_counter()
    result = function(*args)
    wait(result)
    first = time.perf_counter() - began
    current.call, current.wait = lambda: function(*args), wait
    results = [get(x) for x in leaves(result)]
    return first, results, sum(x.nbytes for x in leaves(host_args) + results)


def median_seconds(call, wait, seconds):
    """The median time of a call. Calls run in order, so waiting for the last one waits for all."""

    def sample(repeats):
        began = time.perf_counter()
        for _ in range(repeats):
            result = call()
        wait(result)
        return (time.perf_counter() - began) / repeats

    sample(2)  # The first repeats may allocate, or record a graph.
    repeats = min(max(round(SECONDS_PER_SAMPLE / sample(1)), 1), 200)
    samples, stop = [], time.perf_counter() + seconds
    while len(samples) < (3 if seconds else 1) or time.perf_counter() < stop:
        samples.append(sample(repeats))
    return statistics.median(samples)


def time_prepared(seconds):
    return median_seconds(current.call, current.wait, seconds)


def measure_card(ordinal, nbytes, seconds):
    """The GPU's properties, and the bytes a second, read plus written, of a large copy within it."""
    from tracejit.gpu_nvptx.driver.cuda import CudaDriver

    driver = CudaDriver(ordinal)
    source, destination = driver.allocate(nbytes), driver.allocate(nbytes)
    driver.upload(source, np.frombuffer(np.random.default_rng(0).bytes(nbytes), np.uint8))
    copy = lambda: driver.copy(destination, source, nbytes)
    each = median_seconds(copy, lambda _: driver.synchronize(), seconds)
    driver.free(source)
    driver.free(destination)
    return driver.properties, 2 * nbytes / each
