"""The two ways in which a model draws and fills in rows. Its learning rule decides which."""

import abc
import dataclasses
import functools
import itertools
from typing import Any

import numpy as np
from keras import ops

from keras_dbn import samplers
from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.core import Machine, Network, in_chunks, inference
from keras_dbn.data import Rows, chunk_size, pad
from keras_dbn.sampling import annealing, autoregressive, chains

# One chain tends to stay with its first guess, so a mean needs several.
_CHAINS_FOR_MEAN = 10
# How many chains run at once. A population needs to be large to weigh the modes.
_POPULATIONS, _PLAIN_CHAINS, _FILLING_CHAINS = (256, 1024, 4096), (16, 64, 100, 256, 1024, 4096), (128, 512, 1024)
_LANDMARKS = 100
_JUDGING_CHAINS, _JUDGING_STEPS = 32, 3000


@dataclasses.dataclass(frozen=True)
class Generator(abc.ABC):
    """Draws from the weights of one moment. Rows `x` are flat, with NaN for a gap; `key` fixes the noise."""

    network: Network
    machine: Machine
    """The network as one machine, with a base model."""
    training_chains: Tensor
    """Their hidden states, which have mixed already; None if there are none."""

    def starting_states(self, count: int, key: np.ndarray, first: int = 0) -> Tensor:
        """Hidden states for `count` chains to start from: the training chains in turn, from the `first`, if any."""
        if self.training_chains is None:
            return chains.from_base_rates(self.machine, count, key)
        return pad(np.roll(backend.to_numpy(self.training_chains), -first, axis=0), count)

    @abc.abstractmethod
    def sample(self, count: int, steps: int, sampler: Any, start: Any, mean: bool, key: np.ndarray) -> np.ndarray:
        """`count` rows. The other arguments are those of `RBMLayer.sample`."""

    @abc.abstractmethod
    def draws(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        """Rows with a draw in each gap of `x`."""

    @abc.abstractmethod
    def mean_states(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        """The visible states of `x`, with the conditional mean in each gap."""

    @abc.abstractmethod
    def best_guess(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        """Rows with the mean of a number, or the likeliest class, in each gap of `x`."""


@dataclasses.dataclass(frozen=True)
class ByChains(Generator):
    """Gibbs sampling."""

    own_sampler: samplers.Sampler

    def sample(self, count: int, steps: int, sampler: Any, start: Any, mean: bool, key: np.ndarray) -> np.ndarray:
        machine = self.machine
        # In a large model neither annealing nor jumps find the modes, and its training chains are the best start.
        balances = sampler is None and start is None and machine.hidden.has_energy
        balances = balances and (chains.is_small(machine) or self.training_chains is None)
        sampler = samplers.PCD() if balances else samplers.get(sampler or self.own_sampler)
        if not isinstance(sampler, samplers.Sampler):
            raise ValueError(f'`{self.network.name}` draws by chains, and {sampler} has none. Use "pcd" or "pt".')
        sampler.check(machine.hidden)
        starts = None if start is None else next(inference.read(self.network, start, whole=True).read(count, None)).x
        size = chunk_size(count, [*map(self.network.rows_at_once, _POPULATIONS if balances else _PLAIN_CHAINS)])
        drawn = np.empty((count, self.network.width), self.network.dtype)
        for first in range(0, count, size):
            key, left = noise.next_key(key, first) if first else key, steps - 1
            if balances:
                h, left = chains.balanced(machine, self.starting_states(_LANDMARKS, key), size, left, key)
            elif starts is None:
                h = self.starting_states(size, key, first)
            else:
                x = ops.convert_to_tensor(starts[(first + np.arange(size)) % len(starts)])
                h = chains.from_states(machine, machine.visible.standardize(x), key)
            x = chains.draw(machine, sampler, h, backend.trip_count(left), mean, key)
            drawn[first : first + size] = backend.on_host(x)[: count - first]
        return drawn

    def _completed(self, x: np.ndarray, steps: int, mean: bool, key: np.ndarray) -> np.ndarray:
        size, numbers = self.network.rows_at_once(chunk_size(len(x), _FILLING_CHAINS)), itertools.count()

        def complete(chunk: np.ndarray) -> Tensor:
            length, number = backend.trip_count(steps), np.int32(next(numbers))
            return chains.complete(self.machine, pad(chunk, size), length, mean, number, key)

        return in_chunks(complete, Rows.from_array(x), size)

    def draws(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return self._completed(x, steps, False, key)

    def mean_states(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        states = self._completed(np.repeat(x, _CHAINS_FOR_MEAN, axis=0), steps, True, key)
        return states.reshape(len(x), _CHAINS_FOR_MEAN, -1).mean(axis=1)

    def best_guess(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return in_chunks(lambda v: chains.restored(self.machine, v), Rows.from_array(self.mean_states(x, steps, key)))


def quick_log_likelihood(generator: Generator, x: np.ndarray, weight: np.ndarray) -> float:
    """The weighted mean log-likelihood of whole rows, by the less flattering direction of a short annealing."""
    key, network = noise.make_key(0), generator.network
    starts = annealing.log_weights(network, Rows.from_array(pad(x, _JUDGING_CHAINS)), key, states=True)
    estimate = annealing.log_partition(generator.machine.at_full_precision(), starts, _JUDGING_STEPS, key)
    bounds = annealing.log_weights(network, Rows.from_array(x), key)
    return float(np.average(bounds, weights=weight + 1e-30)) - max(estimate.forward, estimate.reverse)


@dataclasses.dataclass(frozen=True)
class ByColumns(Generator):
    """Mean-field predictions of one column after another, in `k` steps each. It has no use for `steps`."""

    k: int

    def sample(self, count: int, steps: int, sampler: Any, start: Any, mean: bool, key: np.ndarray) -> np.ndarray:
        if sampler is not None or start is not None or mean:
            raise ValueError(
                f"`{self.network.name}` draws one column after another, so it takes no `sampler`, `start` or `mean`. "
                'Fix columns with `given`, or train with `sampler="pcd"`.'
            )
        return self.draws(np.full((count, self.network.width), np.nan, self.network.dtype), steps, key)

    def _turns(self, wanted: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
        turns = autoregressive.random_turns(wanted, self.machine.visible.group_width, rng)
        return turns, backend.trip_count(int(turns.max()) + 1)

    def draws(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        if not (units := self.machine.visible).generates:
            raise ValueError(f"{units} units predict features, but cannot draw them. Use the best guess.")
        rng = np.random.default_rng(key.astype("uint32"))

        def draw(chunk: np.ndarray) -> Tensor:
            own = noise.next_key(key, int(rng.integers(2**31)))
            return autoregressive.draw(self.machine, self.k, chunk, *self._turns(np.isnan(chunk), rng), own)

        return in_chunks(draw, Rows.from_array(x))

    def mean_states(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return inference.on_rows(self.network, "states", Rows.from_array(x))

    def best_guess(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return inference.on_rows(self.network, "impute", Rows.from_array(x))

    def log_probabilities(self, rows: Rows, key: np.ndarray) -> np.ndarray:
        """The log-probability of each row's known cells, taken in a random order of its own."""
        rng = np.random.default_rng(key.astype("uint32"))

        of_turns = functools.partial(autoregressive.log_probability, self.machine, self.k)
        return in_chunks(lambda x: of_turns(x, *self._turns(~np.isnan(x), rng)), rows)
