"""Machines on top of each other, and the passes up and down through them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core.machine import Machine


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
    """Steps of `mean_field` with which `states` fills gaps; 0 if the data is known to have none."""
    seldom_has_gaps: bool = False
    """If so, `states` looks for a gap before it pays for those steps."""

    # As one undirected machine, which a plain stack is only if it has one level.

    @property
    def machine(self) -> Machine:
        (level,) = self.levels
        return level

    def inferred(self, v: Tensor, noise: Noise | None = None) -> Tensor:
        """All visible states of `machine`, given the input's. Any others are means or, given `noise`, draws."""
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
        """The first level's visible states for the data `x`, with the model's means in the place of any NaN."""
        units = self.levels[0].visible
        if not (self.filling_steps and units.generates):
            return units.standardize(x)
        v, known = units.known_states(x)

        def means(v: Tensor) -> Tensor:
            return units.mean(self.mean_field(v, known, self.filling_steps)[2].fields[0])

        if not self.seldom_has_gaps:
            return ops.where(known, v, means(v))
        fixed = ops.stop_gradient(v)
        return ops.where(known, v, ops.stop_gradient(backend.if_any(ops.isnan(x), lambda: means(fixed), fixed)))

    # The probability of the data, for a stack of RBMs.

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

    def energy(self, up: Pass) -> Tensor:
        """For each row, the negative of the bound in `log_weight`, taken at the means of the pass `up`."""
        energy = sum(map(Machine.free_energy, self.levels, up.inputs, up.fields))
        for level, field in zip(self.levels[:-1], up.fields, strict=False):
            h = level.hidden.mean(field)
            energy -= level.swapped().free_energy(h, level.visible_field(h))
        return energy
