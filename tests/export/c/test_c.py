"""C programs that call exported functions."""

import os
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tracejit import ShapeDtypeStruct, debug, grad, jit, lax, tree, vmap
from tracejit.export.c import weights as c_weights
from tracejit.export.c.library import save_c
from tracejit.nn import functional

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
PRELUDE = """
#define _GNU_SOURCE 1
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#define REQUIRE(x) do { if (!(x)) { fprintf(stderr, "failed: %s\\n", #x); exit(1); } } while (0)
"""
# Each array ends where an unmapped page begins, so it is aligned only as its length happens to make it.
FENCED = """
static void *fenced(size_t size) {
    size_t page = sysconf(_SC_PAGESIZE), room = (size + page - 1) / page * page;
    char *start = mmap(NULL, room + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(start != MAP_FAILED && mprotect(start + room, page, PROT_NONE) == 0);
    memset(start, 0xAB, room);
    return start + room - size;
}
"""


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def run(source, *saved, given=b"", compiler=("cc", "-std=c99"), runner=()):
    folder = saved[0].header.parent
    includes = "".join(f'#include "{files.header.name}"\n' for files in saved)
    (folder / "program.c").write_text(PRELUDE + includes + source)
    objects = [files.object for files in saved]
    build = [*compiler, *STRICT, "-Wl,--fatal-warnings", "program.c", *objects, "-lm", "-pthread"]
    built = subprocess.run([*build, "-o", "program"], cwd=folder, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    done = subprocess.run([*runner, folder / "program"], input=given, capture_output=True, env={}, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def through_c(folder, f, *args, target="cpu", **options):
    """The leaves of f(*args) from a C program, and from jit."""
    saved = save_c(folder, f, *args, name="exported", target=target)
    inputs, expected = ([np.asarray(x) for x in tree.leaves(group)] for group in (args, jit(f)(*args)))
    declared = re.findall(r"(?m)^    (?:const )?(\w+) (\*?)\w+,? +/\*", saved.header.read_text())
    arrays = list(enumerate(inputs + expected))
    assert len(declared) == len(arrays)
    passed = ", ".join(f"p{n}" if star else f"*({type} *)p{n}" for n, (type, star) in enumerate(declared))
    lines = [f"void *p{n} = fenced({x.nbytes});" for n, x in arrays]
    lines += [f"REQUIRE(fread(p{n}, 1, {x.nbytes}, stdin) == {x.nbytes});" for n, x in arrays[: len(inputs)]]
    lines += [f"REQUIRE(exported({passed}) == TRACEJIT_OK);"] * 2
    lines += [f"fwrite(p{n}, 1, {x.nbytes}, stdout);" for n, x in arrays[len(inputs) :]]
    source = FENCED + "int main(void) {\n" + "\n".join(lines) + "\nreturn 0; }\n"
    data, got = run(source, saved, given=b"".join(x.tobytes() for x in inputs), **options), []
    for x in expected:
        got.append(np.frombuffer(data[: x.nbytes], x.dtype).reshape(x.shape))
        data = data[x.nbytes :]
    return got, expected


def assert_same_bits(folder, f, *args):
    for got, expected in zip(*through_c(folder, f, *args), strict=True):
        assert got.tobytes() == expected.tobytes()


def test_a_c_program_calls_an_exported_function(tmp_path):
    weights = np.array([[1, 2], [3, 4], [5, 6]], np.float32)

    def predict(x, scale):
        return x @ weights * scale

    saved = save_c(tmp_path / "new" / "folder", predict, ShapeDtypeStruct((3,), "float32"), 1.0)
    assert sorted(os.listdir(saved.header.parent)) == ["predict.h", "predict.o"]
    source = """int main(void) {
        float x[PREDICT_X_LENGTH] = {1, 0, -2}, y[PREDICT_RESULT_LENGTH];
        REQUIRE(predict(x, 0.5, y) == TRACEJIT_OK && !*predict_error());
        printf("%g %g", y[0], y[1]);
        return 0;
    }"""
    assert run(source, saved) == b"-4.5 -5"
    if shutil.which("c++"):
        assert run(source, saved, compiler=["c++"]) == b"-4.5 -5"


def test_a_training_step_has_the_bits_of_jit(tmp_path):
    frozen, bias = normal(67, 131).T, tracejit.shared(normal(67))

    def loss(params, x):
        hidden = tnp.tanh(x @ params["w"]) @ frozen + bias.get_value()
        return tnp.mean(tracejit.nn.softmax(hidden) ** 2 * params["gain"])

    def step(params, x):
        return tree.map(lambda p, g: p - 0.1 * g, params, grad(loss)(params, x)), tnp.sort(x[0]), x

    assert_same_bits(tmp_path, step, {"w": normal(257, 131), "gain": np.float32(3)}, normal(301, 257))


def test_every_dtype_as_array_and_as_scalar(tmp_path):
    names = (
        "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"
    )
    arrays = [(np.arange(1, 8) * 37).astype(dtype) for dtype in [*names.split(), np.dtype(tnp.bfloat16)]]
    arrays = [x * (1 - 2j) if x.dtype.kind == "c" else x for x in arrays]

    def f(arrays, scalars, empty):
        return [x * s for x, s in zip(arrays, scalars)], scalars, empty, tnp.ones(3)

    assert_same_bits(tmp_path, f, arrays, [np.array(x[4]) for x in arrays], np.zeros((0, 3)))


def test_loops_branches_and_random_numbers(tmp_path):
    def halvings(x):
        return lax.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] + 1), (x, 0))[1]

    def f(x, seed):
        noise = tracejit.random.normal(tracejit.random.PRNGKey(seed), x.shape)
        total, rows = lax.scan(lambda c, row: (c * 0.5 + row, c.sum()), x[0], x + noise)
        return lax.cond(total[0] > 0, tnp.sin, tnp.exp, rows), vmap(halvings)(abs(total) * 100)

    assert_same_bits(tmp_path, f, normal(33, 45), 7)


def test_linear_algebra_and_ffts_need_no_library(tmp_path):
    def f(a, b, signal):
        factor = lax.cond(b[0] < 100, tnp.linalg.cholesky, tnp.tril, a @ a.T)
        return (
            tnp.linalg.solve(a, b),
            factor,
            tnp.linalg.qr(a)[1],
            tnp.fft.rfft(signal),
            tnp.fft.rfft(signal[3:]),
        )

    a = normal(20, 20, dtype=float) + 9 * np.eye(20)
    for got, expected in zip(*through_c(tmp_path, f, a, a[3], normal(4096, dtype=float))):
        np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-11)


def test_failed_checks_are_statuses_with_messages(tmp_path):
    def pick(x, i, z, label):
        debug.check(x < 50, "100% of x must be small, not {}", x)
        return vmap(lambda n: x[n])(i) * z, functional.cross_entropy(x[None], label[None])

    saved = save_c(tmp_path, pick, np.ones(3, np.float16), np.ones(2, np.int8), 1j, 0)
    source = """int main(void) {
        uint16_t x[3] = {0}, loss;
        int8_t i[2] = {0, -4};
        double z[2] = {0, 1};
        float y[4];
        #define SHOW(call) do { int status = call; printf("%d %s|", status, pick_error()); } while (0)
        SHOW(pick(x, i, z, 0, y, &loss));
        i[1] = -3, x[2] = 0x5648;
        SHOW(pick(x, i, z, 0, y, &loss));
        x[2] = 0;
        SHOW(pick(x, i, z, 77, y, &loss));
        SHOW(pick(x, NULL, z, 0, y, &loss));
        SHOW(pick(x, i, z, 0, y, (uint16_t *)(y + 3)));
        return pick(x, i, z, 0, y, &loss);
    }"""
    index, check, label, null, overlap, _ = run(source, saved).decode().split("|")
    assert re.match(
        r"1 index -4 is out of bounds for axis 0 with size 3.*\n  at test_c.py:\d+: return", index
    )
    assert check.startswith("2 debug.check: 100% of x must be small, not {} (with 100.5) (at flat index 2)")
    assert re.match("1 .*77", label)
    assert null == "4 pick: i is NULL."
    assert overlap.startswith("4 pick: result_0 overlaps")


def test_a_result_may_overlap_an_argument(tmp_path):
    saved = save_c(tmp_path, lambda x: x[::-1] + 1, np.arange(1000), name="flip")
    source = """int main(void) {
        int64_t x[1001];
        for (int n = 0; n < 1000; n++) x[n] = n;
        REQUIRE(flip(x, x) == 0 && flip(x, x + 1) == 0);
        for (int n = 0; n < 1000; n++) REQUIRE(x[n + 1] == n + 2);
        return puts("") < 0;
    }"""
    assert run(source, saved) == b"\n"


def test_a_failed_allocation_is_a_status(tmp_path):
    def large(x):
        outer = x[:, None] * x
        return (outer @ outer).sum()

    source = """int main(void) {
        static float x[LARGE_X_LENGTH], y;
        struct rlimit limit = {1 << 28, 1 << 28};
        REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0 && large(x, &y) == TRACEJIT_NO_MEMORY);
        return puts(large_error()) < 0;
    }"""
    saved = save_c(tmp_path, large, ShapeDtypeStruct((20_000,), "float32"))
    assert re.match(rb"large: cannot allocate \d{10} bytes", run(source, saved))


def test_two_functions_under_threads_and_fork(tmp_path):
    x = ShapeDtypeStruct((400_000,), "float32")
    # These are the names of a function and a variable inside each object too.
    work = save_c(tmp_path, lambda x, i: tnp.sin(x - x.mean()) + x[i], x, 0, name="work", max_threads=4)
    busy = save_c(tmp_path, lambda x: tnp.exp(x).sum(), x, name="busy", max_threads=4)
    source = """
    static float x[WORK_X_LENGTH], expected[WORK_X_LENGTH], total;
    static int threads(void) {
        int count = -2;
        DIR *tasks = opendir("/proc/self/task");
        while (readdir(tasks)) count++;
        closedir(tasks);
        return count;
    }
    static void *repeat(void *number) {
        float *y = malloc(sizeof x), sum;
        char wanted[32];
        int64_t bad = 1000000 + (intptr_t)number;
        sprintf(wanted, "index %d ", (int)bad);
        for (int n = 0; n < 10; n++) {
            REQUIRE(work(x, bad, y) == TRACEJIT_BAD_INDEX);
            REQUIRE(work(x, 5, y) == 0 && memcmp(y, expected, sizeof x) == 0);
            REQUIRE(busy(x, &sum) == 0 && sum == total && strstr(work_error(), wanted));
            work_release();
        }
        free(y);
        return NULL;
    }
    int main(void) {
        pthread_t callers[3];
        int status;
        for (int n = 0; n < WORK_X_LENGTH; n++) x[n] = n % 97 / 50.0f;
        printf("%d", work_set_threads(0));
        REQUIRE(work_set_threads(1) == 1 && busy_set_threads(1) == 1);
        REQUIRE(work(x, 5, expected) == 0 && busy(x, &total) == 0 && threads() == 1);
        REQUIRE(work_set_threads(3) == 3 && busy_set_threads(3) == 3);
        repeat(NULL);
        REQUIRE(threads() == 3 && work_set_threads(99) == 4);
        for (intptr_t n = 0; n < 3; n++) REQUIRE(pthread_create(callers + n, NULL, repeat, (void *)n) == 0);
        if (fork() == 0) {
            alarm(30);
            repeat(NULL);
            _exit(threads() != 4);
        }
        for (int n = 0; n < 3; n++) pthread_join(callers[n], NULL);
        return wait(&status) < 0 || status != 0;
    }"""
    assert int(run(source, work, busy)) == min(len(os.sched_getaffinity(0)), 4)


def test_hostile_names_make_a_valid_header(tmp_path):
    def tanh(int, _, X, x, größe, result, *rest):
        return {"*/": int + X + x + größe + result, "a??/\n": _["/*"], "a": rest[0]}

    saved = save_c(tmp_path, tanh, 1, {"/*": 2, "é\\": 0}, 3, 4, 5, 6, 7)
    text = saved.header.read_text()
    assert text.isascii()
    assert re.findall(r"int64_t (\w+),", text) == [
        "arg_int",
        "arg",
        "e",
        "x",
        "x_2",
        "gro_e",
        "result",
        "args_6",
    ]
    source = """int main(void) {
        int64_t a, b, c;
        REQUIRE(tracejit_tanh(1, 2, 0, 3, 4, 5, 6, 7, &a, &b, &c) == 0);
        return printf("%d %d %d", (int)a, (int)b, (int)c) < 0;
    }"""
    assert run(source, saved) == b"19 7 2"


def test_no_arguments_static_arguments_and_no_results(tmp_path):
    constant = save_c(tmp_path, jit(lambda n: tnp.arange(n), static_argnums=0), 3)
    nothing = save_c(tmp_path, lambda: None, name="nothing")
    source = (
        "int main(void) { int64_t y[3]; return nothing() || tracejit_lambda(y) || putchar(48 + y[2]) < 0; }"
    )
    assert run(source, constant, nothing) == b"2"


def _halves(x):
    return tnp.exp(x @ x.T / 64).astype(tnp.bfloat16).astype("float64").astype("float16"), x % 0.3


@pytest.mark.parametrize(
    ("target", "machine", "needs"), [("avx2", 62, "AVX2"), ("avx512", 62, "AVX-512"), ("arm64", 183, "arm64")]
)
def test_a_named_target(tmp_path, target, machine, needs):
    saved = save_c(tmp_path, _halves, normal(9, 9), target=target)
    assert saved.object.read_bytes()[18] == machine
    assert needs in saved.header.read_text()
    listed = subprocess.run(["nm", "-g", "--defined-only", saved.object], capture_output=True, text=True)
    public = {name for name in listed.stdout.split()[2::3] if "." not in name}
    assert public == {"halves", "halves_error", "halves_release", "halves_set_threads"}


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])),
    reason="needs a cross compiler and an emulator",
)
def test_arm64_runs(tmp_path):
    weights = normal(131, 131)
    options = {"compiler": ["aarch64-linux-gnu-gcc", "-static"], "runner": [shutil.which("qemu-aarch64")]}
    results = through_c(
        tmp_path, lambda x, i: tnp.tanh(x @ weights)[i], weights / 99, 3, target="arm64", **options
    )
    np.testing.assert_allclose(*results, atol=1e-6)


COUNTER = tracejit.shared(np.zeros((20, 20), np.float32))
REFUSED = {
    "debug.print": lambda x: debug.print("{}", x * 1j),
    "debug.callback": lambda x: debug.callback(print, x),
    "pure_callback": lambda x: vmap(lambda row: tracejit.pure_callback(np.sin, row, row))(x),
    "io_callback": lambda x: tracejit.io_callback(np.sin, x, x),
    "progress bar": lambda x: lax.scan(lambda c, row: (c + row, None), x[0], x, progress=True),
    "linalg.eigh": lambda x: tnp.linalg.eigvalsh(x),
    "linalg.eig ": lambda x: tnp.linalg.eig(x),
    "pinv": lambda x: tnp.linalg.pinv(x),
    "shared variable": lambda x: COUNTER.set_value(x + 1),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_python_is_refused_by_name_and_line(tmp_path, name):
    with pytest.raises(ValueError, match=f"export.save_c: .*{name}.*cannot go into a C program") as caught:
        save_c(tmp_path, REFUSED[name], normal(20, 20))
    assert caught.value.source.line == REFUSED[name].__code__.co_firstlineno
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "../f"}, "ASCII letters"),
        ({"name": "free"}, "already has a meaning"),
        ({"name": "class"}, "already has a meaning"),
        ({"target": "gpu"}, "expected a target"),
        ({"max_threads": 0}, "from 1 to 256"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        save_c(tmp_path, tnp.sin, 1.0, **options)


def test_bad_calls(tmp_path):
    with pytest.raises(TypeError, match="folder first"):
        save_c(tnp.sin, 1.0)
    with pytest.raises(ValueError, match="captures a traced array"):
        jit(lambda x: save_c(tmp_path, lambda y: x + y, 1.0))(1.0)


def test_a_failed_save_leaves_the_old_files(tmp_path, monkeypatch):
    weights = normal(100)
    old = [path.read_bytes() for path in save_c(tmp_path, tnp.sin, 1.0, name="f")]

    def full_disk(self, file, code):
        file.write(code[:100])
        raise OSError("No space left on device")

    monkeypatch.setattr(c_weights.EmbeddedWeights, "write_object", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_c(tmp_path, lambda x: x * weights, 1.0, name="f")
    monkeypatch.setattr(c_weights, "LIMIT", 399)
    with pytest.raises(ValueError, match="Pass the large ones as arguments"):
        save_c(tmp_path, lambda x: x * weights, 1.0, name="f")
    assert [path.read_bytes() for path in sorted(tmp_path.iterdir())] == old


def test_dynamic_sizes(tmp_path):
    weights = normal(3, 40)

    @jit(dynamic_shapes={"x": "batch, 3", "picks": "2*pairs + 1"})
    def predict(x, picks):
        y = tnp.tanh(x @ weights)
        y = y - y.max(0) if x.shape[0] % 2 else y - y.min(0)
        return y[:100], (y @ y.T)[picks].sum()

    saved = save_c(tmp_path, predict, normal(8, 3), np.zeros(5, np.int32))
    sizes = [(1, 0), (2, 1), (300, 7), (5, 2), (101, 0), (100, 1)]
    source = """
    static void call(int64_t batch, int64_t pairs) {
        size_t x_bytes = 4 * predict_length_of_x(batch, pairs);
        size_t y_bytes = 4 * predict_length_of_result_0(batch, pairs);
        float *x = fenced(x_bytes), *y = fenced(y_bytes), total;
        int32_t *picks = fenced(8 * pairs + 4);
        for (int64_t k = 0; k <= 2 * pairs; k++) picks[k] = k % batch;
        REQUIRE(fread(x, 1, x_bytes, stdin) == x_bytes);
        REQUIRE(predict(batch, pairs, x, picks, y, &total) == TRACEJIT_OK);
        fwrite(y, 1, y_bytes, stdout);
        fwrite(&total, 4, 1, stdout);
        picks[0] = 999;
        REQUIRE(predict(batch, pairs, x, picks, y, &total) == TRACEJIT_BAD_INDEX);
    }
    int main(void) {
        CALLS
        REQUIRE(strstr(predict_error(), "index 999 is out of bounds for axis 0 with size 100"));
        REQUIRE(predict(0, 1, NULL, NULL, NULL, NULL) == TRACEJIT_BAD_SIZE);
        REQUIRE(strstr(predict_error(), "no code for batch = 0, pairs = 1"));
        REQUIRE(predict_length_of_x(-1, 1) == -1 && predict_length_of_x(INT64_MAX, 1) == -1);
        REQUIRE(predict(INT32_MAX, 1, NULL, NULL, NULL, NULL) != TRACEJIT_OK);
        return 0;
    }""".replace("CALLS", "".join(f"call({n}, {m});" for n, m in sizes))
    got = run(FENCED + source, saved, given=b"".join(normal(n, 3).tobytes() for n, _ in sizes))
    expected = [predict(normal(n, 3), np.arange(2 * m + 1, dtype=np.int32) % n) for n, m in sizes]
    flat = np.concatenate([np.ravel(x) for x in tree.leaves(expected)])
    np.testing.assert_allclose(np.frombuffer(got, np.float32), flat, rtol=1e-5, atol=1e-5)
