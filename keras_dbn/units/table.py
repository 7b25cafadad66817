"""A visible side with a group of units for each column of a table."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.backend.noise import Noise
from keras_dbn.data.schema import Schema
from keras_dbn.data.survey import Survey
from keras_dbn.units.base import Units
from keras_dbn.units.bins import DRAWN_VALUES, Bins
from keras_dbn.units.discrete import place_of_largest

_IMPOSSIBLE = -1e9
_NEW_CLASS_NATS = 15.0
_FARTHEST = 1e12


def _like(array: np.ndarray, x: Tensor) -> Tensor:
    return ops.convert_to_tensor(array.astype(ops.dtype(x)))


def _pick(x: Tensor, places: np.ndarray) -> Tensor:
    return x if np.array_equal(places, np.arange(x.shape[-1])) else ops.take(x, places.astype(backend.index), axis=-1)


class _Block:
    """Columns of about one size, padded to the same, so that a few operations serve a table of any width.

    Its tensors have the shape (..., columns, size). The state for knot probabilities p is (p - rates) @ basis.
    """

    def __init__(self, columns: Sequence[Bins], features: Sequence[int]) -> None:
        self.features, self.size = np.array(features), max(2, *(len(column.knots) for column in columns))

        def padded(values: Callable[[Bins], Sequence[float]], filler: float = 0.0) -> np.ndarray:
            return np.array([[*values(one), *[filler] * (self.size - len(one.knots))] for one in columns])

        self.knots, self.rates = padded(lambda one: one.knots), padded(lambda one: one.rates)
        self.log_rates = padded(lambda one: np.log(one.rates).tolist(), _IMPOSSIBLE)
        self.log_widths = padded(Bins.log_widths)
        self.is_number = np.array([column.kind == "number" for column in columns])
        self.basis = self.inverse = None
        if columns[0].kind == "category":
            return
        self.basis, self.inverse = np.zeros((2, len(columns), self.size, self.size))
        for basis, inverse, column in zip(self.basis, self.inverse, columns, strict=True):
            own, count = column.basis(), len(column.knots)
            basis[:count, :count], inverse[:count, :count] = own, np.linalg.pinv(own - own.mean(axis=0), 1e-7)
        self.gaps = padded(lambda one: [*np.diff(one.knots), np.inf], np.inf)
        self.continuous = np.array([column.continuous for column in columns])
        self.quantiles = np.repeat(self.knots[..., None], DRAWN_VALUES + 1, axis=2)
        for quantiles, column in zip(self.quantiles, columns, strict=True):
            own = np.reshape(column.quantiles, (-1, DRAWN_VALUES))
            quantiles[: len(own)] = np.column_stack([own, own[:, -1]])

    def shares(self, x: Tensor) -> Tensor:
        """Of each knot in the values `x`, of shape (..., columns)."""
        distance = x[..., None] - _like(self.knots, x)
        if self.basis is None:
            return ops.cast(ops.abs(distance) < 0.5, x.dtype) * _like(self.rates > 0, x)
        passed = ops.clip(distance * _like(1 / self.gaps, x), 0, 1)
        return ops.concatenate([ops.ones_like(passed[..., :1]), passed[..., :-1]], axis=-1) - passed

    def state(self, p: Tensor) -> Tensor:
        p = p - _like(self.rates, p)
        return p if self.basis is None else ops.einsum("...ck,cks->...cs", p, _like(self.basis, p))

    def probabilities(self, v: Tensor) -> Tensor:
        """The inverse of `state`."""
        v = v if self.inverse is None else ops.einsum("...cs,csk->...ck", v, _like(self.inverse, v))
        return v + _like(self.rates, v)

    def logits(self, field: Tensor) -> Tensor:
        field = field if self.basis is None else ops.einsum("...cs,cks->...ck", field, _like(self.basis, field))
        return field + _like(self.log_rates, field)

    def log_normalizer(self, field: Tensor) -> Tensor:
        logits, rates = self.logits(field), _like(self.rates, field)
        return ops.logsumexp(logits, axis=-1) - ops.sum(rates * (logits - _like(self.log_rates, field)), axis=-1)

    def cross_entropy(self, v: Tensor, field: Tensor) -> Tensor:
        return -ops.sum(self.probabilities(v) * _like(self.rates > 0, v) * ops.log_softmax(self.logits(field)), axis=-1)

    def choose(self, field: Tensor, noise: Noise) -> Tensor:
        """The number of a knot."""
        return place_of_largest(self.logits(field) - ops.log(-ops.log(noise.uniform(field))))

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        chosen = ops.equal(self.choose(field, noise)[..., None], _like(np.arange(self.size), field))
        return self.state(ops.cast(chosen, field.dtype))

    def draw(self, field: Tensor, noise: Noise) -> Tensor:
        """One of the values that a knot stands for."""
        knot = self.choose(field, noise)
        if self.basis is None:
            return knot
        place = ops.minimum(noise.uniform(knot) * DRAWN_VALUES, DRAWN_VALUES - 1e-3)
        first = (np.arange(len(self.knots)) * self.size).astype(backend.index)
        at = (ops.cast(knot, backend.index) + first) * (DRAWN_VALUES + 1) + ops.cast(place, backend.index)
        low, high = (ops.take(_like(self.quantiles.ravel(), knot), one) for one in (at, at + 1))
        return low + (high - low) * (place - ops.floor(place)) * _like(self.continuous, knot)

    def value(self, v: Tensor) -> Tensor:
        """The mean of a number, and the likeliest class."""
        p = self.probabilities(v)
        # Around the column's mean, since rounding errors in p would be multiplied by any offset.
        mean = (self.rates * self.knots).sum(axis=1)
        number = ops.sum(p * _like((self.knots - mean[:, None]) * (self.rates > 0), v), axis=-1) + _like(mean, v)
        return ops.where(self.is_number, number, place_of_largest(p))


@functools.lru_cache(64)
def _blocks(columns: tuple[Bins, ...]) -> list[_Block]:
    def family(feature: int) -> tuple[bool, int]:
        return columns[feature].kind == "category", max(2, (len(columns[feature].knots) - 1).bit_length())

    groups = itertools.groupby(sorted(range(len(columns)), key=family), family)
    return [_Block([columns[feature] for feature in found], found) for found in (list(one) for _, one in groups)]


@settings.register
@dataclasses.dataclass(frozen=True)
class Table(Units):
    """Each column takes one of a few values: its classes, or knots along a number's own distribution.

    A feature holds a number or the number of a class. A zero field gives the columns' own distributions, and a zero
    state says nothing about a column. The first `fit` finds `columns`.
    """

    columns: tuple[Bins, ...] = dataclasses.field(default=(), repr=False)
    origin: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """What the model subtracts from very large values before it rounds them."""
    bounds = (-1.0, 1.0)

    @classmethod
    def of(cls, survey: Survey, schema: Schema | None, origin: np.ndarray | None) -> "Table":
        x, y, weight = survey.sample
        columns, weight = [], weight / weight[weight > 0].mean()
        for feature, values in enumerate((x if y is None else y).T):
            known, column = ~np.isnan(values) & (weight > 0), schema.used[feature] if schema else None
            data = values[known].astype("float64"), weight[known].astype("float64")
            if column and column.classes:
                columns.append(Bins.of_classes(*data, len(column.classes), column.kind))
            else:
                columns.append(Bins.of_numbers(*data))
        return cls(tuple(columns), () if origin is None else tuple(origin.tolist()))

    # Between blocks and flat rows.

    def _split(self, states: Tensor) -> list[Tensor]:
        blocks, leading = _blocks(self.columns), ops.shape(states)[:-1]
        ends = np.cumsum([0, *(block.knots.size for block in blocks)]).tolist()
        return [
            ops.reshape(states[..., start:end], (*leading, *block.knots.shape))
            for block, (start, end) in zip(blocks, itertools.pairwise(ends), strict=True)
        ]

    def _each(self, function: Callable[..., Tensor], *states: Tensor) -> list[Tensor]:
        return list(map(function, _blocks(self.columns), *map(self._split, states)))

    def _states(self, parts: list[Tensor]) -> Tensor:
        flat = [ops.reshape(part, (*ops.shape(part)[:-2], part.shape[-2] * part.shape[-1])) for part in parts]
        return ops.concatenate(flat, axis=-1)

    def _features(self, parts: list[Tensor]) -> Tensor:
        order = np.concatenate([block.features for block in _blocks(self.columns)])
        return _pick(ops.concatenate(parts, axis=-1), order.argsort())

    def _by_column(self, value: Callable[[Bins], float], x: Tensor) -> Tensor:
        return _like(np.array([value(column) for column in self.columns]), x)

    def state_features(self, features: int) -> np.ndarray:
        if features != len(self.columns):
            raise ValueError(
                f"These Table units have {len(self.columns)} columns, and the rows have {features}. "
                "They take their columns from the data: call `fit` on a new model before you build it or use it."
            )
        return np.concatenate([np.repeat(block.features, block.size) for block in _blocks(self.columns)])

    def state_places(self, places: np.ndarray, features: int) -> None:
        return None

    def spread(self, values: Tensor) -> Tensor:
        parts = [(_pick(values, block.features)[..., None], block.size) for block in _blocks(self.columns)]
        return self._states([ops.broadcast_to(part, (*ops.shape(part)[:-1], size)) for part, size in parts])

    def probabilities(self, v: np.ndarray) -> list[np.ndarray]:
        """For each column, those of its knots under the states `v`."""
        found: dict[int, np.ndarray] = {}
        for block, p in zip(_blocks(self.columns), self._each(_Block.probabilities, ops.array(v)), strict=True):
            found |= dict(zip(block.features.tolist(), backend.to_numpy(p).clip(0, 1).swapaxes(0, 1), strict=True))
        return [found[feature][:, : len(column.knots)] for feature, column in enumerate(self.columns)]

    # The distribution.

    def mean(self, field: Tensor) -> Tensor:
        return self._states(self._each(lambda block, own: block.state(ops.softmax(block.logits(own))), field))

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return self._states(self._each(lambda block, own: block.sample(own, noise), field))

    def draw(self, field: Tensor, noise: Noise) -> Tensor:
        return self._features(self._each(lambda block, own: block.draw(own, noise), field))

    def log_normalizer(self, field: Tensor) -> Tensor:
        return ops.sum(ops.concatenate(self._each(_Block.log_normalizer, field), axis=-1), axis=-1)

    def self_energy(self, x: Tensor) -> Tensor:
        return ops.sum(self.loss(x, ops.zeros_like(x)), axis=-1)

    def field_for(self, mean: Tensor) -> Tensor:
        """The columns' own distributions serve as the base model, whatever the mean."""
        return ops.zeros_like(mean)

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return self._features(self._each(_Block.cross_entropy, x, field))

    def mismatch(self, x: Tensor, field: Tensor) -> Tensor:
        return self.loss(x, field)

    def remoteness(self, x: Tensor) -> Tensor:
        """Twice what turns a knot's surprise into that of a density, and the squared standard score."""
        middle = ops.broadcast_to(self._by_column(lambda column: column.mean, x), (ops.shape(x)[0], len(self.columns)))
        widths = self._features(
            self._each(lambda one, v: ops.sum(one.probabilities(v) * _like(one.log_widths, v), -1), x)
        )
        return 2 * widths + self.squared_error(self.restore(x), middle) * self._by_column(
            lambda one: one.kind == "number", x
        )

    # From the data's values to states, and back.

    def start(self, survey: Survey) -> dict[str, Tensor]:
        return {}

    def standardize(self, x: Tensor) -> Tensor:
        return self._states([block.state(block.shares(_pick(x, block.features))) for block in _blocks(self.columns)])

    def restore(self, v: Tensor) -> Tensor:
        return self._features(self._each(_Block.value, v))

    def squared_error(self, x: Tensor, output: Tensor) -> Tensor:
        """In spreads for a number, and 1 for a wrong class."""
        scaled = (x - output) * self._by_column(lambda one: 1 / one.spread if one.kind == "number" else 1, x)
        farthest = self._by_column(lambda one: _FARTHEST if one.kind == "number" else 1, x)
        return ops.square(ops.minimum(ops.abs(scaled), farthest))

    def nearest_valid(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = (self._by_column(lambda column, end=end: column.knots[end], x) for end in (0, -1))  # type: ignore[misc]
        cost = self._by_column(lambda column: 1 if column.kind == "number" else _NEW_CLASS_NATS, x)
        return x, cost * self.squared_error(x, ops.minimum(ops.maximum(x, low), high))

    def data_bounds(self) -> None:
        return None

    def fence(self, survey: Survey) -> None:
        """A value beyond the last knot counts as that knot already."""

    def data_origin(self, read: Callable[[str], Tensor]) -> Tensor | None:
        return np.array(self.origin) if self.origin else None
