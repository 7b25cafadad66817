"""A denoising autoencoder with one hidden layer (Vincent et al. 2008)."""

from typing import Any

from keras_dbn import settings
from keras_dbn import units as unit_types
from keras_dbn.models.pretrainable import Pretrainable
from keras_dbn.rules import Reconstruction


@settings.register
class DenoisingDense(Pretrainable):
    """A dense layer that pretrains by rebuilding its clean input from a corrupted copy, with tied weights.

    ```python
    layer = kd.DenoisingDense(500, corruption=kd.corruption.Masking(0.25))
    layer.fit(x, epochs=10)
    features = layer.predict(x)
    ```

    Args:
        units: The number of hidden units.
        corruption: "masking", "salt_and_pepper", "gaussian", an object from `keras_dbn.corruption`, or None.
        activation: "sigmoid", "tanh", "relu", "linear" or a unit type.
        visible: The input's unit type, which sets the loss. "auto" looks at the data in the first `fit`:
            cross-entropy if it looks like bits or ink, otherwise squared error on standardised values.
        sparsity: A target for the mean activity of each sigmoid unit.
        sparsity_cost: How hard units are pushed towards that target.
        seed: Fixes the starting weights, the shuffling and the noise.
        **kwargs: `centered=False` to step along the plain gradient, not the one around the units' means;
            `columns` as in `RBMLayer`;
            `kernel_initializer`, `kernel_regularizer`, `kernel_constraint` and the same three for `bias_`;
            and Keras's `activity_regularizer`, `name`, `dtype` and `trainable`.
    """

    _family = "denoising"

    def __init__(
        self,
        units: int,
        corruption: Any = "masking",
        activation: Any = "sigmoid",
        visible: Any = "auto",
        *,
        sparsity: float | None = None,
        sparsity_cost: float = 1.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        hidden = unit_types.get(activation, "activation")
        super().__init__(units, visible, hidden, corruption=corruption, seed=seed, **kwargs)
        self.sparsity, self.sparsity_cost = sparsity, sparsity_cost
        self.learning_rule()  # refuses settings that do not go together

    def _rule(self) -> Reconstruction:
        return Reconstruction(**self._rule_settings())

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        config["activation"] = config.pop("hidden")
        return config
