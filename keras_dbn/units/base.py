"""`Units`, the base class of unit types."""

import copy
from collections.abc import Callable, Mapping
from typing import ClassVar, Self

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor
from keras_dbn.data import DataStats
from keras_dbn.units.distribution import Distribution
from keras_dbn.units.encoding import Encoding


class Units(settings.Component, Distribution, Encoding):
    """A frozen description of one side of a layer: a `Distribution` of states, and an `Encoding` of data as states.

    It holds no weights. A layer makes those, and hands their current values to `at`.
    """

    can_be_hidden: ClassVar[bool] = True
    filling_steps: ClassVar[int] = 3
    """Mean-field steps to fill a gap, unless the model has learned with another number."""
    learns_bias: ClassVar[bool] = True
    """If not, the bias only follows the kernel in a centered update."""
    masking_rate: ClassVar[float] = 0.0
    """The share of features that an autoencoder hides by default, or it would learn to copy."""

    def at(self, values: Mapping[str, Tensor]) -> Self:
        """A copy whose methods find the bias and `parameters` in `self.values`."""
        bound = copy.copy(self)
        object.__setattr__(bound, "values", values)
        return bound

    def settled(self, read: Callable[[str], np.ndarray]) -> "Units":
        """The type to check data against, if that depends on the parameters. `read` gives one by its name."""
        return self

    def in_programs(self) -> tuple["Units", dict[str, np.ndarray]]:
        """This type without anything that it has learned from data, and that as arrays for `self.values`.

        Compiled programs take the arrays as arguments, so that one program serves all data of one form.
        """
        return self, {}

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        """Starting values of the bias or `parameters`, from the training data."""
        return {"bias": self.field_for(ops.convert_to_tensor(self.standardize(stats.mean), "float32"))}

    def draw(self, field: Tensor, noise: Noise) -> Tensor:
        """One draw of the data."""
        return self.restore(self.sample(field, noise))
