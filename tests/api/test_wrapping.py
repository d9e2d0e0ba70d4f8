"""A transformed function looks like the original to `help`, editors and other decorators."""

import inspect

import pytest

from tracejit import checkpoint, grad, hessian, jacfwd, jacrev, jit, value_and_grad, vmap

TRANSFORMS = [jit, grad, value_and_grad, vmap, jacfwd, jacrev, hessian, checkpoint]


class Model:
    def loss(self, x: float, /, scale=2.0, *rest, power: int = 2, **options) -> float:
        """A scaled power."""
        return scale * x**power


def identity_of(function):
    names = ("__name__", "__qualname__", "__doc__", "__module__")
    return [getattr(function, name) for name in names], inspect.signature(function)


@pytest.mark.parametrize("function", [Model.loss, Model().loss], ids=["function", "bound method"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_keeps_the_name_the_docstring_and_the_signature(transform, function):
    assert identity_of(transform(function)) == identity_of(function)


def test_nested_transforms_keep_them():
    function = Model.loss
    for transform in TRANSFORMS:
        function = transform(function)
    assert identity_of(function) == identity_of(Model.loss)


@pytest.mark.parametrize("transform", [jit, checkpoint])
def test_a_decorator_with_options_keeps_them(transform):
    assert identity_of(transform(static_argnums=0)(Model.loss)) == identity_of(Model.loss)
