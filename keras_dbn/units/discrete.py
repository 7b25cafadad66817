"""Units with a few states."""

from collections.abc import Callable

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Noise, Tensor
from keras_dbn.data import DataStats
from keras_dbn.units.base import Units
from keras_dbn.units.encoding import Affine, Parameter

# Keeps the starting bias of a column that is never on finite.
_RAREST = 1e-4
_PRIOR_ROWS = 8


def _places(count: int, like: Tensor) -> Tensor:
    return ops.arange(count, dtype=like.dtype)


def place_of_largest(scores: Tensor) -> Tensor:
    """Along the last axis, as a float, since TensorFlow's `argmax` visits the host."""
    is_largest = ops.cast(scores >= ops.max(scores, axis=-1, keepdims=True), scores.dtype)
    return ops.max(is_largest * _places(scores.shape[-1], scores), axis=-1)


@settings.register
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


@settings.register
class Rescaled(Bernoulli, Affine):
    """Bernoulli units for data that runs from `offset` to `offset + scale`; by default 8-bit pixels."""

    parameters = (Parameter("offset", 0), Parameter("scale", 255))

    def settled(self, read: Callable[[str], np.ndarray]) -> Units:
        return self.at({parameter.name: float(read(parameter.name)[0]) for parameter in self.parameters})

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        return dict(self.values) | super().start(stats)

    def data_bounds(self) -> tuple[float, float]:
        return self.restore(0), self.restore(1)

    def scale(self) -> Tensor:
        return self.values["scale"]


@settings.register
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


@settings.component
class Categorical(Units):
    """Groups of `num_classes` consecutive units, exactly one of which is on: ratings, Potts sequences.

    Data is one-hot, of shape (rows, groups, num_classes) or flattened.
    """

    num_classes: int
    bounds = (0.0, 1.0)

    def __post_init__(self) -> None:
        settings.check_count("num_classes", self.num_classes, 2)

    @property
    def group_width(self) -> int:
        return self.num_classes

    def _grouped(self, x: Tensor) -> Tensor:
        return ops.reshape(x, (*ops.shape(x)[:-1], x.shape[-1] // self.num_classes, self.num_classes))

    def mean(self, field: Tensor) -> Tensor:
        return ops.reshape(ops.softmax(self._grouped(field)), ops.shape(field))

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        gumbel = -ops.log(-ops.log(noise.uniform(field)))
        chosen = ops.equal(place_of_largest(self._grouped(field + gumbel))[..., None], _places(self.num_classes, field))
        return ops.reshape(ops.cast(chosen, field.dtype), ops.shape(field))

    def log_normalizer(self, field: Tensor) -> Tensor:
        return ops.sum(ops.logsumexp(self._grouped(field), axis=-1), axis=-1)

    def field_for(self, mean: Tensor) -> Tensor:
        return ops.log(ops.clip(mean, _RAREST, 1.0))

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        """A group that is seldom known starts near the others."""
        means, counts = (one.reshape(-1, self.num_classes) for one in (stats.mean, stats.known * stats.num_rows))
        prior = _PRIOR_ROWS * (1 - counts / stats.num_rows)
        means = (counts * means + prior * np.average(means, axis=0, weights=counts[:, 0])) / (counts + prior)
        return super().start(stats._replace(mean=means.ravel()))

    def group_states(self) -> np.ndarray:
        return np.eye(self.num_classes)

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return -x * ops.reshape(ops.log_softmax(self._grouped(field)), ops.shape(field))

    def choices(self, width: int) -> tuple[np.ndarray, ...]:
        size, numbers = self.num_classes, np.arange(width)
        features = (numbers - numbers % size)[:, None] + np.arange(size)
        return numbers // size, features, np.eye(size)[numbers % size], np.full(width, 1 / size)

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
