"""Learning by hiding cells and predicting them (Goodfellow et al. 2013; Raiko et al. 2014)."""

import dataclasses
from typing import Any

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core import Machine, Network, Stack, Wiring, parts
from keras_dbn.data import Batch
from keras_dbn.rules.base import Measurement, Rule, State, Step, batch_mean, normalized
from keras_dbn.sampling import ByColumns, autoregressive
from keras_dbn.units import Units

# The share of a row that is hidden is a uniform number to this power, so a quarter on average.
_SKEW = 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskedPrediction(Rule):
    """The gradient of the loss of hidden cells, through `k` mean-field steps. Gaps are never predicted."""

    k: int

    takes_targets = False

    def check(self, visible: Units, hidden: Units, devices: int) -> None:
        super().check(visible, hidden, devices)
        if self.corruption or self.loss or (set(self.measures) - set(self.optional_measures)):
            raise ValueError('Masked prediction takes no `corruption` or `loss`, and logs no free energy. Use "cd".')

    def wiring(self, visible: Units, hidden: Units) -> Wiring:
        anomalies = autoregressive.anomalies_in(self.k) if visible.generates else parts.error_anomalies
        return Wiring(self.k, anomalies, hidden.has_energy and visible.generates)

    def generator(self, network: Network, state: State, is_trained: bool) -> ByColumns:
        machine = network.stack().machine
        return ByColumns(network, machine._replace(base_bias=machine.visible_bias), None, self.k)

    def rows_per_update(self, batch_size: int) -> float:
        return 7 * self.k * batch_size  # a pass back through each step, and many small operations

    def step(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Step:
        (machine,), weight = stack.levels, normalized(batch.weight)

        def objective(weights: list[Tensor]) -> tuple[Tensor, Any]:
            kernel, *biases = weights
            values: Any = tuple(side | {"bias": bias} for side, bias in zip(machine.values, biases, strict=True))
            measurement, losses, v, field = self._predict(machine._replace(kernel=kernel, values=values), batch, noise)
            h = machine.hidden.mean(field)
            total = ops.sum(losses * weight) + self._activity_penalty([h], batch.weight)
            return total + self._sparsity_penalty(machine, h, field, weight), (measurement, v, h)

        weights = {name: getattr(machine, name) for name in ("kernel", "visible_bias", "hidden_bias")}
        gradients, (measurement, v, h) = backend.gradients(objective, list(weights.values()))
        means = [batch_mean(v, weight), batch_mean(h, weight)]
        return Step([dict(zip(weights, gradients, strict=True))], [means], lambda _: measurement)

    def measure(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Measurement:
        return self._predict(stack.levels[0], batch, noise.at(batch.number))[0]

    def _predict(self, machine: Machine, batch: Batch, noise: Noise) -> tuple[Measurement, Tensor, Tensor, Tensor]:
        """Hides random cells and predicts them. Also returns each row's loss, and the last step's states and field."""
        units, x = machine.visible, batch.x
        observed = ops.ones_like(x) if batch.observed is None else ops.cast(batch.observed, x.dtype)
        # Small shares teach filling in, and large ones the first steps of drawing a row.
        rate = ops.power(noise.uniform(x[:, :1]), _SKEW)
        hidden = observed * ops.cast(units.by_group(noise.uniform(x)) < rate, x.dtype)
        v, up, down = Stack([machine]).mean_field(*units.known_states(ops.where(hidden > 0, np.nan, x)), self.k)
        surprise = units.surprise(units.target(x), down.fields[0])
        losses = (_SKEW + 1) * ops.sum(hidden * surprise, axis=1)
        output = units.sized(down.output, x)
        logged = {"loss": losses + self._logged_penalty([up.output], batch.weight)}
        return Measurement(ops.where(hidden > 0, x, output), output, logged), losses, v, up.fields[0]
