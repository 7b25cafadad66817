"""Runs a model's `train_step` or `test_step` over blocks, with Keras callbacks around each."""

import math
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from keras import ops

from keras_dbn import backend
from keras_dbn.backend import Tensor
from keras_dbn.inputs.rows import Chunk
from keras_dbn.training.blocks import Block
from keras_dbn.training.defaults import DecayingAdam
from keras_dbn.training.steps import Batch

Logs = dict[str, float]


class Runner:
    """The compiled programs of one model, for as long as its `compile` settings and frozen weights hold."""

    def __init__(
        self, model: Any, variables: backend.Variables, batch: Batch, has_gaps: bool, signature: Callable[[], Hashable]
    ) -> None:
        self._model, self._variables, self._batch, self._has_gaps = model, variables, batch, has_gaps
        self._run: Callable[..., Any] = (
            backend.eagerly(self._run_block)
            if model.run_eagerly
            else backend.compiled(self._run_block, variables, writes=True, jit=model.jit_compile, signature=signature)
        )

    def _run_block(
        self, training: bool, table: Chunk, index: Tensor, present: Tensor, pace: Tensor, first: Tensor, steps: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        model, batch = self._model, self._batch
        paced = training and isinstance(model.optimizer, DecayingAdam)

        def step(i: Tensor, carry: tuple[()]) -> tuple[()]:
            rows, kept = (backend.local_rows(ops.take(part, i, axis=0)) for part in (index, present))
            x, y, weight = table.map(lambda part: ops.take(part, rows, axis=0))
            if paced:
                model.optimizer.pace.assign(ops.take(pace, i))
            batch.has_gaps, batch.number = self._has_gaps, first + i
            (model.train_step if training else model.test_step)((x, y, weight * ops.cast(kept, weight.dtype)))
            return carry

        backend.on_each_replica(model, lambda: backend.loop(steps, step, (), self._variables))
        batch.number = 0
        if paced:
            model.optimizer.pace.assign(1.0)
        return model.get_metrics_result(), sum(ops.sum(weight) for weight in model.trainable_weights)

    def run(self, training: bool, block: Block, pace: np.ndarray | None = None, first: int = 0) -> Logs:
        """Runs one block, from batch `first` of the epoch. If it diverges, puts every variable back and raises."""
        guarded = self._variables if training else []
        before = [backend.snapshot(variable) for variable in guarded]
        pace = np.ones(len(block.index), "float32") if pace is None else pace.astype("float32")
        steps = backend.trip_count(block.steps) if len(block.index) > 1 else 1
        results, checksum = self._run(
            training, block.table, block.index, block.present, pace, np.array(first, "int32"), steps
        )
        logs = {metric.name: float(results[metric.name]) for metric in self._model.logged_metrics(training)}
        if training and not math.isfinite(logs["loss"] + float(checksum)):
            backend.assign(guarded, before)
            raise FloatingPointError(
                f"Training `{self._model.name}` diverged: its loss or weights are not finite. The last "
                "good weights have been put back. Lower the learning rate, or set the optimizer's `clipnorm`."
            )
        return logs

    def train(
        self, blocks: Iterable[Block], callbacks: Any, pace_at: Callable[[np.ndarray], np.ndarray | None]
    ) -> Logs:
        """One epoch. `pace_at` gives the share of the learning rate at step numbers within it."""
        self._model.reset_metrics()
        logs, done = {}, 0
        for block in blocks:
            callbacks.on_train_batch_begin(done)
            logs = self.run(True, block, pace_at(done + np.arange(len(block.index))), done)
            done += block.steps
            callbacks.on_train_batch_end(done - 1, logs)
            if self._model.stop_training:
                break
        return dict(logs)

    def test(self, blocks: Iterable[Block], callbacks: Any) -> Logs:
        self._model.reset_metrics()
        callbacks.on_test_begin()
        logs, done = {}, 0
        for block in blocks:
            callbacks.on_test_batch_begin(done)
            logs = self.run(False, block)
            done += block.steps
            callbacks.on_test_batch_end(done - 1, logs)
        callbacks.on_test_end(logs)
        return logs
