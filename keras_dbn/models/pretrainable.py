"""What RBMs and denoising layers share: a model of one level, which is itself."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dbn.backend import noise
from keras_dbn.models.base import Model
from keras_dbn.models.level import Level, level_config
from keras_dbn.planning import start, units
from keras_dbn.settings import Setting, check_between, optional
from keras_dbn.units import Units


class Pretrainable(Level, Model):
    """A layer that gives hidden means when called, and a model that learns without labels."""

    sparsity: Any = Setting(optional(lambda value: check_between("sparsity", value, 1e-6, 1)))
    sparsity_cost: Any = Setting(lambda value: check_between("sparsity_cost", value, 0, math.inf))

    def stack_on(self, below: Units) -> None:
        super().stack_on(below)
        if not self.built:
            self.visible = units.above(below, self.visible, self._family)

    def build(self, input_shape: tuple[Any, ...]) -> None:
        rule = self._rule()
        stddev = start.layer_stddev(rule, self.visible, self.hidden, self._coupling_for(input_shape))
        self._add_weights(input_shape, noise.resolve_seed(self.seed), stddev, rule.learn_parameters)
        if self.bias_initializer is None:
            self.hidden_bias.assign(np.full(self.units, start.hidden_bias(self.hidden, self.sparsity)))

    def _levels(self) -> Sequence[Level]:
        return [self]

    def _rule_settings(self) -> dict[str, Any]:
        names = ("centered", "corruption", "sparsity", "sparsity_cost")
        return {name: getattr(self, name) for name in names} | {"activity_regularizers": (self.activity_regularizer,)}

    def get_config(self) -> dict[str, Any]:
        own = {"sparsity": self.sparsity, "sparsity_cost": self.sparsity_cost}
        return super().get_config() | level_config(self) | own

    def save_own_variables(self, store: Any) -> None:
        Level.save_own_variables(self, store)
        Model.save_own_variables(self, store)

    def load_own_variables(self, store: Any) -> None:
        Level.load_own_variables(self, store)
        Model.load_own_variables(self, store)
