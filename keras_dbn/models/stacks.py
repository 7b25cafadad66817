"""What makes a list of layers a stack."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_dbn import settings
from keras_dbn.couplings import Coupling, Dense
from keras_dbn.data import checks
from keras_dbn.models.level import Level


class Owned(tuple[Level, ...]):
    """Levels for a model's constructor to use as they are, and not to copy."""


def widths_or_layers(layers: object) -> list[Any]:
    """A list of positive integers and distinct layers."""
    listed = list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else []
    if not listed:
        raise ValueError(f"`layers` must be a list of widths or layers, such as [500, 30]. Received: {layers!r}")
    for index, layer in enumerate(listed):
        if not (isinstance(layer, Level) or settings.passes(settings.check_count, "width", layer)):
            kinds = "a positive width, an RBM or a denoising layer"
            raise ValueError(f"`layers[{index}]` must be {kinds}. Received: {layer!r}")
        listed[index] = layer if isinstance(layer, Level) else int(layer)
    names = [layer.name for layer in listed if isinstance(layer, Level)]
    if len(set(names)) < len(names):
        raise ValueError(f"Each layer must appear once, under a name of its own. Received: {names}")
    return listed


def link(layers: Sequence[Level]) -> None:
    """Tells each layer its place in the stack. Raises unless each can take the output of the one below."""
    for lower, upper in itertools.pairwise(layers):
        lower.place = dataclasses.replace(lower.place, has_above=True)
        upper.stack_on(lower.hidden)
        if lower.variable_dtype != upper.variable_dtype:
            types = {layer.name: layer.variable_dtype for layer in (lower, upper)}
            raise ValueError(f"Give every layer the same `dtype`. Received weights of the types {types}")
        takes, gives = upper.input_units.bounds, lower.hidden.bounds
        if takes is not None and (gives is None or gives[0] < takes[0] or gives[1] > takes[1]):
            raise ValueError(
                f"The {upper.input_units} visible units of `{upper.name}` cannot take the output of the "
                f'{lower.hidden} hidden units of `{lower.name}`. Give it `visible="gaussian"`.'
            )
    check_shapes(layers)


def check_shapes(layers: Sequence[Level], row_shape: tuple[Any, ...] | None = None) -> None:
    """Raises unless each layer can take rows of the shape that the one below gives, as far as those are known."""
    shape = row_shape
    if shape:
        layers[0].compute_output_shape((None, *shape))
    for lower, upper in itertools.pairwise(layers):
        if not (shape or lower.built or isinstance(lower.coupling, Dense)):
            continue
        shape = lower.compute_output_shape((None, *(shape or (1,))))[1:]
        try:
            upper.visible.check_width(math.prod(shape))
            if upper.built:
                checks.check_width(shape, upper.row_shape, upper.name)
            upper.compute_output_shape((None, *shape))
        except ValueError as reason:
            gives = f"`{lower.name}` gives rows of shape {shape}"
            raise ValueError(f"The layers do not chain: {gives}, but {reason}") from None


def coupling_of(level: Level) -> Coupling:
    """With its number of units and, once the level is built, its row shape."""
    return level.level_weights().coupling if level.built else level.coupling.sized((), units=level.units)


def dtype_policy(listed: Sequence[Any]) -> keras.DTypePolicy:
    """That of the first layer among widths and layers, or Keras's global one."""
    policies = (layer.dtype_policy for layer in listed if isinstance(layer, Level))
    return next(policies, keras.config.dtype_policy())


def layer_seed(seed: int | None, index: int) -> int | None:
    return None if seed is None else seed * 1000 + index + 1
