"""Unit types: what one side of a layer holds, and its distribution given the other side.

A side in state x that receives the *field* a (bias plus weighted input) has

    log p(x | a) = x·a - self_energy(x) - log_normalizer(a).

Every method takes tensors of shape (..., width).
"""

import abc
import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
from keras import ops

from keras_dbn import parts
from keras_dbn.backend import Tensor
from keras_dbn.noise import Noise

__all__ = ["Bernoulli", "Categorical", "Gaussian", "ReLU", "Spin", "Units", "get"]

# Keeps the starting bias of a column that is never on finite.
_RAREST = 1e-4


class Units(parts.Part, abc.ABC):
    """Base class of unit types."""

    bounds: ClassVar[tuple[float, float] | None] = None
    """Smallest and largest value; None for real values, which are standardised on the visible side."""
    has_energy: ClassVar[bool] = True
    """False for a type that defines no probability model."""

    @abc.abstractmethod
    def mean(self, field: Tensor) -> Tensor:
        """E[x | field]."""

    @abc.abstractmethod
    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        """One draw of x given the field."""

    @abc.abstractmethod
    def log_normalizer(self, field: Tensor) -> Tensor:
        """log Σ_x exp(x·field - self_energy(x)), for each row."""

    @abc.abstractmethod
    def field_for(self, mean: Tensor) -> Tensor:
        """The inverse of `mean`."""

    def self_energy(self, x: Tensor) -> Tensor:
        """The part of each row's energy that has no parameters."""
        return ops.zeros_like(x[..., 0])

    def group_states(self) -> np.ndarray | None:
        """All states of one independent group of units, as (states, group width); None if continuous."""
        return None

    def log_prob(self, x: Tensor, field: Tensor) -> Tensor:
        """log p(x | field), for each row."""
        return ops.sum(x * field, axis=-1) - self.self_energy(x) - self.log_normalizer(field)

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        """The reconstruction loss of each feature: cross-entropy from logits, or squared error."""
        return ops.square(x - self.mean(field))

    def check_width(self, width: int) -> None:
        """Raises if a side cannot have this many units."""

    def check_rows(self, x: np.ndarray) -> None:
        """Raises if rows that are within `bounds` still make no sense. NaN marks a missing entry."""


@parts.register
class Bernoulli(Units):
    """0 or 1. Data between the two is read as probabilities."""

    bounds = (0.0, 1.0)

    def mean(self, field: Tensor) -> Tensor:
        return ops.sigmoid(field)

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return ops.cast(noise.uniform(field) < ops.sigmoid(field), field.dtype)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return ops.sum(ops.softplus(field), axis=-1)

    def field_for(self, mean: Tensor) -> Tensor:
        mean = ops.clip(mean, _RAREST, 1 - _RAREST)
        return ops.log(mean / (1 - mean))

    def group_states(self) -> np.ndarray:
        return np.array([[0.0], [1.0]])

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return ops.softplus(field) - x * field


@parts.register
class Spin(Units):
    """-1 or +1. A spin s with field a is the Bernoulli unit (s + 1) / 2 with field 2a."""

    bounds = (-1.0, 1.0)

    def mean(self, field: Tensor) -> Tensor:
        return ops.tanh(field)

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return 2 * Bernoulli().sample(2 * field, noise) - 1

    def log_normalizer(self, field: Tensor) -> Tensor:
        return ops.sum(ops.softplus(2 * field) - field, axis=-1)

    def field_for(self, mean: Tensor) -> Tensor:
        return Bernoulli().field_for((mean + 1) / 2) / 2

    def group_states(self) -> np.ndarray:
        return np.array([[-1.0], [1.0]])

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return Bernoulli().loss((x + 1) / 2, 2 * field)


@parts.register
class Gaussian(Units):
    """Real values with unit variance. The layer shifts and scales visible data to suit."""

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


@parts.register
class ReLU(Units):
    """Noisy rectified hidden units (Nair and Hinton 2010): max(0, a + N(0, sigmoid(a)))."""

    has_energy = False

    def mean(self, field: Tensor) -> Tensor:
        return ops.relu(field)

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return ops.relu(field + ops.sqrt(ops.sigmoid(field)) * noise.normal(field))

    def log_normalizer(self, field: Tensor) -> Tensor:
        raise ValueError(
            "Noisy ReLU units define no energy, so there is no free energy or likelihood. "
            "Use `reconstruction_error`, or another hidden unit type."
        )

    def field_for(self, mean: Tensor) -> Tensor:
        return mean


@parts.register
@dataclasses.dataclass(frozen=True)
class Categorical(Units):
    """Groups of `num_classes` consecutive units, exactly one of which is on: ratings, Potts sequences.

    Data is one-hot, of shape (rows, groups, num_classes) or flattened.
    """

    num_classes: int
    bounds = (0.0, 1.0)

    def __post_init__(self) -> None:
        parts.check_count("num_classes", self.num_classes, 2)

    def _grouped(self, x: Tensor) -> Tensor:
        return ops.reshape(x, (*ops.shape(x)[:-1], x.shape[-1] // self.num_classes, self.num_classes))

    def mean(self, field: Tensor) -> Tensor:
        return ops.reshape(ops.softmax(self._grouped(field)), ops.shape(field))

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        gumbel = -ops.log(-ops.log(noise.uniform(field)))
        choice = ops.argmax(self._grouped(field + gumbel), axis=-1)
        return ops.reshape(ops.cast(ops.one_hot(choice, self.num_classes), field.dtype), field.shape)

    def log_normalizer(self, field: Tensor) -> Tensor:
        return ops.sum(ops.logsumexp(self._grouped(field), axis=-1), axis=-1)

    def field_for(self, mean: Tensor) -> Tensor:
        return ops.log(ops.clip(mean, _RAREST, 1.0))

    def group_states(self) -> np.ndarray:
        return np.eye(self.num_classes)

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return -x * ops.reshape(ops.log_softmax(self._grouped(field)), ops.shape(field))

    def check_width(self, width: int) -> None:
        if width % self.num_classes:
            raise ValueError(
                f"{self} needs a width that is a multiple of {self.num_classes}. Received: {width}. "
                "Encode classes as one-hot vectors, for example with `keras.utils.to_categorical`."
            )

    def check_rows(self, x: np.ndarray) -> None:
        self.check_width(x.shape[1])
        groups = x.reshape(len(x), -1, self.num_classes)
        missing = np.isnan(groups)
        if (missing.any(-1) != missing.all(-1)).any():
            raise ValueError(f"Each group of {self} units must be wholly observed or wholly missing.")
        totals = groups.sum(-1)
        wrong = totals[np.abs(totals - 1) > 1e-3]
        if wrong.size:
            raise ValueError(
                f"Each group of {self} units must sum to 1, but one sums to {wrong[0]:g}. Encode classes "
                "as one-hot vectors, and mark groups that have no value with `observed`."
            )


_NAMES = {"bernoulli": Bernoulli, "gaussian": Gaussian, "spin": Spin, "relu": ReLU}
_ACTIVATIONS = {"sigmoid": Bernoulli, "linear": Gaussian, "tanh": Spin}


def get(identifier: Any, argument: str = "units") -> Units:
    """A unit type from an instance, a config, its name, or the name of its mean ("sigmoid", ...)."""
    return parts.resolve(identifier, Units, _NAMES | _ACTIVATIONS, argument)  # type: ignore[type-abstract]
