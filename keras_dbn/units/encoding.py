"""The half of a unit type that faces the data: from a row's features to the states of units, and back."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor
from keras_dbn.data import DataStats, outliers

# Squares and their sums stay finite below this.
FARTHEST = 1e12
_OUTSIDE_PENALTY = 100.0


class Parameter(NamedTuple):
    """One number for each unit of a side."""

    name: str
    initial: float
    constraint: Any = None
    learned: bool = False


class Encoding:
    """By default each feature is the state of one unit. `x` is data, (rows, features); `v` is states, (rows, units)."""

    bounds: ClassVar[tuple[float, float] | None]
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    """What a visible side has besides its bias. The layer makes a weight for each."""
    absent: ClassVar[float] = 0.0
    """What a sparse matrix means where it stores nothing."""
    one_unit_per_feature: ClassVar[bool] = True
    """False if a feature has several units, or a unit's state depends on the whole row."""
    values: Mapping[str, Tensor]
    """The bias and `parameters`, by name, once `Units.at` has given them."""

    def has_parameter(self, name: str) -> bool:
        return any(parameter.name == name for parameter in self.parameters)

    def scale(self) -> Tensor | None:
        """How much of the data one unit of state is, if they differ."""
        return None

    def standardize(self, x: Tensor) -> Tensor:
        """The states of data that has no gaps."""
        return x

    def restore(self, v: Tensor) -> Tensor:
        """The data that states stand for."""
        return v

    def squared_error(self, x: Tensor, output: Tensor) -> Tensor:
        """The error in each feature of `output`, a reconstruction of `x` in the data's units."""
        return ops.square(x - output)

    def sized(self, output: Tensor, x: Tensor) -> Tensor:
        """`output`, a reconstruction of `x`, with what the states leave out put back, such as a document's length."""
        return output

    def target(self, x: Tensor) -> Tensor:
        """Data as `loss`, `surprise` and `mismatch` take it, with something finite for any NaN."""
        return self.standardize(ops.where(ops.isnan(x), 0.0, x))

    def known_states(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The states of data with NaN for its gaps, and which of them need no filling in."""
        return self.target(x), self.broadcast(ops.cast(ops.isnan(x), x.dtype)) < 1

    def masked(self, x: Tensor, v: Tensor, kept: Tensor) -> Tensor:
        """The states `v` of `x`, without the features for which `kept` is 0."""
        return v * self.broadcast(kept)

    def state_places(self, places: np.ndarray, features: int) -> np.ndarray | None:
        """The units that rows of just these features set; None if that takes whole rows."""
        return places

    def state_features(self, features: int) -> np.ndarray:
        """For each unit, the feature of the data that it belongs to."""
        return np.arange(features)

    def state_shape(self, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the states of one row."""
        return row_shape if self.one_unit_per_feature else (len(self.state_features(math.prod(row_shape))),)

    def broadcast(self, values: Tensor) -> Tensor:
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
        finite = ops.clip(v, -FARTHEST, FARTHEST)
        valid = ops.clip(finite, *self.bounds) if self.bounds else finite
        return ops.where(ops.abs(v - valid) > 0, self.restore(valid), x), _OUTSIDE_PENALTY * ops.square(finite - valid)

    def fence(self, stats: DataStats) -> outliers.Fence | None:
        """What keeps outliers out of training."""
        bounds = self.data_bounds()
        return outliers.around_range(stats, *bounds) if bounds else outliers.around_bulk(stats)

    def data_origin(self, read: Callable[[str], Tensor]) -> Tensor | None:
        """What is subtracted from huge values, such as timestamps, before they are rounded to float32.

        `read` gives a parameter by its name.
        """
        return read("origin") if self.has_parameter("origin") else None

    def learned_range(self) -> tuple[Any, Any, Any] | None:
        """For a type that cannot leave the range of its first data: each feature's lowest and highest value, and the
        share of alike rows that may fall outside by chance.
        """
        return None

    def log_jacobian(self) -> Tensor:
        """What turns a density of states into one of the data."""
        return 0.0 if self.bounds else ops.sum(ops.log(self.scale()))

    def data_bounds(self) -> tuple[float, float] | None:
        """`bounds` in the data's own units."""
        return self.bounds

    def unpadded_rows(self) -> np.ndarray | None:
        """If the type has more units than format 2 gave it, True for those that it had then."""
        return None

    def probabilities(self, v: np.ndarray) -> list[np.ndarray]:
        """For each column of a table, the probabilities of its classes under the states `v`, as (rows, classes)."""
        raise ValueError("`probabilities` needs a model of a table. For bits, the mean of an array is the probability.")

    def choices(self, width: int) -> tuple[np.ndarray, ...] | None:
        """If each column takes one of a few values, the fields of a `visualizer.choices.Choices` that lists them."""
        return None

    def check_range(self, low: float, high: float) -> None:
        """Raises if values lie outside `data_bounds`."""
        if (bounds := self.data_bounds()) is None:
            return
        floor, ceiling = bounds
        margin = outliers.ROUNDING * (ceiling - floor)
        if low < floor - margin or high > ceiling + margin:
            scaling = "divide 8-bit pixels by 255" if low >= 0 and high <= 255 and ceiling == 1 else "scale the data"
            spins = ', `visible="spin"` for ±1' if low >= -1 and high <= 1 and floor >= 0 else ""
            raise ValueError(
                f"{type(self).__name__} units take values in [{floor:g}, {ceiling:g}], but the data ranges "
                f"from {low:g} to {high:g}. Either {scaling}, or choose other units: "
                f'`visible="gaussian"` for real values{spins}.'
            )

    def check_rows(self, x: np.ndarray) -> None:
        """Raises if rows that are within `bounds` still make no sense. NaN marks a missing entry."""


class Affine(Encoding):
    """States are (x - offset) / scale()."""

    def scale(self) -> Tensor:
        return self.values["scale"] * ops.exp(self.values["log_std"])

    def standardize(self, x: Tensor) -> Tensor:
        return (x - self.values["offset"]) / self.scale()

    def restore(self, v: Tensor) -> Tensor:
        return v * self.scale() + self.values["offset"]
