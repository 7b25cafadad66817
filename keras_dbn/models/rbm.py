"""The restricted Boltzmann machine."""

from typing import Any

import numpy as np
import scipy.sparse

from keras_dbn import samplers, settings
from keras_dbn.backend import backend
from keras_dbn.core import inference
from keras_dbn.couplings import Dense
from keras_dbn.models.generative import Generative
from keras_dbn.models.pretrainable import Pretrainable
from keras_dbn.planning import units as unit_plans
from keras_dbn.rules import Contrastive, MaskedPrediction, Rule
from keras_dbn.sampling import coupling_strengths, filling
from keras_dbn.settings import Setting
from keras_dbn.units import Units

_TYPICAL_ROWS = 2000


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
            "masked" for tables, counts and data that is mostly unknown. Below another layer, only counts and ratings
            replace it.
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
    _family = "rbm"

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
        self.learning_rule()  # refuses settings that do not go together

    def stack_on(self, below: Units) -> None:
        super().stack_on(below)
        # Means vary less than the chains' states. Learning would answer by shrinking the kernel to a few directions.
        if self._draws_input is None and not self.built:
            self._draws_input = bool(below.bounds) and self.visible == below

    def build(self, input_shape: tuple[Any, ...]) -> None:
        self.visible = unit_plans.without_data(self.visible)
        super().build(input_shape)

    def _rule(self) -> Rule:
        if isinstance(self.sampler, samplers.Masked):
            return MaskedPrediction(k=self.sampler.k, **self._rule_settings())
        learns = self.learn_variance and any(parameter.learned for parameter in self.visible.parameters)
        draws = bool(self._draws_input) and getattr(self.sampler, "sample_visible", True)
        return Contrastive(sampler=self.sampler, learn_parameters=learns, draws_input=draws, **self._rule_settings())

    def free_energy(self, x: Any) -> Any:
        """F(x) for each row, where p(x) = exp(-F(x)) / Z. Unusual rows score high."""
        if not self._wiring().has_free_energy:
            raise ValueError(f"{self.visible} and {self.hidden} units have no free energy. Use `reconstruction_error`.")
        return self._apply(x, "free_energy")

    def top_items(self, x: Any, count: int = 10, observed: Any = None) -> np.ndarray:
        """For each row, the `count` unknown features with the highest best guess, as their numbers, best first.

        In a sparse `x`, those are the ones that it does not store. A row with too few is padded with -1.
        """
        observed = "stored" if observed is None and scipy.sparse.issparse(x) else observed
        rows, count = filling.read_exactly(self.network, x, observed), settings.check_count("count", count)
        return filling.top_items(self.trainer.generator(), rows, count, self.trainer.sampling_key(0))

    def couplings(self, x: Any = None) -> np.ndarray:
        """How strongly each pair of columns is linked directly, not through others, as (columns, columns).

        In a protein family the strongest pairs tend to touch. `x` gives typical rows; by default the model draws them.
        """
        if not self.hidden.bounds:
            raise ValueError(f"`couplings` needs bounded hidden units. Received: hidden={self.hidden}")
        if not isinstance(self.coupling, Dense):
            raise ValueError("`couplings` needs a dense layer, whose features are columns. Use `RBMLayer`.")
        rows = inference.read(self.network, self.sample(_TYPICAL_ROWS, seed=0) if x is None else x)
        h, (low, high) = inference.on_rows(self.network, "encode", rows.gathered(_TYPICAL_ROWS)), self.hidden.bounds
        owners = self.visible.state_features(self.network.width) // self.visible.group_width
        variances = ((h - low) * (high - h)).mean(axis=0)  # of units with two states
        return coupling_strengths(backend.to_numpy(self.kernel), variances, owners)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"learn_variance": self.learn_variance, "draws_input": self._draws_input}
