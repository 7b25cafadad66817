"""Watches an RBM's persistent chains, and acts when they stop mixing or the model collapses."""

import warnings
from typing import Any

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.data.rows import pad
from keras_dbn.data.survey import Survey
from keras_dbn.machine import Machine

_PROBE_STEPS, _PROBE_CHAINS = 32, 50
# Chains whose hidden states still correlate this much after the probe's steps are stuck in their modes.
_STUCK = 0.4
_SLOWEST = 1 / 16
# Up to this size tempering is cheap. Far above it, neighbouring temperatures would also be too unlike to swap.
_MOST_TEMPERED_WEIGHTS = 2**17
_FIRST_LOOK, _SMALL_PERIOD, _LARGE_PERIOD = 50, 500, 2000


def is_small(machine: Machine) -> bool:
    return machine.coupling.links <= _MOST_TEMPERED_WEIGHTS


@backend.compiled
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


class MixingWatch:
    """Tempers stuck chains. After a collapse, goes back to the last sound weights, and tempers or halves the rate.

    All that it knows is in the trainer's notes, which are saved, so a resumed run acts alike.
    """

    def __init__(self, rbm: Any, survey: Survey) -> None:
        self._rbm, self._survey = rbm, survey
        self._is_small = is_small(rbm._machine())
        self._collapsed = False
        rbm._trainer.forget_notes("sound", "slowed")

    def look(self, at_end: bool = False) -> None:
        rbm, trainer = self._rbm, self._rbm._trainer
        steps, last = trainer.state.step_count(), int(trainer.notes.get("looked_at", 0))
        wait = np.clip(last, _FIRST_LOOK, _SMALL_PERIOD) if self._is_small else _LARGE_PERIOD
        if steps - last < wait and not (at_end and steps > last > 0):
            return
        trainer.notes["looked_at"] = np.array(steps)
        key, x = noise.make_key(steps), pad(self._survey.typical(2 * _PROBE_CHAINS), 2 * _PROBE_CHAINS)
        h = rbm._starting_states(_PROBE_CHAINS, key)
        memory, lead = map(float, _probe(rbm._generator(), h, x, key))
        # For real values the bound is off by a mode's volume, at most a nat or two for each feature.
        self._collapsed = lead < -5 - (0 if rbm.visible.bounds else 2 * x.shape[1])
        can_temper = self._is_small and "tempering" not in trainer.notes
        if not self._collapsed:
            trainer.note_weights("sound")
        elif trainer.restore_weights("sound") and not can_temper:
            trainer.notes["slowed"] = np.maximum(trainer.notes.get("slowed", 1.0) / 2, _SLOWEST)
        if can_temper and (self._collapsed or memory > _STUCK):
            trainer.notes["tempering"] = np.array(True)
            sampler = trainer.rule.sampler
            trainer.state.assign(sampler.start_at(ops.convert_to_tensor(pad(backend.to_numpy(h), sampler.num_chains))))

    def finish(self, searched: bool) -> None:
        if not searched:  # a search has kept its best weights already
            self.look(at_end=True)
        if self._collapsed and not searched:
            kept = "It keeps the last weights that were sound. " * ("sound_0" in self._rbm._trainer.notes)
            warnings.warn(
                f"Training `{self._rbm.name}` failed: it became worse than independent units. {kept}"
                'Lower the learning rate, or fit with `epochs="auto"`.',
                RuntimeWarning,
                stacklevel=2,
            )
        self._rbm._trainer.forget_notes("sound", "slowed")
