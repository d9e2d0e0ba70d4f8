"""`export.export` and `deserialize`. JAX's spelling of them is tested in tests/peers."""

import collections
import dataclasses
import json
import pathlib
from typing import Any, NamedTuple

import numpy as np
import pytest

import tracejit
import tracejit.numpy as tnp
from tests.probes import assert_close, raises
from tracejit import ShapeDtypeStruct, export, grad, jit, tree, vmap
from tracejit.export import structures

SAMPLES = pathlib.Path(__file__).with_name("samples")
X = np.float64([1, 2])


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass
class Scaled:
    value: Any
    factor: int = dataclasses.field(default=2, metadata={"static": True})


export.register_namedtuple_serialization(Pair, serialized_name="tests.Pair")
export.register_pytree_node_serialization(
    Scaled,
    serialized_name="tests.Scaled",
    serialize_auxdata=lambda static: json.dumps(static).encode(),
    deserialize_auxdata=json.loads,
)


def again(exported, order=0):
    return export.deserialize(exported.serialize(order))


@pytest.mark.parametrize("version", [1])
def test_the_bytes_of_each_version_still_run(version):
    cube = export.deserialize((SAMPLES / f"serialized-{version}.tracejit").read_bytes())
    assert_close(cube.call(X), 35)
    assert_close(grad(cube.call)(X), [9, 48])


def test_trees_keep_their_classes_and_their_order(tmp_path):
    @jit(static_argnums=1)
    def f(pair, n, *, extra):
        ordered = collections.OrderedDict(z=pair.first.value * pair.first.factor, a=None)
        return {"z": Scaled(ordered, n), "a": Pair([pair.second], {2: extra, 1: extra + 1})}

    exported = export.export(f)(Pair(Scaled(X, 3), np.int8(0)), 5, extra=ShapeDtypeStruct((), "float32"))
    loaded = again(exported)
    for name in ("fun_name", "in_tree", "in_avals", "out_tree", "out_avals", "platforms"):
        assert getattr(loaded, name) == getattr(exported, name)
    result = loaded.call(Pair(Scaled(X, 3), 7), extra=0.5)
    assert repr(result) == repr(f(Pair(Scaled(X, 3), np.int8(7)), 5, extra=np.float32(0.5)))
    with raises(ValueError, "same pytree structure", "factor=3"):
        loaded.call(Pair(Scaled(X, 4), 7), extra=0.5)
    with raises(ValueError, "Shape mismatch: the argument pair.first.value was exported as float64[2]"):
        loaded.call(Pair(Scaled(X[:1], 3), 7), extra=0.5)
    with raises(OverflowError, "300"):
        loaded.call(Pair(Scaled(X, 3), 300), extra=0.5)
    (path := tmp_path / "f").write_bytes(exported.serialize())
    assert_close(tree.leaves(export.load(path)(Pair(Scaled(X, 3), 7), extra=0.5)["a"]), [7, 1.5, 0.5])


def test_custom_derivatives_survive_and_weights_are_stored_once():
    weights = tnp.arange(10_000.0, dtype="float64")
    clipped = tracejit.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (tnp.minimum(g, 3),))
    exported = export.export(lambda x, n: ((clipped(x) ** 2 * weights[1:3]).sum() * n, n + 1))(X, 1)
    assert len(exported.serialize(2)) < 1.5 * weights.nbytes
    for function in (exported, again(exported, 1), again(again(exported, 2), 1)):
        gradients = jit(vmap(grad(lambda x, f=function: f.call(x, 1)[0])))(np.stack([X, X / 4]))
        assert_close(gradients, [[2, 3], [0.5, 2]])
        assert_close(function.vjp().call(X, 1, 1.0, 0), ([2, 3], 0))
    with raises(ValueError, "No VJP", "vjp_order"):
        grad(lambda x: again(exported).call(x, 1)[0])(X)
    with raises(ValueError, "No VJP"):
        again(exported, 1).serialize(2)
    assert not again(exported).has_vjp()


def test_it_keeps_the_values_that_it_was_exported_with():
    captured, variable, host = tnp.arange(2.0) + 1, tracejit.shared(X), X.copy()
    exported = export.export(lambda: captured + variable.get_value() + host)()
    variable.set_value(X * 0)
    host[:] = 0
    captured.delete()
    assert_close(exported.call(), [3, 6])


def test_a_jitted_caller_sees_another_function_under_the_same_name():
    current = export.export(lambda x: x + 1)(X)
    caller = jit(lambda x: current.call(x))
    assert_close([caller(X), caller(X), caller(X)], [[2, 3]] * 3)
    current = export.export(lambda x: x + 2)(X)
    assert_close(caller(X), [3, 4])


def test_platforms():
    on_cpu, on_both = (export.export(tnp.negative, platforms=x)(X) for x in (None, ["cpu", "gpu"]))
    x = tracejit.device_put(X, "gpu-sim")
    result = again(on_both).call(x)
    assert (on_both.platforms, result.device, result.tolist()) == (("cpu", "cuda"), x.device, [-1, -2])
    with raises(ValueError, "('cpu',), but is used on ('cuda',)"):
        again(on_cpu).call(x)
    with raises(ValueError, "is used on ('cpu', 'cuda')"):
        export.export(on_cpu.call, platforms=["cpu", "cuda"])(X)


def test_what_cannot_be_exported_or_read(monkeypatch):
    with raises(TypeError, "export: a callback"):
        export.export(lambda x: tracejit.debug.print("{}", x))(X)
    with raises(TypeError, "sets a shared variable"):
        export.export(tracejit.shared(X).set_value)(X)
    with raises(TypeError, "an argument holds a shared variable"):
        export.export(lambda variable: variable.get_value())(tracejit.shared(X))
    with raises(TypeError, "or a ref"):
        export.export(lambda ref: ref[0])(tracejit.new_ref(X))
    with raises(ValueError, "unregistered type Other"):
        export.export(lambda x: collections.namedtuple("Other", "x")(x))(X).serialize()
    with raises(ValueError, "Duplicate", "'tests.Pair'"):
        export.register_namedtuple_serialization(Pair, serialized_name="other")
    blob = export.export(lambda x: Pair(x, x))(X).serialize()
    for data, kind, words in [
        (blob[:-1], export.TruncatedFileError, "deserialize: the data is truncated"),
        (blob[:-1] + b"?", export.DamagedFileError, "checksum"),
        (b"<" + bytes(300) + b"ML\xefR\rStableHLO_v1.15.0", export.ForeignFileError, "holds StableHLO"),
        ((SAMPLES / "model-1.tracejit").read_bytes(), export.ForeignFileError, "export.load"),
        ("model.tracejit", TypeError, "expected the bytes"),
    ]:
        with raises(kind, words):
            export.deserialize(data)
    registration = structures._by_name["tests.Pair"]
    swapped = lambda _, children: collections.namedtuple("Pair", "second first")(*children)
    monkeypatch.setitem(structures._by_name, "tests.Pair", registration._replace(from_children=swapped))
    with raises(export.LoadError, "other children"):
        export.deserialize(blob)
    monkeypatch.delitem(structures._by_name, "tests.Pair")
    with raises(export.LoadError, "'tests.Pair', is unregistered"):
        export.deserialize(blob)
