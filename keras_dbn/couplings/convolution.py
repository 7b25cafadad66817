"""Convolution, as a matrix product with the image's patches.

Inside a loop on a CPU, XLA's own transposed convolutions and kernel gradients take 10 to 60 times as long.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend
from keras_dbn.couplings.base import Coupling


class _Axis(NamedTuple):
    """One side of the image, cut into cells of one stride. A patch is then a few neighbouring cells."""

    length: int
    stride: int
    outputs: int
    before: int
    """Padding."""
    offsets: range
    """The cells of a patch, from its first."""

    @property
    def cells(self) -> int:
        return self.outputs + self.offsets[-1]

    @property
    def after(self) -> int:
        """Padding up to the end of the last cell; negative if no patch reaches the end of the image."""
        return self.cells * self.stride - self.before - self.length


def _pair(argument: str, value: Any) -> tuple[int, ...]:
    values = value if np.shape(value) == (2,) else (value, value)
    return tuple(settings.check_count(argument, one) for one in values)


def _with_margins(x: Tensor, margins: list[tuple[int, int]]) -> Tensor:
    """Pads the two axes after the first. A negative margin crops."""
    (top, bottom), (left, right) = margins
    x = x[:, max(-top, 0) : x.shape[1] + min(bottom, 0), max(-left, 0) : x.shape[2] + min(right, 0)]
    return ops.pad(x, [(0, 0), *((max(low, 0), max(high, 0)) for low, high in margins), (0, 0)])


def _regrouped(x: Tensor, split: tuple[int, ...], merged: tuple[int, ...]) -> Tensor:
    """Exchanges the middle two of the four axes that `split` gives each row."""
    return ops.reshape(ops.transpose(ops.reshape(x, (-1, *split)), (0, 1, 3, 2, 4)), (-1, *merged))


@settings.component
class Convolution(Coupling):
    """As in Keras's `Conv2D`, whose kernel it has. Rows are (height, width), with or without channels."""

    kernel_size: Any
    strides: Any = 1
    padding: str = "same"
    dilation_rate: Any = 1

    def __post_init__(self) -> None:
        for name in ("kernel_size", "strides", "dilation_rate"):
            object.__setattr__(self, name, _pair(name, getattr(self, name)))
        object.__setattr__(self, "padding", str(self.padding).lower())
        if self.padding not in ("same", "valid"):
            raise ValueError(f'`padding` must be "same" or "valid". Received: padding={self.padding!r}')
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(f"`strides` and `dilation_rate` cannot both be above 1. Received: {self}")

    @property
    def _axes(self) -> list[_Axis]:
        if len(self.row_shape) not in (2, 3):
            raise ValueError("it takes images, of shape (height, width) or (height, width, channels)")
        axes, window = [], (self.kernel_size, self.strides, self.dilation_rate)
        for length, size, stride, dilation in zip(self.row_shape[:2], *window, strict=True):
            reach = (size - 1) * dilation + 1
            outputs = math.ceil((length if self.padding == "same" else length - reach + 1) / stride)
            if outputs < 1:
                raise ValueError(f'its {self.kernel_size} kernel does not fit with `padding="valid"`')
            before = max((outputs - 1) * stride + reach - length, 0) // 2
            axes.append(_Axis(length, stride, outputs, before, range(0, math.ceil(reach / stride), dilation)))
        return axes

    @property
    def _channels(self) -> int:
        return math.prod(self.row_shape[2:])

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return *self.kernel_size, self._channels, self.units

    @property
    def code_shape(self) -> tuple[int, ...]:
        return *(axis.outputs for axis in self._axes), self.units

    def _patches(self, v: Tensor) -> Tensor:
        """A row for each position of each image."""
        (y, x), channels = self._axes, self._channels
        images = ops.reshape(v, (-1, y.length, x.length, channels))
        images = _with_margins(images, [(y.before, y.after), (x.before, x.after)])
        depth = y.stride * x.stride * channels
        cells = _regrouped(images, (y.cells, y.stride, x.cells, x.stride * channels), (y.cells, x.cells, depth))
        # One axis at a time copies longer runs.
        strips = ops.concatenate([cells[:, :, j : j + x.outputs] for j in x.offsets], axis=3)
        patches = ops.concatenate([strips[:, i : i + y.outputs] for i in y.offsets], axis=3)
        return ops.reshape(patches, (-1, patches.shape[3]))

    def _overlaid(self, patches: Tensor) -> Tensor:
        """The transpose of `_patches`."""
        (y, x), channels = self._axes, self._channels
        parts = ops.split(ops.reshape(patches, (-1, y.outputs, x.outputs, patches.shape[1])), len(y.offsets), axis=3)
        strips = sum(_with_margins(parts[n], [(i, y.offsets[-1] - i), (0, 0)]) for n, i in enumerate(y.offsets))
        parts = ops.split(strips, len(x.offsets), axis=3)
        cells = sum(_with_margins(parts[n], [(0, 0), (j, x.offsets[-1] - j)]) for n, j in enumerate(x.offsets))
        padded = y.cells * y.stride, x.cells * x.stride, channels
        images = _regrouped(cells, (y.cells, x.cells, y.stride, x.stride * channels), padded)
        images = _with_margins(images, [(-y.before, -y.after), (-x.before, -x.after)])
        return ops.reshape(images, (-1, math.prod(self.row_shape)))

    def _matrix(self, kernel: Tensor) -> Tensor:
        """The kernel, filled up to whole cells, with its rows in the order of a patch's values."""
        (y, x), depth = self._axes, self._channels * self.units
        margins = [(0, -size % stride) for size, stride in zip(self.kernel_size, self.strides, strict=True)]
        filled = _with_margins(ops.reshape(kernel, (1, *self.kernel_size, depth)), margins)
        return _regrouped(filled, (len(y.offsets), y.stride, len(x.offsets), x.stride * depth), (self.units,))

    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        if backend.in_loop() or self.dtype != "float32" or max(self.dilation_rate) > 1:
            fields = backend.product(self._patches(v), self._matrix(kernel), self.dtype)
        else:  # as in a larger Keras model, which differentiates this far faster
            images = ops.reshape(v, (-1, *self.row_shape[:2], self._channels))
            fields = ops.conv(images, kernel, self.strides, self.padding, "channels_last")
        return ops.reshape(fields, (-1, self.positions * self.units))

    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        by_position = ops.reshape(h, (-1, self.units))
        return self._overlaid(backend.product(by_position, self._matrix(kernel), self.dtype, transpose_b=True))

    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        (y, x), (height, width), channels = self._axes, self.kernel_size, self._channels
        matrix = backend.outer_products(self._patches(v), ops.reshape(h, (-1, self.units)), self.dtype)
        split = len(y.offsets), len(x.offsets), y.stride, x.stride * channels * self.units
        return _regrouped(matrix, split, (len(x.offsets) * x.stride, channels, self.units))[:height, :width]

    def broadcast(self, values: Tensor) -> Tensor:
        return ops.reshape(ops.broadcast_to(values, (self.positions, self.units)), (-1,))

    def pooled(self, values: Tensor) -> Tensor:
        return ops.mean(ops.reshape(values, (*values.shape[:-1], self.positions, self.units)), axis=-2)
