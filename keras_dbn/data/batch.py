"""One step's data."""

from typing import Any, NamedTuple

from keras_dbn.backend import Tensor


class _Triple(NamedTuple):
    x: Tensor
    target: Tensor
    """None where the target is `x`."""
    weight: Tensor
    """Of each row. Rows that only pad the batch have 0."""


class Batch(_Triple):
    """Flat rows. To an overridden `train_step` it is Keras's `(x, y, sample_weight)`."""

    observed: Tensor
    """True where `x` is known; None if all of it is."""
    number: Tensor
    """Counted from the start of the epoch."""

    def __new__(cls, x: Tensor, target: Tensor, weight: Tensor, observed: Tensor = None, number: Tensor = 0) -> "Batch":
        batch = super().__new__(cls, x, target, weight)
        vars(batch).update(observed=observed, number=number)
        return batch

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A batch cannot change.")

    @property
    def clean(self) -> Tensor:
        """What a reconstruction should be."""
        return self.x if self.target is None else self.target

    def first(self, count: int | None) -> "Batch":
        """A batch of the first `count` rows; of all if that is None."""
        x, target, weight, observed = (None if rows is None else rows[:count] for rows in (*self, self.observed))
        return Batch(x, target, weight, observed, self.number)
