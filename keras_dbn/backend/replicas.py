"""Data parallelism.

TensorFlow runs the step once per replica, on that replica's rows. JAX traces one global step and splits
it itself, so there only `local_rows` has anything to do.
"""

import contextlib
from collections.abc import Callable
from typing import Any

import keras

from keras_dbn.backend.basics import NAME, Tensor

if NAME == "tensorflow":
    import tensorflow as tf


def device_count(model: keras.Model) -> int:
    if NAME == "tensorflow":
        return model.distribute_strategy.num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return distribution.num_model_replicas if NAME == "jax" and distribution else 1


def is_distributed(model: keras.Model) -> bool:
    """Whether the model was made under a strategy or distribution, even one with a single device."""
    if NAME == "tensorflow":
        return not type(model.distribute_strategy).__name__.startswith("_Default")
    return keras.distribution.distribution() is not None


def loops_on_device(model: keras.Model) -> bool:
    """False under a `tf.distribute` strategy, whose replicas cannot meet inside a loop."""
    return NAME != "tensorflow" or not is_distributed(model)


def variable_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    if NAME == "tensorflow" and not tf.distribute.has_strategy() and is_distributed(model):
        return model.distribute_strategy.scope()
    return contextlib.nullcontext()


def on_each_replica(model: keras.Model, function: Callable[[], None]) -> None:
    if loops_on_device(model):
        function()
    else:
        model.distribute_strategy.run(tf.autograph.experimental.do_not_convert(function))


def _replica() -> Any:
    context = tf.distribute.get_replica_context() if NAME == "tensorflow" else None
    return context if context and context.num_replicas_in_sync > 1 else None


def replica_count() -> int:
    return _replica().num_replicas_in_sync if _replica() else 1


def replica_index() -> Tensor:
    return _replica().replica_id_in_sync_group if _replica() else 0


def local_rows(x: Tensor) -> Tensor:
    """This device's share of the first axis."""
    if _replica():
        return tf.gather(tf.reshape(x, (replica_count(), -1, *x.shape[1:])), replica_index())
    distribution = keras.distribution.distribution()
    if NAME == "jax" and distribution:
        return keras.distribution.distribute_tensor(x, distribution.get_data_layout(x.shape))
    return x


def all_rows(x: Tensor) -> Tensor:
    """The inverse of `local_rows`."""
    return _replica().all_gather(x, axis=0) if _replica() else x


def sum_over_replicas(x: Tensor) -> Tensor:
    return _replica().all_reduce("sum", x) if _replica() else x
