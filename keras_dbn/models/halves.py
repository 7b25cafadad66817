"""An autoencoder's `encoder` and `decoder`: models that own nothing and stay tied wherever they go."""

from typing import Any

import keras

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.models.base import Face, Model


@settings.register
class Half(Face):
    """One direction of an autoencoder. Freezing it freezes the autoencoder, whose weights it uses."""

    def __init__(self, autoencoder: Model, part: str, **kwargs: Any) -> None:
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
        if not self.autoencoder.built and self.part == "decode":
            raise ValueError(f"`{self.autoencoder.name}` has no weights yet. Call `fit` or `build` first.")
        if not self.autoencoder.built:
            self.autoencoder.build(input_shape)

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

    def _source(self) -> tuple[Model, str]:
        return self.autoencoder, self.part

    def get_build_config(self) -> None:
        return None

    def get_config(self) -> dict[str, Any]:
        # Each rebuilt half gets an autoencoder of its own around the shared blocks, so each needs its own name.
        owner, kind = self.autoencoder, type(self.autoencoder)
        names = {"class_name": kind.__name__, "registered_name": keras.saving.get_registered_name(kind)}
        config: Any = {"config": owner.get_config() | {"name": f"{self.name}_weights"}, "module": kind.__module__}
        config["build_config"] = owner.get_build_config()
        return {"name": self.name, "part": self.part, "autoencoder": names | config}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Half":
        return cls(keras.saving.deserialize_keras_object(config["autoencoder"]), config["part"], name=config["name"])
