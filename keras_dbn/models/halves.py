"""An autoencoder's `encoder` and `decoder`: models that own nothing and stay tied wherever they go."""

import os
import uuid
import weakref
from typing import Any

import keras
import numpy as np

from keras_dbn import parts
from keras_dbn.backend import Tensor

# Keras rebuilds the layers of a Sequential or subclassed model one at a time, which would give an encoder
# and its decoder an autoencoder each. The first of a pair to be rebuilt waits here for the second.
_awaiting_partner: weakref.WeakValueDictionary[str, "Half"] = weakref.WeakValueDictionary()


class Halves:
    """The two halves of one autoencoder, kept out of Keras's sight, and the token that pairs them."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._made: dict[str, Half] = {}
        self.token = uuid.uuid4().hex

    def get(self, part: str) -> "Half":
        if part not in self._made:
            self._made[part] = Half(self._owner, part, name=f"{self._owner.name}_{part}r")
        return self._made[part]


@parts.register
class Half(keras.Model):
    """One direction of an autoencoder. Freezing it freezes the autoencoder, whose weights it uses."""

    def __init__(self, autoencoder: Any, part: str, **kwargs: Any) -> None:
        super().__init__(dtype=autoencoder.dtype_policy, autocast=False, **kwargs)
        self.autoencoder, self.part = autoencoder, part
        self._rebuilt_from = ""
        self.built = autoencoder.built

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if self.part == "encode" and not self.autoencoder.built:
            self.autoencoder.build(input_shape)
        self.autoencoder.require_built()

    def __call__(self, x: Any, **kwargs: Any) -> Any:
        if isinstance(x, keras.KerasTensor):
            # A Functional model then holds the autoencoder itself, once, however many parts it uses.
            self.build(x.shape)
            return self.autoencoder(x, part=self.part, **kwargs)
        return super().__call__(x, **kwargs)

    def call(self, x: Tensor, training: bool = False) -> Tensor:
        return self.autoencoder(x, training=training, part=self.part)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.autoencoder.compute_output_spec(keras.KerasTensor(input_shape), part=self.part).shape

    def predict(self, x: Any, batch_size: int | None = None, verbose: Any = 0, **kwargs: Any) -> np.ndarray:
        """As `UnrolledAutoencoder.predict`."""
        if verbose in (1, 2) or any(kwargs.values()):
            return super().predict(x, batch_size, verbose, **kwargs)
        return self.autoencoder.predict_part(x, self.part, batch_size)

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any) -> None:
        """As in Keras, with any batch size."""
        self.autoencoder.export_parts(self, self.part, [], filepath, format, **kwargs)

    def get_build_config(self) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "part": self.part,
            "autoencoder": keras.saving.serialize_keras_object(self.autoencoder),
            "token": self.autoencoder._halves.token,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Half":
        token = config["token"]
        partner = _awaiting_partner.pop(token, None)
        if partner is not None and partner.part != config["part"]:
            return cls(partner.autoencoder, config["part"], name=config["name"])
        half = cls(keras.saving.deserialize_keras_object(config["autoencoder"]), config["part"], name=config["name"])
        half._rebuilt_from, _awaiting_partner[token] = token, half
        return half

    # Halves pair up only within one file, so loading one never overwrites a model made from another.

    def save_own_variables(self, store: Any) -> None:
        halves = self.autoencoder._halves
        _awaiting_partner.pop(halves.token, None)
        halves.token = uuid.uuid4().hex

    def load_own_variables(self, store: Any) -> None:
        _awaiting_partner.pop(self._rebuilt_from, None)
