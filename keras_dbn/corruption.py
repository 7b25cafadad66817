"""Ways to damage a layer's input while it pretrains. Nothing is rescaled, and inference sees no noise.

Real-valued input is corrupted after standardisation, so 0 is a column's mean and 1 its spread.
"""

import abc
import dataclasses
import math
from typing import Any

import keras
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor, backend

__all__ = ["Corruption", "Gaussian", "Masking", "SaltAndPepper", "get"]


class Corruption(settings.Component, abc.ABC):
    """Base class of corruptions."""

    @abc.abstractmethod
    def __call__(self, x: Tensor, noise: Noise, bounds: tuple[float, float] | None) -> Tensor:
        """A damaged copy of `x`, of shape (rows, features), whose clean values lie within `bounds`."""


@dataclasses.dataclass(frozen=True)
class _Replacement(Corruption):
    rate: float = 0.25
    """The share of features to replace."""
    exact: bool = False
    """Replace round(rate * features) in every row, as the papers do, instead of each by chance."""

    def __post_init__(self) -> None:
        settings.check_between("rate", self.rate, 0, 1)

    def _chosen(self, x: Tensor, noise: Noise) -> Tensor:
        if not self.exact:
            return noise.uniform(x) < self.rate
        count = min(round(self.rate * x.shape[1]), x.shape[1] - 1)
        tickets = ops.cast(ops.cast(noise.integers(tuple(ops.shape(x))), "int32"), backend.index)
        return tickets > ops.top_k(tickets, count + 1)[0][:, -1:]


@settings.register
class Masking(_Replacement):
    """Sets a share `rate` of the features to 0; with `exact=True`, the same number in every row."""

    def __call__(self, x: Tensor, noise: Noise, bounds: tuple[float, float] | None) -> Tensor:
        return ops.where(self._chosen(x, noise), ops.zeros_like(x), x)


@settings.register
class SaltAndPepper(_Replacement):
    """Like `Masking`, but sets each to the lowest or highest value; for real values, to -2 or 2."""

    def __call__(self, x: Tensor, noise: Noise, bounds: tuple[float, float] | None) -> Tensor:
        low, high = bounds or (-2.0, 2.0)
        extreme = low + (high - low) * ops.cast(noise.uniform(x) < 0.5, x.dtype)
        return ops.where(self._chosen(x, noise), extreme, x)


@keras.saving.register_keras_serializable(package="keras_dbn", name="GaussianCorruption")
@dataclasses.dataclass(frozen=True)
class Gaussian(Corruption):
    """Adds normal noise with standard deviation `stddev`."""

    stddev: float = 0.5

    def __post_init__(self) -> None:
        settings.check_between("stddev", self.stddev, 0, math.inf)

    def __call__(self, x: Tensor, noise: Noise, bounds: tuple[float, float] | None) -> Tensor:
        return x + self.stddev * noise.normal(x)


_NAMES = {"masking": Masking, "salt_and_pepper": SaltAndPepper, "gaussian": Gaussian}


def get(identifier: Any) -> Corruption | None:
    """A corruption from an instance, a config or its name."""
    return None if identifier is None else settings.resolve(identifier, Corruption, _NAMES, "corruption")
