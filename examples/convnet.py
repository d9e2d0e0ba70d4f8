"""Train a convolutional network with batch norm and dropout on scikit-learn's handwritten digits."""

import itertools
import time

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import tracejit.nn.functional as F
import tracejit.numpy as tnp
from tracejit import jit, optim, random, run_steps, shared, value_and_grad
from tracejit.nn import initializers

CHANNELS, CLASSES = (1, 16, 32), 10
EPOCHS, BATCH, RATE, DROPOUT = 20, 64, 0.01, 0.3


def initial_model(key):
    """The running statistics are shared variables, which `grad` and the optimizer leave alone."""
    draw, (*keys, last) = initializers.he_normal(in_axis=1, out_axis=0), random.split(key, len(CHANNELS))
    blocks = [
        {
            "filters": draw(key, (outputs, inputs, 3, 3)),
            "scale": tnp.ones(outputs),
            "shift": tnp.zeros(outputs),
            "mean": shared(tnp.zeros(outputs)),
            "variance": shared(tnp.ones(outputs)),
        }
        for key, (inputs, outputs) in zip(keys, itertools.pairwise(CHANNELS))
    ]
    return {
        "blocks": blocks,
        "weight": draw(last, (CLASSES, CHANNELS[-1] * 4 * 4)),
        "bias": tnp.zeros(CLASSES),
    }


def predict(model, x, key=None):
    """The logits of a batch of images. A key means training: dropout is on, and statistics are updated."""
    training = key is not None
    for block in model["blocks"]:
        x = F.conv2d(x, block["filters"], padding=1)
        x = F.relu(
            F.batch_norm(x, block["mean"], block["variance"], block["scale"], block["shift"], training)
        )
    features = F.dropout(F.max_pool2d(x, 2).reshape(len(x), -1), DROPOUT, training, key=key)
    return F.linear(features, model["weight"], model["bias"])


@jit
def accuracy(model, images, labels):
    return tnp.mean(predict(model, images).argmax(1) == labels)


def train(model, images, labels, key):
    """The trained model, and the loss at each step."""
    rng, steps = np.random.default_rng(0), EPOCHS * len(images) // BATCH
    order = np.concatenate([rng.permutation(len(images)) for _ in range(EPOCHS)])
    optimizer = optim.adamw(
        optim.warmup_cosine_decay_schedule(0.0, RATE, steps // 10, steps), weight_decay=0.05
    )

    def step(state, rows):
        model, moments, key = state
        key, own = random.split(key)
        x, y = tnp.take(images, rows, axis=0), tnp.take(labels, rows)
        objective = lambda model: F.cross_entropy(predict(model, x, own), y, label_smoothing=0.1)
        loss, gradients = value_and_grad(objective)(model)
        updates, moments = optimizer.update(gradients, moments, model)
        return (optim.apply_updates(model, updates), moments, key), loss

    batches = order[: steps * BATCH].reshape(steps, BATCH)
    (model, _, _), losses = run_steps(step, (model, optimizer.init(model), key), batches)
    return model, losses


def main():
    pixels, digits = load_digits(return_X_y=True)
    pictures = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    images, new_images, labels, new_labels = train_test_split(
        pictures, digits, test_size=0.25, stratify=digits, random_state=0
    )
    first, second = random.split(random.key(0))
    started = time.perf_counter()
    model, losses = train(initial_model(first), images, labels, second)
    seconds = time.perf_counter() - started
    score = float(accuracy(model, new_images, new_labels))
    print(f"{len(losses)} steps in {seconds:.1f} s, with compiling. Loss {losses[0]:.2f} -> {losses[-1]:.2f}")
    print(f"Accuracy on {len(new_images)} held-out images: {score:.1%}")
    return score


if __name__ == "__main__":
    main()
