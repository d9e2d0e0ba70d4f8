"""Train a message-passing network to tell graphs with two communities from graphs with none.

Every graph has its own numbers of nodes and edges, and nothing is padded: one compilation serves them all.
"""

import time

import numpy as np
from tqdm import tqdm

import tracejit.numpy as tnp
from tracejit import jit, nn, ops, optim, value_and_grad

FEATURES, WIDTH, LAYERS = 4, 32, 2
GRAPH = {"nodes": f"n, {FEATURES}", "source": "edges", "target": "edges"}


def random_graph(rng):
    """Each node has one of two kinds, which its features show. In half the graphs, like links to like."""
    count, has_communities = rng.integers(20, 200), rng.random() < 0.5
    kinds = rng.integers(0, 2, count)
    source, target = rng.integers(0, count, (2, rng.integers(4, 8) * count))
    kept = (kinds[source] == kinds[target]) | (rng.random(len(source)) < (0.3 if has_communities else 1))
    nodes = (2 * kinds[:, None] - 1 + rng.standard_normal((count, FEATURES))).astype(np.float32)
    return {"nodes": nodes, "source": source[kept], "target": target[kept]}, np.float32(has_communities)


def initial_weights(rng):
    shapes = [(FEATURES, WIDTH), *[(2 * WIDTH, WIDTH)] * LAYERS, (WIDTH,)]
    return [tnp.asarray(rng.standard_normal(shape) / shape[0] ** 0.5, np.float32) for shape in shapes]


@jit(dynamic_shapes={"graph": GRAPH})
def logit(weights, graph):
    first, *layers, last = weights
    h, count = graph["nodes"] @ first, graph["nodes"].shape[0]
    degrees = ops.segment_sum(tnp.ones(graph["target"].shape), graph["target"], count)
    for w in layers:
        received = ops.segment_sum(h[graph["source"]], graph["target"], count)
        neighbours = received / tnp.maximum(degrees, 1)[:, None]
        h = nn.gelu(tnp.concatenate([h, h * neighbours], 1) @ w)
    return h.mean(0) @ last


optimizer = optim.adam(3e-3)


@jit(dynamic_shapes={"graph": GRAPH})
def step(weights, state, graph, label):
    loss = lambda weights: nn.softplus((1 - 2 * label) * logit(weights, graph))
    value, gradient = value_and_grad(loss)(weights)
    updates, state = optimizer.update(gradient, state, weights)
    return optim.apply_updates(weights, updates), state, value


def main(steps=3000):
    rng = np.random.default_rng(0)
    weights = initial_weights(rng)
    state, start = optimizer.init(weights), time.perf_counter()
    graphs = [random_graph(rng) for _ in range(steps)]
    for graph, label in tqdm(graphs, disable=None):
        weights, state, _ = step(weights, state, graph, label)
    sizes = {(len(graph["nodes"]), len(graph["source"])) for graph, _ in graphs}
    print(f"{steps} steps on graphs of {len(sizes)} sizes took {time.perf_counter() - start:.1f} s")
    tests = [random_graph(rng) for _ in range(300)]
    accuracy = np.mean([bool(logit(weights, graph) > 0) == label for graph, label in tests])
    print(f"accuracy on new graphs: {accuracy:.1%}")
    return accuracy


if __name__ == "__main__":
    main()
