"""What `fit` does: reads the data, asks `planning` for a plan, carries it out on the model, and starts the epochs."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_dbn.core import inference
from keras_dbn.data import Adapter, DataStats, Reader, Rows, checks, shuffle_buffer, stats_of
from keras_dbn.models import stacks
from keras_dbn.models.level import Level
from keras_dbn.models.linear_path import PcaFloor
from keras_dbn.planning import MOST_HELD_OUT, Plan, Recipe, columns, make_plan, start, units
from keras_dbn.saving import backups
from keras_dbn.settings import log
from keras_dbn.training import FitSettings, MixingWatch, Schedule, Search, Watch, epochs

if TYPE_CHECKING:
    from keras_dbn.models.base import Model

_EXAMPLES, _EXAMPLE_VALUES = 100, 2**20
_CLIPPED = "A few values of the features %s lie far outside the rest. Training reads them as the nearest usual value."


class Fitter:
    """Brings a model, whose `levels` these are, together with its data."""

    def __init__(self, model: "Model", levels: Sequence[Level]) -> None:
        self._model, self._levels, self._first, self._trainer = model, levels, levels[0], model.trainer
        self._settings = model.plan_settings()

    def reader(self, adapts: bool = True) -> Reader:
        """If the model `adapts` to the data and is still new, it may take on the data's origin and schema."""
        model, first, settings = self._model, self._first, self._settings
        adapter = model.network.adapter if model.built else Adapter((), first.schema, None, first.absent)
        finds = functools.partial(columns.find_schema, kinds=first.columns, finds_ids=units.prefers_table(settings))
        adaptable = (units.takes_origin(settings), finds) if adapts else ()
        return Reader(model.variable_dtype, adapter, settings.rule.takes_targets, *adaptable)

    def batch(self, training: bool, *data: Any) -> Rows:
        """Checked rows from `x`, `y`, `sample_weight` and any `observed`. In `training`, they start a new model."""
        rows = self.reader(training).read(*data)
        if training:
            return self.prepare(rows, None, FitSettings(rows.count, 1))[0]
        checks.check_width(rows.shape, self._model.network.adapter.shape, self._model.name)
        return inference.checked(rows, self._model.input_units)

    def fit(self, rows: Rows, validation: Rows | None, fit: FitSettings, *validation_sizes: int | None) -> None:
        """`validation_sizes` are `validation_batch_size` and `validation_steps`."""
        model, trainer = self._model, self._trainer
        backups.claim(fit.callbacks, rows, stream_limit(rows, fit))
        shown = model.plan.lines() if model.plan and trainer.is_trained else []
        rows, validation, plan, recipe = self.prepare(rows, validation, fit)
        if fit.verbose and (lines := [line for line in plan.lines() if line not in shown]):
            print(f"{'Changes to the plan' if shown else 'Plan'} for {model.name}", *lines, sep="\n", flush=True)

        trainer.runner()
        stats, length, budget, training = rows.stats, recipe.length, recipe.length.budget, rows
        if recipe.kernel_decay is not None:
            trainer.kernel_decay = recipe.kernel_decay
        watch = MixingWatch(trainer, stats) if recipe.watch == "mixing" else Watch()
        watch = PcaFloor(model.network, stats, bool(budget)) if recipe.watch == "PCA" else watch
        held_out = rows.like(stats.sample)
        if budget and budget.held_out:
            training, held_out = rows.hold_out(budget.held_out, stats.num_rows, stats.sample, trainer.state.shuffler())
        fit = dataclasses.replace(fit, batch_size=recipe.batch_size, steps_per_epoch=length.steps)
        schedule = Schedule(trainer, length, fit, watch, epochs.feed_for(trainer, training, fit, stats.num_rows))
        if budget:
            held_out = validation.gathered(MOST_HELD_OUT) if validation else held_out
            schedule = Search(schedule, budget, held_out, lambda: epochs.feed_for(trainer, rows, fit, stats.num_rows))
        epochs.fit(schedule, epochs.evaluation_feed(trainer, validation, *validation_sizes) if validation else None)

    def prepare(self, rows: Rows, validation: Rows | None, fit: FitSettings) -> tuple[Rows, Rows | None, Plan, Recipe]:
        """Makes the plan and checks the data against it. Only then is the model built and started from the data.

        The rows come back without outliers, and with their `stats`.
        """
        model, settings, limit = self._model, self._settings, stream_limit(rows, fit)
        adapter = dataclasses.replace(rows.adapter, shape=rows.shape)
        units.check_takes_classes(adapter.schema, settings)
        for given in filter(None, (rows, validation)):
            checks.check_width(given.shape, model.row_shape if model.built else rows.shape, model.name)
        stacks.check_shapes(self._levels, rows.shape)
        is_settled = settings.is_trained and not settings.is_new and model.input_units.bounds
        stats = stats_of(rows, limit, exact=not is_settled)
        plan, recipe = make_plan(stats, adapter, settings, fit)
        if model.plan and model.built and (not settings.is_new or model.plan.units.value == plan.units.value):
            plan = plan.after(model.plan)
        if rows.stats:  # they have been through here before, or are a lower layer's codes
            plan = dataclasses.replace(plan, outliers=model.plan.outliers if model.plan else None)
        elif recipe.fence:
            log.warning(_CLIPPED, adapter.names(recipe.fence.crossed(stats)))
            rows = dataclasses.replace(rows.transformed(recipe.fence.clip), sparse=None)
            stats = stats_of(rows, limit)
        recipe.units.check_range(stats.low, stats.high)
        units.check_within_learned_range(stats, adapter, settings)
        rows = dataclasses.replace(inference.checked(rows, recipe.units, strict=True), stats=stats)
        validation = validation and inference.checked(validation, recipe.units)

        with self._trainer.replicas.scope():
            self._carry_out(recipe, stats, adapter)
        model.plan = model.plan if settings.is_trained and model.plan else plan
        return rows, validation, plan, recipe

    def _carry_out(self, recipe: Recipe, stats: DataStats, adapter: Adapter) -> None:
        model, first, trainer = self._model, self._first, self._trainer
        if not first.built:
            first.visible = recipe.visible
        if recipe.sampler:
            model.sampler = recipe.sampler
        if not model.built:
            model.build((None, *stats.shape))
        if self._settings.is_new and first.trainable:
            values = start.visible_values(recipe.units, stats, adapter, recipe.shares_scale)
            if first.bias_initializer or not first.visible_bias.trainable:
                values.pop("bias", None)
            first.level_weights().assign(values, is_real=recipe.units.bounds is None)
        first.only_stored |= self._settings.is_new and adapter.only_stored
        ends = adapter.restore(np.stack([stats.lows, stats.highs]))
        first.schema = first.schema.widened(*ends.reshape(2, -1)) if first.schema else adapter.schema
        trainer.tune_optimizer(recipe.optimizer)
        # One batch does not undo what `fit(epochs=0)` has taken from all the data.
        if not trainer.is_trained and stats.num_rows >= (model.plan.num_rows if model.plan else 0):
            trainer.state.assign(trainer.rule.start(model.network.stack(), stats))
        examples = stats.sample.x[: min(_EXAMPLES, _EXAMPLE_VALUES // len(stats.mean) + 1)]
        trainer.examples = adapter.restore(np.where(np.isnan(examples), stats.mean, examples))


def stream_limit(rows: Rows, fit: FitSettings) -> int | None:
    """How many rows of a stream to take statistics of: all, or at least an epoch and what shuffling reads ahead."""
    steps = fit.steps_per_epoch
    return steps and max(steps * (fit.batch_size or 100), shuffle_buffer(math.prod(rows.shape)))
