"""One column of a table as a few weighted points."""

import numpy as np

from keras_dbn import settings
from keras_dbn.data import outliers

_KNOTS, _MOST_EXACT_VALUES = 16, 24
DRAWN_VALUES = 32
_MOST_LISTED_VALUES = 256
# A class that the sampled rows lack is rare, not impossible.
_PRIOR_ROWS = 0.1
# In a long tail standard scores are large, and would outweigh the waves.
_SCORE_WEIGHT = 0.4


@settings.component
class Bins(settings.Component):
    """A value is shared between the two `knots` around it, by its distance. So their weighted mean is that value."""

    knots: tuple[float, ...]
    rates: tuple[float, ...]
    """Each knot's share of the data."""
    kind: str = "number"
    """Or "category" or "ordered", whose knots are the classes' numbers."""
    quantiles: tuple[float, ...] = ()
    """`DRAWN_VALUES` quantiles of the values around each knot, knot after knot. Empty if all values are knots."""
    continuous: bool = False
    """Whether a draw may lie between two quantiles."""
    rows: int = 100
    """How many values the knots were found from."""

    @classmethod
    def of_classes(cls, codes: np.ndarray, weights: np.ndarray, count: int, kind: str) -> "Bins":
        totals = np.bincount(codes.astype(int), weights, count) + _PRIOR_ROWS
        return cls(tuple(map(float, range(count))), tuple((totals / totals.sum()).tolist()), kind)

    @classmethod
    def of_numbers(cls, values: np.ndarray, weights: np.ndarray) -> "Bins":
        """Knots at quantiles, so that skew does not matter, and at any value that many rows share."""
        if not len(values):
            return cls((0.0,), (1.0,))
        distinct, places = np.unique(_without_outliers(values), return_inverse=True)
        mass = np.bincount(places, weights) / weights.sum()
        if len(distinct) <= _MOST_EXACT_VALUES:
            return cls(tuple(distinct.tolist()), tuple(mass.tolist()), rows=len(values))
        common = mass > 1 / _KNOTS
        others = _quantiles(distinct[~common], mass[~common], np.linspace(0, 1, _KNOTS - common.sum()))
        knots = np.unique([*others[:-1], *distinct[common], distinct[0], distinct[-1]])
        shares = np.stack([np.interp(distinct, knots, own) for own in np.eye(len(knots))]) * mass
        middles = (np.arange(DRAWN_VALUES) + 0.5) / DRAWN_VALUES
        quantiles = np.concatenate([_quantiles(distinct, share, middles) for share in shares])
        rates, continuous = shares.sum(axis=1), len(distinct) > _MOST_LISTED_VALUES
        points = tuple(knots.tolist()), tuple(rates.tolist())
        return cls(*points, "number", tuple(quantiles.tolist()), continuous, len(values))

    @property
    def mean(self) -> float:
        return float(np.dot(self.rates, self.knots))

    @property
    def std(self) -> float:
        return float(np.sqrt(np.dot(self.rates, np.square(np.subtract(self.knots, self.mean))))) or 1.0

    def log_widths(self) -> list[float]:
        """For each knot, the log of the stretch of values that it stands for, in standard deviations."""
        if self.kind != "number" or len(self.knots) < 2:
            return [0.0] * len(self.knots)
        return np.log(np.gradient(self.knots) / self.std).tolist()

    def basis(self) -> np.ndarray:
        """A row for each knot: its standard score, then ever faster and fainter waves.

        The columns span every function of the knots, but learning and weight decay favour the smooth ones.
        """
        count = len(self.knots)
        orders = np.arange(1, count)
        waves = np.sqrt(2) * np.cos(np.pi * (np.arange(count)[:, None] + 0.5) / count * orders) / orders
        return np.column_stack([_SCORE_WEIGHT * np.subtract(self.knots, self.mean) / self.std, waves])


def _quantiles(ascending: np.ndarray, mass: np.ndarray, shares: np.ndarray) -> np.ndarray:
    total = mass.cumsum()
    return ascending[np.searchsorted(total, shares * total[-1])]


def _without_outliers(values: np.ndarray) -> np.ndarray:
    low, high = outliers.bulk(values)
    return outliers.Fence(low, high, outliers.FAR_RANGES * (high - low) if high > low else np.inf).clipped(values)
