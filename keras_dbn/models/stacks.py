"""What makes a list of layers a stack."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_dbn import settings
from keras_dbn.couplings import Dense
from keras_dbn.data import checks
from keras_dbn.models.level import Level


def widths_or_layers(layers: Any) -> list[Any]:
    """A list of positive integers and distinct layers."""
    listed = list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else []
    if not listed:
        raise ValueError(f"`layers` must be a list of widths or layers, such as [500, 30]. Received: {layers!r}")
    for index, layer in enumerate(listed):
        if not isinstance(layer, Level):
            try:
                listed[index] = settings.check_count("width", layer)
            except ValueError:
                raise ValueError(
                    f"`layers[{index}]` must be a positive width, an RBM or a denoising layer. Received: {layer!r}"
                ) from None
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
            raise ValueError(
                f"`{lower.name}` has {lower.variable_dtype} weights but `{upper.name}` has {upper.variable_dtype}. "
                "Give every layer the same `dtype`."
            )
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
            raise ValueError(
                f"The layers do not chain: `{lower.name}` gives rows of shape {shape}, but {reason}"
            ) from None


def build_chain(layers: Sequence[Level], input_shape: tuple[Any, ...]) -> None:
    check_shapes(layers, tuple(input_shape[1:]))
    for layer in layers:
        if not layer.built:
            layer.build(input_shape)
        input_shape = (None, *layer.code_shape)


def dtype_policy(listed: Sequence[Any]) -> keras.DTypePolicy:
    """That of the first layer among widths and layers, or Keras's global one."""
    policies = (layer.dtype_policy for layer in listed if isinstance(layer, Level))
    return next(policies, keras.config.dtype_policy())


def layer_seed(seed: int | None, index: int) -> int | None:
    return None if seed is None else seed * 1000 + index + 1
