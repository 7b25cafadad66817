"""A classifier on a pretrained stack. Pretraining sees every image, and fine-tuning only the labelled ones.

With --filters, the stack is 5x5 convolutions with max pooling, and then plain dense layers.
"""

import keras
import numpy as np
from common import options
from keras.layers import Conv2D, Dense, Dropout, Flatten, MaxPool2D, Reshape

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
    head = Dense(y.max() + 1, dtype="float32")
    model = keras.Sequential([keras.Input(x.shape[1:]), *layers, head])
    schedule = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=args.rate, warmup_steps=steps // 20)
    loss = keras.losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1)
    model.compile(keras.optimizers.Adam(schedule), loss)
    epochs = max(1, steps // -(-len(known) // 200))
    model.fit(x[known], np.eye(y.max() + 1)[y[known]], batch_size=200, epochs=epochs, verbose=0)
    return np.mean(keras.ops.convert_to_numpy(model(x_test)).argmax(axis=1) != y_test)


def dense_stack(start):
    kinds = {
        "rbm": lambda width: kd.RBMLayer(width, draws_input=False),  # upper layers learn from means, as in 2006
        "denoising": kd.DenoisingDense,
        "none": lambda width: Dense(width, "relu"),
    }
    stack = [kinds[start](width) for width in args.layers]
    if start != "none":
        kd.greedy_pretrain(stack, x, args.pretrain_epochs, seed=args.seed, verbose=0)
    return [Flatten(), *(part for layer in stack for part in (Dropout(args.dropout), layer))]


def convolutional_stack(start):
    """Pooling has no way down, so each layer is fitted by hand. A filter sees many patches, and needs few images."""
    stack, maps = [], x[:10_000].reshape(-1, *x.shape[1:3], np.prod(x.shape[3:], dtype=int))
    for count in args.filters:
        if start == "none":
            layer = Conv2D(count, 5, activation="relu")
        else:
            kind = kd.ConvRBMLayer if start == "rbm" else kd.DenoisingConv2D
            layer = kind(count, 5, padding="valid", activation="relu")
            layer.fit(maps, epochs=args.pretrain_epochs, verbose=0)
            maps = keras.Sequential([layer, MaxPool2D()]).predict(maps, batch_size=200, verbose=0)
        stack += [layer, MaxPool2D()]
    dense = (part for width in args.layers for part in (Dropout(args.dropout), Dense(width, "relu")))
    return [Reshape((*x.shape[1:3], -1)), *stack, Flatten(), *dense, Dropout(args.dropout)]


for start in args.starts:
    stack = convolutional_stack(start) if any(args.filters) else dense_stack(start)
    for count in args.labels:
        copies = [keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(one)) for one in stack]
        for copy, layer in zip(copies, stack, strict=True):
            copy.set_weights(layer.get_weights())
        split = "validation" if args.validate else "test"
        print(f"Pretraining {start}, {min(count, len(x))} labels: {split} error {test_error(copies, count):.2%}")
