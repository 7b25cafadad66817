"""A unit as the weighted sum of the filters below it."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.couplings import Coupling, Dense
from keras_dbn.models import Level


def _coupling(layer: keras.Layer) -> Coupling:
    own = layer.level_weights().coupling if isinstance(layer, Level) else Dense(row_shape=layer.kernel.shape[:1])
    return own.sized(own.row_shape, dtype=layer.variable_dtype, units=layer.units)


def weighted_layers(layers: Sequence[keras.Layer], width: int) -> list[tuple[keras.Layer, Coupling]]:
    """Those of `layers` that have weights, and the last. Raises unless they form a plain stack on `width` features."""
    weighted = [layer for layer in layers if layer.weights or layer is layers[-1]]
    if not all(isinstance(layer, Level | keras.layers.Dense) for layer in weighted):
        raise ValueError("`combine` needs a stack of this package's layers or `Dense` ones. Use `maximize`.")
    couplings = list(map(_coupling, weighted))
    if [np.prod(one.row_shape) for one in couplings] != [width, *(np.prod(one.code_shape) for one in couplings[:-1])]:
        raise ValueError("`combine` needs each layer to take the whole of the one below. Use `maximize`.")
    return list(zip(weighted, couplings, strict=True))


def combination(layers: list[tuple[keras.Layer, Coupling]], units: np.ndarray, top_k: int | None) -> np.ndarray:
    """Flat inputs for these units of the last layer."""
    top = layers[-1][1]
    h = ops.convert_to_tensor(top.central(units)[:, None] == np.arange(np.prod(top.code_shape)), top.dtype)
    for depth, (layer, coupling) in reversed(list(enumerate(layers))):
        weights = backend.to_numpy(layer.kernel).reshape(-1, coupling.units)
        scale: Tensor = 1.0
        if isinstance(layer, Level) and layer.input_units.bounds is None:
            # Input stays in standardised units; between layers the whole scale counts.
            scale = layer.level_weights().machine().visible.scale() if depth else ops.exp(layer.visible_log_std)
        if depth and top_k is not None and top_k < len(weights):
            scales = np.reshape(backend.to_numpy(scale), (-1, 1))
            sizes = np.abs(weights) / (scales[:1] if coupling.positions > 1 else scales)
            np.put_along_axis(weights, np.argpartition(-sizes, top_k, axis=0)[top_k:], 0, axis=0)
        h = coupling.down(ops.convert_to_tensor(weights.reshape(coupling.kernel_shape)), h) / scale
    return backend.to_numpy(h)


def cropped(pictures: np.ndarray, layers: list[tuple[keras.Layer, Coupling]]) -> np.ndarray:
    """The rows and columns of each picture that reach a unit of the last of these convolutions."""
    top = layers[-1][1]
    h = ops.convert_to_tensor(top.central(np.zeros((1, 1), int)) == np.arange(np.prod(top.code_shape)), top.dtype)
    for _, coupling in reversed(layers):
        h = coupling.down(ops.ones(coupling.kernel_shape, top.dtype), h)
    rows, columns, *_ = np.nonzero(backend.to_numpy(h).reshape(layers[0][1].row_shape))
    images = pictures.reshape(-1, *layers[0][1].row_shape)
    return images[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
