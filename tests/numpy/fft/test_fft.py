"""Fourier transforms: eager, generated for each target, and through the callback."""

import functools

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.numpy.tables import agree, assert_same, complex_normal, every_way, normal, refuses
from tracejit.numpy.fft.operation import by_matmuls
from tracejit.trace.rewriter import stage
from tracejit.trace.tracing.interpreter import evaluate
from tracejit.transforms.optimize.simplify import simplify

ARRAYS = {
    "x": normal(3, 4, 5),
    "z": complex_normal(3, 4, 5),
    "f": normal(6, dtype=np.float32),
    "c": complex_normal(7, dtype=np.complex64),
    "i": np.arange(5),
}


@every_way
def test_one_axis(compiled):
    table = """
    np.fft.fft(z); np.fft.fft(x, 7, 1, 'ortho'); np.fft.fft(f, 4); np.fft.fft(i); np.fft.fft(z, 1)
    np.fft.ifft(c); np.fft.ifft(z, axis=0, norm='forward'); np.fft.fft(z[:0]); np.fft.rfft(x[:0])
    np.fft.rfft(x); np.fft.rfft(f, norm='forward'); np.fft.rfft(x, 2, 0); np.fft.irfft(z); np.fft.irfft(c, 5)
    np.fft.irfft(z, 11, 0, 'ortho'); np.fft.irfft(x, 1); np.fft.hfft(z); np.fft.hfft(c, 7, norm='forward')
    np.fft.ihfft(x); np.fft.ihfft(f, norm='ortho')
    np.fft.fft(f.astype('float16')) => np.fft.fft(f.astype('float16').astype('float32'))
    """
    agree(table, ARRAYS, compiled)


@every_way
def test_several_axes(compiled):
    table = """
    np.fft.fftn(z); np.fft.fftn(x, (2, 6)); np.fft.ifftn(z, (4, -1), (2, 0), 'ortho'); np.fft.fftn(z, axes=())
    np.fft.rfftn(x); np.fft.rfftn(x, axes=(2, 1)); np.fft.irfftn(z); np.fft.irfftn(z, (3, 5), (2, 0))
    np.fft.fft2(z); np.fft.ifft2(z, axes=(0, 1)); np.fft.rfft2(x, (3, 3)); np.fft.irfft2(z, norm='forward')
    np.fft.irfftn(z, (2, -1), (0, 1))
    """
    agree(table, ARRAYS, compiled, roundings=64)


def test_large_arrays_through_the_callback():
    table = """
    np.fft.fft(z); np.fft.ifft(z, axis=0); np.fft.rfft(x); np.fft.irfft(z, 41); np.fft.fft2(z.T)
    np.fft.rfftn(x, axes=(1, 0)); np.fft.irfft2(z); np.fft.rfft(x.astype('float32'), norm='ortho')
    """
    agree(table, {"x": normal(67, 38), "z": complex_normal(67, 38)}, True, roundings=1024)


@every_way
def test_frequencies_and_shifts(compiled):
    table = """
    np.fft.fftfreq(5) => np.float32(np.fft.fftfreq(5)); np.fft.rfftfreq(6) => np.float32(np.fft.rfftfreq(6))
    np.fft.fftfreq(4, x[0, 0, 0], dtype='float64') => np.fft.fftfreq(4, x[0, 0, 0])
    np.fft.rfftfreq(7, 0.1, dtype='float64') => np.fft.rfftfreq(7, 0.1)
    np.fft.fftshift(z); np.fft.fftshift(i); np.fft.ifftshift(x); np.fft.ifftshift(x, (0, -1))
    np.fft.fftshift(x, 1)
    """
    agree(table, ARRAYS, compiled)


@pytest.mark.parametrize(
    ("length", "dtype"),
    [(360, "D"), (127, "D"), (131, "D"), (2 * 257, "F"), (1 << 14, "F"), (46349, "F")],
)
def test_generated_code_is_accurate(length, dtype):
    z = complex_normal(length, 2, dtype=dtype)
    found = tracejit.jit(lambda z: by_matmuls(z, "fftn", (-2,), length))(z)
    exact = np.fft.fft(z.astype(np.clongdouble), axis=0)
    assert np.linalg.norm(np.asarray(found) - exact) < 4 * np.finfo(dtype).eps * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "bits"),
    [
        ("f", (64, 128), (0, 1), 512),
        ("d", (37, 60), (1,), 256),  # the last vector of lines overlaps, and so does the last square
        ("f", (5, 66, 3), (1,), 128),  # too few lines side by side
        ("d", (3, 26, 35), (2, 1), 512),
        ("f", (50, 4, 9), (1,), 256),  # one pass
        ("d", (8, 1, 30), (0, 1), 128),
        ("f", (143,), (0,), 512),  # a lone line, whose real form is odd
        ("d", (4, 3 << 12), (1,), 512),  # too long for the scratch
        ("f", (2, 2 * 15 * 11), (1,), 256),  # in four steps, with an odd number of columns
        ("f", (1 << 16,), (0,), 256),  # in panels, of which the last is short
    ],
)
def test_the_kernel_of_butterflies_is_accurate(dtype, shape, axes, bits):
    def transforms(fft, x, z):
        lengths = [shape[axis] for axis in axes]
        return (
            fft.fftn(z, axes=axes),
            fft.ifftn(x, axes=axes),
            fft.rfftn(x, axes=axes),
            fft.irfftn(z, lengths, axes),
        )

    x, z = normal(*shape, dtype=dtype), complex_normal(*shape, dtype=dtype.upper())
    with tracejit.config.override(vector_bits=bits):
        found = tracejit.jit(functools.partial(transforms, tnp.fft))(x, z)
    for y, exact in zip(found, transforms(np.fft, x.astype("g"), z.astype("G"))):
        assert np.linalg.norm(np.asarray(y) - exact) < 3 * np.finfo(dtype).eps * np.linalg.norm(exact)


def test_lines_do_not_disturb_each_other_and_threads_change_no_bit():
    x = normal(300, 512, dtype=np.float32)
    clean = tracejit.jit(tnp.fft.rfft)(x)
    x[7, 3], x[200] = np.nan, 1e30
    with tracejit.config.override(num_threads=1):
        spoilt = tracejit.jit(tnp.fft.rfft)(x)
    assert np.flatnonzero((spoilt != clean).any(1)).tolist() == [7, 200]


def test_a_long_real_transform_is_two_kernels_on_half_of_the_spectrum():
    x = tnp.zeros((16, 1 << 15))
    for function, operand in [(tnp.fft.rfft, x), (tnp.fft.irfft, x[:, : (1 << 14) + 1] * 1j)]:
        program = simplify(stage(lambda x, function=function: [function(x)], [operand.type]))
        lines = [equation for equation in program.equations if equation.primitive.name == "fourier_lines"]
        assert len(lines) == 2
        assert all(sum(y.type.size for y in equation.outputs) < 1.01 * x.size for equation in lines)
    kernels = tracejit.explain(lambda x: abs(tnp.fft.rfft(x)), x).kernels
    assert [kernel.operations == ("fourier_lines",) for kernel in kernels] == [True, True, False]


@pytest.mark.parametrize("length", [360, 2 * 15 * 11])
def test_the_ends_of_a_long_real_spectrum_have_no_imaginary_part(length):
    x = normal(2, length)
    z = np.fft.rfft(x)
    z.imag[:, [0, -1]] = np.nan

    def transforms(x, real, imag):  # on real arrays, which the lowered Program takes and gives as they are
        spectrum = tnp.fft.rfft(x)
        return (
            spectrum.real,
            spectrum.imag,
            tnp.fft.irfft(tracejit.lax.complex(real, imag)),
            tnp.fft.ifft(x).imag,
        )

    operands = [tnp.asarray(part) for part in (x, z.real, z.imag)]
    expected = z.real, np.fft.rfft(x).imag, x, np.fft.ifft(x).imag
    by_references = evaluate(simplify(stage(transforms, [part.type for part in operands])), operands)
    compiled = tracejit.jit(transforms)(*operands)
    for found, exact in zip([*compiled, *by_references], expected * 2, strict=True):
        np.testing.assert_allclose(found, exact, rtol=0, atol=1e-13)
    assert not np.asarray(compiled[1]).view(np.uint64)[:, [0, -1]].any()


def test_threads_change_no_bit_of_a_long_transform():
    x, results = normal(1 << 15, dtype=np.float32), []
    for threads in (1, 2):  # their panels differ in size
        with tracejit.config.override(num_threads=threads):
            results.append(tracejit.jit(tnp.fft.rfft)(x))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("target", ["avx2", "avx512", "arm64"])
def test_a_repeated_transform_is_compiled_once(target):
    stages = tracejit.explain(lambda x: tnp.fft.irfft(tnp.fft.rfft(x) ** 2), normal(16, 64), target=target)
    twice = tracejit.explain(
        lambda x: tnp.fft.irfft(tnp.fft.rfft(tnp.fft.irfft(tnp.fft.rfft(x) ** 2)) ** 2),
        normal(16, 64),
        target=target,
    )
    assert [kernel.operations for kernel in twice.kernels].count(("fourier_lines",)) == 4
    assert twice.mlir.count("llvm.func") == stages.mlir.count("llvm.func") and "kernel0" in twice.assembly


def test_on_the_simulator():
    table = "np.fft.fft(c, 36); np.fft.ifft(c, 131); np.fft.rfft2(x[0]); np.fft.irfft(z[0], 7, 0)"
    with tracejit.default_device("gpu-sim"):
        agree(table, ARRAYS, True)


@pytest.mark.parametrize(
    ("platform", "shape", "calls_python"),
    [
        ("cpu", (1037,), False),
        ("cpu", (999, 17), False),
        ("cpu", (64, 1300), False),
        ("cpu", (64, 67), True),
        ("gpu", (9, 4099), False),
    ],
)
def test_only_large_transforms_with_a_large_prime_call_python(platform, shape, calls_python):
    program = simplify(stage(lambda x: [tnp.fft.rfft(x)], [tnp.zeros(shape).type]), platform)
    assert any(equation.primitive.name == "callback" for equation in program.all_equations()) == calls_python


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
@pytest.mark.parametrize("lengths", [(3, 4), (2, 7)])
def test_both_modes_of_differentiation(name, lengths):
    make = normal if name == "rfftn" else complex_normal
    x, tangent = make(2, 4, 5)
    function = lambda x: getattr(tnp.fft, name)(x, lengths, (1, 0))
    y, pushed = tracejit.jvp(function, (x,), (tangent,))
    assert_same(pushed, getattr(np.fft, name)(tangent, lengths, (1, 0)))
    cotangent = (normal if name == "irfftn" else complex_normal)(*y.shape)
    (pulled,) = tracejit.vjp(function, x)[1](cotangent)
    np.testing.assert_allclose((pulled * tangent).sum().real, (cotangent * pushed).sum().real, 1e-12)


def test_the_hessian_of_the_energy_is_that_of_parseval():
    energy = lambda x: (tnp.fft.irfft(tnp.fft.rfft(x)) ** 2).sum() + (abs(tnp.fft.fft(x)) ** 2).sum()
    assert_same(tracejit.jit(tracejit.hessian(energy))(normal(6)), 14 * np.eye(6), roundings=256)


def test_vmap():
    assert_same(tracejit.vmap(tnp.fft.rfftn, 1, 1)(ARRAYS["x"]), np.fft.rfftn(ARRAYS["x"], axes=(0, 2)))


def test_errors():
    table = """
    np.fft.fft(1.0) => AxisError; np.fft.fft(x, 0) => ValueError one point; np.fft.fft(x, -1) => ValueError
    np.fft.irfft(c[:1]) => ValueError one point; np.fft.rfft(z) => TypeError real array
    np.fft.fft(x, norm='unit') => ValueError norm; np.fft.fftn(x, (2,), (0, 1)) => ValueError each of 2 axes
    np.fft.fftn(x, axes=(0, 0)) => ValueError distinct; np.fft.fft2(x, axes=(0,)) => ValueError two axes
    np.fft.rfftn(x, axes=()) => ValueError at least one axis; np.fft.fftfreq(0) => ValueError positive
    np.fft.fftfreq(3, dtype=int) => TypeError floats
    """
    refuses(table, ARRAYS)
