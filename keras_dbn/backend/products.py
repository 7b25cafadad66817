"""Matrix products in the compute type."""

import keras
from keras import ops

from keras_dbn.backend import basics
from keras_dbn.backend.basics import NAME, Tensor

if NAME == "tensorflow":
    import tensorflow as tf


def product(a: Tensor, b: Tensor, dtype: str, transpose_b: bool = False) -> Tensor:
    """`a @ b` with the factors rounded to `dtype` and the result in the precision of `a`."""
    result_dtype = keras.backend.standardize_dtype(a.dtype)
    if dtype != result_dtype:
        a, b = ops.cast(a, dtype), ops.cast(b, dtype)
    result = tf.matmul(a, b, transpose_b=transpose_b) if NAME == "tensorflow" else a @ (b.T if transpose_b else b)
    return result if dtype == result_dtype else ops.cast(result, result_dtype)


def outer_products(a: Tensor, b: Tensor, dtype: str) -> Tensor:
    """`product` of the transpose of `a` with `b`: the sum of their rows' outer products."""
    if NAME != "tensorflow" or dtype != "bfloat16" or basics.on_accelerator():
        return product(ops.transpose(a), b, dtype)
    # XLA would fold a bare transpose into the product, and has no bfloat16 kernel for that on a CPU.
    left = ops.pad(ops.transpose(ops.cast(a, dtype)), [(0, 0), (0, 2)])
    return ops.cast(left @ ops.pad(ops.cast(b, dtype), [(0, 2), (0, 0)]), a.dtype)
