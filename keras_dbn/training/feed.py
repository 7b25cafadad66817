"""Cuts rows into bursts: runs of equal-sized batches that the device works through in one call."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_dbn.backend import Replicas, Tensor, backend
from keras_dbn.data.rows import Chunk, Rows, pad, rechunk, selections, shuffled
from keras_dbn.training import defaults

Shuffler = Callable[[int], np.random.Generator | None]


class Share(NamedTuple):
    """Batch i is the rows `index[i]` of `table`. A short one is padded with rows whose `present` is 0."""

    table: Chunk
    index: Tensor
    present: Tensor


class Burst(NamedTuple):
    shares: list[Share]
    """One for each replica that runs apart, or else one for all."""
    steps: int


class Feed:
    """Bursts of one `Rows`. A table goes to the device once; after that only row numbers travel."""

    def __init__(self, rows: Rows, batch_size: int, burst_steps: int, replicas: Replicas) -> None:
        self.rows, self.batch_size, self._replicas = rows, batch_size, replicas
        self.burst_steps = 1 if replicas.run_apart else burst_steps
        self._size = batch_size * self.burst_steps
        self._table = None if rows.table is None or replicas.run_apart else rows.table.map(ops.convert_to_tensor)
        self._batches: Iterator[Chunk] | None = None

    def one_pass(self, rng: np.random.Generator | None) -> Iterator[Burst]:
        if self.rows.count is None:
            return map(self._of_chunk, self._read(rng))
        numbers = np.arange(self.rows.count)
        return (self._of_numbers(numbers[chosen]) for chosen in selections(self.rows.count, self._size, rng))

    def take(self, start: int, steps: int, shuffler: Shuffler) -> Iterator[Burst]:
        """`steps` batches of pass after pass, from batch `start`. A stream carries on from the last call instead."""
        if self.rows.count is None:
            if self._batches is None:
                passes = (self._read(shuffler(number)) for number in itertools.count())
                self._batches = rechunk(itertools.chain.from_iterable(passes), self.batch_size)
            return map(self._of_chunk, rechunk(itertools.islice(self._batches, steps), self._size))
        count, first, end = self.rows.count, start * self.batch_size, (start + steps) * self.batch_size

        @functools.lru_cache(1)
        def order(number: int) -> np.ndarray:
            return np.arange(count)[next(selections(count, count, shuffler(number)))]

        def numbers(low: int, high: int) -> np.ndarray:
            passes = range(low // count, (high - 1) // count + 1)
            return np.concatenate([order(n)[max(low - n * count, 0) : high - n * count] for n in passes])

        return (self._of_numbers(numbers(low, min(low + self._size, end))) for low in range(first, end, self._size))

    def _read(self, rng: np.random.Generator | None) -> Iterator[Chunk]:
        chunks = self.rows.read(self._size, None)
        chunks = chunks if rng is None else shuffled(chunks, self._size, rng)
        first = next(chunks, None)
        if first is None:
            raise ValueError(
                "The data gave no rows when it was read again. It must start afresh on every pass: "
                "make the generator inside the function or dataset, not outside it."
            )
        return itertools.chain([first], chunks)

    def _of_numbers(self, numbers: np.ndarray) -> Burst:
        assert self.rows.select is not None
        return self._of_chunk(self.rows.select(numbers)) if self._table is None else self._burst(self._table, numbers)

    def _of_chunk(self, chunk: Chunk) -> Burst:
        return self._burst(chunk.map(lambda array: pad(array, self._size)), np.arange(len(chunk.x)))

    def _burst(self, table: Chunk, numbers: np.ndarray) -> Burst:
        devices, steps = self._replicas.count, math.ceil(len(numbers) / self.batch_size)
        extra = ((0, 0), (0, -self.batch_size % devices))
        index = np.pad(pad(numbers, self._size).reshape(-1, self.batch_size), extra, mode="edge").astype(backend.index)
        present = np.pad((np.arange(self._size) < len(numbers)).reshape(-1, self.batch_size), extra)
        if not self._replicas.run_apart:
            return Burst([Share(table, index, present)], steps)
        own = zip(np.split(index, devices, axis=1), np.split(present, devices, axis=1), strict=True)
        in_order = np.arange(index.shape[1] // devices, dtype=backend.index)[None]
        return Burst([Share(table.select(rows[0]), in_order, kept) for rows, kept in own], steps)


def feed_for(model: Any, rows: Rows, batch_size: int, steps: int | None, callbacks: list[Any]) -> Feed:
    burst_steps = model._trainer.options["steps_per_execution"]
    if burst_steps == "auto":
        burst_steps = defaults.steps_per_execution(
            batch_size * math.prod(rows.shape), rows.table is not None, callbacks
        )
    return Feed(rows, batch_size, min(burst_steps, steps or burst_steps), model._replicas)
