"""The ResNet and GPT-2 examples beside the transformers library, on tiny models with random weights."""

import numpy as np
import pytest
import torch
import transformers

from examples import gpt2, resnet
from tests.numpy.tables import normal


def randomized(model, folder):
    """The path of the model's saved weights, once none of them is at a value that would hide a mistake."""
    torch.manual_seed(0)
    for name, tensor in model.eval().state_dict().items():
        if "running_var" in name or ("weight" in name and tensor.ndim == 1):
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_(0, 0.3)
    model.save_pretrained(folder)
    return folder / "model.safetensors"


def test_resnet(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(resnet, "TURNS", 1)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 24], depths=[2, 1], num_labels=5)
    reference = transformers.ResNetForImageClassification(config)
    weights, images = (
        resnet.load_weights(randomized(reference, tmp_path)),
        normal(2, 3, 19, 22, dtype="float32"),
    )
    assert resnet.compare(weights, reference, images).shape == (2, 5)  # it raises if the logits differ
    assert "transformers" in capsys.readouterr().out
    weights["classifier.1.bias"] += 0.002
    with pytest.raises(AssertionError):
        resnet.compare(weights, reference, images)


def test_a_photograph_is_prepared():
    image = resnet.prepare(np.full((300, 270, 3), 51, np.uint8))
    expected = np.broadcast_to(((0.2 - resnet.MEAN) / resnet.DEVIATION)[:, None, None], (1, 3, 224, 224))
    np.testing.assert_allclose(image, expected, atol=1e-5)


def test_gpt2(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gpt2, "TURNS", 1)
    sizes = {"vocab_size": 97, "n_positions": 24, "n_embd": 24, "n_layer": 2, "n_head": 3}
    reference = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    weights = gpt2.load_weights(randomized(reference, tmp_path))
    prompts = np.random.default_rng(0).integers(1, 97, (2, 24))
    tokens = gpt2.compare(weights, reference, prompts[:, :5], prompts, 7)  # it raises if the logits differ
    whole = np.concatenate([prompts[:, :5], tokens], 1)
    np.testing.assert_array_equal(tokens, reference(torch.tensor(whole)).logits.argmax(-1)[:, 4:-1])
    assert "Generating 14 tokens" in capsys.readouterr().out
