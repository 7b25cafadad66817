"""Matrix products in the compute type."""

from collections.abc import Callable

import keras
from keras import ops

from keras_dbn.backend import basics
from keras_dbn.backend.basics import NAME, Tensor

if NAME == "tensorflow":
    import tensorflow as tf


def product(a: Tensor, b: Tensor, dtype: str, transpose_b: bool = False) -> Tensor:
    """`a @ b` with the factors rounded to `dtype` and the result in the precision of `a`."""
    if not _lacks_transposed_kernel(dtype):
        return _product(a, b, dtype, transpose_b)

    @tf.custom_gradient
    def differentiable(a: Tensor, b: Tensor) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, Tensor]]]:
        def gradients(upstream: Tensor) -> tuple[Tensor, Tensor]:
            factors = (upstream, a) if transpose_b else (a, upstream)
            return _product(upstream, b, dtype, not transpose_b), outer_products(*factors, dtype)

        return _product(a, b, dtype, transpose_b), gradients

    return differentiable(a, tf.convert_to_tensor(b))


def outer_products(a: Tensor, b: Tensor, dtype: str) -> Tensor:
    """`product` of the transpose of `a` with `b`: the sum of their rows' outer products."""
    if not _lacks_transposed_kernel(dtype):
        return _product(ops.transpose(a), b, dtype)
    # Rows of zeros keep XLA from folding the transpose into the product.
    left = ops.pad(ops.transpose(ops.cast(a, dtype)), [(0, 0), (0, 2)])
    return ops.cast(left @ ops.pad(ops.cast(b, dtype), [(0, 2), (0, 0)]), a.dtype)


def _lacks_transposed_kernel(dtype: str) -> bool:
    """Whether XLA would run `aᵀ @ b` at half the speed of `a @ b`."""
    return NAME == "tensorflow" and dtype == "bfloat16" and not basics.on_accelerator()


def _product(a: Tensor, b: Tensor, dtype: str, transpose_b: bool = False) -> Tensor:
    result_dtype = keras.backend.standardize_dtype(a.dtype)
    if dtype != result_dtype:
        a, b = ops.cast(a, dtype), ops.cast(b, dtype)
    result = tf.matmul(a, b, transpose_b=transpose_b) if NAME == "tensorflow" else a @ (b.T if transpose_b else b)
    return result if dtype == result_dtype else ops.cast(result, result_dtype)
