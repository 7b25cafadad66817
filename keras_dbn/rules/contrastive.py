"""How a Boltzmann machine learns: contrastive divergence (Hinton 2002) and its persistent forms."""

import dataclasses

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core import Machine, Network, Stack, Wiring, parts
from keras_dbn.data import Batch, DataStats
from keras_dbn.rules.base import Measurement, Rule, State, Step, batch_mean, normalized
from keras_dbn.samplers import Sampler
from keras_dbn.sampling import ByChains
from keras_dbn.units import Units

_MEAN_MOMENTUM = 0.95
_COMPLETION_STEPS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contrastive(Rule):
    """The closed-form gradient of mean F(data) - mean F(model samples)."""

    sampler: Sampler
    draws_input: bool = False
    """Whether rows are the means of a layer below, to draw its states from."""

    takes_targets = False
    measures_cheaply = False
    optional_measures = ("reconstruction_error", "free_energy", "free_energy_gap")

    @property
    def training_measures(self) -> tuple[str, ...]:
        return (*self.sampler.log_names, *({"free_energy_gap"} & set(self.measures)))

    def check(self, visible: Units, hidden: Units, devices: int) -> None:
        super().check(visible, hidden, devices)
        self.sampler.check(hidden)
        if self.loss is not None:
            raise ValueError("A Boltzmann machine follows its likelihood and takes no `loss`. Use `metrics`.")
        if not hidden.has_energy and {"free_energy", "free_energy_gap"} & set(self.measures):
            raise ValueError(f'{hidden} units have no free energy. Use the metric "reconstruction_error".')
        if self.corruption and self.sampler.persistent_chains:
            raise ValueError(f'`corruption` changes where chains start, and {self.sampler} never restarts. Use "cd".')
        if self.draws_input and not visible.one_unit_per_feature:
            raise ValueError("A table's cells are no probabilities to draw from. Leave out `draws_input`.")
        if self.sampler.persistent_chains % devices:
            raise ValueError(f"`num_chains` must be a multiple of the {devices} devices. Received: {self.sampler}")

    def aims_at_likelihood(self, visible: Units, hidden: Units) -> bool:
        """CD, and units whose distribution cannot be normalised, aim at features."""
        return bool(self.sampler.persistent_chains and hidden.has_energy and (visible.bounds or hidden.bounds))

    def wiring(self, visible: Units, hidden: Units) -> Wiring:
        anomalies = parts.energy_anomalies if hidden.has_energy else parts.error_anomalies
        return Wiring(visible.filling_steps, anomalies, hidden.has_energy)

    def generator(self, network: Network, state: State, is_trained: bool) -> ByChains:
        chains = self.sampler.positions(state) if is_trained and self.sampler.persistent_chains else None
        return ByChains(network, with_base(network.stack().machine, state), chains, self.sampler)

    def rows_per_update(self, batch_size: int) -> float:
        return batch_size + self.sampler.rows_per_update(batch_size)

    def init(self, stack: Stack) -> dict[str, np.ndarray]:
        machine = stack.machine
        dtype, middle = machine.dtype, np.mean(machine.visible.bounds or 0)
        visible, hidden = machine.widths
        means = {"visible_mean": np.full(visible, middle, dtype), "hidden_mean": np.zeros(hidden, dtype)}
        return means | self.sampler.init(machine)

    def start(self, stack: Stack, stats: DataStats) -> State:
        machine = stack.machine
        v = stack.inferred(machine.visible.standardize(ops.convert_to_tensor(stats.mean[None], machine.dtype)))
        return {"visible_mean": v[0], "hidden_mean": machine.hidden.mean(machine.hidden_field(v))[0]}

    def step(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Step:
        machine = with_base(stack.machine, state)
        v = stack.inferred(_visible_states(machine, batch, noise), noise)
        if self.draws_input:
            v = machine.visible.sample(machine.visible.field_for(v), noise)

        # The two phases: hidden means under the data, and under the sampler's rows.
        phases = self.sampler.phases(machine, self._corrupt(machine, batch, v, noise), state, noise)
        field = machine.hidden_field(v) if self.corruption else phases.data_field
        h, model_h = machine.hidden.mean(field), machine.hidden.mean(phases.model_field)
        weight = model_weight = normalized(batch.weight)
        if self.sampler.persistent_chains:
            each = backend.sum_over_replicas(ops.sum(weight)) / self.sampler.persistent_chains
            model_weight = ops.broadcast_to(each, ops.shape(model_h)[:1])

        # Penalties on activity act through the data's hidden fields.
        data_term = -weight[:, None] * (h if self.sparsity is None else h - self._sparsity_gradient(machine, h, weight))
        if any(self.activity_regularizers):
            penalty = self._activity_penalty
            data_term += backend.input_gradient(lambda at: penalty([machine.hidden.mean(at)], batch.weight), field)

        # Data rows count negatively and model rows positively, so one product gives the difference.
        visible = ops.concatenate([v, phases.model_visible])
        hidden = ops.concatenate([data_term, model_weight[:, None] * model_h])
        gradients = {"kernel": machine.coupling.gradient(visible, hidden), "hidden_bias": ops.sum(hidden, axis=0)}
        gradients["visible_bias"] = ops.matmul(ops.concatenate([-weight, model_weight]), visible)
        if self.learn_parameters:
            own = machine.visible.gradients(v, machine.visible_field(h), weight)
            gradients |= {f"visible_{name}": gradient for name, gradient in own.items()}

        # Running means, because the batch's own would be correlated with one phase and bias the gradient.
        means = {"visible_mean": v, "hidden_mean": h}
        moves = {name: batch_mean(rows - state[name], weight) for name, rows in means.items() if self.centered}
        advanced = {name: state[name] + (1 - _MEAN_MOMENTUM) * move for name, move in moves.items()}

        logs = dict(phases.logs)
        if "free_energy_gap" in self.measures:
            model_energy = ops.sum(model_weight * machine.free_energy(phases.model_visible, phases.model_field))
            gap = ops.sum(weight * machine.free_energy(v, field)) - model_energy
            logs["free_energy_gap"] = backend.sum_over_replicas(gap)

        def measure(rows: int | None) -> Measurement:
            return self._measurement(machine, batch.first(rows), v[:rows], field[:rows])

        by_level = stack.by_level(gradients, [state[name] for name in means])
        return Step(*by_level, measure, phases.state | advanced, logs)

    def measure(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Measurement:
        machine = with_base(stack.machine, state)
        v = stack.inferred(_visible_states(machine, batch, noise))
        return self._measurement(machine, batch, v, machine.hidden_field(v))

    def _measurement(self, machine: Machine, batch: Batch, v: Tensor, hidden_field: Tensor) -> Measurement:
        h = machine.hidden.mean(hidden_field)
        field, x = machine.visible_field(h), batch.x
        output, losses = machine.data_mean(field), machine.data_losses(x, field, batch.observed)
        x = x if batch.observed is None else ops.where(batch.observed, x, output)
        values = {"loss": ops.sum(losses, axis=1) + self._logged_penalty([h], batch.weight)}
        if "free_energy" in self.measures:
            values["free_energy"] = machine.free_energy(v, hidden_field) + machine.visible.log_jacobian()
        return Measurement(x, output, values)


def with_base(machine: Machine, state: State) -> Machine:
    """Adds the independent units, at the data's running mean, that tempering ends at and gaps start from."""
    return machine._replace(base_bias=machine.visible.field_for(state["visible_mean"]))


def _visible_states(machine: Machine, batch: Batch, noise: Noise) -> Tensor:
    """The batch's states, with a draw from a short clamped chain in each gap."""
    if batch.observed is None:
        return machine.visible.standardize(batch.x)
    return machine.complete(*machine.visible.known_states(batch.x), _COMPLETION_STEPS, noise)[0]
