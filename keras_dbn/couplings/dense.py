"""The coupling of a dense layer."""

from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.couplings.base import Coupling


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
