"""A model's training machinery: what `compile` was given, the state, and one step."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.backend.noise import Noise, resolve_seed
from keras_dbn.data.batch import Batch
from keras_dbn.machine import Stack
from keras_dbn.training import sharing, update
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.rule import Measurement, Rule
from keras_dbn.training.runner import Logs, Runner
from keras_dbn.training.state import TrainingState

# An RBM's loss takes a matrix product that learning does not need. One with more weights than this
# measures one row in eight while it trains.
_FULLY_MONITORED_WEIGHTS = 2**16
_MONITORING_PERIOD = 8
_NOTE = "note_"


@dataclasses.dataclass(frozen=True)
class _GivenLoss:
    """A Keras loss as one number for each flat row."""

    function: Callable[[Tensor, Tensor], Tensor]
    row_shape: tuple[int, ...]

    def __call__(self, target: Tensor, output: Tensor) -> Tensor:
        loss = self.function(*(ops.reshape(rows, (-1, *self.row_shape)) for rows in (target, output)))
        loss = ops.mean(loss, axis=tuple(range(1, len(loss.shape)))) if len(loss.shape) > 1 else loss
        return ops.cast(ops.broadcast_to(loss, target.shape[:1]), target.dtype)


class Trainer:
    """A plain object, so that Keras neither tracks nor saves what it holds."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.options: dict[str, Any] = {}
        """The arguments of `compile`, but for the optimizer."""
        self.measures: dict[str, keras.metrics.Mean] = {}
        self.built_optimizer: keras.Optimizer | None = None
        """Any other may belong to another model, which Keras notices only while tracing."""
        self.notes: dict[str, np.ndarray] = {}
        """What training has found and decided so far. Saved, but of no effect on what the model computes."""
        self._asked: tuple[str, ...] = ()
        self._loss: Any = None
        self._compares = False
        self._state: TrainingState | None = None
        self._prepared_for: Any = None
        self._runner: tuple[Hashable, Runner | sharing.Borrower] | None = None
        self._input_units: Any = None

    # Compiling.

    def compile(self, optimizer: Any, **options: Any) -> None:
        model, automatic_jit = self.model, options["jit_compile"] == "auto"
        if options["steps_per_execution"] != "auto":
            settings.check_count("steps_per_execution", options["steps_per_execution"])
        given, optional = keras.tree.flatten(options["metrics"] or []), model._rule().optional_measures
        asked, comparisons = [m for m in given if m in optional], [m for m in given if m not in optional]
        compares = self._compares or bool(comparisons)
        loss = None if options["loss"] is None else keras.losses.get(options["loss"])
        model._rule(tuple(asked), loss)  # refuses what does not suit it
        with model._replicas.scope(), warnings.catch_warnings():
            if automatic_jit:
                # Keras turns XLA off where it cannot run, and warns as if the user had asked for it.
                warnings.filterwarnings("ignore", ".*jit_compile")
            optimizer = (
                DecayingAdam(model._peak_rate(), **model._optimizer_settings())
                if optimizer == "auto"
                else keras.optimizers.get(optimizer)
            )
            keras.Model.compile(
                model,
                getattr(optimizer, "inner_optimizer", optimizer),  # the rules do their own scaling for float16
                # Weighted, since rows that pad a batch must count for nothing. None would keep earlier ones.
                weighted_metrics=comparisons if compares else None,
                run_eagerly=options["run_eagerly"],
                steps_per_execution=options["steps_per_execution"],
                jit_compile=backend.compiles_by_default if automatic_jit else options["jit_compile"],
                auto_scale_loss=False,
            )
        if self._state and not self.has_default_optimizer():
            self._state.extra_decay.assign(0.0)
        self.options, self._asked, self._compares = options, tuple(asked), compares
        self._loss = getattr(loss, "call", loss)  # before any reduction over rows
        self.forget_programs()

    def forget_programs(self) -> None:
        self._runner, self.measures, self.built_optimizer = None, {}, None

    def build_optimizer(self) -> None:
        """Makes slots for frozen weights too, so that freezing never changes what is saved."""
        if not self.model.optimizer.built:
            with self.model._replicas.scope():
                self.model.optimizer.build(self.learned_weights())
            self.built_optimizer = self.model.optimizer

    def learned_weights(self) -> list[keras.Variable]:
        return [weight for level in self.model._levels() for weight in level._learned().values()]

    @property
    def rule(self) -> Rule:
        """From the model's settings as they are now."""
        return self.model._rule(self._asked, self._loss and _GivenLoss(self._loss, self.model.row_shape))

    @property
    def state(self) -> TrainingState:
        """With the entries that the current rule carries."""
        if (rule := self.rule) != self._prepared_for or self._state is None:
            with self.model._replicas.scope():
                self._state = self._state or TrainingState(resolve_seed(self.model.seed))
                self._state.carry(rule.init(self.model._stack()))
            self._prepared_for = rule
        return self._state

    def runner(self, shared: bool = True) -> Runner | sharing.Borrower:
        """Compiles again whenever anything that a step depends on has changed."""
        model = self.model
        if model.optimizer is None:
            model.compile()
        self.build_optimizer()
        self._input_units, state = model.input_units, self.state
        description = self._description()
        if self._runner is None or self._runner[0] != (description, model.optimizer):
            self._build_metrics()
            variables = [*model.weights, *state.variables.values(), *model.optimizer.variables]
            variables += model.metrics_variables
            runner = sharing.runner_for(model, description, variables) if shared else Runner(model, variables)
            self._runner = (description, model.optimizer), runner
        return self._runner[1]

    def _description(self) -> Any:
        """All that a step depends on besides the values of variables."""
        model = self.model
        frozen = tuple(weight.trainable for weight in model.weights)
        optimizer = {}
        if type(model.optimizer) in sharing.OPTIMIZERS and isinstance(model.optimizer.learning_rate, keras.Variable):
            optimizer = model.optimizer.get_config() | {"name": None, "learning_rate": None}
        how = type(model), type(model.optimizer), model.jit_compile, model.run_eagerly
        return how, self.rule, self._stack().form, frozen, repr(optimizer)

    def _build_metrics(self) -> None:
        model = self.model
        names = dict.fromkeys([*model._default_measures, *self.rule.training_measures, *self._asked])
        with model._replicas.scope():
            self.measures = {name: self.measures.get(name) or keras.metrics.Mean(name) for name in names}
            if self._compares:
                rows = ops.zeros((1, math.prod(model.row_shape)), model.variable_dtype)
                with keras.StatelessScope():  # Keras makes their variables on first use
                    model.compute_metrics(rows, rows, rows, rows[:, 0])

    # What is adjusted between bursts.

    def has_default_optimizer(self) -> bool:
        """Whatever its rate, which callbacks may move."""
        ours, default = self.model.optimizer, self.model._optimizer_settings()
        return type(ours) is DecayingAdam and all(getattr(ours, name) == value for name, value in default.items())

    @property
    def kernel_decay(self) -> float | None:
        """None if the user has chosen the optimizer, and then it cannot be set."""
        if not self.has_default_optimizer():
            return None
        return self.model.optimizer.kernel_decay + float(backend.to_numpy(self.state.extra_decay))

    @kernel_decay.setter
    def kernel_decay(self, value: float) -> None:
        if self.has_default_optimizer():
            self.state.extra_decay.assign(max(0.0, value - self.model.optimizer.kernel_decay))

    def note_weights(self, name: str) -> None:
        self.notes |= {f"{name}_{i}": backend.to_numpy(one) for i, one in enumerate(self._noted())}

    def restore_weights(self, name: str) -> bool:
        """Returns whether there were any of that name."""
        if found := f"{name}_0" in self.notes:
            backend.assign(self._noted(), [self.notes[f"{name}_{i}"] for i in range(len(self._noted()))])
        return found

    def _noted(self) -> list[keras.Variable]:
        return [*self.model.weights, self.state.extra_decay]

    def forget_notes(self, *prefixes: str) -> None:
        self.notes = {name: value for name, value in self.notes.items() if not name.startswith(prefixes)}

    def save(self, store: Any) -> None:
        self.state.save(store)
        for name, value in self.notes.items():
            store[_NOTE + name] = value

    def load(self, store: Any) -> None:
        names = list(store.keys())
        self.notes = {name.removeprefix(_NOTE): np.asarray(store[name]) for name in names if name.startswith(_NOTE)}
        self.state.load(store)

    # One batch.

    def _stack(self) -> Stack:
        stack = self.model._stack()
        first, *upper = stack.levels
        linear = None if self._input_units.bounds else stack.linear  # all zeros
        first = first._replace(units=(self._input_units, first.units[1]))
        return dataclasses.replace(stack, levels=[first, *upper], linear=linear)

    def _ready(self, data: Any) -> tuple[Rule, Stack, Batch, TrainingState]:
        if self._runner is None:
            self.runner()
        batch = Batch.of(data, math.prod(self.model.row_shape), self.model.variable_dtype)
        return self.rule, self._stack(), batch, self.state

    def train_step(self, data: Any) -> Logs:
        rule, stack, batch, state = self._ready(data)
        step = rule.step(stack, batch, state.values(), Noise(state.key.value).at(state.steps.value))
        self._track(step.logs, batch.weight)
        penalty = self._weight_penalty()

        def monitor(rows: int | None = None) -> None:
            self._record(step.measure(rows), penalty, batch.weight[:rows])

        if rule.measures_cheaply or stack.levels[0].coupling.links <= _FULLY_MONITORED_WEIGHTS:
            monitor()
        elif backend.branches_cheaply():
            # Whole batches, since a product with a few rows still has to read all of the kernel.
            backend.when(ops.equal(batch.number % _MONITORING_PERIOD, 0), monitor, self.model.metrics_variables)
        else:
            monitor(math.ceil(batch.x.shape[0] / _MONITORING_PERIOD))
        update.apply(self.model.optimizer, self.model._levels(), step, rule.centered, state.extra_decay.value)
        state.assign(step.state)
        state.steps.assign(state.steps.value + 1)
        return self.model.get_metrics_result()

    def test_step(self, data: Any) -> Logs:
        rule, stack, batch, state = self._ready(data)
        measurement = rule.measure(stack, batch, state.values(), Noise(state.key.value))
        self._record(measurement, self._weight_penalty(), batch.weight)
        return self.model.get_metrics_result()

    def _weight_penalty(self) -> Callable[[], Tensor]:
        values = [(weight.regularizer, weight.value) for weight in self.model.trainable_weights if weight.regularizer]
        return lambda: sum((regularizer(value) for regularizer, value in values), 0.0)

    def _record(self, measurement: Measurement, penalty: Callable[[], Tensor], weight: Tensor) -> None:
        target, output, values = measurement
        if "reconstruction_error" in self.measures:
            errors = self._input_units.squared_error(target, output)
            values = values | {"reconstruction_error": ops.sum(errors, axis=1)}
        self._track(values | {"loss": values["loss"] + penalty()}, weight)
        if self._compares:
            self.model.compute_metrics(target, target, output, weight)

    def _track(self, values: dict[str, Tensor], weight: Tensor) -> None:
        """Each of `values` is a number for each row, or one for all of them."""
        for name, value in values.items():
            self.measures[name].update_state(ops.broadcast_to(value, weight.shape), weight)
