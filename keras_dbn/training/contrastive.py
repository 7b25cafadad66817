"""How a Boltzmann machine learns: contrastive divergence (Hinton 2002) and its persistent forms."""

import dataclasses

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.backend.noise import Noise
from keras_dbn.data.batch import Batch
from keras_dbn.data.survey import Survey
from keras_dbn.machine import Machine, Stack
from keras_dbn.samplers import Sampler
from keras_dbn.training.rule import Measurement, Rule, State, Step, batch_mean, shares

_MEAN_MOMENTUM = 0.95
_COMPLETION_STEPS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class Contrastive(Rule):
    """The closed-form gradient of mean F(data) - mean F(model samples)."""

    sampler: Sampler
    learn_parameters: bool
    draws_input: bool = False
    """Whether rows are the means of a layer below, to draw its states from."""

    takes_targets = False
    measures_cheaply = False
    optional_measures = ("reconstruction_error", "free_energy", "free_energy_gap")

    @property
    def training_measures(self) -> tuple[str, ...]:
        return (*self.sampler.log_names, *({"free_energy_gap"} & set(self.measures)))

    def rows_per_update(self, batch_size: int) -> float:
        return batch_size + self.sampler.rows_per_update(batch_size)

    def init(self, stack: Stack) -> dict[str, np.ndarray]:
        machine = stack.machine
        dtype, middle = machine.dtype, np.mean(machine.visible.bounds or 0)
        visible, hidden = machine.widths
        means = {"visible_mean": np.full(visible, middle, dtype), "hidden_mean": np.zeros(hidden, dtype)}
        return means | self.sampler.init(machine)

    def start(self, stack: Stack, survey: Survey) -> State:
        machine = stack.machine
        v = stack.inferred(machine.visible.standardize(ops.convert_to_tensor(survey.mean[None], machine.dtype)))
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
        share = model_share = shares(batch.weight)
        if self.sampler.persistent_chains:
            each = backend.sum_over_replicas(ops.sum(share)) / self.sampler.persistent_chains
            model_share = ops.broadcast_to(each, model_h.shape[:1])

        # Penalties on activity act through the data's hidden fields.
        data_term = -share[:, None] * (h if self.sparsity is None else h - self._sparsity_gradient(machine, h, share))
        if any(self.activity_regularizers):
            data_term += backend.input_gradient(
                lambda at: self._activity_penalty([machine.hidden.mean(at)], batch.weight), field
            )

        # Data rows count negatively and model rows positively, so one product gives the difference.
        visible = ops.concatenate([v, phases.model_visible])
        hidden = ops.concatenate([data_term, model_share[:, None] * model_h])
        gradients = {
            "kernel": machine.coupling.gradient(visible, hidden),
            "visible_bias": ops.matmul(ops.concatenate([-share, model_share]), visible),
            "hidden_bias": ops.sum(hidden, axis=0),
        }
        if self.learn_parameters:
            own = machine.visible.gradients(v, machine.visible_field(h), share)
            gradients |= {f"visible_{name}": gradient for name, gradient in own.items()}

        # Running means, because the batch's own would be correlated with one phase and bias the gradient.
        means = {"visible_mean": v, "hidden_mean": h}
        advanced = {
            name: state[name] + (1 - _MEAN_MOMENTUM) * batch_mean(rows - state[name], share)
            for name, rows in means.items()
            if self.centered
        }

        logs = dict(phases.logs)
        if "free_energy_gap" in self.measures:
            model_energy = ops.sum(model_share * machine.free_energy(phases.model_visible, phases.model_field))
            gap = ops.sum(share * machine.free_energy(v, field)) - model_energy
            logs["free_energy_gap"] = backend.sum_over_replicas(gap)
        return Step(
            *stack.by_level(gradients, [state[name] for name in means]),
            phases.state | advanced,
            logs,
            lambda rows: self._measurement(machine, batch.first(rows), v[:rows], field[:rows]),
        )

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
    if batch.observed is None:
        return machine.visible.standardize(batch.x)
    return machine.complete(*machine.visible.known_states(batch.x), _COMPLETION_STEPS, noise)[0]
