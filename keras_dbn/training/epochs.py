"""Epochs of bursts, with Keras's callbacks around them."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_dbn import settings
from keras_dbn.backend import backend
from keras_dbn.data import Rows, padded_count
from keras_dbn.training.feed import Burst, Feed, FeedSizes
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.runner import Logs
from keras_dbn.training.schedule import FitSettings, Schedule
from keras_dbn.training.trainer import Trainer, is_stock

_EVALUATION_BATCH = 500
_STEPS_BETWEEN_LOOKS = 1000
_BATCH_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
_ERRORS = ("reconstruction_error", "val_reconstruction_error")
# A burst is long enough to hide the cost of a call, and short enough to keep a stream small and a progress bar moving.
_BURST_VALUES, _BURST_ROWS, _BURST_STEPS = 2**22, 2**18, 1000
# Up to these numbers of values, every table and every short batch is padded to one size.
_SMALLEST_TABLE, _SMALLEST_BATCH = 2**19, 2**15


def fit(schedule: Schedule, validation: Feed | None) -> None:
    """Runs the schedule's epochs."""
    trainer, model, length, watch = schedule.trainer, schedule.trainer.model, schedule.length, schedule.watch
    listed, verbose = list(schedule.fit.callbacks), schedule.fit.verbose
    for callback in listed:  # Keras knows the direction only of `loss` and of its own metrics
        if getattr(callback, "monitor", None) in _ERRORS and getattr(callback, "mode", None) == "auto":
            callback.mode = "min"
    sizes = {"verbose": verbose, "epochs": length.epochs, "steps": length.steps}
    callbacks = keras.callbacks.CallbackList(listed, True, verbose != 0 and not length.budget, model, **sizes)
    is_scheduled = any(isinstance(callback, keras.callbacks.LearningRateScheduler) for callback in listed)
    decays = isinstance(model.optimizer, DecayingAdam) and not is_scheduled

    def before_burst(done: int, steps: int) -> Any:
        if done // _STEPS_BETWEEN_LOOKS > max(done - schedule.feed.burst_steps, 0) // _STEPS_BETWEEN_LOOKS:
            watch.look()
        scale = schedule.lr_scale(epoch + (done + np.arange(steps) + 0.5) / length.steps) if decays else 1.0
        return scale * trainer.progress.mixing.slowed

    # The epoch is saved with the weights, so a callback that restores a backup also moves it.
    trainer.progress.epoch, model.stop_training = schedule.fit.initial_epoch, False
    callbacks.on_train_begin()
    if not any(isinstance(callback, keras.callbacks.BackupAndRestore) for callback in listed):
        trainer.progress.epoch = schedule.fit.initial_epoch
    logs: Logs = {}
    while not model.stop_training and schedule.begin(epoch := trainer.progress.epoch):
        callbacks.on_epoch_begin(epoch)
        trainer.progress.epoch = epoch
        logs = _run(trainer, schedule.feed, schedule.bursts(epoch), callbacks, before_burst)
        watch.look()
        when = schedule.fit.validation_freq
        if validation and ((epoch + 1) % when == 0 if isinstance(when, int | np.integer) else epoch + 1 in when):
            logs |= {f"val_{name}": value for name, value in _test(trainer, validation, callbacks).items()}
        schedule.end(epoch, logs)
        trainer.progress.epoch = epoch + 1
        callbacks.on_epoch_end(epoch, logs)
    if logs:
        model.optimizer.finalize_variable_values(model.network.learned)
    schedule.finish()
    callbacks.on_train_end(logs)


def evaluate(trainer: Trainer, rows: Rows, fit: FitSettings | None = None) -> Logs:
    """The measures over these rows. `fit` gives any batch size, number of steps, verbosity and callbacks."""
    fit = fit or FitSettings(None, 1)
    trainer.runner()
    sizes = {"verbose": fit.verbose, "epochs": 1, "steps": fit.steps_per_epoch}
    callbacks = keras.callbacks.CallbackList(fit.callbacks, False, fit.verbose != 0, trainer.model, **sizes)
    return _test(trainer, evaluation_feed(trainer, rows, fit.batch_size, fit.steps_per_epoch), callbacks)


def train_on_batch(trainer: Trainer, rows: Rows) -> Logs:
    """One update on all of these rows, whose `stats` are known."""
    runner, padded = trainer.runner(), _padded_batch(trainer, count := rows.stats.num_rows)
    burst = next(Feed(rows, FeedSizes(count, padded, padded, 1), trainer.replicas).one_pass(None))
    trainer.model.reset_metrics()
    return _in_order(trainer, runner.run(True, rows.has_gaps, burst), ())


def _run(trainer: Trainer, feed: Feed, bursts: Iterable[Burst], callbacks: Any, before_burst: Any = None) -> Logs:
    """One epoch of testing or, given a function that returns each burst's `lr_scale`, of training."""
    training, stage = bool(before_burst), "train" if before_burst else "test"
    runner, rule = trainer.runner(), trainer.rule
    left_out = () if training else rule.training_measures
    trainer.model.reset_metrics()
    logs, done = {}, 0
    for burst in bursts:
        getattr(callbacks, f"on_{stage}_batch_begin")(done)
        lr_scale = before_burst(done, burst.steps) if before_burst else 1.0
        if trainer.rule != rule:  # a watch has changed the sampler
            runner, rule = trainer.runner(), trainer.rule
        logs = _in_order(trainer, runner.run(training, feed.rows.has_gaps, burst, lr_scale, done), left_out)
        done += burst.steps
        getattr(callbacks, f"on_{stage}_batch_end")(done - 1, logs)
        if training and trainer.model.stop_training:
            break
    return dict(logs)


def _in_order(trainer: Trainer, logs: Logs, left_out: tuple[str, ...]) -> Logs:
    """The logs with the loss first. A compiled program sorts them by name."""
    return {name: logs[name] for name in dict.fromkeys(trainer.measures) | logs if name not in left_out}


def _test(trainer: Trainer, feed: Feed, callbacks: Any) -> Logs:
    callbacks.on_test_begin()
    logs = _run(trainer, feed, feed.one_pass(None), callbacks)
    callbacks.on_test_end(logs)
    return logs


def _pads(trainer: Trainer) -> bool:
    """Whether new shapes would cost new programs."""
    return backend.compiles_by_default and not trainer.model.run_eagerly


def _padded_batch(trainer: Trainer, count: int) -> int:
    """The size that a short batch is padded to. The user's own code might count the padding, so it gets none."""
    is_unseen = all(map(is_stock, filter(None, [trainer.model, *trainer.rule.activity_regularizers])))
    is_padded = _pads(trainer) and is_unseen and not {"train_step", "test_step"} & vars(trainer.model).keys()
    return padded_count(count, trainer.model.network.row_values, _SMALLEST_BATCH) if is_padded else count


def feed_for(trainer: Trainer, rows: Rows, fit: FitSettings, count: int | None) -> Feed:
    """A feed whose shapes do not depend on the exact `count` of rows, which for a stream may be unknown."""
    batch_size, steps, callbacks = fit.batch_size or 1, fit.steps_per_epoch, fit.callbacks
    width, batch = math.prod(rows.shape), min(batch_size, count or batch_size)
    padded = min(batch_size, _padded_batch(trainer, batch))
    if (burst_steps := trainer.options["steps_per_execution"]) == "auto":
        values = _BURST_VALUES * (1 if rows.table is None else 16 if backend.on_accelerator() else 4)
        most = 1 if any(map(_watches_batches, callbacks)) else _BURST_STEPS
        burst_steps = max(1, min(min(values // width, _BURST_ROWS) // padded, most))
    table = padded_count(len(rows.table.x) if rows.table else (steps or burst_steps) * batch, width, _SMALLEST_TABLE)
    table = table if rows.table else min(table, burst_steps * padded)
    return Feed(rows, FeedSizes(batch, padded, table if _pads(trainer) else 0, burst_steps), trainer.replicas)


def evaluation_feed(trainer: Trainer, rows: Rows, batch_size: int | None, steps: int | None) -> Feed:
    default = trainer.model.network.rows_at_once(_EVALUATION_BATCH)
    batch_size = settings.check_count("batch_size", batch_size or rows.batch_size or default)
    if steps is not None:
        rows = rows.first(steps * batch_size)
    rows = rows.in_order() if rows.count is None else rows
    steps = math.ceil(rows.count / batch_size) if rows.count else steps
    return feed_for(trainer, rows, FitSettings(batch_size, 1, steps), rows.count)


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    if isinstance(callback, keras.callbacks.ProgbarLogger | keras.callbacks.TerminateOnNaN):
        return False
    if "epoch" in (getattr(callback, "save_freq", None), getattr(callback, "update_freq", None)):
        return False
    own = {hook: getattr(getattr(callback, hook), "__func__", None) for hook in _BATCH_HOOKS}
    return any(function is not getattr(keras.callbacks.Callback, hook) for hook, function in own.items())
