"""Finds a layer inside any Keras model, and reads its pre-activation."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_dbn.backend import Tensor
from keras_dbn.models.autoencoder import UnrolledAutoencoder
from keras_dbn.weights import TiedWeights


def leaf_layers(model: Any) -> list[keras.Layer]:
    """The layers in order, with nested models opened up and inputs left out."""

    def walk(layer: Any) -> Iterator[keras.Layer]:
        if isinstance(layer, UnrolledAutoencoder):
            yield from layer.blocks
        elif isinstance(layer, keras.Model) and not isinstance(layer, TiedWeights):
            for child in layer.layers:
                yield from walk(child)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer

    return list({id(layer): layer for layer in walk(model)}.values())


def find_layer(layers: list[keras.Layer], layer: int | str) -> int:
    names = [candidate.name for candidate in layers]
    if isinstance(layer, str) and names.count(layer) == 1:
        return names.index(layer)
    if isinstance(layer, numbers.Integral) and -len(layers) <= int(layer) < len(layers):
        return int(layer) % len(layers)
    valid = ", ".join(f"{index}: {name!r}" for index, name in enumerate(names))
    raise ValueError(f"`layer` must be an index or a unique name from {{{valid}}}. Received: layer={layer!r}")


def pre_activation(forward: Callable[[Tensor], Any], layer: keras.Layer, x: Tensor) -> Tensor:
    """What `layer` computes before its nonlinearity during `forward(x)`, as (rows, units).

    A convolution's unit is a channel, averaged over positions. Listening in, instead of cutting a sub-model,
    also reaches the layers of nested and subclassed models; the compiler drops what comes after.
    """
    if isinstance(layer, TiedWeights):
        name = "hidden_field"
    else:
        name = "activation" if callable(vars(layer).get("activation")) else "call"
    original, is_own, heard = getattr(layer, name), name in vars(layer), []

    def listen(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        heard.append(args[0] if name == "activation" else result)
        return result

    vars(layer)[name] = listen
    try:
        forward(x)
    finally:
        vars(layer)[name] = original
        if not is_own:
            del vars(layer)[name]
    if not heard:
        raise ValueError(f"The model's output does not pass through `{layer.name}`. Choose another layer.")
    values = ops.cast(keras.tree.flatten(heard[0])[0], x.dtype)
    if getattr(layer, "data_format", None) == "channels_first":
        values = ops.moveaxis(values, 1, -1)
    return ops.mean(ops.reshape(values, (values.shape[0], -1, values.shape[-1])), axis=1)
