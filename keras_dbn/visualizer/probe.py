"""Finds a layer inside any Keras model, and reads its pre-activation."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import Tensor
from keras_dbn.core import LevelWeights, Machine
from keras_dbn.couplings import Dense
from keras_dbn.models import Level, UnrolledAutoencoder


def leaf_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layers in order, with nested models opened up and inputs left out."""

    def walk(layer: keras.Layer) -> Iterator[keras.Layer]:
        if isinstance(layer, UnrolledAutoencoder):
            yield from layer.blocks
        elif isinstance(layer, keras.Model) and not isinstance(layer, Level):
            for child in layer.layers:
                yield from walk(child)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer

    return list({id(layer): layer for layer in walk(model)}.values())


def models_in(model: keras.Layer) -> Iterator[keras.Model]:
    """The model itself, and those nested in it."""
    if isinstance(model, keras.Model):
        yield model
        for child in model.layers:
            yield from models_in(child)


def wrapped_layers(layers: list[keras.Layer]) -> list[keras.Layer]:
    """The layers inside wrappers and custom layers. They have no index, and are found by name."""

    def inside(layer: keras.Layer) -> list[keras.Layer]:
        members = [one for value in vars(layer).values() for one in (value if isinstance(value, list) else [value])]
        return [] if isinstance(layer, Level) else [one for one in members if isinstance(one, keras.Layer)]

    found, waiting = {id(layer): layer for layer in layers}, list(layers)
    while waiting:
        inner = {id(one): one for layer in inside(waiting.pop(0)) for one in leaf_layers(layer) if id(one) not in found}
        found |= inner
        waiting += inner.values()
    return list(found.values())[len(layers) :]


def find_layer(layers: list[keras.Layer], layer: int | str) -> int:
    """The place of the layer with this index or name, in the list of `layers` followed by their `wrapped_layers`."""
    names = [candidate.name for candidate in layers]
    inner = [candidate.name for candidate in wrapped_layers(layers)]
    if isinstance(layer, str) and layer not in names and inner.count(layer) == 1:
        return len(names) + inner.index(layer)
    if isinstance(layer, str) and names.count(layer) == 1:
        return names.index(layer)
    if isinstance(layer, numbers.Integral) and -len(layers) <= int(layer) < len(layers):
        return int(layer) % len(layers)
    valid = ", ".join(f"{index}: {name!r}" for index, name in enumerate(names))
    raise ValueError(f"`layer` must be an index or a unique name from {{{valid}}}. Received: layer={layer!r}")


def _listen(forward: Callable[[Tensor], Any], layer: keras.Layer, x: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """What the attribute `name` of `layer` takes and gives during `forward(x)`; for a level, its `hidden_field`.

    Listening in, instead of cutting a sub-model, also reaches the layers of nested and subclassed models. The
    compiler drops what comes after.
    """
    heard, original, is_own = [], getattr(layer, name), name in vars(layer)

    class Listening(Machine):
        def hidden_field(self, v: Tensor) -> Tensor:
            heard.append((v, super().hidden_field(v)))
            return heard[-1][1]

    class ListeningWeights(LevelWeights):
        def machine(self) -> Machine:
            return Listening(*super().machine())

    def listen(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if isinstance(layer, Level):
            return ListeningWeights(*(getattr(result, one) for one in LevelWeights.__match_args__))
        heard.append((args[0] if args else next(iter(kwargs.values())), result))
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
    return heard[-1 if isinstance(layer, Level) else 0]  # a level's earlier passes only lead up to its last


def pre_activation(forward: Callable[[Tensor], Any], layer: keras.Layer, x: Tensor) -> Tensor:
    """What `layer` computes before its nonlinearity during `forward(x)`, as (rows, units).

    A convolution's unit is a channel: at the middle of a level, and averaged over a stock layer.
    """
    if isinstance(layer, Level):
        first = int(layer.level_weights().coupling.central(np.array(0)))
        return ops.cast(_listen(forward, layer, x, "level_weights")[1][:, first : first + layer.units], x.dtype)
    has_activation = callable(vars(layer).get("activation"))
    taken, given = _listen(forward, layer, x, "activation" if has_activation else "call")
    values = ops.cast(keras.tree.flatten(taken if has_activation else given)[0], x.dtype)
    if getattr(layer, "data_format", None) == "channels_first":
        values = ops.moveaxis(values, 1, -1)
    return ops.mean(ops.reshape(values, (values.shape[0], -1, values.shape[-1])), axis=1)


def own_pre_activation(forward: Callable[[Tensor], Any], layer: keras.Layer, x: Tensor, units: Tensor) -> Tensor:
    """For row i of `x`, the pre-activation of unit `units[i]`. In a dense layer, the others are never computed."""
    if isinstance(layer, Level) and isinstance(layer.coupling, Dense):
        taken, bias = _listen(forward, layer, x, "level_weights")[0], layer.hidden_bias
    elif type(layer) is keras.layers.Dense and layer.use_bias and not layer.dtype_policy.quantization_mode:
        taken, bias = _listen(forward, layer, x, "call")[0], layer.bias
    else:
        values = pre_activation(forward, layer, x)
        return ops.sum(values * ops.cast(ops.one_hot(units, values.shape[1]), values.dtype), axis=1)
    taken = ops.mean(ops.reshape(ops.cast(taken, x.dtype), (x.shape[0], -1, taken.shape[-1])), axis=1)
    weights, bias = (ops.cast(ops.take(one, units, axis=0), x.dtype) for one in (ops.transpose(layer.kernel), bias))
    return ops.sum(taken * weights, axis=1) + bias
