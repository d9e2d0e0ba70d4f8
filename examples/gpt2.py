"""Generate text with GPT-2, and compare the logits and the time with those of transformers."""

import functools
import statistics
import time
from typing import NamedTuple

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download

import tracejit.numpy as tnp
from tracejit import jit, lax
from tracejit.export import load_tree
from tracejit.nn import functional as F

MODEL = "openai-community/gpt2"
PROMPT = "Alan Turing theorized that computers would one day become the most powerful machines on"
NEW_TOKENS, LONG_PROMPT, TURNS, TOLERANCE = 32, 256, 5, 1e-3


class Sizes(NamedTuple):
    layers: int
    heads: int


def dense(weights, name, x):
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def normalize(weights, name, x):
    return F.layer_norm(x, x.shape[-1:], weights[f"{name}.weight"], weights[f"{name}.bias"])


def attend(weights, name, x, heads, cache, position):
    """Attention for tokens from `position` on, and the keys and values of all tokens so far."""
    batch, length, _ = x.shape
    projected = dense(weights, f"{name}.c_attn", x).reshape(batch, length, 3, heads, -1)
    queries, keys, values = projected.transpose(2, 0, 3, 1, 4)
    if cache is None:
        mixed = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
    else:
        keys = lax.dynamic_update_slice_in_dim(cache[0], keys, position, axis=2)
        values = lax.dynamic_update_slice_in_dim(cache[1], values, position, axis=2)
        visible = tnp.arange(keys.shape[2]) <= position + tnp.arange(length)[:, None]
        mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=visible)
    return dense(weights, f"{name}.c_proj", mixed.transpose(0, 2, 1, 3).reshape(x.shape)), (keys, values)


def transformer(weights, tokens, sizes, caches=None, position=0):
    """The final hidden states of tokens [batch, length], and each layer's keys and values."""
    places = position + tnp.arange(tokens.shape[1])
    x = F.embedding(tokens, weights["wte.weight"]) + F.embedding(places, weights["wpe.weight"])
    updated = []
    for layer, cache in enumerate(caches or [None] * sizes.layers):
        name = f"h.{layer}"
        y = normalize(weights, f"{name}.ln_1", x)
        y, cache = attend(weights, f"{name}.attn", y, sizes.heads, cache, position)
        x = x + y
        y = dense(weights, f"{name}.mlp.c_fc", normalize(weights, f"{name}.ln_2", x))
        x = x + dense(weights, f"{name}.mlp.c_proj", F.gelu(y, approximate="tanh"))
        updated.append(cache)
    return normalize(weights, "ln_f", x), updated


@functools.partial(jit, static_argnames="sizes")
def gpt2(weights, tokens, sizes):
    """The logits of the token that follows each of tokens [batch, length]."""
    return F.linear(transformer(weights, tokens, sizes)[0], weights["wte.weight"])


@functools.partial(jit, static_argnames=("sizes", "count"))
def generate(weights, prompt, sizes, count):
    """The `count` tokens that greedily continue prompts [batch, length], and the logits that chose them.

    The loop carries the key-value cache, so each step writes its own keys and values into it in place.
    """

    def step(carry, position):
        logits, caches = carry
        states, caches = transformer(weights, logits.argmax(-1)[:, None], sizes, caches, position)
        logits = F.linear(states[:, 0], weights["wte.weight"])
        return (logits, caches), logits

    states, caches = transformer(weights, prompt, sizes)
    caches = [tuple(F.pad(x, (0, 0, 0, count - 1)) for x in cache) for cache in caches]
    first = F.linear(states[:, -1], weights["wte.weight"])
    _, later = lax.scan(step, (first, caches), prompt.shape[1] + tnp.arange(count - 1))
    logits = tnp.concatenate([first[None], later]).swapaxes(0, 1)
    return logits.argmax(-1), logits


def load_weights(path):
    stored = {name.removeprefix("transformer."): x for name, x in load_tree(path).items()}
    # The checkpoint's "attn.bias" is the causal mask, and not a weight.
    return {name: x for name, x in stored.items() if not name.endswith(".attn.bias")}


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


def report(task, ours, theirs, tokens):
    """Check that two functions give the same logits, and print their times."""
    start = time.perf_counter()
    logits = ours()
    first, expected = time.perf_counter() - start, theirs()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=TOLERANCE)
    compiled, plain = median_seconds(ours, theirs)
    print(f"{task} {tokens} tokens, with logits within {abs(logits - expected).max():.1e}:")
    print(f"  tracejit     {tokens / compiled:6.1f} tokens/s ({first:.1f} s to compile and run once)")
    print(f"  transformers {tokens / plain:6.1f} tokens/s ({plain / compiled:.2f}x as long)")


@torch.inference_mode()
def compare(weights, reference, prompt, long_prompt, count):
    """Read one prompt and continue another, beside transformers' model. Return the new tokens."""
    sizes = Sizes(reference.config.n_layer, reference.config.n_head)
    report(
        "Reading",
        lambda: np.asarray(gpt2(weights, long_prompt, sizes)),
        lambda: reference(torch.tensor(long_prompt), use_cache=False).logits.numpy(),
        long_prompt.size,
    )
    greedy = transformers.GenerationConfig(
        max_new_tokens=count,
        min_new_tokens=count,
        pad_token_id=reference.config.eos_token_id,
        output_logits=True,
        return_dict_in_generate=True,
    )
    inputs = {
        "input_ids": torch.tensor(prompt),
        "attention_mask": torch.ones(prompt.shape, dtype=torch.int64),
    }
    report(
        "Generating",
        lambda: np.asarray(generate(weights, prompt, sizes, count)[1]),
        lambda: torch.stack(reference.generate(**inputs, generation_config=greedy).logits, 1).numpy(),
        len(prompt) * count,
    )
    return np.asarray(generate(weights, prompt, sizes, count)[0])


def main():
    weights = load_weights(hf_hub_download(MODEL, "model.safetensors"))
    reference = transformers.GPT2LMHeadModel.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    prompt = np.array([tokenizer.encode(PROMPT)])
    long_prompt = np.random.default_rng(0).integers(len(tokenizer), size=(1, LONG_PROMPT))
    tokens = compare(weights, reference, prompt, long_prompt, NEW_TOKENS)
    print(PROMPT + tokenizer.decode(tokens[0].tolist()))


if __name__ == "__main__":
    main()
