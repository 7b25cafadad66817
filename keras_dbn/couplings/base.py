"""What every coupling provides, and the two plain ones."""

import abc
import dataclasses
import functools
import math
from typing import Any, Self

import numpy as np
from keras import ops

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend

_replaced = functools.lru_cache(256)(dataclasses.replace)  # every call of a model asks for its coupling


@dataclasses.dataclass(frozen=True, kw_only=True)
class Coupling(settings.Component, abc.ABC):
    """Base class of couplings. States are flat rows. A level fills in these three fields."""

    dtype: str = "float32"
    """What the factors of a product are rounded to."""
    row_shape: tuple[int, ...] = ()
    """The shape of one row of visible states."""
    units: int = 0
    """Hidden units, or filters, each with a bias of its own."""

    @abc.abstractmethod
    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        """The input that hidden units get from `v`."""

    @abc.abstractmethod
    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        """The transpose of `up`."""

    @abc.abstractmethod
    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        """The gradient of the sum of `h * up(kernel, v)` with respect to the kernel."""

    def row_gradient(self, v: Tensor, h: Tensor) -> Tensor:
        """`gradient` for one row each, given as vectors."""
        return self.gradient(v[None], h[None])

    def rows(self, kernel: Tensor, places: Tensor) -> Tensor:
        """The weights from the visible units at `places` to every hidden one, along a new last axis."""
        chosen = ops.equal(ops.reshape(places, (-1, 1)), ops.arange(math.prod(self.row_shape), dtype=places.dtype))
        return ops.reshape(self.up(kernel, ops.cast(chosen, kernel.dtype)), (*places.shape, -1))

    # Sizes.

    def sized(self, row_shape: tuple[int, ...], **others: Any) -> Self:
        """A copy for visible states of this shape."""
        return _replaced(self, row_shape=tuple(map(int, row_shape)), **others)

    @property
    def kernel_shape(self) -> tuple[int, ...]:
        return math.prod(self.row_shape), self.units

    @property
    def code_shape(self) -> tuple[int, ...]:
        """The shape of one row of hidden states, units last. Raises `ValueError` if `row_shape` does not suit."""
        return (self.units,)

    @property
    def positions(self) -> int:
        """How many hidden states share each unit's weights."""
        return math.prod(self.code_shape[:-1])

    @property
    def fan_in(self) -> int:
        return math.prod(self.kernel_shape[:-1])

    @property
    def links(self) -> int:
        """Multiplications for one row, one way."""
        return self.positions * self.fan_in * self.units

    @functools.cached_property
    def row_values(self) -> int:
        """The most values that one row takes up on its way through."""
        return max(math.prod(self.row_shape), self.positions * max(self.fan_in, self.units))

    def central(self, units: np.ndarray) -> np.ndarray:
        """The hidden state that stands for each of these units: the one at the middle position."""
        return np.ravel_multi_index((*(size // 2 for size in self.code_shape[:-1]), units), self.code_shape)

    # Between a value for each unit and one for each hidden state, along the last axis.

    def broadcast(self, values: Tensor) -> Tensor:
        """Each unit's value at all of its positions."""
        return values

    def pooled(self, values: Tensor) -> Tensor:
        """The mean over each unit's positions."""
        return values


class Dense(Coupling):
    """Every visible unit to every hidden one."""

    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        return backend.product(v, kernel, self.dtype)

    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        return backend.product(h, kernel, self.dtype, transpose_b=True)

    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        return backend.outer_products(v, h, self.dtype)

    def row_gradient(self, v: Tensor, h: Tensor) -> Tensor:
        return v[:, None] * h  # unlike a product, this fuses into the optimizer's step

    def rows(self, kernel: Tensor, places: Tensor) -> Tensor:
        return ops.take(kernel, places, axis=0)


@dataclasses.dataclass(frozen=True)
class Reversed(Coupling):
    """A coupling seen from its other side."""

    inner: Coupling

    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        return self.inner.down(kernel, v)

    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        return self.inner.up(kernel, h)

    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        return self.inner.gradient(h, v)
