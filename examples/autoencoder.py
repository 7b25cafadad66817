"""The deep autoencoder of Hinton and Salakhutdinov 2006, beside PCA.

With --filters, convolutions come first, and all layers but the code are denoising ReLU layers.
"""

import time

import keras
import numpy as np
from common import options
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import keras_dbn as kd

args = options(
    __doc__,
    epochs=40,
    layers=[1000, 500, 250, 30],
    filters=[0],
    pretrain_epochs=5,
    pretrain_steps=0,
    batch_size=0,
    untied=False,
    published_pretraining=False,
)
data = kd.datasets.load(args.data)


def published_layers():
    """CD-1 with momentum and weight cost. Momentum rises from 0.5 to 0.9 after five epochs."""
    layers = []
    x = data.x_train
    for index, width in enumerate(args.layers):
        is_top = index == len(args.layers) - 1
        rbm = kd.RBMLayer(
            width,
            visible="bernoulli",
            hidden="gaussian" if is_top else "bernoulli",
            sampler=kd.samplers.CD(sample_visible=False),
            centered=False,
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.1),
            bias_initializer="zeros",
            kernel_regularizer=keras.regularizers.L2(1e-4),  # whose gradient is the paper's 2e-4 * weight
        )
        for momentum, epochs in [(0.5, min(5, args.pretrain_epochs)), (0.9, max(0, args.pretrain_epochs - 5))]:
            rbm.compile(keras.optimizers.SGD(0.001 if is_top else 0.1, momentum))
            rbm.fit(x, batch_size=100, epochs=epochs, verbose=0)
        layers.append(rbm)
        x = rbm.predict(x)
    return layers


def convolutional_layers():
    *widths, code = args.layers
    convolutions = [kd.DenoisingConv2D(count, 4, strides=2, activation="relu") for count in args.filters]
    return [*convolutions, *(kd.DenoisingDense(width, activation="relu") for width in widths), code]


start = time.perf_counter()
if args.published_pretraining:
    model = kd.UnrolledAutoencoder(published_layers(), tied=not args.untied, seed=args.seed)
else:
    layers = convolutional_layers() if any(args.filters) else args.layers
    length = {"epochs": args.pretrain_epochs, "steps_per_epoch": args.pretrain_steps or None}
    model = kd.greedy_pretrain(layers, data.x_train, **length, tied=not args.untied, seed=args.seed, verbose=0)
print(f"Test error after pretraining: {model.reconstruction_error(data.x_test).mean():.2f}")
model.fit(data.x_train, batch_size=args.batch_size or None, epochs=args.epochs, verbose=0)
print(f"Trained in {time.perf_counter() - start:.0f} s")

train, test = (x.reshape(len(x), -1) for x in (data.x_train, data.x_test))
pca = PCA(args.layers[-1], random_state=0).fit(train)
codes, rebuilt = {}, {}
for name, encode, decode in [
    ("Autoencoder", model.encode, model.decode),
    ("PCA", pca.transform, pca.inverse_transform),
]:
    codes[name] = encode(test)
    rebuilt[name] = decode(codes[name]).reshape(test.shape)
    error = np.square(rebuilt[name] - test).sum(axis=1).mean()
    accuracy = KNeighborsClassifier(10).fit(encode(train), data.y_train).score(codes[name], data.y_test)
    print(f"{name}: test error {error:.3f}, 10-nearest-neighbour accuracy of the codes {accuracy:.1%}")

width = args.layers[-1]
kd.plots.reconstructions(data.x_test, rebuilt).savefig(args.out / f"reconstructions_{width}.png")
kd.plots.codes(codes, data.y_test).savefig(args.out / f"codes_{width}.png")
if width == 2:
    kd.plots.decoded_grid(model, codes["Autoencoder"]).savefig(args.out / "decoded_grid.png")
