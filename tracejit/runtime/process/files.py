"""Writing a file so that no reader, and no crash, ever sees half of it."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import BinaryIO

PARTIAL = ".partial"
_DESCRIPTORS = "/proc/self/fd"


def _open_unnamed(folder: str, mode: int) -> int | None:
    """A file that vanishes even if the process is killed. None where the system has no such files."""
    if not hasattr(os, "O_TMPFILE") or not os.path.isdir(_DESCRIPTORS):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode)
    except OSError:  # if the folder is at fault, making a named file will say so
        return None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True, mode: int = 0o666) -> Iterator[BinaryIO]:
    """A new file that replaces `path` if the block succeeds. A `durable` one survives a power cut."""
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}{PARTIAL}")
    if os.path.isdir(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    unnamed = _open_unnamed(os.path.dirname(path), mode) if durable else None
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        descriptor = os.open(temporary, flags, mode) if unnamed is None else unnamed
    except OSError as error:
        raise type(error)(error.errno, error.strerror, path) from None
    try:
        with open(descriptor, "wb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(descriptor, os.stat(path).st_mode & 0o777)
            yield file
            if durable:
                file.flush()
                os.fsync(descriptor)
            if unnamed is not None:  # only with `src_dir_fd`, which is ignored, does Python follow the link
                os.link(f"{_DESCRIPTORS}/{unnamed}", temporary, src_dir_fd=unnamed)
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
