"""How a model trains: its sampler, optimizer, batch size and length."""

import math
from typing import Any

import numpy as np

from keras_dbn.data import DataStats
from keras_dbn.planning.inputs import ModelSettings
from keras_dbn.planning.record import GIVEN
from keras_dbn.planning.units import is_mostly_unknown
from keras_dbn.rules import Rule
from keras_dbn.samplers import CD, Adaptive, Masked, Sampler
from keras_dbn.training import Budget, FitSettings, Length, update_cost
from keras_dbn.units import Auto, Table, Units

# Adam's usual epsilon would give full-sized steps, and so noise, to the weights of inputs that are hardly ever on.
_LAYER_EPSILON = 1e-3
_STRONGEST_FIRST_DECAY = 1.5
_BATCH_SIZES, _UPDATES_PER_PASS, _BATCH_VALUES = (8, 16, 32, 64, 100, 160, 250), 100, 2**23
# `epochs="auto"`. Large jobs get enough for their passes instead of the usual seconds.
_UPDATES_PER_EPOCH, _SECONDS = 250, 25.0
_PASSES, _MOST_UPDATES_FOR_PASSES, _MOST_UPDATES = 50, 13_000, 200_000
_LONGEST_ROUND_PASSES, _LONGEST_ROUND_UPDATES = 600, 12_000
_HELD_OUT_SHARE, _FEWEST_ROWS = 0.1, 20
MOST_HELD_OUT = 2000
# `epochs="auto"` for a bare width, which only starts an autoencoder.
_WIDTH_PASSES, _WIDTH_UPDATES, _WIDTH_EPOCHS = 5, (1000, 3000), 5


def choose_sampler(stats: DataStats, units: Units, model: ModelSettings) -> tuple[Sampler | Masked | None, str]:
    """None for a model that learns to reconstruct."""
    is_new_rbm = model.family == "rbm" and model.built_units is None
    is_default = is_new_rbm and model.sampler == Adaptive() and not model.place.has_above
    if is_default and isinstance(units, Table):
        return Masked(), "it fills and draws a table better than chains do"
    if (is_new_rbm and not units.generates) or (is_default and is_mostly_unknown(stats)):
        return Masked(1), "most cells are unknown" if units.generates else "these units can only predict"
    if model.sampler == Adaptive():
        return model.sampler, "the default, for good samples and likelihood"
    return model.sampler, "the 2006 paper's, for a bare width" if model.place.is_width else "the model's own"


def describe_rule(sampler: Sampler | Masked | None, rule: Rule) -> str:
    if sampler is None:
        return "reconstruction" + (f" from {rule.corruption}" if rule.corruption else "")
    if isinstance(sampler, Masked):
        return f"masked prediction, k={sampler.k}"
    if isinstance(sampler, Adaptive):
        return f"PCD-{sampler.k} with {sampler.num_chains} chains, watched for poor mixing"
    return f"CD-{sampler.k}" if isinstance(sampler, CD) else str(sampler)


def default_optimizer(model: ModelSettings) -> dict[str, Any]:
    """The arguments of the `DecayingAdam` that `compile("auto")` makes."""
    shared = {"learning_rate": 0.01, "kernel_decay": 0.1, "beta_2": 0.99}
    if model.family == "autoencoder":
        return shared | {"orthogonal": not model.is_dense}
    if model.family == "denoising":
        return shared | {"epsilon": _LAYER_EPSILON}
    shared |= {"warmup": 0.02, "kernel_decay": 0.02, "epsilon": _LAYER_EPSILON}
    if isinstance(model.sampler, Masked):
        return shared | {"learning_rate": 0.02, "beta_1": 0.9}
    # A weight's effect grows with the range of the units at its two ends.
    ranges = [np.ptp(side.bounds or (0, 2)) for side in (model.visible, model.hidden) if side != Auto()]
    return shared | {"learning_rate": float(0.01 / math.prod(ranges)), "beta_1": 0.5}


def first_decay(stats: DataStats, model: ModelSettings) -> float | None:
    """The weight decay that a new model of the data's distribution needs; None for any other model.

    Chance correlations between units grow with their number over that of the rows.
    """
    is_due = isinstance(model.sampler, Masked) or model.rule.aims_at_likelihood(model.visible, model.hidden)
    decay = min(model.couplings[0].fan_in / model.couplings[0].positions / stats.num_rows, _STRONGEST_FIRST_DECAY)
    return decay if is_due and not model.is_trained else None


def choose_batch_size(count: int, model: ModelSettings, fit: FitSettings) -> tuple[int, str]:
    """For `count` rows. It is one of a few sizes, since each costs a compiled program."""
    if fit.batch_size or (fit.epochs == "auto" and model.place.is_width):
        return fit.batch_size or 100, GIVEN if fit.batch_size else "the usual size"
    room = max(8, _BATCH_VALUES // max(one.row_values for one in model.couplings))
    largest = min(250 if model.family == "autoencoder" else 100, room)
    smallest = min(100 if fit.epochs == "auto" else 8, largest)
    wanted = np.clip(count // _UPDATES_PER_PASS, smallest, largest)
    size = min((size for size in _BATCH_SIZES if size <= largest), key=lambda size: abs(math.log(size / wanted)))
    return size, f"about rows / {_UPDATES_PER_PASS}, kept between {smallest} and {largest}"


def choose_length(stats: DataStats, units: Units, batch: int, model: ModelSettings, fit: FitSettings) -> Length:
    """For batches of this many rows."""
    per_pass, (most_epochs, most_steps) = stats.num_rows / batch, (limit or 2**31 for limit in fit.limits)
    if isinstance(fit.epochs, int):
        steps = fit.steps_per_epoch or math.ceil(per_pass)
        whole_passes = not fit.steps_per_epoch and steps <= most_steps
        return Length(min(fit.epochs, most_epochs), min(steps, most_steps), whole_passes)
    if model.place.is_width:
        steps = int(np.clip(_WIDTH_PASSES * per_pass, *_WIDTH_UPDATES)) // _WIDTH_EPOCHS
        return Length(min(_WIDTH_EPOCHS, most_epochs), min(steps, most_steps), False)

    steps = min(fit.steps_per_epoch or _UPDATES_PER_EPOCH, most_steps)
    updates = max(min(_PASSES * per_pass, _MOST_UPDATES_FOR_PASSES), min(2 * per_pass, _MOST_UPDATES))
    cost, count = update_cost(model.couplings, model.rule, batch), stats.num_rows
    epochs = math.ceil((seconds := max(_SECONDS, updates * cost)) / cost / steps)
    first = min(math.ceil((1000 if model.sampler is None else 2000) / steps), math.ceil(epochs / 4))
    longest = math.ceil(max(_LONGEST_ROUND_PASSES * per_pass, _LONGEST_ROUND_UPDATES) / steps)
    held_out = 0 if fit.validation or count < _FEWEST_ROWS else min(math.ceil(_HELD_OUT_SHARE * count), MOST_HELD_OUT)
    may_overfit = sum(math.prod(one.kernel_shape) for one in model.couplings) > 0.02 * count * len(stats.mean)
    folds_in = held_out > _HELD_OUT_SHARE * count / 2
    budget = Budget(seconds, first, longest, held_out, folds_in, may_overfit, _score(units, model))
    return Length(min(fit.initial_epoch + 2 * epochs, most_epochs), steps, False, budget)


def _score(units: Units, model: ModelSettings) -> str:
    """What the held-out rows are judged by."""
    if model.rule.aims_at_likelihood(model.visible, model.hidden):
        return "likelihood"
    if model.family == "autoencoder" and units.group_states() is not None and model.rule.loss is None:
        return "reconstruction_error"  # cross-entropy has a floor far above zero, which would hide gains
    return "masked prediction" if isinstance(model.sampler, Masked) else "loss"
