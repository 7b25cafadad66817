"""What one pass over the data shows."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbn.data import checks
from keras_dbn.data.rows import Rows

_EXAMPLES = 100


class Survey(NamedTuple):
    """What one pass over the data shows of the targets. `mean` and `spread` are weighted, for each feature."""

    num_rows: int
    low: float
    high: float
    mean: np.ndarray
    spread: np.ndarray
    examples: np.ndarray
    """The first few rows."""


def survey_of(rows: Rows, limit: int | None = None) -> Survey:
    """Reads the data once, or `limit` rows of a stream, and refuses NaN and infinity."""
    if rows.surveyed:
        return rows.surveyed
    count, low, high = 0, math.inf, -math.inf
    total, mean, squares = np.zeros((3, math.prod(rows.shape)))
    for given, target, weight in (rows.first(limit) if limit and rows.count is None else rows).chunks():
        x = given if target is None else target
        extremes = checks.finite_range(x, rows.missing)
        if not count:
            examples = given[:_EXAMPLES].copy()
        count, low, high = count + len(x), min(low, extremes[0]), max(high, extremes[1])
        added, chunk_mean, chunk_squares = _moments(x, weight, rows.missing)
        total = total + added
        share = added / np.where(total > 0, total, 1)
        squares = squares + chunk_squares + (chunk_mean - mean) ** 2 * (total - added) * share
        mean = mean + (chunk_mean - mean) * share
    if not total.any():
        raise ValueError(
            f"There is nothing to learn from: the data gave {count} rows, and none has an observed "
            "value with a weight above zero. Check the data, `sample_weight` and `observed`."
        )
    return Survey(count, low, high, mean, np.sqrt(squares / np.where(total > 0, total, 1)), examples)


def _moments(x: np.ndarray, weight: np.ndarray, missing: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's total weight, mean and weighted sum of squared deviations."""
    x = x.astype("float64")
    absent = np.isnan(x) if missing else None
    if absent is not None:
        x[absent] = 0
    total = weight.sum(dtype="float64") if absent is None else weight.astype("float64") @ ~absent
    # einsum, since a BLAS product would leave threads spinning against the backend's.
    mean = np.einsum("n,nf->f", weight.astype("float64"), x) / np.where(total > 0, total, 1)
    x -= mean
    if absent is not None:
        x[absent] = 0
    return total, mean, np.einsum("n,nf->f", weight.astype("float64"), np.square(x, out=x))
