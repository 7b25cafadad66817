"""Two sides and their coupling, with the values of their weights. All the field maths is here.

    E(v, h) = self_energy(v) + self_energy(h) - v·visible_bias - h·hidden_bias - h·up(kernel, v)

An inverse temperature β blends those parameters with a base model of independent units: at β = 0 the
visible field is `base_bias` and the hidden field is 0.
"""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.backend.noise import Noise
from keras_dbn.couplings import Coupling, Dense, Reversed
from keras_dbn.units import Units


class Machine(NamedTuple):
    """One level at one moment. `v` and `h` are flat states; `x` is flat data, in its own units."""

    units: tuple[Units, Units]
    """Visible, then hidden."""
    values: tuple[dict[str, Tensor], dict[str, Tensor]]
    """Each side's bias and parameters."""
    coupling: Coupling
    kernel: Tensor
    decoder_kernel: Tensor = None
    """Takes the place of `kernel` on the way down, in an untied autoencoder."""
    base_bias: Tensor = None

    @property
    def visible(self) -> Units:
        return self.units[0].at(self.values[0])

    @property
    def hidden(self) -> Units:
        return self.units[1].at(self.values[1])

    @property
    def visible_bias(self) -> Tensor:
        return self.values[0]["bias"]

    @property
    def hidden_bias(self) -> Tensor:
        return self.values[1]["bias"]

    @property
    def down_kernel(self) -> Tensor:
        return self.kernel if self.decoder_kernel is None else self.decoder_kernel

    @property
    def widths(self) -> tuple[int, int]:
        return self.visible_bias.shape[-1], self.hidden_bias.shape[-1]

    @property
    def dtype(self) -> str:
        return ops.dtype(self.visible_bias)

    @property
    def form(self) -> Hashable:
        """All that is not a tensor."""
        return self.units, self.coupling

    def at_full_precision(self) -> "Machine":
        return self._replace(coupling=dataclasses.replace(self.coupling, dtype=self.dtype))

    def swapped(self) -> "Machine":
        """The same distribution with its two sides exchanged."""
        return Machine(self.units[::-1], self.values[::-1], Reversed(self.coupling), self.kernel)

    # Fields.

    def hidden_field(self, v: Tensor) -> Tensor:
        return self.coupling.up(self.kernel, v) + self.hidden_bias

    def visible_field(self, h: Tensor) -> Tensor:
        return self.coupling.down(self.down_kernel, h) + self.visible_bias

    def data_mean(self, visible_field: Tensor) -> Tensor:
        return self.visible.restore(self.visible.mean(visible_field))

    def data_losses(self, x: Tensor, visible_field: Tensor, observed: Tensor = None) -> Tensor:
        """For each feature; 0 where it is not `observed`."""
        losses = self.visible.loss(self.visible.target(x), visible_field)
        return losses if observed is None else losses * ops.cast(observed, x.dtype)

    # Energies.

    def _tempered(self, visible_field: Tensor, beta: Tensor) -> Tensor:
        return visible_field if beta is None else self.base_bias + beta * (visible_field - self.base_bias)

    def free_energy(self, v: Tensor, hidden_field: Tensor, beta: Tensor = None) -> Tensor:
        """-log Σ_h exp(-E(v, h)) for each row, given the untempered `hidden_field(v)`."""
        return (
            self.visible.self_energy(v)
            - ops.sum(v * self._tempered(self.visible_bias, beta), axis=-1)
            - self.hidden.log_normalizer(hidden_field if beta is None else beta * hidden_field)
        )

    def free_energy_drop(self, v: Tensor, hidden_field: Tensor, old_beta: Tensor, new_beta: Tensor) -> Tensor:
        """How far `free_energy` falls from one β to another, without subtracting two large visible terms."""
        visible = ops.sum(v * (self.visible_bias - self.base_bias), axis=-1) * (new_beta - old_beta)[:, 0]
        normalizer = self.hidden.log_normalizer
        return visible + (normalizer(new_beta * hidden_field) - normalizer(old_beta * hidden_field))

    # Gibbs sampling.

    def sample_hidden(self, hidden_field: Tensor, noise: Noise, beta: Tensor = None) -> Tensor:
        return self.hidden.sample(hidden_field if beta is None else beta * hidden_field, noise)

    def sample_visible(self, h: Tensor, noise: Noise, beta: Tensor = None) -> Tensor:
        return self.visible.sample(self._tempered(self.visible_field(h), beta), noise)

    def sample_base(self, count: int, noise: Noise) -> Tensor:
        return self.visible.sample(ops.broadcast_to(self.base_bias, (count, self.widths[0])), noise)

    def sweep(self, h: Tensor, noise: Noise) -> Tensor:
        return self.sample_hidden(self.hidden_field(self.sample_visible(h, noise)), noise)

    def jump(self, h: Tensor, landmarks: Tensor, noise: Noise) -> Tensor:
        """A Metropolis-Hastings move between modes, which Gibbs steps cannot make.

        It proposes from the mixture of p(h | field) over `landmarks`, hidden fields that do not depend on `h`.
        """
        count, choices = h.shape[0], landmarks.shape[0]
        picked = ops.minimum(ops.cast(noise.uniform(h[:, 0]) * choices, backend.index), choices - 1)
        proposed = self.hidden.sample(ops.take(landmarks, picked, axis=0), noise)
        both = ops.concatenate([h, proposed])
        log_p = ops.sum(both * self.hidden_bias, axis=1) + self.visible.log_normalizer(self.visible_field(both))
        log_q = ops.logsumexp(
            ops.matmul(both, ops.transpose(landmarks)) - self.hidden.log_normalizer(landmarks), axis=1
        )
        odds = log_p - log_q
        return ops.where((ops.log(noise.uniform(h[:, 0])) < odds[count:] - odds[:count])[:, None], proposed, h)

    def complete(self, v: Tensor, observed: Tensor, steps: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """Fills the entries of `v` that are not `observed`, by Gibbs sampling with the others held.

        Returns the last sample, and the conditional mean averaged over the last three quarters of the steps.
        """
        burn_in, noise_at = steps // 4, noise.by_step()

        def step(i: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            state, total = carry
            draws = noise_at(i)
            field = self.visible_field(self.sample_hidden(self.hidden_field(state), draws))
            total = total + ops.cast(i >= burn_in, v.dtype) * self.visible.mean(field)
            return ops.where(observed, state, self.visible.sample(field, draws)), total

        start = ops.where(observed, v, self.visible.mean(self.base_bias))
        sample, total = backend.loop(steps, step, (start, ops.zeros_like(v)))
        return sample, ops.where(observed, v, total / ops.cast(steps - burn_in, v.dtype))


def outside_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`values`, with 0 wherever `x` is NaN."""
    return ops.where(ops.isnan(x), 0.0, values)


class Pass(NamedTuple):
    """One direction through a stack, with what each level took in and the field that it gave, input level first."""

    output: Tensor
    inputs: list[Tensor]
    fields: list[Tensor]


@dataclasses.dataclass(frozen=True)
class Stack:
    """Machines from the input upwards, run on means. `nudges`, one for each level, are added to the fields."""

    levels: Sequence[Machine]
    linear: tuple[Tensor, Tensor] | None = None
    """Two matrices of shape (features, codes), for a path from the input to the code and back beside the levels."""
    rectifies: bool = False
    """Whether the way down passes through the ReLU units too."""
    filling_steps: int = 0
    """Of `mean_field`, if the data may have NaN for its gaps."""

    @property
    def form(self) -> Hashable:
        return *(level.form for level in self.levels), self.linear is None, self.rectifies

    def with_gaps(self, filling_steps: int) -> Self:
        return dataclasses.replace(self, filling_steps=filling_steps)

    # As one undirected machine, which a plain stack is only if it has one level.

    @property
    def machine(self) -> Machine:
        (level,) = self.levels
        return level

    def inferred(self, v: Tensor, noise: Noise | None = None) -> Tensor:
        """Visible states of `machine`, with means for any that the data does not set; given `noise`, draws."""
        return v

    def by_level(self, gradients: dict[str, Tensor], means: list[Tensor]) -> tuple[list[Any], list[Any]]:
        """The gradients of `machine`, and the means of its sides, for each level."""
        return [gradients], [means]

    # Up and down.

    def up(self, v: Tensor, nudges: Sequence[Tensor] | None = None) -> Pass:
        """From the first level's states to codes."""
        inputs, fields = [], []
        for index, level in enumerate(self.levels):
            inputs.append(level.visible.standardize(v) if index else v)
            field = level.hidden_field(inputs[-1])
            if self.linear and index == len(self.levels) - 1:
                field = field + ops.matmul(inputs[0], self.linear[0])
            fields.append(field if nudges is None else field + nudges[index])
            v = level.hidden.mean(fields[-1])
        return Pass(v, inputs, fields)

    def down(self, h: Tensor, nudges: Sequence[Tensor] | None = None) -> Pass:
        """From codes to data."""
        inputs, fields = [], []
        for index, level in reversed(list(enumerate(self.levels))):
            inputs.append(h)
            field = level.visible_field(h)
            if self.linear and not index:
                field += ops.matmul(inputs[0], ops.transpose(self.linear[1]))
            fields.append(field if nudges is None else field + nudges[index])
            h = level.data_mean(fields[-1])
            if self.rectifies and index and not self.levels[index - 1].hidden.has_energy:
                h = self.levels[index - 1].hidden.mean(h)
        return Pass(h, inputs[::-1], fields[::-1])

    def mean_field(self, v: Tensor, known: Tensor, steps: int) -> tuple[Tensor, Pass, Pass]:
        """Goes up and down `steps` times, each time with the last one's means in the place of what is not `known`.

        Returns the states that the last step took in, and its two passes.
        """
        filled = ops.where(known, v, 0.0)
        for step in range(steps):
            down = self.down((up := self.up(filled)).output)
            if step < steps - 1:
                filled = ops.where(known, v, self.levels[0].visible.mean(down.fields[0]))
        return filled, up, down

    def states(self, x: Tensor) -> Tensor:
        """The first level's, with means in any gaps."""
        first = self.levels[0]
        if not (self.filling_steps and first.visible.generates):
            return first.visible.standardize(x)
        v, known = first.visible.known_states(x)
        return ops.where(known, v, first.visible.mean(self.mean_field(v, known, self.filling_steps)[2].fields[0]))

    def encode(self, x: Tensor) -> Tensor:
        return self.up(self.states(x)).output

    def impute(self, x: Tensor) -> Tensor:
        down = self.mean_field(*self.levels[0].visible.known_states(x), max(self.filling_steps, 1))[2]
        return ops.where(ops.isnan(x), self.levels[0].visible.sized(down.output, x), x)

    @property
    def takes_stored(self) -> bool:
        return isinstance(self.levels[0].coupling, Dense)

    def encode_stored(self, places: Tensor, values: Tensor, features: int) -> Tensor:
        """`encode` of sparse rows, from the `values` that they store, padded with NaN, and the units that those set."""
        first, units = self.levels[0], self.levels[0].visible
        own = units.at({name: ops.take(value, places) for name, value in units.values.items()})
        change = own.known_states(values)[0] - own.known_states(ops.full_like(values, units.absent))[0]

        def times(kernel: Tensor) -> Tensor:
            return ops.sum(change[..., None] * ops.take(kernel, places, axis=0), axis=1)

        nudges = [times(first.kernel), *[0.0] * (len(self.levels) - 1)]
        nudges[-1] += times(self.linear[0]) if self.linear else 0.0
        return self.up(units.known_states(ops.full((1, features), units.absent, values.dtype))[0], nudges).output

    def decode(self, code: Tensor) -> Tensor:
        return self.down(code).output

    def reconstruct(self, x: Tensor) -> Tensor:
        return self.levels[0].visible.sized(self.decode(self.encode(x)), x)

    def reconstruction_error(self, x: Tensor) -> Tensor:
        return ops.sum(outside_gaps(x, self.levels[0].visible.squared_error(x, self.reconstruct(x))), axis=1)

    def _nearest(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Values outside the units' range count as the nearest inside, plus a penalty for each feature."""
        valid, outside = self.levels[0].visible.nearest_valid(x)
        return valid, outside_gaps(x, outside)

    def free_energy(self, x: Tensor) -> Tensor:
        """Of the first level."""
        first, (x, outside) = self.levels[0], self._nearest(x)
        v = self.states(x)
        return first.free_energy(v, first.hidden_field(v)) + ops.sum(outside, axis=1) + first.visible.log_jacobian()

    def error_anomalies(self, x: Tensor) -> Tensor:
        """For each feature, the error of its reconstruction in standardised units."""
        units, (x, outside) = self.levels[0].visible, self._nearest(x)
        return units.mismatch(units.target(x), self.down(self.encode(x)).fields[0]) + outside

    def log_weight(self, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """For each row, a bound on log p(x) + log Z, and visible states of the machine whose Z that is.

        Here it is a belief network's, from one sample upwards, and exact for one level.
        """
        score = 0.0
        for depth, level in enumerate(self.levels, 1):
            v = level.visible.standardize(x)
            field = level.hidden_field(v)
            score -= level.free_energy(v, field) + level.visible.log_jacobian()
            if depth < len(self.levels):
                # p(v | h) / q(h | v) = p(v) / p(h) within this RBM, whose Z cancels.
                x = level.sample_hidden(field, noise)
                score += level.swapped().free_energy(x, level.visible_field(x))
        return score, v

    def _energy(self, up: Pass) -> Tensor:
        """The negative of that bound, at the means."""
        energy = sum(map(Machine.free_energy, self.levels, up.inputs, up.fields))
        for level, field in zip(self.levels[:-1], up.fields, strict=False):
            h = level.hidden.mean(field)
            energy -= level.swapped().free_energy(h, level.visible_field(h))
        return energy

    def energy_anomalies(self, x: Tensor) -> Tensor:
        """The free energy, shared out: each feature's surprise given the hidden means, and the rest evenly."""
        first, (x, outside) = self.levels[0], self._nearest(x)
        up = self.up(v := self.states(x))
        energy = self._energy(up)
        own = first.visible.surprise(v, first.visible_field(first.hidden.mean(up.fields[0])))
        # Outliers in the training data get a small mode of their own, but stay far from the rest.
        return own + (energy - ops.sum(own, axis=1))[:, None] / x.shape[1] + outside + first.visible.remoteness(v) / 2
