"""RBM features for logistic regression, set up as in scikit-learn's own BernoulliRBM example."""

import numpy as np
import scipy.ndimage
from common import options
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import minmax_scale

from keras_dbn.estimators import RBMTransformer

args = options(__doc__, "digits", units=100)
digits = load_digits()
shifts = [(0, 0), (1, 0), (0, 1), (0, -1), (-1, 0)]
x = np.concatenate([scipy.ndimage.shift(digits.images, (0, *shift), order=0) for shift in shifts]).reshape(-1, 64)
x_train, x_test, y_train, y_test = train_test_split(
    minmax_scale(x.astype("float32")), np.tile(digits.target, len(shifts)), test_size=0.2, random_state=0
)
for rbm in (
    BernoulliRBM(args.units, learning_rate=0.06, n_iter=args.epochs, random_state=args.seed),
    RBMTransformer(args.units, n_iter=args.epochs, random_state=args.seed),
):
    pipeline = make_pipeline(rbm, LogisticRegression(C=6000, solver="newton-cg", tol=1e-4)).fit(x_train, y_train)
    print(f"{type(rbm).__name__}: test accuracy {pipeline.score(x_test, y_test):.1%}")
