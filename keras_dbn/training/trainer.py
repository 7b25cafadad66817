"""`compile`, `fit` and `evaluate` for models that learn to reproduce their input."""

import functools
import math
import warnings
from typing import Any, ClassVar

import keras
import numpy as np

from keras_dbn import backend, parts
from keras_dbn.inputs import checks
from keras_dbn.inputs.rows import Chunk, Rows, Survey
from keras_dbn.inputs.sources import Reader, is_stream
from keras_dbn.training import defaults, signatures
from keras_dbn.training.blocks import Feed
from keras_dbn.training.runner import Logs, Runner
from keras_dbn.training.steps import Steps
from keras_dbn.units import Units

_EVALUATION_BATCH = 500


class Trainer(Steps):
    """Keras's training interface over a loop that keeps the data, and many steps, on the device."""

    optimizer: Any
    takes_targets: ClassVar[bool] = True
    """Whether `y` can be a reconstruction target. @private"""
    takes_missing: ClassVar[bool] = False
    """Whether `observed` can mark gaps. @private"""
    largest_default_batch: ClassVar[int] = 100
    """@private"""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._runner: Runner | None = None
        self._runner_key = ""
        self.examples: np.ndarray | None = None
        """The first rows of the latest training data, for callbacks to draw. Never saved. @private"""

    # What subclasses define.

    def _default_optimizer(self) -> keras.Optimizer:
        raise NotImplementedError

    def _adapt(self, survey: Survey) -> None:
        """Takes starting values from the data, if the model is new."""
        self._stack()[0].adapt_to(survey)

    # Compiling.

    def compile(
        self,
        optimizer: Any = "auto",
        loss: Any = None,
        metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
    ) -> None:
        """As in Keras, with a default for everything. `fit` calls it if you have not.

        Args:
            optimizer: Any Keras optimizer. The default is a `DecayingAdam` tuned for the kind of model.
            loss: Replaces the reconstruction loss that suits the unit type. An RBM takes none.
            metrics: Keras metrics of input and reconstruction, and "reconstruction_error". An RBM also
                has "free_energy" and "free_energy_gap".
            run_eagerly: Run op by op, for debugging.
            steps_per_execution: Batches per call to the device. The result does not depend on it.
            jit_compile: By default XLA, except on PyTorch and under a `tf.distribute` strategy.
        """
        if steps_per_execution != "auto":
            parts.check_count("steps_per_execution", steps_per_execution)
        with backend.variable_scope(self), warnings.catch_warnings():
            if jit_compile == "auto":
                # Keras turns XLA off where it cannot run, and warns as if the user had asked for it.
                warnings.filterwarnings("ignore", ".*jit_compile")
            self._set_objectives(loss, metrics)
            optimizer = self._default_optimizer() if optimizer == "auto" else keras.optimizers.get(optimizer)
            super().compile(
                # The steps do their own scaling for float16.
                getattr(optimizer, "inner_optimizer", optimizer),
                run_eagerly=run_eagerly,
                steps_per_execution=steps_per_execution,
                jit_compile=backend.COMPILES_BY_DEFAULT if jit_compile == "auto" else jit_compile,
                auto_scale_loss=False,
            )
        self._runner = None
        self._log.settings = {
            "loss": loss,
            "metrics": metrics,
            "run_eagerly": run_eagerly,
            "steps_per_execution": steps_per_execution,
            "jit_compile": jit_compile,
        }

    def uncompile(self) -> None:
        """Drops the optimizer and its slots, which would otherwise be saved with any model that holds this one."""
        self.compiled, self.optimizer, self._runner = False, None, None

    def get_compile_config(self) -> dict[str, Any]:
        if not self.compiled:
            return {}
        config = self._log.settings | {"optimizer": self.optimizer, "optimizer_built": self.optimizer.built}
        return keras.saving.serialize_keras_object(config)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        built = config.pop("optimizer_built")
        self.compile(**config)
        if built:
            self.build_optimizer()

    def build_optimizer(self) -> None:
        """Makes slots for frozen weights too, so that freezing never changes what is saved. @private"""
        if not self.optimizer.built:
            with backend.variable_scope(self):
                self.optimizer.build(self._learned_weights())
            self._log.built_optimizer = True

    def _get_runner(self, missing: bool) -> Runner:
        if not self.compiled:
            self.compile()
        self.build_optimizer()
        frozen = [weight.trainable for weight in self.weights]
        key = repr((missing, frozen, self.input_units, self.jit_compile, self.run_eagerly, id(self.optimizer)))
        if self._runner is None or key != self._runner_key:
            own = [*self.weights, *self._state.variables.values(), *self.optimizer.variables]
            signature = functools.partial(self._signature, missing)
            self._runner = Runner(self, own + self.metrics_variables, self._batch, missing, signature)
            self._runner_key = key
        return self._runner

    def _signature(self, missing: bool) -> signatures.Signature:
        model, optimizer = signatures.of_model(self, self._stack()), signatures.of_optimizer(self.optimizer)
        # Keras notices that an optimizer belongs to another model only while tracing.
        if not (model and optimizer and self._log.built_optimizer) or self._log.loss or self._log.comparisons:
            return None
        return model, optimizer, tuple(self._log.measures), missing

    # Reading data.

    def _reader(self, observed: Any = None) -> Reader:
        if observed is not None and not self.takes_missing:
            raise ValueError("Only an `RBMLayer` takes `observed`. Fill the gaps first, with its `impute`.")
        return Reader(self.variable_dtype, self.row_shape if self.built else None, self.takes_targets)

    def _checked(self, rows: Rows, units: Units, shape: tuple[int, ...], slack: float) -> Rows:
        checks.check_width(rows.shape, self.row_shape if self.built else shape, self.name)

        def check(chunk: Chunk) -> None:
            noisy_input = chunk.y is not None
            checks.check_values(chunk.x, units, checks.INFERENCE_SLACK if noisy_input else slack, rows.missing)
            if chunk.y is not None:
                checks.check_values(chunk.y, units, slack)

        return rows.checked(check)

    def prepare(self, rows: Rows, validation: Rows | None = None, limit: int | None = None) -> tuple[Rows, Any, int]:
        """Checks the data, then builds and adapts the model. Returns checked rows and their count. @private"""
        if self.built:
            checks.check_width(rows.shape, self.row_shape, self.name)
        survey = rows.survey(limit)
        units = self._stack()[0].units_for(survey)
        checks.check_range(survey.low, survey.high, units)
        rows = self._checked(rows, units, rows.shape, 0)
        if validation is not None:
            validation = self._checked(validation, units, rows.shape, checks.INFERENCE_SLACK)
        with backend.variable_scope(self):
            if not self.built:
                self.build((None, *rows.shape))
            self._adapt(survey)
        self.examples = np.where(np.isnan(survey.examples), survey.mean, survey.examples).reshape(-1, *rows.shape)
        return rows, validation, survey.num_rows

    def _feed(self, rows: Rows, batch_size: int, steps: int | None, callbacks: list[Any]) -> Feed:
        block_steps = self._log.settings["steps_per_execution"]
        if block_steps == "auto":
            batch_values = batch_size * math.prod(rows.shape)
            block_steps = defaults.steps_per_execution(batch_values, rows.table is not None, callbacks)
        if not backend.loops_on_device(self):
            block_steps = 1
        return Feed(rows, batch_size, min(block_steps, steps or block_steps), backend.device_count(self))

    def _evaluation_feed(self, rows: Rows, batch_size: int | None, steps: int | None) -> Feed:
        if steps is None and rows.endless:
            raise ValueError("The dataset repeats for ever. Say how many batches to evaluate.")
        batch_size = parts.check_count("batch_size", batch_size or rows.batch_size or _EVALUATION_BATCH)
        if steps is not None:
            rows = rows.first(steps * batch_size)
        if rows.table is None:
            return self._feed(rows, batch_size, steps, [])
        count = len(rows.table.x)
        return self._feed(rows, min(batch_size, count), math.ceil(count / batch_size), [])

    # Training.

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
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
    ) -> keras.callbacks.History:
        """As in Keras, but no `y` is needed, here or in `validation_data`.

        Args:
            x: An array, list, data frame, memory map, sparse matrix, `tf.data.Dataset`, `PyDataset`,
                `DataLoader`, or a function that returns an iterator of batches.
            y: If as wide as `x`, the target of an autoencoder or denoising layer. Labels are ignored.
            batch_size: By default a dataset's own, or one that suits the number of rows.
            sample_weight: One number a row. Each update is a weighted mean over its batch.
            observed: For an RBM, a mask that is True where `x` is known, or "nan" if NaN marks the gaps.

        Raises:
            ValueError: If the data does not suit the model.
            FloatingPointError: If training diverges. Either way the model keeps its last good weights.
        """
        parts.check_count("epochs", epochs, 0)
        for name, count in [("batch_size", batch_size), ("steps_per_epoch", steps_per_epoch)]:
            if count is not None:
                parts.check_count(name, count)
        if not self.trainable or (self.built and not self.trainable_weights):
            raise ValueError(f"Every weight of `{self.name}` is frozen. Set `trainable = True` to fit it.")
        reader = self._reader(observed)
        rows, validation = read_split(reader, (x, y, sample_weight, observed), validation_data, validation_split)
        batch_size = batch_size or rows.batch_size
        limit = epoch_rows(rows, steps_per_epoch, batch_size or self.largest_default_batch)
        rows, validation, num_rows = self.prepare(rows, validation, limit)
        batch_size = min(batch_size or defaults.batch_size(num_rows, self.largest_default_batch), num_rows)
        steps = steps_per_epoch or math.ceil(num_rows / batch_size)

        runner = self._get_runner(rows.missing)
        listed = keras.tree.flatten(callbacks or [])
        feed = self._feed(rows, batch_size, steps, listed)
        validation_feed = validation and self._evaluation_feed(validation, validation_batch_size, validation_steps)
        callbacks = keras.callbacks.CallbackList(
            listed, True, verbose != 0, self, verbose=verbose, epochs=epochs, steps=steps
        )
        decays = isinstance(self.optimizer, defaults.DecayingAdam) and not any(
            isinstance(callback, keras.callbacks.LearningRateScheduler) for callback in listed
        )
        state = self._state

        def pace_at(step: np.ndarray) -> np.ndarray | None:
            return self.optimizer.pace_at((state.epoch + (step + 0.5) / steps) / epochs) if decays else None

        # The epoch is saved with the weights, so a callback that restores a backup also moves it.
        state.epoch, self.stop_training = initial_epoch, False
        callbacks.on_train_begin()
        if not any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in listed):
            state.epoch = initial_epoch
        logs: Logs = {}
        for epoch in range(state.epoch, epochs):
            callbacks.on_epoch_begin(epoch)
            state.epoch = epoch
            rng = state.shuffler() if shuffle else None
            logs = runner.train(feed.take(steps, rng) if steps_per_epoch else feed.one_pass(rng), callbacks, pace_at)
            if validation_feed and _is_due(epoch + 1, validation_freq):
                results = runner.test(validation_feed.one_pass(None), callbacks)
                logs |= {f"val_{name}": value for name, value in results.items()}
            state.epoch = epoch + 1
            callbacks.on_epoch_end(epoch, logs)
            if self.stop_training:
                break
        if logs:
            self.optimizer.finalize_variable_values(self._learned_weights())
        callbacks.on_train_end(logs)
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
        self.require_built()
        rows = self._reader(observed).read(x, y, sample_weight, observed)
        rows = self._checked(rows, self.input_units, rows.shape, checks.INFERENCE_SLACK)
        runner = self._get_runner(rows.missing)
        callbacks = keras.callbacks.CallbackList(
            callbacks, False, verbose != 0, self, verbose=verbose, epochs=1, steps=steps
        )
        blocks = self._evaluation_feed(rows, batch_size, steps).one_pass(None)
        return _as_result(runner.test(blocks, callbacks), return_dict)

    def train_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """One update on the rows `x`. The default optimizer keeps its peak rate."""
        rows, _, count = self.prepare(self._reader().read(x, y, sample_weight))
        runner = self._get_runner(False)
        self.reset_metrics()
        return _as_result(runner.run(True, next(self._feed(rows, count, 1, []).one_pass(None))), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`evaluate` on the rows `x`."""
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)


def read_split(reader: Reader, data: tuple[Any, ...], validation: Any, split: float) -> tuple[Rows, Rows | None]:
    """Training and validation rows from `(x, y, sample_weight, observed)`. A split takes the last rows. @private"""
    x, y, weight, observed = data
    if validation is not None or not split:
        rows = reader.read(*data)
        return rows, None if validation is None else reader.read_packed(validation, rows.missing)
    if is_stream(x):
        raise ValueError("`validation_split` needs an array. For a dataset, pass `validation_data`.")
    x = checks.as_array(x)
    checks.check_has_rows(x.shape)
    cut = math.floor(x.shape[0] * (1 - parts.check_between("validation_split", split, 0, 1)))
    if not 0 < cut < x.shape[0]:
        raise ValueError(f"`validation_split={split}` of {x.shape[0]} rows leaves one side empty.")
    if observed is not None and not isinstance(observed, str):
        observed = checks.as_mask(observed, x.shape)
    training, held_out = (
        reader.read(
            *(part if part is None or isinstance(part, str) else part[side] for part in (x, y, weight, observed))
        )
        for side in (slice(cut), slice(cut, None))
    )
    return training, held_out


def epoch_rows(rows: Rows, steps_per_epoch: int | None, batch_size: int) -> int | None:
    """How many rows one epoch takes; None if it takes them all. @private"""
    if rows.endless and not steps_per_epoch:
        raise ValueError("The dataset repeats for ever. Pass `steps_per_epoch`, or remove `.repeat()`.")
    return steps_per_epoch and steps_per_epoch * batch_size


def _is_due(epoch: int, frequency: int | list[int]) -> bool:
    return epoch % frequency == 0 if isinstance(frequency, int) else epoch in frequency


def _as_result(logs: Logs, return_dict: bool) -> Any:
    if return_dict:
        return logs
    return logs["loss"] if len(logs) == 1 else list(logs.values())
