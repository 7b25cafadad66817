"""`make_plan`: the one place where the defaults of a `fit` are decided."""

import dataclasses
from typing import Any

import numpy as np

from keras_dbn.couplings import Coupling
from keras_dbn.data.adapter import Adapter
from keras_dbn.data.outliers import Fence
from keras_dbn.data.stats import DataStats
from keras_dbn.planning import training, units
from keras_dbn.planning.inputs import FitSettings, ModelSettings
from keras_dbn.planning.record import GIVEN, Choice, Plan
from keras_dbn.samplers import Adaptive, Masked, Sampler
from keras_dbn.training.schedule import Length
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
    watches_mixing: bool
    competes_with_pca: bool


def make_plan(
    stats: DataStats, adapter: Adapter, model: ModelSettings, fit: FitSettings, earlier: Plan | None = None
) -> tuple[Plan, Recipe]:
    """Decides everything that the user has left open. It reads no data and changes nothing.

    Args:
        stats: Of the training rows.
        adapter: What they were read by, with a frame's columns as `columns.find_schema` found them.
        earlier: The model's last plan, which still gives the reasons for what was settled then.
    """
    chosen, why_units = units.choose_units(stats, adapter, model)
    fence = chosen.fence(stats)
    fence = fence if fence and (crossed := fence.crossed(stats)).size else None
    usual = (
        stats._replace(**{name: fence.clipped(getattr(stats, name)) for name in ("lows", "highs", "mean")})
        if fence
        else stats
    )
    shares_scale = units.shares_scale(usual, chosen, model)
    sampler, why_rule = training.choose_sampler(stats, chosen, model)
    keeps_auto = model.visible == Auto() and model.sampler is None and units.auto_covers(chosen)
    visible = model.visible if keeps_auto or model.own_units is not None else chosen

    # The rest follows from the model as those choices will leave it.
    model = dataclasses.replace(model, visible=visible, sampler=sampler, rule=training.rule_with(sampler, model.rule))
    couplings = _sized(model.couplings, visible.state_shape(stats.shape))
    optimizer = training.default_optimizer(model)
    decay = training.first_decay(stats, couplings[0], model) if fit.epochs else None
    batch_size, why_batch = training.choose_batch_size(stats.num_rows, couplings, model, fit)
    length, why_length = training.choose_length(stats, chosen, batch_size, couplings, model, fit)
    mixes = (
        isinstance(sampler, Adaptive) and model.family == "rbm" and model.rule.aims_at_likelihood(visible, model.hidden)
    )
    x, y, _ = stats.sample
    # A later fit may see only some of the data, whose PCA must not replace what the model has learned.
    competes = (
        model.may_become_pca
        and not model.is_trained
        and units.auto_covers(chosen)
        and (y is None or np.array_equal(x, y))
    )

    scaling = "" if chosen.bounds else ", on one scale" if shares_scale else ", each feature standardised"
    rule = training.describe_rule(sampler, model.rule) + ", or PCA if that is better" * (
        competes and bool(length.budget or not chosen.bounds)
    )
    columns = adapter.schema.columns if adapter.schema else ()
    plan = Plan(
        stats.num_rows,
        stats.shape,
        _split(length, fit),
        Choice(str(chosen).removesuffix("()") + scaling * model.is_new, why_units, "visible"),
        Choice(f"clipped in {adapter.names(crossed)}", "a few values lie far outside the rest", "visible")
        if fence
        else None,
        Choice(rule, why_rule, "sampler" if sampler else "corruption"),
        _optimizer(model, optimizer, decay),
        Choice(min(batch_size, stats.num_rows), why_batch, "batch_size"),
        Choice(_describe(length), why_length, "epochs"),
        {column.name: Choice(column.kind, column.reason or "as saved", "columns") for column in columns},
    )
    if earlier and model.own_units is not None and (not model.is_new or earlier.units.value == plan.units.value):
        plan = dataclasses.replace(
            plan, units=earlier.units, rule=earlier.rule if earlier.rule.value == rule else plan.rule
        )
    return plan, Recipe(
        chosen, visible, shares_scale, fence, sampler, optimizer, decay, batch_size, length, mixes, competes
    )


def _sized(couplings: tuple[Coupling, ...], shape: tuple[int, ...]) -> list[Coupling]:
    """Each level's coupling, for visible states of this shape at the bottom."""
    sized = []
    for coupling in couplings:
        sized.append(coupling if coupling.row_shape else coupling.sized(shape))
        shape = sized[-1].code_shape
    return sized


def _split(length: Length, fit: FitSettings) -> Choice:
    if fit.validation:
        return Choice("validation rows are kept apart", GIVEN, fit.validation)
    if length.budget and length.budget.held_out:
        last = ", until the last round" * length.budget.folds_in
        return Choice(
            f"{length.budget.held_out:,} rows are held out{last}", "to choose the length by", "validation_data"
        )
    return Choice(
        "all rows train", "too few to hold any out" if length.budget else "none was asked for", "validation_split"
    )


def _optimizer(model: ModelSettings, defaults: dict[str, Any], decay: float | None) -> Choice:
    if model.own_optimizer:
        return Choice(model.own_optimizer, GIVEN, "compile(optimizer)")
    value, reason = (
        f"DecayingAdam, peak rate {model.own_rate or defaults['learning_rate']:.3g}",
        "the default for this model",
    )
    if decay and decay > defaults["kernel_decay"]:
        value, reason = f"{value}, weight decay {decay:.2g}", "the decay is visible units / rows, against overfitting"
    return Choice(value, reason, "compile(optimizer)")


def _describe(length: Length) -> str:
    if length.budget:
        return f"automatic, scored by {length.budget.score.replace('_', ' ')}, in epochs of {length.steps:,} updates"
    return f"{length.epochs} epoch{'s' * (length.epochs != 1)} of {length.steps:,} update{'s' * (length.steps != 1)}"
