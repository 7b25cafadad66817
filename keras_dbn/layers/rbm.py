"""The restricted Boltzmann machine."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from keras_dbn import samplers, settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.contacts import coupling_strengths
from keras_dbn.couplings import Dense
from keras_dbn.data.survey import Survey
from keras_dbn.layers import filling
from keras_dbn.layers.generative import Generative
from keras_dbn.layers.generators import ByChains, ByColumns
from keras_dbn.layers.pretrainable import Pretrainable
from keras_dbn.machine import Machine, Stack
from keras_dbn.settings import Setting
from keras_dbn.training.contrastive import Contrastive
from keras_dbn.training.masked import MaskedPrediction
from keras_dbn.training.mixing import MixingWatch
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.rule import Rule
from keras_dbn.units import Auto, Bernoulli, Gaussian, Table, Units, auto

_NARROW = 12
_TYPICAL_ROWS = 2000
_MASKED_STDDEV = 0.05


@settings.register
class RBMLayer(Pretrainable, Generative):
    """A restricted Boltzmann machine: a layer that gives hidden means, and a generative model to `fit`.

    ```python
    rbm = kd.RBMLayer(500, seed=0)
    rbm.fit(x, epochs=10)
    features, samples = rbm.predict(x), rbm.sample(64)
    ```

    Args:
        units: The number of hidden units.
        visible: "bernoulli", "gaussian", "spin", "table", "counts", "ratings" or an object from `keras_dbn.units`.
            "auto" is replaced by what suits the data of the first `fit`; by "bernoulli" if the layer is built first.
        hidden: "bernoulli", "gaussian", "spin", "relu" or an object.
        sampler: "auto", "cd", "pcd", "pt", "masked" or an object from `keras_dbn.samplers`. By default "cd" with
            `corruption`, and otherwise "auto". That is PCD that turns to tempering if it must, and is replaced by
            "masked" for tables, counts and data that is mostly unknown.
        centered: Take the gradient around the units' running means. The saved parameters mean the same.
        corruption: If given, CD chains start from corrupted rows, so the model learns to lead them back to clean ones.
        sparsity: A target for the mean activity of each Bernoulli hidden unit.
        sparsity_cost: How hard units are pushed towards that target.
        learn_variance: Whether Gaussian visible units learn their noise level, or keep the data's spread.
        seed: Fixes the starting weights, the shuffling, the training noise and the sequence of samples.
        **kwargs: `columns`, a dictionary that sets the kind of a frame's columns: "number", "date", "category",
            "ordered" or "ignored".
            `draws_input`, whether to learn from draws of the input, not its values; by default above a layer of
            the same units, unless CD reconstructs with means.
            `kernel_initializer`, `kernel_regularizer`, `kernel_constraint`, the same three for `bias_`,
            and Keras's `activity_regularizer`, `name`, `dtype` and `trainable`. With no `bias_initializer`, the
            first `fit` starts the visible bias at the data's base rates.
    """

    learn_variance: Any = Setting(bool, fixed=True)
    _stands_for_a_width = False
    """If so, its sampler is not the user's choice."""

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
        draws_input = kwargs.pop("draws_input", None)
        super().__init__(units, visible, hidden, centered=centered, corruption=corruption, seed=seed, **kwargs)
        self._draws_input = draws_input
        self.sparsity, self.sparsity_cost, self.learn_variance = sparsity, sparsity_cost, learn_variance
        self.sampler = sampler or ("cd" if self.corruption else "auto")
        if not self.visible.generates:
            if self.sampler not in (samplers.Adaptive(), samplers.Masked(), samplers.Masked(1)):
                raise ValueError(f"{self.visible} units learn by masked prediction. Leave out `sampler`.")
            self.sampler = samplers.Masked(1)
        self._rule()

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if self.visible == Auto():
            self.visible = "bernoulli"
        coupling = self._coupling_for(input_shape[1:])
        # From small weights, all the units of a narrow layer learn the largest modes, and the rest merge.
        diversity = min(1, _NARROW / math.prod(coupling.code_shape)) ** 2
        diversity *= self._is_generative() and self.hidden == Bernoulli()
        stddev = _MASKED_STDDEV if self._is_masked() else 2.4 * diversity / math.sqrt(coupling.fan_in)
        self._build_level(input_shape, self.learn_variance and not self._is_masked(), stddev)

    def _prefers_table(self) -> bool:
        return super()._prefers_table() or (self.visible == Auto() and not isinstance(self.sampler, samplers.CD))

    def _may_only_predict(self) -> bool:
        is_free = self._stands_for_a_width or self.sampler == samplers.Adaptive() or self._is_masked()
        return super()._may_only_predict() and is_free

    def _settle(self, units: Units, survey: Survey | None = None) -> None:
        is_default = self.optimizer is not None and self._trainer.has_default_optimizer()
        has_own_rate = is_default and np.float32(self._peak_rate()) != backend.to_numpy(self.optimizer.learning_rate)
        self.visible = units
        is_open = self.sampler == samplers.Adaptive() and not self._is_below_another
        if is_open and isinstance(units, Table):
            self.sampler = samplers.Masked()
        elif not units.generates or (is_open and survey is not None and auto.is_mostly_unknown(survey)):
            self.sampler = samplers.Masked(1)
        if is_default:
            rate = float(backend.to_numpy(self.optimizer.learning_rate)) if has_own_rate else self._peak_rate()
            self.compile(DecayingAdam(rate, **self._optimizer_settings()), **self._trainer.options)

    def _stack_on(self, below: Units) -> None:
        if self.visible == Auto():
            self._settle(below if below.bounds else Gaussian())
        # Means vary less than the chains' states. Learning would answer by shrinking the kernel to a few directions.
        if self._draws_input is None:
            self._draws_input = bool(below.bounds) and self.visible == below

    def _weighs_features_alike(self) -> bool:
        return super()._weighs_features_alike() and not self.learn_variance

    # Training.

    def _suited(self, sampler: samplers.Sampler) -> samplers.Sampler:
        if sampler.needs_energy and not self.hidden.has_energy:
            raise ValueError(f'{sampler} compares energies, and {self.hidden} units have none. Use "cd" or "pcd".')
        return sampler

    def _rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Rule:
        sampler = self._suited(self.sampler)
        if loss is not None:
            raise ValueError("An RBM follows the gradient of its likelihood and takes no `loss`. Use `metrics`.")
        if not self.hidden.has_energy and {"free_energy", "free_energy_gap"} & set(measures):
            raise ValueError(f'{self.hidden} units have no free energy. Use the metric "reconstruction_error".')
        if isinstance(sampler, samplers.Masked):
            if self.corruption or (set(measures) - set(MaskedPrediction.optional_measures)):
                raise ValueError(f'{sampler} takes no `corruption`, and logs no free energy. Use `sampler="cd"`.')
            return MaskedPrediction(k=sampler.k, measures=measures, **self._rule_settings())
        if self.corruption and sampler.persistent_chains:
            raise ValueError(f'`corruption` changes where chains start, and {sampler} never restarts. Use "cd".')
        if self._draws_input and isinstance(self.visible, Table):
            raise ValueError("A table's cells are no probabilities to draw from. Leave out `draws_input`.")
        self._check_chains_divide()
        if isinstance(sampler, samplers.Adaptive) and "tempering" in self._trainer.notes:
            sampler = sampler.tempered(self._replicas.count)
        learns = self._learns_parameters()
        return Contrastive(
            sampler=sampler,
            learn_parameters=learns,
            draws_input=bool(self._draws_input) and getattr(sampler, "sample_visible", True),
            measures=measures,
            **self._rule_settings(),
        )

    def _learns_parameters(self) -> bool:
        return self.learn_variance and any(parameter.learned for parameter in self.visible.parameters)

    def _peak_rate(self) -> float:
        if self._is_masked():
            return 0.02
        # A weight's effect grows with the range of the units at its two ends.
        sides = [side for side in (self.visible, self.hidden) if side != Auto()]
        return 0.01 / math.prod(2.0 if side.bounds is None else side.bounds[1] - side.bounds[0] for side in sides)

    def _optimizer_settings(self) -> dict[str, Any]:
        return super()._optimizer_settings() | ({"beta_1": 0.9} if self._is_masked() else {})

    def _is_masked(self) -> bool:
        return isinstance(self.sampler, samplers.Masked)

    @property
    def _drawing(self) -> ByChains:
        return ByColumns(self) if self._is_masked() else ByChains(self)

    def _filling_steps(self) -> int:
        return self.sampler.k if self._is_masked() else super()._filling_steps()

    def _is_generative(self) -> bool:
        """Whether training aims at the likelihood. CD, and units with no energy, aim at features."""
        is_normalizable = self.hidden.has_energy and (self.visible.bounds or self.hidden.bounds)
        return bool(self.sampler.persistent_chains and is_normalizable)

    def _before_first_update(self, survey: Survey, searches: bool) -> None:
        if self._is_generative() or self._is_masked():
            super()._before_first_update(survey, searches)

    def _guards(self, survey: Survey) -> list[Any]:
        return (
            [MixingWatch(self, survey)] if self._is_generative() and isinstance(self.sampler, samplers.Adaptive) else []
        )

    # Using the model.

    def _computations(self) -> dict[str, Callable[[Stack, Tensor], Tensor]]:
        return super()._computations() | ({"free_energy": Stack.free_energy} if self._has_energy() else {})

    def _has_energy(self) -> bool:
        return self.hidden.has_energy and self.visible.generates

    def free_energy(self, x: Any) -> Any:
        """F(x) for each row, where p(x) = exp(-F(x)) / Z. Unusual rows score high."""
        if not self._has_energy():
            raise ValueError(f"{self.visible} and {self.hidden} units have no free energy. Use `reconstruction_error`.")
        return self._inference.apply(x, "free_energy")

    def _generator(self) -> Machine:
        if not self._is_masked():
            return super()._generator()
        self._require_built()
        return self._machine()._replace(base_bias=self.visible_bias.value)

    def top_items(self, x: Any, count: int = 10, observed: Any = None) -> np.ndarray:
        """For each row, the `count` unknown features with the highest best guess, as their numbers, best first.

        In a sparse `x`, those are the ones that it does not store. A row with too few is padded with -1.
        """
        observed = "stored" if observed is None and scipy.sparse.issparse(x) else observed
        rows = self._inference.read(x, observed=observed)
        return filling.top_items(self, rows, settings.check_count("count", count), self._sampling_key(0))

    def couplings(self, x: Any = None) -> np.ndarray:
        """How strongly each pair of columns is linked directly, not through others, as (columns, columns).

        In a protein family the strongest pairs tend to touch. `x` gives typical rows; by default the model draws them.
        """
        if not self.hidden.bounds:
            raise ValueError(f"`couplings` needs bounded hidden units. Received: hidden={self.hidden}")
        if not isinstance(self._coupling, Dense):
            raise ValueError("`couplings` needs a dense layer, whose features are columns. Use `RBMLayer`.")
        rows = self._inference.read(self.sample(_TYPICAL_ROWS, seed=0) if x is None else x).gathered(_TYPICAL_ROWS)
        h, (low, high) = self._inference.rows_of("encode", rows), self.hidden.bounds
        owners = self.visible.state_features(math.prod(self.row_shape)) // self.visible.group_width
        variances = ((h - low) * (high - h)).mean(axis=0)
        return coupling_strengths(backend.to_numpy(self.kernel), variances, owners)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"learn_variance": self.learn_variance, "draws_input": self._draws_input}
