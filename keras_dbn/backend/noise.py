"""Random numbers as a hash of (seed, step, position).

XLA fuses these few integer operations into whatever uses them, whereas the backends' own generators
cost more on a CPU than the matrix products of a training step. Having no state, the noise is also the
same inside compiled loops, after a resume, on any number of devices and on every backend.
"""

import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, backend

# Shifts and multipliers of Chris Wellons's "triple32", a bijection on 32-bit integers.
_ROUNDS = [(17, 0xED5AD4BB), (11, 0xAC4C1B51), (15, 0x31848BAB)]
_GOLDEN_RATIO = 0x9E3779B9


def _hash(x: Tensor, salt: Tensor) -> Tensor:
    for number, (bits, multiplier) in enumerate(_ROUNDS):
        if number == 1:
            x += salt
        x = x ^ backend.right_shift(x, bits)
        x *= backend.word_of(multiplier)  # in place, for a backend that runs op by op
    return x ^ backend.right_shift(x, 14)


def resolve_seed(seed: int | None) -> int:
    """`seed`, or one from Python's generator, which `keras.utils.set_random_seed` controls."""
    if seed is None:
        return random.getrandbits(31)
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"`seed` must be a non-negative integer or None. Received: seed={seed!r}")
    return int(seed)


def make_key(*numbers: int) -> np.ndarray:
    """A key for `Noise`: two 32-bit words that depend on all of `numbers`."""
    return np.random.SeedSequence([len(numbers), *numbers]).generate_state(2).view("int32").astype(backend.index)


def next_key(key: np.ndarray, number: int) -> np.ndarray:
    """A key of its own for each `number`."""
    return make_key(*key.astype("uint32").tolist(), number)


class Noise:
    """A sequence of independent draws, fixed by a key of two 32-bit words."""

    def __init__(self, key: Tensor) -> None:
        self._offset, self._salt = ops.cast(key[0], backend.word), ops.cast(key[1], backend.word)
        self._draws = 0

    def _next_salt(self) -> Tensor:
        self._draws += 1
        return self._salt + backend.word_of(self._draws * _GOLDEN_RATIO)

    def by_step(self) -> Callable[[Tensor], "Noise"]:
        """A sequence of its own for each step of a loop. Call it outside the loop, whose body may be traced or run."""
        loop_salt = self._next_salt()

        def at(step: Tensor) -> Noise:
            step = ops.cast(step, backend.word)
            salt = _hash(self._offset + step, loop_salt)
            return Noise((self._offset + salt * backend.word_of(_ROUNDS[0][1]) + step, salt))

        return at

    def at(self, step: Tensor) -> "Noise":
        """A sequence of its own for one step or stage."""
        return self.by_step()(step)

    def integers(self, shape: tuple[Any, ...]) -> Tensor:
        """Distinct 32-bit words. Each replica gets its own rows of one global draw."""
        size = math.prod(shape)
        position = ops.reshape(ops.cast(ops.arange(size, dtype=backend.index), backend.word), shape)
        start = self._offset
        if backend.replica_count() > 1:
            start = start + ops.cast(backend.replica_index(), backend.word) * ops.cast(size, backend.word)
        return _hash(position + start, self._next_salt())

    def uniform(self, like: Tensor) -> Tensor:
        """Uniform on (0, 1), ends excluded, with the shape and type of `like`."""
        return (ops.cast(self.integers(tuple(ops.shape(like))) & (2**23 - 1), like.dtype) + 0.5) * 2.0**-23

    def normal(self, like: Tensor) -> Tensor:
        return math.sqrt(2) * ops.erfinv(2 * self.uniform(like) - 1)
