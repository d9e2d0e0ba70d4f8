"""`export.load_tree`."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import hashlib
import json
import keyword
import os
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit.api.devices import device_put
from tracejit.api.inspection import AbstractRef, ShapeDtypeStruct
from tracejit.api.refs import Ref
from tracejit.api.shared import Shared
from tracejit.api.variables import load, store
from tracejit.execution.serialization import MALFORMED, Unstorable, type_from
from tracejit.export.checkpoints import nodes, values
from tracejit.export.checkpoints.nodes import Path
from tracejit.export.checkpoints.tensors import TensorFile
from tracejit.export.errors import ForeignFileError, LoadError, NewerFileError
from tracejit.runtime import storable
from tracejit.runtime.settings import config
from tracejit.sharding.arrays import sharding_of
from tracejit.sharding.parts import local_part, make_array_from_callback
from tracejit.sharding.specs import NamedSharding, as_sharding
from tracejit.trace import dtypes
from tracejit.trace.array import Array
from tracejit.trace.arrays.conversion import scalar_type
from tracejit.trace.arrays.placement import adopt, committed_device
from tracejit.trace.nodes import DictKey

_NAME = "export.load_tree"
_ARRAYS = (Array, ShapeDtypeStruct, np.ndarray, np.generic)
_NUMBERS = (int, float, complex)
_TENSOR_KINDS = ("array", "numpy", "numpy scalar")
_VARIABLES: dict[str, Any] = {"shared": Shared, "ref": Ref}
_WEAKNESS = {0: False, 1: True, 2: dtypes.FROM_INTEGERS}

Node = dict[str, Any]


@functools.lru_cache(maxsize=1024)
def _record_class(name: str, fields: tuple[str, ...]) -> Any:
    """One class for equal named tuples, so that trees that are loaded apart have one structure."""
    is_valid = name.isidentifier() and not keyword.iskeyword(name)
    return collections.namedtuple(name if is_valid else "Record", fields, rename=True)


def _is_array(x: Any) -> bool:
    return isinstance(x, _ARRAYS) and not isinstance(x, str | bytes)


def _outline(x: Any) -> str:
    if _is_array(x):
        return f"{dtypes.name(x.dtype)}[{','.join(map(str, x.shape))}]"
    return "None" if x is None else nodes.with_article(type(x).__name__)


def _fits(x: Any, like: Any) -> bool:
    """Whether a stored array or number has the type of `like`. A weak dtype stands for its whole kind."""
    if not all(_is_array(y) or isinstance(y, _NUMBERS) for y in (x, like)):
        return False
    if tuple(getattr(x, "shape", ())) != tuple(getattr(like, "shape", ())):
        return False
    stored, wanted = (y.dtype if _is_array(y) else scalar_type(y)[0] for y in (x, like))  # type: ignore[index]
    wanted = wanted if wanted.isnative else wanted.newbyteorder("=")
    if not _is_array(x) or not _is_array(like) or getattr(like, "weak_type", False):
        return {stored, wanted} <= dtypes.ARITHMETIC and dtypes.kind(stored) == dtypes.kind(wanted)
    if config.narrow_inputs and not (isinstance(x, Array) and isinstance(like, Array | ShapeDtypeStruct)):
        return dtypes.NARROWER.get(stored, stored) == dtypes.NARROWER.get(wanted, wanted)
    return stored == wanted


def _placed(x: Array, like: Any) -> Array:
    """`x` where `like` is. Of a sharded array, a rank touches only its own part."""
    sharding, device = None, None
    if isinstance(like, Array):
        sharding, device = sharding_of(like), committed_device([local_part(like)])
    elif isinstance(like, ShapeDtypeStruct) and like._sharding is not None:
        sharding = as_sharding(_NAME, like.sharding)
        device = None if isinstance(sharding, NamedSharding) else sharding.device
    if isinstance(sharding, NamedSharding) and sharding.mesh.is_multi_process:
        whole, weakness = x.to_numpy(), x.weakness
        x = make_array_from_callback(x.shape, sharding, lambda index: adopt(np.asarray(whole[index])))
        x = x.with_weak_type(weakness)
    elif isinstance(sharding, NamedSharding):  # on logical devices, where the array only records it
        x = device_put(x, sharding)
    return x if device is None else device_put(x, device)


def _listed(names: Sequence[Any], most: int = 5) -> str:
    return ", ".join(map(str, names[:most])) + f" and {len(names) - most} more" * (len(names) > most)


class _Loader:
    def __init__(self, file: TensorFile) -> None:
        self.file = file
        self.updates: dict[Shared | Ref, tuple[Any, Array]] = {}
        """For each variable of `like`, its tensor and its value. None is set until everything has matched."""

    def mismatch(self, path: Path, problem: str) -> NoReturn:
        raise self.file.error(ValueError, f"does not match `like`: {nodes.place(path)} {problem}")

    def differs(self, path: Path, stored: str, like: str) -> NoReturn:
        self.mismatch(path, f"is {stored} in the file, but {like} in `like`")

    def fitted(self, x: Any, like: Any, path: Path) -> Any:
        if not _fits(x, like):
            self.differs(path, _outline(x), _outline(like))
        return _placed(x, like) if isinstance(x, Array) else x

    def update(self, variable: Shared | Ref, tensor: Any, x: Array, path: Path) -> Shared | Ref:
        x = self.fitted(x, load(variable).with_weak_type(False), path)
        if self.updates.setdefault(variable, (tensor, x))[0] != tensor:
            self.mismatch(path, f"is a {variable.noun} that `like` holds twice, but the file has two values")
        return variable


class _OrdinaryLoader(_Loader):
    """For a file that has only named tensors."""

    def __init__(self, file: TensorFile) -> None:
        super().__init__(file)
        self._used: set[str] = set()
        self.tensors = {}
        for name, (type, _) in file.entries.items():
            if type.dtype == dtypes.BOOL:
                file.require_bools(name)
            try:
                self.tensors[name] = adopt(file.tensor(name, type))
            except ValueError:
                raise file.damaged(f"the tensor {name!r} has the impossible type {type}") from None

    def load(self, like: Any) -> Any:
        if like is None:
            return self.tensors
        tree = self._like(like, ())
        if unused := [repr(name) for name in self.tensors if name not in self._used]:
            self.mismatch((), f"has no place for the file's {_listed(unused)}")
        return tree

    def _like(self, like: Any, path: Path) -> Any:
        name, is_shared = nodes.tensor_name(path), isinstance(like, Shared | Ref)
        if is_shared or _is_array(like) or (isinstance(like, _NUMBERS) and name in self.tensors):
            if name not in self.tensors:
                self.mismatch(path, f"would be the tensor {name!r}, which the file lacks")
            if name in self._used:
                self.mismatch(path, f"would be the tensor {name!r}, and so would another leaf")
            self._used.add(name)
            x = self.tensors[name]
            return self.update(like, name, x, path) if is_shared else self.fitted(x, like, path)
        if (found := nodes.opened(_NAME, like, path)) is None:
            return like
        return found.rebuild([self._like(x, (*path, step)) for step, x in zip(found.steps, found.children)])


class _TreeLoader(_Loader):
    """For a file that `save_tree` wrote."""

    def __init__(self, file: TensorFile, verify: bool) -> None:
        super().__init__(file)
        self._variables: dict[int, Shared | Ref] = {}
        with self._reading():
            if (version := int(file.metadata[nodes.VERSION_KEY])) > nodes.VERSION:
                problem = f"has format version {version}, which is newer than this tracejit's {nodes.VERSION}"
                raise file.error(NewerFileError, f"{problem}. Upgrade tracejit")
            _, text, checksums, digest = map(file.metadata.__getitem__, nodes.KEYS)
            if version < 1 or hashlib.sha256((text + checksums).encode()).hexdigest() != digest:
                raise file.damaged("its manifest does not match its checksum")
            manifest = json.loads(text)
            names = [name for name, _ in manifest["tensors"]]
            if changed := sorted(file.entries.keys() ^ names):
                raise file.damaged(f"its manifest and its header disagree on {_listed(changed)}")
            for number, name in enumerate(names if verify else ()):
                if file.checksum(name) != int(checksums[8 * number : 8 * number + 8], 16):
                    raise file.damaged(f"the tensor {name!r} does not match its checksum")
            self._tensors = [file.tensor(name, type_from(type)) for name, type in manifest["tensors"]]
            self._root: Node = manifest["tree"]

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except LoadError:
            raise
        except MALFORMED as error:
            raise self.file.damaged(f"its manifest cannot be read ({error!r})") from None

    def load(self, like: Any) -> Any:
        if like is not None:
            return self._like(self._root, like, ())
        with self._reading():
            return self._alone(self._root)

    def _leaf(self, node: Node) -> Any:
        """For a variable, its value."""
        if node["kind"] in ("function", "value"):
            return values.decode(node.get("value"))
        host = self._tensors[node["tensor"]]
        if node["kind"] in ("numpy", "numpy scalar"):
            return host.copy() if node["kind"] == "numpy" else host[()]
        return adopt(host).with_weak_type(_WEAKNESS[node["weak"]])

    def _new_variable(self, node: Node, value: Array) -> Shared | Ref:
        if node["tensor"] not in self._variables:
            self._variables[node["tensor"]] = _VARIABLES[node["kind"]](value)
        return self._variables[node["tensor"]]

    def _alone(self, node: Node) -> Any:
        kind = node["kind"]
        if kind in _VARIABLES:
            return self._new_variable(node, self._leaf(node))
        if "children" not in node:
            return self._leaf(node)
        children = [self._alone(child) for child in node["children"]]
        if kind == "sparse":
            from tracejit.export.checkpoints import matrices

            return matrices.rebuilt(node, children)
        if kind == "deque":
            return collections.deque(children, node["maxlen"])
        if kind in ("list", "tuple"):
            return children if kind == "list" else tuple(children)
        keys = values.decode(node["keys"])
        if kind == "namedtuple":
            own: Any = storable.by_name.get(node.get("stored_as", ""))
            is_own = isinstance(own, type) and getattr(own, "_fields", None) == keys
            return (own if is_own else _record_class(node["class"], keys))._make(children)
        if len(set(keys)) < len(keys):  # only the author's classes told them apart
            keys = range(len(keys))
        static = {name: values.decode(x) for name, x in node.get("static", {}).items() if name not in keys}
        cls = collections.OrderedDict if node["class"] == "OrderedDict" else dict
        return cls(zip(keys, children), **static)

    def _outline(self, node: Node) -> str:
        if node["kind"] in ("function", *_VARIABLES):
            return "a shared variable" if node["kind"] == "shared" else f"a {node['kind']}"
        if "children" in node:
            return nodes.with_article(node.get("class") or node["kind"])
        return _outline(self._leaf(node))

    def _like(self, node: Node, like: Any, path: Path) -> Any:
        kind = node["kind"]
        if kind in _VARIABLES:
            if type(like) is _VARIABLES[kind]:
                return self.update(like, node["tensor"], self._leaf(node), path)
            if kind == "ref" and isinstance(like, AbstractRef):
                return self._new_variable(node, self.fitted(self._leaf(node), like, path))
        elif isinstance(like, Shared | Ref | AbstractRef):
            self.differs(path, self._outline(node), "a shared variable" if type(like) is Shared else "a ref")
        elif nodes.is_matrix(like):
            if kind == "sparse":
                return self._matrix(node, like, path)
        elif (found := None if _is_array(like) else nodes.opened(_NAME, like, path)) is not None:
            if found.kind == kind:
                return self._container(node, found, path)
        elif kind in _TENSOR_KINDS:
            return self.fitted(self._leaf(node), like, path)
        elif kind == "value":
            return self._value(node["value"], like, path)
        elif kind == "function" and (callable(like) or type(like) is object):
            return like
        self.differs(path, self._outline(node), _outline(like))

    def _value(self, data: Any, like: Any, path: Path) -> Any:
        x = values.decode(data)
        if isinstance(data, dict) and "enum" in data:
            if isinstance(like, enum.Enum):
                with contextlib.suppress(KeyError):
                    members: list[Any] = [
                        type(like)[name] for name in x.split("|")
                    ]  # a Flag may have several
                    return functools.reduce(lambda first, second: first | second, members)
            self.differs(path, f"the member {x} of an enum", _outline(like))
        if isinstance(x, _NUMBERS):
            self.fitted(x, like, path)
            return type(like)(x) if isinstance(like, enum.Enum) else x
        if not isinstance(like, np.dtype if isinstance(x, np.dtype) else type(x)):
            self.differs(path, _outline(x), _outline(like))
        return x

    def _matrix(self, node: Node, like: Any, path: Path) -> Any:
        from tracejit.export.checkpoints import matrices

        described, arrays = matrices.taken_apart(like)
        stored, wanted = (f"a {x['class']} of the shape {tuple(x['shape'])}" for x in (node, described))
        if stored != wanted:
            self.differs(path, stored, wanted)
        pairs = zip(node["children"], arrays.items())
        return matrices.rebuilt(node, [self._like(child, x, (*path, step)) for child, (step, x) in pairs])

    def _container(self, node: Node, like: nodes.Container, path: Path) -> Any:
        children = node["children"]
        if "keys" in node:
            children = self._in_order(node, like, path)
        elif len(children) != len(like.children):
            self.mismatch(
                path, f"has the length {len(children)} in the file, but {len(like.steps)} in `like`"
            )
        for name in sorted(like.static.keys() & node.get("static", {})):
            stored, wanted = node["static"][name], values.encode(like.static[name], partial=True)
            if stored != wanted and (then := values.decode(stored)) != (now := values.decode(wanted)):
                self.differs(path, f"{self._outline(node)} with {name}={then!r}", f"has {name}={now!r}")
        triples = zip(children, like.children, like.steps)
        return like.rebuild([self._like(child, x, (*path, step)) for child, x, step in triples])

    def _in_order(self, node: Node, like: nodes.Container, path: Path) -> list[Node]:
        """The stored children, in the order of those of `like`."""
        try:
            wanted = [json.dumps(key) for key in nodes.encoded_keys(like)]
        except Unstorable as error:
            self.mismatch(path, f"has a key in `like` that no file can have, {error.args[0]!r}")
        keys = [json.dumps(key) for key in node["keys"]]
        if keys == wanted:
            return node["children"]
        stored = dict(zip(keys, node["children"]))
        if len(stored) < len(keys) or len(set(wanted)) < len(wanted):
            self.mismatch(path, "has other children in the file than in `like`")
        step = type(like.steps[0]) if like.steps else DictKey
        step = step if step in nodes.STEPS else DictKey
        missing = [nodes.place((*path, x)) for key, x in zip(wanted, like.steps) if key not in stored]
        extra = [
            nodes.place((*path, step(values.decode(json.loads(key)))))
            for key in sorted(stored.keys() - {*wanted})
        ]
        if missing or extra:
            parts = [
                f"{who} lacks {_listed(x)}" for who, x in (("the file", missing), ("`like`", extra)) if x
            ]
            raise self.file.error(ValueError, f"does not match `like`: {', and '.join(parts)}")
        return [stored[key] for key in wanted]


def load_tree(path: str | os.PathLike[str], like: Any = None, *, verify: bool = True) -> Any:
    """The pytree that `save_tree` wrote, or a dict of the tensors of any other safetensors file.

    Loading runs no code from the file, so your classes come from `like`, a tree with the same structure,
    shapes and dtypes, whose arrays may be ShapeDtypeStructs. It also gives functions, devices and shardings,
    and its shared variables and refs are set. Without it, an object becomes a dict of its fields.

    A file over 16 MiB is memory-mapped. `verify=False` skips the checksums, so that no tensor is read before
    it is used. A file that cannot be used raises a `LoadError`, and one that differs from `like` ValueError.
    """
    path = os.fsdecode(path)
    with open(path, "rb") as stream:
        file = TensorFile(path, stream)
        if file.metadata.get("format") == "tracejit":
            raise file.error(ForeignFileError, "holds an exported function. Open it with export.load")
        is_ours = not file.metadata.keys().isdisjoint(nodes.KEYS)
        loader = _TreeLoader(file, verify) if is_ours else _OrdinaryLoader(file)
    tree = loader.load(like)
    for variable, (_, value) in loader.updates.items():
        store(variable, value.with_weak_type(False))
    return tree
