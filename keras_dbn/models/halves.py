"""An autoencoder's `encoder` and `decoder`: models that own nothing and stay tied wherever they go."""

import os
from typing import TYPE_CHECKING, Any

import keras
import numpy as np

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.models.base import predict
from keras_dbn.saving import export, files

if TYPE_CHECKING:
    from keras_dbn.models.autoencoder import UnrolledAutoencoder


@settings.register
class Half(keras.Model):
    """One direction of an autoencoder. Freezing it freezes the autoencoder, whose weights it uses."""

    def __init__(self, autoencoder: "UnrolledAutoencoder", part: str, **kwargs: Any) -> None:
        super().__init__(dtype=autoencoder.dtype_policy, autocast=False, **kwargs)
        self.autoencoder, self.part = autoencoder, part

    @property
    def built(self) -> bool:
        return hasattr(self, "autoencoder") and self.autoencoder.built

    @built.setter
    def built(self, value: bool) -> None:
        """Keras sets this; the autoencoder decides it."""

    @property
    def trainable(self) -> bool:
        return self.autoencoder.trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self.autoencoder.trainable = value

    def build(self, input_shape: tuple[Any, ...]) -> None:
        if self.part == "encode" and not self.autoencoder.built:
            self.autoencoder.build(input_shape)
        if not self.autoencoder.built:
            raise ValueError(f"`{self.autoencoder.name}` has no weights yet. Call `fit` or `build` first.")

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

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> np.ndarray:
        """As `UnrolledAutoencoder.predict`."""
        return predict(self.autoencoder, self.part, x, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> np.ndarray:
        return self.predict(x)

    def save(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        files.write_whole(super().save, filepath, overwrite, **kwargs)

    def save_weights(self, filepath: Any, overwrite: bool = True, **kwargs: Any) -> None:
        files.write_whole(super().save_weights, filepath, overwrite, **kwargs)

    def export(self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", **kwargs: Any) -> None:
        """As in Keras, with any batch size."""
        export.export(self.autoencoder, self.autoencoder.network, [self.part], filepath, format, **kwargs)

    def get_build_config(self) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        # Each rebuilt half gets an autoencoder of its own around the shared blocks, so each needs its own name.
        autoencoder = {
            "class_name": type(self.autoencoder).__name__,
            "registered_name": keras.saving.get_registered_name(type(self.autoencoder)),
            "module": type(self.autoencoder).__module__,
            "config": self.autoencoder.get_config() | {"name": f"{self.name}_weights"},
            "build_config": self.autoencoder.get_build_config(),
        }
        return {"name": self.name, "part": self.part, "autoencoder": autoencoder}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Half":
        return cls(keras.saving.deserialize_keras_object(config["autoencoder"]), config["part"], name=config["name"])
