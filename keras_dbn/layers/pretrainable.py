"""What `RBMLayer` and `DenoisingDense` share: one layer's weights, trainable with `fit`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbn import parts
from keras_dbn.backend import Tensor
from keras_dbn.training.trainer import Trainer
from keras_dbn.units import Bernoulli
from keras_dbn.weights import TiedWeights

_INITIAL_STDDEV = 0.01
# Units that start mostly off learn parts of the input. From one half, they learn diffuse patterns.
_INITIAL_ACTIVITY = 0.1


class Pretrainable(TiedWeights, Trainer):
    """A layer that gives hidden means when called, and a model that learns without labels."""

    default_part = "encode"

    def __init__(
        self, units: int, visible: Any, hidden: Any, sparsity: float | None, sparsity_cost: float, **kwargs: Any
    ) -> None:
        super().__init__(units, visible, hidden, **kwargs)
        self.sparsity = None if sparsity is None else parts.check_between("sparsity", sparsity, 1e-6, 1)
        self.sparsity_cost = parts.check_between("sparsity_cost", sparsity_cost, 0, math.inf)
        if sparsity is not None and self.hidden != Bernoulli():
            raise ValueError(f"`sparsity` needs Bernoulli hidden units. Received: hidden={self.hidden}")

    def _build_weights(self, input_shape: tuple[Any, ...], scaled: bool, learn_variance: bool = False) -> None:
        self._build_state()
        self._add_weights(input_shape, self._state.seed, _INITIAL_STDDEV, scaled, learn_variance)
        if self.hidden == Bernoulli() and self.bias_initializer is None:
            activity = self.sparsity or _INITIAL_ACTIVITY
            self.hidden_bias.assign(np.full(self.units, math.log(activity / (1 - activity))))

    def _sparsity_gradient(self, h: Tensor, share: Tensor) -> Tensor:
        """For each hidden field, the gradient of the cross-entropy between target and activity (Hinton 2010)."""
        return self.sparsity_cost * (self._batch_mean(h, share) - self.sparsity)

    def _stack(self) -> Sequence[TiedWeights]:
        return [self]

    def get_config(self) -> dict[str, Any]:
        return (
            super().get_config()
            | self._weights_config()
            | {"sparsity": self.sparsity, "sparsity_cost": self.sparsity_cost}
        )

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._save_weights_to(store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._load_weights_from(store)
