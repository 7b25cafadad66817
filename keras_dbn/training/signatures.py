"""Tells when two models would compile to the same program, so that only the first has to.

Compiling takes longer than a small job, and a parameter search makes many alike models. A signature of
None means that the model compiles alone, as any with code or state unknown to this module does.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dbn import backend, parts
from keras_dbn.training.defaults import DecayingAdam

Signature = tuple[Any, ...] | None
_Scalar = int | float | str | np.generic

# A shared program keeps its first model's variables alive, and a large model hardly notices compiling.
_MOST_WEIGHTS = 2**20
_KNOWN_OPTIMIZERS = (DecayingAdam, keras.optimizers.Adam, keras.optimizers.SGD)
_NOT_COMPILED_IN = {"name", "seed", "identity", "stop_training", "compiled", "built"}


def _is_ours(value: Any) -> bool:
    return type(value).__module__.startswith("keras_dbn.")


def _is_patched(owner: Any) -> bool:
    """Whether a method was replaced on the instance. Keras itself wraps `build`."""
    return any(callable(value) and hasattr(type(owner), name) for name, value in vars(owner).items() if name != "build")


def _settings(owner: Any) -> tuple[Any, ...]:
    return tuple(
        (name, value)
        for name, value in sorted(vars(owner).items())
        if isinstance(value, _Scalar | parts.Part) and name[0] != "_" and name not in _NOT_COMPILED_IN
    )


def of_model(model: keras.Model, levels: Sequence[Any]) -> Signature:
    """Covers the model's computations on its weights."""
    owners, weights = [model, *levels], model.weights
    custom = [rule for weight in weights for rule in (weight.regularizer, weight.constraint) if rule]
    custom += [value for owner in owners for value in vars(owner).values() if isinstance(value, parts.Part)]
    large = sum(math.prod(weight.shape) for weight in weights) > _MOST_WEIGHTS
    if (
        any(map(_is_patched, owners))
        or large
        or backend.is_distributed(model)
        or not all(map(_is_ours, owners + custom))
    ):
        return None
    return (
        tuple((type(owner), owner.dtype_policy.name, owner.row_shape, _settings(owner)) for owner in owners),
        tuple(weight.trainable for weight in weights),
    )


def of_optimizer(optimizer: keras.Optimizer) -> Signature:
    """Covers its update. The learning rate is a variable, so it may differ."""
    if type(optimizer) not in _KNOWN_OPTIMIZERS or _is_patched(optimizer):
        return None
    if not any(variable is optimizer.learning_rate for variable in optimizer.variables):
        return None
    config = optimizer.get_config() | {"name": None, "learning_rate": None}
    # The config leaves out which weights `weight_decay` spares.
    if optimizer.weight_decay or not all(isinstance(value, _Scalar | None) for value in config.values()):
        return None
    return type(optimizer), tuple(config.items())
