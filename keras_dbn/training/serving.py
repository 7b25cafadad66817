"""Inference: a model's named computations on any kind of data, and their export."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_dbn import backend, parts
from keras_dbn.backend import Tensor
from keras_dbn.inputs import checks
from keras_dbn.inputs.rows import Rows, pad
from keras_dbn.inputs.sources import Reader
from keras_dbn.training import signatures
from keras_dbn.units import Units
from keras_dbn.weights import TiedWeights

FORMAT_VERSION = 1
_CHUNK_ROWS = 1024


def padded_size(count: int) -> int:
    """The next power of four, so that a few compiled programs serve every row count."""
    return 4 ** math.ceil(math.log2(count) / 2)


def in_chunks(function: Callable[[np.ndarray], Tensor], rows: Rows, size: int = _CHUNK_ROWS) -> np.ndarray:
    """A compiled function of rows, applied to all of them."""
    if rows.endless:
        raise ValueError("The dataset repeats for ever. Pass a finite one, for example with `.take(n)`.")
    return np.concatenate(
        [
            backend.to_numpy(function(pad(x, min(size, padded_size(len(x))))))[: len(x)]
            for x, _, _ in rows.read(size, None)
        ]
    )


@contextlib.contextmanager
def _at_full_precision(levels: Sequence[TiedWeights]) -> Iterator[None]:
    """For the ONNX and LiteRT runtimes, which cannot load bfloat16 products."""
    policies = [level.dtype_policy for level in levels]
    for level in levels:
        level.dtype_policy = level.variable_dtype
    try:
        yield
    finally:
        for level, policy in zip(levels, policies, strict=True):
            level.dtype_policy = policy


class Servable(keras.Model):
    """A model whose `call(x, part=...)` selects one of several computations on the same weights."""

    default_part: ClassVar[str]
    """What a plain call computes. @private"""

    def __init__(self, **kwargs: Any) -> None:
        # Only matrix products are rounded to the compute type; raw input must keep its precision.
        super().__init__(**(kwargs | {"autocast": False}))
        self._programs = functools.cache(self._make_program)

    def _stack(self) -> Sequence[TiedWeights]:
        """The weights of each level, from the input upwards."""
        raise NotImplementedError

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one input row."""
        return self._stack()[0].row_shape

    @property
    def code_width(self) -> int:
        """The length of one code."""
        return self._stack()[-1].units

    @property
    def input_units(self) -> Units:
        """The unit type that models the input."""
        return self._stack()[0].visible

    def _encode(self, x: Tensor) -> Tensor:
        for level in self._stack():
            x = level.up(x)
        return x

    def _decode(self, code: Tensor) -> Tensor:
        for level in reversed(self._stack()):
            code = level.down(code)
        return code

    def _parts(self) -> dict[str, Callable[[Tensor], Tensor]]:
        """The computations on flat rows, by name."""
        return {
            "encode": self._encode,
            "decode": self._decode,
            "reconstruct": lambda x: self._decode(self._encode(x)),
            "reconstruction_error": lambda x: ops.sum(ops.square(x - self._decode(self._encode(x))), axis=1),
        }

    # Calling.

    def _shapes(self, part: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The shapes of an input row and an output row."""
        if part not in self._parts():
            raise ValueError(f"`part` must be one of {list(self._parts())}. Received: part={part!r}")
        row, code = self.row_shape, (self.code_width,)
        return {"encode": (row, code), "decode": (code, row), "reconstruct": (row, row)}.get(part, (row, ()))

    def _compute(self, x: Tensor, part: str) -> Tensor:
        takes, gives = self._shapes(part)
        checks.check_width(tuple(x.shape[1:]), takes, self.name)
        flat = ops.reshape(ops.cast(x, self.variable_dtype), (-1, math.prod(takes)))
        return ops.reshape(self._parts()[part](flat), (-1, *gives))

    def call(self, x: Tensor, training: bool = False, part: str | None = None) -> Tensor:
        result = self._compute(x, part or self.default_part)
        if training:
            # A zero gradient for the weights this part leaves out keeps optimizers from warning about them.
            result = result + 0 * sum(weight[(0,) * len(weight.shape)] for weight in self.trainable_weights)
        return result

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (input_shape[0], *self._shapes(self.default_part)[1])

    def compute_output_spec(self, x: Any, training: bool = False, part: str | None = None) -> keras.KerasTensor:
        takes, gives = self._shapes(part or self.default_part)
        checks.check_width(tuple(x.shape[1:]), takes, self.name)
        return keras.KerasTensor((x.shape[0], *gives), self.variable_dtype)

    def _make_program(self, part: str, units: Units) -> Callable[[np.ndarray], Tensor]:
        def signature() -> signatures.Signature:
            model = signatures.of_model(self, self._stack())
            return model and (model, part)

        return backend.compiled(lambda x: self._compute(x, part), self.weights, signature=signature)

    def require_built(self) -> None:
        """Raises unless the model has weights. @private"""
        if not self.built:
            raise ValueError(f"`{self.name}` has no weights yet. Call `fit` or `build` first.")

    def read_rows(
        self, x: Any, part: str = "encode", slack: float = checks.INFERENCE_SLACK, observed: Any = None
    ) -> Rows:
        """Any supported data as rows that have been checked against this model. @private"""
        if not self.built and part != "decode":
            x = Reader(self.variable_dtype).read(x, observed=observed)
            self.build((None, *x.shape))
        self.require_built()
        shape = self._shapes(part)[0]
        rows = Reader(self.variable_dtype, shape).read(x, observed=observed)
        checks.check_width(rows.shape, shape, self.name)

        def check(chunk: Any) -> None:
            if part == "decode":
                checks.finite_range(chunk.x)
            else:
                checks.check_values(chunk.x, self.input_units, slack, rows.missing)

        return rows.checked(check)

    def predict_part(
        self,
        x: Any,
        part: str,
        batch_size: int | None = None,
        verbose: Any = 0,
        steps: int | None = None,
        callbacks: Any = None,
    ) -> np.ndarray:
        """`predict` for any `part`. @private"""
        rows = self.read_rows(x, part)
        program, size = (
            self._programs(part, self.input_units),
            parts.check_count("batch_size", batch_size or _CHUNK_ROWS),
        )
        if steps:
            rows = rows.first(steps * (batch_size or rows.batch_size or size))
        shows_progress = verbose in (1, 2)
        if not shows_progress and not callbacks:
            return in_chunks(program, rows, size)
        listeners = keras.callbacks.CallbackList(
            callbacks, False, shows_progress, self, verbose=verbose, epochs=1, steps=None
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
        return result

    def _apply(self, x: Any, part: str) -> Any:
        if ops.is_tensor(x) or isinstance(x, keras.KerasTensor):
            return self(x, part=part)
        return self.predict_part(x, part)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = 0, steps: int | None = None, callbacks: Any = None
    ) -> np.ndarray:
        """As in Keras, for all the data that `fit` takes. Shows progress only if `verbose` is 1 or 2."""
        return self.predict_part(x, self.default_part, batch_size, verbose, steps, callbacks)

    def encode(self, x: Any) -> Any:
        """Codes, of shape (rows, code width). Tensors give tensors here and below; other data gives NumPy."""
        return self._apply(x, "encode")

    def decode(self, codes: Any) -> Any:
        """The mean input for each code, of shape (rows, *row_shape)."""
        return self._apply(codes, "decode")

    def reconstruct(self, x: Any) -> Any:
        """`decode(encode(x))`."""
        return self._apply(x, "reconstruct")

    def reconstruction_error(self, x: Any) -> Any:
        """For each row, the squared error summed over features, in the data's own units."""
        return self._apply(x, "reconstruction_error")

    # Saving.

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any) -> None:
        """As in Keras, with any batch size. A SavedModel has `serve` and an endpoint for each computation."""
        self.export_parts(self, self.default_part, list(self._parts()), filepath, format, **kwargs)

    def export_parts(
        self, face: keras.Model, served: str, others: list[str], filepath: Any, format: str, **kwargs: Any
    ) -> None:
        """Exports `face`, which is this model or a view of it that computes the part `served`. @private"""
        self.require_built()

        def signature(part: str) -> list[keras.InputSpec]:
            return [keras.InputSpec(shape=(None, *self._shapes(part)[0]), dtype=self.variable_dtype)]

        served_signature = kwargs.pop("input_signature", None) or signature(served)
        if format != "tf_saved_model":
            x = keras.Input(batch_shape=served_signature[0].shape, dtype=served_signature[0].dtype)
            plain = keras.Model(x, face(x))
            with _at_full_precision(self._stack()):
                plain(ops.zeros((1, *x.shape[1:]), x.dtype))  # Keras exports only what has been called
                plain.export(os.fspath(filepath), format, input_signature=served_signature, **kwargs)
            return
        if not backend.EXPORTS_SAVED_MODEL:
            raise ValueError(
                "A SavedModel needs TensorFlow installed, and the tensorflow or jax backend. "
                "Save the model as `.keras`, then load and export it there."
            )
        verbose = kwargs.pop("verbose", None)
        archive = keras.export.ExportArchive()
        archive.track(self)
        for name, part in {"serve": served, **{part: part for part in others}}.items():
            inputs = served_signature if name == "serve" else signature(part)
            archive.add_endpoint(name, functools.partial(self._compute, part=part), inputs, **kwargs)
        archive.write_out(os.fspath(filepath), verbose=bool(verbose))

    def get_config(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        version = config.pop("format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This model was saved in format {version}, and this keras_dbn reads up to format "
                f"{FORMAT_VERSION}. Upgrade keras_dbn."
            )
        return cls(**config)
