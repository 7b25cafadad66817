"""Samples of a generative model, with some of one layer's units held."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_dbn import chains, samplers
from keras_dbn.backend import backend
from keras_dbn.models import dbn

# A bias that no input to a discrete unit outweighs.
_OVERWHELMING = 1e4


def states(level: Any, units: np.ndarray, others_off: bool, on: bool = True) -> np.ndarray:
    """A row of hidden states for each of `units`, with NaN for those that are free."""
    groups, off = level.hidden.group_states(), (level.hidden.bounds or (0,))[0]
    group = 1 if groups is None else groups.shape[1]
    columns, places = np.arange(np.prod(level.code_shape)), level._coupling.central(units)[:, None]
    rest = np.where((columns // group == places // group) | others_off, off, np.nan)
    return np.where(columns == places, 1 if on else off, rest).astype(level.variable_dtype)


def in_belief_network(rbms: Sequence[Any], held: np.ndarray, steps: int, mean: bool, key: np.ndarray) -> np.ndarray:
    """The last of `rbms` is the top of the network."""
    if np.isnan(held).any():
        start = rbms[-1]._starting_states(len(held), key)
        held = chains.clamp(rbms[-1]._generator(), start, held, backend.trip_count(steps), key)
    return dbn.top_down(rbms, held, mean, key)


def in_deep_machine(model: Any, index: int, held: np.ndarray, steps: int, mean: bool, key: np.ndarray) -> np.ndarray:
    """The whole machine runs, with each row's own biases on the hidden layer `index`."""
    machine = model._generator()
    layer, widths = index + 1, machine.coupling.widths
    margins = sum(widths[layer % 2 : layer : 2]), sum(widths[layer + 2 :: 2])
    push = _OVERWHELMING * np.pad((held > 0).astype(held.dtype) - (held <= 0), [(0, 0), margins])
    values = list(machine.values)
    values[layer % 2] = values[layer % 2] | {"bias": values[layer % 2]["bias"] + ops.convert_to_tensor(push)}
    start, length = model._starting_states(len(held), key), backend.trip_count(steps)
    return backend.to_numpy(
        chains.draw(machine._replace(values=tuple(values)), samplers.PCD(), start, length, mean, key)
    )
