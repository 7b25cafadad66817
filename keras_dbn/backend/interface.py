"""What the package needs of a backend beyond `keras.ops`, and the logic that all backends share."""

import abc
import contextlib
import contextvars
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

Tensor = Any
Variables = Sequence[keras.Variable]
Body = Callable[[Tensor, Any], Any]
Program = Callable[[list[Tensor]], Any]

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

    def run(self, function: Callable[[Any], Any], shares: Sequence[Any]) -> Any:
        """Calls `function` on each device with its share, and returns the first result."""
        return function(shares[0])


class Backend(abc.ABC):
    word = "uint32"
    """The type of hashes. TensorFlow would keep int32 on the host."""
    index = "int64"
    """The type of row numbers, keys and counters, for the same reason."""
    compiles_by_default = True
    exports_saved_model = True

    @abc.abstractmethod
    def on_accelerator(self) -> bool: ...

    @abc.abstractmethod
    def device_of(self, x: Tensor) -> str: ...

    def keep_tensorflow_off_the_gpu(self) -> None:
        """Call before TensorFlow reads data or exports for another backend: it would reserve the GPU's memory."""
        import tensorflow as tf

        with contextlib.suppress(RuntimeError):  # the user has started it already
            tf.config.set_visible_devices([], "GPU")

    # Values.

    def to_numpy(self, x: Tensor) -> np.ndarray:
        """A writable copy on the host."""
        return self.on_host(self.read(x) if isinstance(x, keras.Variable) else x).copy()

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
        if self.compiles_by_default and not self.on_accelerator() and a.shape[0] > 8 * a.shape[1] > 32 * b.shape[1]:
            # Patches: padding keeps XLA from folding the transpose into a product that is half as fast.
            return ops.transpose(self.product(ops.pad(ops.transpose(b), [(0, 1), (0, 0)]), a, dtype)[:-1])
        return self.product(ops.transpose(a), b, dtype)

    # Programs.

    def compiled(
        self, function: Callable[..., Any], variables: Variables = (), *, writes: bool = False, jit: bool | None = None
    ) -> Callable[..., Any]:
        """Turns `function` into one call to the device.

        Arrays and tensors among the arguments are traced. Anything else must be hashable, and each new value
        or shape gets a program of its own. `function` sees the current values of `variables` and, if `writes`,
        may assign to them.
        """
        programs: dict[Hashable, Program] = {}

        def call(*args: Any) -> Any:
            # Flattening would take a good part of the time of a call with one small array.
            leaves = args if len(args) == 1 and isinstance(args[0], np.ndarray) else keras.tree.flatten(args)
            traced = [isinstance(leaf, np.ndarray | np.generic) or ops.is_tensor(leaf) for leaf in leaves]
            fixed = tuple(... if is_traced else leaf for leaf, is_traced in zip(leaves, traced, strict=True))
            tensors = list(itertools.compress(leaves, traced))
            key = fixed, tuple(map(_spec, tensors))
            if key not in programs:
                flat = functools.partial(_call_flat, function, keras.tree.map_structure(lambda _: 0, args), fixed)
                programs[key] = self._program(flat, variables, writes, self.compiles_by_default if jit is None else jit)
            return programs[key](tensors)

        return call

    @abc.abstractmethod
    def _program(self, function: Program, variables: Variables, writes: bool, jit: bool) -> Program: ...

    def eagerly(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`function` run op by op, so that a debugger sees values."""

        def call(*args: Any) -> Any:
            with self._eager_scope():
                return function(*keras.tree.map_structure(_array_to_tensor, args))

        return call

    def _eager_scope(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    # Control inside a program.

    def trip_count(self, count: int) -> Any:
        """A loop length as an argument for `compiled`, such that one program serves every length."""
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

        rest = count % _FIXED_TURNS
        carry = self._loop(
            count // _FIXED_TURNS, lambda i, state: turns(i * _FIXED_TURNS, _FIXED_TURNS, state), carry, variables
        )
        return turns(count - rest, rest, carry)

    @abc.abstractmethod
    def _loop(self, count: Tensor, body: Body, carry: Any, variables: Variables) -> Any: ...

    def branches_cheaply(self) -> bool:
        """False where `when` would make a step wait for the host, or for other replicas."""
        return not self.on_accelerator() and self.replica_count() == 1

    def when(self, condition: Tensor, action: Callable[[], None], written: Variables) -> None:
        """Runs `action` if `condition` holds. It may use only the variables `written`."""
        ops.cond(condition, action, lambda: None)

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
        """This device's share of the first axis."""
        return self.shard(x)

    def all_rows(self, x: Tensor) -> Tensor:
        """The inverse of `local_rows`."""
        return x

    def sum_over_replicas(self, x: Tensor) -> Tensor:
        return x


def _spec(x: Tensor) -> Hashable:
    return tuple(x.shape), _dtype_name(x.dtype)


_dtype_name = functools.cache(keras.backend.standardize_dtype)


def _call_flat(function: Callable[..., Any], layout: Any, fixed: tuple[Any, ...], tensors: list[Tensor]) -> Any:
    remaining = iter(tensors)
    return function(*keras.tree.pack_sequence_as(layout, [next(remaining) if x is ... else x for x in fixed]))


def _array_to_tensor(leaf: Any) -> Any:
    return ops.convert_to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf
