"""Units with real values, and `Auto`, which may stand for them. `planning/units.py` makes its choice."""

import math
from collections.abc import Callable
from typing import ClassVar

import keras
import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor
from keras_dbn.data import DataStats
from keras_dbn.units.base import Units
from keras_dbn.units.discrete import Bernoulli, Rescaled
from keras_dbn.units.encoding import Affine, Parameter

# A column that the hidden units explain perfectly would otherwise drive its variance to zero.
_SMALLEST_LOG_STD = math.log(0.05)


class _AboveFloor(keras.constraints.Constraint):
    def __call__(self, log_std: Tensor) -> Tensor:
        return ops.maximum(log_std, _SMALLEST_LOG_STD)


_LOG_STD = Parameter("log_std", 0, _AboveFloor(), learned=True)


@settings.register
class Gaussian(Units, Affine):
    """Real values with unit variance. On the visible side, data x reaches them as

        (x - offset) / (scale * exp(log_std)).

    The first `fit` takes offset and scale from the data. Only an RBM learns `log_std`.
    """

    parameters: ClassVar[tuple[Parameter, ...]] = _LOG_STD, Parameter("offset", 0), Parameter("scale", 1)

    def mean(self, field: Tensor) -> Tensor:
        return field

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return field + noise.normal(field)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return ops.sum(ops.square(field) + math.log(2 * math.pi), axis=-1) / 2

    def field_for(self, mean: Tensor) -> Tensor:
        return mean

    def self_energy(self, x: Tensor) -> Tensor:
        return ops.sum(ops.square(x), axis=-1) / 2

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        # Rounding noise is no signal.
        constant = stats.std <= np.maximum(3e-7 * np.abs(stats.mean), 1e-9 * np.median(stats.std))
        typical = 1 if constant.all() else np.median(stats.std[~constant])
        return {"offset": stats.mean, "scale": np.where(constant, typical, stats.std)}

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        """In standard deviations of the data, so that it does not move with the learned noise level."""
        return ops.square((x - field) * ops.exp(self.values["log_std"]))

    def surprise(self, x: Tensor, field: Tensor) -> Tensor:
        return ops.square(x - self.mean(field)) / 2

    def remoteness(self, x: Tensor) -> Tensor:
        return ops.square(x * ops.exp(self.values["log_std"])) / 2

    def gradients(self, x: Tensor, field: Tensor, weight: Tensor) -> dict[str, Tensor]:
        # The partition function does not depend on the scale, so this term needs no samples.
        return {"log_std": ops.sum(weight[:, None] * (1 - x * (x - field)), axis=0)}


@settings.register
class Distant(Gaussian):
    """Gaussian units for values such as timestamps. The model subtracts `origin` before it rounds them."""

    parameters: ClassVar[tuple[Parameter, ...]] = (*Gaussian.parameters, Parameter("origin", 0))


@settings.register
class ReLU(Units):
    """Noisy rectified hidden units (Nair and Hinton 2010): max(0, a + N(0, sigmoid(a)))."""

    has_energy = False

    def mean(self, field: Tensor) -> Tensor:
        return ops.relu(field)

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return ops.relu(field + ops.sqrt(ops.sigmoid(field)) * noise.normal(field))


@settings.register
class Auto(Units, Affine):
    """Input whose type the first `fit` chooses.

    An RBM replaces it. An autoencoder or denoising layer may be built before it sees data, so it keeps this type for
    two-state and real values alike. The choice is then the weight `visible_is_real`, and goes wherever weights go.
    """

    parameters = (*Distant.parameters, Parameter("is_real", 1))
    can_be_hidden = False

    def settled(self, read: Callable[[str], np.ndarray]) -> Units:
        if read("is_real")[0]:
            return Gaussian()
        rescaled = Rescaled().settled(read)
        return Bernoulli() if rescaled.data_bounds() == Bernoulli.bounds else rescaled

    def mean(self, field: Tensor) -> Tensor:
        return ops.where(self.values["is_real"] > 0, field, ops.sigmoid(field))
