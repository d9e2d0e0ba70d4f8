"""`export.save_tree`."""

from __future__ import annotations

import collections
import functools
import hashlib
import inspect
import json
import math
import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np

from tracejit.api.inspection import ShapeDtypeStruct
from tracejit.api.refs import Ref, value_of
from tracejit.api.shared import Shared
from tracejit.execution.serialization import Unstorable
from tracejit.export import container
from tracejit.export.checkpoints import nodes, values
from tracejit.export.checkpoints.nodes import Path
from tracejit.export.checkpoints.tensors import MAX_HEADER_BYTES, METADATA
from tracejit.runtime import storable
from tracejit.runtime.buffers import ALIGNMENT, bytes_of
from tracejit.runtime.mpi import ranks
from tracejit.runtime.package import VERSION
from tracejit.runtime.process.files import replacing
from tracejit.trace import dtypes
from tracejit.trace.array import Array, Concrete
from tracejit.trace.arrays.conversion import conversion_advice
from tracejit.trace.arrays.placement import shard_of
from tracejit.trace.errors import located
from tracejit.trace.tracing.tracer import current_trace
from tracejit.trace.types import ArrayType

_NAME = "export.save_tree"


def _refuse(path: Path, problem: str, kind: type[Exception] = TypeError) -> NoReturn:
    raise located(kind, f"{_NAME}: {nodes.place(path)} {problem}")


def _is_code(x: Any) -> bool:
    """Whether leaving it out loses no data: a function or a class, or a mere marker."""
    if isinstance(x, functools.partial):
        given = (x.func, *x.args, *x.keywords.values())
        return all(_is_code(part) or _is_plain(part) for part in given)
    if inspect.ismethod(x):
        return _is_code(x.__self__)
    if inspect.isroutine(x) or isinstance(x, type | np.ufunc) or type(x) is object:
        return True
    is_ours = type(x).__module__.startswith("tracejit.")
    has_no_state = not getattr(x, "__dict__", None) and not getattr(x, "__slots__", None)
    return callable(x) and (is_ours or has_no_state or _is_code(getattr(x, "__wrapped__", None)))


def _is_plain(x: Any) -> bool:
    try:
        values.encode(x)
    except Unstorable:
        return False
    return True


class _Contents:
    """A tree as a manifest and named tensors. No array is read, so a bad leaf is found before any work."""

    def __init__(self, tree: Any) -> None:
        self._arrays: list[tuple[str, ArrayType, Any]] = []
        self._variables: dict[Shared | Ref, Any] = {}
        described = self._describe(tree, ())
        names = self._unique_names()
        self.tensors = {name: (type, x) for name, (_, type, x) in zip(names, self._arrays)}
        listed = [[name, str(type)] for name, (type, _) in self.tensors.items()]
        self.manifest = json.dumps({"tracejit": VERSION, "tensors": listed, "tree": described})
        # The format allows no gaps. In this order a tensor is as aligned as its size, up to a cache line.
        self.order = sorted(names, key=lambda name: -math.gcd(self.tensors[name][0].nbytes, ALIGNMENT))

    def _unique_names(self) -> list[str]:
        """A name that is taken gets a number, and never one that another array has by right."""
        wanted, given = {name for name, _, _ in self._arrays}, {METADATA: None}
        counts: collections.Counter[str] = collections.Counter()
        for name, _, _ in self._arrays:
            unique = name
            while unique in given or (unique != name and unique in wanted):
                counts[name] += 1
                unique = f"{name}~{counts[name] + 1}"
            given[unique] = None
        return list(given)[1:]

    def _describe(self, node: Any, path: Path) -> dict[str, Any]:
        if isinstance(node, Array | np.ndarray | np.generic) and not isinstance(node, str | bytes):
            return self._array(node, path)
        if isinstance(node, Shared | Ref):
            if node not in self._variables:
                kind, value = (
                    ("ref", value_of(node)) if isinstance(node, Ref) else ("shared", node.snapshot())
                )
                self._variables[node] = {**self._array(value, path), "kind": kind}
            return self._variables[node]
        if nodes.is_matrix(node):
            from tracejit.export.checkpoints import matrices

            described, arrays = matrices.taken_apart(node)
            children = [self._describe(x, (*path, step)) for step, x in arrays.items()]
            return {"kind": "sparse", **described, "children": children}
        if (found := nodes.opened(_NAME, node, path)) is not None:
            return self._container(node, found, path)
        if not isinstance(node, tuple) and _is_plain(node):
            return {"kind": "value", "value": values.encode(node)}
        if _is_code(node):
            return {"kind": "function"}
        if isinstance(node, ShapeDtypeStruct):
            _refuse(path, "is a ShapeDtypeStruct, which has no data to save.")
        advice = (
            conversion_advice(node) or "Register its class as a pytree, or save its state as plain values."
        )
        _refuse(path, f"is {nodes.with_article(type(node).__name__)}, which cannot be stored. {advice}")

    def _container(self, node: Any, found: nodes.Container, path: Path) -> dict[str, Any]:
        described: dict[str, Any] = {"kind": found.kind}
        if found.kind in ("dict", "namedtuple", "object"):
            try:
                described |= {"class": type(node).__name__, "keys": nodes.encoded_keys(found)}
            except Unstorable as error:
                problem = f"has a key that holds a {type(error.args[0]).__name__}, which cannot be stored"
                _refuse(path, f"{problem}. Use strings, numbers or tuples of them.")
        if found.kind == "deque":
            described["maxlen"] = node.maxlen
        if found.static:
            described["static"] = {name: values.encode(x, partial=True) for name, x in found.static.items()}
        if found.kind == "namedtuple" and type(node) in storable.names:
            described["stored_as"] = storable.names[type(node)]
        children = [self._describe(x, (*path, step)) for step, x in zip(found.steps, found.children)]
        return {**described, "children": children}

    def _array(self, x: Any, path: Path) -> dict[str, Any]:
        if isinstance(x, Array):
            if not isinstance(x, Concrete):
                _refuse(path, "is a tracer, which has no data. Return it from the transform, and save that.")
            if x.is_deleted():
                advice = "Save that function's result."
                _refuse(path, f"was donated to a jitted function, and has no data. {advice}", RuntimeError)
            type, described = x.type, {"kind": "array", "weak": int(x.weakness)}
        else:
            if hasattr(x, "_mask"):
                _refuse(path, f"is a masked array. {conversion_advice(x)}")
            if (dtype := x.dtype if x.dtype.isnative else x.dtype.newbyteorder("=")) not in dtypes.ANY:
                _refuse(path, f"has the dtype {x.dtype}, which cannot be stored. Convert it.")
            type = ArrayType(x.shape, dtype)
            described = {"kind": "numpy" if isinstance(x, np.ndarray) else "numpy scalar"}
        self._arrays.append((nodes.tensor_name(path), type, x))
        return {**described, "tensor": len(self._arrays) - 1}

    def data(self) -> Iterator[np.ndarray]:
        """Each tensor's bytes in the file's order, fetched from a GPU or gathered only in its turn."""
        for type, x in map(self.tensors.__getitem__, self.order):
            yield bytes_of(x.to_numpy() if isinstance(x, Array) else np.asarray(x, type.dtype))

    def header(self, checksums: dict[str, int]) -> bytes:
        """Its length does not depend on the checksums, so it can be written last."""
        entries, end = {}, 0
        for name in self.order:
            type = self.tensors[name][0]
            entries[name] = {**container.described(type), "data_offsets": [end, end + type.nbytes]}
            end += type.nbytes
        sums = "".join(f"{checksums.get(name, 0):08x}" for name in self.tensors)
        digest = hashlib.sha256((self.manifest + sums).encode()).hexdigest()
        metadata = dict(zip(nodes.KEYS, (str(nodes.VERSION), self.manifest, sums, digest)))
        header = json.dumps({METADATA: metadata, **entries}, separators=(",", ":")).encode()
        header += b" " * (-(8 + len(header)) % ALIGNMENT)
        if len(header) > MAX_HEADER_BYTES:
            problem = f"needs a header of {len(header):,} bytes, and safetensors allows {MAX_HEADER_BYTES:,}"
            _refuse((), f"{problem}. Put long lists of numbers in arrays.", ValueError)
        return struct.pack("<Q", len(header)) + header


def _write(path: str, contents: _Contents, start: int, data: Iterable[np.ndarray]) -> None:
    checksums = {}
    with replacing(path) as file:
        file.seek(start)
        for name, x in zip(contents.order, data):
            checksums[name] = zlib.crc32(x.data)
            container.write_in_chunks(file, x)
        file.seek(0)
        file.write(contents.header(checksums))


def _write_together(job: ranks.World, path: str, contents: _Contents, start: int) -> None:
    """Rank 0 writes. Every rank takes part in each gather, and waits for the outcome."""
    digest = zlib.crc32(repr((os.path.abspath(path), contents.order)).encode()) + 1
    with job.exclusive():
        try:
            job.agree(digest, 0, ())
        except ranks.RankMismatchError:
            problem = "the tree has sharded arrays, so every rank must save it, to the same path"
            raise located(ranks.RankMismatchError, f"{_NAME}: {problem}.") from None
        data, failure = contents.data(), None
        try:
            if job.rank == 0:
                _write(path, contents, start, data)
        except OSError as error:
            failure = error
        collections.deque(data, maxlen=0)
        job.agree(digest, 0, ())
        code = np.array([0 if failure is None else failure.errno or -1], np.int64)
        job.call(job.everyone, "bcast", code)
    if number := int(code[0]):
        raise failure or OSError(number, f"{os.strerror(number)} on rank 0", path)


def save_tree(path: str | os.PathLike[str], tree: Any) -> None:
    """Write a pytree to a safetensors file, for `load_tree`. The file holds data only, and no pickle.

    Its leaves may be arrays on any device, NumPy arrays, numbers, strings, sparse matrices, shared variables
    and refs. Functions are left out, and anything else is an error. If it has sharded arrays, every rank
    must make this call. If saving fails, a file that was already there stays whole, and arrays that were
    loaded from that file never change.
    """
    if not isinstance(path, str | bytes | os.PathLike):
        raise located(
            TypeError, f"{_NAME}: expected a path and then a tree, but got a {type(path).__name__}."
        )
    if (trace := current_trace.get()) is not None:
        problem = f"a file cannot be written inside {trace.name}, which does not run once for each call"
        raise located(TypeError, f"{_NAME}: {problem}. Save outside it, or from debug.callback.")
    path, contents = os.fsdecode(path), _Contents(tree)
    start = len(contents.header({}))
    if any(shard_of(x) for _, x in contents.tensors.values()) and (job := ranks.world()):
        _write_together(job, path, contents, start)
    else:
        _write(path, contents, start, contents.data())
