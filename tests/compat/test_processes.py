"""The other ways in: child processes, IPython, pytest, and a machine without JAX."""

import textwrap

from tests.compat.commands import python

WORKERS = """
import multiprocessing, subprocess, sys
from concurrent.futures import ProcessPoolExecutor
import jax.numpy as jnp

def work(index):
    return jnp.arange(3)[index]

if __name__ == "__main__":
    for method in "spawn", "forkserver":
        with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
            result = pool.submit(work, 7).result()
        print(type(result).__module__.partition(".")[0], result, result.dtype, flush=True)
    subprocess.run([sys.executable, "-c", "import sys; print('tracejit' in sys.modules)"])
"""


def test_workers_inherit_the_mode_and_other_subprocesses_do_not(tmp_path):
    (tmp_path / "main.py").write_text(WORKERS)
    done = python("-m", "tracejit", "main.py", cwd=tmp_path)
    assert done.stdout == "tracejit 2 int32\n" * 2 + "False\n", done.stderr


def test_the_plugin_for_pytest(tmp_path):
    test = "import jax\ndef test(): assert jax.__spec__.origin == 'tracejit'"
    (tmp_path / "test_it.py").write_text(test)
    plugin = "-p", "tracejit.compat.activate"
    done = python("-m", "pytest", *plugin, "-W", "error", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "1 passed" in done.stdout, done.stdout + done.stderr


def test_the_extension_for_ipython_where_jax_is_not_installed():
    code = """
        import sys
        from importlib import machinery, metadata, util

        class WithoutJax(machinery.PathFinder):
            @classmethod
            def find_spec(cls, name, path=None, target=None):
                return None if name in ("jax", "jaxlib") else super().find_spec(name, path, target)

        sys.meta_path[sys.meta_path.index(machinery.PathFinder)] = WithoutJax
        import tracejit
        tracejit.load_ipython_extension(None)
        import jax, jaxlib.version, jaxlib.xla_client
        from tests.probes import raises

        with raises(NotImplementedError, "jaxlib.xla_client.Client", "not installed"):
            jaxlib.xla_client.Client()
        assert metadata.version("jax") == f"{jax.__version__}+tracejit.{tracejit.__version__}"
        assert not any("tracejit." in x.version for x in metadata.distributions())
        print(util.find_spec("jax").origin, jaxlib.version.__version__ == jax.__version__)
    """
    done = python("-W", "error", "-c", textwrap.dedent(code))
    assert done.stdout == "tracejit True\n", done.stderr
