"""The deep autoencoder of Hinton and Salakhutdinov 2006."""

from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_dbn import parts
from keras_dbn.models import stack
from keras_dbn.models.block import TiedDense
from keras_dbn.models.halves import Half, Halves
from keras_dbn.training.defaults import DecayingAdam
from keras_dbn.training.trainer import Trainer
from keras_dbn.weights import TiedWeights


@parts.register
class UnrolledAutoencoder(Trainer):
    """A stack run forwards to a code, then in reverse back to the input.

    ```python
    autoencoder = kd.UnrolledAutoencoder(rbms)         # or widths, to start from random weights
    autoencoder.fit(x, epochs=50)
    codes = autoencoder.encoder.predict(x)
    ```

    The layers are copied into `blocks`, with their constraints, regularizers and `trainable` flags, so
    fine-tuning never changes them.

    Args:
        layers: `RBMLayer`s, `DenoisingDense`s or widths. A width is a sigmoid layer, or linear at the top.
        tied: If False, the decoder gets its own kernels, which start as copies of the encoder's.
        visible: The input's unit type when the first layer is a width. "auto" looks at the data in the
            first `fit`: cross-entropy if it lies in [0, 1], otherwise squared error on standardised columns.
        seed: Fixes the shuffling, the noise and any random starting weights.
        **kwargs: `centered` and `corruption` as in `DenoisingDense`, and Keras's `name` and `dtype`.
    """

    default_part = "reconstruct"
    largest_default_batch = 250

    def __init__(
        self,
        layers: Iterable[int | TiedWeights],
        tied: bool = True,
        visible: Any = "auto",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        self.tied = tied
        listed, blocks = stack.widths_or_layers(layers), list[TiedDense]()
        for index, layer in enumerate(listed):
            block_seed = stack.layer_seed(self.seed, index)
            if isinstance(layer, TiedWeights):
                blocks.append(TiedDense.copy_of(layer, tied, block_seed))
            else:
                units = stack.units_for_width(blocks[-1] if blocks else None, visible, index == len(listed) - 1)
                blocks.append(
                    TiedDense(layer, *units, tied, block_seed, name=f"block_{index}", dtype=self.dtype_policy)
                )
        stack.check_chain(blocks)
        self.blocks = blocks
        """The layers from the input upwards. Freeze one with `blocks[i].trainable = False`."""
        self.pretraining: Any = None
        """After `greedy_pretrain`, a `Pretraining` with the trained `layers` and their `histories`."""
        self._halves = Halves(self)
        if blocks[0].built:
            self.build((None, *blocks[0].row_shape))

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if not self.built:
            self._build_state()
            stack.build_chain(self.blocks, input_shape)

    @property
    def encoder(self) -> Half:
        """A Keras model from input to code that shares this model's weights."""
        return self._halves.get("encode")

    @property
    def decoder(self) -> Half:
        """A Keras model from code to input that shares this model's weights."""
        return self._halves.get("decode")

    def __dir__(self) -> Sequence[str]:
        # Keras saves whatever `dir` leads to, and the halves lead back here.
        return [name for name in super().__dir__() if name not in ("encoder", "decoder")]

    def _stack(self) -> Sequence[TiedDense]:
        return self.blocks

    def _default_optimizer(self) -> keras.Optimizer:
        return DecayingAdam(0.01, kernel_decay=0.1, beta_2=0.99)

    def _default_measures(self) -> tuple[str, ...]:
        return ("loss", "reconstruction_error")

    def get_build_config(self) -> dict[str, Any] | None:
        return {"input_shape": (None, *self.row_shape)} if self.built else None

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"layers": [block.get_config() for block in self.blocks], "tied": self.tied}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return super().from_config(config | {"layers": map(TiedDense.from_config, config["layers"])})
