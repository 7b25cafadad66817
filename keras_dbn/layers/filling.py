"""From a model's guesses to what the user gets back: arrays, frames and class probabilities."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_dbn.backend import noise
from keras_dbn.data.rows import Rows
from keras_dbn.data.schema import Schema, is_frame
from keras_dbn.data.sources import with_gaps
from keras_dbn.units import Table

_CHUNK_STATES, _CHUNK_ROWS = 2**21, 8192
_STEPS = 100


def _chunks(model: Any, rows: Rows, copies: int, key: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Flat rows, each time with a key of their own."""
    size = max(1, min(_CHUNK_STATES // model._row_values(), _CHUNK_ROWS) // copies)
    for number, chunk in enumerate(rows.chunks(size)):
        yield chunk.x, noise.next_key(key, number)


def _filled(model: Any, rows: Rows, draws: int | None, steps: int, key: np.ndarray) -> np.ndarray:
    """Flat rows, with an axis for the draws."""
    filled = []
    for x, own in _chunks(model, rows, draws or 1, key):
        if draws:
            guess = model._drawing.draws(np.repeat(x, draws, axis=0), steps, own)
        else:
            guess = model._drawing.best_guess(x, steps, own)
        filled.append(np.where(np.isnan(x[:, None]), guess.reshape(len(x), -1, x.shape[1]), x[:, None]))
    return np.concatenate(filled)


def impute(model: Any, given: Any, observed: Any, rows: Rows, draws: int | None, steps: int, key: np.ndarray) -> Any:
    filled = _filled(model, rows, draws, steps, key)
    if not is_frame(given):
        return model._levels()[0]._layout().restore(filled if draws else filled[:, 0])
    schema, restored = model.schema or Schema.of_numbers(given), model._levels()[0]._layout().restore(filled)
    # A class that is new to the model is a gap to it, but not to the user.
    known = ~np.isnan(schema.encode(with_gaps(given, observed)[0], unseen=-1))
    frames = [schema.filled(given, x.reshape(known.shape), known) for x in restored.swapaxes(0, 1)]
    return frames if draws else frames[0]


def sample_given(model: Any, given: Any, count: int, steps: int, key: np.ndarray) -> Any:
    layout, fixed = model._levels()[0]._layout(), given if isinstance(given, Mapping) else {}
    if isinstance(given, Mapping):
        names = layout.schema.names if layout.schema else []
        if unknown := [name for name in given if name not in names]:
            raise ValueError(f"`given` names {unknown}, but the model's columns are {names}.")
        frame = pd.DataFrame({name: [given.get(name)] for name in names})
        for column in layout.schema.used:
            if column.classes and column.encode(frame[column.name])[0] < 0:
                raise ValueError(
                    f"{given[column.name]!r} is none of the classes {column.classes[:20]} of {column.name!r}."
                )
    rows = model._inference.read(frame if isinstance(given, Mapping) else np.asarray(given)[None], strict=True)
    drawn = layout.restore(_filled(model, rows, count, steps, key)[0])
    if not layout.schema:
        return drawn
    result = layout.schema.decode(drawn)
    for column in layout.schema.used:  # a fixed number may lie off the column's grid, or outside its range
        if column.kind == "number" and not pd.isna(fixed.get(column.name)):
            result[column.name] = pd.Series([fixed[column.name]] * count)
    return layout.schema.as_given(result)


def class_probabilities(model: Any, given: Any, rows: Rows, steps: int, key: np.ndarray) -> dict[Any, Any]:
    if not (model.schema and isinstance(model.input_units, Table)):
        raise ValueError("`probabilities` needs a model of a table. For bits, the mean of an array is the probability.")
    chunks = [
        model.input_units.probabilities(model._drawing.mean_states(x, steps, own))
        for x, own in _chunks(model, rows, 1, key)
    ]
    return {
        column.name: model.schema.as_given(pd.DataFrame(np.concatenate(parts), columns=list(column.classes)), given)
        for column, parts in zip(model.schema.used, zip(*chunks, strict=True), strict=True)
        if column.classes
    }


def top_items(model: Any, rows: Rows, count: int, key: np.ndarray) -> np.ndarray:
    found = []
    for x, own in _chunks(model, rows, 1, key):
        costs = np.where(np.isnan(x), -model._drawing.best_guess(x, _STEPS, own), np.inf)
        best = np.argpartition(costs, min(count, x.shape[1]) - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(axis=1, kind="stable"), 1)
        found.append(np.where(np.isinf(np.take_along_axis(costs, best, 1)), -1, best))
    return np.pad(np.concatenate(found), [(0, 0), (0, count - best.shape[1])], constant_values=-1)
