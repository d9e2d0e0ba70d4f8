"""The advice of an error works when it is followed."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse

import tracejit.numpy as tnp
from tracejit import grad, jit, tree_util
from tracejit.sparse import CSR


def message(function, *args):
    with pytest.raises(TypeError) as caught:
        function(*args)
    return str(caught.value).partition("\n  at ")[0]


@dataclasses.dataclass
class Plain:
    w: object
    size: object


@dataclasses.dataclass
class Marked:
    w: object
    size: object = dataclasses.field(metadata={"static": True})


@tree_util.register_pytree_node_class
class Custom:
    def __init__(self, size):
        self.size = size

    def tree_flatten(self):
        return (self.size,), None

    @classmethod
    def tree_unflatten(cls, static, children):
        return cls(*children)


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (jit(lambda x: tnp.zeros(x["model"].size)), 3),
        (jit(lambda x: tnp.zeros(x["model"].size)), (3, 2)),
        (jit(lambda x: x["model"].w), "large"),
        (lambda x: jit(lambda: x)(), "large"),
        (grad(lambda x: x["model"].w), 3),
    ],
)
def test_a_field_of_a_dataclass_is_made_static_in_its_class(function, size):
    text = message(function, {"model": Plain(1.0, size)})
    assert 'in Plain with dataclasses.field(metadata={"static": True})' in text and "argnums" not in text
    function({"model": Marked(1.0, size)})


def test_only_what_can_be_static_is_said_to_be():
    zeros = jit(lambda x: tnp.zeros(x.size if isinstance(x, Custom) else x[0]))
    assert "Custom's flatten function" in message(zeros, Custom(2))
    assert "an argument of its own" in message(zeros, [2])
    assert "static" not in message(zeros, np.ones(2, int))
    assert "something hashable" in message(zeros, {2})


def test_a_sparse_matrix_is_not_sent_to_asarray():
    theirs = scipy.sparse.eye_array(2).tocsr()
    for function in (tnp.sin, tnp.asarray, tnp.from_dlpack, jit(tnp.sum), grad(tnp.sum)):
        for matrix, advice in [(theirs, "CSR.from_scipy"), (CSR.from_scipy(theirs), ".todense()")]:
            text = message(function, matrix).partition(":")[2] or message(function, matrix)
            assert advice in text and "asarray" not in text and "static" not in text


@pytest.mark.parametrize("transform", [jit, grad])
def test_a_product_with_scipys_matrix_names_the_conversion(transform):
    theirs = scipy.sparse.eye_array(2).tocsr()
    for product in (lambda x: (theirs @ x).sum(), lambda x: (x @ theirs).sum()):
        assert "CSR.from_scipy" in message(transform(product), tnp.ones(2))
