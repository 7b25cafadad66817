"""What one pass over the data shows."""

import math
from typing import NamedTuple

import numpy as np

from keras_dbn.data import checks
from keras_dbn.data.rows import Chunk, Rows, join

_SAMPLE_VALUES, _SAMPLE_ROWS, _ROUGH_ROWS = 2**23, 20_000, 2000


class DataStats(NamedTuple):
    """Statistics of the targets. Each array has a value for each feature; `mean` and `std` follow the weights."""

    num_rows: int
    shape: tuple[int, ...]
    lows: np.ndarray
    highs: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    sample: Chunk
    """Rows from all over the data; all of them if it is small."""
    known: np.ndarray
    """For each feature, the share of the rows that have a value."""
    nonzero: np.ndarray
    """For each feature, the share of the rows that have a value other than 0."""

    @property
    def pooled_std(self) -> np.ndarray:
        """One standard deviation for all features, repeated for each."""
        return np.full_like(self.std, np.sqrt(np.mean(self.std**2)) or 1)

    @property
    def low(self) -> float:
        return float(np.fmin.reduce(self.lows))

    @property
    def high(self) -> float:
        return float(np.fmax.reduce(self.highs))

    def typical(self, count: int = _SAMPLE_ROWS) -> np.ndarray:
        """Up to `count` targets, drawn by their weight, with the mean in any gap."""
        x, y, weight = self.sample
        chosen, rng = np.flatnonzero(weight > 0), np.random.default_rng(0)
        if np.ptp(weight[chosen]):
            p = weight.astype("float64") / weight.sum(dtype="float64")
            chosen = rng.choice(len(x), min(count, 4 * len(x)), p=p)
        elif len(chosen) > count:
            chosen = rng.choice(chosen, count, replace=False)
        rows = (x if y is None else y)[chosen]
        return np.where(np.isnan(rows), self.mean.astype(rows.dtype), rows)


def stats_of(rows: Rows, limit: int | None = None, exact: bool = True) -> DataStats:
    """Reads the data once, or `limit` rows of a stream, and refuses NaN and infinity.

    Unless `exact`, the sample is small, and the mean and std may come from only some of the rows.
    """
    if rows.stats:
        return rows.stats
    width, count = math.prod(rows.shape), 0
    room = int(np.clip(_SAMPLE_VALUES // width, 100, _SAMPLE_ROWS if exact else _ROUGH_ROWS))
    if rows.sparse and rows.table is None:
        return _of_sparse(rows, rows.sparse, room)
    total, mean, squares, gaps, zeros = np.zeros((5, width))
    lows = highs = np.full(width, np.nan)
    kept: list[tuple[Chunk, np.ndarray]] = []
    rng, kept_share = np.random.default_rng(0), 1.0
    for chunk in (rows.first(limit) if limit and rows.count is None else rows).chunks():
        x = chunk.x if chunk.y is None else chunk.y
        smallest, largest = (np.fmin, np.fmax) if rows.has_gaps else (np.minimum, np.maximum)
        extremes = np.stack([smallest.reduce(x), largest.reduce(x)])
        checks.finite_range(extremes, rows.has_gaps)
        count, lows, highs = count + len(x), np.fmin(lows, extremes[0]), np.fmax(highs, extremes[1])

        every = 1 if exact or rows.has_gaps or count < _ROUGH_ROWS or not chunk.weight.all() else 8
        added, chunk_mean, chunk_squares = _moments(x[::every], every * chunk.weight[::every], rows.has_gaps)
        total = total + added
        gaps = gaps + (np.isnan(x).sum(axis=0) if rows.has_gaps else 0)
        zeros = zeros + every * (x[::every] == 0).sum(axis=0)
        share = added / np.where(total > 0, total, 1)
        squares = squares + chunk_squares + (chunk_mean - mean) ** 2 * (total - added) * share
        mean = mean + (chunk_mean - mean) * share

        # Each row draws a ticket, and stays while that is low enough. Halving keeps the work linear.
        kept.append(_below(chunk, rng.random(len(x)), kept_share))
        while count * kept_share > room:
            kept_share /= 2
            kept = [_below(join([one for one, _ in kept]), np.concatenate([t for _, t in kept]), kept_share)]
    _check_not_empty(total, count)
    std = np.sqrt(squares / np.where(total > 0, total, 1))
    sample = rows.table if rows.table and kept_share == 1 else join([one for one, _ in kept])
    nonzero = (1 - (gaps + zeros) / count).clip(0)
    return DataStats(count, rows.shape, lows, highs, mean, std, sample, 1 - gaps / count, nonzero)


def _check_not_empty(total: np.ndarray, count: int) -> None:
    if not total.any():
        raise ValueError(
            f"There is nothing to learn from: the data gave {count} rows, and none has an observed "
            "value with a weight above zero. Check the data, `sample_weight` and `observed`."
        )


def _of_sparse(rows: Rows, whole: Chunk, room: int) -> DataStats:
    """From the stored entries alone, of which none is NaN. If the rows have gaps, those are all the other entries."""
    x, (count, width) = whole.x, whole.x.shape
    columns, values = x.indices, x.data.astype("float64")  # type: ignore[attr-defined]
    weights = np.repeat(whole.weight.astype("float64"), np.diff(x.indptr))  # type: ignore[attr-defined]

    def sums(terms: np.ndarray | None) -> np.ndarray:
        return np.bincount(columns, terms, width)

    stored, stored_weight = sums(None), sums(weights)
    total = stored_weight if rows.has_gaps else np.full(width, whole.weight.sum(dtype="float64"))
    _check_not_empty(total, count)
    lows, highs = np.tile(np.where(rows.has_gaps | (stored == count), np.nan, 0), (2, 1))
    np.fmin.at(lows, columns, values)
    np.fmax.at(highs, columns, values)
    checks.finite_range(np.stack([lows, highs]), has_gaps=True)
    divisor = np.where(total > 0, total, 1)
    mean = sums(weights * values) / divisor
    squares = sums(weights * (values - mean[columns]) ** 2) + (total - stored_weight).clip(0) * mean**2
    assert rows.select is not None
    sample = rows.select(np.sort(np.random.default_rng(0).permutation(count)[:room]))
    known = stored / count if rows.has_gaps else np.ones(width)
    std, nonzero = np.sqrt(squares / divisor), sums(values != 0) / count
    return DataStats(count, rows.shape, lows, highs, mean, std, sample, known, nonzero)


def _below(chunk: Chunk, tickets: np.ndarray, limit: float) -> tuple[Chunk, np.ndarray]:
    """The rows whose tickets are below the limit, and those tickets."""
    chosen = slice(None) if limit == 1 else tickets < limit
    return chunk.select(chosen), tickets[chosen]


def _moments(x: np.ndarray, weight: np.ndarray, has_gaps: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's total weight, mean and weighted sum of squared deviations."""
    x, weight = x.astype("float64"), weight.astype("float64")
    absent = np.isnan(x) if has_gaps else None
    if absent is not None:
        x[absent] = 0
    total = weight.sum() if absent is None else weight @ ~absent
    # einsum, since a BLAS product would leave threads spinning against the backend's.
    mean = np.einsum("n,nf->f", weight, x) / np.where(total > 0, total, 1)
    x -= mean
    if absent is not None:
        x[absent] = 0
    return total, mean, np.einsum("n,nf->f", weight, np.square(x, out=x))


_MOST_EXACT_SIDE = 2000


def principal_axes(x: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The leading directions of flat rows, as (features, count), and the standard deviation along each.

    Where the data has fewer than `count`, the rest are zero.
    """
    from sklearn.decomposition import PCA

    x, found = x - x.mean(axis=0), min(count, *x.shape)
    exact = "full" if len(x) <= x.shape[1] + 1 else "covariance_eigh"
    solver = "randomized" if min(x.shape) > _MOST_EXACT_SIDE else exact
    with np.errstate(divide="ignore", invalid="ignore"):  # constant data has no shares of variance
        axes = np.pad(PCA(found, svd_solver=solver, random_state=0).fit(x).components_.T, [(0, 0), (0, count - found)])
    return axes, (x @ axes).std(axis=0)
