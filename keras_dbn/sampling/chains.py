"""Compiled chains. They take a machine as an argument, so models of one form and shape share a program."""

import itertools
from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend, compiled, next_key
from keras_dbn.core import Machine, in_chunks
from keras_dbn.data import Rows
from keras_dbn.samplers import Sampler
from keras_dbn.sampling import annealing

# One key serves a whole call; these keep its stages independent.
_START, _CHAIN, _COMPLETION, _CLAMPED, _DESCENT, _JUMP = range(6)
# Up to this size tempering is cheap. Far above it, neighbouring temperatures would also be too unlike to swap.
MOST_TEMPERED_WEIGHTS = 2**17


def is_small(machine: Machine) -> bool:
    """Whether tempering and annealing can find this machine's modes."""
    return machine.coupling.links <= MOST_TEMPERED_WEIGHTS


@compiled
def from_base_rates(machine: Machine, count: int, key: Tensor) -> Tensor:
    """Hidden states for `count` visible rows drawn from independent units."""
    noise = Noise(key).at(_START)
    return machine.sample_hidden(machine.hidden_field(machine.sample_base(count, noise)), noise)


def _emit(machine: Machine, h: Tensor, mean: bool, noise: Noise) -> Tensor:
    if mean:
        return machine.data_mean(machine.visible_field(h))
    return machine.visible.draw(machine.visible_field(h), noise)


@compiled
def draw(machine: Machine, sampler: Sampler, h: Tensor, steps: Tensor, mean: bool, key: Tensor) -> Tensor:
    """Rows of data, or their means, after `steps` transitions from the hidden states `h`."""
    noise = Noise(key).at(_CHAIN)
    return _emit(machine, sampler.positions(sampler.run(machine, sampler.start_at(h), steps, noise)), mean, noise)


@compiled
def from_states(machine: Machine, v: Tensor, key: Tensor) -> Tensor:
    """Hidden states drawn given the visible states `v`."""
    return machine.sample_hidden(machine.hidden_field(v), Noise(key).at(_START))


@compiled
def _jump(machine: Machine, h: Tensor, landmarks: Tensor, steps: Tensor, key: Tensor) -> Tensor:
    """Gibbs steps, each followed by a jump towards the modes of the hidden states `landmarks`."""
    noise = Noise(key).at(_JUMP)
    fields, noise_at = machine.hidden_field(machine.sample_visible(landmarks, noise)), noise.by_step()

    def step(i: Tensor, state: Tensor) -> Tensor:
        draws = noise_at(i)
        return machine.jump(machine.sweep(state, draws), fields, draws)

    return backend.loop(steps, step, h)


def balanced(machine: Machine, known: Tensor, size: int, steps: int, key: Tensor) -> tuple[Tensor, int]:
    """Hidden states in the modes' shares, and how many of the `steps` are left.

    Annealing can miss a narrow mode that the `known` states have found, and the other way round, so jumps aim at both.
    """
    annealed, jumps = steps * 3 // 4, steps // 10
    h = from_states(machine, annealing.population(machine, size, annealed, key), key)
    landmarks = ops.concatenate([h[: known.shape[0]], known])
    return _jump(machine, h, landmarks, backend.trip_count(jumps), key), steps - annealed - jumps


@compiled
def complete(machine: Machine, x: Tensor, steps: Tensor, mean: bool, chunk: Tensor, key: Tensor) -> Tensor:
    """For rows with NaN in their gaps, the conditional mean of the states, or a draw of the data."""
    noise = Noise(key).at(_COMPLETION).at(chunk)
    sample, means = machine.complete(*machine.visible.known_states(x), steps, noise)
    return means if mean else _emit(machine, machine.sample_hidden(machine.hidden_field(sample), noise), False, noise)


@compiled
def clamp(machine: Machine, h: Tensor, clamped: Tensor, steps: Tensor, key: Tensor) -> Tensor:
    """Hidden states after Gibbs sampling with the entries of `clamped` that are not NaN kept fixed."""
    noise_at = Noise(key).at(_CLAMPED).by_step()

    def hold(state: Tensor) -> Tensor:
        return ops.where(ops.isnan(clamped), state, clamped)

    return backend.loop(steps, lambda i, state: hold(machine.sweep(state, noise_at(i))), hold(h))


@compiled
def restored(machine: Machine, v: Tensor) -> Tensor:
    """The rows of data that visible states stand for."""
    return machine.visible.restore(v)


@compiled
def _descend(machines: Sequence[Machine], h: Tensor, mean: bool, key: Tensor) -> Tensor:
    for depth, machine in reversed(list(enumerate(machines))):
        h = _emit(machine, h, mean and depth == 0, Noise(key).at(_DESCENT).at(depth))
    return h


def top_down(machines: Sequence[Machine], h: np.ndarray, mean: bool, key: np.ndarray) -> np.ndarray:
    """A belief network's pass from hidden states of the last machine to rows of data, or their means."""
    keys = itertools.chain([key], (next_key(key, number) for number in itertools.count()))
    return in_chunks(lambda own: _descend(machines, own, mean, next(keys)), Rows.from_array(h.reshape(len(h), -1)))
