"""Unit types: what one side of a layer holds, and its distribution given the other side.

A side in state x that receives the *field* a (bias plus weighted input) has

    log p(x | a) = x·a - self_energy(x) - log_normalizer(a).

Every method takes tensors of shape (..., width).
"""

from typing import Any

import keras

from keras_dbn import settings
from keras_dbn.units.base import Units
from keras_dbn.units.discrete import Bernoulli, Categorical, Rescaled, Spin
from keras_dbn.units.encoding import Parameter
from keras_dbn.units.predicted import Counts, Ratings
from keras_dbn.units.real import Auto, Distant, Gaussian, ReLU
from keras_dbn.units.table import Table

__all__ = ["Auto", "Bernoulli", "Categorical", "Counts", "Distant", "Gaussian", "Ratings", "ReLU", "Rescaled", "Spin"]
__all__ += ["Parameter", "Table", "Units", "get"]

_NAMES = {kind.__name__.lower(): kind for kind in (Auto, Bernoulli, Gaussian, Spin, ReLU, Table, Counts, Ratings)}
_ACTIVATIONS = {"sigmoid": Bernoulli, "linear": Gaussian, "tanh": Spin}
_FUNCTIONS = [None, *map(keras.activations.get, [*_ACTIVATIONS, "relu"])]


def get(identifier: Any, argument: str = "units") -> Units:
    """A unit type from an instance, a config, its name, or the name of its mean ("sigmoid", ...)."""
    if argument == "activation" and identifier in _FUNCTIONS:
        identifier = getattr(identifier, "__name__", "linear")
    return settings.resolve(identifier, Units, _NAMES | _ACTIVATIONS, argument)
