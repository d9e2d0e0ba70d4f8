"""Fit, evaluate, save and load a Keras model of images and of text of any length."""

import pathlib
import tempfile

import keras
import numpy as np
from keras import layers, ops
from reporting import report

random = np.random.default_rng(0)
X = [random.normal(size=(16, 6, 6, 2)).astype(np.float32), random.integers(0, 7, (16, 5))]
LABELS = random.integers(0, 3, 16)
traces = []


@keras.saving.register_keras_serializable()
class Mirror(layers.Layer):
    """It has no `compute_output_shape`, so Keras asks `eval_shape`, with symbolic sizes."""

    def call(self, x):
        traces.append(None)
        return ops.concatenate([x, ops.flip(x, 1)], axis=-1)


keras.utils.set_random_seed(0)
image, text = keras.Input((6, 6, 2)), keras.Input((None,), dtype="int32")
seen = layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(image))
seen = layers.Flatten()(layers.MaxPool2D()(ops.relu(seen)))
mirrored = Mirror()(layers.Embedding(7, 2)(text))
read = layers.MultiHeadAttention(2, 2, use_bias=False)(mirrored, mirrored, use_causal_mask=True)
read = layers.LSTM(4)(layers.LayerNormalization()(mirrored + read))
model = keras.Model([image, text], layers.Dense(3)(layers.Dropout(0.2)(ops.hstack([seen, read]))))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.SGD(momentum=0.9), loss, metrics=["accuracy"])

counts = []
callbacks = [
    keras.callbacks.LearningRateScheduler(lambda epoch: 0.1 / (1 + epoch)),
    keras.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: counts.append(len(traces))),
]
history = model.fit(X, LABELS, batch_size=8, epochs=2, callbacks=callbacks, verbose=0).history
results = {"history": history, "later traces": counts[-1] - counts[0], "shape": str(mirrored.shape)}
results |= {"weights": model.get_weights(), "evaluated": model.evaluate(X, LABELS, verbose=0)}
with tempfile.TemporaryDirectory() as folder:
    model.save(pathlib.Path(folder, "model.keras"))
    loaded = keras.saving.load_model(pathlib.Path(folder, "model.keras"))
results["predicted"] = loaded.predict(X, verbose=0)
loaded.set_weights([2 * x for x in loaded.get_weights()])
results["with changed weights"] = loaded.predict(X, verbose=0)
report(results)
