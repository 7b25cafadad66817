"""Gradient ascent on a sphere, with a step length that each row finds for itself."""

from collections.abc import Callable

from keras import ops

from keras_dbn.backend import Tensor, backend

Regularizer = Callable[[Tensor], Tensor]
"""From inputs of shape (rows, *input_shape) to a penalty for each row."""

# Step lengths are in units of the sphere's radius.
_LONGEST_STEP = 0.6
_GROWTH, _SHRINKAGE = 1.2, 0.6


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


def ascend(objective: Callable[[Tensor], Tensor], start: Tensor, norm: Tensor, bounds: Tensor, steps: Tensor) -> Tensor:
    """Climbs `objective`, which scores flat rows, at length `norm` and within any `bounds`, of shape (2, features).

    Steps lengthen while the direction holds and shorten when it reverses. Comparing values instead would
    stall on the rounding of a mixed-precision model.
    """

    def project(x: Tensor) -> Tensor:
        x = norm * _unit_length(x)
        return x if bounds is None else ops.clip(x, bounds[0], bounds[1])

    def uphill(x: Tensor) -> Tensor:
        gradient, radial = backend.input_gradient(objective, x), _unit_length(x)
        along = gradient - radial * ops.sum(gradient * radial, axis=1, keepdims=True)
        if bounds is not None:
            along = along * ops.cast(ops.where(along > 0, x < bounds[1], x > bounds[0]), x.dtype)
        return _unit_length(along)

    def step(i: Tensor, state: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        x, last, length = state
        direction = uphill(x)
        turn = ops.sum(direction * last, axis=1, keepdims=True)
        length = ops.minimum(ops.where(turn < 0, length * _SHRINKAGE, length * _GROWTH), _LONGEST_STEP)
        return project(x + norm * length * direction), direction, length

    first_length = _LONGEST_STEP * ops.ones_like(start[:, :1])
    return backend.loop(steps, step, (project(start), ops.zeros_like(start), first_length))[0]
