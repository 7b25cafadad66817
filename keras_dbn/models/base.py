"""The base of every public model: Keras's interface, handed on to collaborators."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from keras_dbn import corruption as corruptions
from keras_dbn.backend import ProgramCache, Tensor, noise
from keras_dbn.core import Network, Wiring, inference
from keras_dbn.data import Reader, Schema, check_width
from keras_dbn.models import single_step, stacks
from keras_dbn.models.fitting import Fitter
from keras_dbn.models.level import Level, is_new
from keras_dbn.planning import Family, ModelSettings, Plan, default_optimizer
from keras_dbn.rules import Rule
from keras_dbn.saving import export, files
from keras_dbn.settings import Setting, check_count, optional
from keras_dbn.training import FitSettings, Logs, Trainer, as_array, from_array
from keras_dbn.training import epochs as epoch_loops
from keras_dbn.units import Units

_TRAINING_STATE = "training_state"


class Face(keras.Model):
    """What a model and an autoencoder's halves share: each gives one part of a model's computations."""

    def _source(self) -> tuple["Model", str]:
        """The model, and the name of the part."""
        raise NotImplementedError

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: Any = 0, steps: int | None = None, callbacks: Any = None
    ) -> np.ndarray:
        """As in Keras, for all the data that `fit` takes. Shows progress only if `verbose` is 1 or 2."""
        model, part = self._source()
        if (bar := verbose in (1, 2)) or callbacks:
            sizes = {"verbose": verbose, "epochs": 1, "steps": None}
            callbacks = keras.callbacks.CallbackList(callbacks, False, bar, model, **sizes)
        return _predict(model, x, part, batch_size and check_count("batch_size", batch_size), steps, callbacks)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        """`predict` on the rows `x`."""
        return self.predict(x)

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras. A failure leaves no partial file, and keeps any earlier one."""
        files.write_whole(super().save, filepath, overwrite, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        """As in Keras. A failure leaves no partial file, and keeps any earlier one."""
        files.write_whole(super().save_weights, filepath, overwrite, **kwargs)

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any) -> None:
        """As in Keras, with any batch size. A whole model's SavedModel has `serve` and an endpoint for each part."""
        model, part = self._source()
        others = inference.part_names(model.network) if model is self else []
        export.export(model, model.network, [part, *others], filepath, format, **kwargs)


class Model(Face):
    """A stack of levels that learns by one rule. `call(x, part=...)` selects one of its computations."""

    seed: Any = Setting(optional(noise.resolve_seed), fixed=True)
    centered: Any = Setting(bool)
    corruption: Any = Setting(corruptions.get)
    activity_regularizer: Any = Setting(keras.regularizers.get)
    optimizer: Any

    _family: ClassVar[Family]
    _default_part: ClassVar[str] = "encode"
    _default_measures: ClassVar[tuple[str, ...]] = ("loss",)

    def __init__(self, seed: int | None = None, centered: bool = True, corruption: Any = None, **kwargs: Any) -> None:
        # Only matrix products are rounded to the compute type; raw input must keep its precision.
        super().__init__(**(kwargs | {"autocast": False}))
        self.optimizer = None
        self.seed, self.centered, self.corruption = seed, centered, corruption
        self.plan: Plan | None = None
        """What the first `fit` chose, and why."""
        self.trainer, self._programs = Trainer(self, self._default_measures), ProgramCache()

    # What a subclass defines.

    def _levels(self) -> Sequence[Level]:
        """From the input upwards."""
        raise NotImplementedError

    def _rule(self) -> Rule:
        """How it learns, from its current settings."""
        raise NotImplementedError

    def _wiring(self) -> Wiring:
        return self._rule().wiring((first := self._levels()[0]).visible, first.hidden)

    # The model as plain values, for the rest of the package.

    @property
    def network(self) -> Network:
        """Its variables, and how they are wired."""
        self._require_built()
        first, levels = self._levels()[0], tuple(level.level_weights() for level in self._levels())
        return Network(self.name, levels, self._wiring(), first.schema, first.absent, self._programs)

    def learning_rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Rule:
        """Its rule, with these arguments of `compile`. Raises if they and the settings do not go together."""
        rule, first = dataclasses.replace(self._rule(), measures=measures, loss=loss), self._levels()[0]
        rule.check(first.visible, first.hidden, self.trainer.replicas.count)
        return rule

    def plan_settings(self) -> ModelSettings:
        """All of it that a plan depends on."""
        (first, *_), trainer = self._levels(), self.trainer
        rule = self.learning_rule(loss=trainer.options["loss"] if self.optimizer else None)
        couplings = tuple(map(stacks.coupling_of, self._levels()))
        form = self._family, rule, first.visible, first.hidden, couplings, first.place
        status = is_new(first), trainer.is_trained, not first.trainable, trainer.own_optimizer()
        own = getattr(self, "sampler", None), getattr(first, "learn_variance", False)
        return ModelSettings(*form, first.input_units if first.built else None, *status, *own)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        """Builds each level on the output of the one below."""
        stacks.check_shapes(self._levels(), tuple(input_shape[1:]))
        for level in self._levels():
            if not level.built:
                level.build(input_shape)
            input_shape = (None, *level.code_shape)

    def _require_built(self) -> None:
        if not self.built:
            raise ValueError(f"`{self.name}` has no weights yet. Call `fit` or `build` first.")

    def __dir__(self) -> Sequence[str]:
        # Keras reads every attribute when it saves, and follows those that lead to layers.
        return [name for name in super().__dir__() if name not in ("network", "encoder", "decoder")]

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one input row."""
        return self._levels()[0].row_shape

    @property
    def code_shape(self) -> tuple[int, ...]:
        """The shape of one code, once the model is built."""
        return self.network.code_shape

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
        loss_weights: None = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        run_eagerly: bool = False,
        steps_per_execution: int | str = "auto",
        jit_compile: bool | str = "auto",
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
        options = {"loss": loss, "metrics": keras.tree.flatten([metrics or [], weighted_metrics or []]) or None}
        options |= {"run_eagerly": run_eagerly, "steps_per_execution": steps_per_execution, "jit_compile": jit_compile}
        self.trainer.compile(optimizer, default_optimizer(self.plan_settings()), **options)

    def uncompile(self) -> None:
        """Drops the optimizer and its slots, which would otherwise be saved with any model that holds this one."""
        self.compiled, self.optimizer = False, None
        self.trainer.forget_runner()

    @property
    def metrics(self) -> list[keras.Metric]:
        others = [metric for metric in super().metrics if metric.name != "loss"]
        return [*self.trainer.measures.values(), *others] if self.compiled else []

    def train_step(self, data: Any) -> dict[str, Tensor]:
        """One update on `(x, y, sample_weight)` or `x`, in place on every backend. Returns the metrics so far."""
        return single_step.run(self, self._levels(), data, training=True)

    def test_step(self, data: Any) -> dict[str, Tensor]:
        """Adds one batch to the metrics, without corruption or learning."""
        return single_step.run(self, self._levels(), data, training=False)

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
        class_weight: None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
        observed: Any = None,
    ) -> keras.callbacks.History:
        """As in Keras, but no `y` is needed, here or in `validation_data`. Prints its `plan` unless `verbose=0`.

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
        epochs = epochs if epochs == "auto" else check_count("epochs", epochs, 0)
        batch_size = None if batch_size is None else check_count("batch_size", batch_size)
        steps_per_epoch = None if steps_per_epoch is None else check_count("steps_per_epoch", steps_per_epoch)
        _refuse_class_weight(class_weight)
        fitter, data = Fitter(self, self._levels()), (x, y, sample_weight, observed)
        if not self.trainable or (self.built and not self.trainable_weights):
            raise ValueError(f"Every weight of `{self.name}` is frozen. Set `trainable = True` to fit it.")
        rows, validation = fitter.reader().read_split(data, validation_data, validation_split)
        source = "validation_data" if validation_data is not None else "validation_split" if validation else None
        limits = keras.config.max_epochs(), keras.config.max_steps_per_epoch()
        how = shuffle, verbose, keras.tree.flatten(callbacks or []), source, validation_freq, limits
        fit = FitSettings(batch_size or rows.batch_size, epochs, steps_per_epoch, initial_epoch, *how)
        fitter.fit(rows, validation, fit, validation_batch_size, validation_steps)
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
        rows = Fitter(self, self._levels()).batch(False, x, y, sample_weight, observed)
        how = FitSettings(batch_size, 1, steps, verbose=verbose, callbacks=callbacks)
        return _as_result(epoch_loops.evaluate(self.trainer, rows, how), return_dict)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: None = None, return_dict: bool = False
    ) -> Any:
        """One update on the rows `x`. The default optimizer keeps its peak rate."""
        _refuse_class_weight(class_weight)
        batch = Fitter(self, self._levels()).batch(True, x, y, sample_weight)
        return _as_result(epoch_loops.train_on_batch(self.trainer, batch), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        """`evaluate` on the rows `x`."""
        return self.evaluate(x, y, verbose=0, sample_weight=sample_weight, return_dict=return_dict)

    # Inference.

    def call(self, x: Tensor, training: bool = False, part: str | None = None) -> Tensor:
        result = inference.on_tensor(self.network, x, part or self._default_part)
        if training:
            # A zero gradient for the weights this part leaves out keeps optimizers from warning about them.
            result = result + 0 * sum(weight[(0,) * len(weight.shape)] for weight in self.trainable_weights)
        return result

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return (input_shape[0], *inference.shapes(self.network, self._default_part)[1])

    def compute_output_spec(self, x: Any, training: bool = False, part: str | None = None) -> keras.KerasTensor:
        takes, gives = inference.shapes(self.network, part or self._default_part)
        check_width(tuple(x.shape[1:]), takes, self.name)
        return keras.KerasTensor((x.shape[0], *gives), self.variable_dtype)

    def _source(self) -> tuple["Model", str]:
        return self, self._default_part

    def _apply(self, x: Any, part: str) -> Any:
        is_tensor = not isinstance(x, np.ndarray) and (keras.ops.is_tensor(x) or isinstance(x, keras.KerasTensor))
        return self(x, part=part) if is_tensor else _predict(self, x, part)

    def encode(self, x: Any) -> Any:
        """Codes, of shape (rows, *code_shape). Tensors give tensors here and below; other data gives NumPy."""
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

    def anomaly_score(self, x: Any, by_column: bool = False) -> Any:
        """How unusual each row is, whatever the scales of its columns. Higher is more so. No finite row is refused.

        With `by_column`, the result has the shape of `x`, and each row of it sums to that row's score.
        """
        return self._apply(x, "anomaly_by_column" if by_column else "anomaly_score")

    # Saving.

    def _training_state(self) -> dict[str, np.ndarray]:
        return self.trainer.arrays() | ({"plan": as_array(self.plan.get_config())} if self.plan else {})

    def _load_training_state(self, saved: Any) -> None:
        self._require_built()
        arrays = {name: np.asarray(saved[name]) for name in list(saved.keys())}
        self.plan = Plan.from_config(from_array(arrays["plan"])) if "plan" in arrays else None
        self.trainer.load(arrays)
        if not self.plan and self.optimizer and self._levels()[0].visible.unpadded_rows() is not None:
            # The slots of a format 2 table do not fit. Keras skips them, with a warning, if there are none yet.
            self.compile_from_config(self.get_compile_config() | {"optimizer_built": False})

    def save_own_variables(self, store: Any) -> None:
        for name, array in self._training_state().items() if self.built else ():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):
            self._load_training_state(store)

    def get_state_tree(self, value_format: str = "backend_tensor") -> dict[str, Any]:
        """As in Keras. The chains, the noise's key and the step are among the non-trainable variables."""
        if self.built and self.optimizer:
            self.trainer.build_optimizer()
        tree = super().get_state_tree(value_format)
        tree["non_trainable_variables"][_TRAINING_STATE] = self._training_state() if self.built else {}
        return tree

    def set_state_tree(self, state_tree: dict[str, Any]) -> None:
        """As in Keras. Training goes on exactly from a tree that `get_state_tree` gave."""
        given = keras.tree.flatten_with_path(state_tree.get("trainable_variables", {}))
        if unknown := {"/".join(path) for path, _ in given} - {weight.path for weight in self.trainable_variables}:
            raise ValueError(f"`{self.name}` has no {sorted(unknown)}. Give its layers the names in the state tree.")
        if saved := state_tree.get("non_trainable_variables", {}).get(_TRAINING_STATE):
            self._load_training_state(saved)
        if "optimizer_variables" in state_tree and self.optimizer:
            self.trainer.build_optimizer()
        super().set_state_tree(state_tree)

    def get_config(self) -> dict[str, Any]:
        policy = keras.dtype_policies.serialize(self.dtype_policy)
        names = ("name", "trainable", "seed", "centered", "corruption", "activity_regularizer")
        config = {name: keras.saving.serialize_keras_object(getattr(self, name)) for name in names}
        return config | {"format_version": files.FORMAT_VERSION, "dtype": policy}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        files.check_version(config["format_version"])
        return cls(**{name: value for name, value in config.items() if name != "format_version"})

    def get_build_config(self) -> dict[str, Any] | None:
        return {"input_shape": [None, *self.row_shape]} if self.built else None

    def get_compile_config(self) -> dict[str, Any]:
        if self.optimizer is None:
            return {}
        config = self.trainer.options | {"optimizer": self.optimizer, "optimizer_built": self.optimizer.built}
        return keras.saving.serialize_keras_object(config)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        built = config.pop("optimizer_built")
        self.compile(**config)
        if built:
            self.trainer.build_optimizer()


def _predict(model: Model, x: Any, part: str, *how: Any) -> Any:
    if not model.built and part != "decode":  # as in Keras, the first data builds it
        x = Reader(model.variable_dtype).read(x)
        model.build((None, *x.shape))
    return inference.predict(model.network, x, part, *how)


def _refuse_class_weight(class_weight: Any) -> None:
    if class_weight is not None:
        raise ValueError("These models learn without labels, so they take no `class_weight`. Pass `sample_weight`.")


def _as_result(logs: Logs, return_dict: bool) -> Any:
    return logs if return_dict else logs["loss"] if len(logs) == 1 else list(logs.values())
