"""The restricted Boltzmann machine."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import annealing, chains, samplers, settings
from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.data.rows import Rows, pad
from keras_dbn.data.survey import Survey
from keras_dbn.layers.pretrainable import Pretrainable
from keras_dbn.machine import Machine, Stack
from keras_dbn.settings import Setting
from keras_dbn.training.contrastive import Contrastive, with_base
from keras_dbn.training.defaults import LAYER_EPSILON
from keras_dbn.training.mixing import MixingWatch, is_small
from keras_dbn.units import Auto, Bernoulli, Gaussian, Units

# One chain tends to stay with its first guess, so a mean needs several.
_CHAINS_FOR_MEAN = 10
MOST_SAMPLED_VALUES = 2**30
_SMALLEST_POPULATION, _LARGEST_POPULATION = 256, 4096
_LANDMARKS = 100
_NARROW = 12
_JUDGING_CHAINS, _JUDGING_STEPS = 32, 3000
_STRONGEST_FIRST_DECAY = 1.5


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
        visible: "bernoulli", "gaussian", "spin" or an object from `keras_dbn.units`. "auto" is replaced by what
            suits the data of the first `fit`; by "bernoulli" if the layer is built before that.
        hidden: Any of those types, or "relu".
        sampler: "auto", "cd", "pcd", "pt" or an object from `keras_dbn.samplers`. By default "auto", which is PCD
            that turns to tempering if it must; or "cd" with `corruption`.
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
    _first_round_updates = 2000

    def __init__(
        self,
        units: int,
        visible: Any = "auto",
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
        super().__init__(units, visible, hidden, centered=centered, corruption=corruption, seed=seed, **kwargs)
        self.sparsity, self.sparsity_cost, self.learn_variance = sparsity, sparsity_cost, learn_variance
        self.sampler = sampler or ("cd" if self.corruption else "auto")
        self._rule()

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if self.visible == Auto():
            self.visible = "bernoulli"
        # From small weights, all the units of a narrow layer learn the largest modes, and the rest merge.
        diversity = min(1, _NARROW / self.units) ** 2 * (self._is_generative() and self.hidden == Bernoulli())
        width = math.prod(size or 1 for size in input_shape[1:])
        self._build_level(input_shape, self.learn_variance, 2.4 * diversity / math.sqrt(width))

    def _settle(self, units: Units) -> None:
        rate, self.visible = self._peak_rate(), units
        is_default = self.optimizer is not None and self._trainer.has_default_optimizer()
        if is_default and np.float32(rate) == backend.to_numpy(self.optimizer.learning_rate):
            self.optimizer.learning_rate = self._peak_rate()

    def _stack_on(self, below: Units) -> None:
        self._settle(below if below.bounds else Gaussian())

    def _weighs_features_alike(self) -> bool:
        return super()._weighs_features_alike() and not self.learn_variance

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
        if isinstance(sampler, samplers.Adaptive) and "tempering" in self._trainer.notes:
            sampler = sampler.tempered(devices)
        learns = self.learn_variance and any(parameter.learned for parameter in self.visible.parameters)
        return Contrastive(sampler=sampler, learn_parameters=learns, measures=measures, **self._rule_settings())

    def _peak_rate(self) -> float:
        # A weight's effect grows with the range of the units at its two ends.
        sides = [side for side in (self.visible, self.hidden) if side != Auto()]
        return 0.01 / math.prod(2.0 if side.bounds is None else side.bounds[1] - side.bounds[0] for side in sides)

    def _optimizer_settings(self) -> dict[str, float]:
        return {"warmup": 0.02, "kernel_decay": 0.02, "beta_1": 0.5, "beta_2": 0.99, "epsilon": LAYER_EPSILON}

    def _is_generative(self) -> bool:
        """Whether training aims at the likelihood. CD, and units with no energy, aim at features."""
        is_normalizable = self.hidden.has_energy and (self.visible.bounds or self.hidden.bounds)
        return bool(self.sampler.persistent_chains and is_normalizable)

    def _before_first_update(self, survey: Survey, searches: bool) -> None:
        if self._is_generative():
            # Chance correlations between features grow with their number over that of the rows.
            self._trainer.kernel_decay = min(len(survey.mean) / survey.num_rows, _STRONGEST_FIRST_DECAY)

    def _guards(self, survey: Survey) -> list[Any]:
        return (
            [MixingWatch(self, survey)] if self._is_generative() and isinstance(self.sampler, samplers.Adaptive) else []
        )

    def _held_out_score(self, rows: Rows) -> float:
        """The likelihood by the less flattering direction of a short annealing."""
        if not self._is_generative() or rows.missing or rows.table is None:
            return super()._held_out_score(rows)
        machine = self._generator().at_full_precision()
        v = backend.to_numpy(machine.visible.standardize(ops.convert_to_tensor(rows.table.x)))
        estimate = annealing.log_partition(machine, pad(v, _JUDGING_CHAINS), _JUDGING_STEPS, noise.make_key(0))
        energy = np.average(backend.to_numpy(annealing.free_energy(machine, v)), weights=rows.table.weight + 1e-30)
        return float(-energy - machine.visible.log_jacobian()) - max(estimate.forward, estimate.reverse)

    def _least_gain(self, score: float) -> float:
        # Longer training seldom hurts the likelihood, and the estimate is about this noisy.
        return -0.1 if self._is_generative() else super()._least_gain(score)

    # Using the model.

    def _computations(self) -> dict[str, Callable[[Stack, Tensor], Tensor]]:
        return super()._computations() | ({"free_energy": Stack.free_energy} if self.hidden.has_energy else {})

    def _anomalies(self, stack: Stack, x: Tensor) -> Tensor:
        return stack.energy_anomalies(x) if self.hidden.has_energy else stack.error_anomalies(x)

    def free_energy(self, x: Any) -> Any:
        """F(x) for each row, where p(x) = exp(-F(x)) / Z. Unusual rows score high."""
        if not self.hidden.has_energy:
            raise ValueError(f"{self.hidden} units have no free energy. Use `reconstruction_error`.")
        return self._inference.apply(x, "free_energy")

    def _generator(self) -> Machine:
        """The current weights, with the base model that chains start from."""
        self._require_built()
        return with_base(self._machine(), self._trainer.state.values())

    def _has_chains(self) -> bool:
        return bool(self.sampler.persistent_chains and self._trainer.state.step_count())

    def _starting_states(self, count: int, key: np.ndarray) -> Tensor:
        """Hidden states to sample from: the training chains, which have mixed already, if any."""
        if not self._has_chains():
            return chains.from_base_rates(self._generator(), count, key)
        return pad(backend.to_numpy(self._rule().sampler.positions(self._trainer.state.values())), count)

    def _sampling_key(self, seed: int | None) -> np.ndarray:
        self._require_built()
        return self._trainer.state.sampling_key(seed, self.seed is not None)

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
        """Draws rows from the model. The model does not change.

        By default chains are annealed from independent units and then jump between modes, so that each mode gets
        its share. With `sampler` or `start`, each row comes from one plain chain instead, as it does for a model
        of more than 131,072 weights that has training chains to start from.

        Args:
            num_samples: How many rows to draw.
            steps: Gibbs steps for each chain.
            sampler: "pcd" for Gibbs sampling, "pt" or a `ParallelTempering` to temper. Without `start`, chains
                start where training left its own.
            start: Rows to start the chains at, used in turn.
            mean: Return the last step's visible means, which make smoother pictures.
            seed: Fixes this call. Without it, a seeded layer continues its own sequence.
        """
        key, machine = self._sampling_key(seed), self._generator()
        check_sample_size(num_samples, [self])
        settings.check_count("steps", steps)
        # In a large model neither annealing nor jumps find the modes, and its training chains are the best start.
        balances = sampler is None and start is None and self.hidden.has_energy
        balances = balances and (is_small(self.kernel) or not self._has_chains())
        sampler = samplers.PCD() if balances else self._suited(samplers.get(sampler or self.sampler))
        starts = None if start is None else next(self._inference.read(start).read(num_samples, None)).x
        size = math.ceil(num_samples / math.ceil(num_samples / _LARGEST_POPULATION))
        size = max(size, _SMALLEST_POPULATION) if balances else size
        drawn = np.empty((num_samples, machine.widths[0]), self.variable_dtype)
        for first in range(0, num_samples, size):
            key, left = noise.make_key(*key.astype("uint32").tolist()) if first else key, steps - 1
            if balances:
                h, left = chains.balanced(machine, self._starting_states(_LANDMARKS, key), size, left, key)
            elif starts is None:
                h = self._starting_states(size, key)
            else:
                x = ops.convert_to_tensor(starts[(first + np.arange(size)) % len(starts)])
                h = chains.from_states(machine, machine.visible.standardize(x), key)
            x = chains.draw(machine, sampler, h, backend.trip_count(left), mean, key)
            drawn[first : first + size] = backend.to_numpy(x)[: num_samples - first]
        return self._layout().restore(drawn)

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
        rows, length = self._inference.read(x, strict=True, observed=observed), backend.trip_count(steps)
        for number, chunk in enumerate(rows.chunks(max(1, 1024 // copies))):
            check_sample_size((number + 1) * len(chunk.x) * (num_samples or 1), [self])
            repeated = np.repeat(chunk.x, copies, axis=0)
            guess = chains.complete(machine, repeated, length, num_samples is None, np.int32(number), key)
            guess = backend.to_numpy(guess).reshape(len(chunk.x), copies, -1)
            guess = guess.mean(axis=1, keepdims=True) if num_samples is None else guess
            filled.append(np.where(np.isnan(chunk.x[:, None]), guess, chunk.x[:, None]))
        return self._layout().restore(np.concatenate(filled)[:, 0 if num_samples is None else slice(None)])

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "sampler": keras.saving.serialize_keras_object(self.sampler),
            "learn_variance": self.learn_variance,
        }


def check_sample_size(count: int, rbms: Sequence[RBMLayer]) -> None:
    width = max(math.prod(rbm.row_shape) for rbm in rbms)
    if settings.check_count("num_samples", count) * width > MOST_SAMPLED_VALUES:
        raise ValueError(
            f"{count:,} rows of {width} values are more than the {MOST_SAMPLED_VALUES:,} that one call returns. "
            "Draw them in several calls."
        )
