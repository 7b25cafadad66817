"""An RBM as a generative model: samples, and test log-likelihood beside that of independent pixels."""

import time

import numpy as np
from common import binary_digits, options

import keras_dbn as kd

args = options(__doc__, "binarized_mnist", units=500, k=1, ais_steps=10_000)
data = binary_digits(args.data)

rbm = kd.RBMLayer(args.units, sampler=kd.samplers.PCD(args.k), seed=args.seed)
start = time.perf_counter()
rbm.fit(data.x_train, epochs=args.epochs, verbose=0)
print(f"Trained on {len(data.x_train)} rows in {time.perf_counter() - start:.0f} s")

rates = (data.x_train.sum(axis=0) + 1) / (len(data.x_train) + 2)
baseline = np.log(np.where(data.x_test, rates, 1 - rates)).sum() / len(data.x_test)
print(f"Independent pixels: {baseline:.2f} nats")
print("RBM:", kd.likelihood.log_likelihood(rbm, data.x_test, steps=args.ais_steps, verbose=0))
kd.plots.grid(rbm.sample(48, mean=True), columns=12, title="RBM samples").savefig(args.out / "rbm_samples.png")
