"""Classify a photograph with ResNet-50, and compare the logits and the time with those of transformers."""

import functools
import json
import statistics
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_image

import tracejit.numpy as tnp
from tracejit import jit
from tracejit.export import load_tree
from tracejit.nn import functional as F

MODEL = "microsoft/resnet-50"
BATCHES, TURNS, TOLERANCE = (1, 8), 9, 1e-3
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def convolve(weights, name, x, stride=1):
    """A convolution that keeps the size, apart from its stride, and then a batch norm."""
    filters = weights[f"{name}.convolution.weight"]
    x = F.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
    parts = ("running_mean", "running_var", "weight", "bias")
    return F.batch_norm(x, *[weights[f"{name}.normalization.{part}"] for part in parts])


def bottleneck(weights, name, x, stride):
    y = F.relu(convolve(weights, f"{name}.layer.0", x))
    y = F.relu(convolve(weights, f"{name}.layer.1", y, stride))
    y = convolve(weights, f"{name}.layer.2", y)
    if y.shape != x.shape:
        x = convolve(weights, f"{name}.shortcut", x, stride)
    return F.relu(x + y)


@functools.partial(jit, static_argnames="depths")
def resnet(weights, images, depths):
    """The logits of images [batch, 3, height, width], with `depths` blocks in the stages."""
    x = F.relu(convolve(weights, "resnet.embedder.embedder", images, stride=2))
    x = F.max_pool2d(x, 3, stride=2, padding=1)
    for stage, depth in enumerate(depths):
        for block in range(depth):
            stride = 2 if stage > 0 and block == 0 else 1
            x = bottleneck(weights, f"resnet.encoder.stages.{stage}.layers.{block}", x, stride)
    features = F.adaptive_avg_pool2d(x, 1).reshape(len(x), -1)
    return F.linear(features, weights["classifier.1.weight"], weights["classifier.1.bias"])


@jit
def prepare(photograph):
    """Normalize, resize and centre-crop a uint8 image [height, width, 3], as a batch of one."""
    image = ((photograph.astype(tnp.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    height, width = (size * 256 // min(image.shape[2:]) for size in image.shape[2:])
    image = F.interpolate(image, (height, width), mode="bicubic", antialias=True)
    top, left = (height - 224) // 2, (width - 224) // 2
    return image[:, :, top : top + 224, left : left + 224]


def load_weights(path):
    return {name: x for name, x in load_tree(path).items() if "num_batches" not in name}


def median_seconds(*functions):
    """Time the functions alternately, with pauses in which the previous one's threads go to sleep."""
    times = [[] for _ in functions]
    for _ in range(TURNS):
        for function, record in zip(functions, times):
            time.sleep(0.05)
            start = time.perf_counter()
            function()
            record.append(time.perf_counter() - start)
    return map(statistics.median, times)


@torch.inference_mode()
def compare(weights, reference, images):
    """Check the logits against those of transformers' model, print the times, and return the logits."""
    depths, tensor = tuple(reference.config.depths), torch.tensor(np.asarray(images))
    ours, theirs = (
        lambda: np.asarray(resnet(weights, images, depths)),
        lambda: reference(tensor).logits.numpy(),
    )
    start = time.perf_counter()
    logits = ours()
    first, expected = time.perf_counter() - start, theirs()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)
    compiled, plain = median_seconds(ours, theirs)
    print(f"A batch of {len(images)}, with logits within {abs(logits - expected).max():.1e}:")
    print(f"  tracejit     {1e3 * compiled:7.1f} ms ({first:.1f} s to compile and run once)")
    print(f"  transformers {1e3 * plain:7.1f} ms ({plain / compiled:.2f}x as long)")
    return logits


def main():
    labels = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())["id2label"]
    weights = load_weights(hf_hub_download(MODEL, "model.safetensors"))
    reference = transformers.ResNetForImageClassification.from_pretrained(MODEL)
    image = prepare(load_sample_image("flower.jpg"))
    for batch in BATCHES:
        logits = compare(weights, reference, tnp.repeat(image, batch, axis=0))
    chances = np.asarray(F.softmax(logits[0], dim=0))
    print("flower.jpg:", "; ".join(f"{labels[str(n)]} {chances[n]:.0%}" for n in np.argsort(-chances)[:3]))


if __name__ == "__main__":
    main()
