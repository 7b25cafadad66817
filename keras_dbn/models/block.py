"""One level of an autoencoder."""

import math
import uuid
from typing import Any

from keras import ops

from keras_dbn import settings
from keras_dbn import units as unit_types
from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.layers.level import Level
from keras_dbn.machine import Stack


@settings.register
class TiedDense(Level):
    """One block of an `UnrolledAutoencoder`, with any coupling; saved files go by this class's name.

    If not `tied`, `decoder_kernel` has the shape of `kernel`.
    A first block that may see real values also holds the linear path to a code of `linear_width`.
    """

    tied: Any = settings.Setting(bool, fixed=True)

    def __init__(
        self,
        units: int,
        visible: Any,
        hidden: Any,
        tied: bool = True,
        seed: int | None = None,
        linear_width: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, visible, hidden, **kwargs)
        self.tied, self.seed = tied, seed
        self.linear_width = linear_width if isinstance(self.visible, unit_types.Gaussian) else 0
        self.identity = uuid.uuid4().hex

    def build(self, input_shape: tuple[Any, ...]) -> None:
        # Glorot's scale; a sigmoid's slope of 1/4 needs four times that to carry a signal through a stack.
        gain = 4 if self.hidden == unit_types.Bernoulli() else 1
        coupling = self._coupling_for(input_shape[1:])
        stddev = gain * math.sqrt(2 / (coupling.fan_in + coupling.links / math.prod(coupling.row_shape)))
        self._add_weights(input_shape, noise.resolve_seed(self.seed), stddev, self.tied)
        self.linear_width *= isinstance(self.visible, unit_types.Gaussian)
        for name in ("linear_encoder", "linear_decoder") * bool(self.linear_width):
            shape = self.visible_bias.shape[0], self.linear_width
            setattr(self, name, self.add_weight(shape, "zeros", trainable=False, autocast=False, name=name))

    @classmethod
    def copy_of(cls, source: Level, tied: bool, seed: int | None, **changes: Any) -> "TiedDense":
        """A block with the settings of `source` and, if that is built, copies of its weights."""
        block = cls(
            **(source._level_config() | changes),
            tied=tied,
            seed=seed,
            name=source.name,
            dtype=source.dtype_policy,
            trainable=source.trainable,
        )
        if source.built:
            block.build((None, *source.row_shape))
            values = {weight.name: backend.to_numpy(weight) for weight in source.weights}
            values = {
                name: value for name, value in values.items() if not name.startswith("linear_") or block.linear_width
            }
            decoder_kernel = values.pop("decoder_kernel", values["kernel"])
            block._take_weights(values | ({} if tied else {"decoder_kernel": decoder_kernel}))
        return block

    def call(self, x: Tensor) -> Tensor:
        x, origin = ops.reshape(x, (-1, math.prod(self.row_shape))), self._origin()
        return ops.reshape(Stack([self._machine()]).encode(x if origin is None else x - origin), (-1, *self.code_shape))

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape[0], *self.code_shape

    def get_config(self) -> dict[str, Any]:
        return (
            super().get_config()
            | self._level_config()
            | {"tied": self.tied, "seed": self.seed, "linear_width": self.linear_width}
        )

    def save_own_variables(self, store: Any) -> None:
        self._save_weights_to(store)

    def load_own_variables(self, store: Any) -> None:
        if self.built:
            self._load_weights_from(store)
