"""Wild cells: values so few and so far from the rest that they are slips, and must not decide a model."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbn.data.rows import Chunk
from keras_dbn.data.survey import Survey

ROUNDING = 1e-5
_WILD_SHARE = 0.001
WILD_RANGES = 10
_FEWEST_ROWS = 20


class Fence(NamedTuple):
    """Training reads a value more than `margin` outside `low` and `high` as the nearer of the two."""

    low: np.ndarray | float
    high: np.ndarray | float
    margin: np.ndarray | float

    def outside(self, x: np.ndarray) -> np.ndarray:
        return (x < self.low - self.margin) | (x > self.high + self.margin)

    def crossed(self, survey: Survey) -> np.ndarray:
        """The numbers of the features that have a wild cell."""
        return np.flatnonzero(self.outside(survey.lows) | self.outside(survey.highs))

    def tamed(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.outside(x), np.clip(x, self.low, self.high), x).astype(x.dtype)

    def tame(self, chunk: Chunk) -> Chunk:
        name, x = ("x", chunk.x) if chunk.y is None else ("y", chunk.y)
        return chunk._replace(**{name: self.tamed(x)})


def around_range(survey: Survey, low: float, high: float) -> Fence | None:
    """A fence at these bounds, if all but a few cells lie within them."""
    fence = Fence(low, high, ROUNDING * (high - low))
    if not fence.crossed(survey).size:
        return fence
    x = survey.typical()
    outside = fence.outside(x)
    is_few = outside.sum() <= max(1, _WILD_SHARE * x.size) and outside.any(axis=1).sum() <= max(1, 0.02 * len(x))
    return fence if is_few and len(x) >= _FEWEST_ROWS else None


def bulk(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's lowest and highest value, without its rarest ones."""
    x, rarest = np.sort(x, axis=0), min(math.ceil(_WILD_SHARE * len(x)), len(x) // 2)
    return x[rarest], x[-1 - rarest]


def around_bulk(survey: Survey) -> Fence | None:
    """A fence for real values, far outside each feature's range without its rarest ones. None if none is needed."""
    reach = np.fmax(survey.highs - survey.mean, survey.mean - survey.lows)
    suspect = reach > min(WILD_RANGES, math.sqrt(survey.num_rows) / 2) * survey.spread
    if survey.num_rows < _FEWEST_ROWS or not suspect.any() or (survey.low >= 0 and survey.high <= 1):
        return None
    low, high = bulk(survey.typical())
    # A feature that is nearly always the same, such as a rare word, is judged by the widest of the others.
    span = np.where(high > low, high - low, np.max(high - low))
    if len(survey.shape) == 3:  # the pixels of a channel are measured alike
        span = np.broadcast_to(span.reshape(survey.shape).max(axis=(0, 1)), survey.shape).ravel()
    return Fence(low, high, WILD_RANGES * span) if span.any() else None
