"""What `fit` does: reads the data, asks `planning` for a plan, carries it out on the model, and starts the epochs."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from keras_dbn.core import inference
from keras_dbn.data import checks
from keras_dbn.data.adapter import Adapter
from keras_dbn.data.rows import Rows, shuffle_buffer
from keras_dbn.data.sources import Reader
from keras_dbn.data.stats import DataStats, stats_of
from keras_dbn.models import stacks
from keras_dbn.models.level import Level
from keras_dbn.models.linear_path import PcaFloor
from keras_dbn.planning import start
from keras_dbn.planning.columns import find_schema
from keras_dbn.planning.inputs import FitSettings
from keras_dbn.planning.plan import Recipe, make_plan
from keras_dbn.planning.record import Plan
from keras_dbn.planning.training import MOST_HELD_OUT
from keras_dbn.planning.units import check_takes_classes, prefers_table, takes_origin
from keras_dbn.saving import backups
from keras_dbn.training import epochs
from keras_dbn.training.feed import Feed
from keras_dbn.training.mixing import MixingWatch
from keras_dbn.training.schedule import Schedule, Watch
from keras_dbn.training.search import Search
from keras_dbn.units import Units

if TYPE_CHECKING:
    from keras_dbn.models.base import Model

_EXAMPLES, _EXAMPLE_VALUES = 100, 2**20


class Prepared(NamedTuple):
    rows: Rows
    """Checked, without outliers, and with their `stats`."""
    validation: Rows | None
    plan: Plan
    recipe: Recipe


def fit(
    model: "Model",
    levels: Sequence[Level],
    rows: Rows,
    validation: Rows | None,
    settings: FitSettings,
    callbacks: list[Any],
    shuffle: bool,
    verbose: Any,
    validating: tuple[int | None, int | None, Any],
) -> None:
    """`validating` holds `validation_batch_size`, `validation_steps` and `validation_freq`."""
    backups.claim(callbacks, rows, stream_limit(rows, settings))
    trainer, shown = model.trainer, model.plan.lines() if model.plan and model.trainer.is_trained else []
    rows, validation, plan, recipe = prepare(model, levels, rows, validation, settings)
    if verbose and (lines := [line for line in plan.lines() if line not in shown]):
        print(f"{'Changes to the plan' if shown else 'Plan'} for {model.name}", *lines, sep="\n", flush=True)

    trainer.runner()
    stats, length = rows.stats, recipe.length
    if recipe.kernel_decay is not None:
        trainer.kernel_decay = recipe.kernel_decay
    floor = PcaFloor(model.network, stats) if recipe.competes_with_pca and length.epochs else None
    watch = floor or (MixingWatch(trainer, stats) if recipe.watches_mixing and length.epochs else Watch())

    def feed_of(some: Rows) -> Feed:
        return epochs.feed_for(trainer, some, recipe.batch_size, stats.num_rows, length.steps, callbacks)

    if length.budget is None:
        schedule = Schedule(trainer, length, feed_of(rows), shuffle)
    else:
        split = (
            rows,
            validation.gathered(MOST_HELD_OUT)
            if validation
            else Rows.from_table(stats.sample, rows.shape, has_gaps=rows.has_gaps),
        )
        if length.budget.held_out:
            split = rows.hold_out(length.budget.held_out, stats.num_rows, stats.sample, trainer.state.shuffler())
        if floor:
            floor.start()
        schedule = Search(trainer, length, feed_of, shuffle, (rows, *split), floor.replaces if floor else None, verbose)
    feed = validation and epochs.evaluation_feed(trainer, validation, *validating[:2])
    epochs.fit(
        schedule,
        watch,
        feed,
        callbacks,
        verbose=verbose,
        initial_epoch=settings.initial_epoch,
        validation_freq=validating[2],
    )


def prepare(model: "Model", levels: Sequence[Level], rows: Rows, validation: Rows | None, fit: FitSettings) -> Prepared:
    """Makes the plan and checks the data against it. Only then is the model built and started from the data."""
    check_takes_classes(rows.adapter.schema, settings := model.plan_settings())
    for given in filter(None, (rows, validation)):
        checks.check_width(given.shape, model.row_shape if model.built else rows.shape, model.name)
    stacks.check_shapes(levels, rows.shape)
    adapter, limit = (
        dataclasses.replace(rows.adapter, shape=rows.shape),
        stream_limit(rows, fit),
    )
    is_settled = settings.is_trained and not settings.is_new and model.input_units.bounds
    stats = stats_of(rows, limit, exact=not is_settled)
    plan, recipe = make_plan(stats, adapter, settings, fit, model.plan)
    if rows.stats:  # they have been through here before, or are a lower layer's codes
        plan = dataclasses.replace(plan, outliers=model.plan and model.plan.outliers)
    elif recipe.fence:
        logging.getLogger("keras_dbn").warning(
            "A few values of the features %s lie far outside the rest. Training reads them as the nearest usual value.",
            adapter.names(recipe.fence.crossed(stats)),
        )
        rows = dataclasses.replace(rows.transformed(recipe.fence.clip), sparse=None)
        stats = stats_of(rows, limit)
    recipe.units.check_range(stats.low, stats.high)
    if not settings.is_new or settings.visible == recipe.units:
        _check_learned_range(model.name, recipe.units, stats, adapter)
    rows, validation = (
        inference.checked(rows, recipe.units, strict=True),
        validation and inference.checked(validation, recipe.units),
    )

    with model.trainer.replicas.scope():
        _carry_out(model, levels[0], recipe, stats, adapter, settings.is_new)
    model.plan = model.plan if settings.is_trained and model.plan else plan
    examples = stats.sample.x[: min(_EXAMPLES, _EXAMPLE_VALUES // len(stats.mean) + 1)]
    model.trainer.examples = adapter.restore(np.where(np.isnan(examples), stats.mean, examples))
    return Prepared(dataclasses.replace(rows, stats=stats), validation, plan, recipe)


def _carry_out(model: "Model", first: Level, recipe: Recipe, stats: DataStats, adapter: Adapter, is_new: bool) -> None:
    if not first.built:
        first.visible = recipe.visible
        if recipe.sampler:
            model.sampler = recipe.sampler
    if not model.built:
        model.build((None, *stats.shape))
    if is_new and first.trainable:
        values = start.visible_values(recipe.units, stats, adapter, recipe.shares_scale)
        if first.visible.has_parameter("is_real"):
            values["is_real"] = recipe.units.bounds is None
        if first.bias_initializer or not first.visible_bias.trainable:
            values.pop("bias", None)
        first.level_weights().assign(values)
    first.only_stored |= is_new and adapter.only_stored
    if schema := first.schema or adapter.schema:
        origin = 0 if adapter.origin is None else adapter.origin.astype("float64")
        first.schema = schema.widened(stats.lows + origin, stats.highs + origin) if first.schema else schema
    trainer = model.trainer
    trainer.tune_optimizer(recipe.optimizer)
    if not trainer.is_trained:
        trainer.state.assign(trainer.rule.start(model.network.stack(), stats))


def _check_learned_range(name: str, units: Units, stats: DataStats, adapter: Adapter) -> None:
    """Raises if more rows than chance would explain lie where these units cannot follow them."""
    if (learned := units.learned_range()) is None or len(learned[0]) != len(stats.mean):
        return
    x, (low, high, chance) = stats.sample.x if stats.sample.y is None else stats.sample.y, learned
    counts = np.stack([((x < low) | (x > high)).sum(axis=0), chance * (~np.isnan(x)).sum(axis=0)])
    outside, expected = counts if chance.ndim else counts.sum(axis=1, keepdims=True)  # one range is judged as a whole
    if (outside > expected + 4 * np.sqrt(expected) + 1).any():
        features = np.flatnonzero(outside > expected + 4 * np.sqrt(expected) + 1 if chance.ndim else counts[0])
        raise ValueError(
            f"`{name}` keeps the ranges that it found in its first `fit`, and many values of the columns "
            f"{adapter.names(features)} lie outside them. Fit a new model on all the data."
        )


# Reading.


def is_new(first: Level) -> bool:
    """Whether neither training nor the user has set a weight of the visible side that the data would."""
    starts = [(parameter.name, parameter.initial) for parameter in first.visible.parameters if not parameter.learned]
    starts += [("bias", 0)] * (first.bias_initializer is None)
    return not first.built or all((first.level_weights().read(name) == initial).all() for name, initial in starts)


def reader(model: "Model", first: Level, adapts: bool = False) -> Reader:
    """If the model `adapts` to this data and is still new, it may take on the data's origin and schema."""
    settings, absent = model.plan_settings(), math.nan if first.only_stored else first.visible.absent
    adapter = model.network.adapter if model.built else Adapter((), first.schema, None, absent)
    finds = (lambda frame: find_schema(frame, first.columns, prefers_table(settings))) if adapts else None
    return Reader(model.variable_dtype, adapter, settings.rule.takes_targets, adapts and takes_origin(settings), finds)


def read_for_testing(model: "Model", first: Level, *data: Any) -> Rows:
    """Checked rows from `x`, `y`, `sample_weight` and `observed`."""
    network = model.network
    rows = reader(model, first).read(*data)
    checks.check_width(rows.shape, model.row_shape, network.name)
    return inference.checked(rows, model.input_units)


def read_batch(model: "Model", levels: Sequence[Level], *data: Any) -> Rows:
    """Rows for one update, from `x`, `y` and `sample_weight`. A new model is started from them."""
    rows = reader(model, levels[0], adapts=True).read(*data)
    return prepare(model, levels, rows, None, FitSettings(1, rows.count)).rows


def stream_limit(rows: Rows, fit: FitSettings) -> int | None:
    """How many rows of a stream to take statistics of: all, or at least an epoch and what shuffling reads ahead."""
    return fit.steps_per_epoch and max(
        fit.steps_per_epoch * (fit.batch_size or 100), shuffle_buffer(math.prod(rows.shape))
    )
