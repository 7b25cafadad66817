"""Reads data for a model, checks it against the model's units, and starts a new model from it."""

from typing import Any

import numpy as np

from keras_dbn.data import checks
from keras_dbn.data.rows import Chunk, Rows
from keras_dbn.data.sources import Reader
from keras_dbn.data.survey import Survey, survey_of
from keras_dbn.units import Units

# Input that is only encoded may be noisy or a little past the range seen in training. Several times
# the range is a forgotten rescaling.
INFERENCE_SLACK = 4.0


def reader(model: Any, observed: Any = None) -> Reader:
    rule = model._rule()
    if observed is not None and not rule.takes_missing:
        raise ValueError("Only an `RBMLayer` takes `observed`. Fill the gaps first, with its `impute`.")
    return Reader(model.variable_dtype, model.row_shape if model.built else None, rule.takes_targets)


def checked(rows: Rows, units: Units, slack: float = INFERENCE_SLACK) -> Rows:
    """With no `slack`, rows must be valid states. An input that has a target of its own always gets some."""

    def check_values(x: np.ndarray, slack: float) -> None:
        units.check_range(*checks.finite_range(x, rows.missing), slack)
        if not slack:
            units.check_rows(x)

    def check(chunk: Chunk) -> None:
        check_values(chunk.x, slack if chunk.y is None else INFERENCE_SLACK)
        if chunk.y is not None:
            check_values(chunk.y, slack)

    return rows.checked(check)


def prepare(
    model: Any, rows: Rows, validation: Rows | None = None, limit: int | None = None
) -> tuple[Rows, Rows | None, Survey]:
    """Checks the data, and only then builds and adapts the model. `limit` bounds what is read of a stream."""
    for given in filter(None, (rows, validation)):
        checks.check_width(given.shape, model.row_shape if model.built else rows.shape, model.name)
    survey, first = survey_of(rows, limit), model._levels()[0]
    units = first._units_for(survey)
    units.check_range(survey.low, survey.high)
    rows, validation = checked(rows, units, 0), validation and checked(validation, units)
    with model._replicas.scope():
        if not model.built:
            model.build((None, *rows.shape))
        first._adapt_to(survey)
        state = model._trainer.state
        if not state.step_count():
            state.assign(model._rule().start(model._stack(), survey))
    model._examples = np.where(np.isnan(survey.examples), survey.mean, survey.examples).reshape(-1, *rows.shape)
    return rows, validation, survey
