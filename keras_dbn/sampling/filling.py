"""From a generator's guesses to what the user gets back: arrays, frames and class probabilities."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_dbn.backend import noise
from keras_dbn.core import Network
from keras_dbn.data import Reader, Rows, Schema, checks, is_frame, outliers, with_gaps
from keras_dbn.sampling.generators import Generator

_CHUNK_STATES, _CHUNK_ROWS = 2**21, 8192
_STEPS = 100
# Types whose every value float32 holds. Any other data comes back as float64.
_NARROW_TYPES = ("bool", "int8", "int16", "float16", "float32")


def read_exactly(network: Network, x: Any, observed: Any = None) -> Rows:
    """Rows in float64 and in the data's own range, so that known cells can be given back unchanged."""
    adapter = dataclasses.replace(network.adapter, origin=None)
    rows = Reader("float64", adapter, most_dense_bytes=0).read(x, observed=observed)
    checks.check_width(rows.shape, adapter.shape, network.name)
    return rows


def _chunks(network: Network, rows: Rows, copies: int, key: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """Chunks of `read_exactly`'s rows: as they are, checked and as the network takes them, and a key for each."""
    size = max(1, min(_CHUNK_STATES // network.row_values, _CHUNK_ROWS) // copies)
    origin, units = network.adapter.origin, network.levels[0].input_units()
    for number, (exact, *_) in enumerate(rows.chunks(size)):
        with np.errstate(over="ignore"):  # `finite_range` reports it
            x = (exact if origin is None else exact - origin).astype(network.dtype)
        bounds, extremes = units.data_bounds(), checks.finite_range(x, has_gaps=True)
        if bounds and outliers.are_few(outliers.Fence(*bounds, 0).outside(x)):
            x = np.clip(x, *bounds)  # as training reads them
        else:
            units.check_range(*extremes)
        units.check_rows(x)
        yield exact, x, noise.next_key(key, number)


def impute(generator: Generator, given: Any, observed: Any, rows: Rows, draws: int | None, steps: int, key: Any) -> Any:
    """`given`, which has been read as `rows`, with a best guess or with draws in its gaps."""
    network, adapter, chunks = generator.network, generator.network.adapter, []
    is_narrow = given is None or str(getattr(given, "dtype", "")).strip("<>'").endswith(_NARROW_TYPES)
    dtype = network.dtype if is_narrow and adapter.origin is None else "float64"
    for exact, x, own in _chunks(network, rows, draws or 1, key):
        guess = (generator.draws if draws else generator.best_guess)(np.repeat(x, draws or 1, axis=0), steps, own)
        exact, guess = exact.reshape(len(x), 1, *adapter.shape), adapter.restore(guess.reshape(len(x), -1, x.shape[1]))
        chunks.append(np.where(np.isnan(exact), guess, exact).astype(dtype))
    filled = np.concatenate(chunks)  # (rows, draws, *row_shape)
    if not is_frame(given):
        return filled if draws else filled[:, 0]
    schema = network.schema or Schema.of_numbers(given)
    # A class that is new to the model is a gap to it, but not to the user.
    known = ~np.isnan(schema.encode(with_gaps(given, observed)[0], unseen=-1))
    frames = [schema.filled(given, x.reshape(known.shape), known) for x in filled.swapaxes(0, 1)]
    return frames if draws else frames[0]


def sample_given(generator: Generator, given: Any, count: int, steps: int, key: np.ndarray) -> Any:
    """`count` draws with some values fixed: by column name, or in one row with NaN for the others."""
    network, schema = generator.network, generator.network.schema
    fixed = _by_column(schema, given) if isinstance(given, Mapping) else {}
    row = pd.DataFrame({name: [value] for name, value in fixed.items()}) if fixed else np.asarray(given)[None]
    drawn = impute(generator, None, None, read_exactly(network, row), count, steps, key)[0]
    if not schema:
        return drawn
    result = schema.decode(drawn)
    for column in schema.used:  # a fixed number may lie off the column's grid, or outside its range
        if column.kind == "number" and not pd.isna(fixed.get(column.name)):
            result[column.name] = pd.Series([fixed[column.name]] * count)
    return schema.as_given(result)


def _by_column(schema: Schema | None, given: Mapping[Any, Any]) -> dict[Any, Any]:
    """A value or None for each of the schema's columns."""
    names, values = schema.names if schema else [], {str(name): value for name, value in given.items()}
    if not schema or not set(values) <= set(map(str, names)):
        unknown = [name for name in given if str(name) not in map(str, names)]
        raise ValueError(f"`given` names {unknown}, but the model's columns are {names}.")
    for column in schema.used:
        if column.classes and column.encode(pd.Series([value := values.get(str(column.name))]))[0] < 0:
            raise ValueError(f"{value!r} is none of the classes {column.classes[:20]} of {column.name!r}.")
    return {name: values.get(str(name)) for name in names}


def class_probabilities(generator: Generator, given: Any, rows: Rows, steps: int, key: np.ndarray) -> dict[Any, Any]:
    """For each column of classes, a frame with each row's probabilities."""
    network, schema = generator.network, generator.network.schema
    units = network.levels[0].visible
    chunks = [units.probabilities(generator.mean_states(x, steps, own)) for _, x, own in _chunks(network, rows, 1, key)]
    if not schema:
        raise ValueError("`probabilities` needs a model of a table that it got as a frame, which names the classes.")
    found = zip(schema.used, map(np.concatenate, zip(*chunks, strict=True)), strict=True)
    frames = {column.name: pd.DataFrame(p, columns=list(column.classes)) for column, p in found if column.classes}
    return {name: schema.as_given(frame, given) for name, frame in frames.items()}


def top_items(generator: Generator, rows: Rows, count: int, key: np.ndarray) -> np.ndarray:
    """For each row, the numbers of the `count` gaps with the highest best guess, padded with -1."""
    found = []
    for _, x, own in _chunks(generator.network, rows, 1, key):
        costs = np.where(np.isnan(x), -generator.best_guess(x, _STEPS, own), np.inf)
        best = np.argpartition(costs, min(count, x.shape[1]) - 1, axis=1)[:, :count]
        best = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(axis=1, kind="stable"), 1)
        found.append(np.where(np.isinf(np.take_along_axis(costs, best, 1)), -1, best))
    return np.pad(np.concatenate(found), [(0, 0), (0, count - best.shape[1])], constant_values=-1)
