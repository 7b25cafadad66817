"""What RBMs and denoising layers share: a model of one level, which is itself."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbn.backend import noise
from keras_dbn.layers.level import Level
from keras_dbn.models.base import Model
from keras_dbn.settings import Setting, check_between, optional
from keras_dbn.units import Bernoulli

_INITIAL_STDDEV = 0.01
# Units that start mostly off learn parts of the input. From one half, they learn diffuse patterns.
_INITIAL_ACTIVITY = 0.1


class Pretrainable(Level, Model):
    """A layer that gives hidden means when called, and a model that learns without labels."""

    sparsity: Any = Setting(optional(lambda value: check_between("sparsity", value, 1e-6, 1)))
    sparsity_cost: Any = Setting(lambda value: check_between("sparsity_cost", value, 0, math.inf))

    def _build_level(self, input_shape: tuple[Any, ...], learn_parameters: bool = False, stddev: float = 0) -> None:
        self._add_weights(
            input_shape, noise.resolve_seed(self.seed), max(stddev, _INITIAL_STDDEV), True, learn_parameters
        )
        if self.hidden == Bernoulli() and self.bias_initializer is None:
            activity = self.sparsity or _INITIAL_ACTIVITY
            self.hidden_bias.assign(np.full(self.units, math.log(activity / (1 - activity))))

    def _levels(self) -> Sequence[Level]:
        return [self]

    def _rule_settings(self) -> dict[str, Any]:
        if self.sparsity is not None and self.hidden != Bernoulli():
            raise ValueError(f"`sparsity` needs Bernoulli hidden units. Received: hidden={self.hidden}")
        names = ("centered", "corruption", "sparsity", "sparsity_cost")
        return {name: getattr(self, name) for name in names} | {"activity_regularizers": (self.activity_regularizer,)}

    def get_config(self) -> dict[str, Any]:
        own = {"sparsity": self.sparsity, "sparsity_cost": self.sparsity_cost}
        return super().get_config() | self._level_config() | own

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._save_weights_to(store)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):
            self._require_built()
            self._load_weights_from(store)
        super().load_own_variables(store)
