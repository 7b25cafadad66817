"""What `visible="auto"` means."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.data import wild
from keras_dbn.data.survey import Survey
from keras_dbn.units.base import Parameter, Units
from keras_dbn.units.discrete import Bernoulli, Rescaled
from keras_dbn.units.predicted import Counts, Ratings
from keras_dbn.units.real import Distant, Gaussian

# Bits, 8-bit pixels and spins.
_TWO_STATE_RANGES = ((0, 1), (0, 255), (-1, 1))
_LOOKED_AT_VALUES = 2**19
_SIMILAR_SPREADS = 10
_MOSTLY_UNKNOWN, _FEWEST_SPARSE_FEATURES = 0.25, 50


def choose(survey: Survey) -> Units:
    """Two-state units if the values gather at both ends of a usual range, and otherwise Gaussian ones."""
    x = survey.typical(max(100, _LOOKED_AT_VALUES // len(survey.mean)))
    for low, high in _TWO_STATE_RANGES:
        if wild.around_range(survey, low, high) and _look_like_bits(np.clip((x - low) / (high - low), 0, 1)):
            return Bernoulli() if high - low == 1 else Rescaled().at({"offset": low, "scale": high - low})
    return Gaussian()


def is_mostly_unknown(survey: Survey) -> bool:
    return survey.known.mean() < _MOSTLY_UNKNOWN


def choose_sparse(survey: Survey) -> Units | None:
    """Ratings or counts, for wide rows that are mostly unknown or mostly zero."""
    if len(survey.shape) > 1 or survey.shape[0] < _FEWEST_SPARSE_FEATURES or (survey.low >= 0 and survey.high <= 1):
        return None
    if is_mostly_unknown(survey):
        return Ratings()
    if survey.low < 0 or survey.nonzero.mean() > 0.2:
        return None
    stored = survey.sample.x[survey.sample.x > 0]
    return Counts() if (stored % 1 == 0).all() and np.mean(stored == 1) > 0.3 else None


def _look_like_bits(p: np.ndarray) -> bool:
    """Bernoulli noise drowns values that vary much less than bits with the same means, or avoid the ends."""
    mean = p.mean(axis=0)
    if np.isin(p, (0, 1)).all():
        return True
    return p.var(axis=0).sum() > 0.25 * (mean * (1 - mean)).sum() and np.mean(np.abs(p - 0.5) > 0.4) > 0.4


def shares_one_unit(survey: Survey) -> bool:
    """Whether the features seem to be measured alike, so that a small spread means little signal."""
    x = survey.typical(max(100, _LOOKED_AT_VALUES // len(survey.mean)))
    if len(survey.shape) > 1 or (survey.low >= 0 and survey.high <= 1) or np.mean(x == 0) > 0.5:
        return True
    spans = np.ptp(np.quantile(x, [0.05, 0.95], axis=0), axis=0)
    spans = spans[spans > 1e-6 * np.abs(survey.mean)]
    return not spans.size or np.quantile(spans, 0.95) < _SIMILAR_SPREADS * np.quantile(spans, 0.05)


def one_scale(survey: Survey) -> np.ndarray:
    return np.full_like(survey.spread, np.sqrt(np.mean(survey.spread**2)) or 1)


@settings.register
class Auto(Distant):
    """Two-state or Gaussian input to a reconstructing model, as the first `fit` finds.

    The choice is the weight `visible_is_real`, so it goes wherever the other weights go.
    """

    parameters = (*Distant.parameters, Parameter("is_real", 1))

    def settled(self, read: Callable[[str], np.ndarray]) -> Units:
        if read("is_real")[0]:
            return Gaussian()
        rescaled = Rescaled().settled(read)
        return Bernoulli() if rescaled.data_bounds() == Bernoulli.bounds else rescaled

    def mean(self, field: Tensor) -> Tensor:
        return ops.where(self.values["is_real"] > 0, field, ops.sigmoid(field))
