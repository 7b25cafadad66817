"""`make_plan`: the one place where the defaults of a `fit` are decided."""

import dataclasses
from typing import Any

import numpy as np

from keras_dbn.couplings import Coupling
from keras_dbn.data import Adapter, DataStats, Fence
from keras_dbn.planning import training, units
from keras_dbn.planning.inputs import ModelSettings
from keras_dbn.planning.record import GIVEN, Choice, Plan
from keras_dbn.rules import MaskedPrediction
from keras_dbn.samplers import Adaptive, Masked, Sampler
from keras_dbn.training import FitSettings, Length
from keras_dbn.units import Auto, Units


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A plan's choices as objects, for `models/fitting.py` to carry out."""

    units: Units
    """The type that models the input."""
    visible: Units
    """What the first level's `visible` becomes: those units, or `Auto` where it can stand for them."""
    shares_scale: bool
    fence: Fence | None
    """Clips outliers, if the data has any."""
    sampler: Sampler | Masked | None
    optimizer: dict[str, Any]
    """The arguments of the default one."""
    kernel_decay: float | None
    batch_size: int
    length: Length
    watch: str | None
    """Is "mixing" to watch an RBM's chains, or "PCA" to keep an autoencoder at least as good as that."""


def make_plan(stats: DataStats, adapter: Adapter, model: ModelSettings, fit: FitSettings) -> tuple[Plan, Recipe]:
    """Decides everything that the user has left open. It reads no data and changes nothing.

    Args:
        stats: The statistics of the training rows.
        adapter: What those were read by, with a frame's columns as `columns.find_schema` has described them.
    """
    chosen, why_units = units.choose_units(stats, adapter, model)
    fence = found if (found := chosen.fence(stats)) and found.crossed(stats).size else None
    usual: Any = {name: fence.clipped(getattr(stats, name)) for name in ("lows", "highs", "mean")} if fence else {}
    shares_scale = units.shares_scale(stats._replace(**usual), chosen, model)
    sampler, why_rule = training.choose_sampler(stats, chosen, model)

    # The rest follows from the model as those choices will leave it.
    model = _settled(model, chosen, sampler, stats.shape)
    optimizer, decay = training.default_optimizer(model), training.first_decay(stats, model) if fit.epochs else None
    batch, why_batch = training.choose_batch_size(stats.num_rows, model, fit)
    length = training.choose_length(stats, chosen, min(batch, stats.num_rows), model, fit)
    watch = _watch(stats, chosen, model, length) if fit.epochs else None
    recipe = Recipe(chosen, model.visible, shares_scale, fence, sampler, optimizer, decay, batch, length, watch)

    scaling = "" if chosen.bounds else ", on one scale" if shares_scale else ", each feature standardised"
    clipped = fence and f"clipped in the features {adapter.names(fence.crossed(stats))}"
    rule = training.describe_rule(sampler, model.rule) + ", or PCA if that does better" * (watch == "PCA")
    columns = adapter.schema.columns if adapter.schema else ()
    plan = Plan(
        stats.num_rows,
        stats.shape,
        _split(length, fit),
        Choice(str(chosen).removesuffix("()") + scaling * model.is_new, why_units, "visible"),
        Choice(clipped, "a few values lie far outside the rest", "visible") if fence else None,
        Choice(rule, why_rule, "sampler" if sampler else "corruption"),
        _optimizer(model.own_optimizer, optimizer, decay),
        Choice(min(batch, stats.num_rows), why_batch, "batch_size"),
        _length(length, fit),
        {column.name: Choice(column.kind, column.reason or "as saved", "columns") for column in columns},
    )
    return plan, recipe


def _settled(model: ModelSettings, chosen: Units, sampler: Sampler | Masked | None, shape: Any) -> ModelSettings:
    """The model once it has these units and this sampler, and has been built for rows of this shape."""
    keeps_auto = model.visible == Auto() and sampler is None and units.auto_covers(chosen)
    visible, couplings = model.visible if keeps_auto or model.built_units else chosen, list[Coupling]()
    for coupling in model.couplings:
        shape = couplings[-1].code_shape if couplings else visible.state_shape(shape)
        couplings.append(coupling if coupling.row_shape else coupling.sized(shape))
    rule = MaskedPrediction(k=sampler.k) if isinstance(sampler, Masked) else model.rule
    return dataclasses.replace(model, visible=visible, sampler=sampler, rule=rule, couplings=tuple(couplings))


def _watch(stats: DataStats, chosen: Units, model: ModelSettings, length: Length) -> str | None:
    if model.family == "rbm" and isinstance(model.sampler, Adaptive):
        return "mixing" if model.rule.aims_at_likelihood(model.visible, model.hidden) else None
    # A later fit may see only some of the data, whose PCA must not replace what the model has learned.
    is_due = model.may_become_pca and not model.is_trained and (length.budget or not chosen.bounds)
    x, y, _ = stats.sample
    return "PCA" if is_due and units.auto_covers(chosen) and (y is None or np.array_equal(x, y)) else None


def _split(length: Length, fit: FitSettings) -> Choice:
    if fit.validation:
        return Choice("validation rows are kept apart", GIVEN, fit.validation)
    if length.budget and length.budget.held_out:
        value = f"{length.budget.held_out:,} rows are held out" + " until the last round" * length.budget.folds_in
        return Choice(value, "to choose the length by", "validation_data")
    return Choice("all rows train", "too few to spare" if length.budget else "no validation asked", "validation_split")


def _optimizer(own: str | None, defaults: dict[str, Any], decay: float | None) -> Choice:
    value, reason = f"DecayingAdam, peak rate {defaults['learning_rate']:.3g}", "the default for this model"
    if decay and decay > defaults["kernel_decay"]:
        value, reason = f"{value}, weight decay {decay:.2g}", "the decay is visible units / rows, against overfitting"
    return Choice(own or value, GIVEN if own else reason, "compile(optimizer)")


def _length(length: Length, fit: FitSettings) -> Choice:
    if length.budget:
        value = f"rounds of epochs of {length.steps:,} updates, for as long as they gain"
        return Choice(value, f"judged by {length.budget.score.replace('_', ' ')}", "epochs")
    reason = "enough to start an autoencoder" if fit.epochs == "auto" else "the default" if fit.epochs == 1 else GIVEN
    value = f"{length.epochs} epoch{'s' * (length.epochs != 1)} of {length.steps:,} update{'s' * (length.steps != 1)}"
    return Choice(value, "limited in `keras.config`" if any(fit.limits) else reason, "epochs")
