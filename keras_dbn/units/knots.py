"""The maths of `Table` units. Each column takes one of a few values: its classes, or knots along a number.

Columns of about one size form a block, padded to the same size, so that a few operations serve a table of any width.
"""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.units.base import Units
from keras_dbn.units.bins import DRAWN_VALUES
from keras_dbn.units.discrete import place_of_largest
from keras_dbn.units.encoding import FARTHEST

_NEW_CLASS_NATS = 15.0


class _Block:
    """Its tensors have the shape (..., columns, size). The state for knot probabilities p is (p - rates) @ basis."""

    def __init__(self, number: int, values: Mapping[str, Tensor]) -> None:
        self.read = lambda name: values[f"{name}_{number}"]
        self.is_ordered, (self.columns, self.size) = f"basis_{number}" in values, self.read("knots").shape

    def _in_basis(self, equation: str, x: Tensor, matrix: str = "basis") -> Tensor:
        return ops.einsum(equation, x, self.read(matrix)) if self.is_ordered else x

    def _real_knots(self, x: Tensor) -> Tensor:
        """`x`, with 0 for the knots that only pad a column."""
        return x * ops.cast(self.read("rates") > 0, x.dtype)

    def encode(self, x: Tensor) -> Tensor:
        """The states of the values `x`, of shape (..., columns). A number is shared between the knots around it."""
        distance = x[..., None] - self.read("knots")
        if not self.is_ordered:
            return self.state(self._real_knots(ops.cast(ops.abs(distance) < 0.5, x.dtype)))
        passed = ops.clip(distance * self.read("slopes"), 0, 1)
        return self.state(ops.concatenate([ops.ones_like(passed[..., :1]), passed[..., :-1]], axis=-1) - passed)

    def state(self, p: Tensor) -> Tensor:
        return self._in_basis("...ck,cks->...cs", p - self.read("rates"))

    def probabilities(self, v: Tensor) -> Tensor:
        """The inverse of `state`."""
        return self._in_basis("...cs,csk->...ck", v, "inverse") + self.read("rates")

    def logits(self, field: Tensor) -> Tensor:
        return self._in_basis("...cs,cks->...ck", field) + self.read("log_rates")

    def log_normalizer(self, field: Tensor) -> Tensor:
        logits = self.logits(field)
        return ops.logsumexp(logits, axis=-1) - ops.sum(self.read("rates") * (logits - self.read("log_rates")), axis=-1)

    def cross_entropy(self, v: Tensor, field: Tensor) -> Tensor:
        return -ops.sum(self._real_knots(self.probabilities(v)) * ops.log_softmax(self.logits(field)), axis=-1)

    def _choose(self, field: Tensor, noise: Noise) -> Tensor:
        """The number of one knot in each column."""
        return place_of_largest(self.logits(field) - ops.log(-ops.log(noise.uniform(field))))

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        chosen = ops.equal(self._choose(field, noise)[..., None], ops.arange(self.size, dtype=field.dtype))
        return self.state(ops.cast(chosen, field.dtype))

    def draw(self, field: Tensor, noise: Noise) -> Tensor:
        """Chooses a knot, and then one of the values that it stands for."""
        knot = self._choose(field, noise)
        if not self.is_ordered:
            return knot
        place = ops.minimum(noise.uniform(knot) * DRAWN_VALUES, DRAWN_VALUES - 1e-3)
        first = (np.arange(self.columns) * self.size).astype(backend.index)
        at = (ops.cast(knot, backend.index) + first) * (DRAWN_VALUES + 1) + ops.cast(place, backend.index)
        low, high = (ops.take(ops.reshape(self.read("quantiles"), (-1,)), one) for one in (at, at + 1))
        return low + (high - low) * (place - ops.floor(place)) * self.read("continuous")

    def value(self, v: Tensor) -> Tensor:
        """The mean of a number, and the likeliest class."""
        p, mean = self.probabilities(v), self.read("mean")
        # Around the column's mean, since rounding errors in p would be multiplied by any offset.
        number = ops.sum(p * self._real_knots(self.read("knots") - mean[:, None]), axis=-1) + mean
        return ops.where(self.read("is_number") > 0, number, place_of_largest(p))


@dataclasses.dataclass(frozen=True)
class Knots(Units):
    """A table's units as a compiled program sees them. All numbers are in `self.values`: see `Table.in_programs`."""

    sizes: tuple[int, ...] = dataclasses.field(default=(), repr=False, kw_only=True)
    """For each block, the number of knots, and so of units, that its columns are padded to."""
    bounds = (-1.0, 1.0)
    can_be_hidden = one_unit_per_feature = False

    def _blocks(self) -> list[_Block]:
        return [_Block(number, self.values) for number in range(len(self.sizes))]

    # Between blocks and flat rows.

    def _each(self, function: Callable[..., Tensor], *states: Tensor) -> list[Tensor]:
        """`function` of each block, and of its part of each of the flat `states`."""
        results, start, leading = [], 0, ops.shape(states[0])[:-1]
        for block in self._blocks():
            own, shape = slice(start, start := start + block.columns * block.size), (block.columns, block.size)
            results.append(function(block, *(ops.reshape(flat[..., own], (*leading, *shape)) for flat in states)))
        return results

    def _states(self, parts: list[Tensor]) -> Tensor:
        """Flat states, from each block's."""
        flat = [ops.reshape(part, (*ops.shape(part)[:-2], part.shape[-2] * part.shape[-1])) for part in parts]
        return ops.concatenate(flat, axis=-1)

    def _features(self, parts: list[Tensor]) -> Tensor:
        """A value for each feature, from each block's for its columns."""
        return self._pick(ops.concatenate(parts, axis=-1), self.values["place"])

    def _pick(self, x: Tensor, places: Tensor) -> Tensor:
        return x if len(self.sizes) == 1 else ops.take(x, ops.cast(places, backend.index), axis=-1)

    def broadcast(self, values: Tensor) -> Tensor:
        parts = [(self._pick(values, block.read("features"))[..., None], block.size) for block in self._blocks()]
        return self._states([ops.broadcast_to(part, (*ops.shape(part)[:-1], size)) for part, size in parts])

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
        """The squared standard score of a number, plus twice the log-width that makes a knot's rate a density."""
        widths = self._each(lambda block, v: ops.sum(block.probabilities(v) * block.read("log_widths"), axis=-1), x)
        scores = self.squared_error(self.restore(x), self.values["mean"])
        return 2 * self._features(widths) + scores * self.values["is_number"]

    # The encoding.

    def standardize(self, x: Tensor) -> Tensor:
        return self._states([block.encode(self._pick(x, block.read("features"))) for block in self._blocks()])

    def restore(self, v: Tensor) -> Tensor:
        return self._features(self._each(_Block.value, v))

    def squared_error(self, x: Tensor, output: Tensor) -> Tensor:
        """In standard deviations for a number, and 1 for a wrong class."""
        is_number, error = self.values["is_number"] > 0, ops.abs(x - output)
        error = ops.where(is_number, ops.minimum(error * self.values["per_std"], FARTHEST), ops.minimum(error, 1))
        return ops.square(error)

    def nearest_valid(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inside = ops.minimum(ops.maximum(x, self.values["lowest"]), self.values["highest"])
        cost = _NEW_CLASS_NATS + (1 - _NEW_CLASS_NATS) * self.values["is_number"]
        return x, cost * self.squared_error(x, inside)

    def state_places(self, places: np.ndarray, features: int) -> None:
        return None
