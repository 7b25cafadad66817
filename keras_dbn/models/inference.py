"""A model's named computations, on tensors and on any kind of data."""

import functools
import itertools
import math
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.data import checks
from keras_dbn.data.layout import Layout
from keras_dbn.data.rows import Rows, pad
from keras_dbn.data.sources import Reader
from keras_dbn.training import intake

_CHUNK_ROWS = 1024
_GIVE_DATA = ("decode", "reconstruct")


def _padded_size(count: int) -> int:
    """The next power of four, so that a few compiled programs serve every row count."""
    return 4 ** math.ceil(math.log2(count) / 2)


def in_chunks(function: Callable[[np.ndarray], Tensor], rows: Rows, size: int = _CHUNK_ROWS) -> np.ndarray:
    """A compiled function of rows, applied to all of them."""
    return np.concatenate(
        [backend.to_numpy(function(pad(x, min(size, _padded_size(len(x))))))[: len(x)] for x, *_ in rows.chunks(size)]
    )


class Inference:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._programs: dict[Hashable, Callable[[np.ndarray], Tensor]] = {}

    def shapes(self, part: str, x: Tensor = None) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shapes of an input row and an output row. Raises if `x` does not suit them."""
        model = self._model
        row, code = model.row_shape, (model.code_width,)
        if part != "encode" and part not in model._computations():
            raise ValueError(f"`part` must be one of {list(model._computations())}. Received: part={part!r}")
        takes = code if part == "decode" else row
        gives = code if part == "encode" else row if part in (*_GIVE_DATA, "anomaly_by_column") else ()
        if x is not None:
            checks.check_width(tuple(x.shape[1:]), takes, model.name)
        return takes, gives

    def _compute_flat(self, x: Tensor, part: str) -> Tensor:
        return self._model._computations()[part](self._model._stack(), x)

    def compute(self, x: Tensor, part: str) -> Tensor:
        (takes, gives), origin = self.shapes(part, x), self._model._levels()[0]._origin()
        x = ops.reshape(ops.cast(x, self._model.variable_dtype), (-1, math.prod(takes)))
        result = self._compute_flat(x if origin is None or part == "decode" else x - origin, part)
        return ops.reshape(result + origin if origin is not None and part in _GIVE_DATA else result, (-1, *gives))

    def checked(self, rows: Rows, part: str = "encode", strict: bool = False) -> Rows:
        checks.check_width(rows.shape, self.shapes(part)[0], self._model.name)
        if part == "decode" or part.startswith("anomaly"):
            return rows.checked(lambda chunk: checks.finite_range(chunk.x))
        return intake.checked(rows, self._model.input_units, strict)

    def read(self, x: Any, part: str = "encode", strict: bool = False, observed: Any = None) -> Rows:
        """Any supported data as rows that have been checked against the model."""
        model = self._model
        if not model.built and part != "decode":
            x = Reader(model.variable_dtype).read(x, observed=observed)
            model.build((None, *x.shape))
        model._require_built()
        layout = Layout((model.code_width,)) if part == "decode" else model._levels()[0]._layout()
        return self.checked(Reader(model.variable_dtype, layout).read(x, observed=observed), part, strict)

    def _program(self, part: str) -> Callable[[np.ndarray], Tensor]:
        # All else that it depends on is fixed once there are weights.
        key = part, *(level.dtype_policy.name for level in self._model._levels())
        if key not in self._programs:
            self._programs[key] = backend.compiled(
                functools.partial(self._compute_flat, part=part), self._model.weights
            )
        return self._programs[key]

    def rows_of(self, part: str, rows: Rows) -> np.ndarray:
        """Flat results for rows that have been read already."""
        return in_chunks(self._program(part), rows)

    def _for_user(self, result: np.ndarray, part: str) -> np.ndarray:
        if part in _GIVE_DATA:
            return self._model._levels()[0]._layout().restore(result)
        return result.reshape(-1, *self._model.row_shape) if part == "anomaly_by_column" else result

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
            return self._for_user(in_chunks(program, rows, size), part)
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
        result = in_chunks(announced, rows, size)
        listeners.on_predict_end()
        return self._for_user(result, part)

    def apply(self, x: Any, part: str) -> Any:
        if not isinstance(x, np.ndarray) and (ops.is_tensor(x) or isinstance(x, keras.KerasTensor)):
            return self._model(x, part=part)
        return self.predict(x, part)
