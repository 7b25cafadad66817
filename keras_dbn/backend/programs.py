"""Python functions as programs that run on the device."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import basics
from keras_dbn.backend.basics import NAME, Tensor, Variables, assign, with_values

if NAME == "tensorflow":
    import tensorflow as tf
elif NAME == "jax":
    import jax
elif NAME == "torch":
    import torch


_MOST_SHARED_PROGRAMS = 32


def compiled(
    function: Callable[..., Any],
    variables: Variables = (),
    *,
    writes: bool = False,
    jit: bool | None = None,
    signature: Callable[[], Hashable] = lambda: None,
) -> Callable[..., Any]:
    """Turns `function` into one call to the device.

    Arrays and tensors among the arguments are traced. Anything else must be hashable, and each new value
    or shape gets a program of its own. `function` sees the current values of `variables` and, if `writes`,
    may assign to them.

    `signature` is asked just before each trace. Functions that give the same answer, other than None, must
    differ only in which variables they use, and share one program.
    """
    jit = basics.COMPILES_BY_DEFAULT if jit is None else jit
    prepared: dict[Hashable, tuple[_Program, _Job]] = {}

    def call(*args: Any) -> Any:
        leaves = keras.tree.flatten(args)
        traced = [isinstance(leaf, np.ndarray | np.generic) or ops.is_tensor(leaf) for leaf in leaves]
        fixed = tuple(... if is_traced else leaf for leaf, is_traced in zip(leaves, traced, strict=True))
        tensors = list(itertools.compress(leaves, traced))
        key = fixed, _specs(tensors)
        if key not in prepared:
            if (shared_as := signature()) is None:
                program = _MAKERS[NAME](writes, jit, shared=False)
            else:
                program = _shared_program((shared_as, key, _specs(variables)), writes, jit)
            prepared[key] = program, _Job(function, variables, keras.tree.map_structure(lambda _: 0, args), fixed)
        program, job = prepared[key]
        return program(job, tensors)

    return call


def _specs(tensors: Sequence[Tensor]) -> Hashable:
    return tuple((tuple(tensor.shape), keras.backend.standardize_dtype(tensor.dtype)) for tensor in tensors)


@dataclasses.dataclass(frozen=True)
class _Job:
    """A function as one of a flat list of tensors."""

    function: Callable[..., Any]
    variables: Variables
    layout: Any
    fixed: tuple[Any, ...]

    def run(self, tensors: list[Tensor]) -> Any:
        remaining = iter(tensors)
        filled = [next(remaining) if leaf is ... else leaf for leaf in self.fixed]
        return self.function(*keras.tree.pack_sequence_as(self.layout, filled))


_Program = Callable[[_Job, list[Tensor]], Any]


@functools.lru_cache(_MOST_SHARED_PROGRAMS)
def _shared_program(key: Hashable, writes: bool, jit: bool) -> _Program:
    return _MAKERS[NAME](writes, jit, shared=True)


def _tensorflow_program(writes: bool, jit: bool, shared: bool) -> _Program:
    trace: tuple[Any, list[int | None]] | None = None

    def run(job: _Job, arrays: list[Tensor]) -> Any:
        nonlocal trace
        tensors = [tf.convert_to_tensor(array) for array in arrays]
        if trace is None:
            # Traced by hand: TensorFlow counts the traces of all programs together, and would warn of retracing.
            function = tf.function(lambda tensors: job.run(tensors), jit_compile=jit, autograph=False)
            graph = function.get_concrete_function([tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors])
            places = {id(variable.value.handle): i for i, variable in enumerate(job.variables if shared else ())}
            trace = graph, [places.get(id(capture)) for capture in graph.captured_inputs]
        graph, sources = trace
        if not shared:
            return graph(tensors)
        captures = [
            capture if source is None else job.variables[source].value.handle
            for capture, source in zip(graph.captured_inputs, sources, strict=True)
        ]
        return graph.inference_fn.call_preflattened(tensors + captures)

    return run


@dataclasses.dataclass(frozen=True)
class _AnyJob:
    """A static argument that neither makes JAX trace again nor lets its cache keep a model alive."""

    reference: Callable[[], Any] = dataclasses.field(compare=False)


def _jax_program(writes: bool, jit: bool, shared: bool) -> _Program:
    def pure(caller: _AnyJob, values: list[Tensor], tensors: list[Tensor]) -> Any:
        job = caller.reference()
        result, values = with_values(job.variables, values, job.run, [jax.numpy.asarray(t) for t in tensors])
        return result, values if writes else None

    program = jax.jit(pure, static_argnums=0) if jit else pure

    def run(job: _Job, tensors: list[Tensor]) -> Any:
        result, values = program(_AnyJob(weakref.ref(job)), [variable.value for variable in job.variables], tensors)
        if writes:
            assign(job.variables, values)
        return result

    return run


def _torch_program(writes: bool, jit: bool, shared: bool) -> _Program:
    run = torch.compile(_Job.run) if jit else _Job.run
    return torch.no_grad()(lambda job, tensors: run(job, [ops.convert_to_tensor(t) for t in tensors]))


_MAKERS = {"tensorflow": _tensorflow_program, "jax": _jax_program, "torch": _torch_program}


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
