"""Compiled chains. They take parameters as arguments, so models of one shape share a program."""

from keras import ops

from keras_dbn import backend
from keras_dbn.backend import Tensor
from keras_dbn.energy import Machine
from keras_dbn.noise import Noise
from keras_dbn.samplers import Sampler

# One key serves a whole call; these keep its stages independent.
_START, _CHAIN, _COMPLETION, _CLAMPED, _DESCENT = range(5)


@backend.compiled
def from_base_rates(machine: Machine, count: int, key: Tensor) -> Tensor:
    """Hidden states for visible rows drawn from independent units."""
    noise = Noise(key).at(_START)
    return machine.sample_hidden(machine.hidden_field(machine.sample_base(count, noise)), noise)


@backend.compiled
def from_visible(machine: Machine, v: Tensor, key: Tensor) -> Tensor:
    return machine.sample_hidden(machine.hidden_field(v), Noise(key).at(_START))


def _emit(machine: Machine, h: Tensor, mean: bool, noise: Noise) -> Tensor:
    return machine.visible.mean(machine.visible_field(h)) if mean else machine.sample_visible(h, noise)


@backend.compiled
def draw(machine: Machine, sampler: Sampler, h: Tensor, steps: Tensor, mean: bool, key: Tensor) -> Tensor:
    """Visible states, or their means, after `steps` transitions from the hidden states `h`."""
    noise = Noise(key).at(_CHAIN)
    chains = sampler.run(machine, ops.repeat(h, sampler.states_per_chain, axis=0), steps, noise)
    return _emit(machine, chains[:: sampler.states_per_chain], mean, noise)


@backend.compiled
def complete(machine: Machine, v: Tensor, steps: Tensor, chunk: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    return machine.complete(v, steps, Noise(key).at(_COMPLETION).at(chunk))


@backend.compiled
def clamp(machine: Machine, h: Tensor, held: Tensor, steps: Tensor, key: Tensor) -> Tensor:
    """Hidden states after Gibbs sampling with the entries of `held` that are not NaN kept fixed."""
    noise_at = Noise(key).at(_CLAMPED).by_step()

    def hold(state: Tensor) -> Tensor:
        return ops.where(ops.isnan(held), state, held)

    return backend.loop(steps, lambda i, state: hold(machine.gibbs_step(state, noise_at(i))), hold(h))


@backend.compiled
def descend(machine: Machine, h: Tensor, mean: bool, depth: Tensor, key: Tensor) -> Tensor:
    """One layer of a belief network's top-down pass."""
    return _emit(machine, h, mean, Noise(key).at(_DESCENT).at(depth))
