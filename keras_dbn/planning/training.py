"""How a model trains: its sampler, optimizer, batch size and length. `choose_` functions also give the reason."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbn.couplings import Coupling
from keras_dbn.data.stats import DataStats
from keras_dbn.planning.inputs import FitSettings, ModelSettings
from keras_dbn.planning.record import GIVEN
from keras_dbn.planning.units import is_mostly_unknown
from keras_dbn.rules.base import Rule
from keras_dbn.rules.masked import MaskedPrediction
from keras_dbn.samplers import CD, Adaptive, Masked, Sampler
from keras_dbn.training.schedule import Budget, Length
from keras_dbn.training.search import update_cost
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
    is_open = model.family == "rbm" and model.sampler == Adaptive() and not model.place.has_above
    if model.family == "rbm" and model.own_units is None:
        if is_open and isinstance(units, Table):
            return Masked(), "it fills and draws a table better than chains do"
        if not units.generates:
            return Masked(1), f"{units} units can only predict"
        if is_open and is_mostly_unknown(stats):
            return Masked(1), "most cells are unknown"
    if model.sampler is None:
        return None, "the model's own way to learn"
    if model.sampler == Adaptive():
        return model.sampler, "the default, for good samples and likelihood"
    return model.sampler, "the 2006 paper's, for a bare width" if model.place.is_width else "the model's setting"


def describe_rule(sampler: Sampler | Masked | None, rule: Rule) -> str:
    if sampler is None:
        return "reconstruction" + (f" from {rule.corruption}" if rule.corruption else "")
    if isinstance(sampler, Masked):
        return f"masked prediction, k={sampler.k}"
    if isinstance(sampler, Adaptive):
        return f"PCD-{sampler.k} with {sampler.num_chains} chains, watched for poor mixing"
    return f"CD-{sampler.k}" if isinstance(sampler, CD) else str(sampler)


def rule_with(sampler: Sampler | Masked | None, rule: Rule) -> Rule:
    """The rule that the model will have, once it has taken on this sampler."""
    return (
        MaskedPrediction(k=sampler.k, centered=rule.centered, corruption=None) if isinstance(sampler, Masked) else rule
    )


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


def first_decay(stats: DataStats, first: Coupling, model: ModelSettings) -> float | None:
    """The weight decay that a new model of the data's distribution needs; None for any other model.

    Chance correlations between units grow with their number over that of the rows.
    """
    is_due = isinstance(model.sampler, Masked) or model.rule.aims_at_likelihood(model.visible, model.hidden)
    decay = min(first.fan_in / first.positions / stats.num_rows, _STRONGEST_FIRST_DECAY)
    return decay if is_due and not model.is_trained else None


def choose_batch_size(
    count: int, couplings: Sequence[Coupling], model: ModelSettings, fit: FitSettings
) -> tuple[int, str]:
    """One of a few sizes, since each costs a compiled program."""
    if fit.batch_size:
        return fit.batch_size, GIVEN
    if fit.epochs == "auto" and model.place.is_width:
        return 100, "the usual size"
    room = max(8, _BATCH_VALUES // max(one.row_values for one in couplings))
    largest, smallest = min(250 if model.family == "autoencoder" else 100, room), 100 if fit.epochs == "auto" else 8
    wanted = min(max(count // _UPDATES_PER_PASS, smallest), largest)
    size = min((size for size in _BATCH_SIZES if size <= largest), key=lambda size: abs(math.log(size / wanted)))
    if wanted == room:
        return size, "rows this large leave room for no more"
    return size, f"about rows / {_UPDATES_PER_PASS}, from {min(smallest, largest)} to {largest}"


def choose_length(
    stats: DataStats,
    units: Units,
    batch_size: int,
    couplings: Sequence[Coupling],
    model: ModelSettings,
    fit: FitSettings,
) -> tuple[Length, str]:
    batch_size = min(batch_size, stats.num_rows)
    if not isinstance(fit.epochs, str):
        steps = fit.steps_per_epoch or math.ceil(stats.num_rows / batch_size)
        length, reason = (
            Length(fit.epochs, steps, not fit.steps_per_epoch),
            GIVEN if fit.epochs != 1 else "Keras's default",
        )
    elif model.place.is_width:
        updates = int(np.clip(_WIDTH_PASSES * stats.num_rows / batch_size, *_WIDTH_UPDATES))
        length, reason = Length(_WIDTH_EPOCHS, updates // _WIDTH_EPOCHS, False), "enough to start an autoencoder"
    else:
        length = _search(stats, units, batch_size, couplings, model, fit)
        reason = "the held-out rows decide when to stop, and the weight decay"
    epochs, steps = (
        min(length.epochs, fit.max_epochs or length.epochs),
        min(length.steps, fit.max_steps_per_epoch or length.steps),
    )
    if (epochs, steps) == (length.epochs, length.steps):
        return length, reason
    whole_passes = length.whole_passes and steps == length.steps
    return dataclasses.replace(
        length, epochs=epochs, steps=steps, whole_passes=whole_passes
    ), "limited by `keras.config`"


def _search(
    stats: DataStats,
    units: Units,
    batch_size: int,
    couplings: Sequence[Coupling],
    model: ModelSettings,
    fit: FitSettings,
) -> Length:
    count, steps = stats.num_rows, min(fit.steps_per_epoch or _UPDATES_PER_EPOCH, fit.max_steps_per_epoch or 2**31)
    per_pass, cost = count / batch_size, update_cost(couplings, model.rule, batch_size)
    updates = max(min(_PASSES * per_pass, _MOST_UPDATES_FOR_PASSES), min(2 * per_pass, _MOST_UPDATES))
    seconds = max(_SECONDS, updates * cost)
    most = math.ceil(seconds / cost / steps)
    held_out = 0 if fit.validation or count < _FEWEST_ROWS else min(math.ceil(_HELD_OUT_SHARE * count), MOST_HELD_OUT)
    score: Any = "masked prediction" if isinstance(model.sampler, Masked) else "loss"
    if model.rule.aims_at_likelihood(model.visible, model.hidden):
        score = "likelihood"
    elif model.family == "autoencoder" and units.group_states() is not None and model.rule.loss is None:
        score = "reconstruction_error"  # cross-entropy has a floor far above zero, which would hide gains
    budget = Budget(
        seconds,
        held_out,
        folds_in=held_out > _HELD_OUT_SHARE * count / 2,
        score=score,
        # Longer training seldom hurts the likelihood, and its estimate is about this noisy.
        least_gain=(-0.1, 0.0) if score == "likelihood" else (0.0, 0.003),
        first_epochs=min(math.ceil((1000 if model.sampler is None else 2000) / steps), math.ceil(most / 4)),
        longest_round=math.ceil(max(_LONGEST_ROUND_PASSES * per_pass, _LONGEST_ROUND_UPDATES) / steps),
        tunes_decay=sum(math.prod(one.kernel_shape) for one in couplings) > 0.02 * count * len(stats.mean),
    )
    return Length(fit.initial_epoch + 2 * most, steps, False, budget)
