"""The restricted Boltzmann machine."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import backend, parts, samplers, sampling
from keras_dbn.backend import Tensor
from keras_dbn.energy import Machine
from keras_dbn.inputs.rows import Survey, pad
from keras_dbn.layers.pretrainable import Pretrainable
from keras_dbn.noise import Noise
from keras_dbn.training.defaults import LAYER_EPSILON, DecayingAdam

_MEAN_MOMENTUM = 0.95
_COMPLETION_STEPS = 5
# One chain tends to stay with its first guess, so a mean needs several.
_CHAINS_FOR_MEAN = 10
# Measuring the loss takes a matrix product that learning does not need. Layers with more weights than
# this measure one row in eight while they train.
_FULLY_MONITORED_WEIGHTS = 2**16
_MONITORING_PERIOD = 8


@parts.register
class RBMLayer(Pretrainable):
    """A restricted Boltzmann machine: a layer that gives hidden means, and a generative model to `fit`.

    ```python
    rbm = kd.RBMLayer(500, seed=0)
    rbm.fit(x, epochs=10)
    features, samples = rbm.predict(x), rbm.sample(64)
    ```

    Args:
        units: The number of hidden units.
        visible: "bernoulli", "gaussian", "spin" or an object from `keras_dbn.units`.
        hidden: Any of those, or "relu".
        sampler: "cd", "pcd", "pt" or an object from `keras_dbn.samplers`. By default "pcd", or "cd" with `corruption`.
        centered: Take the gradient around the units' running means. The saved parameters mean the same.
        corruption: If given, CD chains start from corrupted rows, so the model learns to lead them back to clean ones.
        sparsity: A target for the mean activity of each Bernoulli hidden unit.
        sparsity_cost: How hard units are pushed towards that target.
        learn_variance: Whether Gaussian visible units learn their noise level, or keep the data's spread.
        seed: Fixes the starting weights, the shuffling, the training noise and the sequence of samples.
        **kwargs: `kernel_initializer`, `kernel_regularizer`, `kernel_constraint`, the same three for `bias_`,
            and Keras's `name`, `dtype` and `trainable`. With no `bias_initializer`, the first `fit` starts
            the visible bias at the data's base rates.
    """

    takes_targets = False
    takes_missing = True
    optional_measures = ("reconstruction_error", "free_energy", "free_energy_gap")

    def __init__(
        self,
        units: int,
        visible: Any = "bernoulli",
        hidden: Any = "bernoulli",
        sampler: Any = None,
        *,
        centered: bool = True,
        corruption: Any = None,
        sparsity: float | None = None,
        sparsity_cost: float = 1.0,
        learn_variance: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        if visible == "auto":
            raise ValueError('An RBM needs its unit type: `visible="bernoulli"`, "gaussian" or "spin".')
        super().__init__(
            units,
            visible,
            hidden,
            sparsity,
            sparsity_cost,
            centered=centered,
            corruption=corruption,
            seed=seed,
            **kwargs,
        )
        self.sampler = self._resolve_sampler(sampler or ("cd" if self.corruption else "pcd"))
        if self.corruption and self.sampler.persistent_chains:
            raise ValueError(f'`corruption` changes where chains start, and {self.sampler} never restarts. Use "cd".')
        self.learn_variance = learn_variance

    def _resolve_sampler(self, identifier: Any) -> samplers.Sampler:
        sampler = samplers.get(identifier)
        if sampler.needs_energy and not self.hidden.has_energy:
            raise ValueError(f'{sampler} compares energies, and {self.hidden} units have none. Use "cd" or "pcd".')
        return sampler

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self._build_weights(input_shape, self.is_standardized, self.learn_variance)
        chains = self.sampler.persistent_chains * self.sampler.states_per_chain
        middle = 0.0 if self.visible.bounds is None else sum(self.visible.bounds) / 2
        self._state.add("visible_mean", np.full(self.kernel.shape[0], middle, self.variable_dtype))
        self._state.add("hidden_mean", np.zeros(self.units, self.variable_dtype))
        if chains:
            self._state.add("chains", np.zeros((chains, self.units), self.variable_dtype))

    def _adapt(self, survey: Survey) -> None:
        super()._adapt(survey)
        devices, chains = backend.device_count(self), self.sampler.persistent_chains
        if chains % devices:
            raise ValueError(f"`num_chains` must be a multiple of the {devices} devices. Received: {chains}")
        if not self._has_trained():
            mean = ops.convert_to_tensor(survey.mean, self.variable_dtype)
            self._state.variables["visible_mean"].assign(self.standardize(mean))
            self._state.variables["hidden_mean"].assign(self.up(mean[None])[0])

    def _has_trained(self) -> bool:
        return bool(backend.to_numpy(self._state.steps))

    def machine(self) -> Machine:
        """The current parameters, for the functions of `keras_dbn.energy`. @private"""
        self.require_built()
        base_bias = self.visible.field_for(self._state.variables["visible_mean"].value)
        weights = map(backend.read, (self.kernel, self.visible_bias, self.hidden_bias))
        return Machine(self.visible, self.hidden, *weights, base_bias, self.compute_dtype)  # type: ignore[call-arg]

    # Training.

    def _default_optimizer(self) -> keras.Optimizer:
        # A weight's effect grows with the range of the units at its two ends.
        ranges = [
            2.0 if side.bounds is None else side.bounds[1] - side.bounds[0] for side in (self.visible, self.hidden)
        ]
        return DecayingAdam(
            0.01 / math.prod(ranges), warmup=0.02, kernel_decay=0.02, beta_1=0.5, beta_2=0.99, epsilon=LAYER_EPSILON
        )

    def _default_measures(self) -> tuple[str, ...]:
        return ("loss", *self.sampler.log_names)

    def _training_only_measures(self) -> tuple[str, ...]:
        return ("free_energy_gap", *self.sampler.log_names)

    def _set_objectives(self, loss: Any, metrics: Any) -> None:
        if loss is not None:
            raise ValueError("An RBM follows the gradient of its likelihood and takes no `loss`. Use `metrics`.")
        if not self.hidden.has_energy and {"free_energy", "free_energy_gap"} & set(keras.tree.flatten(metrics)):
            raise ValueError(f'{self.hidden} units have no free energy. Use the metric "reconstruction_error".')
        super()._set_objectives(loss, metrics)

    def _visible_states(self, x: Tensor, machine: Machine, noise: Noise) -> Tensor:
        v = self.standardize(x)
        return machine.complete(v, _COMPLETION_STEPS, noise)[0] if self._batch.has_gaps else v

    def train_step(self, data: Any) -> dict[str, Tensor]:
        """One update along the closed-form gradient of mean F(data) - mean F(model samples)."""
        x, _, weight = self._unpack(data)
        state, machine, noise = self._state.variables, self.machine(), self._state.step_noise()
        v = self._visible_states(x, machine, noise)
        chains = backend.local_rows(state["chains"].value) if "chains" in state else None
        phases = self.sampler.phases(machine, self._corrupt(v, noise), chains, noise)
        if self.corruption:
            phases = phases._replace(data_field=machine.hidden_field(v))

        share = model_share = self._shares(weight)
        if chains is not None:
            state["chains"].assign(backend.all_rows(phases.chains))
            each = backend.sum_over_replicas(ops.sum(share)) / self.sampler.persistent_chains
            model_share = ops.broadcast_to(each, phases.model_visible.shape[:1])

        measures = dict(phases.logs)
        if "free_energy_gap" in self._log.measures:
            data_energy = ops.sum(share * machine.free_energy(v, phases.data_field))
            model_energy = ops.sum(model_share * machine.free_energy(phases.model_visible, phases.model_field))
            measures["free_energy_gap"] = backend.sum_over_replicas(data_energy - model_energy)
        self._track(measures, weight)
        self._monitor_training([x, v, phases.data_field, weight])

        self._learn(machine, v, phases, share, model_share)
        return self.get_metrics_result()

    def _monitor_training(self, batch: list[Tensor]) -> None:
        def monitor(rows: int | None = None) -> None:
            self._monitor(*(part[:rows] for part in batch))

        if math.prod(self.kernel.shape) <= _FULLY_MONITORED_WEIGHTS:
            monitor()
        elif backend.branches_cheaply():
            # Whole batches, since a product with a few rows still has to read all of the kernel.
            is_due = ops.equal(self._batch.number % _MONITORING_PERIOD, 0)
            backend.when(is_due, monitor, self.metrics_variables, self.weights)
        else:
            monitor(math.ceil(batch[0].shape[0] / _MONITORING_PERIOD))

    def _learn(self, machine: Machine, v: Tensor, phases: samplers.Phases, share: Tensor, model_share: Tensor) -> None:
        h = self.hidden.mean(phases.data_field)
        wanted = h if self.sparsity is None else h - self._sparsity_gradient(h, share)

        # Data rows count negatively and model rows positively, so one product gives the difference.
        signs = ops.concatenate([-share, model_share])[:, None]
        visible = ops.concatenate([v, phases.model_visible])
        hidden = ops.concatenate([wanted, self.hidden.mean(phases.model_field)]) * signs
        gradients = {
            id(self.kernel): backend.outer_products(visible, hidden, self.compute_dtype),
            id(self.visible_bias): ops.matmul(signs[:, 0], visible),
            id(self.hidden_bias): ops.sum(hidden, axis=0),
        }
        if self._learns_variance:
            # The partition function does not depend on the scale, so this term needs no samples.
            gradients[id(self.visible_log_std)] = ops.sum(share[:, None] * (1 - v * (v - machine.visible_field(h))), 0)

        # Running means, because the batch's own would be correlated with one phase and bias the gradient.
        running = [self._state.variables[name] for name in ("visible_mean", "hidden_mean")]
        means = [backend.read(variable) for variable in running]
        self._update(gradients, [means])
        if self.centered:
            for variable, mean, values in zip(running, means, (v, h), strict=True):
                variable.assign(mean + (1 - _MEAN_MOMENTUM) * self._batch_mean(values - mean, share))

    def test_step(self, data: Any) -> dict[str, Tensor]:
        x, _, weight = self._unpack(data)
        v = self._visible_states(x, self.machine(), Noise(self._state.key.value))
        self._monitor(x, v, self.hidden_field(v), weight)
        return self.get_metrics_result()

    def _monitor(self, x: Tensor, v: Tensor, field: Tensor, weight: Tensor) -> None:
        field = self.visible_field(self.hidden.mean(field))
        output, losses = self.visible_mean(field), self.visible_losses(field, x)
        if self._batch.has_gaps:
            losses, x = ops.where(ops.isnan(x), ops.zeros_like(x), losses), ops.where(ops.isnan(x), output, x)
        measures = {"loss": ops.sum(losses, axis=1)}
        if "free_energy" in self._log.measures:
            measures["free_energy"] = self._free_energy(self.restore(v))
        self._record(x, output, weight, measures)

    # Using the model.

    def _free_energy(self, x: Tensor) -> Tensor:
        v = self.standardize(x)
        machine = Machine(self.visible, self.hidden, None, self.visible_bias.value, None, None, self.compute_dtype)
        energy = machine.free_energy(v, self.hidden_field(v))
        return energy + ops.sum(ops.log(self.input_scale())) if self.is_standardized else energy

    def _parts(self) -> dict[str, Callable[[Tensor], Tensor]]:
        return super()._parts() | ({"free_energy": self._free_energy} if self.hidden.has_energy else {})

    def free_energy(self, x: Any) -> Any:
        """F(x) for each row, where p(x) = exp(-F(x)) / Z. Unusual rows score high."""
        if not self.hidden.has_energy:
            raise ValueError(f"{self.hidden} units have no free energy. Use `reconstruction_error`.")
        return self._apply(x, "free_energy")

    def starting_states(self, count: int, key: np.ndarray) -> Tensor:
        """Hidden states to sample from: the training chains, which have mixed already, if any. @private"""
        chains = self._state.variables.get("chains")
        if chains is None or not self._has_trained():
            return sampling.from_base_rates(self.machine(), count, key)
        rows = np.arange(count) % self.sampler.persistent_chains * self.sampler.states_per_chain
        return ops.take(chains, rows.astype("int32"), axis=0)

    def sampling_key(self, seed: int | None) -> np.ndarray:
        """@private"""
        self.require_built()
        return self._state.sampling_key(seed)

    def sample(
        self,
        num_samples: int,
        steps: int = 1000,
        *,
        sampler: Any = None,
        start: Any = None,
        mean: bool = False,
        seed: int | None = None,
    ) -> np.ndarray:
        """Draws rows from the model, one from each of `num_samples` chains. The model does not change.

        Args:
            num_samples: How many rows to draw.
            steps: Gibbs steps for each chain.
            sampler: "pt" or a `ParallelTempering` to temper. By default, the layer's own sampler.
            start: Rows to start the chains at, used in turn. By default they start at the training chains.
            mean: Return the last step's visible means, which make smoother pictures.
            seed: Fixes this call. Without it, each call continues the layer's own sequence.
        """
        parts.check_count("num_samples", num_samples)
        parts.check_count("steps", steps)
        sampler = self.sampler if sampler is None else self._resolve_sampler(sampler)
        key = self.sampling_key(seed)
        if start is None:
            h = self.starting_states(num_samples, key)
        else:
            rows = pad(next(self.read_rows(start).read(num_samples, None)).x, num_samples)
            h = sampling.from_visible(self.machine(), self.standardize(ops.convert_to_tensor(rows)), key)
        v = sampling.draw(self.machine(), sampler, h, backend.trip_count(steps - 1), mean, key)
        return backend.to_numpy(self.restore(v)).reshape(num_samples, *self.row_shape)

    def impute(
        self,
        x: Any,
        observed: Any = "nan",
        *,
        num_samples: int | None = None,
        steps: int = 100,
        seed: int | None = None,
    ) -> np.ndarray:
        """Fills in missing entries by Gibbs sampling, and keeps the observed ones.

        Args:
            x: Rows with gaps. What stands in a gap is never read.
            observed: A mask that is True where `x` is known, for every entry or for one row; or "nan".
            num_samples: If given, return this many draws for each row, as (rows, num_samples, *row_shape),
                instead of the conditional mean, which is an average over ten chains.
            steps: Gibbs steps for each chain.
            seed: Fixes this call.
        """
        parts.check_count("steps", steps)
        copies = _CHAINS_FOR_MEAN if num_samples is None else parts.check_count("num_samples", num_samples)
        key = self.sampling_key(seed)
        filled = []
        for number, chunk in enumerate(
            self.read_rows(x, slack=0, observed=observed).read(max(1, 1024 // copies), None)
        ):
            v = self.standardize(ops.convert_to_tensor(np.repeat(chunk.x, copies, axis=0)))
            sample, average = sampling.complete(self.machine(), v, backend.trip_count(steps), np.int32(number), key)
            guess = backend.to_numpy(self.restore(average if num_samples is None else sample))
            guess = guess.reshape(len(chunk.x), copies, -1)
            guess = guess.mean(axis=1, keepdims=True) if num_samples is None else guess
            filled.append(np.where(np.isnan(chunk.x[:, None]), guess, chunk.x[:, None]))
        return np.concatenate(filled).reshape(-1, *([] if num_samples is None else [copies]), *self.row_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "sampler": keras.saving.serialize_keras_object(self.sampler),
            "learn_variance": self.learn_variance,
        }
