"""Train a stateful model in Flax's nnx, and run its transforms and its bridge to linen."""

import flax.linen as nn
import jax
import numpy as np
import optax
from flax import nnx
from reporting import report

random = np.random.default_rng(0)
X, LABELS = random.normal(size=(8, 5, 4)).astype(np.float32), random.integers(0, 3, 8)
traces = []


class Block(nnx.Module):
    def __init__(self, rngs):
        self.linear = nnx.Linear(4, 4, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)

    def __call__(self, x):
        return x + self.dropout(nnx.tanh(self.norm(self.linear(x))))


class Model(nnx.Module):
    def __init__(self, rngs):
        self.blocks = nnx.vmap(Block)(rngs.fork(split=2))
        self.attention = nnx.MultiHeadAttention(2, 4, decode=False, use_bias=False, rngs=rngs)
        self.recurrent = nnx.RNN(nnx.LSTMCell(4, 3, rngs=rngs))
        self.scale = 1.0

    def __call__(self, x):
        apply = nnx.remat(lambda x, block: block(x))
        x = nnx.scan(apply, in_axes=(nnx.Carry, 0), out_axes=nnx.Carry)(x, self.blocks)
        return self.scale * self.recurrent(self.attention(x))[:, -1]


@nnx.jit
def step(model, optimizer, metrics, x):
    traces.append(None)

    def loss(model):
        logits = model(x)
        return optax.softmax_cross_entropy_with_integer_labels(logits, LABELS).mean(), logits

    (value, logits), grads = nnx.value_and_grad(loss, has_aux=True)(model)
    optimizer.update(model, grads)
    metrics.update(loss=value, logits=logits, labels=LABELS.astype(np.int32))
    return value


model = nnx.jit(lambda: Model(nnx.Rngs(0)))()
optimizer = nnx.Optimizer(model, optax.sgd(0.1, momentum=0.9), wrt=nnx.Param)
metrics = nnx.MultiMetric(accuracy=nnx.metrics.Accuracy(), loss=nnx.metrics.Average("loss"))
results = {"losses": [step(model, optimizer, metrics, X) for _ in range(3)], "traces": len(traces)}
results |= {"metrics": metrics.compute(), "state": nnx.to_pure_dict(nnx.state(model))}

predict = nnx.jit(lambda model, x: model(x))
model.eval()
results["evaluated"] = predict(model, X)
model.attention.out.kernel[...] *= 2
results["with a changed weight"] = predict(model, X)
model.scale = 3.0
results["with a changed attribute"] = predict(model, X)

graph, state = nnx.split(Block(nnx.Rngs(1)))
results["merged"] = jax.jit(lambda state: nnx.merge(graph, state)(X))(state)
wrapped = nnx.bridge.ToNNX(nn.Dense(2), rngs=nnx.Rngs(2)).lazy_init(X)
results["from linen"] = wrapped(X)
results["to linen"] = nnx.bridge.to_linen(nnx.Linear, 4, 2).init_with_output(jax.random.key(3), X)[0]
report(results)
