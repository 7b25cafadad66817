"""The device loop: runs a model's `train_step` or `test_step` over bursts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, Variables, backend
from keras_dbn.data.batch import Batch
from keras_dbn.training.feed import Burst, Share
from keras_dbn.training.optimizer import DecayingAdam

Logs = dict[str, Any]
_MOST_EXTRA_LOGS = 32


class Runner:
    """The compiled programs of one model, for as long as its description holds."""

    def __init__(self, model: Any, variables: Variables) -> None:
        self._model, self.variables = model, variables
        self._extra_logs: dict[bool, list[str]] = {}
        self._run: Callable[..., Any] = (
            backend.eagerly(self._run_burst)
            if model.run_eagerly
            else backend.compiled(self._run_burst, variables, writes=True, jit=model.jit_compile)
        )

    def _run_burst(
        self, training: bool, has_gaps: bool, shares: list[Share], pace: Tensor, first: Tensor, steps: Tensor
    ) -> tuple[Logs, Tensor]:
        model = self._model
        paced = training and isinstance(model.optimizer, DecayingAdam)

        def run_share(share: Share) -> Tensor:
            def step(i: Tensor, extras: Tensor) -> Tensor:
                rows, present = (backend.shard(ops.take(array, i, axis=0)) for array in share[1:])
                x, y, weight = share.table.map(lambda array: ops.take(array, rows, axis=0))
                if paced:
                    model.optimizer.pace.assign(ops.take(pace, i))
                observed = ops.logical_not(ops.isnan(x)) if has_gaps else None
                batch = Batch(x, y, weight * ops.cast(present, weight.dtype), observed, first + i)
                return self._with_extras(training, (model.train_step if training else model.test_step)(batch), extras)

            return backend.loop(steps, step, ops.zeros((_MOST_EXTRA_LOGS,), "float32"), self.variables)

        extras = model._replicas.run(run_share, shares)
        if paced:
            model.optimizer.pace.assign(1.0)
        logs = model.get_metrics_result() | {name: extras[i] for i, name in enumerate(self._extra_logs[training])}
        return logs, sum(ops.sum(weight) for weight in model.trainable_weights)

    def _with_extras(self, training: bool, logs: Logs | None, blank: Tensor) -> Tensor:
        """What an overridden step logs besides the metrics, as a vector of fixed length that a loop can carry."""
        known = self._model.get_metrics_result() if len(logs or ()) else ()
        self._extra_logs[training] = names = [name for name in logs or () if name not in known]
        if len(names) > _MOST_EXTRA_LOGS:
            raise ValueError(
                f"A step may log at most {_MOST_EXTRA_LOGS} values that are not metrics. Received: {names}"
            )
        if not logs or not names:
            return blank
        values = ops.stack([ops.mean(ops.cast(logs[name], "float32")) for name in names])
        return ops.concatenate([values, blank[len(names) :]])

    def run(self, training: bool, has_gaps: bool, burst: Burst, pace: np.ndarray | None = None, first: int = 0) -> Logs:
        """Runs one burst, from batch `first` of the epoch. If it diverges, puts every variable back and raises."""
        guarded = self.variables if training else []
        before = [backend.read(variable) for variable in guarded]
        length = len(burst.shares[0].index)
        pace = np.ones(length, "float32") if pace is None else pace.astype("float32")
        steps = backend.trip_count(burst.steps) if length > 1 else 1
        results, checksum = self._run(training, has_gaps, burst.shares, pace, backend.trip_count(first), steps)
        logs = {name: backend.to_numpy(value) if np.shape(value) else float(value) for name, value in results.items()}
        if training and not math.isfinite(logs["loss"] + float(checksum)):
            backend.assign(guarded, before)
            raise FloatingPointError(
                "Training diverged: the loss or the weights are not finite. The last good weights have "
                "been put back. Lower the learning rate, or set the optimizer's `clipnorm`."
            )
        return logs
