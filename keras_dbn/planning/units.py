"""Which units model the input, and why. Each `choose_` function returns its choice with the reason."""

from typing import Any

import numpy as np

from keras_dbn.couplings import Coupling, Dense
from keras_dbn.data import Adapter, DataStats, Schema, outliers
from keras_dbn.planning.inputs import Family, ModelSettings
from keras_dbn.planning.record import GIVEN
from keras_dbn.samplers import CD, Adaptive, Masked
from keras_dbn.units import Auto, Bernoulli, Counts, Distant, Gaussian, Ratings, ReLU, Rescaled, Table, Units

# Bits, 8-bit pixels and spins.
_TWO_STATE_RANGES = ((0, 1), (0, 255), (-1, 1))
_LOOKED_AT_VALUES = 2**19
_SIMILAR_STDS = 10
_MOSTLY_UNKNOWN, _FEWEST_SPARSE_FEATURES = 0.25, 50
# Wider frames of numbers are images, spectra or embeddings more often than tables.
_MOST_NUMBER_COLUMNS = 200
_MOST_RATING_VALUES, _FEWEST_TO_JUDGE_A_RANGE = 21, 10
_FEWEST_REPEATED_WORDS = 25


def choose_units(stats: DataStats, adapter: Adapter, model: ModelSettings) -> tuple[Units, str]:
    """The type that will model the input. The first rule that applies decides."""
    visible, schema = model.visible, adapter.schema
    is_auto = visible == Auto() and model.built_units is None
    if model.built_units is not None and not model.is_new:
        return model.built_units, "the model has them already"
    if isinstance(visible, Table):
        return visible if visible.columns else Table.of(stats, adapter), GIVEN
    two_state = _two_state(stats) if visible == Auto() else None
    if is_auto and schema and not schema.is_plain:
        return Table.of(stats, adapter), "the frame has columns that are not numbers"
    if is_auto and schema and prefers_table(model) and len(schema.used) <= _MOST_NUMBER_COLUMNS and not two_state:
        return Table.of(stats, adapter), f"a frame of up to {_MOST_NUMBER_COLUMNS} columns of numbers"
    if adapter.origin is not None:
        return Distant(), "some features lie so far from zero that float32 would round their differences away"
    if visible != Auto():
        initial = {parameter.name: np.full(1, parameter.initial) for parameter in visible.parameters}
        reason = "to suit the layer below" if model.place.below else GIVEN
        return model.built_units or visible.settled(initial.__getitem__), reason
    if is_auto and _may_only_predict(model) and (found := _wide_and_sparse(stats, bool(two_state))):
        return found
    if two_state:
        return two_state, "values gather at both ends of [{:g}, {:g}]".format(*two_state.data_bounds() or ())
    return Gaussian(), f"values from {stats.low:.4g} to {stats.high:.4g} that do not look like bits"


def check_takes_classes(schema: Schema | None, model: ModelSettings) -> None:
    """Raises if a frame has classes or dates, and the model has units that cannot read them."""
    is_auto = model.visible == Auto() and model.built_units is None
    if schema and not schema.is_plain and not (is_auto or isinstance(model.visible, Table)):
        raise ValueError(
            f"The model has {model.built_units or model.visible} units, and some columns are not numbers: "
            f'{[one.name for one in schema.used if not one.is_plain]}. Fit a new model with `visible="auto"`.'
        )


def check_within_learned_range(stats: DataStats, adapter: Adapter, model: ModelSettings) -> None:
    """Raises if more values than chance explains lie where units that earlier data has set up cannot follow."""
    if (learned := (model.built_units or model.visible).learned_range()) is None or model.is_frozen:
        return
    (low, high, chance), (x, y, weight) = learned, stats.sample
    x = (x if y is None else y)[weight > 0]
    outside, expected = ((x < low) | (x > high)).sum(axis=0), chance * (~np.isnan(x)).sum(axis=0)
    total, expected = (outside, expected) if np.ndim(chance) else (outside.sum(), expected.sum())  # one range for all
    if (features := np.flatnonzero((total > expected + 4 * np.sqrt(expected) + 1) & (outside > 0))).size:
        raise ValueError(
            "The model keeps the ranges that it found in its first `fit`, and many values of the columns "
            f"{adapter.names(features)} lie outside them. Fit a new model on all the data."
        )


def _typical(stats: DataStats) -> np.ndarray:
    return stats.typical(max(100, _LOOKED_AT_VALUES // len(stats.mean)))


def _two_state(stats: DataStats) -> Units | None:
    """Two-state units, if the values gather at both ends of a usual range."""
    x = _typical(stats)
    for low, high in _TWO_STATE_RANGES:
        if outliers.around_range(stats, low, high) and _look_like_bits(np.clip((x - low) / (high - low), 0, 1)):
            return Bernoulli() if high - low == 1 else Rescaled().at({"offset": low, "scale": high - low})
    return None


def _look_like_bits(p: np.ndarray) -> bool:
    """Bernoulli noise drowns values that vary much less than bits with the same means, or avoid the ends."""
    mean = p.mean(axis=0)
    if np.isin(p, (0, 1)).all():
        return True
    return p.var(axis=0).sum() > 0.25 * (mean * (1 - mean)).sum() and np.mean(np.abs(p - 0.5) > 0.4) > 0.4


def prefers_table(model: ModelSettings) -> bool:
    """Whether even a frame of numbers alone may get `Table` units, and so is searched for identifiers.

    Those suit filling gaps and drawing rows. A model that is after features or codes, as one trained by CD is, reads
    such a frame like an array.
    """
    is_free = model.family == "rbm" and model.visible == Auto() and not isinstance(model.sampler, CD)
    return is_free or model.visible == Table()


def takes_origin(model: ModelSettings) -> bool:
    """Whether reading may subtract an origin from very large values. See `Adapter.origin`."""
    may_change = model.built_units is None and (isinstance(model.visible, Gaussian) or model.visible == Table())
    return (may_change or model.visible.has_parameter("origin")) and model.is_new and not model.is_frozen


def _may_only_predict(model: ModelSettings) -> bool:
    """Whether the units may be of a type that cannot draw rows. A sampler that the user set must draw them."""
    is_free = model.place.is_width or model.sampler in (None, Adaptive()) or isinstance(model.sampler, Masked)
    return model.is_dense and is_free and model.family != "deep machine"


def is_mostly_unknown(stats: DataStats) -> bool:
    return stats.known.mean() < _MOSTLY_UNKNOWN


def _wide_and_sparse(stats: DataStats, is_two_state: bool) -> tuple[Units, str] | None:
    """Ratings or counts. Either would ruin other data, so the signs must be beyond doubt."""
    if len(stats.shape) > 1 or stats.shape[0] < _FEWEST_SPARSE_FEATURES or (stats.low >= 0 and stats.high <= 1):
        return None
    if is_mostly_unknown(stats):
        return (Ratings(), "wide rows, mostly unknown, on one scale") if _are_on_one_scale(stats) else None
    is_sparse = stats.low >= 0 and stats.nonzero.mean() <= 0.2
    if is_sparse and not is_two_state and _are_word_counts(np.nan_to_num(stats.sample.x)):
        return Counts(), "wide rows of mostly zero counts, whose totals vary as the lengths of documents do"
    return None


def _are_on_one_scale(stats: DataStats) -> bool:
    """Whether there are few distinct values, or nearly every feature spans much of the whole range."""
    spans = (stats.highs - stats.lows)[stats.known * stats.num_rows >= _FEWEST_TO_JUDGE_A_RANGE]
    if len(np.unique(stats.sample.x[~np.isnan(stats.sample.x)])) <= _MOST_RATING_VALUES:
        return True
    return bool(spans.size) and 4 * np.quantile(spans, 0.1) >= stats.high - stats.low


def _are_word_counts(x: np.ndarray) -> bool:
    """Tells them from dummy columns beside a measurement, bits with a few slips, and sparse codes such as 0, 1, 2."""
    stored, ones = (x > 0).sum(axis=0), (x == 1).sum(axis=0)
    repeats = (ones > 0) & (x == 2).any(axis=0)
    are_small = not (x % 1).any() and ones.sum() > 0.3 * stored.sum()
    many_repeat = repeats.sum() >= _FEWEST_REPEATED_WORDS and stored[repeats].sum() > stored.sum() / 2
    has_measurement = ((stored > len(x) / 2) & (ones == 0)).any()
    lengths_vary = x.sum(axis=1).var() > 2 * x.var(axis=0).sum()  # a long document has more of every word
    return bool(are_small and many_repeat and lengths_vary and not has_measurement)


def shares_scale(stats: DataStats, units: Units, model: ModelSettings) -> bool:
    """Whether real values get one scale for all features, so that a feature that varies little also counts little."""
    if units.bounds is not None or not model.is_new:
        return False
    if model.place.below == ReLU():  # a unit that is hardly ever on varies little, which must not become its scale
        return True
    # One filter must mean the same at every position. A learned variance finds each feature's scale by itself.
    is_convolution = not model.is_dense and model.family != "autoencoder"
    if not (is_convolution or (model.visible == Auto() and not model.learn_variance)):
        return False
    x = _typical(stats)
    if len(stats.shape) > 1 or (stats.low >= 0 and stats.high <= 1) or np.mean(x == 0) > 0.5:
        return True
    spans = np.ptp(np.quantile(x, [0.05, 0.95], axis=0), axis=0)
    spans = spans[spans > 1e-6 * np.abs(stats.mean)]
    low, high = np.quantile(spans, [0.05, 0.95]) if spans.size else (1, 1)
    return bool(high < _SIMILAR_STDS * low and spans.max(initial=0) < _SIMILAR_STDS * high)


def auto_covers(units: Units) -> bool:
    """Whether a layer whose `visible` is `Auto` can stand for these units."""
    return type(units) in (Bernoulli, Rescaled, Gaussian, Distant)


# Choices that are made before any data is seen.


def without_data(visible: Units) -> Units:
    """The visible units of an RBM that is built before it is fitted."""
    return Bernoulli() if visible == Auto() else visible


def above(below: Units, visible: Units, family: Family) -> Units:
    """The visible units of a layer that stands on the hidden units `below`."""
    if visible != Auto():
        return visible
    if family == "rbm":
        return below if below.bounds else Gaussian()
    return below if below == Bernoulli() else visible


def for_width(below: Any, index: int, depth: int) -> tuple[Any, Units]:
    """The visible and hidden units of a bare width. `below` is the input's type, or the hidden units under it."""
    return above(below, Auto(), "rbm") if index else below, Gaussian() if index == depth - 1 else Bernoulli()


def is_linear(hidden: Units, coupling: Coupling) -> bool:
    """Whether a top layer gives a code that PCA could give too."""
    return hidden == Gaussian() and isinstance(coupling, Dense)
