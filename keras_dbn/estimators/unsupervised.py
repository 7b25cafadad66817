"""Filling gaps and finding outliers."""

import dataclasses
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, OutlierMixin, TransformerMixin

from keras_dbn import settings
from keras_dbn.data import is_frame
from keras_dbn.estimators.base import TableEstimator, in_even_batches
from keras_dbn.models import RBMLayer
from keras_dbn.planning import find_schema
from keras_dbn.samplers import Masked

_GAUSSIAN_STEPS = 8


@dataclasses.dataclass(repr=False, eq=False)
class RBMImputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator):
    """Stands in for `sklearn.impute.IterativeImputer`, and takes mixed frames. The fitted `RBMLayer` is `model_`.

    Gaussian units follow straight-line relations better than knots do. So for a table of numbers alone, the guess is
    the mean of that model's and `gaussian_model_`'s.

    Args:
        n_components: Hidden units.
        epochs: A number, or "auto".
        columns: The kinds of any columns, as in `RBMLayer`.
    """

    n_components: int = 128
    _: dataclasses.KW_ONLY
    epochs: int | str = "auto"
    columns: Any = None
    verbose: int = 0
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns from the cells that are there."""
        frame = self._frame(X, reset=True)
        model = RBMLayer(self.n_components, sampler="masked", columns=self._kinds(X), seed=self._seed())
        model.fit(frame, epochs=self.epochs, verbose=self._verbosity)
        self.model_, self.gaussian_model_ = model, None
        has_knots = model.visible.generates and not model.visible.one_unit_per_feature
        if has_knots and all(column.kind == "number" for column in model.schema.used):
            partner = RBMLayer(self.n_components, "gaussian", sampler=Masked(_GAUSSIAN_STEPS), seed=self._seed())
            partner.fit(model.schema.encode(frame), observed="nan", epochs=self.epochs, verbose=self._verbosity)
            self.gaussian_model_ = partner
        return self

    def transform(self, X: Any) -> Any:
        """`X` with the best guess in each gap. A frame stays a frame, and a column that `fit` found empty stays so."""
        frame = self._frame(X)
        if self.gaussian_model_ is None:
            filled = self.model_.impute(frame)
        else:
            x = self.model_.schema.encode(frame)
            guess = (self.model_.impute(x) + self.gaussian_model_.impute(x)) / 2
            filled = self.model_.schema.filled(frame, guess, ~np.isnan(x))
        return filled if is_frame(X) else filled.to_numpy()


@dataclasses.dataclass(repr=False, eq=False)
class RBMOutlierDetector(OutlierMixin, TableEstimator):
    """Stands in for `sklearn.ensemble.IsolationForest`, and takes mixed frames. The fitted `RBMLayer` is `model_`.

    Args:
        n_components: Hidden units.
        contamination: The share of the training rows that `predict` calls outliers.
        epochs: A number, or "auto".
        columns: The kinds of any columns, as in `RBMLayer`.
    """

    n_components: int = 100
    _: dataclasses.KW_ONLY
    contamination: float = 0.1
    epochs: int | str = "auto"
    columns: Any = None
    verbose: int = 0
    random_state: Any = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns what is usual, from rows that may include outliers."""
        share = settings.check_between("contamination", self.contamination, 0, 1)
        frame = self._frame(X, reset=True)
        schema = find_schema(frame, self._kinds(X), finds_ids=True)
        # Where they suffice, Gaussian units find outliers better than knots do.
        is_real = schema.is_plain and not all(column.bounds == (0, 1) for column in schema.used)
        model = RBMLayer(self.n_components, "gaussian" if is_real else "auto", schema=schema, seed=self._seed())
        model.fit(frame, epochs=self.epochs, verbose=self._verbosity)
        self.model_, self.offset_ = model, np.quantile(-in_even_batches(model, frame, "anomaly_score"), share)
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus the anomaly score, so that lower is more unusual."""
        frame = self._frame(X)
        return -in_even_batches(self.model_, frame, "anomaly_score")

    def decision_function(self, X: Any) -> np.ndarray:
        """Negative for an outlier."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> np.ndarray:
        """-1 for an outlier, and otherwise 1."""
        return np.where(self.decision_function(X) < 0, -1, 1)
