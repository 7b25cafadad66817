"""The deep autoencoder of Hinton and Salakhutdinov 2006."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_dbn import settings
from keras_dbn.corruption import Masking
from keras_dbn.couplings import Dense
from keras_dbn.data.rows import Rows
from keras_dbn.data.survey import Survey
from keras_dbn.layers.level import Level
from keras_dbn.machine import Stack
from keras_dbn.models import stack, ties
from keras_dbn.models.base import Model
from keras_dbn.models.block import TiedDense
from keras_dbn.models.halves import Half
from keras_dbn.models.inference import Inference
from keras_dbn.models.linear_path import LinearGuard, fall_back_on_pca
from keras_dbn.training import fitting
from keras_dbn.training.reconstruction import Reconstruction
from keras_dbn.units import Bernoulli, Distant, Gaussian, Rescaled

_CHOICES = (Bernoulli(), Rescaled(), Gaussian(), Distant())


class _SharedBlocks(tuple[TiedDense, ...]):
    """Blocks for the constructor to use as they are, not to copy."""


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
    _largest_default_batch = 250

    def __init__(
        self,
        layers: Iterable[int | Level],
        tied: bool = True,
        visible: Any = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        listed = layers if isinstance(layers, _SharedBlocks) else stack.widths_or_layers(layers)
        columns, rectifies = kwargs.pop("columns", None), kwargs.pop("rectifies", True)
        super().__init__(seed=seed, **({"dtype": stack.dtype_policy(listed)} | kwargs))
        self.blocks = list(listed) if isinstance(listed, _SharedBlocks) else self._new_blocks(listed, tied, visible)
        """The layers from the input upwards. Freeze one with `blocks[i].trainable = False`."""
        if columns is not None:
            self.blocks[0].columns = columns
        self.pretraining: Any = None
        """After `greedy_pretrain`, a `Pretraining` with the trained `layers` and their `histories`."""
        self._half = functools.cache(self._make_half)
        self._restores_optimizer, self._rectifies = True, rectifies
        if self.blocks[0].built:
            self.build((None, *self.row_shape))

    def _new_blocks(self, listed: list[Any], tied: bool, visible: Any) -> list[TiedDense]:
        blocks: list[TiedDense] = []
        top = listed[-1]
        code_width = top if isinstance(top, int) else top.units * (top.hidden == Gaussian() and top._unsized == Dense())
        for index, layer in enumerate(listed):
            seed, own = stack.layer_seed(self.seed, index), {"linear_width": 0 if index else code_width}
            if isinstance(layer, Level):
                keeps_choice = not index and visible == "auto" and layer.visible in _CHOICES
                blocks.append(
                    TiedDense.copy_of(layer, tied, seed, **own, **({"visible": "auto"} if keeps_choice else {}))
                )
            else:
                units = stack.units_for_width(
                    blocks[-1] if blocks else None, visible or "auto", index == len(listed) - 1
                )
                blocks.append(
                    TiedDense(layer, *units, tied, seed, **own, name=f"block_{index}", dtype=self.dtype_policy)
                )
        stack.check_chain(blocks)
        return blocks

    def _make_half(self, part: str) -> Half:
        return Half(self, part, name=f"{self.name}_{part}r")

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if not self.built:
            stack.build_chain(self.blocks, input_shape)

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

    def __dir__(self) -> Sequence[str]:
        # Keras saves whatever `dir` leads to, and the halves lead back here.
        return [name for name in super().__dir__() if name not in ("encoder", "decoder")]

    def _levels(self) -> Sequence[TiedDense]:
        return self.blocks

    def _stack(self) -> Stack:
        first = self.blocks[0]
        linear = (first.linear_encoder.value, first.linear_decoder.value) if first.linear_width else None
        return dataclasses.replace(super()._stack(), linear=linear, rectifies=self._rectifies)

    def _optimizer_settings(self) -> dict[str, Any]:
        return {"kernel_decay": 0.1, "beta_2": 0.99, "orthogonal": self.blocks[0]._unsized != Dense()}

    def _competes_with_pca(self, survey: Survey) -> bool:
        """Whether PCA solves the same problem, and the user has left every weight free."""
        rule, learned, (x, y, _) = self._trainer.rule, self._trainer.learned_weights(), survey.sample
        is_plain = not (self._trainer.options["loss"] or rule.corruption or any(rule.activity_regularizers))
        is_plain = is_plain and (y is None or np.array_equal(x, y))
        is_free = all(weight.trainable and not (weight.regularizer or weight.constraint) for weight in learned)
        return bool(self.blocks[0].linear_width) and is_plain and is_free

    def _before_first_update(self, survey: Survey, searches: bool) -> None:
        # With no held-out rows to stop it, a network that starts from PCA overfits more than a pretrained one.
        # Filters, which few weights make up, do better as they are.
        if searches and self._guards(survey) and self.blocks[0]._unsized == Dense():
            fall_back_on_pca(self, survey)

    def _guards(self, survey: Survey) -> list[Any]:
        # A later fit may see only some of the data, whose PCA must not replace what the model has learned.
        is_due = not self._trainer.state.step_count() and not self.input_units.bounds
        return [LinearGuard(self, survey)] if is_due and self._competes_with_pca(survey) else []

    def _held_out_score(self, rows: Rows) -> float:
        """Cross-entropy has a floor far above zero, which would hide gains."""
        by_error = self.input_units.group_states() is not None and not self._trainer.options["loss"]
        return -fitting.evaluate(self, rows, None, None, 0, None)["reconstruction_error" if by_error else "loss"]

    def _fall_back(self, survey: Survey, held_out: Rows) -> bool:
        assert held_out.table is not None
        return fall_back_on_pca(self, survey, held_out.table.x)

    def _rule(self, measures: tuple[str, ...] = (), loss: Any = None) -> Reconstruction:
        rate = self.blocks[0].visible.masking_rate
        return Reconstruction(
            centered=self.centered,
            corruption=self.corruption or (Masking(rate) if rate else None),
            activity_regularizers=(*(block.activity_regularizer for block in self.blocks), self.activity_regularizer),
            measures=measures,
            loss=loss,
        )

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.built and self._rectifies:
            store["rectifies"] = True

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if len(store.keys()) and self._rectifies != (rectifies := "rectifies" in list(store.keys())):
            self._rectifies, self._inference = rectifies, Inference(self)

    def get_config(self) -> dict[str, Any]:
        blocks = [block.get_config() for block in self.blocks]
        own = {"layers": blocks, "tied": self.tied, "identity": self.blocks[0].identity, "rectifies": self._rectifies}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # In format 1, the decoder was linear where the encoder had ReLU units.
        config, rebuilt = {"rectifies": False} | config, ties.rebuilt_so_far()
        first = rebuilt.get(identity := config.pop("identity"))
        blocks = _SharedBlocks(first.blocks if first else map(TiedDense.from_config, config["layers"]))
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
