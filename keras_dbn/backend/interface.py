"""What the package needs of a backend beyond `keras.ops`, and the logic that all backends share."""

import abc
import contextlib
import contextvars
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Variables = Sequence[keras.Variable]
Body = Callable[[Tensor, Any], Any]
Flat = Callable[[list[Tensor]], Any]
Program = Callable[[Flat, Variables, list[Tensor]], Any]
"""Runs a function on these variables and tensors. It may serve any other function that computes the same."""

# An accelerator runs a loop of fixed length by itself, but asks the host after each turn of any other.
_FIXED_TURNS = 32
_in_loop = contextvars.ContextVar("in_loop", default=False)


class Replicas:
    """The devices that a model was made for. This base is one device, or JAX, which splits a step by itself."""

    run_apart = False
    """Whether each device runs the step on rows of its own. Such steps cannot meet inside a loop."""

    @property
    def count(self) -> int:
        distribution = keras.distribution.distribution()
        return distribution.num_model_replicas if distribution else 1

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make variables."""
        return contextlib.nullcontext()

    def run(self, function: Callable[[Any], Any], shards: Sequence[Any]) -> Any:
        """Calls `function` on each device with its shard, and returns the first result."""
        return function(shards[0])


class Backend(abc.ABC):
    word = "uint32"
    """The type of hashes. TensorFlow would keep int32 on the host."""
    index = "int64"
    """The type of row numbers, keys and counters, for the same reason."""
    compiles_by_default = True
    exports_saved_model = True

    @abc.abstractmethod
    def on_accelerator(self) -> bool: ...

    def keep_tensorflow_off_the_gpu(self) -> None:
        """Call before TensorFlow reads data or exports for another backend: it would reserve the GPU's memory."""
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # the user has started it already
            tf.config.set_visible_devices([], "GPU")

    # Values.

    def to_numpy(self, x: Tensor) -> np.ndarray:
        """A writable copy on the host."""
        return self.on_host(self.read(x) if isinstance(x, keras.Variable) else x).copy()

    def to_device(self, x: np.ndarray) -> Tensor:
        return ops.convert_to_tensor(x)

    def on_host(self, x: Tensor) -> np.ndarray:
        """To read only, since it may share memory with `x`."""
        return np.asarray(x)

    def read(self, variable: keras.Variable) -> Tensor:
        """The variable's value, on its device, safe from later updates."""
        return variable.value

    def assign(self, variables: Variables, values: Sequence[Tensor]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def word_of(self, number: int) -> Any:
        """The low 32 bits of `number`, to combine with tensors of type `word`."""
        return np.uint32(number % 2**32)

    def right_shift(self, words: Tensor, bits: int) -> Tensor:
        """Fills with zeros."""
        return words >> bits

    def product(self, a: Tensor, b: Tensor, dtype: str, transpose_b: bool = False) -> Tensor:
        """`a @ b` with the factors rounded to `dtype` and the result in the precision of `a`."""
        result_dtype = keras.backend.standardize_dtype(a.dtype)
        if dtype == result_dtype:
            return self._matmul(a, b, transpose_b)
        return ops.cast(self._matmul(ops.cast(a, dtype), ops.cast(b, dtype), transpose_b), result_dtype)

    def _matmul(self, a: Tensor, b: Tensor, transpose_b: bool) -> Tensor:
        return a @ (b.T if transpose_b else b)

    def outer_products(self, a: Tensor, b: Tensor, dtype: str) -> Tensor:
        """`product` of the transpose of `a` with `b`: the sum of their rows' outer products."""
        is_tall = (a.shape[0] or 0) > 8 * a.shape[1] > 32 * b.shape[1]
        if is_tall and self.compiles_by_default and not self.on_accelerator():
            # Patches: padding keeps XLA from folding the transpose into a product that is half as fast.
            return ops.transpose(self.product(ops.pad(ops.transpose(b), [(0, 1), (0, 0)]), a, dtype)[:-1])
        return self.product(ops.transpose(a), b, dtype)

    # Programs.

    @abc.abstractmethod
    def program(self, function: Flat, variables: Variables, tensors: list[Tensor], jit: bool) -> Program:
        """Compiles `function` for variables and tensors of these shapes. `ProgramCache.run` is the way to call it."""

    def placement(self, variables: Variables) -> Hashable:
        """What else must agree for a program to serve other variables."""
        return None

    def free_programs(self) -> bool:
        """Called when compiled code has nearly used up the memory mappings. Returns whether compiling can go on."""
        return True

    def is_traced(self, x: Tensor) -> bool:
        """Whether `x` only stands for values, as in `tf.function` or `jax.jit`."""
        return False

    def in_users_program(self, step: Callable[[Any], Any], set_up: Callable[[], Any]) -> Any:
        """`step(set_up())` while the user is tracing. `set_up` may make variables, and `step` may assign to them."""
        raise ValueError("`train_step` updates variables in place, which `jax.jit` cannot. Use `train_on_batch`.")

    def eagerly(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` op by op, so that a debugger sees values."""
        args = keras.tree.map_structure(lambda x: ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x, args)
        with self._eager_scope():
            return function(*args)

    def _eager_scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    # Control inside a program.

    def trip_count(self, count: int) -> Any:
        """A loop length as an argument of a program, such that one program serves every length."""
        return np.int32(count)

    def loop(self, count: Tensor, body: Body, carry: Any = (), variables: Variables = ()) -> Any:
        """`carry = body(i, carry)` for i below `count`, on the device. `body` may assign to `variables`."""
        outside = _in_loop.set(True)
        try:
            return self._staged_loop(count, body, carry, variables)
        finally:
            _in_loop.reset(outside)

    def in_loop(self) -> bool:
        """Whether the caller is part of the body of a `loop`."""
        return _in_loop.get()

    def _staged_loop(self, count: Tensor, body: Body, carry: Any, variables: Variables) -> Any:
        if isinstance(count, int) and count <= 1:
            return body(0, carry) if count else carry
        if isinstance(count, int) or not self.on_accelerator():
            return self._loop(count, body, carry, variables)

        def turns(start: Tensor, length: Tensor, carry: Any) -> Any:
            return self._loop(length, lambda i, state: body(start + i, state), carry, variables)

        rest, runs = count % _FIXED_TURNS, count // _FIXED_TURNS
        carry = self._loop(runs, lambda i, state: turns(i * _FIXED_TURNS, _FIXED_TURNS, state), carry, variables)
        return turns(count - rest, rest, carry)

    @abc.abstractmethod
    def _loop(self, count: Tensor, body: Body, carry: Any, variables: Variables) -> Any: ...

    def branches_cheaply(self) -> bool:
        """False where `when` would make a step wait for the host, or for other replicas."""
        return not self.on_accelerator() and self.replica_count() == 1

    def when(self, condition: Tensor, action: Callable[[], None], written: Variables) -> None:
        """Runs `action` if `condition` holds. It may use only the variables `written`."""
        ops.cond(condition, action, lambda: None)

    def if_any(self, mask: Tensor, costly: Callable[[], Tensor], cheap: Tensor) -> Tensor:
        """`costly()` if any of `mask` is true. Otherwise either that or `cheap`, so both must then serve."""
        if self.is_traced(mask):
            return ops.cond(ops.any(mask), costly, lambda: cheap)
        return costly() if self.on_host(mask).any() else cheap

    @abc.abstractmethod
    def gradients(self, function: Callable[[list[Tensor]], tuple[Tensor, Any]], at: list[Tensor]) -> tuple[Any, Any]:
        """The gradients of the scalar `function(at)[0]`, and `function(at)[1]`."""

    def input_gradient(self, function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The gradient of the sum of `function(x)`."""
        return self.gradients(lambda at: (ops.sum(function(at[0])), ()), [x])[0][0]

    # Data parallelism. All but `replicas` are for use inside a step.

    def replicas(self) -> Replicas:
        """The devices for a model that is made now."""
        return Replicas()

    def replica_count(self) -> int:
        return 1

    def replica_index(self) -> Tensor:
        return 0

    def shard(self, x: Tensor) -> Tensor:
        """Spreads the first axis over the devices, where one traced step serves them all."""
        return x

    def local_rows(self, x: Tensor) -> Tensor:
        """This device's part of the first axis."""
        return self.shard(x)

    def all_rows(self, x: Tensor) -> Tensor:
        """The inverse of `local_rows`."""
        return x

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        return x
