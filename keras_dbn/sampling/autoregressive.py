"""The distribution that masked prediction learns: one column after another, each given those before it."""

import functools

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend, compiled
from keras_dbn.core import Machine, Part, Stack

_MOST_FOLDS = 16


def random_turns(wanted: np.ndarray, group: int, rng: np.random.Generator) -> np.ndarray:
    """For each row, its `wanted` groups of features numbered in a random order; -1 for the others."""
    tickets = np.where(wanted[:, ::group], rng.random(wanted[:, ::group].shape), 2)
    return np.where(wanted, np.repeat(tickets.argsort(axis=1).argsort(axis=1), group, axis=1), -1).astype("float32")


def _field(machine: Machine, v: Tensor, known: Tensor, k: int) -> Tensor:
    return Stack([machine]).mean_field(v, machine.visible.broadcast(ops.cast(known, v.dtype)) > 0, k)[2].fields[0]


@compiled
def draw(machine: Machine, k: int, x: Tensor, turns: Tensor, count: Tensor, key: Tensor) -> Tensor:
    """`x` with a draw in the place of each cell that has one of the `count` turns."""
    units, noise_at = machine.visible, Noise(key).by_step()

    def step(i: Tensor, x: Tensor) -> Tensor:
        turn = ops.cast(i, turns.dtype)
        field = _field(machine, units.standardize(x), turns < turn, k)
        return ops.where(ops.equal(turns, turn), units.draw(field, noise_at(i)), x)

    return backend.loop(count, step, ops.where(turns < 0, x, ops.zeros_like(x)))


@compiled
def log_probability(machine: Machine, k: int, x: Tensor, turns: Tensor, count: Tensor) -> Tensor:
    """For each row, the log-probability of the cells that have a turn, each given those with earlier turns."""
    v = machine.visible.standardize(ops.where(turns < 0, ops.zeros_like(x), x))

    def step(i: Tensor, total: Tensor) -> Tensor:
        turn = ops.cast(i, turns.dtype)
        surprise = machine.visible.surprise(v, _field(machine, v, ops.logical_and(turns >= 0, turns < turn), k))
        return total - ops.sum(surprise * ops.cast(ops.equal(turns, turn), v.dtype), axis=1)

    return backend.loop(count, step, ops.zeros_like(x[:, 0]))


@functools.cache
def anomalies_in(k: int) -> Part:
    """The anomaly score of a model that predicts in `k` steps. Cached, since programs are found by it."""
    return functools.partial(_anomalies, k=k)


def _anomalies(stack: Stack, x: Tensor, k: int) -> Tensor:
    """For each feature, its surprise given the others. A wide table hides several columns at a time."""
    machine, observed = stack.levels[0], ops.logical_not(ops.isnan(x))
    units = machine.visible
    x, outside = units.nearest_valid(ops.where(observed, x, ops.zeros_like(x)))
    v, folds = units.standardize(x), np.arange(x.shape[1]) // units.group_width % _MOST_FOLDS
    fold = ops.convert_to_tensor(folds, ops.dtype(x))

    def step(i: Tensor, total: Tensor) -> Tensor:
        is_due = ops.equal(fold, ops.cast(i, x.dtype))
        surprise = units.surprise(v, _field(machine, v, ops.logical_and(observed, ops.logical_not(is_due)), k))
        return ops.where(is_due, surprise, total)

    return backend.loop(int(folds.max()) + 1, step, ops.zeros_like(x)) + outside + units.remoteness(v) / 2
