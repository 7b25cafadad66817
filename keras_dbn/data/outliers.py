"""Outliers: cells so few and so far from the rest that they are slips, and must not decide a model."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbn.data.rows import Chunk
from keras_dbn.data.stats import DataStats

ROUNDING = 1e-5
_OUTLIER_FRACTION = 0.001
FAR_RANGES = 10
_FEWEST_ROWS = 20


class Fence(NamedTuple):
    """Training reads a value more than `margin` outside `low` and `high` as the nearer of the two."""

    low: np.ndarray | float
    high: np.ndarray | float
    margin: np.ndarray | float

    def outside(self, x: np.ndarray) -> np.ndarray:
        return (x < self.low - self.margin) | (x > self.high + self.margin)

    def crossed(self, stats: DataStats) -> np.ndarray:
        """The numbers of the features that have an outlier."""
        return np.flatnonzero(self.outside(stats.lows) | self.outside(stats.highs))

    def clipped(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.outside(x), np.clip(x, self.low, self.high), x).astype(x.dtype)

    def clip(self, chunk: Chunk) -> Chunk:
        """The chunk with its targets `clipped`."""
        name, x = ("x", chunk.x) if chunk.y is None else ("y", chunk.y)
        return chunk._replace(**{name: self.clipped(x)})


def around_range(stats: DataStats, low: float, high: float) -> Fence | None:
    """A fence at these bounds, if all but a few cells lie within them."""
    fence = Fence(low, high, ROUNDING * (high - low))
    return fence if not fence.crossed(stats).size or are_few(fence.outside(stats.typical())) else None


def are_few(outside: np.ndarray) -> bool:
    """Whether the true cells of a (rows, features) mask are rare enough to be slips."""
    is_few = outside.sum() <= max(1, _OUTLIER_FRACTION * outside.size) and len(outside) >= _FEWEST_ROWS
    return bool(is_few and outside.any(axis=1).sum() <= max(1, 0.02 * len(outside)))


def bulk(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's lowest and highest value, without its rarest ones."""
    x, rarest = np.sort(x, axis=0), min(math.ceil(_OUTLIER_FRACTION * len(x)), len(x) // 2)
    return x[rarest], x[-1 - rarest]


def around_bulk(stats: DataStats) -> Fence | None:
    """A fence for real values, far outside each feature's range without its rarest ones. None if none is needed."""
    reach = np.fmax(stats.highs - stats.mean, stats.mean - stats.lows)
    suspect = reach > min(FAR_RANGES, math.sqrt(stats.num_rows) / 2) * stats.std
    if stats.num_rows < _FEWEST_ROWS or not suspect.any() or (stats.low >= 0 and stats.high <= 1):
        return None
    low, high = bulk(stats.typical())
    # A feature that is nearly always the same, such as a rare word, is judged by the widest of the others.
    span = np.where(high > low, high - low, np.max(high - low))
    if len(stats.shape) == 3:  # the pixels of a channel are measured alike
        span = np.broadcast_to(span.reshape(stats.shape).max(axis=(0, 1)), stats.shape).ravel()
    return Fence(low, high, FAR_RANGES * span) if span.any() else None
