"""Install the committed tree as a user would, and run the README's example.

    python scripts/check_release.py python3.11 python3.12 python3.13

It builds an sdist of HEAD, and a wheel from that sdist. Each interpreter then installs the wheel, and the
clone's git URL, into a new environment outside the checkout, with no C compiler on the PATH.
This needs the `dist` extra, git, and a package index.
"""

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The README's example differentiates (tanh(x @ w) - y) ** 2 at w = 0 and x = 1, for y from 0 to 4.
EXPECTED = [-2.0 * y for y in range(5) for _ in range(3)]
INSTALLED = """
import shutil, sys, tracejit
assert tracejit.__file__.startswith(sys.prefix), tracejit.__file__
assert not any(map(shutil.which, ["cc", "gcc", "clang", "c++", "g++", "as", "ld"]))
"""


def run(*command: str | Path, cwd: Path, env: dict[str, str] | None = None, fails: bool = False) -> str:
    """What a command printed: its errors if it is meant to fail, and otherwise its output."""
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if bool(done.returncode) != fails:
        sys.exit(f"{' '.join(map(str, command))}\nexited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stderr if fails else done.stdout


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(problem)


def build(clone: Path, folder: Path) -> Path:
    """The wheel, once it is known to hold the whole package and nothing else."""
    run(sys.executable, "-m", "build", "--outdir", folder, clone, cwd=clone.parent)
    (sdist,), (wheel,) = folder.glob("*.tar.gz"), folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    package = {name for name in names if ".dist-info/" not in name}
    tracked = {"tracejit/py.typed", *run("git", "ls-files", "tracejit", cwd=clone).splitlines()}
    require(package == tracked, f"the wheel and the repository differ in {sorted(package ^ tracked)}")
    require(any(name.endswith("/LICENSE") for name in names), "the wheel has no licence")
    for file in (sdist, wheel):
        print(f"{file.name}: {file.stat().st_size / 1e6:.1f} MB", flush=True)
    return wheel


def megabytes(folder: Path) -> float:
    return sum(file.lstat().st_size for file in folder.rglob("*")) / 1e6


def try_install(interpreter: str, requirement: str, example: str, folder: Path) -> str:
    """Install into a new environment, use it, and describe it."""
    run(interpreter, "-m", "venv", folder / "venv", cwd=folder)
    programs = folder / "venv" / "bin"
    (programs / "git").symlink_to(str(shutil.which("git")))
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PYTHON", "TRACEJIT_")) and name not in ("CC", "CXX", "VIRTUAL_ENV")
    }
    env |= {"PATH": str(programs), "TRACEJIT_CACHE_DIR": str(folder / "cache")}

    def python(*arguments: str, fails: bool = False, **variables: str) -> str:
        return run(programs / "python", *arguments, cwd=folder, env=env | variables, fails=fails)

    empty = megabytes(folder / "venv" / "lib")
    python("-m", "pip", "install", "--no-compile", requirement)
    size = megabytes(folder / "venv" / "lib") - empty
    python("-c", INSTALLED)
    (folder / "example.py").write_text(example)
    printed = python("-W", "error", "example.py")
    numbers = [float(number) for number in re.findall(r"-?\d+\.\d*", printed)]
    require(numbers == EXPECTED, f"the README's example printed\n{printed}")
    report = python("-m", "tracejit", "--check")
    for extra, call, variables in (
        ("cuda", "devices('gpu')", {}),
        ("mpi", "sharding.make_mesh((2,), ('x',))", {"PMI_SIZE": "2", "PMI_RANK": "0"}),
    ):
        message = python("-c", f"import tracejit; tracejit.{call}", fails=True, **variables)
        require(f"pip install '.[{extra}]'" in message, f"without the {extra} extra:\n{message}")
    versions = re.findall(r"^  (Python|numpy|scipy|llvmlite) +(\S+)", report, re.MULTILINE)
    return f"{', '.join(map(' '.join, versions))}; {size:.0f} MB without bytecode"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("interpreters", nargs="*", default=[sys.executable], help="names or paths")
    interpreters = parser.parse_args().interpreters
    for program in ("git", *interpreters):
        require(shutil.which(program), f"there is no program {program!r}. Install it, or give its path.")
    # A folder named build, which setuptools leaves behind, has no origin.
    builder = importlib.util.find_spec("build")
    require(builder and builder.origin, "the `dist` extra is not installed. Run: pip install '.[dist]'")
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        run("git", "clone", ROOT, clone, cwd=ROOT)
        example = re.findall(r"```python\n(.*?)```", (clone / "README.md").read_text(), re.DOTALL)[0]
        sources = {"wheel": str(build(clone, Path(scratch, "dist"))), "git URL": f"git+{clone.as_uri()}"}
        for interpreter in interpreters:
            path = os.path.abspath(str(shutil.which(interpreter)))
            for kind, requirement in sources.items():
                with tempfile.TemporaryDirectory() as folder:
                    print(
                        f"{kind}: ok on {try_install(path, requirement, example, Path(folder))}", flush=True
                    )


if __name__ == "__main__":
    main()
