"""Annealing between independent units and a machine: its log Z, and samples in the right shares."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend, compiled
from keras_dbn.core import CHUNK_ROWS, Machine, Network, Stack, in_chunks
from keras_dbn.data import Rows

_STEPS_PER_CALL = 500
_STANDARD_ERRORS = 3
_RESAMPLES = 1000
_SELECTIONS = 20


class LogPartition(NamedTuple):
    """Two estimates of log Z, and an interval around both."""

    forward: float
    reverse: float
    low: float
    high: float
    doubt: float
    """How far the raw estimates lay from each other, or below what is certain."""


@compiled
def _anneal(machine: Machine, v: Tensor, path: Tensor, count: Tensor, call: Tensor, key: Tensor) -> Tensor:
    """Moves each chain `count` steps along its `path`: a first β and a slope. Returns states and log-weights gained."""
    noise_at = Noise(key).at(call).by_step()

    def step(i: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        v, log_weight = carry
        draws, field = noise_at(i), machine.hidden_field(v)
        old, new = (ops.clip(path[:, :1] + path[:, 1:] * ops.cast(at, v.dtype), 0, 1) for at in (i, i + 1))
        log_weight += machine.free_energy_drop(v, field, old, new)
        return machine.sample_visible(machine.sample_hidden(field, draws, new), draws, new), log_weight

    return backend.loop(count, step, (v, ops.zeros_like(v[:, 0])))


def _advance(machine: Machine, v: Tensor, rising: np.ndarray, start: int, end: int, steps: int, key: Tensor) -> Tensor:
    """From step `start` to `end` of `steps`. β runs from 0 to 1 for chains that are `rising`, and back for others."""
    first, slope = np.where(rising, start, steps - start) / steps, np.where(rising, 1, -1) / steps
    path = np.column_stack([first, slope]).astype(machine.dtype)
    v, gained = _anneal(machine, v, path, backend.trip_count(end - start), np.int32(-1 - start), key)
    return v, backend.to_numpy(gained)


@compiled
def _base_states(machine: Machine, count: int, key: Tensor) -> tuple[Tensor, Tensor]:
    """`count` visible states drawn from the base model, and that model's log Z."""
    sides = machine.visible.log_normalizer(machine.base_bias), machine.hidden.log_normalizer(0 * machine.hidden_bias)
    return machine.sample_base(count, Noise(key)), sum(sides)


@compiled
def free_energy(machine: Machine, v: Tensor) -> Tensor:
    return machine.free_energy(v, machine.hidden_field(v))


@compiled
def _log_weight(form: Stack, levels: Sequence[Machine], x: Tensor, call: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    return dataclasses.replace(form, levels=levels).log_weight(x, Noise(key).at(call))


def log_weights(network: Network, rows: Rows, key: np.ndarray, states: bool = False) -> np.ndarray:
    """`Stack.log_weight` at full precision: each row's bound on log p(x) + log Z or, if `states`, its states."""
    stack, calls = network.stack(), itertools.count()
    form, levels = dataclasses.replace(stack, levels=()), [level.at_full_precision() for level in stack.levels]
    size = network.rows_at_once(CHUNK_ROWS)
    return in_chunks(lambda x: _log_weight(form, levels, x, np.int32(next(calls)), key)[states], rows, size)


def log_partition(machine: Machine, starts: np.ndarray, steps: int, key: Tensor, report: Any = int) -> LogPartition:
    """Forwards from the base model (Salakhutdinov and Murray 2008), and back from `starts` (Burda et al. 2015).

    `report` is called with the number of steps done.
    """
    count, rng = len(starts), np.random.default_rng(key.astype("uint32"))
    fresh, base = _base_states(machine, count, key)
    # Both directions run as one batch.
    v, rising, totals = ops.concatenate([fresh, starts]), np.arange(2 * count) < count, np.zeros(2 * count)
    for start in range(0, steps, _STEPS_PER_CALL):
        v, gained = _advance(machine, v, rising, start, end := min(start + _STEPS_PER_CALL, steps), steps, key)
        totals += gained
        report(end)

    up, down = float(base) + totals[:count], float(base) - totals[count:]
    resampled = scipy.special.logsumexp(rng.choice(up, (_RESAMPLES, count)), axis=1)
    # Each reverse run bounds the probability of its own row, so their logarithms are averaged.
    both = np.array([scipy.special.logsumexp(up) - math.log(count), down.mean()])
    margins = _STANDARD_ERRORS * np.array([resampled.std(), down.std(ddof=1) / math.sqrt(count)])
    floor = -math.inf
    if machine.visible.group_states() is not None:  # Z is a sum over states, and these are some of them
        seen = ops.concatenate([v[:count], starts])
        floor = -float(backend.to_numpy(free_energy(machine, seen)).min())
    doubt = float(max(both.max(), floor) - both.min())
    forward, reverse, low, high = np.maximum([*both, min(both - margins), max(both + margins)], floor).tolist()
    return LogPartition(forward, reverse, low, high, doubt)


def population(machine: Machine, size: int, steps: int, key: np.ndarray) -> Tensor:
    """Visible states by population annealing (Hukushima and Iba 2003), in random order.

    Chains cannot cross between modes once β is high. Copying them in proportion to their weights moves
    probability between the modes all the same.
    """
    rng, v = np.random.default_rng(key.astype("uint32")), _base_states(machine, size, key)[0]
    ends = np.unique(np.linspace(0, steps, _SELECTIONS + 1).astype(int)).tolist()
    for start, end in itertools.pairwise(ends):
        v, gained = _advance(machine, v, np.ones(size, bool), start, end, steps, key)
        edges = scipy.special.softmax(gained.astype("float64")).cumsum()
        chosen = np.searchsorted(edges, (np.arange(size) + rng.random()) / size)
        v = ops.take(v, rng.permutation(np.minimum(chosen, size - 1)).astype(backend.index), axis=0)
    return v
