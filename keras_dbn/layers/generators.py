"""The two ways in which a model draws, fills in and scores rows. Its sampler decides which."""

import dataclasses
import math
from typing import Any

import numpy as np
from keras import ops

from keras_dbn import annealing, chains, ordered, samplers
from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.data.rows import Rows, pad
from keras_dbn.machine import Stack
from keras_dbn.models.base import Model
from keras_dbn.models.inference import in_chunks
from keras_dbn.training.mixing import is_small

# One chain tends to stay with its first guess, so a mean needs several.
_CHAINS_FOR_MEAN = 10
_SMALLEST_POPULATION, _LARGEST_POPULATION = 256, 4096
_LANDMARKS = 100
# Whole blocks, so that a few compiled programs serve every number of rows.
_CHAIN_BLOCK, _CHAINS_AT_ONCE = 128, 1024
_JUDGING_CHAINS, _JUDGING_STEPS, _JUDGED_ROWS = 32, 3000, 6000


@dataclasses.dataclass(frozen=True)
class ByChains:
    """Gibbs sampling and the free energy. Rows are flat, with NaN for a gap."""

    model: Any

    def sample(self, count: int, steps: int, sampler: Any, start: Any, mean: bool, key: np.ndarray) -> np.ndarray:
        model, machine = self.model, self.model._generator()
        # In a large model neither annealing nor jumps find the modes, and its training chains are the best start.
        balances = sampler is None and start is None and machine.hidden.has_energy
        balances = balances and (is_small(machine) or not model._has_chains())
        sampler = samplers.PCD() if balances else model._suited(samplers.get(sampler or model.sampler))
        starts = None if start is None else next(model._inference.read(start, whole=True).read(count, None)).x
        largest = model._rows_at_once(_LARGEST_POPULATION)
        size = math.ceil(count / math.ceil(count / largest))
        size = max(size, min(_SMALLEST_POPULATION, largest)) if balances else size
        drawn = np.empty((count, math.prod(model.row_shape)), model.variable_dtype)
        for first in range(0, count, size):
            key, left = noise.next_key(key, first) if first else key, steps - 1
            if balances:
                h, left = chains.balanced(machine, model._starting_states(_LANDMARKS, key), size, left, key)
            elif starts is None:
                h = model._starting_states(size, key)
            else:
                x = ops.convert_to_tensor(starts[(first + np.arange(size)) % len(starts)])
                h = chains.from_states(machine, machine.visible.standardize(x), key)
            x = chains.draw(machine, sampler, h, backend.trip_count(left), mean, key)
            drawn[first : first + size] = backend.to_numpy(x)[: count - first]
        return drawn

    def _completed(self, x: np.ndarray, steps: int, mean: bool, key: np.ndarray) -> np.ndarray:
        machine, length, numbers = self.model._generator(), backend.trip_count(steps), iter(range(len(x)))
        return in_chunks(
            lambda chunk: chains.complete(machine, chunk, length, mean, np.int32(next(numbers)), key),
            Rows.from_array(x),
            self.model._rows_at_once(min(len(x) + -len(x) % _CHAIN_BLOCK, _CHAINS_AT_ONCE)),
        )

    def draws(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return self._completed(x, steps, False, key)

    def mean_states(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        states = self._completed(np.repeat(x, _CHAINS_FOR_MEAN, axis=0), steps, True, key)
        return states.reshape(len(x), _CHAINS_FOR_MEAN, -1).mean(axis=1)

    def best_guess(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return backend.to_numpy(self.model._generator().visible.restore(ops.array(self.mean_states(x, steps, key))))

    def anomalies(self, stack: Stack, x: Tensor) -> Tensor:
        return stack.energy_anomalies(x) if stack.machine.hidden.has_energy else stack.error_anomalies(x)

    def held_out_score(self, rows: Rows) -> float:
        """The likelihood by the less flattering direction of a short annealing."""
        if not self.model._is_generative() or rows.missing or rows.table is None:
            return Model._held_out_score(self.model, rows)
        machine, key = self.model._generator().at_full_precision(), noise.make_key(0)
        weights, v = map(backend.to_numpy, annealing.log_weight(self.model._stack(), rows.table.x, 0, key))
        estimate = annealing.log_partition(machine, pad(v, _JUDGING_CHAINS), _JUDGING_STEPS, key)
        return float(np.average(weights, weights=rows.table.weight + 1e-30)) - max(estimate.forward, estimate.reverse)


class ByColumns(ByChains):
    """Mean-field predictions of hidden cells, which is what `samplers.Masked` trains. It needs no `steps`."""

    def sample(self, count: int, steps: int, sampler: Any, start: Any, mean: bool, key: np.ndarray) -> np.ndarray:
        if sampler is not None or start is not None or mean:
            raise ValueError(
                f"`{self.model.name}` draws one column after another, so it takes no `sampler`, `start` or `mean`. "
                'Fix columns with `given`, or train with `sampler="pcd"`.'
            )
        return self.draws(
            np.full((count, math.prod(self.model.row_shape)), np.nan, self.model.variable_dtype), steps, key
        )

    def _turns(self, wanted: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Any]:
        turns = ordered.random_turns(wanted, self.model.visible.group_width, rng)
        return turns, backend.trip_count(int(turns.max()) + 1)

    def draws(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        if not self.model.visible.generates:
            raise ValueError(f"{self.model.visible} units predict features, but cannot draw them. Use the best guess.")
        machine, rng = self.model._machine(), np.random.default_rng(key.astype("uint32"))

        def draw(chunk: np.ndarray) -> Tensor:
            own = noise.next_key(key, int(rng.integers(2**31)))
            return ordered.draw(machine, self.model.sampler.k, chunk, *self._turns(np.isnan(chunk), rng), own)

        return in_chunks(draw, Rows.from_array(x))

    def mean_states(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return self.model._inference.states(x)

    def best_guess(self, x: np.ndarray, steps: int, key: np.ndarray) -> np.ndarray:
        return self.model._inference.rows_of("impute", Rows.from_array(x))

    def log_probabilities(self, rows: Rows, key: np.ndarray) -> np.ndarray:
        """Each row's under an order of its own."""
        machine, rng, k = self.model._machine(), np.random.default_rng(key.astype("uint32")), self.model.sampler.k
        return in_chunks(lambda x: ordered.log_probability(machine, k, x, *self._turns(~np.isnan(x), rng)), rows)

    def anomalies(self, stack: Stack, x: Tensor) -> Tensor:
        if not self.model.visible.generates:
            return stack.error_anomalies(x)
        return ordered.anomalies(stack.levels[0], self.model.sampler.k, x)

    def held_out_score(self, rows: Rows) -> float:
        """Few rows are judged many times, with other cells hidden."""
        assert rows.table is not None
        copies = int(np.clip(_JUDGED_ROWS // len(rows.table.x), 1, max(1, 2**22 // rows.table.x.size)))
        table = rows.table.map(lambda array: pad(array, copies * len(array)))
        return super().held_out_score(Rows.from_table(table, rows.shape, missing=rows.missing))
