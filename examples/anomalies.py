"""Scores a digit that training never saw by free energy, beside PCA's reconstruction error."""

import numpy as np
from common import binary_digits, options
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import keras_dbn as kd

args = options(__doc__, epochs=5, units=500, held_out=list(range(10)))
data = binary_digits(args.data)
train, test = (x.reshape(len(x), -1) for x in (data.x_train, data.x_test))

areas = []
for digit in args.held_out:
    usual = train[data.y_train != digit]
    rbm = kd.RBMLayer(args.units, seed=args.seed)
    rbm.fit(usual, epochs=args.epochs, verbose=0)
    pca = PCA(30, random_state=0).fit(usual)
    scores = rbm.free_energy(test), np.square(pca.inverse_transform(pca.transform(test)) - test).sum(axis=1)
    areas.append([roc_auc_score(data.y_test == digit, score) for score in scores])
    print("Digit {}: area under the ROC curve {:.3f} by free energy, {:.3f} by PCA".format(digit, *areas[-1]))
print("Mean: {:.3f} by free energy, {:.3f} by PCA".format(*np.mean(areas, axis=0)))
