"""The restricted Boltzmann machine."""

import math
from typing import Any

import keras
import numpy as np

from keras_dbn import chains, samplers, settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.data.rows import pad
from keras_dbn.layers.pretrainable import Pretrainable
from keras_dbn.machine import Machine
from keras_dbn.settings import Setting
from keras_dbn.training.contrastive import Contrastive, with_base
from keras_dbn.training.defaults import LAYER_EPSILON, DecayingAdam

# One chain tends to stay with its first guess, so a mean needs several.
_CHAINS_FOR_MEAN = 10


@settings.register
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
            and Keras's `activity_regularizer`, `name`, `dtype` and `trainable`. With no `bias_initializer`, the
            first `fit` starts the visible bias at the data's base rates.
    """

    sampler: Any = Setting(samplers.get)
    learn_variance: Any = Setting(bool, fixed=True)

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
        super().__init__(units, visible, hidden, centered=centered, corruption=corruption, seed=seed, **kwargs)
        self.sparsity, self.sparsity_cost, self.learn_variance = sparsity, sparsity_cost, learn_variance
        self.sampler = sampler or ("cd" if self.corruption else "pcd")
        self._rule()

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self._build_level(input_shape, self.learn_variance)

    # Training.

    def _suited(self, sampler: samplers.Sampler) -> samplers.Sampler:
        if sampler.needs_energy and not self.hidden.has_energy:
            raise ValueError(f'{sampler} compares energies, and {self.hidden} units have none. Use "cd" or "pcd".')
        return sampler

    def _rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Contrastive:
        sampler, devices = self._suited(self.sampler), self._replicas.count
        if loss is not None:
            raise ValueError("An RBM follows the gradient of its likelihood and takes no `loss`. Use `metrics`.")
        if not self.hidden.has_energy and {"free_energy", "free_energy_gap"} & set(measures):
            raise ValueError(f'{self.hidden} units have no free energy. Use the metric "reconstruction_error".')
        if self.corruption and sampler.persistent_chains:
            raise ValueError(f'`corruption` changes where chains start, and {sampler} never restarts. Use "cd".')
        if sampler.persistent_chains % devices:
            raise ValueError(f"`num_chains` must be a multiple of the {devices} devices. Received: {sampler}")
        learns = self.learn_variance and bool(self.visible.parameters)
        return Contrastive(sampler=sampler, learn_parameters=learns, measures=measures, **self._rule_settings())

    def _default_optimizer(self) -> keras.Optimizer:
        # A weight's effect grows with the range of the units at its two ends.
        ranges = [
            2.0 if side.bounds is None else side.bounds[1] - side.bounds[0] for side in (self.visible, self.hidden)
        ]
        return DecayingAdam(
            0.01 / math.prod(ranges), warmup=0.02, kernel_decay=0.02, beta_1=0.5, beta_2=0.99, epsilon=LAYER_EPSILON
        )

    # Using the model.

    def _computations(self) -> tuple[str, ...]:
        return super()._computations() + ("free_energy",) * self.hidden.has_energy

    def free_energy(self, x: Any) -> Any:
        """F(x) for each row, where p(x) = exp(-F(x)) / Z. Unusual rows score high."""
        if not self.hidden.has_energy:
            raise ValueError(f"{self.hidden} units have no free energy. Use `reconstruction_error`.")
        return self._inference.apply(x, "free_energy")

    def _generator(self) -> Machine:
        """The current weights, with the base model that chains start from."""
        self._require_built()
        return with_base(self._machine(), self._trainer.state.values())

    def _starting_states(self, count: int, key: np.ndarray) -> Tensor:
        """Hidden states to sample from: the training chains, which have mixed already, if any."""
        state = self._trainer.state
        if not self.sampler.persistent_chains or not state.step_count():
            return chains.from_base_rates(self._generator(), count, key)
        return pad(backend.to_numpy(self.sampler.positions(state.values())), count)

    def _sampling_key(self, seed: int | None) -> np.ndarray:
        self._require_built()
        return self._trainer.state.sampling_key(seed)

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
        settings.check_count("num_samples", num_samples)
        settings.check_count("steps", steps)
        sampler = self.sampler if sampler is None else self._suited(samplers.get(sampler))
        key = self._sampling_key(seed)
        if start is None:
            h = self._starting_states(num_samples, key)
        else:
            rows = pad(next(self._inference.read(start).read(num_samples, None)).x, num_samples)
            h = chains.from_data(self._generator(), rows, key)
        x = chains.draw(self._generator(), sampler, h, backend.trip_count(steps - 1), mean, key)
        return backend.to_numpy(x).reshape(num_samples, *self.row_shape)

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
        settings.check_count("steps", steps)
        copies = _CHAINS_FOR_MEAN if num_samples is None else settings.check_count("num_samples", num_samples)
        key, machine, filled = self._sampling_key(seed), self._generator(), []
        rows, length = self._inference.read(x, slack=0, observed=observed), backend.trip_count(steps)
        for number, chunk in enumerate(rows.chunks(max(1, 1024 // copies))):
            repeated = np.repeat(chunk.x, copies, axis=0)
            guess = chains.complete(machine, repeated, length, num_samples is None, np.int32(number), key)
            guess = backend.to_numpy(guess).reshape(len(chunk.x), copies, -1)
            guess = guess.mean(axis=1, keepdims=True) if num_samples is None else guess
            filled.append(np.where(np.isnan(chunk.x[:, None]), guess, chunk.x[:, None]))
        return np.concatenate(filled).reshape(-1, *([] if num_samples is None else [copies]), *self.row_shape)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "sampler": keras.saving.serialize_keras_object(self.sampler),
            "learn_variance": self.learn_variance,
        }
