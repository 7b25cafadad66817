"""Every branch on the Keras backend. The rest of the package is written once, in `keras.ops`."""

import contextlib
import dataclasses
import functools
import importlib.util
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Variables = Sequence[keras.Variable]

NAME = keras.backend.backend()
if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch
else:
    raise ImportError(f"keras_dbn needs KERAS_BACKEND to be tensorflow, jax or torch. Received: {NAME}")

# torch.compile needs a C++ compiler and takes minutes, so it waits to be asked for.
COMPILES_BY_DEFAULT = NAME != "torch"
EXPORTS_SAVED_MODEL = NAME != "torch" and importlib.util.find_spec("tensorflow") is not None
_SHARED_SIGNATURES = 16


@functools.cache
def on_accelerator() -> bool:
    if NAME == "tensorflow":
        return bool(tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("TPU"))
    if NAME == "jax":
        return jax.default_backend() != "cpu"
    return torch.cuda.is_available()


def to_numpy(x: Tensor) -> np.ndarray:
    """A writable copy on the host."""
    if isinstance(x, keras.Variable):
        x = read(x)
    return np.asarray(x.detach().cpu() if NAME == "torch" and ops.is_tensor(x) else x).copy()


def read(variable: keras.Variable) -> Tensor:
    """The variable's value as a plain tensor."""
    if NAME == "tensorflow":
        return variable.value.read_value()
    return variable.value if NAME == "jax" else variable.value.detach()


def snapshot(variable: keras.Variable) -> Tensor:
    """The variable's value, on its device, safe from later updates."""
    return read(variable).clone() if NAME == "torch" else read(variable)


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
    return NAME == "tensorflow" and dtype == "bfloat16" and not on_accelerator()


def _product(a: Tensor, b: Tensor, dtype: str, transpose_b: bool = False) -> Tensor:
    result_dtype = keras.backend.standardize_dtype(a.dtype)
    if dtype != result_dtype:
        a, b = ops.cast(a, dtype), ops.cast(b, dtype)
    result = tf.matmul(a, b, transpose_b=transpose_b) if NAME == "tensorflow" else a @ (b.T if transpose_b else b)
    return result if dtype == result_dtype else ops.cast(result, result_dtype)


def right_shift(x: Tensor, bits: int) -> Tensor:
    return tf.bitwise.right_shift(x, bits) if NAME == "tensorflow" else x >> bits


def compiled(
    function: Callable[..., Any],
    variables: Variables = (),
    *,
    writes: bool = False,
    jit: bool | None = None,
    signature: Hashable = None,
) -> Callable[..., Any]:
    """Turns `function` into one call to the device.

    Arrays and tensors among the arguments are traced. Anything else must be hashable, and each new value
    gets a program of its own. `function` sees the current values of `variables` and, if `writes`, may
    assign to them. Functions with an equal `signature` must differ only in which variables they use:
    they share their programs.
    """
    jit = COMPILES_BY_DEFAULT if jit is None else jit
    programs = {} if signature is None else _shared_programs(signature, jit)

    def call(*args: Any) -> Any:
        leaves = keras.tree.flatten(args)
        traced = [isinstance(leaf, np.ndarray | np.generic) or ops.is_tensor(leaf) for leaf in leaves]
        fixed = tuple(... if is_traced else leaf for leaf, is_traced in zip(leaves, traced, strict=True))
        if fixed not in programs:
            programs[fixed] = _PROGRAM_MAKERS[NAME](writes, jit, signature is not None)
        if fixed not in jobs:
            jobs[fixed] = _Job(function, variables, keras.tree.map_structure(lambda _: 0, args), fixed)
        return programs[fixed](jobs[fixed], list(itertools.compress(leaves, traced)))

    jobs: dict[Any, _Job] = {}
    return call


@dataclasses.dataclass(frozen=True)
class _Job:
    """A function of a flat list of tensors. Jobs compare equal, so JAX traces only the first that a program gets."""

    function: Callable[..., Any] = dataclasses.field(compare=False)
    variables: Variables = dataclasses.field(compare=False)
    layout: Any = dataclasses.field(compare=False)
    fixed: tuple[Any, ...] = dataclasses.field(compare=False)

    def run(self, tensors: list[Tensor]) -> Any:
        remaining = iter(tensors)
        filled = [next(remaining) if leaf is ... else leaf for leaf in self.fixed]
        return self.function(*keras.tree.pack_sequence_as(self.layout, filled))


_Program = Callable[[_Job, list[Tensor]], Any]


@functools.lru_cache(_SHARED_SIGNATURES)
def _shared_programs(signature: Hashable, jit: bool) -> dict[Any, _Program]:
    return {}


def _tensorflow_program(writes: bool, jit: bool, shared: bool) -> _Program:
    graphs: dict[Any, tuple[Any, list[int | None]]] = {}

    def run(job: _Job, arrays: list[Tensor]) -> Any:
        tensors = [tf.convert_to_tensor(array) for array in arrays]
        specs = tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)
        if specs not in graphs:
            # A function for each shape: TensorFlow would warn of retracing one.
            traced = tf.function(lambda tensors: job.run(tensors), jit_compile=jit, autograph=False)
            graph = traced.get_concrete_function([tf.TensorSpec(*spec) for spec in specs])
            places = {id(variable.value.handle): i for i, variable in enumerate(job.variables if shared else ())}
            graphs[specs] = graph, [places.get(id(capture)) for capture in graph.captured_inputs]
        graph, sources = graphs[specs]
        if not shared:
            return graph(tensors)
        captures = [
            capture if source is None else job.variables[source].value.handle
            for capture, source in zip(graph.captured_inputs, sources, strict=True)
        ]
        return graph.inference_fn.call_preflattened(tensors + captures)

    return run


def _jax_program(writes: bool, jit: bool, shared: bool) -> _Program:
    def pure(job: _Job, values: list[Tensor], tensors: list[Tensor]) -> Any:
        result, values = _with_values(job.variables, values, job.run, [jax.numpy.asarray(t) for t in tensors])
        return result, values if writes else None

    program = jax.jit(pure, static_argnums=0) if jit else pure

    def run(job: _Job, tensors: list[Tensor]) -> Any:
        result, values = program(job, [variable.value for variable in job.variables], tensors)
        if writes:
            assign(job.variables, values)
        return result

    return run


def _torch_program(writes: bool, jit: bool, shared: bool) -> _Program:
    run = torch.compile(_Job.run) if jit else _Job.run
    return torch.no_grad()(lambda job, tensors: run(job, [ops.convert_to_tensor(t) for t in tensors]))


_PROGRAM_MAKERS = {"tensorflow": _tensorflow_program, "jax": _jax_program, "torch": _torch_program}


def eagerly(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` run op by op, so that a debugger sees values."""

    def call(*args: Any) -> Any:
        args = keras.tree.map_structure(
            lambda leaf: ops.convert_to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, args
        )
        if NAME == "tensorflow":
            return function(*args)
        with jax.disable_jit() if NAME == "jax" else torch.no_grad():
            return function(*args)

    return call


def assign(variables: Variables, values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


def _with_values(
    variables: Variables, values: Sequence[Tensor], function: Callable[..., Any], *args: Any
) -> tuple[Any, list[Tensor]]:
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function(*args)
    return result, [scope.get_current_value(variable) for variable in variables]


def trip_count(count: int) -> int | np.int32:
    """A loop length as an argument for `compiled`.

    A traced length reuses one program, but an accelerator must then ask the host whether to go on.
    """
    return count if on_accelerator() or NAME == "torch" else np.int32(count)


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
        lambda i, state: _with_values(variables, state[1], body, i, state[0]),
        (carry, [variable.value for variable in variables]),
    )
    assign(variables, values)
    return carry


def at_least_when(condition: Tensor, action: Callable[[], None], variables: Variables) -> None:
    """Skips `action`, which may assign to `variables`, if it is not needed and deciding so is cheap."""
    if on_accelerator() or _replica():
        action()
    elif NAME == "jax":
        values = [variable.value for variable in variables]
        assign(variables, jax.lax.cond(condition, lambda: _with_values(variables, values, action)[1], lambda: values))
    else:
        ops.cond(condition, action, lambda: None)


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
            lambda values: _with_values([*variables, *trained], [*current, *values], function)[0], has_aux=True
        )([variable.value for variable in trained])
    with torch.enable_grad():
        loss, extras = function()
        gradients = torch.autograd.grad(loss, [variable.value for variable in trained], materialize_grads=True)
    return list(gradients), keras.tree.map_structure(torch.Tensor.detach, extras)


# Data parallelism. TensorFlow runs the step once per replica, on that replica's rows. JAX traces one
# global step and splits it itself, so there only `local_rows` has anything to do.


def device_count(model: keras.Model) -> int:
    if NAME == "tensorflow":
        return model.distribute_strategy.num_replicas_in_sync
    distribution = keras.distribution.distribution()
    return distribution.num_model_replicas if NAME == "jax" and distribution else 1


def loops_on_device(model: keras.Model) -> bool:
    """False under a `tf.distribute` strategy, whose replicas cannot meet inside a loop."""
    return NAME != "tensorflow" or device_count(model) == 1


def variable_scope(model: keras.Model) -> contextlib.AbstractContextManager[Any]:
    if NAME == "tensorflow" and not tf.distribute.has_strategy() and device_count(model) > 1:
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
