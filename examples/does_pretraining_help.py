"""Validation curves of one autoencoder from RBM pretraining, denoising pretraining and a random start."""

import time

import keras
from common import options
from matplotlib.figure import Figure

import keras_dbn as kd

args = options(__doc__, epochs=20, layers=[1000, 500, 250, 30], pretrain_epochs=3, starts=["rbm", "denoising", "none"])
x = kd.datasets.load(args.data).x_train
x, x_val = x[: len(x) * 5 // 6], x[len(x) * 5 // 6 :]


def pretrained(layers):
    return kd.greedy_pretrain(layers, x, args.pretrain_epochs, seed=args.seed, verbose=0)


def curve(make):
    start, seconds = time.perf_counter(), []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seconds.append(time.perf_counter() - start))
    history = make().fit(x, epochs=args.epochs, validation_data=x_val, callbacks=[clock], verbose=0).history
    return seconds, history["val_reconstruction_error"]


*hidden, code = args.layers
starts = {
    "rbm": lambda: pretrained(args.layers),
    "denoising": lambda: pretrained([*map(kd.DenoisingDense, hidden), kd.DenoisingDense(code, activation="linear")]),
    "none": lambda: kd.UnrolledAutoencoder(args.layers, seed=args.seed),
}
figure = Figure((9, 3.6), layout="constrained")
by_epoch, by_time = figure.subplots(1, 2, sharey=True)
for name in args.starts:
    seconds, errors = curve(starts[name])
    print(f"Pretraining {name}: validation error {errors[0]:.2f} at first, {errors[-1]:.2f} after {seconds[-1]:.0f} s")
    by_epoch.plot(range(1, len(errors) + 1), errors, label=name)
    by_time.plot(seconds, errors)
by_epoch.set(xlabel="fine-tuning epoch", ylabel="validation error", ylim=(0, 3 * errors[-1]))
by_epoch.locator_params("x", integer=True)
by_time.set(xlabel="seconds, pretraining included", xlim=0)
by_epoch.legend(title="Pretraining")
figure.savefig(args.out / "pretraining.png")
