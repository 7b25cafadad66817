"""A classifier on a pretrained stack. Pretraining sees every image, and fine-tuning only the labelled ones.

With --filters, 4x4 convolutions at stride 2 come before the dense layers.
"""

import keras
import numpy as np
from common import options

import keras_dbn as kd

args = options(
    __doc__,
    epochs=20,
    layers=[500, 500, 2000],
    filters=[0],
    pretrain_epochs=10,
    starts=["rbm", "denoising", "none"],
    labels=[60_000, 1000],
    rate=0.002,
    dropout=0.2,
    validate=False,
)
data = kd.datasets.load(args.data)
x, y, x_test, y_test = data.x_train, data.y_train, data.x_test, data.y_test
if args.validate:
    (x, x_test), (y, y_test) = (np.split(part, [len(part) * 5 // 6]) for part in (x, y))


def test_error(layers, count):
    known = np.random.default_rng(args.seed).permutation(len(x))[:count]
    steps = args.epochs * -(-len(x) // 200) // (1 if len(known) == len(x) else 6)
    body = [part for layer in layers for part in (keras.layers.Dropout(args.dropout), layer)]
    head = keras.layers.Dense(y.max() + 1, dtype="float32")
    model = keras.Sequential([keras.Input(x.shape[1:]), *body, head])
    schedule = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=args.rate, warmup_steps=steps // 20)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.Adam(schedule), loss, steps_per_execution=10)
    epochs = max(1, steps // -(-len(known) // 200))
    model.fit(x[known], np.eye(y.max() + 1)[y[known]], batch_size=200, epochs=epochs, verbose=0)
    return np.mean(keras.ops.convert_to_numpy(model(x_test)).argmax(axis=1) != y_test)


def new_stack(start):
    """Without pretraining, a convolutional stack is the denoising one, and a dense stack is Keras's ReLU layers."""
    filters = [count for count in args.filters if count]
    if start == "rbm":
        return [*(kd.ConvRBMLayer(count, 4, 2) for count in filters), *map(kd.RBMLayer, args.layers)]
    if filters:
        dense = [kd.DenoisingDense(width, activation="relu") for width in args.layers]
        return [*(kd.DenoisingConv2D(count, 4, 2, activation="relu") for count in filters), *dense]
    if start == "denoising":
        return list(map(kd.DenoisingDense, args.layers))
    return [keras.layers.Flatten(), *(keras.layers.Dense(width, "relu") for width in args.layers)]


for start in args.starts:
    stack = new_stack(start)
    if start != "none":
        kd.greedy_pretrain(stack, x, args.pretrain_epochs, seed=args.seed, verbose=0)
    for count in args.labels:
        copies = [keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(one)) for one in stack]
        for copy, layer in zip(copies, stack, strict=True):
            copy.set_weights(layer.get_weights())
        split = "validation" if args.validate else "test"
        print(f"Pretraining {start}, {min(count, len(x))} labels: {split} error {test_error(copies, count):.2%}")
