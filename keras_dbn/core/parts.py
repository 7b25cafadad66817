"""What a model computes from rows: the functions that `part` names. Each takes a `Stack` and flat rows."""

from collections.abc import Callable

from keras import ops

from keras_dbn.backend import Tensor
from keras_dbn.core.stack import Stack

Part = Callable[[Stack, Tensor], Tensor]


def outside_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`values`, with 0 wherever `x` is NaN."""
    return ops.where(ops.isnan(x), 0.0, values)


def encode(stack: Stack, x: Tensor) -> Tensor:
    return stack.up(stack.states(x)).output


def encode_stored(stack: Stack, places: Tensor, values: Tensor, features: int) -> Tensor:
    """`encode` of sparse rows, at a cost that follows what they store.

    Args:
        places: The units that the stored entries set, as (rows, entries).
        values: The entries, padded with NaN.
        features: The width of a whole row.
    """
    first, units = stack.levels[0], stack.levels[0].visible
    own = units.at({name: ops.take(value, places) for name, value in units.values.items()})
    change = own.known_states(values)[0] - own.known_states(ops.full_like(values, units.absent))[0]

    def times(kernel: Tensor) -> Tensor:
        return ops.sum(change[..., None] * ops.take(kernel, places, axis=0), axis=1)

    # One empty row goes up, and each real row adds its difference from that to the fields.
    nudges = [times(first.kernel), *[0.0] * (len(stack.levels) - 1)]
    nudges[-1] += times(stack.linear[0]) if stack.linear else 0.0
    return stack.up(units.known_states(ops.full((1, features), units.absent, values.dtype))[0], nudges).output


def decode(stack: Stack, code: Tensor) -> Tensor:
    return stack.down(code).output


def reconstruct(stack: Stack, x: Tensor) -> Tensor:
    return stack.levels[0].visible.sized(decode(stack, encode(stack, x)), x)


def reconstruction_error(stack: Stack, x: Tensor) -> Tensor:
    return ops.sum(outside_gaps(x, stack.levels[0].visible.squared_error(x, reconstruct(stack, x))), axis=1)


def impute(stack: Stack, x: Tensor) -> Tensor:
    """`x`, with a mean-field guess in each gap."""
    units = stack.levels[0].visible
    down = stack.mean_field(*units.known_states(x), max(stack.filling_steps, 1))[2]
    return ops.where(ops.isnan(x), units.sized(down.output, x), x)


def _nearest(stack: Stack, x: Tensor) -> tuple[Tensor, Tensor]:
    """Values outside the units' range count as the nearest inside, plus a penalty for each feature."""
    valid, outside = stack.levels[0].visible.nearest_valid(x)
    return valid, outside_gaps(x, outside)


def free_energy(stack: Stack, x: Tensor) -> Tensor:
    """The first level's free energy of each row, in the data's own units."""
    first, (x, outside) = stack.levels[0], _nearest(stack, x)
    v = stack.states(x)
    return first.free_energy(v, first.hidden_field(v)) + ops.sum(outside, axis=1) + first.visible.log_jacobian()


def error_anomalies(stack: Stack, x: Tensor) -> Tensor:
    """For each feature, the error of its reconstruction in standardised units."""
    units, (x, outside) = stack.levels[0].visible, _nearest(stack, x)
    return units.mismatch(units.target(x), stack.down(encode(stack, x)).fields[0]) + outside


def energy_anomalies(stack: Stack, x: Tensor) -> Tensor:
    """The free energy, divided among the features: each one's surprise given the hidden means, and the rest evenly."""
    first, (x, outside) = stack.levels[0], _nearest(stack, x)
    up = stack.up(v := stack.states(x))
    energy = stack.energy(up)
    own = first.visible.surprise(v, first.visible_field(first.hidden.mean(up.fields[0])))
    # Outliers in the training data get a small mode of their own, but stay far from the rest.
    return own + (energy - ops.sum(own, axis=1))[:, None] / x.shape[1] + outside + first.visible.remoteness(v) / 2
