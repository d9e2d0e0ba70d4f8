"""The disk cache: byte strings by key, in a folder that any number of one user's processes share.

It never raises. Whatever goes wrong, an entry is only missing, and the reason is logged at the DEBUG level.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.machinery
import logging
import os
import re
import stat
import struct
import time
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tracejit.runtime.package import ROOT
from tracejit.runtime.process.files import PARTIAL, replacing
from tracejit.runtime.settings import config

_IMPORTED_AT = time.time()
_BLOCK = 4096
"""The unit in which a file system gives out space, and so in which the cache counts it."""
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_LEDGER = "ledger"
"""Its length is the number of blocks in use. Appending to it is atomic, so it needs no lock."""
_ENTRY = re.compile(r"[0-9a-f]{64}")
_ABANDONED_SECONDS = 600
"""A half-written entry of this age has lost its writer."""

_logger = logging.getLogger("tracejit")


@functools.cache
def compiler_identity() -> bytes | None:
    """A digest of the package's source and of its toolchain. None if it was changed while in use."""
    digest = hashlib.sha256(f"{np.__version__} {ml_dtypes.__version__}".encode())
    for folder, folders, names in os.walk(ROOT):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(names):
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                if os.fstat(file.fileno()).st_ctime > _IMPORTED_AT:
                    return None  # this process runs the old code, and must not file its work under the new
                digest.update(name.encode() + file.read())
    for package in ("llvmlite", "mlir"):
        spec = importlib.machinery.PathFinder.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            # The names of the installed distributions hold their versions.
            beside = os.listdir(os.path.dirname(folder))
            digest.update(
                " ".join([folder, *sorted(x for x in beside if re.search("llvm|mlir", x))]).encode()
            )
    return digest.digest()


def _folder() -> str | None:
    """A folder that only this user can enter, since what is read from it runs as native code."""
    if config.cache_dir == "off" or compiler_identity() is None:
        return None
    folder = os.path.join(config.cache_dir, f"code-{os.getuid()}")
    if not os.path.lexists(folder):
        os.makedirs(config.cache_dir, 0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder private to this user")
    return folder


def is_enabled() -> bool:
    return config.cache_dir != "off"


def _name(key: bytes) -> str:
    return hashlib.sha256((compiler_identity() or b"") + key).hexdigest()


def _checksum(name: str, body: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(name.encode())
    digest.update(body)
    return digest.digest()


def read(key: bytes) -> list[bytes] | None:
    """What `write` stored under this key with this very compiler, or None."""
    try:
        if (folder := _folder()) is None:
            return None
        path = os.path.join(folder, name := _name(key))
        with open(path, "rb", buffering=0) as file:
            content = memoryview(file.read())
    except OSError as error:
        _logger.debug("the disk cache missed: %s", error)
        return None
    if content[:_CHECKSUM_BYTES] != _checksum(name, content[_CHECKSUM_BYTES:]):
        _logger.debug("the disk cache's entry %s is damaged", path)
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # so that it is evicted last
    parts, start = [], _CHECKSUM_BYTES
    while start < len(content):
        (length,) = struct.unpack_from("<Q", content, start)
        parts.append(bytes(content[start + 8 : start + 8 + length]))
        start += 8 + length
    return parts


def write(key: bytes, parts: Sequence[bytes]) -> None:
    body = b"".join(struct.pack("<Q", len(part)) + part for part in parts)
    blocks, limit = _blocks(_CHECKSUM_BYTES + len(body)), config.cache_bytes // _BLOCK
    try:
        if (folder := _folder()) is None or blocks > limit:
            return
        ledger = os.open(os.path.join(folder, _LEDGER), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        try:
            # Counted first, so that a writer that is killed is counted too.
            os.write(ledger, bytes(blocks))
            if not blocks < os.fstat(ledger).st_size <= limit:  # full, or the ledger is new
                os.ftruncate(ledger, _evict(folder, limit * 3 // 4 - blocks) + blocks)
        finally:
            os.close(ledger)
        name = _name(key)
        with replacing(os.path.join(folder, name), durable=False, mode=0o600) as file:
            file.write(_checksum(name, body) + body)
    except OSError as error:
        _logger.debug("the disk cache was not written: %s", error)


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _evict(folder: str, room: int) -> int:
    """Delete what was used longest ago, and what killed writers left. Returns the blocks still in use."""
    files, used = [], 0
    for entry in os.scandir(folder):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            if _ENTRY.fullmatch(entry.name):
                files.append((status.st_mtime_ns, _blocks(status.st_size), entry.path))
            elif entry.name.endswith(PARTIAL) and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                os.unlink(entry.path)
    is_full = False
    for _, blocks, path in sorted(files, reverse=True):
        is_full = is_full or used + blocks > room
        if is_full:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        else:
            used += blocks
    return used
