"""JAX, whose programs are pure: variables go in as arguments and come back as results."""

import contextlib
import contextvars
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import keras

from keras_dbn.backend.interface import Backend, Body, Flat, Program, Tensor, Variables

# Whose turn it is. A program that closed over its first caller would keep that model alive.
_caller: contextvars.ContextVar[tuple[Flat, Variables]] = contextvars.ContextVar("caller")


def _with_values(variables: Variables, values: Any, function: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """The result of `function` with `variables` at `values`, and their values afterwards."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function(*args)
    return result, [scope.get_current_value(variable) for variable in variables]


class Jax(Backend):
    index = "int32"
    exports_saved_model = importlib.util.find_spec("tensorflow") is not None

    def on_accelerator(self) -> bool:
        return jax.default_backend() != "cpu"

    def program(self, function: Flat, variables: Variables, tensors: list[Tensor], jit: bool) -> Program:
        def pure(values: list[Tensor], tensors: list[Tensor]) -> Any:
            function, variables = _caller.get()
            result, after = _with_values(variables, values, function, [jax.numpy.asarray(x) for x in tensors])
            return result, {place: value for place, value in enumerate(after) if value is not values[place]}

        program = jax.jit(pure) if jit else pure

        def run(function: Flat, variables: Variables, tensors: list[Tensor]) -> Any:
            earlier = _caller.set((function, variables))
            try:
                result, written = program([variable.value for variable in variables], tensors)
            finally:
                _caller.reset(earlier)
            for place, value in written.items():
                variables[place].assign(value)
            return result

        return run

    def free_programs(self) -> bool:
        jax.clear_caches()
        return True

    def is_traced(self, x: Tensor) -> bool:
        return isinstance(x, jax.core.Tracer)

    def _eager_scope(self) -> contextlib.AbstractContextManager[Any]:
        return jax.disable_jit()

    def _loop(self, count: Tensor, body: Body, carry: Any, variables: Variables) -> Any:
        if not variables:
            return jax.lax.fori_loop(0, count, body, carry)
        start = carry, [variable.value for variable in variables]
        carry, values = jax.lax.fori_loop(0, count, lambda i, at: _with_values(variables, at[1], body, i, at[0]), start)
        self.assign(variables, values)
        return carry

    def when(self, condition: Tensor, action: Callable[[], None], written: Variables) -> None:
        values = [variable.value for variable in written]
        self.assign(written, jax.lax.cond(condition, lambda: _with_values(written, values, action)[1], lambda: values))

    def gradients(self, function: Callable[[list[Tensor]], tuple[Tensor, Any]], at: list[Tensor]) -> tuple[Any, Any]:
        return jax.grad(function, has_aux=True)(at)

    def shard(self, x: Tensor) -> Tensor:
        distribution = keras.distribution.distribution()
        return keras.distribution.distribute_tensor(x, distribution.get_data_layout(x.shape)) if distribution else x
