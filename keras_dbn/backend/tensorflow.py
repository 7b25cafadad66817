"""TensorFlow."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_dbn.backend.interface import Backend, Body, Flat, Program, Replicas, Tensor, Variables
from keras_dbn.settings import log


class _Strategy(Replicas):
    run_apart = True

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy

    @property
    def count(self) -> int:
        return self._strategy.num_replicas_in_sync

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if tf.distribute.has_strategy() else self._strategy.scope()

    def run(self, function: Callable[[Any], Any], shards: Sequence[Any]) -> Any:
        leaves = [[leaf for leaf in keras.tree.flatten(shard) if leaf is not None] for shard in shards]
        distribute = self._strategy.experimental_distribute_values_from_function
        own = distribute(lambda at: leaves[at.replica_id_in_sync_group])

        def on_replica(tensors: list[Tensor]) -> Any:
            remaining = iter(tensors)
            return function(keras.tree.map_structure(lambda x: None if x is None else next(remaining), shards[0]))

        results = self._strategy.run(tf.autograph.experimental.do_not_convert(on_replica), (own,))
        return self._strategy.experimental_local_results(results)[0]


_ALIGNMENT = 64  # bytes
_warn_once = functools.cache(log.warning)


def _as_tensor(x: Tensor) -> Tensor:
    """An array goes through an aligned copy that TensorFlow takes over. Its own conversion is ten times slower."""
    if not isinstance(x, np.ndarray):
        return tf.convert_to_tensor(x)
    memory = np.empty(x.nbytes + _ALIGNMENT, "uint8")
    np.copyto(copy := np.ndarray(x.shape, x.dtype, memory, -memory.ctypes.data % _ALIGNMENT), x)
    return tf.experimental.dlpack.from_dlpack(copy.__dlpack__())


def _is_distributed(variable: tf.Variable) -> bool:
    return tf.distribute.has_strategy() or hasattr(variable, "distribute_strategy")


def _replica() -> Any:
    context = tf.distribute.get_replica_context()
    return context if context and context.num_replicas_in_sync > 1 else None


class TensorFlow(Backend):
    def on_accelerator(self) -> bool:
        return bool(tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("TPU"))

    def keep_tensorflow_off_the_gpu(self) -> None:
        """Here it is the one that trains."""

    def to_device(self, x: np.ndarray) -> Tensor:
        return tf.identity(_as_tensor(x))

    def read(self, variable: keras.Variable) -> Tensor:
        return variable.value.read_value()

    def word_of(self, number: int) -> Any:
        return number % 2**32

    def right_shift(self, words: Tensor, bits: int) -> Tensor:
        return tf.bitwise.right_shift(words, bits)

    def _matmul(self, a: Tensor, b: Tensor, transpose_b: bool) -> Tensor:
        # Inside a branch, tf2onnx would transpose a kernel that `matmul` uses both ways for all of its uses.
        return tf.einsum("...h,vh->...v", a, b) if transpose_b else tf.matmul(a, b)

    def outer_products(self, a: Tensor, b: Tensor, dtype: str) -> Tensor:
        if dtype != "bfloat16" or self.on_accelerator():
            return super().outer_products(a, b, dtype)
        # XLA would fold a bare transpose into the product, and has no bfloat16 kernel for that on a CPU.
        left = ops.pad(ops.transpose(ops.cast(a, dtype)), [(0, 0), (0, 2)])
        return ops.cast(left @ ops.pad(ops.cast(b, dtype), [(0, 2), (0, 0)]), a.dtype)

    def program(self, function: Flat, variables: Variables, tensors: list[Tensor], jit: bool) -> Program:
        # Traced by hand: TensorFlow counts the traces of all programs together, and would warn of retracing.
        traced = tf.function(lambda *tensors: function(list(tensors)), jit_compile=jit, autograph=False)
        graph = traced.get_concrete_function(*(tf.TensorSpec(x.shape, x.dtype) for x in tensors))
        if tf.distribute.has_strategy() or any(_is_distributed(one.value) for one in variables):
            return lambda _, __, arrays: graph(*map(_as_tensor, arrays))

        # The graph reads variables through handles that it has captured. Other models pass their own in those places.
        places = {id(variable.value.handle): place for place, variable in enumerate(variables)}
        captures = [(places.get(id(captured)), captured) for captured in graph.captured_inputs]

        def run(_: Flat, variables: Variables, arrays: list[Tensor]) -> Any:
            own = [captured if place is None else variables[place].value.handle for place, captured in captures]
            return graph.inference_fn.call_with_captures(list(map(_as_tensor, arrays)), {}, own)

        return run

    def placement(self, variables: Variables) -> Hashable:
        if variables and _is_distributed(first := variables[0].value):
            return tuple(variable.value.ref() for variable in variables)
        return first.device if variables else None

    def free_programs(self) -> bool:
        _warn_once("This process has compiled as many XLA programs as it can hold. New shapes will run more slowly.")
        return False

    def is_traced(self, x: Tensor) -> bool:
        return not tf.executing_eagerly()

    def in_users_program(self, step: Callable[[Any], Any], set_up: Callable[[], Any]) -> Any:
        with tf.init_scope():
            made = tf.autograph.experimental.do_not_convert(set_up)()
        return tf.autograph.experimental.do_not_convert(step)(made)

    def _loop(self, count: Tensor, body: Body, carry: Any, variables: Variables) -> Any:
        condition, step = lambda i, _: i < count, lambda i, state: (i + 1, body(i, state))
        return tf.while_loop(condition, step, (0, carry), parallel_iterations=1)[1]

    def gradients(self, function: Callable[[list[Tensor]], tuple[Tensor, Any]], at: list[Tensor]) -> tuple[Any, Any]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(at)
            value, extras = function(at)
        return tape.gradient(value, at, unconnected_gradients="zero"), extras

    def replicas(self) -> Replicas:
        return _Strategy(tf.distribute.get_strategy()) if tf.distribute.has_strategy() else Replicas()

    def replica_count(self) -> int:
        return _replica().num_replicas_in_sync if _replica() else 1

    def replica_index(self) -> Tensor:
        return _replica().replica_id_in_sync_group if _replica() else 0

    def local_rows(self, x: Tensor) -> Tensor:
        if not _replica():
            return x
        return tf.gather(tf.reshape(x, (self.replica_count(), -1, *x.shape[1:])), self.replica_index())

    def all_rows(self, x: Tensor) -> Tensor:
        return _replica().all_gather(x, axis=0) if _replica() else x

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        return _replica().all_reduce("sum", x) if _replica() else x
