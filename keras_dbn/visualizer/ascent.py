"""Gradient ascent on a sphere, with a step length that each row finds for itself."""

from collections.abc import Callable

from keras import ops

from keras_dbn import backend
from keras_dbn.backend import Tensor

Regularizer = Callable[[Tensor], Tensor]
"""From inputs of shape (rows, *input_shape) to a penalty for each row."""

# Step lengths are in units of the sphere's radius.
_FIRST_STEP, _LONGEST_STEP = 0.5, 1.0
_GROWTH, _SHRINKAGE = 1.25, 0.4


def _row_sums(x: Tensor) -> Tensor:
    return ops.sum(ops.reshape(x, (x.shape[0], -1)), axis=1)


def l1(weight: float) -> Regularizer:
    """Favours inputs with few features away from zero."""
    return lambda x: weight * _row_sums(ops.abs(x))


def total_variation(weight: float) -> Regularizer:
    """Favours smooth images: the absolute differences between neighbours along the first two axes."""
    return lambda x: weight * sum(_row_sums(ops.abs(ops.diff(x, axis=axis))) for axis in range(1, min(len(x.shape), 3)))


def _unit_length(x: Tensor) -> Tensor:
    # Dividing by the largest entry first keeps a saturated unit's tiny gradient from underflowing.
    x = ops.divide_no_nan(x, ops.max(ops.abs(x), axis=1, keepdims=True))
    return ops.divide_no_nan(x, ops.sqrt(ops.sum(x * x, axis=1, keepdims=True)))


def ascend(
    objective: Callable[[Tensor], Tensor], start: Tensor, norm: Tensor, bounds: Tensor | None, steps: Tensor
) -> Tensor:
    """Climbs `objective`, which scores flat rows, at length `norm` and within `bounds`, of shape (2, features).

    A step that gains is kept and lengthened; one that loses is undone and shortened.
    """

    def project(x: Tensor) -> Tensor:
        x = norm * _unit_length(x)
        return x if bounds is None else ops.clip(x, bounds[0], bounds[1])

    def score(x: Tensor) -> tuple[Tensor, Tensor]:
        value, gradient = backend.input_gradient(objective, x)
        radial = _unit_length(x)
        along = gradient - radial * ops.sum(gradient * radial, axis=1, keepdims=True)
        if bounds is not None:
            along *= ops.cast(ops.where(along > 0, x < bounds[1], x > bounds[0]), x.dtype)
        return value[:, None], _unit_length(along)

    def step(i: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        x, value, direction, length = state
        candidate = project(x + norm * length * direction)
        new_value, new_direction = score(candidate)
        grown = ops.minimum(length * _GROWTH, _LONGEST_STEP)
        kept = zip(
            (candidate, new_value, new_direction, grown), (x, value, direction, length * _SHRINKAGE), strict=True
        )
        return tuple(ops.where(new_value > value, new, old) for new, old in kept)

    # The first pass has no direction yet, and only scores the start.
    column = ops.ones_like(start[:, :1])
    state = (project(start), -float("inf") * column, ops.zeros_like(start), _FIRST_STEP / _GROWTH * column)
    return backend.loop(steps + 1, step, state)[0]
