"""The deep autoencoder of Hinton and Salakhutdinov 2006."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import keras

from keras_dbn import settings
from keras_dbn.core import Wiring
from keras_dbn.corruption import Masking
from keras_dbn.models import stacks
from keras_dbn.models.base import Model
from keras_dbn.models.block import TiedDense
from keras_dbn.models.halves import Half
from keras_dbn.models.level import Level
from keras_dbn.planning import ModelSettings, units
from keras_dbn.rules import Reconstruction
from keras_dbn.saving import ties


@settings.register
class UnrolledAutoencoder(Model):
    """A stack run forwards to a code, then in reverse back to the input.

    ```python
    autoencoder = kd.UnrolledAutoencoder(rbms)         # or widths, to start from random weights
    autoencoder.fit(x, epochs=50)
    codes = autoencoder.encoder.predict(x)
    ```

    The layers are copied into `blocks`, with their constraints, regularizers and `trainable` flags, so
    fine-tuning never changes them.

    Args:
        layers: RBMs, denoising layers or widths. A width is a sigmoid layer, or linear at the top.
        tied: If False, the decoder gets its own kernels, which start as copies of the encoder's.
        visible: The input's unit type when the first layer is a width. By default "auto", which looks at the data
            in the first `fit`: cross-entropy if it looks like bits or ink, otherwise squared error.
        seed: Fixes the shuffling, the noise and any random starting weights.
        **kwargs: `centered`, `corruption` and `columns` as in `DenoisingDense`; `rectifies=False` for a decoder
            that is linear where the encoder has ReLU units; and Keras's `name` and `dtype`.
    """

    _default_part = "reconstruct"
    _default_measures = ("loss", "reconstruction_error")
    _family = "autoencoder"

    def __init__(
        self,
        layers: Iterable[int | Level],
        tied: bool = True,
        visible: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        listed = stacks.widths_or_layers(layers)
        columns, rectifies = kwargs.pop("columns", None), kwargs.pop("rectifies", True)
        super().__init__(seed=seed, **({"dtype": stacks.dtype_policy(listed)} | kwargs))
        with keras.name_scope(self.name):  # so that a copy's weights have the paths that they get on loading
            self.blocks = listed if isinstance(layers, stacks.Owned) else self._new_blocks(listed, tied, visible)
            """The layers from the input upwards. Freeze one with `blocks[i].trainable = False`."""
        if columns is not None:
            self.blocks[0].columns = columns
        self.pretraining: Any = None
        """After `greedy_pretrain`, a `Pretraining` with the trained `layers` and their `histories`."""
        self._half = functools.cache(lambda part: Half(self, part, name=f"{self.name}_{part}r"))
        self._restores_optimizer, self._rectifies = True, rectifies
        if self.blocks[0].built:
            self.build((None, *self.row_shape))

    def _new_blocks(self, listed: list[Any], tied: bool, visible: Any) -> list[TiedDense]:
        blocks, top = list[TiedDense](), listed[-1]
        code_width = top if isinstance(top, int) else top.units * units.is_linear(top.hidden, top.coupling)
        for index, layer in enumerate(listed):
            seed, width = stacks.layer_seed(self.seed, index), 0 if index else code_width
            if isinstance(layer, Level):
                own = "auto" if not index and visible == "auto" and units.auto_covers(layer.visible) else layer.visible
                blocks.append(TiedDense.copy_of(layer, tied, seed, linear_width=width, visible=own))
            else:
                sides = units.for_width(blocks[-1].hidden if blocks else visible or "auto", index, len(listed))
                options = {"seed": seed, "linear_width": width, "name": f"block_{index}", "dtype": self.dtype_policy}
                blocks.append(TiedDense(layer, *sides, tied, **options))
        stacks.link(blocks)
        return blocks

    @property
    def tied(self) -> bool:
        """Whether the decoder shares the encoder's kernels."""
        return self.blocks[0].tied

    @property
    def encoder(self) -> Half:
        """A Keras model from input to code that shares this model's weights."""
        return self._half("encode")

    @property
    def decoder(self) -> Half:
        """A Keras model from code to input that shares this model's weights."""
        return self._half("decode")

    def _levels(self) -> Sequence[TiedDense]:
        return self.blocks

    def _wiring(self) -> Wiring:
        return Wiring(self.blocks[0].visible.filling_steps, rectifies=self._rectifies)

    def _rule(self) -> Reconstruction:
        rate = self.blocks[0].visible.masking_rate
        regularizers = tuple(one.activity_regularizer for one in (*self.blocks, self))
        corruption = self.corruption or (Masking(rate) if rate else None)
        return Reconstruction(centered=self.centered, corruption=corruption, activity_regularizers=regularizers)

    def plan_settings(self) -> ModelSettings:
        found = super().plan_settings()
        limits = [found.rule.loss, found.rule.corruption, *found.rule.activity_regularizers]
        for block in self.blocks:
            limits += [block.kernel_regularizer, block.kernel_constraint, block.bias_regularizer, block.bias_constraint]
            weights = block.level_weights().learned.values() if block.built else [block]
            limits += [not one.trainable for one in weights]
        return dataclasses.replace(found, may_become_pca=bool(self.blocks[0].linear_width) and not any(limits))

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.built and self._rectifies:
            store["rectifies"] = True

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if len(store.keys()):
            self._rectifies = "rectifies" in list(store.keys())

    def get_config(self) -> dict[str, Any]:
        blocks = [block.get_config() for block in self.blocks]
        own = {"layers": blocks, "tied": self.tied, "identity": self.blocks[0].identity, "rectifies": self._rectifies}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # In format 1, the decoder was linear where the encoder had ReLU units.
        config, rebuilt = {"rectifies": False} | config, ties.rebuilt_so_far()
        first = rebuilt.get(identity := config.pop("identity"))
        blocks = stacks.Owned(first.blocks if first else map(TiedDense.from_config, config["layers"]))
        model = super().from_config(config | {"layers": blocks})
        if first:
            # The file has one optimizer for the two of them, under whichever was saved first.
            first.uncompile()
            model._restores_optimizer = False
        rebuilt.setdefault(identity, model)
        return model

    def compile_from_config(self, config: dict[str, Any]) -> None:
        if self._restores_optimizer:
            super().compile_from_config(config)
