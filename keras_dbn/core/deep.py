"""A deep Boltzmann machine (Salakhutdinov and Hinton 2009), as one two-sided machine.

Its energy is the sum of its levels'. Layers link only to their neighbours, so the input and every second layer form
one side, and the layers between them the other. Chains, tempering and annealing then work as they do for an RBM.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core.machine import Machine
from keras_dbn.core.stack import Pass, Stack
from keras_dbn.couplings import Coupling
from keras_dbn.units import Units

_IMPORTANCE_SAMPLES = 16


def _split(x: Tensor, widths: Sequence[int]) -> list[Tensor]:
    return [x[..., end - width : end] for width, end in zip(widths, itertools.accumulate(widths), strict=True)]


def _join(parts: Sequence[Tensor]) -> Tensor:
    return ops.concatenate(parts, axis=-1)


@dataclasses.dataclass(frozen=True)
class Joined(Units):
    """Layers side by side. Data goes to the first and comes from it, and the others count as unknown."""

    layers: tuple[Units, ...]
    widths: tuple[int, ...]

    @property
    def _first(self) -> Units:
        return self.layers[0].at(self.values)

    @property
    def bounds(self) -> tuple[float, float] | None:  # type: ignore[override]
        return self._first.bounds

    def _each(self, method: str, x: Tensor, *others: Any) -> list[Tensor]:
        pairs = zip((self._first, *self.layers[1:]), _split(x, self.widths), strict=True)
        return [getattr(units, method)(part, *others) for units, part in pairs]

    def _cut(self, x: Tensor) -> Tensor:
        return x[..., : self.widths[0]]

    def _padded(self, x: Tensor) -> Tensor:
        return ops.pad(x, [(0, 0)] * (len(x.shape) - 1) + [(0, sum(self.widths[1:]))])

    def mean(self, field: Tensor) -> Tensor:
        return _join(self._each("mean", field))

    def sample(self, field: Tensor, noise: Noise) -> Tensor:
        return _join(self._each("sample", field, noise))

    def log_normalizer(self, field: Tensor) -> Tensor:
        return sum(self._each("log_normalizer", field))

    def field_for(self, mean: Tensor) -> Tensor:
        return _join(self._each("field_for", mean))

    def self_energy(self, x: Tensor) -> Tensor:
        return sum(self._each("self_energy", x))

    def group_states(self) -> np.ndarray | None:
        first, *others = (units.group_states() for units in self.layers)
        return first if all(np.array_equal(first, states) for states in others) else None  # type: ignore[arg-type]

    def standardize(self, x: Tensor) -> Tensor:
        return self._padded(self._first.standardize(x))

    def known_states(self, x: Tensor) -> tuple[Tensor, Tensor]:
        v, known = self._first.known_states(x)
        return self._padded(v), self._padded(ops.cast(known, v.dtype)) > 0

    def target(self, x: Tensor) -> Tensor:
        return self._first.target(x)

    def loss(self, x: Tensor, field: Tensor) -> Tensor:
        return self._first.loss(x, self._cut(field))

    def gradients(self, x: Tensor, field: Tensor, weight: Tensor) -> dict[str, Tensor]:
        return self._first.gradients(self._cut(x), self._cut(field), weight)

    def restore(self, v: Tensor) -> Tensor:
        return self._first.restore(self._cut(v))

    def draw(self, field: Tensor, noise: Noise) -> Tensor:
        return self._first.draw(self._cut(field), noise)

    def log_jacobian(self) -> Tensor:
        return self._first.log_jacobian()


@dataclasses.dataclass(frozen=True)
class Alternating(Coupling):
    """Between the even layers and the odd ones. Its kernel is a list, with one for each level."""

    levels: tuple[Coupling, ...]
    widths: tuple[int, ...]
    """Of every layer."""

    @property
    def links(self) -> int:
        return sum(level.links for level in self.levels)

    def layers(self, even: Tensor, odd: Tensor) -> list[Tensor]:
        """The two sides' values, layer by layer from the input."""
        sides = _split(even, self.widths[::2]), _split(odd, self.widths[1::2])
        return [sides[layer % 2][layer // 2] for layer in range(len(self.widths))]

    def _across(self, kernels: Sequence[Tensor], states: Tensor, side: int) -> Tensor:
        parts = _split(states, self.widths[side::2])
        levels = [dataclasses.replace(level, dtype=self.dtype) for level in self.levels]

        def into(layer: int) -> Tensor:
            below = levels[layer - 1].up(kernels[layer - 1], parts[(layer - 1) // 2]) if layer else 0.0
            return below + (levels[layer].down(kernels[layer], parts[(layer + 1) // 2]) if layer < len(levels) else 0.0)

        return _join([into(layer) for layer in range(1 - side, len(self.widths), 2)])

    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        return self._across(kernel, v, 0)

    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        return self._across(kernel, h, 1)

    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        pairs = itertools.pairwise(self.layers(v, h))
        return [level.gradient(*pair) for level, pair in zip(self.levels, pairs, strict=True)]


@dataclasses.dataclass(frozen=True)
class DeepStack(Stack):
    """Levels in which each hidden layer hears from both neighbours. The code is all of their means."""

    mean_field_steps: int = 1

    @property
    def _coupling(self) -> Alternating:
        widths = self.levels[0].widths[0], *(level.widths[1] for level in self.levels)
        couplings = tuple(level.coupling for level in self.levels)
        return Alternating(couplings, widths, dtype=couplings[0].dtype)

    @property
    def machine(self) -> Machine:
        levels, coupling = self.levels, self._coupling
        units = levels[0].units[0], *(level.units[1] for level in levels)
        shared = (lower.hidden_bias + upper.visible_bias for lower, upper in itertools.pairwise(levels))
        biases = levels[0].visible_bias, *shared, levels[-1].hidden_bias
        sides: Any = tuple(Joined(units[side::2], coupling.widths[side::2]) for side in (0, 1))
        values = levels[0].values[0] | {"bias": _join(biases[::2])}, {"bias": _join(biases[1::2])}
        return Machine(sides, values, coupling, [level.kernel for level in levels])

    def up(self, v: Tensor, nudges: Sequence[Tensor] | None = None) -> Pass:
        """Mean field: passes upwards, in which each layer also hears the last pass's means of the one above."""
        from_input = self.levels[0].hidden_field(v)
        means: list[Tensor] = []
        for _ in range(self.mean_field_steps):
            earlier, means, fields = means, [], list[Tensor]()
            for index, level in enumerate(self.levels):
                field = level.hidden_field(means[-1]) if index else from_input
                if earlier[index + 1 :]:
                    field = field + self.levels[index + 1].visible_field(earlier[index + 1])
                fields.append(field)
                means.append(level.hidden.mean(field))
        return Pass(_join(means), [v, *means[:-1]], fields)

    def down(self, h: Tensor, nudges: Sequence[Tensor] | None = None) -> Pass:
        """Given the first hidden layer, the input does not depend on the others."""
        return Stack(self.levels[:1]).down(h[:, : self.levels[0].widths[1]])

    def _even_side(self, up: Pass, state: Callable[[Units, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The input beside a `state` of each even layer, and the log-probability of those under mean field."""
        layers = [(level.hidden, field) for level, field in zip(self.levels[1::2], up.fields[1::2], strict=True)]
        states = [state(*layer) for layer in layers]
        log_q = sum(units.log_prob(h, field) for (units, field), h in zip(layers, states, strict=True))
        return _join([up.inputs[0], *states]), log_q

    def inferred(self, v: Tensor, noise: Noise | None = None) -> Tensor:
        """Draws come from a Gibbs step after mean field.

        Means leave out how neighbouring layers vary together, which the chains do show. Learning would take the
        difference for an error, and shrink the upper kernels.
        """
        up = self.up(v[:, : self.levels[0].widths[0]])
        if noise is not None:
            odd = [one.hidden.sample(field, noise) for one, field in zip(self.levels[::2], up.fields[::2], strict=True)]
            fields = self._coupling.layers(self.machine.visible_field(_join(odd)), _join(up.fields[::2]))
            up = up._replace(fields=fields[1:])
        return self._even_side(up, lambda units, field: units.sample(field, noise) if noise else units.mean(field))[0]

    def by_level(self, gradients: dict[str, Tensor], means: list[Tensor]) -> tuple[list[Any], list[Any]]:
        biases = self._coupling.layers(gradients["visible_bias"], gradients["hidden_bias"])
        weights = zip(gradients["kernel"], biases[:-1], biases[1:], strict=True)
        levels = [dict(zip(("kernel", "visible_bias", "hidden_bias"), own, strict=True)) for own in weights]
        return [gradients | levels[0], *levels[1:]], list(itertools.pairwise(self._coupling.layers(*means)))

    def energy(self, up: Pass) -> Tensor:
        machine, (v, log_q) = self.machine, self._even_side(up, lambda units, field: units.mean(field))
        return machine.free_energy(v, machine.hidden_field(v)) + log_q

    def log_weight(self, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
        """The odd layers are summed exactly. The even ones are drawn from mean field, with importance weights."""
        machine, up, noise_at = self.machine, self.up(self.states(x)), noise.by_step()

        def weighed(draws: Noise) -> tuple[Tensor, Tensor]:
            v, log_q = self._even_side(up, lambda units, field: units.sample(field, draws))
            return -machine.free_energy(v, machine.hidden_field(v)) - log_q, v

        def add(i: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            draws = noise_at(i)
            weight, v = weighed(draws)
            total = ops.logaddexp(carry[0], weight)
            return total, ops.where((ops.log(draws.uniform(total)) < weight - total)[:, None], v, carry[1])

        total, v = backend.loop(_IMPORTANCE_SAMPLES - 1, add, weighed(noise))
        return total - math.log(_IMPORTANCE_SAMPLES) - machine.visible.log_jacobian(), v
