"""Samples of a generative model, with some of one layer's units clamped."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from keras_dbn import samplers
from keras_dbn.backend import Tensor, backend
from keras_dbn.core import Alternating, LevelWeights
from keras_dbn.models import Model, RBMLayer
from keras_dbn.sampling import chains

# A bias that no input to a discrete unit outweighs.
_OVERWHELMING = 1e4


def states(level: LevelWeights, units: np.ndarray, others_off: bool, on: bool = True) -> np.ndarray:
    """A row of hidden states for each of `units`, with NaN for those that are free."""
    groups, off = level.hidden.group_states(), (level.hidden.bounds or (0,))[0]
    group = 1 if groups is None else groups.shape[1]
    columns, places = np.arange(np.prod(level.coupling.code_shape)), level.coupling.central(units)[:, None]
    rest = np.where((columns // group == places // group) | others_off, off, np.nan)
    return np.where(columns == places, 1 if on else off, rest).astype(level.variables["kernel"].dtype)


def in_belief_network(rbms: Sequence[RBMLayer], clamped: np.ndarray, steps: int, mean: bool, key: Tensor) -> np.ndarray:
    """The last of `rbms` is the top of the network."""
    if np.isnan(clamped).any():
        top = rbms[-1].trainer.generator()
        start = top.starting_states(len(clamped), key)
        clamped = backend.to_numpy(chains.clamp(top.machine, start, clamped, backend.trip_count(steps), key))
    return chains.top_down([rbm.level_weights().machine() for rbm in rbms], clamped, mean, key)


def in_deep_machine(model: Model, index: int, clamped: np.ndarray, steps: int, mean: bool, key: Tensor) -> np.ndarray:
    """The whole machine runs, with each row's own biases on the hidden layer `index`."""
    machine = (generator := model.trainer.generator()).machine
    assert isinstance(machine.coupling, Alternating)
    layer, widths = index + 1, machine.coupling.widths
    margins = sum(widths[layer % 2 : layer : 2]), sum(widths[layer + 2 :: 2])
    push = _OVERWHELMING * np.pad((clamped > 0).astype(clamped.dtype) - (clamped <= 0), [(0, 0), margins])
    values = list(machine.values)
    values[layer % 2] = values[layer % 2] | {"bias": values[layer % 2]["bias"] + ops.convert_to_tensor(push)}
    start, length = generator.starting_states(len(clamped), key), backend.trip_count(steps)
    pushed = machine._replace(values=(values[0], values[1]))
    return backend.to_numpy(chains.draw(pushed, samplers.PCD(), start, length, mean, key))
