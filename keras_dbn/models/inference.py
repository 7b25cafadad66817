"""A model's named computations, on tensors and on any kind of data."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.data import checks, sparse
from keras_dbn.data.layout import Layout
from keras_dbn.data.rows import Rows, pad
from keras_dbn.data.schema import is_frame
from keras_dbn.data.sources import Reader
from keras_dbn.machine import Stack
from keras_dbn.training import intake

_CHUNK_ROWS, _CHUNK_VALUES = 1024, 2**23
_GIVE_DATA = ("decode", "reconstruct", "impute")


def _padded_size(count: int) -> int:
    """The next power of four, so that a few compiled programs serve every row count."""
    return 4 ** math.ceil(math.log2(count) / 2)


def in_chunks(function: Callable[[np.ndarray], Tensor], rows: Rows, size: int = _CHUNK_ROWS) -> np.ndarray:
    """A compiled function of rows, applied to all of them."""
    size = min(size, max(1, _CHUNK_VALUES // math.prod(rows.shape)))
    return np.concatenate(
        [backend.on_host(function(pad(x, min(size, _padded_size(len(x))))))[: len(x)] for x, *_ in rows.chunks(size)]
    )


class Inference:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._programs: dict[Hashable, Callable[..., Tensor]] = {}

    def shapes(self, part: str, x: Tensor = None) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shapes of an input row and an output row. Raises if `x` does not suit them."""
        model = self._model
        row, code = model.row_shape, model.code_shape
        if part != "encode" and part not in model._computations():
            raise ValueError(f"`part` must be one of {list(model._computations())}. Received: part={part!r}")
        takes = code if part == "decode" else row
        gives = code if part == "encode" else row if part in (*_GIVE_DATA, "anomaly_by_column") else ()
        if x is not None:
            checks.check_width(tuple(x.shape[1:]), takes, model.name)
        return takes, gives

    def _compute_flat(self, x: Tensor, part: str, has_gaps: bool) -> Tensor:
        stack = self._model._stack().with_gaps(self._model._filling_steps() if has_gaps else 0)
        return (Stack.states if part == "states" else self._model._computations()[part])(stack, x)

    def compute(self, x: Tensor, part: str) -> Tensor:
        (takes, gives), origin = self.shapes(part, x), self._model._levels()[0]._origin()
        x = ops.reshape(ops.cast(x, self._model.variable_dtype), (-1, math.prod(takes)))
        # Nothing can look at a tensor first, and filling in takes several passes.
        has_gaps = part == "impute" or self._model._levels()[0].schema is not None
        result = self._compute_flat(x if origin is None or part == "decode" else x - origin, part, has_gaps)
        return ops.reshape(result + origin if origin is not None and part in _GIVE_DATA else result, (-1, *gives))

    def checked(self, rows: Rows, part: str = "encode", strict: bool = False) -> Rows:
        checks.check_width(rows.shape, self.shapes(part)[0], self._model.name)
        if part == "decode" or part.startswith("anomaly"):
            return rows.checked(lambda chunk: checks.finite_range(chunk.x, rows.missing))
        return intake.checked(rows, self._model.input_units, strict)

    def read(
        self, x: Any, part: str = "encode", strict: bool = False, observed: Any = None, whole: bool = False
    ) -> Rows:
        """Any data as rows that have been checked against the model. NaN is a gap, unless they must be `whole`."""
        model, whole = self._model, whole or part == "decode"
        if not model.built and part != "decode":
            x = Reader(model.variable_dtype).read(x, observed=observed)
            model.build((None, *x.shape))
        model._require_built()
        layout = Layout(model.code_shape) if part == "decode" else model._levels()[0]._layout()
        if layout.schema and is_frame(x) and part.startswith("anomaly"):
            x = layout.schema.encode(x, unseen=-1)  # a new class is unusual, not unknown
        absent = 0.0 if part == "decode" else model._levels()[0]._absent()
        rows = Reader(model.variable_dtype, layout, absent=absent, most_dense_bytes=0).read(x, observed=observed)
        as_stored = rows.sparse if rows.missing == math.isnan(model._levels()[0].visible.absent) else None
        return self.checked(dataclasses.replace(rows, missing=not whole, sparse=as_stored), part, strict)

    def _program(self, part: str) -> Callable[[np.ndarray], Tensor]:
        # All else that it depends on is fixed once there are weights.
        model = self._model
        key = part, getattr(model, "sampler", None), *(level.dtype_policy.name for level in model._levels())
        if key not in self._programs:
            whole, gappy = (
                backend.compiled(functools.partial(self._compute_flat, part=part, has_gaps=has_gaps), model.weights)
                for has_gaps in (False, True)
            )
            self._programs[key] = lambda x: (gappy if np.isnan(x.min()) else whole)(x)
        return self._programs[key]

    def flat(self, x: np.ndarray, part: str) -> np.ndarray:
        """A part that gives data, as numbers whatever the columns hold."""
        return self._model._levels()[0]._layout().restore(self.rows_of(part, self.read(x, part)))

    def states(self, x: np.ndarray) -> np.ndarray:
        """The visible states of flat rows, with means in their gaps."""
        return self.rows_of("states", Rows.from_array(x))

    def rows_of(self, part: str, rows: Rows, size: int = _CHUNK_ROWS) -> np.ndarray:
        """Flat results for rows that have been read already."""
        codes = self._stored_codes(rows) if part == "encode" else None
        return in_chunks(self._program(part), rows, self._model._rows_at_once(size)) if codes is None else codes

    def _stored_codes(self, rows: Rows) -> np.ndarray | None:
        """At a cost that follows the stored entries, if the rows are sparse and the units allow it."""
        model, features = self._model, math.prod(rows.shape)
        units = model._levels()[0].visible
        if (
            not (rows.sparse and model._stack().takes_stored)
            or units.state_places(np.zeros((1, 1), int), features) is None
        ):
            return None
        if (key := ("stored", *(level.dtype_policy.name for level in model._levels()))) not in self._programs:
            self._programs[key] = backend.compiled(lambda *x: model._stack().encode_stored(*x, features), model.weights)
        codes = np.empty((len(rows.sparse.weight), model.code_width), model.variable_dtype)
        for numbers, columns, values in sparse.packed(rows.sparse.x, model.variable_dtype):
            intake.checked(dataclasses.replace(Rows.from_array(values), missing=True), model.input_units)
            places = units.state_places(columns, features).astype(backend.index)
            codes[numbers] = backend.to_numpy(self._programs[key](places, values))
        return codes

    def _for_user(self, result: np.ndarray, part: str, given: Any) -> Any:
        """Rows come as a frame where an array could not hold them."""
        if part == "encode":
            return result.reshape(-1, *self._model.code_shape)
        if part not in (*_GIVE_DATA, "anomaly_by_column"):
            return result
        layout = self._model._levels()[0]._layout()
        if part in _GIVE_DATA:
            like = None if part == "decode" else given
            return (
                layout.for_user(result, like)
                if layout.schema and not layout.schema.is_plain
                else layout.restore(result)
            )
        if layout.schema and is_frame(given):
            return layout.schema.as_given(pd.DataFrame(result, columns=layout.schema.names), given)
        return result.reshape(-1, *layout.shape)

    def predict(
        self,
        x: Any,
        part: str,
        batch_size: int | None = None,
        verbose: Any = 0,
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        rows = self.read(x, part)
        program, size = (
            self._program(part),
            settings.check_count("batch_size", batch_size or _CHUNK_ROWS),
        )
        if steps:
            rows = rows.first(steps * (batch_size or rows.batch_size or size))
        shows_progress = verbose in (1, 2)
        if not shows_progress and not callbacks:
            return self._for_user(self.rows_of(part, rows, size), part, x)
        listeners = keras.callbacks.CallbackList(
            callbacks, False, shows_progress, self._model, verbose=verbose, epochs=1, steps=None
        )
        numbers = itertools.count()

        def announced(chunk: np.ndarray) -> Tensor:
            listeners.on_predict_batch_begin(number := next(numbers))
            outputs = program(chunk)
            listeners.on_predict_batch_end(number, {"outputs": outputs})
            return outputs

        listeners.on_predict_begin()
        result = in_chunks(announced, rows, self._model._rows_at_once(size))
        listeners.on_predict_end()
        return self._for_user(result, part, x)

    def apply(self, x: Any, part: str) -> Any:
        if not isinstance(x, np.ndarray) and (ops.is_tensor(x) or isinstance(x, keras.KerasTensor)):
            return self._model(x, part=part)
        return self.predict(x, part)
