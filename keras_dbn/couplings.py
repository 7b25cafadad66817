"""Couplings: the linear map between two sides."""

import abc
import dataclasses
import math

from keras_dbn import settings
from keras_dbn.backend import Tensor, backend


@dataclasses.dataclass(frozen=True)
class Coupling(settings.Component, abc.ABC):
    """Base class of couplings. States are flat rows."""

    dtype: str
    """What the factors of a product are rounded to."""

    @abc.abstractmethod
    def kernel_shape(self, row_shape: tuple[int, ...], units: int) -> tuple[int, ...]: ...

    @abc.abstractmethod
    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        """The input that hidden units get from `v`."""

    @abc.abstractmethod
    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        """The transpose of `up`."""

    @abc.abstractmethod
    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        """Of the sum of `h * up(kernel, v)`, for the kernel."""

    def row_gradient(self, v: Tensor, h: Tensor) -> Tensor:
        """`gradient` for one row each, given as vectors."""
        return self.gradient(v[None], h[None])


class Dense(Coupling):
    """Every visible unit to every hidden one."""

    def kernel_shape(self, row_shape: tuple[int, ...], units: int) -> tuple[int, ...]:
        return math.prod(row_shape), units

    def up(self, kernel: Tensor, v: Tensor) -> Tensor:
        return backend.product(v, kernel, self.dtype)

    def down(self, kernel: Tensor, h: Tensor) -> Tensor:
        return backend.product(h, kernel, self.dtype, transpose_b=True)

    def gradient(self, v: Tensor, h: Tensor) -> Tensor:
        return backend.outer_products(v, h, self.dtype)

    def row_gradient(self, v: Tensor, h: Tensor) -> Tensor:
        return v[:, None] * h  # unlike a product, this fuses into the optimizer's step
