"""tracejit in a real IPython kernel, one cell at a time."""

import re
import shutil
import textwrap

import pytest
from jupyter_client.manager import start_new_kernel


class Kernel:
    def __init__(self, client):
        self.client = client

    def outputs(self, code):
        """What a cell shows. `self.cell` is then its name."""
        messages = []
        reply = self.client.execute_interactive(
            textwrap.dedent(code), output_hook=messages.append, timeout=120
        )
        self.cell = f"In[{reply['content']['execution_count']}]"
        return [message["content"] for message in messages]

    def run(self, code, kind="text/plain"):
        outputs = self.outputs(code)
        assert not [x["traceback"] for x in outputs if "traceback" in x]
        return "".join(x.get("text") or x.get("data", {}).get(kind, "") for x in outputs).strip()

    def traceback(self, code):
        """The frames of the cell's error, and its message."""
        (error,) = [x for x in self.outputs(code) if "traceback" in x]
        _, _, *frames, message = [re.sub(r"\x1b\[[\d;]*m", "", part) for part in error["traceback"]]
        return frames, message


@pytest.fixture(scope="module")
def client():
    manager, client = start_new_kernel()
    yield client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.fixture
def kernel(client):
    kernel = Kernel(client)
    kernel.run("%reset -f")
    kernel.run("import numpy as np, tracejit, tracejit.numpy as tnp\nfrom tracejit import *")
    return kernel


@pytest.mark.parametrize(
    ("fault", "call"),
    [
        ("x @ tnp.ones((4, 4))", "jit(f)(tnp.ones(3))"),
        ("x @ tnp.ones((4, 4))", "jit(vmap(grad(f)))(tnp.ones((2, 3)))"),
        ("x if x > 0 else -x", "jit(f)(1.0)"),
        ("tnp.ones(3)[x]", "jit(f)(7)"),
        ("tnp.ones(3)[x]", "lax.map(f, tnp.arange(5))"),
        ("tnp.log(x)", "with debug_nans(): jit(f)(-1.0)"),
    ],
)
def test_a_traceback_is_short_and_its_message_names_the_users_line(kernel, fault, call):
    kernel.run(f"def f(x):\n    x = x + 0\n    return {fault}")
    place = f"Cell {kernel.cell}, line 3"
    frames, message = kernel.traceback(call)
    # Only an error that is raised while tracing has a frame of `f`. The others name its line in the message.
    expected = [f"Cell {kernel.cell}, line 1", *[place] * (" if " in fault or "@" in fault)]
    assert [frame.partition("\n")[0].partition(", in ")[0] for frame in frames] == expected
    assert message.endswith(f"at {place}: return {fault}") and ".py" not in message


def test_explain_and_pictures_name_cells(kernel):
    kernel.run("def helper(x):\n    return tnp.log(1 + x)")
    first = kernel.cell
    kernel.run("def f(x):\n    return helper(x) * x")
    second = kernel.cell
    text, page = (kernel.run("explain(f, tnp.ones(8))", kind) for kind in ("text/plain", "text/html"))
    picture = kernel.run("print(make_ir(f)(tnp.ones(8)).to_dot())").replace("&#93;", "]")
    assert f"Cell {first}, line 2: return tnp.log(1 + x)" in text
    assert all(f"{cell}:2" in shown for cell in (first, second) for shown in (page, picture))
    assert ("<svg" in page) == bool(shutil.which("dot"))
    assert ".py" not in text + page + picture


def test_what_a_later_cell_redefines_is_followed(kernel):
    kernel.run("scale, offsets = 2, np.zeros(1)\ndef inner(x): return x\ndef helper(x): return inner(x)")
    kernel.run("class Unit:\n    def size(self): return 1")
    kernel.run("f = jit(lambda x: scale * helper(x) * Unit().size() + offsets[0])\ng = jit(grad(f))")
    for cell, expected in [
        ("pass", "6.0 2.0"),
        ("scale = 10", "30.0 10.0"),
        ("offsets = np.ones(1)", "31.0 10.0"),
        ("def inner(x): return x * x", "91.0 60.0"),
        ("@jit\ndef helper(x): return -inner(x)", "-89.0 -60.0"),
        ("def inner(x): return x", "-29.0 -10.0"),
        ("class Unit:\n    def size(self): return 2", "-59.0 -20.0"),
    ]:
        kernel.run(cell)
        assert kernel.run("print(f(3.0), g(3.0))") == expected, cell
        assert kernel.run("print(f(3.0), g(3.0))") == expected, cell


def test_a_cell_that_redefines_nothing_traces_nothing(kernel):
    kernel.run("@jit\ndef f(x):\n    print('tracing')\n    return x")
    assert [kernel.run(cell) for cell in ("y = f(1.0)", "other = 1", "y = f(2.0)")] == ["tracing", "", ""]


def test_a_helper_that_autoreload_replaces_is_followed(kernel, tmp_path):
    module = tmp_path / "edited.py"
    module.write_text("def helper(x):\n    return x + 1\n")
    kernel.run(f"import os, sys\nsys.path.append({str(tmp_path)!r})\n%load_ext autoreload\n%autoreload 2")
    kernel.run("from edited import helper\nf = jit(lambda x: helper(x))")
    assert kernel.run("print(f(1), f(1))") == "2 2"
    kernel.run(f"""
        with open({str(module)!r}, "w") as file:
            file.write("def helper(x):\\n    return x + 100\\n")
        os.utime(file.name, (os.path.getmtime(file.name) + 5,) * 2)
    """)
    assert kernel.run("print(helper(1), f(1))\n%autoreload 0") == "101 101"


@pytest.mark.parametrize(
    "options",
    [
        "",
        "precision=2, suppress=True",
        "threshold=5, edgeitems=1",
        "linewidth=40, sign='+'",
        "formatter={'float': '<{:.1f}>'.format}",
        "override_repr=lambda x: f'{x.size} numbers'",
    ],
)
def test_arrays_print_like_numpys(kernel, options):
    kernel.run(f"saved = np.get_printoptions()\nnp.set_printoptions({options})")
    try:
        for shape in [(), (0,), (2, 0), (3,), (11,), (18,), (3, 4), (40, 50)]:
            kernel.run(f"a = (np.arange(np.prod({shape})) / 7).astype('f4').reshape({shape})")
            kernel.run("x = jit(lambda x: x)(a)")
            assert kernel.run("x").replace("Array", "array") == kernel.run("a")
            assert kernel.run("print(x)") == kernel.run("print(a)")
    finally:
        kernel.run("np.set_printoptions(**saved)")


def test_a_progress_bar_needs_no_widgets(kernel):
    shown = kernel.run("lax.fori_loop(0, 50, lambda _, y: y + 1, 0.0, progress=True);")
    assert "50/50" in shown and "Warning" not in shown


def test_timeit_does_all_the_work_of_every_call(kernel):
    """A callback at the end of the work notes each result, which must be there when the call returns."""
    kernel.run("""
        done = []
        @jit
        def f(x):
            y = lax.fori_loop(0, 100, lambda _, y: y + 1, x)
            debug.callback(done.append, y[0])
            return y
        x, counts = tnp.zeros(100_000), []
    """)
    kernel.run("%timeit -n 3 -r 2 f(x); counts.append(len(done))")
    assert kernel.run("print(counts, {float(y) for y in done})") == "[1, 2, 3, 4, 5, 6] {100.0}"


@pytest.mark.parametrize(
    ("cell", "waits"),
    [("y = f(x)", 0), ("%timeit -n 3 -r 2 f(x)", 6), ("%time y = f(x)", 1), ("%time f(x)", 1)],
)
def test_a_gpu_call_waits_only_while_it_is_timed(kernel, cell, waits):
    kernel.run("""
        from unittest import mock
        from tracejit.gpu_nvptx.gpus import open_gpu
        f, x = jit(tnp.tanh), device_put(np.ones(4), devices("gpu-sim")[0])
        f(x)
        patch = mock.patch.object(open_gpu(x.device).driver, "synchronize")
        waiting = patch.start()
    """)
    kernel.run(cell)
    assert kernel.run("patch.stop()\nprint(waiting.call_count)") == str(waits)
