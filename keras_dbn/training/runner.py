"""The device loop: runs a model's `train_step` or `test_step` on each batch of a burst, in one compiled call."""

import contextvars
import math
from typing import Any, NamedTuple, Protocol

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import ProgramCache, Replicas, Tensor, Variables, backend
from keras_dbn.core import Network
from keras_dbn.data import Batch
from keras_dbn.rules import Rule
from keras_dbn.training.feed import Burst, Shard
from keras_dbn.training.optimizer import DecayingAdam

_MOST_EXTRA_LOGS = 32


Logs = dict[str, Any]


class Trainable(Protocol):
    """What training needs: a Keras model that can describe its weights and how it learns. The rest is Keras's."""

    seed: int | None
    optimizer: Any
    run_eagerly: bool
    jit_compile: bool
    stop_training: bool
    weights: list[keras.Variable]
    metrics_variables: list[keras.Variable]

    @property
    def network(self) -> Network: ...
    def learning_rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Rule: ...
    def compile(self) -> None: ...
    def train_step(self, data: Any) -> Logs: ...
    def test_step(self, data: Any) -> Logs: ...
    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor) -> Logs: ...
    def get_metrics_result(self) -> Logs: ...
    def reset_metrics(self) -> None: ...


class Turn(NamedTuple):
    """The turn of the loop that is under way."""

    model: Trainable
    network: Network
    batch: Batch


current_turn: contextvars.ContextVar[Turn | None] = contextvars.ContextVar("current_turn", default=None)
"""Lets a step tell a call from the loop, even through a subclass's override, from a call by the user."""


class Runner:
    """Runs bursts for one model, for as long as its settings stay the same.

    Args:
        variables: All that a step reads or assigns to.
        key: Equal for any two models whose steps are the same, so that they share programs; None if that is unsure.
    """

    def __init__(self, model: Trainable, network: Network, replicas: Replicas, variables: Variables, key: Any) -> None:
        self._model, self.network, self._replicas, self._variables, self._key = model, network, replicas, variables, key
        self._programs = ProgramCache() if key is None else network.cache(ProgramCache())
        self._extra_logs: dict[bool, list[str]] = {True: [], False: []}

    def run(self, training: bool, has_gaps: bool, burst: Burst, lr_scale: Any = 1.0, first: int = 0) -> Logs:
        """Runs one burst. If it diverges, puts every variable back and raises.

        Args:
            lr_scale: What the learning rate is multiplied by at each step.
            first: The number of the burst's first batch within its epoch.
        """
        before = [backend.read(variable) for variable in self._variables] if training else []
        scales = np.ones(len(burst.shards[0].index), "float32")
        scales[: burst.steps] = lr_scale
        steps = backend.trip_count(burst.steps) if len(scales) > 1 else 1
        data = self.network.levels[0].constant_tensors, burst.shards, scales, backend.trip_count(first), steps
        args = training, has_gaps, *data
        if self._model.run_eagerly:
            logged, total = backend.eagerly(self._loop, *args)
        else:
            logged, total = self._programs.run(self._key, self._loop, args, self._variables, self._model.jit_compile)
        logs = {name: backend.to_numpy(value) if np.shape(value) else float(value) for name, value in logged.items()}
        if training and not math.isfinite(logs["loss"] + float(total)):
            backend.assign(self._variables, before)
            raise FloatingPointError(
                "Training diverged: the loss or the weights are not finite. The last good weights have "
                "been put back. Lower the learning rate, or set the optimizer's `clipnorm`."
            )
        return logs

    def _loop(self, training: bool, has_gaps: bool, constants: Any, shards: list[Shard], *schedule: Tensor) -> Any:
        """The compiled part of `run`. Returns the logs, and a sum that is finite if all weights are."""
        model, network, (scales, first, steps) = self._model, self.network.with_first(constants=constants), schedule
        is_scaled = training and isinstance(model.optimizer, DecayingAdam)

        def run_shard(shard: Shard) -> Tensor:
            def step(i: Tensor, extras: Tensor) -> Tensor:
                rows, present = (backend.shard(ops.take(array, i, axis=0)) for array in shard[1:])
                x, y, weight = shard.table.map(lambda array: ops.take(array, rows, axis=0))
                if is_scaled:
                    model.optimizer.lr_scale.assign(ops.take(scales, i))
                observed = ops.logical_not(ops.isnan(x)) if has_gaps else None
                batch = Batch(x, y, weight * ops.cast(present, weight.dtype), observed, first + i)
                outside = current_turn.set(Turn(model, network, batch))
                try:
                    return self._as_vector(training, (model.train_step if training else model.test_step)(batch), extras)
                finally:
                    current_turn.reset(outside)

            return backend.loop(steps, step, ops.zeros((_MOST_EXTRA_LOGS,), "float32"), self._variables)

        extras = self._replicas.run(run_shard, shards)
        if is_scaled:
            model.optimizer.lr_scale.assign(1.0)
        logs = model.get_metrics_result() | {name: extras[i] for i, name in enumerate(self._extra_logs[training])}
        return logs, sum(ops.sum(weight) for weight in network.learned)

    def _as_vector(self, training: bool, logs: Logs | None, blank: Tensor) -> Tensor:
        """What an overridden step logs besides the metrics, as a vector of fixed length that a loop can carry."""
        known = self._model.get_metrics_result() if len(logs or ()) else ()
        self._extra_logs[training] = names = [name for name in logs or () if name not in known]
        if len(names) > _MOST_EXTRA_LOGS:
            raise ValueError(f"A step may log at most {_MOST_EXTRA_LOGS} values besides metrics. Received: {names}")
        if not logs or not names:
            return blank
        values = ops.stack([ops.mean(ops.cast(logs[name], "float32")) for name in names])
        return ops.concatenate([values, blank[len(names) :]])
