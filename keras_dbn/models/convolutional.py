"""The two pretrainable layers, with a convolution for their coupling."""

from typing import Any

from keras_dbn import settings
from keras_dbn import units as unit_types
from keras_dbn.couplings import Convolution
from keras_dbn.models.denoising import DenoisingDense
from keras_dbn.models.pretrainable import Pretrainable
from keras_dbn.models.rbm import RBMLayer

_WINDOW = ("kernel_size", "strides", "padding", "dilation_rate")
_ONLY_VALUES = {"data_format": (None, "channels_last"), "groups": (1,), "use_bias": (True,)}


class _Convolutional(Pretrainable):
    def __init__(self, filters: int, kernel_size: Any, strides: Any = 1, padding: str = "same", **kwargs: Any) -> None:
        window = kernel_size, strides, padding, kwargs.pop("dilation_rate", 1)
        for name, allowed in _ONLY_VALUES.items():
            if (value := kwargs.pop(name, allowed[0])) not in allowed:
                raise ValueError(f"`{name}` can only be {allowed[-1]!r}. Received: {name}={value!r}")
        super().__init__(units=settings.check_count("filters", filters), coupling=Convolution(*window), **kwargs)
        if not self.visible.one_unit_per_feature:
            raise ValueError(f'{self.visible} units do not lie on a grid. Use `visible="auto"`.')

    @property
    def filters(self) -> int:
        """The number of output channels."""
        return self.units

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        del config["coupling"]
        config["filters"] = config.pop("units")
        return config | {name: getattr(self.coupling, name) for name in _WINDOW}


@settings.register
class ConvRBMLayer(_Convolutional, RBMLayer):
    """A convolutional RBM (Lee et al. 2009, with strides in the place of pooling).

    ```python
    rbm = kd.ConvRBMLayer(32, 4, strides=2)
    rbm.fit(images, epochs=5)
    maps = rbm.predict(images)  # (rows, height / 2, width / 2, 32)
    ```

    `kernel` and `hidden_bias` are those of a `Conv2D`. The visible side has its own parameters for each pixel, so a
    layer takes images of the one size that it was built for.

    Args:
        filters: The number of output channels.
        kernel_size: One integer or two. So are `strides` and `dilation_rate`.
        padding: "same", or "valid", under which no unit may see the last rows and columns.
        **kwargs: `dilation_rate`, and the other arguments of `RBMLayer`. `sampler` is "cd" by default, which suits
            features; for samples and likelihood, use "pcd". `learn_variance` is off by default, and `activation` is
            another name for `hidden`.
    """

    def __init__(self, filters: int, kernel_size: Any, strides: Any = 1, padding: str = "same", **kwargs: Any) -> None:
        if "activation" in kwargs and "hidden" in kwargs:
            raise ValueError("`activation` is another name for `hidden`. Pass only one of them.")
        hidden = unit_types.get(kwargs.pop("activation", "bernoulli"), "activation")
        options = {"hidden": hidden, "sampler": "cd", "learn_variance": False} | kwargs
        super().__init__(filters, kernel_size, strides, padding, **options)


@settings.register
class DenoisingConv2D(_Convolutional, DenoisingDense):
    """A convolution that pretrains by rebuilding clean images from corrupted ones, with tied weights.

    ```python
    layer = kd.DenoisingConv2D(32, 4, strides=2)
    layer.fit(images, epochs=5)
    ```

    The named arguments and `dilation_rate` are as in `ConvRBMLayer`, and the rest as in `DenoisingDense`.
    """
