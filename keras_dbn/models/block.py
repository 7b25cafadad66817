"""One level of an autoencoder."""

import math
import uuid
from typing import Any

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend, noise
from keras_dbn.core import Network, Wiring, inference
from keras_dbn.models.level import Level, level_config
from keras_dbn.planning import start


@settings.register
class TiedDense(Level):
    """One block of an `UnrolledAutoencoder`, with any coupling; saved files go by this class's name.

    If not `tied`, `decoder_kernel` has the shape of `kernel`.
    A first block that may see real values also holds the linear path to a code of `linear_width`.
    """

    tied: Any = settings.Setting(bool, fixed=True)

    def __init__(self, units: int, visible: Any, hidden: Any, tied: bool = True, **kwargs: Any) -> None:
        seed, linear_width = kwargs.pop("seed", None), kwargs.pop("linear_width", 0)
        super().__init__(units, visible, hidden, **kwargs)
        self.tied, self.seed = tied, seed
        self.linear_width = linear_width * self.visible.has_parameter("log_std")
        self.identity = uuid.uuid4().hex

    def build(self, input_shape: tuple[Any, ...]) -> None:
        coupling, others = self._coupling_for(input_shape), dict[str, Any]()
        if not self.tied:
            limits = {"regularizer": self.kernel_regularizer, "constraint": self.kernel_constraint}
            others["decoder_kernel"] = {"shape": coupling.kernel_shape, **limits}
        self.linear_width *= self.visible.has_parameter("log_std")
        for name in ("linear_encoder", "linear_decoder") * bool(self.linear_width):
            others[name] = {"shape": (math.prod(coupling.row_shape), self.linear_width), "trainable": False}
        stddev = start.block_stddev(self.hidden, coupling)
        self._add_weights(input_shape, noise.resolve_seed(self.seed), stddev, **others)
        if not self.tied:
            self.decoder_kernel.assign(self.kernel)

    @classmethod
    def copy_of(cls, source: Level, tied: bool, seed: int | None, **changes: Any) -> "TiedDense":
        """A block with the settings of `source` and, if that is built, copies of its weights."""
        own = {"name": source.name, "dtype": source.dtype_policy, "trainable": source.trainable}
        block = cls(**level_config(source) | own | changes, tied=tied, seed=seed)
        if source.built:
            block.build((None, *source.row_shape))
            values = {weight.name: backend.to_numpy(weight) for weight in source.weights}
            values = {name: one for name, one in values.items() if block.linear_width or not name.startswith("linear_")}
            decoder_kernel = values.pop("decoder_kernel", values["kernel"])
            block._take_weights(values | ({} if tied else {"decoder_kernel": decoder_kernel}))
        return block

    def call(self, x: Tensor) -> Tensor:
        weights = self.level_weights()
        alone = {name: one for name, one in weights.variables.items() if not name.startswith("linear_")}
        network = Network(self.name, (weights,), Wiring(self.visible.filling_steps)).with_first(variables=alone)
        return inference.on_tensor(network, x, "encode")

    def get_config(self) -> dict[str, Any]:
        own = {"tied": self.tied, "seed": self.seed, "linear_width": self.linear_width}
        return super().get_config() | level_config(self) | own
