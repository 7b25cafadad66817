"""Fills in the hidden lower half of each digit, beside each pixel's mean and the nearest training digits."""

import numpy as np
from common import binary_digits, options
from sklearn.neighbors import KNeighborsRegressor

import keras_dbn as kd

args = options(__doc__, units=500)
data = binary_digits(args.data)
x = data.x_test[:1000]
observed = np.zeros(x.shape[1:], bool)
observed[: len(observed) // 2] = True

rbm = kd.RBMLayer(args.units, seed=args.seed)
rbm.fit(data.x_train, epochs=args.epochs, verbose=0)

neighbours = KNeighborsRegressor(10).fit(data.x_train[:, observed], data.x_train.reshape(len(data.x_train), -1))
guesses = {
    "RBM": rbm.impute(x, observed),
    "10 neighbours": np.where(observed, x, neighbours.predict(x[:, observed]).reshape(x.shape)),
    "Pixel means": np.where(observed, x, data.x_train.mean(axis=0)),
}
for name, guess in guesses.items():
    print(f"{name}: squared error per hidden pixel {np.square(guess - x)[:, ~observed].mean():.4f}")
kd.plots.reconstructions(x, {"Given": np.where(observed, x, 0.5), **guesses}).savefig(args.out / "filled_in.png")
