"""Loops, branches and gradients inside a program."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import basics
from keras_dbn.backend.basics import NAME, Tensor, Variables, assign, with_values
from keras_dbn.backend.replicas import replica_count

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch


def trip_count(count: int) -> int | np.int32:
    """A loop length as an argument for `compiled`.

    A traced length reuses one program, but an accelerator must then ask the host whether to go on.
    """
    return count if basics.on_accelerator() or NAME == "torch" else np.int32(count)


def loop(count: Tensor, body: Callable[[Tensor, Any], Any], carry: Any = (), variables: Variables = ()) -> Any:
    """`carry = body(i, carry)` for i below `count`, on the device. `body` may assign to `variables`."""
    if NAME == "torch" or (isinstance(count, int) and count <= 1):
        for i in range(int(count)):
            carry = body(i, carry)
        return carry
    if NAME == "tensorflow":
        return tf.while_loop(
            lambda i, _: i < count, lambda i, c: (i + 1, body(i, c)), (0, carry), parallel_iterations=1
        )[1]
    if not variables:
        return jax.lax.fori_loop(0, count, body, carry)
    carry, values = jax.lax.fori_loop(
        0,
        count,
        lambda i, state: with_values(variables, state[1], body, i, state[0]),
        (carry, [variable.value for variable in variables]),
    )
    assign(variables, values)
    return carry


def branches_cheaply() -> bool:
    """False where `when` would make a step wait for the host, or for other replicas."""
    return not basics.on_accelerator() and replica_count() == 1


def when(condition: Tensor, action: Callable[[], None], written: Variables, variables: Variables) -> None:
    """Runs `action` if `condition` holds. It may assign to `written`, and also read `variables`."""
    if NAME != "jax":
        ops.cond(condition, action, lambda: None)
        return
    used = [*written, *variables]
    values = [variable.value for variable in used]
    count = len(written)
    assign(
        written, jax.lax.cond(condition, lambda: with_values(used, values, action)[1][:count], lambda: values[:count])
    )


def gradients(function: Callable[[list[Tensor]], tuple[Tensor, Any]], at: list[Tensor]) -> tuple[list[Tensor], Any]:
    """The gradients of the scalar `function(at)[0]`, and `function(at)[1]`."""
    if NAME == "tensorflow":
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(at)
            value, extras = function(at)
        return tape.gradient(value, at, unconnected_gradients="zero"), extras
    if NAME == "jax":
        return jax.grad(function, has_aux=True)(at)
    with torch.enable_grad():
        at = [x.detach().requires_grad_() for x in at]
        value, extras = function(at)
        found = torch.autograd.grad(value, at, materialize_grads=True)
    return list(found), keras.tree.map_structure(torch.Tensor.detach, extras)


def input_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of the sum of `function(x)`."""
    return gradients(lambda at: (ops.sum(function(at[0])), ()), [x])[0][0]
