"""What the estimators share."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_dbn.core import inference
from keras_dbn.data import as_pandas, is_frame
from keras_dbn.models import Model

_BATCH_ROWS = 256


def in_even_batches(model: Model, x: Any, part: str) -> np.ndarray:
    """A result in float64, in which not even rounding depends on how many rows come along."""
    order = np.arange(len(x) + -len(x) % _BATCH_ROWS) % max(len(x), 1)
    padded = as_pandas(x).iloc[order] if is_frame(x) else x[order]
    return inference.predict(model.network, padded, part, _BATCH_ROWS)[: len(x)].astype("float64")


class Estimator(BaseEstimator):
    model_: Any
    random_state: Any
    verbose: int

    def _seed(self) -> int:
        return int(check_random_state(self.random_state).randint(2**20))

    @property
    def _verbosity(self) -> int:
        return 2 if self.verbose else 0


class TableEstimator(Estimator):
    """Takes mixed frames, and arrays with NaN for their gaps."""

    columns: Any

    def _frame(self, X: Any, reset: bool = False, fitted: bool = True) -> Any:
        if fitted and not reset:
            check_is_fitted(self)
        if is_frame(X):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        x = validate_data(self, X, reset=reset, dtype=["float64", "float32"], ensure_all_finite="allow-nan")
        return pd.DataFrame(x)

    def _kinds(self, X: Any) -> Any:
        """No column of an array is taken for an identifier."""
        own = dict(self.columns or {})
        return own if is_frame(X) else dict.fromkeys(range(self.n_features_in_), "number") | own

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
