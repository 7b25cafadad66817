"""Samplers: where the model's side of the learning signal comes from, and how `sample` explores."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core import Machine
from keras_dbn.units import Units

__all__ = ["CD", "PCD", "Adaptive", "Masked", "ParallelTempering", "Phases", "Sampler", "get"]

State = dict[str, Tensor]
# The decay keeps a gap from closing altogether at a temperature that no swap can cross.
_LADDER_RATE, _LADDER_DECAY = 0.05, 0.002


class Phases(NamedTuple):
    """What one update needs from a sampler."""

    data_field: Tensor
    """The hidden field of each data row, as (rows, hidden units)."""
    model_visible: Tensor
    """States drawn from the model, as (chains, visible units)."""
    model_field: Tensor
    """Their hidden fields."""
    state: State
    logs: dict[str, Tensor]


@dataclasses.dataclass(frozen=True)
class Sampler(settings.Component, abc.ABC):
    """Base class of samplers. The state is tensors by name, of any shapes; "chains" holds hidden states."""

    k: int = 1
    """Gibbs steps per update."""
    log_names: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        settings.check_count("k", self.k)

    def tempered(self, devices: int) -> "Sampler":
        """The sampler to go on with once the chains have been found stuck."""
        return self

    def check(self, hidden: Units) -> None:
        """Raises if it cannot work with these hidden units."""

    @property
    def persistent_chains(self) -> int:
        """How many chains carry over between updates; 0 if each starts at a data row."""
        return 0

    def rows_per_update(self, batch_size: int) -> float:
        """How many rows it takes up and down in one update."""
        return self.k * (self.persistent_chains or batch_size)

    def init(self, machine: Machine) -> dict[str, np.ndarray]:
        """The state that training starts with, and that is saved with the model."""
        return {}

    @abc.abstractmethod
    def phases(self, machine: Machine, data: Tensor, state: State, noise: Noise) -> Phases:
        """Advances the state for one update on the rows `data`."""

    def start_at(self, h: Tensor) -> State:
        """A state with one chain at each row of `h`."""
        return {"chains": h}

    def positions(self, state: State) -> Tensor:
        """The hidden state of each chain."""
        return state["chains"]

    def step(self, machine: Machine, state: State, noise: Noise) -> State:
        """One transition that leaves the model's distribution unchanged."""
        return {"chains": machine.sweep(state["chains"], noise)}

    def run(self, machine: Machine, state: State, steps: Tensor, noise: Noise) -> State:
        noise_at = noise.by_step()
        return backend.loop(steps, lambda i, carry: self.step(machine, carry, noise_at(i)), state)


@settings.component
class CD(Sampler):
    """Contrastive divergence: `k` Gibbs steps from each data row. Good for features, poor for samples.

    `sample_visible=False` reconstructs with means, as Hinton and Salakhutdinov do.
    `sample_hidden=False` drives the reconstruction with hidden means.
    """

    sample_visible: bool = True
    sample_hidden: bool = True

    def phases(self, machine: Machine, data: Tensor, state: State, noise: Noise) -> Phases:
        noise_at = noise.by_step()

        def reconstruct(i: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            draws, field = noise_at(i), carry[1]
            h = machine.sample_hidden(field, draws) if self.sample_hidden else machine.hidden.mean(field)
            if self.sample_visible:
                v = machine.sample_visible(h, draws)
            else:
                v = machine.visible.mean(machine.visible_field(h))
            return v, machine.hidden_field(v)

        data_field = machine.hidden_field(data)
        visible, field = backend.loop(self.k, reconstruct, (data, data_field))
        return Phases(data_field, visible, field, {}, {})


@dataclasses.dataclass(frozen=True)
class _Persistent(Sampler):
    num_chains: int = 100
    _state_names: ClassVar[tuple[str, ...]] = ("chains",)

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check_count("num_chains", self.num_chains)

    @property
    def persistent_chains(self) -> int:
        return self.num_chains

    def init(self, machine: Machine) -> dict[str, np.ndarray]:
        off = ops.zeros((self.num_chains, machine.widths[1]), machine.dtype)
        return {name: backend.to_numpy(value) for name, value in self.start_at(off).items()}

    def _run_locally(self, machine: Machine, state: State, noise: Noise) -> State:
        """Moves this device's chains `k - 1` steps. The caller takes the last, whose fields it needs."""
        own = {name: state[name] for name in self._state_names} | {"chains": backend.local_rows(state["chains"])}
        return self.run(machine, own, self.k - 1, noise)


@settings.register
class PCD(_Persistent):
    """Persistent CD (Tieleman 2008): `num_chains` chains, whatever the batch, move `k` steps per update."""

    def phases(self, machine: Machine, data: Tensor, state: State, noise: Noise) -> Phases:
        visible = machine.sample_visible(self._run_locally(machine, state, noise)["chains"], noise)
        # One tall product reads the kernel once, and its lower half also starts the next update.
        fields = machine.hidden_field(ops.concatenate([data, visible]))
        data_field, field = fields[: ops.shape(data)[0]], fields[ops.shape(data)[0] :]
        return Phases(data_field, visible, field, {"chains": backend.all_rows(machine.sample_hidden(field, noise))}, {})


@settings.component
class ParallelTempering(_Persistent):
    """PCD in which each chain is a ladder of `num_temperatures` states that swap with their neighbours.

    The ladder runs from the model to independent units, where modes merge. It starts even and, if `adaptive`,
    moves until all neighbours swap equally often. Training logs `swap_rate`; below about 0.1, add temperatures.
    """

    num_temperatures: int = 10
    adaptive: bool = False
    log_names: ClassVar[tuple[str, ...]] = ("swap_rate",)
    _state_names = ("chains", "log_gaps")

    def __post_init__(self) -> None:
        super().__post_init__()
        settings.check_count("num_temperatures", self.num_temperatures, 2)

    def check(self, hidden: Units) -> None:
        if not hidden.has_energy:
            raise ValueError(f'{self} compares energies, and {hidden} units have none. Use "cd" or "pcd".')

    def rows_per_update(self, batch_size: int) -> float:
        return 1.5 * self.k * self.num_chains * self.num_temperatures  # swaps take half as long again

    def start_at(self, h: Tensor) -> State:
        even = ops.zeros((self.num_temperatures - 1,), h.dtype)
        return {"chains": ops.repeat(h, self.num_temperatures, axis=0), "log_gaps": even}

    def positions(self, state: State) -> Tensor:
        return state["chains"][:: self.num_temperatures]

    def _sweep(self, machine: Machine, state: State, noise: Noise) -> tuple[State, Tensor, Tensor, Tensor]:
        """A Gibbs step at every temperature, with swaps between even pairs and then odd pairs."""
        chains, rungs = state["chains"], self.num_temperatures
        rows = np.arange(chains.shape[0], dtype=backend.index)
        rung = rows % rungs
        gaps_above = ops.cast(rung[:, None] <= np.arange(rungs - 1), chains.dtype)
        beta = ops.sum(gaps_above * ops.softmax(state["log_gaps"]), axis=1, keepdims=True)
        visible = machine.sample_visible(chains, noise, beta)
        field = machine.hidden_field(visible)
        went_up = 0.0
        for parity in (0, 1):
            move = np.where(rung % 2 == parity, 1, -1)
            partner = np.where((rung + move >= 0) & (rung + move < rungs), rows + move, rows).astype(backend.index)
            gain = machine.free_energy_drop(visible, field, beta, ops.take(beta, partner, axis=0))
            draw = ops.take(noise.uniform(gain), np.minimum(rows, partner))
            accepted = ops.logical_and(ops.log(draw) < gain + ops.take(gain, partner), partner != rows)
            source = ops.where(accepted, partner, rows)
            visible, field = ops.take(visible, source, axis=0), ops.take(field, source, axis=0)
            went_up += ops.cast(ops.logical_and(accepted, partner > rows), chains.dtype)
        rates = ops.mean(ops.reshape(went_up, (-1, rungs)), axis=0)[:-1]
        state = state | {"chains": machine.sample_hidden(field, noise, beta)}
        return state, visible[::rungs], field[::rungs], rates

    def step(self, machine: Machine, state: State, noise: Noise) -> State:
        return self._sweep(machine, state, noise)[0]

    def phases(self, machine: Machine, data: Tensor, state: State, noise: Noise) -> Phases:
        state, visible, field, rates = self._sweep(machine, self._run_locally(machine, state, noise), noise)
        state["chains"] = backend.all_rows(state["chains"])
        rates = backend.sum_over_replicas(rates) / backend.replica_count()
        if self.adaptive:  # Vousden, Farr and Mandel 2016
            state["log_gaps"] = (1 - _LADDER_DECAY) * state["log_gaps"] + _LADDER_RATE * (rates - ops.mean(rates))
        return Phases(machine.hidden_field(data), visible, field, state, dict.fromkeys(self.log_names, ops.mean(rates)))


@settings.register
class Adaptive(PCD):
    """PCD, until training finds that the chains have stopped mixing; then adaptive tempering, if the model is small."""

    def tempered(self, devices: int) -> ParallelTempering:
        return _Leaping(self.k, math.ceil(self.num_chains / 2 / devices) * devices, adaptive=True)


class _Leaping(ParallelTempering):
    """Adds jumps towards the batch's rows, for modes so far apart that no ladder joins them."""

    log_names = ()  # a log cannot begin in the middle of a `fit`

    def phases(self, machine: Machine, data: Tensor, state: State, noise: Noise) -> Phases:
        phases = super().phases(machine, data, state, noise)
        own = backend.local_rows(phases.state["chains"])
        ladders = ops.reshape(own, (-1, self.num_temperatures, machine.widths[1]))
        cold = machine.jump(ladders[:, 0], backend.all_rows(phases.data_field), noise)
        chains = ops.reshape(ops.concatenate([cold[:, None], ladders[:, 1:]], axis=1), (-1, machine.widths[1]))
        return phases._replace(state=phases.state | {"chains": backend.all_rows(chains)})


@settings.component
class Masked(settings.Component):
    """No chains: the model learns to predict cells that are hidden from it, in `k` mean-field steps.

    Given as a layer's `sampler`, it selects that learning rule. With `k=1`, what is unknown is simply left out.
    """

    k: int = 2

    def __post_init__(self) -> None:
        settings.check_count("k", self.k)


_NAMES = {"auto": Adaptive, "cd": CD, "masked": Masked, "pcd": PCD, "pt": ParallelTempering}


def get(identifier: Any) -> Sampler | Masked:
    """A sampler from an instance, a config or its name."""
    return settings.resolve(identifier, (Sampler, Masked), _NAMES, "sampler")
