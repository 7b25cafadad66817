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


def input_gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """The gradient of the sum of `function(x)`."""
    if NAME == "tensorflow":
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            values = function(x)
        return tape.gradient(values, x, unconnected_gradients="zero")
    if NAME == "jax":
        return jax.grad(lambda x: ops.sum(function(x)))(x)
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x)[0]


def weight_gradients(
    function: Callable[[], tuple[Tensor, Any]], trained: Variables, variables: Variables
) -> tuple[list[Tensor], Any]:
    """Gradients of `function()[0]` for `trained`, and `function()[1]`, which may read any of `variables`."""
    if NAME == "tensorflow":
        with tf.GradientTape() as tape:
            loss, extras = function()
        return tape.gradient(loss, list(trained), unconnected_gradients="zero"), extras
    if NAME == "jax":
        current = [variable.value for variable in variables]
        return jax.grad(
            lambda values: with_values([*variables, *trained], [*current, *values], function)[0], has_aux=True
        )([variable.value for variable in trained])
    with torch.enable_grad():
        loss, extras = function()
        gradients = torch.autograd.grad(loss, [variable.value for variable in trained], materialize_grads=True)
    return list(gradients), keras.tree.map_structure(torch.Tensor.detach, extras)
