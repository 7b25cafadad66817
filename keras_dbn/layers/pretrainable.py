"""What `RBMLayer` and `DenoisingDense` share: one layer's weights, trainable with `fit`."""

from typing import Any

import keras

from keras_dbn import corruption as corruptions
from keras_dbn.backend import Tensor
from keras_dbn.inputs.rows import Survey
from keras_dbn.layers.tied_dense import TiedWeights
from keras_dbn.noise import Noise
from keras_dbn.training.trainer import Trainer
from keras_dbn.units import Units

_INITIAL_STDDEV = 0.01


class Pretrainable(TiedWeights, Trainer):
    """A layer that gives hidden means when called, and a model that learns without labels."""

    default_part = "encode"

    def __init__(self, units: int, visible: Any, hidden: Any, corruption: Any, **kwargs: Any) -> None:
        super().__init__(units, visible, hidden, **kwargs)
        self.corruption = corruptions.get(corruption)

    def _build_weights(self, input_shape: tuple[Any, ...], scaled: bool, learn_variance: bool = False) -> None:
        self._build_state()
        self._add_weights(input_shape, self._state.seed, _INITIAL_STDDEV, scaled, learn_variance)

    @property
    def code_width(self) -> int:
        return self.units

    @property
    def input_units(self) -> Units:
        return self.visible

    def _encode(self, x: Tensor) -> Tensor:
        return self.up(x)

    def _decode(self, code: Tensor) -> Tensor:
        return self.down(code)

    def _corrupt(self, v: Tensor, noise: Noise) -> Tensor:
        return v if self.corruption is None else self.corruption(v, noise, self.visible.bounds)

    def _learned_weights(self) -> list[keras.Variable]:
        return self.learned_weights()

    def _units_for(self, survey: Survey) -> Units:
        return self.units_for(survey)

    def _adapt(self, survey: Survey) -> None:
        self.adapt_to(survey)

    def get_config(self) -> dict[str, Any]:
        corruption = keras.saving.serialize_keras_object(self.corruption)
        return super().get_config() | self._weights_config() | {"corruption": corruption}

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        self._save_weights_to(store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        self._load_weights_from(store)
