"""An RBM trained by CD-1 with and without corrupted input: energy curves, reconstruction and denoising."""

import numpy as np
from common import options

import keras_dbn as kd

args = options(__doc__, units=500, rate=0.2)
data = kd.datasets.load(args.data)
rng, x = np.random.default_rng(0), data.x_test
noisy = np.where(rng.random(x.shape) < args.rate, rng.integers(2, size=x.shape), x)

histories, denoised = {}, {"Noisy": noisy}
for name, corruption in [("Plain", None), ("Corrupted", kd.corruption.SaltAndPepper(args.rate))]:
    rbm = kd.RBMLayer(args.units, sampler="cd", corruption=corruption, seed=args.seed)
    rbm.compile(metrics=["free_energy"])
    histories[name] = rbm.fit(data.x_train, epochs=args.epochs, validation_split=0.1, verbose=0)
    denoised[name] = rbm.reconstruct(noisy)
    errors = rbm.reconstruction_error(x).mean(), np.square(denoised[name] - x).sum() / len(x)
    print("{}: test error {:.2f} from clean digits, {:.2f} from noisy ones".format(name, *errors))
kd.plots.curves(histories, "free_energy").savefig(args.out / "corruption_energy.png")
kd.plots.reconstructions(x, denoised).savefig(args.out / "corruption_denoising.png")
