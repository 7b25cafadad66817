"""One level of an autoencoder."""

import math
import uuid
from typing import Any

import keras
from keras import ops

from keras_dbn import noise, parts
from keras_dbn import units as unit_types
from keras_dbn.backend import Tensor
from keras_dbn.weights import TiedWeights


@parts.register
class TiedDense(TiedWeights):
    """One block of an `UnrolledAutoencoder`. If not `tied`, `decoder_kernel` is (visible, hidden) too."""

    def __init__(
        self, units: int, visible: Any, hidden: Any, tied: bool = True, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(units, visible, hidden, **kwargs)
        self.tied, self.seed = tied, seed
        self.identity = uuid.uuid4().hex

    def build(self, input_shape: tuple[Any, ...]) -> None:
        # Glorot's scale; a sigmoid's slope of 1/4 needs four times that to carry a signal through a stack.
        gain = 4 if self.hidden == unit_types.Bernoulli() else 1
        stddev = gain * math.sqrt(2 / (math.prod(input_shape[1:]) + self.units))
        self._add_weights(input_shape, noise.resolve_seed(self.seed), stddev, scaled=True)
        if not self.tied:
            self.decoder_kernel = self._add_kernel("decoder_kernel", tuple(self.kernel.shape), "zeros")
            self.decoder_kernel.assign(self.kernel)

    @classmethod
    def copy_of(cls, source: TiedWeights, tied: bool, seed: int | None) -> "TiedDense":
        """A block with the settings of `source` and, if that is built, copies of its weights."""
        block = cls(
            **source._weights_config(),
            tied=tied,
            seed=seed,
            name=source.name,
            dtype=source.dtype_policy,
            trainable=source.trainable,
        )
        if source.built:
            block.build((None, *source.row_shape))
            values = {"decoder_kernel": source.kernel} | {weight.name: weight for weight in source.weights}
            for weight in block.weights:
                weight.assign(values.get(weight.name, weight))
        return block

    def down_kernel(self) -> keras.Variable:
        return self.kernel if self.tied else self.decoder_kernel

    def learned_weights(self) -> list[keras.Variable]:
        return super().learned_weights() + ([] if self.tied else [self.decoder_kernel])

    def call(self, x: Tensor) -> Tensor:
        return self.up(ops.reshape(x, (-1, self.kernel.shape[0])))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.units

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self._weights_config() | {"tied": self.tied, "seed": self.seed}

    def save_own_variables(self, store: Any) -> None:
        self._save_weights_to(store)

    def load_own_variables(self, store: Any) -> None:
        self._load_weights_from(store)
