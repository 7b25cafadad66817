"""The base of every public model: Keras's interface, handed on to collaborators."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from keras_dbn import corruption as corruptions
from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.data.rows import Rows
from keras_dbn.data.schema import Schema
from keras_dbn.data.survey import Survey
from keras_dbn.machine import Stack, outside_gaps
from keras_dbn.models import files
from keras_dbn.models.inference import Inference
from keras_dbn.settings import Setting, check_count, optional
from keras_dbn.training import fitting, intake
from keras_dbn.training.rule import Rule
from keras_dbn.training.runner import Logs
from keras_dbn.training.trainer import Trainer
from keras_dbn.units import Units

_VALUES_AT_ONCE = 2**24


class Model(keras.Model):
    """A stack of levels that learns by one rule. `call(x, part=...)` selects one of its computations."""

    seed: Any = Setting(optional(noise.resolve_seed), fixed=True)
    centered: Any = Setting(bool)
    corruption: Any = Setting(corruptions.get)
    activity_regularizer: Any = Setting(keras.regularizers.get)
    optimizer: Any

    _default_part: ClassVar[str] = "encode"
    _default_measures: ClassVar[tuple[str, ...]] = ("loss",)
    _largest_default_batch: ClassVar[int] = 100
    _first_round_updates: ClassVar[int] = 1000

    def __init__(self, seed: int | None = None, centered: bool = True, corruption: Any = None, **kwargs: Any) -> None:
        # Only matrix products are rounded to the compute type; raw input must keep its precision.
        super().__init__(**(kwargs | {"autocast": False}))
        self.optimizer = None
        self.seed, self.centered, self.corruption = seed, centered, corruption
        self._replicas, self._trainer, self._inference = backend.replicas(), Trainer(self), Inference(self)
        self._examples: np.ndarray | None = None  # of the latest training data, for callbacks to draw

    # What a subclass defines.

    def _levels(self) -> Sequence[Any]:
        """The `Level`s, from the input upwards."""
        raise NotImplementedError

    def _rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Rule:
        """From the current settings. Raises if they, or these arguments of `compile`, do not go together."""
        raise NotImplementedError

    def _peak_rate(self) -> float:
        return 0.01

    def _optimizer_settings(self) -> dict[str, Any]:
        """The other arguments of the default `DecayingAdam`."""
        raise NotImplementedError

    def _computations(self) -> dict[str, Callable[[Stack, Tensor], Tensor]]:
        """What `part` may name."""
        own = {name: getattr(Stack, name) for name in ("encode", "decode", "reconstruct", "reconstruction_error")}

        def by_column(stack: Stack, x: Tensor) -> Tensor:
            return outside_gaps(x, self._anomalies(stack, x))

        return own | {
            "impute": Stack.impute,
            "anomaly_score": lambda stack, x: keras.ops.sum(by_column(stack, x), axis=1),
            "anomaly_by_column": by_column,
        }

    def _filling_steps(self) -> int:
        return self._levels()[0].visible.filling_steps

    def _anomalies(self, stack: Stack, x: Tensor) -> Tensor:
        return stack.error_anomalies(x)

    def _before_first_update(self, survey: Survey, searches: bool) -> None:
        """A chance to suit training to the data."""

    def _guards(self, survey: Survey) -> list[Any]:
        """Objects whose `look` runs between epochs, and whose `finish` runs at the end of `fit`."""
        return []

    def _held_out_score(self, rows: Rows) -> float:
        """What `epochs="auto"` maximises."""
        return -fitting.evaluate(self, rows, None, None, 0, None)["loss"]

    def _least_gain(self, score: float) -> float:
        """The rise in that score that is worth a longer round."""
        return 0.003 * abs(score)

    def _competes_with_pca(self, survey: Survey) -> bool:
        return False

    def _fall_back(self, survey: Survey, held_out: Rows) -> bool:
        """Becomes PCA if that does as well on these rows, and says whether it has."""
        return False

    def _stack(self) -> Stack:
        return Stack([level._machine() for level in self._levels()])

    def _row_values(self) -> int:
        return max(level._coupling.row_values for level in self._levels())

    def _rows_at_once(self, wanted: int) -> int:
        """Up to `wanted`, within a bound on memory."""
        return min(wanted, max(1, _VALUES_AT_ONCE // self._row_values()))

    def _require_built(self) -> None:
        if not self.built:
            raise ValueError(f"`{self.name}` has no weights yet. Call `fit` or `build` first.")

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one input row."""
        return self._levels()[0].row_shape

    @property
    def code_shape(self) -> tuple[int, ...]:
        """The shape of one code, once the model is built."""
        return self._levels()[-1].code_shape

    @property
    def code_width(self) -> int:
        """The number of values in one code."""
        return math.prod(self.code_shape) if self.built else self._levels()[-1].units

    @property
    def schema(self) -> Schema | None:
        """The columns of the frame that the model first learned from."""
        return self._levels()[0].schema

    @property
    def input_units(self) -> Units:
        """The unit type that models the input."""
        return self._levels()[0].input_units

    @keras.Model.dtype_policy.setter
    def dtype_policy(self, value: Any) -> None:
        policy = keras.dtype_policies.get(value)
        if self.built and policy.variable_dtype != self.variable_dtype:
            raise ValueError(f"`{self.name}` has {self.variable_dtype} weights already. Received: {policy.name}")
        for layer in (self, *self._levels()):
            keras.Layer.dtype_policy.fset(layer, policy)

    # Training.

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = None,
        metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
        *,
        weighted_metrics: Any = None,
        loss_weights: None = None,
        auto_scale_loss: bool = True,
    ) -> None:
        """As in Keras, with a default for everything. `fit` calls it if you have not.

        Args:
            optimizer: Any Keras optimizer. The default is a `DecayingAdam` tuned for the kind of model.
            loss: Replaces the reconstruction loss that suits the unit type. An RBM takes none.
            metrics: Keras metrics of input and reconstruction, and "reconstruction_error". An RBM also
                has "free_energy" and "free_energy_gap".
            weighted_metrics: The same, since `sample_weight` applies to every metric.
            auto_scale_loss: Has no effect. The rules keep float16 gradients in range themselves.
            run_eagerly: Run op by op, for debugging.
            steps_per_execution: Batches per call to the device.
            jit_compile: By default XLA, except on PyTorch and under a `tf.distribute` strategy.
        """
        if loss_weights is not None:
            raise ValueError("There is one loss, so there are no `loss_weights`. Scale the learning rate instead.")
        self._trainer.compile(
            optimizer,
            loss=loss,
            metrics=keras.tree.flatten([metrics or [], weighted_metrics or []]) or None,
            run_eagerly=run_eagerly,
            steps_per_execution=steps_per_execution,
            jit_compile=jit_compile,
        )

    def uncompile(self) -> None:
        """Drops the optimizer and its slots, which would otherwise be saved with any model that holds this one."""
        self.compiled, self.optimizer = False, None
        self._trainer.forget_programs()

    @property
    def metrics(self) -> list[keras.Metric]:
        others = [metric for metric in super().metrics if metric.name != "loss"]
        return [*self._trainer.measures.values(), *others] if self.compiled else []

    def train_step(self, data: Any) -> dict[str, Tensor]:
        """One update on `(x, y, sample_weight)` or `x`, in place on every backend. Returns the metrics so far."""
        return self._trainer.train_step(data)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        """Adds one batch to the metrics, without corruption or learning."""
        return self._trainer.test_step(data)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int | str = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        observed: Any = None,
        class_weight: None = None,
    ) -> keras.callbacks.History:
        """As in Keras, but no `y` is needed, here or in `validation_data`.

        Args:
            x: An array, list, data frame, memory map, sparse matrix, `tf.data.Dataset`, `PyDataset`,
                `DataLoader`, or a function that returns an iterator of batches.
            y: If as wide as `x`, the target of an autoencoder or denoising layer. Labels are ignored.
            batch_size: By default a dataset's own, or one that suits the number of rows.
            epochs: A number, or "auto" to let held-out rows choose the length and the weight decay. Those are
                `validation_data`, or else a tenth of `x`. An epoch is then 250 updates.
            shuffle: Datasets and other streams are shuffled through a buffer.
            sample_weight: One number a row. Each update is a weighted mean over its batch.
            observed: A mask that is True where `x` is known, or "nan" if NaN marks the gaps; a frame needs neither.
                "stored" for a sparse matrix in which only the stored entries are known.

        Raises:
            ValueError: If the data does not suit the model.
            FloatingPointError: If training diverges. Either way the model keeps its last good weights.
        """
        if epochs != "auto":
            epochs = check_count("epochs", epochs, 0)
        for name, count in [("batch_size", batch_size), ("steps_per_epoch", steps_per_epoch)]:
            if count is not None:
                check_count(name, count)
        _refuse_class_weight(class_weight)
        reader = intake.reader(self, adapts=True)
        if not self.trainable or (self.built and not self.trainable_weights):
            raise ValueError(f"Every weight of `{self.name}` is frozen. Set `trainable = True` to fit it.")
        fitting.fit(
            self,
            *reader.read_split((x, y, sample_weight, observed), validation_data, validation_split),
            batch_size=batch_size,
            epochs=epochs,
            verbose=verbose,
            callbacks=callbacks,
            shuffle=shuffle,
            initial_epoch=initial_epoch,
            steps_per_epoch=steps_per_epoch,
            validation_steps=validation_steps,
            validation_batch_size=validation_batch_size,
            validation_freq=validation_freq,
        )
        return self.history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        observed: Any = None,
    ) -> Any:
        """As in Keras, for all the data that `fit` takes. Changes neither weights nor chains."""
        self._require_built()
        rows = self._inference.checked(intake.reader(self).read(x, y, sample_weight, observed))
        return _as_result(fitting.evaluate(self, rows, batch_size, steps, verbose, callbacks), return_dict)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False, class_weight: None = None
    ) -> Any:
        """One update on the rows `x`. The default optimizer keeps its peak rate."""
        _refuse_class_weight(class_weight)
        return _as_result(
            fitting.train_on_batch(self, intake.reader(self, adapts=True).read(x, y, sample_weight)), return_dict
        )

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`evaluate` on the rows `x`."""
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    # Inference.

    def call(self, x: Tensor, training: bool = False, part: str | None = None) -> Tensor:
        result = self._inference.compute(x, part or self._default_part)
        if training:
            # A zero gradient for the weights this part leaves out keeps optimizers from warning about them.
            result = result + 0 * sum(weight[(0,) * len(weight.shape)] for weight in self.trainable_weights)
        return result

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (input_shape[0], *self._inference.shapes(self._default_part)[1])

    def compute_output_spec(self, x: Any, training: bool = False, part: str | None = None) -> keras.KerasTensor:
        gives = self._inference.shapes(part or self._default_part, x)[1]
        return keras.KerasTensor((x.shape[0], *gives), self.variable_dtype)

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = 0, steps: int | None = None, callbacks: Any = None
    ) -> np.ndarray:
        """As in Keras, for all the data that `fit` takes. Shows progress only if `verbose` is 1 or 2."""
        return self._inference.predict(x, self._default_part, batch_size, verbose, steps, callbacks)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        """`predict` on the rows `x`."""
        return self.predict(x)

    def encode(self, x: Any) -> Any:
        """Codes, of shape (rows, *code_shape). Tensors give tensors here and below; other data gives NumPy."""
        return self._inference.apply(x, "encode")

    def decode(self, codes: Any) -> Any:
        """The mean input for each code, of shape (rows, *row_shape)."""
        return self._inference.apply(codes, "decode")

    def reconstruct(self, x: Any) -> Any:
        """`decode(encode(x))`."""
        return self._inference.apply(x, "reconstruct")

    def reconstruction_error(self, x: Any) -> Any:
        """For each row, the squared error summed over features, in the data's own units."""
        return self._inference.apply(x, "reconstruction_error")

    def anomaly_score(self, x: Any, by_column: bool = False) -> Any:
        """How unusual each row is, whatever the scales of its columns. Higher is more so. No finite row is refused.

        With `by_column`, the result has the shape of `x`, and each row of it sums to that row's score.
        """
        return self._inference.apply(x, "anomaly_by_column" if by_column else "anomaly_score")

    # Saving.

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras. An earlier file is replaced only by a complete one."""
        files.write_whole(super().save, filepath, overwrite, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras. An earlier file is replaced only by a complete one."""
        files.write_whole(super().save_weights, filepath, overwrite, **kwargs)

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any) -> None:
        """As in Keras, with any batch size. A SavedModel has `serve` and an endpoint for each computation."""
        files.export(self, self, self._default_part, list(self._computations()), filepath, format, **kwargs)

    def save_own_variables(self, store: Any) -> None:
        if self.built:
            self._trainer.save(store)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):
            self._require_built()
            self._trainer.load(store)

    def get_config(self) -> dict[str, Any]:
        names = ("name", "trainable", "seed", "centered", "corruption", "activity_regularizer")
        config = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}
        return config | {
            "format_version": files.FORMAT_VERSION,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        files.check_version(config.pop("format_version"))
        return cls(**config)

    def get_build_config(self) -> dict[str, Any] | None:
        return {"input_shape": [None, *self.row_shape]} if self.built else None

    def get_compile_config(self) -> dict[str, Any]:
        if self.optimizer is None:
            return {}
        config = self._trainer.options | {"optimizer": self.optimizer, "optimizer_built": self.optimizer.built}
        return keras.saving.serialize_keras_object(config)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        built = config.pop("optimizer_built")
        self.compile(**config)
        if built:
            self._trainer.build_optimizer()


def _refuse_class_weight(class_weight: Any) -> None:
    if class_weight is not None:
        raise ValueError("These models learn without labels, so they take no `class_weight`. Pass `sample_weight`.")


def _as_result(logs: Logs, return_dict: bool) -> Any:
    if return_dict:
        return logs
    return logs["loss"] if len(logs) == 1 else list(logs.values())
