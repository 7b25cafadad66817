"""What training needs of a model."""

from typing import Any, Protocol

import keras

from keras_dbn.backend import Tensor
from keras_dbn.core.network import Network
from keras_dbn.rules.base import Rule

Logs = dict[str, Any]


class Trainable(Protocol):
    """A Keras model that can describe its weights and how it learns. The other members are Keras's own."""

    seed: int | None
    optimizer: Any
    run_eagerly: bool
    jit_compile: bool
    stop_training: bool
    weights: list[keras.Variable]
    metrics_variables: list[keras.Variable]

    @property
    def network(self) -> Network: ...
    def learning_rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Rule: ...
    def compile(self) -> None: ...
    def train_step(self, data: Any) -> Logs: ...
    def test_step(self, data: Any) -> Logs: ...
    def compute_metrics(self, x: Tensor, y: Tensor, y_pred: Tensor, sample_weight: Tensor) -> Logs: ...
    def get_metrics_result(self) -> Logs: ...
    def reset_metrics(self) -> None: ...
