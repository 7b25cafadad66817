"""Epochs of bursts, with Keras's callbacks around them."""

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from keras_dbn import settings
from keras_dbn.data.rows import Rows
from keras_dbn.training import defaults, intake, schedules
from keras_dbn.training.feed import Burst, Feed, feed_for
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.runner import Logs

_EVALUATION_BATCH = 500
_STEPS_BETWEEN_GUARDS = 1000


def fit(
    model: Any,
    rows: Rows,
    validation: Rows | None,
    *,
    batch_size: int | None,
    epochs: int | str,
    verbose: Any,
    callbacks: Any,
    shuffle: bool,
    initial_epoch: int,
    steps_per_epoch: int | None,
    validation_steps: int | None,
    validation_batch_size: int | None,
    validation_freq: Any,
) -> None:
    batch_size, searches = batch_size or rows.batch_size, epochs == "auto"
    limit = intake.survey_limit(rows, steps_per_epoch, batch_size)
    rows, validation, survey = intake.prepare(model, rows, validation, limit)
    count, trainer, listed = survey.num_rows, model._trainer, keras.tree.flatten(callbacks or [])
    batch_size = min(batch_size or defaults.batch_size(count, model, searches), count)
    trainer.runner()
    state, guards = trainer.state, model._guards(survey) if epochs else []
    if epochs and not state.step_count():
        model._before_first_update(survey, searches)

    schedule: schedules.Fixed
    if isinstance(epochs, str):
        schedule = schedules.Search(
            model, rows, validation, survey, batch_size, steps_per_epoch, shuffle, listed, verbose
        )
    else:
        steps = steps_per_epoch or math.ceil(count / batch_size)
        feed = feed_for(model, rows, batch_size, steps, listed)
        schedule = schedules.Fixed(model, feed, epochs, steps, bool(steps_per_epoch), shuffle)
    validation_feed = validation and _evaluation_feed(model, validation, validation_batch_size, validation_steps)
    _settle_monitors(listed)
    sizes = {"verbose": verbose, "epochs": schedule.epochs, "steps": schedule.steps}
    callbacks = keras.callbacks.CallbackList(listed, True, verbose != 0 and not searches, model, **sizes)
    decays = isinstance(model.optimizer, DecayingAdam) and not any(
        isinstance(callback, keras.callbacks.LearningRateScheduler) for callback in listed
    )

    def pace_at(step: np.ndarray) -> np.ndarray:
        if step[0] // _STEPS_BETWEEN_GUARDS > max(step[0] - len(step), 0) // _STEPS_BETWEEN_GUARDS:
            for guard in guards:
                guard.look()
        pace = schedule.pace(state.epoch + (step + 0.5) / schedule.steps) if decays else np.ones(len(step))
        return pace * trainer.notes.get("slowed", 1.0)

    # The epoch is saved with the weights, so a callback that restores a backup also moves it.
    state.epoch, model.stop_training = initial_epoch, False
    callbacks.on_train_begin()
    if not any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in listed):
        state.epoch = initial_epoch
    logs: Logs = {}
    while not model.stop_training and schedule.begin(epoch := state.epoch):
        callbacks.on_epoch_begin(epoch)
        state.epoch = epoch
        logs = _run(model, schedule.feed, schedule.bursts(epoch), callbacks, pace_at)
        for guard in guards:
            guard.look()
        if validation_feed and _is_due(epoch + 1, validation_freq):
            logs |= {f"val_{name}": value for name, value in _test(model, validation_feed, callbacks).items()}
        schedule.end(epoch, logs)
        state.epoch = epoch + 1
        callbacks.on_epoch_end(epoch, logs)
    if logs:
        model.optimizer.finalize_variable_values(trainer.learned_weights())
    schedule.finish()
    for guard in guards:
        guard.finish(searches)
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
    training, stage, trainer = bool(pace_at), "train" if pace_at else "test", model._trainer
    runner, rule = trainer.runner(), trainer.rule
    left_out = () if training else rule.training_measures
    model.reset_metrics()
    logs, done = {}, 0
    for burst in bursts:
        getattr(callbacks, f"on_{stage}_batch_begin")(done)
        pace = pace_at and pace_at(done + np.arange(feed.burst_steps))
        if trainer.rule != rule:  # a guard has changed the sampler
            runner, rule = trainer.runner(), trainer.rule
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


def _evaluation_feed(model: Any, rows: Rows, batch_size: int | None, steps: int | None) -> Feed:
    batch_size = settings.check_count(
        "batch_size", batch_size or rows.batch_size or model._rows_at_once(_EVALUATION_BATCH)
    )
    if steps is not None:
        rows = rows.first(steps * batch_size)
    if rows.count is None:
        return feed_for(model, rows.in_order(), batch_size, steps, [])
    return feed_for(model, rows, min(batch_size, rows.count), math.ceil(rows.count / batch_size), [])


def _settle_monitors(callbacks: list[Any]) -> None:
    """Keras knows the direction only of `loss` and of its own metrics."""
    for callback in callbacks:
        monitored = getattr(callback, "monitor", None)
        if monitored in ("reconstruction_error", "val_reconstruction_error") and getattr(callback, "mode", 0) == "auto":
            callback.mode = "min"


def _is_due(epoch: int, frequency: Any) -> bool:
    return epoch % frequency == 0 if isinstance(frequency, numbers.Integral) else epoch in frequency
