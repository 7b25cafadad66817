"""A model's training machinery: what `compile` was given, the state, and one step."""

import dataclasses
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor, backend, make_key, resolve_seed
from keras_dbn.core import Network
from keras_dbn.data import Batch
from keras_dbn.rules import Contrastive, Measurement, Rule
from keras_dbn.sampling import Generator
from keras_dbn.training import update
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.runner import Logs, Runner, Trainable
from keras_dbn.training.state import Progress, TrainingState
from keras_dbn.units import Units

# An RBM's loss takes a matrix product that learning does not need. One with more weights than this
# measures one row in eight while it trains.
_FULLY_MONITORED_WEIGHTS = 2**16
_MONITORING_PERIOD = 8


@dataclasses.dataclass(frozen=True)
class _GivenLoss:
    """A Keras loss as one number for each flat row."""

    function: Callable[[Tensor, Tensor], Tensor]
    row_shape: tuple[int, ...]

    def __call__(self, target: Tensor, output: Tensor) -> Tensor:
        loss = self.function(*(ops.reshape(rows, (-1, *self.row_shape)) for rows in (target, output)))
        loss = ops.mean(loss, axis=tuple(range(1, len(loss.shape)))) if len(loss.shape) > 1 else loss
        return ops.cast(ops.broadcast_to(loss, ops.shape(target)[:1]), target.dtype)


class Trainer:
    """A plain object, so that Keras neither tracks nor saves what it holds.

    Args:
        logged: The measures that the model always logs.
    """

    def __init__(self, model: Trainable, logged: tuple[str, ...]) -> None:
        self.model, self.replicas, self.progress = model, backend.replicas(), Progress()
        self.options: dict[str, Any] = {}
        """The arguments of `compile`, but for the optimizer."""
        self.measures: dict[str, keras.metrics.Mean] = {}
        self.examples: np.ndarray | None = None
        """A few rows of the latest training data, for callbacks to draw."""
        self._logged, self._lock = logged, threading.Lock()
        self._asked: tuple[str, ...] = ()
        self._compares, self._optimizer_defaults = False, dict[str, Any]()
        self._loss: Any = None
        self._built_here: Any = None
        self._state: tuple[Rule, TrainingState] | None = None
        self._runner: tuple[Hashable, Runner] | None = None

    # One batch.

    def train_step(self, network: Network, batch: Batch) -> Logs:
        """One update: the rule gives the gradients, and `update.apply` changes the weights."""
        rule, state = self.rule, self.state
        step = rule.step(network.stack(), batch, state.values(), Noise(state.key.value).at(state.steps.value))
        self._track(step.logs, batch.weight)
        penalty, units = _weight_penalty(network), network.levels[0].machine().visible

        def monitor(rows: int | None = None) -> None:
            self._record(step.measure(rows), units, penalty, batch.weight[:rows])

        is_small = network.levels[0].coupling.links <= _FULLY_MONITORED_WEIGHTS
        if rule.measures_cheaply or is_small or batch.x.shape[0] is None:
            monitor()
        elif backend.branches_cheaply():
            # Whole batches, since a product with a few rows still has to read all of the kernel.
            backend.when(ops.equal(batch.number % _MONITORING_PERIOD, 0), monitor, self.model.metrics_variables)
        else:
            monitor(math.ceil(batch.x.shape[0] / _MONITORING_PERIOD))
        update.apply(self.model.optimizer, network.levels, step, rule.centered, state.extra_decay.value)
        state.assign(step.state)
        state.steps.assign(state.steps.value + 1)
        return self.model.get_metrics_result()

    def test_step(self, network: Network, batch: Batch) -> Logs:
        stack, state = network.stack(), self.state
        measurement = self.rule.measure(stack, batch, state.values(), Noise(state.key.value))
        self._record(measurement, stack.levels[0].visible, _weight_penalty(network), batch.weight)
        return self.model.get_metrics_result()

    def _record(self, measurement: Measurement, units: Units, penalty: Callable[[], Tensor], weight: Tensor) -> None:
        target, output, values = measurement
        if "reconstruction_error" in self.measures:
            values = values | {"reconstruction_error": ops.sum(units.squared_error(target, output), axis=1)}
        self._track(values | {"loss": values["loss"] + penalty()}, weight)
        if self._compares:
            self.model.compute_metrics(target, target, output, weight)

    def _track(self, values: Mapping[str, Tensor], weight: Tensor) -> None:
        """Each of `values` is a number for each row, or one for all of them."""
        for name, value in values.items():
            self.measures[name].update_state(ops.broadcast_to(value, ops.shape(weight)), weight)

    # The rule and its state.

    @property
    def rule(self) -> Rule:
        """From the model's settings as they are now, and with tempering if its chains have been found stuck."""
        loss = self._loss and _GivenLoss(self._loss, self.model.network.levels[0].row_shape)
        rule = self.model.learning_rule(self._asked, loss)
        if self.progress.mixing.tempering and isinstance(rule, Contrastive):
            return dataclasses.replace(rule, sampler=rule.sampler.tempered(self.replicas.count))
        return rule

    @property
    def state(self) -> TrainingState:
        """Made on first use, and kept up with the entries that the current rule carries."""
        rule = self.rule
        with self._lock:
            if self._state is None or self._state[0] != rule:
                with self.replicas.scope():
                    state = self._state[1] if self._state else TrainingState(resolve_seed(self.model.seed))
                    state.carry(rule.init(self.model.network.stack()))
                self._state = rule, state
        return self._state[1]

    @property
    def is_trained(self) -> bool:
        return bool(self._state and self._state[1].step_count())

    def generator(self) -> Generator:
        """Draws from the current weights, in the way that goes with the rule."""
        return self.rule.generator(self.model.network, self.state.values(), self.is_trained)

    def sampling_key(self, seed: int | None) -> np.ndarray:
        """A new key for each call, apart from training's noise; or the one that `seed` fixes."""
        is_own = seed is None and self.model.seed is not None
        return self.state.next_sampling_key() if is_own else make_key(resolve_seed(seed), 0)

    def snapshot(self, name: str) -> None:
        """Keeps a copy of the weights in `progress`."""
        self.progress.snapshots[name] = list(map(backend.to_numpy, self._snapshot_variables()))

    def restore(self, name: str) -> bool:
        """Goes back to a `snapshot`, and returns whether there was one of that name."""
        if values := self.progress.snapshots.get(name):
            backend.assign(self._snapshot_variables(), values)
        return bool(values)

    def _snapshot_variables(self) -> list[keras.Variable]:
        return [*self.model.network.variables, self.state.extra_decay]

    def arrays(self) -> dict[str, np.ndarray]:
        """All that training needs to go on, besides the weights and the optimizer."""
        return self.progress.arrays() | {name: backend.to_numpy(one) for name, one in self.state.variables.items()}

    def load(self, saved: Mapping[str, np.ndarray]) -> None:
        """The inverse of `arrays`."""
        self.progress = Progress.of(saved)
        self.state.load(saved)

    # Compiling.

    def compile(self, optimizer: Any, defaults: dict[str, Any], **options: Any) -> None:
        """`defaults` are the arguments of the `DecayingAdam` that "auto" stands for."""
        model, automatic_jit = self.model, options["jit_compile"] == "auto"
        if options["steps_per_execution"] != "auto":
            settings.check_count("steps_per_execution", options["steps_per_execution"])
        given, optional = options["metrics"] or [], model.learning_rule().optional_measures
        asked, comparisons = [m for m in given if m in optional], [m for m in given if m not in optional]
        compares = self._compares or bool(comparisons)
        loss = None if options["loss"] is None else keras.losses.get(options["loss"])
        model.learning_rule(tuple(asked), loss)  # refuses what does not suit it
        with self.replicas.scope(), warnings.catch_warnings():
            if automatic_jit:
                # Keras turns XLA off where it cannot run, and warns as if the user had asked for it.
                warnings.filterwarnings("ignore", ".*jit_compile")
            optimizer = DecayingAdam(**defaults) if optimizer == "auto" else keras.optimizers.get(optimizer)
            optimizer = getattr(optimizer, "inner_optimizer", optimizer)  # the rules do their own scaling for float16
            passed = {name: options[name] for name in ("run_eagerly", "steps_per_execution", "jit_compile")}
            passed |= {"jit_compile": backend.compiles_by_default} if automatic_jit else {}
            # Weighted, since rows that pad a batch must count for nothing. None would keep earlier ones.
            weighted = comparisons if compares else None
            keras.Model.compile(model, optimizer, weighted_metrics=weighted, auto_scale_loss=False, **passed)
        self.options, self._asked, self._compares, self._optimizer_defaults = options, tuple(asked), compares, defaults
        self._loss = getattr(loss, "call", loss)  # before any reduction over rows
        if self._state and not self.has_default_optimizer():
            self._state[1].extra_decay.assign(0.0)
        self.forget_runner()

    def forget_runner(self) -> None:
        self._runner, self.measures = None, {}

    def build_optimizer(self) -> None:
        """Makes slots for frozen weights too, so that freezing never changes what is saved."""
        if not self.model.optimizer.built:
            with self.replicas.scope():
                self.model.optimizer.build(self.model.network.learned)
            self._built_here = self.model.optimizer

    def runner(self) -> Runner:
        """Makes all variables that a step needs. There is a new runner whenever the step has changed."""
        model = self.model
        if model.optimizer is None:
            model.compile()
        self.build_optimizer()
        network, rule, state = model.network, self.rule, self.state
        network = network.with_first(form=network.levels[0].input_units().in_programs()[0])
        frozen = tuple(weight.trainable for weight in network.variables)
        step = rule, network.form, frozen, _config(model.optimizer), model.jit_compile, model.run_eagerly
        if self._runner is None or self._runner[0] != (step, model.optimizer):
            self._build_metrics(network)
            variables = [*model.weights, *state.variables.values(), *model.optimizer.variables]
            variables += model.metrics_variables
            self._runner = (step, model.optimizer), Runner(model, network, self.replicas, variables, self._key(step))
        return self._runner[1]

    def _key(self, step: tuple[Any, ...]) -> Hashable:
        """What identifies the step among all models; None if the user's code may take part in it."""
        model, optimizer, (rule, *rest) = self.model, self.model.optimizer, step
        named = [self.options["loss"] or "", *(self.options["metrics"] or [])]
        limits = [one for weight in model.weights for one in (weight.regularizer, weight.constraint)]
        configs = [_config(one) for one in (*limits, *rule.activity_regularizers) if one]
        parts = filter(None, (model, rule.corruption, getattr(rule, "sampler", None)))
        is_known = all(configs) and all(isinstance(one, str) for one in named) and all(map(is_stock, parts))
        is_patched = {"train_step", "test_step", "update_step"} & {*vars(model), *vars(optimizer)}
        # Another model's optimizer is refused only while tracing, and a config omits what `weight_decay` spares.
        is_plain = optimizer is self._built_here and _config(optimizer) and not optimizer.weight_decay
        if is_patched or not (is_known and is_plain and backend.compiles_by_default and self.replicas.count == 1):
            return None
        plain = dataclasses.replace(rule, activity_regularizers=tuple(map(bool, rule.activity_regularizers)), loss=None)
        return type(model), plain, *rest, *named, *map(bool, limits), *configs

    def _build_metrics(self, network: Network) -> None:
        names = dict.fromkeys([*self._logged, *self.rule.training_measures, *self._asked])
        with self.replicas.scope():
            self.measures = {name: self.measures.get(name) or keras.metrics.Mean(name) for name in names}
            if self._compares:
                rows = ops.zeros((1, network.width), network.dtype)
                with keras.StatelessScope():  # Keras makes their variables on first use
                    self.model.compute_metrics(rows, rows, rows, rows[:, 0])

    # The default optimizer, which follows the data.

    def has_default_optimizer(self) -> bool:
        """Whatever its rate, which callbacks may move."""
        ours, fixed = self.model.optimizer, self._optimizer_defaults.keys() - {"learning_rate"}
        return type(ours) is DecayingAdam and all(getattr(ours, one) == self._optimizer_defaults[one] for one in fixed)

    def own_optimizer(self) -> str | None:
        """The optimizer in words, if the user or a callback has chosen it or its rate."""
        if (optimizer := self.model.optimizer) is None:
            return None
        rate = backend.to_numpy(optimizer.learning_rate)
        is_default = self.has_default_optimizer() and rate == np.float32(self._optimizer_defaults["learning_rate"])
        return None if is_default else f"{type(optimizer).__name__}, rate {rate:.3g}"

    def tune_optimizer(self, defaults: dict[str, Any]) -> None:
        """Gives a default optimizer that was made before the data was seen the arguments that suit it."""
        if self.has_default_optimizer() and not self.model.optimizer.built:
            for name in defaults.keys() - ({"learning_rate"} if self.own_optimizer() else set()):
                setattr(self.model.optimizer, name, defaults[name])
            self._optimizer_defaults = defaults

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


def _weight_penalty(network: Network) -> Callable[[], Tensor]:
    """The regularizers' sum at the present weights, computed only if it is asked for."""
    values = [(one.regularizer, one.value) for one in network.learned if one.regularizer and one.trainable]
    return lambda: sum((regularizer(value) for regularizer, value in values), 0.0)


def is_stock(one: object) -> bool:
    """Whether its class is Keras's or this package's, and so not the user's code."""
    return type(one).__module__.startswith(("keras.", "keras_dbn."))


def _config(one: Any) -> Any:
    """A stock Keras object's type and settings, but for a rate that is in a variable; None for any other object."""
    is_known = is_stock(one) and isinstance(getattr(one, "learning_rate", None), keras.Variable | None)
    return (type(one), repr(one.get_config() | {"name": None, "learning_rate": None})) if is_known else None
