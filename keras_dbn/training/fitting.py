"""Epochs of bursts, with Keras's callbacks around them."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from keras_dbn import settings
from keras_dbn.data.rows import Rows
from keras_dbn.training import defaults, intake
from keras_dbn.training.feed import Burst, Feed
from keras_dbn.training.runner import Logs

_EVALUATION_BATCH = 500


def fit(
    model: Any,
    rows: Rows,
    validation: Rows | None,
    *,
    batch_size: int | None,
    epochs: int,
    verbose: Any,
    callbacks: Any,
    shuffle: bool,
    initial_epoch: int,
    steps_per_epoch: int | None,
    validation_steps: int | None,
    validation_batch_size: int | None,
    validation_freq: Any,
) -> None:
    batch_size = batch_size or rows.batch_size
    limit = steps_per_epoch and steps_per_epoch * (batch_size or model._largest_default_batch)
    rows, validation, survey = intake.prepare(model, rows, validation, limit)
    count, trainer = survey.num_rows, model._trainer
    batch_size = min(batch_size or defaults.batch_size(count, model._largest_default_batch), count)
    steps = steps_per_epoch or math.ceil(count / batch_size)

    trainer.runner()
    listed, state = keras.tree.flatten(callbacks or []), trainer.state
    feed = _feed(model, rows, batch_size, steps, listed)
    validation_feed = validation and _evaluation_feed(model, validation, validation_batch_size, validation_steps)
    _settle_monitors(listed)
    callbacks = keras.callbacks.CallbackList(
        listed, True, verbose != 0, model, verbose=verbose, epochs=epochs, steps=steps
    )
    decays = isinstance(model.optimizer, defaults.DecayingAdam) and not any(
        isinstance(callback, keras.callbacks.LearningRateScheduler) for callback in listed
    )

    def pace_at(step: np.ndarray) -> np.ndarray | None:
        return model.optimizer.pace_at((state.epoch + (step + 0.5) / steps) / epochs) if decays else None

    def bursts() -> Iterable[Burst]:
        if not steps_per_epoch:
            return feed.one_pass(state.shuffler(state.step_count()) if shuffle else None)
        shuffler = functools.partial(state.shuffler, (state.step_count() - state.epoch * steps) % 2**32)
        return feed.take(state.epoch * steps, steps, shuffler if shuffle else lambda _: None)

    # The epoch is saved with the weights, so a callback that restores a backup also moves it.
    state.epoch, model.stop_training = initial_epoch, False
    callbacks.on_train_begin()
    if not any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in listed):
        state.epoch = initial_epoch
    logs: Logs = {}
    for epoch in range(state.epoch, epochs):
        callbacks.on_epoch_begin(epoch)
        state.epoch = epoch
        logs = _run(model, feed, bursts(), callbacks, pace_at)
        if validation_feed and _is_due(epoch + 1, validation_freq):
            logs |= {f"val_{name}": value for name, value in _test(model, validation_feed, callbacks).items()}
        state.epoch = epoch + 1
        callbacks.on_epoch_end(epoch, logs)
        if model.stop_training:
            break
    if logs:
        model.optimizer.finalize_variable_values(trainer.learned_weights())
    callbacks.on_train_end(logs)


def evaluate(model: Any, rows: Rows, batch_size: int | None, steps: int | None, verbose: Any, callbacks: Any) -> Logs:
    model._trainer.runner()
    callbacks = keras.callbacks.CallbackList(
        callbacks, False, verbose != 0, model, verbose=verbose, epochs=1, steps=steps
    )
    return _test(model, _evaluation_feed(model, rows, batch_size, steps), callbacks)


def train_on_batch(model: Any, rows: Rows) -> Logs:
    rows, _, survey = intake.prepare(model, rows)
    runner, burst = model._trainer.runner(), next(Feed(rows, survey.num_rows, 1, model._replicas).one_pass(None))
    model.reset_metrics()
    return _in_order(model, runner.run(True, rows.missing, burst), ())


def _run(model: Any, feed: Feed, bursts: Iterable[Burst], callbacks: Any, pace_at: Callable[..., Any] | None) -> Logs:
    """One epoch of training, where `pace_at` gives the share of the learning rate at each step; else of testing."""
    training, runner, stage = bool(pace_at), model._trainer.runner(), "train" if pace_at else "test"
    left_out = () if training else model._trainer.rule.training_measures
    model.reset_metrics()
    logs, done = {}, 0
    for burst in bursts:
        getattr(callbacks, f"on_{stage}_batch_begin")(done)
        pace = pace_at and pace_at(done + np.arange(feed.burst_steps))
        logs = _in_order(model, runner.run(training, feed.rows.missing, burst, pace, done), left_out)
        done += burst.steps
        getattr(callbacks, f"on_{stage}_batch_end")(done - 1, logs)
        if training and model.stop_training:
            break
    return dict(logs)


def _in_order(model: Any, logs: Logs, left_out: tuple[str, ...]) -> Logs:
    """The loss first. A compiled program sorts logs by name."""
    return {name: logs[name] for name in dict.fromkeys(model._trainer.measures) | logs if name not in left_out}


def _test(model: Any, feed: Feed, callbacks: Any) -> Logs:
    callbacks.on_test_begin()
    logs = _run(model, feed, feed.one_pass(None), callbacks, None)
    callbacks.on_test_end(logs)
    return logs


def _feed(model: Any, rows: Rows, batch_size: int, steps: int | None, callbacks: list[Any]) -> Feed:
    burst_steps = model._trainer.options["steps_per_execution"]
    if burst_steps == "auto":
        burst_steps = defaults.steps_per_execution(
            batch_size * math.prod(rows.shape), rows.table is not None, callbacks
        )
    return Feed(rows, batch_size, min(burst_steps, steps or burst_steps), model._replicas)


def _evaluation_feed(model: Any, rows: Rows, batch_size: int | None, steps: int | None) -> Feed:
    batch_size = settings.check_count("batch_size", batch_size or rows.batch_size or _EVALUATION_BATCH)
    if steps is not None:
        rows = rows.first(steps * batch_size)
    if rows.count is None:
        return _feed(model, rows.in_order(), batch_size, steps, [])
    return _feed(model, rows, min(batch_size, rows.count), math.ceil(rows.count / batch_size), [])


def _settle_monitors(callbacks: list[Any]) -> None:
    """Keras knows the direction only of `loss` and of its own metrics."""
    for callback in callbacks:
        monitored = getattr(callback, "monitor", None)
        if monitored in ("reconstruction_error", "val_reconstruction_error") and getattr(callback, "mode", 0) == "auto":
            callback.mode = "min"


def _is_due(epoch: int, frequency: Any) -> bool:
    return epoch % frequency == 0 if isinstance(frequency, numbers.Integral) else epoch in frequency
