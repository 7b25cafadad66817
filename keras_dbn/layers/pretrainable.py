"""What `RBMLayer` and `DenoisingDense` share: one layer's weights, trainable with `fit`."""

from collections.abc import Sequence
from typing import Any

from keras_dbn.training.trainer import Trainer
from keras_dbn.weights import TiedWeights

_INITIAL_STDDEV = 0.01


class Pretrainable(TiedWeights, Trainer):
    """A layer that gives hidden means when called, and a model that learns without labels."""

    default_part = "encode"

    def _build_weights(self, input_shape: tuple[Any, ...], scaled: bool, learn_variance: bool = False) -> None:
        self._build_state()
        self._add_weights(input_shape, self._state.seed, _INITIAL_STDDEV, scaled, learn_variance)

    def _stack(self) -> Sequence[TiedWeights]:
        return [self]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._weights_config()

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._save_weights_to(store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._load_weights_from(store)
