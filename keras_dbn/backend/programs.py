"""Python functions as programs that run on the device."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Hashable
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


_SHARED_SIGNATURES = 16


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
    jit = basics.COMPILES_BY_DEFAULT if jit is None else jit
    shapes = tuple((tuple(variable.shape), variable.dtype) for variable in variables)
    programs = {} if signature is None else _shared_programs((signature, shapes, jit))
    jobs: dict[Any, _Job] = {}

    def call(*args: Any) -> Any:
        leaves = keras.tree.flatten(args)
        traced = [isinstance(leaf, np.ndarray | np.generic) or ops.is_tensor(leaf) for leaf in leaves]
        fixed = tuple(... if is_traced else leaf for leaf, is_traced in zip(leaves, traced, strict=True))
        if fixed not in programs:
            programs[fixed] = _PROGRAM_MAKERS[NAME](writes, jit, signature is not None)
        if fixed not in jobs:
            jobs[fixed] = _Job(function, variables, keras.tree.map_structure(lambda _: 0, args), fixed)
        return programs[fixed](jobs[fixed], list(itertools.compress(leaves, traced)))

    return call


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


@functools.lru_cache(_SHARED_SIGNATURES)
def _shared_programs(key: Hashable) -> dict[Any, _Program]:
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
