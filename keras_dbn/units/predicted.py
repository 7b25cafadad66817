"""Units for wide, sparse rows: word counts and ratings.

Hidden units see a row scaled by its own length, so these types predict features but define no energy.
"""

import abc
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.data import DataStats
from keras_dbn.units.base import Units
from keras_dbn.units.encoding import FARTHEST, Parameter

_DOCUMENT_LENGTH = 4.0
_RATING_GAIN = 3.0
# How many average ratings are added to a user's or an item's own.
_USER_PRIOR, _ITEM_PRIOR = 5.0, 4.0


class Predicted(Units, abc.ABC):
    """Base class of types that leave out what is unknown, and learn only by predicting."""

    bounds = (0.0, 1.0)
    generates = can_be_hidden = one_unit_per_feature = False
    filling_steps = 1

    def known_states(self, x: Tensor) -> tuple[Tensor, Tensor]:
        v = self.standardize(x)
        return v, ops.ones_like(v) > 0

    def masked(self, x: Tensor, v: Tensor, kept: Tensor) -> Tensor:
        return self.standardize(ops.where(kept > 0, x, np.nan))

    def mismatch(self, x: Tensor, field: Tensor) -> Tensor:
        return self.loss(x, field)

    def nearest_valid(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return ops.where(ops.abs(x) > FARTHEST, FARTHEST * ops.sign(x), x), ops.zeros_like(x)

    def data_bounds(self) -> None:
        return None

    def fence(self, stats: DataStats) -> None:
        return None


@settings.register
class Counts(Predicted):
    """Words of a document, each a draw from one softmax (the replicated softmax of Salakhutdinov and Hinton 2009).

    The mean is each word's probability. `weight`, a word's inverse document frequency, is its part in the loss.
    """

    parameters = (Parameter("weight", 1),)
    masking_rate = 0.5

    def _damped(self, x: Tensor) -> Tensor:
        return ops.log1p(ops.where(x >= 0, x, 0.0))

    def standardize(self, x: Tensor) -> Tensor:
        z = self._damped(x)
        return _DOCUMENT_LENGTH * z * ops.rsqrt(ops.sum(z * z, axis=-1, keepdims=True) + 1e-6)

    def target(self, x: Tensor) -> Tensor:
        return self._damped(x) * self.values["weight"]

    def mean(self, field: Tensor) -> Tensor:
        return ops.softmax(field)

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        # Weighting the softmax as the counts are leaves `mean` an estimate for the plain ones.
        return -x * ops.log_softmax(field + ops.log(self.values["weight"]))

    def mismatch(self, x: Tensor, field: Tensor) -> Tensor:
        """For each word of the document, so that a long one is not unusual as such."""
        return ops.divide_no_nan(self.loss(x, field), ops.sum(x, axis=-1, keepdims=True))

    def sized(self, output: Tensor, x: Tensor) -> Tensor:
        length = ops.sum(ops.where(x >= 0, x, 0.0), axis=-1, keepdims=True)
        return output * ops.divide_no_nan(length, ops.sum(output, axis=-1, keepdims=True))

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        rarity = np.log((stats.num_rows + 2) / (stats.num_rows * stats.nonzero + 1))
        totals = stats.mean * stats.num_rows + 0.5
        return {"weight": rarity / np.average(rarity, weights=totals), "bias": np.log(totals / totals.mean())}

    def check_range(self, low: float, high: float) -> None:
        if low < 0:
            raise ValueError(f'Counts cannot be negative, but the data goes down to {low:g}. Use `visible="gaussian"`.')


@settings.register
class Ratings(Predicted):
    """Values on one scale, most of them unknown.

    Each feature has two units: how far it lies from what its `offset` and the row's own level suggest, and whether it
    is known. A last unit holds that level, and its field is added to every prediction.
    """

    parameters = Parameter("offset", 0), Parameter("scale", 1), Parameter("lowest", -1e30), Parameter("highest", 1e30)
    absent = np.nan
    learns_bias = False  # it would fit a rare item's few ratings exactly, and `offset` does its job
    masking_rate = 0.25

    def settled(self, read: Callable[[str], np.ndarray]) -> Units:
        return self.at({name: read(name) for name in ("lowest", "highest")})

    def learned_range(self) -> tuple[Any, Any, Any] | None:
        return (self._own("lowest"), self._own("highest"), 0.01) if hasattr(self, "values") else None

    def state_features(self, features: int) -> np.ndarray:
        return np.r_[np.arange(features), np.arange(features), 0]

    def state_places(self, places: np.ndarray, features: int) -> np.ndarray:
        return np.column_stack([places, places + features, np.full(len(places), 2 * features)])

    def _own(self, name: str) -> Tensor:
        return self.values[name][..., : self.values[name].shape[-1] // 2]

    def _residuals(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Where `x` is known, how far it lies from `offset` there, and each row's sums of those, with the prior."""
        is_gap = ops.isnan(x)
        known, residual = 1 - ops.cast(is_gap, x.dtype), ops.where(is_gap, 0.0, x - self._own("offset"))
        residual = residual / self._own("scale")
        count, total = (ops.sum(one, axis=-1, keepdims=True) for one in (known, residual))
        return known, residual, count + _USER_PRIOR, total

    def standardize(self, x: Tensor) -> Tensor:
        known, residual, count, total = self._residuals(x)
        known = known * _RATING_GAIN * ops.rsqrt(count + _USER_PRIOR)
        return ops.concatenate([(residual - total / count) * known, known, total / count], axis=-1)

    def target(self, x: Tensor) -> Tensor:
        """What the level of the row's other values leaves to be predicted."""
        known, residual, count, total = self._residuals(x)
        return residual - (total - residual) / (count - known)

    def sized(self, output: Tensor, x: Tensor) -> Tensor:
        _, _, count, total = self._residuals(x)
        return self._clipped(output + self._own("scale") * total / count)

    def mean(self, field: Tensor) -> Tensor:
        return field

    def _predicted(self, v: Tensor) -> Tensor:
        return v[..., : v.shape[-1] // 2] + v[..., -1:]

    def _clipped(self, x: Tensor) -> Tensor:
        return ops.minimum(ops.maximum(x, self._own("lowest")), self._own("highest"))

    def restore(self, v: Tensor) -> Tensor:
        return self._clipped(self._predicted(v) * self._own("scale") + self._own("offset"))

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return ops.square(x - self._predicted(self.mean(field))) / 2

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        x, counts = stats.sample.x, stats.known * stats.num_rows
        middle, known = np.average(stats.mean, weights=counts), ~np.isnan(x)
        plain = offset = middle + (stats.mean - middle) * counts / (counts + _ITEM_PRIOR)
        for _ in range(3):  # an item is not better because generous users rated it
            levels = np.nansum(x - offset, axis=1) / (known.sum(axis=1) + _USER_PRIOR)
            offset = plain - levels @ known / (known.sum(axis=0) + _ITEM_PRIOR)
        scale = np.sqrt(np.average(stats.std**2 + (stats.mean - middle) ** 2, weights=counts)) or 1.0
        offset = offset[self.state_features(len(offset))]
        return {"offset": offset, "scale": scale, "lowest": stats.low, "highest": stats.high}
