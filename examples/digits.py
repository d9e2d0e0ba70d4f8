"""Train a multilayer perceptron on scikit-learn's handwritten digits, and time its step beside NumPy's."""

import itertools
import timeit

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tracejit.numpy as tnp
from tracejit import grad, jit, nn, tree, vmap

SIZES = (64, 128, 128, 10)
EPOCHS, BATCH, RATE = 60, 128, 0.2


def predict(layers, image):
    """The logits of one image."""
    for weights, bias in layers[:-1]:
        image = tnp.tanh(image @ weights + bias)
    weights, bias = layers[-1]
    return image @ weights + bias


def loss(layers, image, label):
    return -nn.log_softmax(predict(layers, image)) @ nn.one_hot(label, SIZES[-1])


@jit
def step(layers, images, labels):
    gradients = grad(lambda layers: vmap(loss, in_axes=(None, 0, 0))(layers, images, labels).mean())(layers)
    return tree.map(lambda value, gradient: value - RATE * gradient, layers, gradients)


@jit
def accuracy(layers, images, labels):
    return tnp.mean(vmap(predict, in_axes=(None, 0))(layers, images).argmax(1) == labels)


def numpy_step(layers, images, labels):
    """The same step, with its derivatives written out."""
    inputs = [images]
    for weights, bias in layers[:-1]:
        inputs.append(np.tanh(inputs[-1] @ weights + bias))
    logits = inputs[-1] @ layers[-1][0] + layers[-1][1]
    error = np.exp(logits - logits.max(1, keepdims=True))
    error /= error.sum(1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)
    updated = []
    for (weights, bias), x in zip(layers[::-1], inputs[::-1]):
        updated.append((weights - RATE * (x.T @ error), bias - RATE * error.sum(0)))
        if x is not images:
            error = (error @ weights.T) * (1 - x * x)
    return updated[::-1]


def initial_layers(rng):
    return [
        (rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5, np.zeros(outputs, np.float32))
        for inputs, outputs in itertools.pairwise(SIZES)
    ]


def train(layers, images, labels, rng):
    for _ in (bar := trange(EPOCHS, desc="training", unit="epoch")):
        order = rng.permutation(len(images))
        for batch in order[: len(order) // BATCH * BATCH].reshape(-1, BATCH):
            layers = step(layers, images[batch], labels[batch])
        bar.set_postfix(accuracy=f"{accuracy(layers, images, labels):.1%}", refresh=False)
    return layers


def microseconds(function, *args):
    return 1e6 * min(timeit.repeat(lambda: function(*args), number=25, repeat=20)) / 25


def main():
    pixels, digits = load_digits(return_X_y=True)
    images, new_images, labels, new_labels = train_test_split(
        (pixels / 8 - 1).astype(np.float32), digits, test_size=0.25, stratify=digits, random_state=0
    )
    rng = np.random.default_rng(0)
    start = initial_layers(rng)
    score = float(accuracy(train(start, images, labels, rng), new_images, new_labels))
    print(f"Accuracy on {len(new_images)} held-out images: {score:.1%}")

    args = start, images[:BATCH], labels[:BATCH]
    for ours, theirs in zip(tree.leaves(step(*args)), tree.leaves(numpy_step(*args)), strict=True):
        np.testing.assert_allclose(np.asarray(ours), theirs, rtol=0, atol=1e-6)
    compiled, plain = microseconds(step, *tree.map(tnp.asarray, args)), microseconds(numpy_step, *args)
    print(f"One step on {BATCH} images, with the same results:")
    print(f"  tracejit {compiled:6.0f} µs\n  NumPy    {plain:6.0f} µs ({plain / compiled:.1f}x as long)")
    return score


if __name__ == "__main__":
    main()
