"""A network's named computations, on tensors and on any kind of data."""

import contextvars
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.core import parts
from keras_dbn.core.network import Network
from keras_dbn.core.stack import Stack
from keras_dbn.couplings import Dense
from keras_dbn.data import Adapter, Chunk, Reader, Rows, checks, is_frame, outliers, pad, power_above, sparse
from keras_dbn.units import Units

CHUNK_ROWS, _CHUNK_VALUES = 1024, 2**23
# Input that is only encoded may be noisy or a little past the range seen in training. Several times
# the range, in most rows, is a forgotten rescaling.
_SLACK = 4.0
_NAMES = ("encode", "decode", "reconstruct", "reconstruction_error", "impute")
_GIVE_DATA = ("decode", "reconstruct", "impute")

tensors_are_whole = contextvars.ContextVar("tensors_are_whole", default=False)
"""Set by a caller that made the tensors itself, to spare the look for NaN, for which a GPU would have to wait."""


def part_names(network: Network) -> list[str]:
    return [*_NAMES, "anomaly_score", "anomaly_by_column", *["free_energy"] * network.wiring.has_free_energy]


def shapes(network: Network, part: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of one row of this part's input and of its output."""
    if part not in part_names(network):
        raise ValueError(f"`part` must be one of {part_names(network)}. Received: part={part!r}")
    row, code = network.levels[0].row_shape, network.code_shape
    gives = code if part == "encode" else row if part in (*_GIVE_DATA, "anomaly_by_column") else ()
    return code if part == "decode" else row, gives


def _compute(network: Network, stack: Stack, part: str, x: Tensor) -> Tensor:
    if not part.startswith("anomaly"):
        return stack.states(x) if part == "states" else getattr(parts, part)(stack, x)
    by_column = parts.outside_gaps(x, network.wiring.anomalies(stack, x))
    return ops.sum(by_column, axis=1) if part == "anomaly_score" else by_column


def on_tensor(network: Network, x: Tensor, part: str) -> Tensor:
    """The part of a tensor, in the data's shape and units. This is what a model's `call` and its exports do."""
    (takes, gives), origin = shapes(network, part), network.levels[0].origin()
    checks.check_width(tuple(x.shape[1:]), takes, network.name)
    x = ops.reshape(ops.cast(x, network.dtype), (-1, math.prod(takes)))
    often = network.schema is not None or part == "impute"
    stack = dataclasses.replace(network.stack(often or not tensors_are_whole.get()), seldom_has_gaps=not often)
    result = _compute(network, stack, part, x if origin is None or part == "decode" else x - origin)
    result = result + origin if origin is not None and part in _GIVE_DATA else result
    return ops.reshape(ops.where(ops.isnan(x), result, x) if part == "impute" else result, (-1, *gives))


# Reading and checking.


def checked(rows: Rows, units: Units, strict: bool = False) -> Rows:
    """If `strict`, targets must be valid states. Otherwise only what looks like a forgotten rescaling is refused."""

    def check_values(x: np.ndarray, strict: bool) -> None:
        extremes, bounds = checks.finite_range(x, rows.has_gaps), units.data_bounds()
        if strict:
            units.check_range(*extremes)
            units.check_rows(x)
        elif bounds and not bounds[0] <= extremes[0] <= extremes[1] <= bounds[1]:
            far = outliers.Fence(*bounds, _SLACK * (bounds[1] - bounds[0])).outside(x)
            if np.mean(far.sum(axis=1) > 1) > 0.5:
                units.check_range(*extremes)

    def check(chunk: Chunk) -> None:
        check_values(chunk.x, strict and chunk.y is None)
        if chunk.y is not None:
            check_values(chunk.y, strict)

    return rows.checked(check)


def read(network: Network, x: Any, part: str = "encode", *, strict: bool = False, whole: bool = False) -> Rows:
    """Any data as rows that have been checked against the network, for this part.

    Args:
        strict: As in `checked`.
        whole: Whether NaN is a fault, and not a gap.
    """
    first, scores = network.levels[0], part.startswith("anomaly")
    adapter = Adapter(network.code_shape) if part == "decode" else network.adapter
    if adapter.schema and is_frame(x) and scores:
        x = adapter.schema.encode(x, unseen=-1)  # a new class is unusual, not unknown
    rows = Reader(network.dtype, adapter, most_dense_bytes=0).read(x)
    checks.check_width(rows.shape, adapter.shape, network.name)
    as_stored = rows.sparse if rows.has_gaps == math.isnan(first.visible.absent) else None
    rows.has_gaps, rows.sparse = not (whole or part == "decode"), as_stored
    if part == "decode" or scores:
        return rows.checked(lambda chunk: checks.finite_range(chunk.x, rows.has_gaps))
    return checked(rows, first.input_units(), strict)


# Running on rows.


def in_chunks(function: Callable[[np.ndarray], Tensor], rows: Rows, size: int = CHUNK_ROWS) -> np.ndarray:
    """A compiled function of rows, applied to all of them. A short chunk is padded to a power of four."""
    size = min(size, max(1, _CHUNK_VALUES // math.prod(rows.shape)))
    padded = ((pad(x, min(size, power_above(len(x), 4))), len(x)) for x, *_ in rows.chunks(size))
    return np.concatenate([backend.on_host(function(x))[:count] for x, count in padded])


def _run(network: Network, key: Any, function: Callable[..., Tensor], *args: Any) -> Tensor:
    """`function(network, *args)`, in a program that all networks of this form share."""

    def with_constants(constants: dict[str, Tensor] | None, *args: Any) -> Tensor:
        return function(network.with_first(constants=constants) if constants else network, *args)

    args = network.levels[0].constant_tensors or None, *args
    return network.cache(network.own_programs).run((key, network.form), with_constants, args, network.variables)


def _flat(network: Network, part: str, x: np.ndarray) -> Tensor:
    has_gaps = math.isnan(x.min())
    return _run(network, (part, has_gaps), lambda own, x: _compute(own, own.stack(has_gaps), part, x), x)


def on_rows(network: Network, part: str, rows: Rows, size: int = CHUNK_ROWS) -> np.ndarray:
    """The part of rows that have been read already, as flat rows. "states" gives `Stack.states`."""
    first = network.levels[0]
    is_plain = part == "encode" and isinstance(first.coupling, Dense) and not network.wiring.mean_field_steps
    if rows.sparse and is_plain and first.visible.state_places(np.zeros((1, 1), int), network.width) is not None:
        return _stored_codes(network, rows.sparse.x)
    return in_chunks(functools.partial(_flat, network, part), rows, network.rows_at_once(size))


def _stored_codes(network: Network, x: Any) -> np.ndarray:
    """The codes of a sparse matrix, without making it dense."""
    codes, units = np.empty((x.shape[0], math.prod(network.code_shape)), network.dtype), network.levels[0].input_units()

    def encode(own: Network, places: Tensor, values: Tensor) -> Tensor:
        return parts.encode_stored(own.stack(), places, values, own.width)

    for numbers, columns, values in sparse.packed(x, network.dtype):
        checked(dataclasses.replace(Rows.from_array(values), has_gaps=True), units)
        places = units.state_places(columns, network.width).astype(backend.index)  # type: ignore[union-attr]
        codes[numbers] = backend.on_host(_run(network, "stored", encode, places, values))
    return codes


def as_numbers(network: Network, x: Any, part: str) -> np.ndarray:
    """A part that gives data, as an array even if the network learned from a frame."""
    return network.adapter.restore(on_rows(network, part, read(network, x, part)))


def predict(network: Network, x: Any, part: str, size: int | None = None, steps: Any = None, calls: Any = None) -> Any:
    """The part of any data, in the form that the user expects: an array or, where that could not hold it, a frame.

    Args:
        size: Rows in a batch.
        steps: How many batches to read.
        calls: A Keras `CallbackList` to tell of each batch.
    """
    rows, gives = read(network, x, part), shapes(network, part)[1]
    if steps:
        rows = rows.first(steps * (size or rows.batch_size or CHUNK_ROWS))
    result = (functools.partial(_announced, calls) if calls else on_rows)(network, part, rows, size or CHUNK_ROWS)
    if (schema := network.schema) and part in _GIVE_DATA and not schema.is_plain:
        return network.adapter.for_user(result, None if part == "decode" else x)
    if part == "anomaly_by_column" and schema and is_frame(x):
        return schema.as_given(pd.DataFrame(result, columns=schema.names), x)
    return network.adapter.restore(result) if part in _GIVE_DATA else result.reshape(-1, *gives)


def _announced(callbacks: Any, network: Network, part: str, rows: Rows, size: int) -> np.ndarray:
    """`on_rows`, with Keras's prediction callbacks around each chunk."""
    numbers = itertools.count()

    def run(chunk: np.ndarray) -> Tensor:
        callbacks.on_predict_batch_begin(number := next(numbers))
        outputs = _flat(network, part, chunk)
        callbacks.on_predict_batch_end(number, {"outputs": outputs})
        return outputs

    callbacks.on_predict_begin()
    result = in_chunks(run, rows, network.rows_at_once(size))
    callbacks.on_predict_end()
    return result
