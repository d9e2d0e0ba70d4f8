"""`python -m tracejit script.py`: run a JAX program, unmodified, on tracejit. Also `--check`."""

from __future__ import annotations

import importlib.util
import os
import runpy
import sys
from types import TracebackType

from tracejit import compat

USAGE = """\
usage: python -m tracejit script.py [arguments]
       python -m tracejit -m module [arguments]
       python -m tracejit -c code [arguments]
       python -m tracejit --check

Runs a program as python would, except that `import jax` gives tracejit, under JAX's rules.
--check prints versions and devices, and runs a quick self-test on each device."""


def _run_script(path: str, arguments: list[str]) -> None:
    sys.argv = [path, *arguments]
    if not sys.flags.safe_path:  # the script's folder comes first, in place of the working directory
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    runpy.run_path(path, run_name="__main__")


def _run_code(code: str, arguments: list[str]) -> None:
    sys.argv = ["-c", *arguments]
    module = sys.modules["__main__"] = type(sys)("__main__")
    exec(compile(code, "<string>", "exec"), vars(module))


def _is_importable(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):  # a parent package exists, and its own import failed
            raise
        return False


def _programs_part(frames: TracebackType | None) -> TracebackType | None:
    """A traceback without the frames that started the program."""
    while frames and frames.tb_frame.f_code.co_filename in (__file__, runpy.run_path.__code__.co_filename):
        frames = frames.tb_next
    return frames


def _refuse(problem: str) -> int:
    print(f"tracejit: {problem}\n\n{USAGE}", file=sys.stderr)
    return 2


def main(arguments: list[str]) -> int:
    """Run the command line, and return the exit status."""
    if not arguments:
        return _refuse("expected a program to run.")
    first, *rest = arguments
    if first in ("-h", "--help"):
        print(USAGE)
        return 0
    if first == "--check":
        if rest:
            return _refuse(f"--check takes no arguments, but got {rest[0]!r}.")
        from tracejit.self_test import check_installation

        return 0 if check_installation() else 1
    if first in ("-m", "-c"):
        if not rest:
            return _refuse(f"{first} needs {'the name of a module' if first == '-m' else 'code'} after it.")
    elif first.startswith("-"):
        return _refuse(f"there is no option {first}. Python's own options go before `-m tracejit`.")
    elif not os.path.exists(first):
        return _refuse(f"there is no file {first!r}.")
    compat.install()
    try:
        if first == "-c":
            _run_code(rest[0], rest[1:])
        elif first != "-m":
            _run_script(first, rest)
        elif _is_importable(rest[0]):
            # pytest passes its arguments on to the workers that it starts, and nothing else.
            sys.argv = [
                *rest[:1],
                *(["-p", "tracejit.compat.activate"] if rest[0] == "pytest" else []),
                *rest[1:],
            ]
            runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        else:
            return _refuse(f"there is no module {rest[0]!r}.")
    except Exception as error:
        error.__traceback__ = _programs_part(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
