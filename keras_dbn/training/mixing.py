"""Watches an RBM's persistent chains, and acts when they stop mixing or the model collapses."""

import warnings

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, backend, compiled, noise
from keras_dbn.core import Machine
from keras_dbn.data import DataStats, pad
from keras_dbn.sampling import is_small
from keras_dbn.training.schedule import Watch
from keras_dbn.training.trainer import Trainer

_PROBE_STEPS, _PROBE_CHAINS = 32, 50
# Chains whose hidden states still correlate this much after the probe's steps are stuck in their modes.
_STUCK = 0.4
_SLOWEST = 1 / 16
_FIRST_LOOK, _SMALL_PERIOD, _LARGE_PERIOD = 50, 500, 2000


@compiled
def _probe(machine: Machine, h: Tensor, x: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """How far chains remember their start, and the most by which the model can beat independent units on `x`."""
    draws, count = noise.Noise(key), h.shape[0]
    fresh = machine.sample_hidden(machine.hidden_field(machine.sample_base(count, draws)), draws)
    noise_at = draws.by_step()
    ends = backend.loop(_PROBE_STEPS, lambda i, state: machine.sweep(state, noise_at(i)), ops.concatenate([h, fresh]))
    before, after = (state - ops.mean(state, axis=0) for state in (h, ends[:count]))
    memory = ops.divide_no_nan(ops.sum(before * after), ops.sqrt(ops.sum(before**2) * ops.sum(after**2)))

    # No row is likelier than its odds against the likeliest state that a chain has found.
    v, data = machine.sample_visible(ends, draws), machine.visible.standardize(x)
    lowest, typical = (machine.free_energy(rows, machine.hidden_field(rows)) for rows in (v, data))
    independent = ops.mean(machine.visible.log_prob(data, machine.base_bias))
    return memory, ops.min(lowest) - ops.mean(typical) - independent


class MixingWatch(Watch):
    """Tempers stuck chains. After a collapse, goes back to the last sound weights, and tempers or halves the rate."""

    def __init__(self, trainer: Trainer, stats: DataStats) -> None:
        self._trainer, self._stats, self._collapsed = trainer, stats, False
        self._is_small = is_small(trainer.model.network.stack().machine)
        self._forget()

    def _forget(self) -> None:
        self._trainer.progress.snapshots.pop("sound", None)
        self._trainer.progress.mixing.slowed = 1.0

    def look(self, at_end: bool = False) -> None:
        trainer, found = self._trainer, self._trainer.progress.mixing
        steps, last = trainer.state.step_count(), found.looked_at
        wait = np.clip(last, _FIRST_LOOK, _SMALL_PERIOD) if self._is_small else _LARGE_PERIOD
        if steps - last < wait and not (at_end and steps > last > 0):
            return
        found.looked_at, generator = steps, trainer.generator()
        key, x = noise.make_key(steps), pad(self._stats.typical(2 * _PROBE_CHAINS), 2 * _PROBE_CHAINS)
        h = generator.starting_states(_PROBE_CHAINS, key)
        memory, lead = map(float, _probe(generator.machine, h, x, key))
        # For real values the bound is off by a mode's volume, at most a nat or two for each feature.
        self._collapsed = lead < -5 - (0 if generator.machine.visible.bounds else 2 * x.shape[1])
        can_temper = self._is_small and not found.tempering
        if not self._collapsed:
            trainer.snapshot("sound")
        elif trainer.restore("sound") and not can_temper:
            found.slowed = max(found.slowed / 2, _SLOWEST)
        if can_temper and (self._collapsed or memory > _STUCK):
            found.tempering = True
            sampler = trainer.rule.sampler  # type: ignore[attr-defined]
            starts = ops.convert_to_tensor(pad(backend.to_numpy(h), sampler.persistent_chains))
            trainer.state.assign(sampler.start_at(starts))

    def finish(self) -> None:
        self.look(at_end=True)
        if self._collapsed:
            kept = "It keeps the last weights that were sound. " * ("sound" in self._trainer.progress.snapshots)
            failure = f"Training `{self._trainer.model.network.name}` failed: it became worse than independent units."
            advice = 'Lower the learning rate, or fit with `epochs="auto"`.'
            warnings.warn(f"{failure} {kept}{advice}", RuntimeWarning, stacklevel=2)
        self._forget()
