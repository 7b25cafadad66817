"""Compiled programs, kept so that a long-lived process compiles each only once.

TensorFlow never frees an XLA program, and on a CPU each one holds about 100 memory mappings. At the system's limit
the process would crash. So programs are shared between models, data is always an argument, sizes are padded to a
few steps (`data/sizes.py`), and compiling stops short of the limit.
"""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn.backend import Tensor, Variables, backend
from keras_dbn.backend.interface import Program

_MAPS, _MAP_LIMIT = Path("/proc/self/maps"), Path("/proc/sys/vm/max_map_count")
# Counting the mappings takes up to a tenth of a second, so one count serves for several new programs.
_USUAL_MAP_LIMIT, _USABLE_FRACTION, _PROGRAMS_PER_COUNT = 65_530, 0.8, 8
# A TensorFlow graph keeps alive the variables that it was traced with. These bound what a cache holds on to.
_MOST_PROGRAMS, _MOST_KEPT_VALUES = 1024, 2**26

_compiling, _serial = threading.RLock(), itertools.count()
_dtype_name = functools.cache(keras.backend.standardize_dtype)


class ProgramCache:
    """Programs by what they compute and by the shapes of their arguments."""

    def __init__(self, most_kept_values: float = math.inf) -> None:
        self._most_kept_values = most_kept_values
        self._programs: dict[Hashable, Program] = {}
        self._kept: dict[Hashable, dict[int, int]] = {}
        """For each program, the size of each variable that it keeps alive, by the variable's `id`."""

    def clear(self) -> None:
        """Makes the next model compile, as the first of its kind in a process does."""
        self._programs, self._kept = {}, {}

    def run(self, key: Hashable, function: Any, args: Any, variables: Variables = (), jit: bool | None = None) -> Any:
        """`function(*args)` as one call to the device.

        Args:
            key: Equal for any two functions that compute the same from their arguments and from `variables` of the
                same shapes.
            args: Arrays and tensors are traced. Anything else must be hashable, and each new value or shape gets a
                program of its own.
            variables: All that `function` reads or assigns to.
            jit: Whether to use the backend's compiler. By default, where that pays.
        """
        leaves = keras.tree.flatten(args)
        is_traced = [isinstance(x, np.ndarray | np.generic) or (x is not None and ops.is_tensor(x)) for x in leaves]
        fixed = tuple(... if traced else leaf for leaf, traced in zip(leaves, is_traced, strict=True))
        tensors = list(itertools.compress(leaves, is_traced))
        specs = tuple((tuple(x.shape), _dtype_name(x.dtype)) for x in tensors)
        key = key, fixed, specs, jit, backend.placement(variables)

        def flat(tensors: list[Tensor]) -> Any:
            remaining = iter(tensors)
            return function(*keras.tree.pack_sequence_as(args, [next(remaining) if x is ... else x for x in fixed]))

        if (program := self._programs.get(key)) is None:
            with _compiling:
                jit = backend.compiles_by_default if jit is None else jit
                jit = jit and (_has_free_mappings(next(_serial) // _PROGRAMS_PER_COUNT) or backend.free_programs())
                program = self._programs.get(key) or backend.program(flat, variables, tensors, jit)
                self._add(key, program, variables)
        return program(flat, variables, tensors)

    def _add(self, key: Hashable, program: Program, variables: Variables) -> None:
        while len(self._programs) >= _MOST_PROGRAMS or self._kept_values() > self._most_kept_values:
            oldest = next(iter(self._programs))
            del self._programs[oldest], self._kept[oldest]
        self._programs[key], self._kept[key] = program, {id(one): math.prod(one.shape) for one in variables}

    def _kept_values(self) -> int:
        return sum({name: size for sizes in self._kept.values() for name, size in sizes.items()}.values())


shared_programs = ProgramCache(_MOST_KEPT_VALUES)
"""The cache of the whole process."""


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a function of its arguments alone, which then runs as one call to the device."""
    return functools.wraps(function)(lambda *args: shared_programs.run(function, function, args))


@functools.lru_cache(1)
def _has_free_mappings(period: int) -> bool:
    """Counted once for each `period`. Only Linux has the limit."""
    limit = _MAP_LIMIT.exists() and min(int(_MAP_LIMIT.read_text()), _USUAL_MAP_LIMIT)
    return not limit or _MAPS.read_bytes().count(b"\n") < _USABLE_FRACTION * limit
