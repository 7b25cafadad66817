"""Reads data for a model, checks it against the model's units, and starts a new model from it."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from keras_dbn.data import checks, wild
from keras_dbn.data.layout import Layout
from keras_dbn.data.rows import Chunk, Rows, shuffle_buffer
from keras_dbn.data.sources import Reader
from keras_dbn.data.survey import Survey, survey_of
from keras_dbn.units import Auto, Table, Units

# Input that is only encoded may be noisy or a little past the range seen in training. Several times
# the range, in most rows, is a forgotten rescaling.
_SLACK = 4.0
_EXAMPLES, _EXAMPLE_VALUES = 100, 2**20


def reader(model: Any, adapts: bool = False) -> Reader:
    """If the model `adapts` to this data and is still new, it may take on the data's origin and schema."""
    rule, first = model._rule(), model._levels()[0]
    layout, find_schema = first._layout() if first.built else None, first._find_schema if adapts else None
    return Reader(
        model.variable_dtype,
        layout,
        rule.takes_targets,
        adapts and first._takes_origin(),
        find_schema,
        first._absent(),
    )


def survey_limit(rows: Rows, steps_per_epoch: int | None, batch_size: int | None) -> int | None:
    """How much of a stream to survey: all of it, or at least an epoch and what shuffling will read ahead."""
    return steps_per_epoch and max(steps_per_epoch * (batch_size or 100), shuffle_buffer(math.prod(rows.shape)))


def checked(rows: Rows, units: Units, strict: bool = False) -> Rows:
    """If `strict`, targets must be valid states. Otherwise only what looks like a forgotten rescaling is refused."""

    def check_values(x: np.ndarray, strict: bool) -> None:
        extremes, bounds = checks.finite_range(x, rows.missing), units.data_bounds()
        if strict:
            units.check_range(*extremes)
            units.check_rows(x)
        elif bounds and not bounds[0] <= extremes[0] <= extremes[1] <= bounds[1]:
            far = wild.Fence(*bounds, _SLACK * (bounds[1] - bounds[0])).outside(x)
            if np.mean(far.sum(axis=1) > 1) > 0.5:
                units.check_range(*extremes)

    def check(chunk: Chunk) -> None:
        check_values(chunk.x, strict and chunk.y is None)
        if chunk.y is not None:
            check_values(chunk.y, strict)

    return rows.checked(check)


def _tamed(rows: Rows, survey: Survey, units: Units, limit: int | None) -> tuple[Rows, Survey]:
    fence = units.fence(survey)
    if fence is None or not (features := fence.crossed(survey).tolist()):
        return rows, survey
    columns = rows.layout and rows.layout.schema and rows.layout.schema.names
    logging.getLogger("keras_dbn").warning(
        "A few values of the features %s lie far outside the rest. Training reads them as the nearest usual value.",
        [columns[feature] for feature in features[:10]] if columns else features[:10],
    )
    rows = dataclasses.replace(rows.transformed(fence.tame), surveyed=None, sparse=None)
    return rows, survey_of(rows, limit)


def prepare(
    model: Any, rows: Rows, validation: Rows | None = None, limit: int | None = None
) -> tuple[Rows, Rows | None, Survey]:
    """Checks the data, and only then builds and adapts the model. `limit` bounds what is read of a stream."""
    first, layout = model._levels()[0], rows.layout or Layout(rows.shape)
    takes_classes = isinstance(first.visible, Table) or (first.visible == Auto() and not first.built)
    if layout.schema and not layout.schema.is_plain and not takes_classes:
        raise ValueError(
            f"`{first.name}` has {first.input_units} units, and some columns are not numbers: "
            f'{[one.name for one in layout.schema.used if not one.is_plain]}. Fit a new model with `visible="auto"`.'
        )
    for given in filter(None, (rows, validation)):
        checks.check_width(given.shape, model.row_shape if model.built else rows.shape, model.name)
    if not first.built:
        first._code_shape_for(rows.shape)
    is_new = first._is_new()
    is_settled = not is_new and first.input_units.bounds and model._trainer.state.step_count()
    survey = survey_of(rows, limit, exact=not is_settled)
    units = first._units_for(survey, layout) if is_new else first.input_units
    rows, survey = (rows, survey) if rows.surveyed else _tamed(rows, survey, units, limit)
    units.check_range(survey.low, survey.high)
    rows, validation = checked(rows, units, strict=True), validation and checked(validation, units)
    start = first._starting_values(units, survey, layout) if is_new and first.trainable else None
    with model._replicas.scope():
        if not model.built:
            first._settle(units, survey)
            model.build((None, *rows.shape))
        if start is not None:
            first._assign_visible(start)
        first.schema = first.schema or layout.schema
        first._only_stored |= is_new and layout.only_stored
        state = model._trainer.state
        if not state.step_count():
            state.assign(model._rule().start(model._stack(), survey))
    examples = survey.sample.x[: min(_EXAMPLES, _EXAMPLE_VALUES // len(survey.mean) + 1)]
    model._examples = layout.restore(np.where(np.isnan(examples), survey.mean, examples))
    return rows, validation, survey
