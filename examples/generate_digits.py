"""Samples, and test log-likelihood beside that of independent pixels. Several --units make a deep machine."""

import time

import numpy as np
from common import binary_digits, options

import keras_dbn as kd

args = options(__doc__, "binarized_mnist", units=[500], k=1, ais_steps=10_000, chains=100)
data = binary_digits(args.data)

settings = {"sampler": kd.samplers.PCD(args.k), "seed": args.seed}
is_deep = len(args.units) > 1
model = kd.DeepBoltzmannMachine(args.units, **settings) if is_deep else kd.RBMLayer(args.units[0], **settings)
name = "DBM" if is_deep else "RBM"
start = time.perf_counter()
model.fit(data.x_train, epochs=args.epochs, verbose=0)
print(f"Trained on {len(data.x_train)} rows in {time.perf_counter() - start:.0f} s")

rates = (data.x_train.sum(axis=0) + 1) / (len(data.x_train) + 2)
baseline = np.log(np.where(data.x_test, rates, 1 - rates)).sum() / len(data.x_test)
print(f"Independent pixels: {baseline:.2f} nats")
print(
    f"{name}:",
    kd.likelihood.log_likelihood(model, data.x_test, steps=args.ais_steps, num_chains=args.chains, verbose=0),
)
figure = kd.plots.grid(model.sample(48, mean=True), columns=12, title=f"{name} samples")
figure.savefig(args.out / f"{name.lower()}_samples.png")
