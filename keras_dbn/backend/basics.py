"""Which backend this is, and how to read and write its tensors and variables."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Variables = Sequence[keras.Variable]

NAME = keras.backend.backend()
if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch
else:
    raise ImportError(f"keras_dbn needs KERAS_BACKEND to be tensorflow, jax or torch. Received: {NAME}")

# torch.compile needs a C++ compiler and takes minutes, so it waits to be asked for.
COMPILES_BY_DEFAULT = NAME != "torch"
EXPORTS_SAVED_MODEL = NAME != "torch" and importlib.util.find_spec("tensorflow") is not None


@functools.cache
def on_accelerator() -> bool:
    if NAME == "tensorflow":
        return bool(tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("TPU"))
    if NAME == "jax":
        return jax.default_backend() != "cpu"
    return torch.cuda.is_available()


def to_numpy(x: Tensor) -> np.ndarray:
    """A writable copy on the host."""
    if isinstance(x, keras.Variable):
        x = read(x)
    return np.asarray(x.detach().cpu() if NAME == "torch" and ops.is_tensor(x) else x).copy()


def read(variable: keras.Variable) -> Tensor:
    """The variable's value as a plain tensor."""
    if NAME == "tensorflow":
        return variable.value.read_value()
    return variable.value if NAME == "jax" else variable.value.detach()


def snapshot(variable: keras.Variable) -> Tensor:
    """The variable's value, on its device, safe from later updates."""
    return read(variable).clone() if NAME == "torch" else read(variable)


def assign(variables: Variables, values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def with_values(
    variables: Variables, values: Sequence[Tensor], function: Callable[..., Any], *args: Any
) -> tuple[Any, list[Tensor]]:
    """The result of `function` with `variables` at `values`, and their values afterwards. For JAX."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function(*args)
    return result, [scope.get_current_value(variable) for variable in variables]


def right_shift(x: Tensor, bits: int) -> Tensor:
    return tf.bitwise.right_shift(x, bits) if NAME == "tensorflow" else x >> bits
