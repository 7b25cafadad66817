"""What every unit type provides."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.backend.noise import Noise
from keras_dbn.data import wild
from keras_dbn.data.survey import Survey

# Squares and their sums stay finite below this.
_FARTHEST = 1e12
_OUTSIDE_PENALTY = 100.0


class Parameter(NamedTuple):
    """One number for each unit of a side."""

    name: str
    initial: float
    constraint: Any = None
    learned: bool = False


class Units(settings.Component, abc.ABC):
    """Base class of unit types: a frozen description of one side. The layer makes its variables."""

    bounds: ClassVar[tuple[float, float] | None] = None
    """Smallest and largest value; None for real values, which are standardised on the visible side."""
    has_energy: ClassVar[bool] = True
    """False for a type that defines no probability model."""
    generates: ClassVar[bool] = True
    """False for a visible type that only predicts features."""
    filling_steps: ClassVar[int] = 3
    """Mean-field steps to fill a gap, unless the model has learned with another number."""
    learns_bias: ClassVar[bool] = True
    """If not, the bias only follows the kernel in a centered update."""
    absent: ClassVar[float] = 0.0
    """What a sparse matrix means where it stores nothing."""
    masking_rate: ClassVar[float] = 0.0
    """The share of features that an autoencoder hides by default, or it would learn to copy."""
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    """What a visible side has besides its bias."""
    if TYPE_CHECKING:
        values: Mapping[str, Tensor] = dataclasses.field(init=False)

    def at(self, values: Mapping[str, Tensor]) -> Self:
        """A copy whose methods find the bias and `parameters` in `self.values`."""
        bound = copy.copy(self)
        object.__setattr__(bound, "values", values)
        return bound

    def settled(self, read: Callable[[str], np.ndarray]) -> "Units":
        """The type that this one stands for, given a function that reads its parameters."""
        return self

    # The distribution.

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

    def surprise(self, x: Tensor, field: Tensor) -> Tensor:
        """For each feature, -log p(x | field), less what depends on neither."""
        return self.loss(x, field)

    def mismatch(self, x: Tensor, field: Tensor) -> Tensor:
        """For each feature, how badly `field` rebuilds it, on a scale that features share."""
        return ops.square(x - self.mean(field))

    def remoteness(self, x: Tensor) -> Tensor:
        """For each feature, its surprise before anything is learned, where the parameters tell."""
        return 0.0

    def gradients(self, x: Tensor, field: Tensor, share: Tensor) -> dict[str, Tensor]:
        """Of the data's mean negative log-likelihood, for each learned parameter. `share` weighs the rows."""
        return {}

    # From the data's values to states, and back.

    def start(self, survey: Survey) -> dict[str, Tensor]:
        """Starting values of the bias or `parameters`."""
        return {"bias": self.field_for(ops.convert_to_tensor(self.standardize(survey.mean), "float32"))}

    def scale(self) -> Tensor | None:
        """How much of the data one unit of state is, if they differ."""
        return None

    def standardize(self, x: Tensor) -> Tensor:
        return x

    def restore(self, v: Tensor) -> Tensor:
        return v

    def draw(self, field: Tensor, noise: Noise) -> Tensor:
        """One draw of the data."""
        return self.restore(self.sample(field, noise))

    def squared_error(self, x: Tensor, output: Tensor) -> Tensor:
        """For each feature, between two rows of data."""
        return ops.square(x - output)

    def sized(self, output: Tensor, x: Tensor) -> Tensor:
        """A reconstruction of `x`, with whatever the states leave out put back."""
        return output

    def target(self, x: Tensor) -> Tensor:
        """Data as `loss` and its kin take it, with something finite for any NaN."""
        return self.standardize(ops.where(ops.isnan(x), 0.0, x))

    def known_states(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The states of data with NaN for its gaps, and which of them need no filling in."""
        return self.target(x), self.spread(ops.cast(ops.isnan(x), x.dtype)) < 1

    def masked(self, x: Tensor, v: Tensor, kept: Tensor) -> Tensor:
        """The states `v` of `x`, without the features for which `kept` is 0."""
        return v * self.spread(kept)

    def state_places(self, places: np.ndarray, features: int) -> np.ndarray | None:
        """The units that rows of just these features set; None if that takes whole rows."""
        return places

    def state_features(self, features: int) -> np.ndarray:
        """For each unit, the feature of the data that it belongs to."""
        return np.arange(features)

    def spread(self, values: Tensor) -> Tensor:
        """From a value for each feature to one for each unit."""
        return values

    @property
    def group_width(self) -> int:
        """How many features are known or missing together."""
        return 1

    def by_group(self, values: Tensor) -> Tensor:
        """For each feature, the value of the first in its group."""
        return values if self.group_width == 1 else ops.repeat(values[:, :: self.group_width], self.group_width, axis=1)

    def nearest_valid(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Data that the units can take, and for each feature a penalty in nats for how far outside it lay."""
        v = self.standardize(x)
        finite = ops.clip(v, -_FARTHEST, _FARTHEST)
        valid = ops.clip(finite, *self.bounds) if self.bounds else finite
        return ops.where(ops.abs(v - valid) > 0, self.restore(valid), x), _OUTSIDE_PENALTY * ops.square(finite - valid)

    def fence(self, survey: Survey) -> wild.Fence | None:
        """What keeps wild cells out of training."""
        bounds = self.data_bounds()
        return wild.around_range(survey, *bounds) if bounds else wild.around_bulk(survey)

    def data_origin(self, read: Callable[[str], Tensor]) -> Tensor | None:
        """What the model subtracts from the data before it rounds it, given a function that reads parameters."""
        return None

    def log_jacobian(self) -> Tensor:
        """What turns a density of states into one of the data."""
        return 0.0 if self.bounds else ops.sum(ops.log(self.scale()))

    def data_bounds(self) -> tuple[float, float] | None:
        """`bounds` in the data's own units."""
        return self.bounds

    def check_range(self, low: float, high: float) -> None:
        """Raises if values lie outside `data_bounds`."""
        if (bounds := self.data_bounds()) is None:
            return
        floor, ceiling = bounds
        margin = wild.ROUNDING * (ceiling - floor)
        if low < floor - margin or high > ceiling + margin:
            scaling = "divide 8-bit pixels by 255" if low >= 0 and high <= 255 else "scale the data to that range"
            spins = ', `visible="spin"` for ±1' if low >= -1 and high <= 1 and floor >= 0 else ""
            raise ValueError(
                f"{type(self).__name__} units take values in [{floor:g}, {ceiling:g}], but the data ranges "
                f"from {low:g} to {high:g}. Either {scaling}, or choose other units: "
                f'`visible="gaussian"` for real values{spins}.'
            )

    def check_width(self, width: int) -> None:
        """Raises if a side cannot have this many units."""

    def check_rows(self, x: np.ndarray) -> None:
        """Raises if rows that are within `bounds` still make no sense. NaN marks a missing entry."""
