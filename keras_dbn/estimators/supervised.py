"""Networks that pretrain without labels, and are then fine-tuned on them."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
import scipy.special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from keras_dbn.data import as_pandas
from keras_dbn.estimators.base import TableEstimator, in_even_batches
from keras_dbn.models import RBMLayer
from keras_dbn.pretraining import greedy_pretrain

_BATCH, _RATE, _DROPOUT = 128, 3e-3, 0.1
_UPDATES_PER_EPOCH, _PATIENCE, _MOST_EPOCHS = 200, 4, 60
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_HELD_OUT = 0.1, 5000, 50
_MOST_HEAD_ROWS = 10_000


@dataclasses.dataclass(repr=False, eq=False)
class _Network(TableEstimator):
    hidden_layer_sizes: Sequence[int] = (128,)
    _: dataclasses.KW_ONLY
    pretrain_epochs: int | str = "auto"
    epochs: int | str = "auto"
    columns: Any = None
    verbose: int = 0
    random_state: Any = None
    _loss: ClassVar[Any]
    _targets: ClassVar[Callable[..., np.ndarray]]
    """From `y` to what the loss takes."""
    _linear_head: ClassVar[Callable[..., tuple[np.ndarray, np.ndarray]]]
    """From fixed codes and targets to the kernel and bias of the best output layer."""

    def fit(self, X: Any, y: Any, X_unlabelled: Any = None) -> Self:
        """Pretrains on `X` and on any rows `X_unlabelled` of the same columns, then fine-tunes on `X` and `y`."""
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        frame = as_pandas(self._frame(X, reset=True))
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(frame, y)
        targets, rows, seed = self._targets(y), frame, self._seed()
        if X_unlabelled is not None:
            others = as_pandas(self._frame(X_unlabelled, fitted=False))
            rows = pd.concat([frame, others.set_axis(frame.columns, axis=1)])
        layers = [RBMLayer(width, sampler="masked") for width in self.hidden_layer_sizes]
        greedy_pretrain(layers, rows, self.pretrain_epochs, columns=self._kinds(X), seed=seed, verbose=self._verbosity)

        rng = np.random.default_rng(seed)
        order = rng.permutation(len(y))
        x, targets = layers[0].schema.encode(frame)[order], targets[order]
        head = self._linear_head(_codes(layers, x[-_MOST_HEAD_ROWS:]), targets[-_MOST_HEAD_ROWS:])
        output = keras.layers.Dense(len(head[1]))
        model = keras.Sequential([keras.Input(x.shape[1:]), *layers, keras.layers.Dropout(_DROPOUT, seed=seed), output])
        output.set_weights(head)
        self._fine_tune(model, x, targets, rng)
        self.model_ = model
        return self

    def _fine_tune(self, model: keras.Model, x: np.ndarray, targets: np.ndarray, rng: np.random.Generator) -> None:
        held, searches = min(int(_HELD_OUT_SHARE * len(x)), _MOST_HELD_OUT), self.epochs == "auto"
        if not self.epochs or (searches and held < _FEWEST_HELD_OUT):
            return  # too few labels to tell a gain from overfitting
        held *= searches
        epochs = _MOST_EPOCHS if searches else int(self.epochs)
        steps = math.ceil((len(x) - held) / _BATCH)
        steps = int(np.clip(steps, _UPDATES_PER_EPOCH // 10, _UPDATES_PER_EPOCH)) if searches else steps
        model.compile(keras.optimizers.Adam(_RATE), self._loss, steps_per_execution=min(steps, 20))

        def error() -> float:
            return model.evaluate(x[:held], targets[:held], batch_size=_MOST_HELD_OUT, verbose=0)

        best, kept, misses = error() if searches else math.inf, model.get_weights(), 0
        for epoch in range(epochs):
            # Drawn here, since Keras would shuffle with a global generator.
            chosen = held + np.resize(rng.permutation(len(x) - held), steps * _BATCH)
            when = {"epochs": epoch + 1, "initial_epoch": epoch}
            model.fit(x[chosen], targets[chosen], _BATCH, verbose=self._verbosity, shuffle=False, **when)
            if not searches or (found := error()) < best:
                best, kept = found if searches else best, model.get_weights()
            elif (misses := misses + 1) > _PATIENCE:
                break
            else:
                model.optimizer.learning_rate = _RATE / 2**misses
        model.set_weights(kept)

    def _outputs(self, X: Any) -> np.ndarray:
        frame = self._frame(X)
        *layers, _, output = self.model_.layers
        kernel, bias = output.get_weights()
        return _codes(layers, frame) @ kernel + bias


def _codes(layers: Sequence[RBMLayer], x: Any) -> np.ndarray:
    for layer in layers:
        x = in_even_batches(layer, x, "encode")
    return x


class DBNClassifier(ClassifierMixin, _Network):
    """A classifier on a stack of RBMs. It takes mixed frames with gaps. The fitted Keras network is `model_`.

    Args:
        hidden_layer_sizes: The width of each RBM.
        pretrain_epochs: For each layer, or "auto".
        epochs: Of fine-tuning. "auto" stops by held-out rows; with under 500 labels it trains only the output layer.
        columns: The kinds of any columns, as in `RBMLayer`.
    """

    _loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def _targets(self, y: np.ndarray) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, targets = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"`y` has only one class, {self.classes_[0]!r}. Give rows of at least two.")
        return targets

    def _linear_head(self, codes: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A row at the mean for every class, so that one which these rows lack still gets an output.
        count, scale = len(self.classes_), np.sqrt(codes.var(axis=0).sum()) / 3 or 1
        rows = np.vstack([codes, np.tile(codes.mean(axis=0), (count, 1))]) / scale
        weights = np.r_[np.ones(len(codes)), np.full(count, 1e-3)]
        found = LogisticRegression(max_iter=1000).fit(rows, np.r_[targets, np.arange(count)], weights)
        missing = count - len(found.coef_)
        return np.pad(found.coef_.T / scale, [(0, 0), (missing, 0)]), np.pad(found.intercept_, (missing, 0))

    def predict_proba(self, X: Any) -> np.ndarray:
        """For each row, the probability of each of `classes_`."""
        return scipy.special.softmax(self._outputs(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class."""
        likeliest = self._outputs(X).argmax(axis=1)
        return self.classes_[likeliest]


class DBNRegressor(RegressorMixin, _Network):
    """As `DBNClassifier`, for one real target. `model_` predicts it less `y_mean_`, in units of `y_scale_`."""

    _loss = "mean_squared_error"

    def _targets(self, y: np.ndarray) -> np.ndarray:
        y = y.astype("float64")
        self.y_mean_, self.y_scale_ = y.mean(), y.std() or 1.0
        return (y - self.y_mean_) / self.y_scale_

    def _linear_head(self, codes: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(codes) < 2:
            raise ValueError("A regressor needs more than 1 sample.")
        strengths = np.logspace(-5, 2, 15) * (codes.var(axis=0).sum() or 1)
        found = RidgeCV(strengths).fit(codes, targets)
        return found.coef_[:, None], np.array([found.intercept_])

    def predict(self, X: Any) -> np.ndarray:
        """The expected target."""
        return self._outputs(X)[:, 0] * self.y_scale_ + self.y_mean_
