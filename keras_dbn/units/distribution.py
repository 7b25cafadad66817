"""The half of a unit type that is probability: its states, given the field that they receive."""

import abc
from typing import ClassVar

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor


class Distribution(abc.ABC):
    """log p(x | field) = x·field - self_energy(x) - log_normalizer(field), for tensors of shape (..., units).

    `mean` is enough for a type that only encodes and rebuilds. One that is part of a Boltzmann machine also
    defines `sample`, `log_normalizer` and `field_for`.
    """

    bounds: ClassVar[tuple[float, float] | None] = None
    """Smallest and largest state; None for real values, which are standardised on the visible side."""
    has_energy: ClassVar[bool] = True
    """False for a hidden type that has no `log_normalizer`."""
    generates: ClassVar[bool] = True
    """False for a visible type that only predicts features, and has only a `mean`."""

    @abc.abstractmethod
    def mean(self, field: Tensor) -> Tensor:
        """E[x | field]."""

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        """One draw of x given the field."""
        raise ValueError(f"{self} units define no `sample`, so they cannot be drawn.")

    def log_normalizer(self, field: Tensor) -> Tensor:
        """log Σ_x exp(x·field - self_energy(x)), for each row."""
        raise ValueError(f"{self} units define no energy, and so no likelihood. Use `reconstruction_error`.")

    def field_for(self, mean: Tensor) -> Tensor:
        """The inverse of `mean`."""
        raise ValueError(f"{self} units define no `field_for`, which chains need to start.")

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

    def surprise(self, x: Tensor, field: Tensor) -> Tensor:
        """For each feature, -log p(x | field), up to a constant."""
        return self.loss(x, field)

    def mismatch(self, x: Tensor, field: Tensor) -> Tensor:
        """For each feature, how badly `field` rebuilds it, on a scale that all features share. For anomaly scores."""
        return ops.square(x - self.mean(field))

    def remoteness(self, x: Tensor) -> Tensor:
        """For each feature, how far it lies from the bulk of the training data, in nats. For anomaly scores."""
        return 0.0

    def gradients(self, x: Tensor, field: Tensor, weight: Tensor) -> dict[str, Tensor]:
        """For each learned parameter, the gradient of -Σ weight · log p(x). The rows' weights sum to 1."""
        return {}

    def check_width(self, width: int) -> None:  # noqa: B027
        """Raises if a side cannot have this many units."""
