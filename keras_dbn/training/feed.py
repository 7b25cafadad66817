"""Cuts rows into bursts: runs of equal-sized batches that the device works through in one call."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from keras_dbn.backend import Replicas, Tensor, backend
from keras_dbn.data import Chunk, Rows, pad, rechunk, selections, shuffled

Shuffler = Callable[[int], np.random.Generator | None]


class Shard(NamedTuple):
    """One device's data. Batch i is the rows `index[i]` of `table`, of which only those that are `present[i]` count."""

    table: Chunk
    index: Tensor
    present: Tensor


class Burst(NamedTuple):
    shards: list[Shard]
    """One for each replica that runs apart, or else one for all."""
    steps: int


class FeedSizes(NamedTuple):
    """All in rows but for `burst_steps`. Each set of the last three costs a compiled program."""

    batch: int
    padded_batch: int
    padded_table: int
    burst_steps: int


class Feed:
    """Bursts of one `Rows`. A table goes to the device once; after that only row numbers travel."""

    def __init__(self, rows: Rows, sizes: FeedSizes, replicas: Replicas) -> None:
        self.rows, self.batch_size, self._sizes, self._replicas = rows, sizes.batch, sizes, replicas
        self.burst_steps = 1 if replicas.run_apart else sizes.burst_steps
        self._size = sizes.batch * self.burst_steps
        table = None if replicas.run_apart else rows.table
        self._table = table and self._padded(table).map(backend.to_device)
        self._batches: Iterator[Chunk] | None = None

    def _padded(self, table: Chunk) -> Chunk:
        extra = 0 if self._replicas.run_apart else max(0, self._sizes.padded_table - len(table.x))
        return table.map(lambda array: np.pad(array, [(0, extra), (0, 0)][: array.ndim])) if extra else table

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
        return self._burst(self._padded(chunk), np.arange(len(chunk.x)))

    def _burst(self, table: Chunk, numbers: np.ndarray) -> Burst:
        devices, batch = self._replicas.count, self.batch_size
        steps, width = math.ceil(len(numbers) / batch), self._sizes.padded_batch + -self._sizes.padded_batch % devices
        index, present = (np.zeros((self.burst_steps, width), dtype) for dtype in (backend.index, bool))
        index[:steps] = pad(numbers, steps * batch).reshape(steps, batch)[:, np.arange(width) % batch]
        present[:steps, :batch] = (np.arange(steps * batch) < len(numbers)).reshape(steps, batch)
        if not self._replicas.run_apart:
            return Burst([Shard(table, index, present)], steps)
        own = zip(np.split(index, devices, axis=1), np.split(present, devices, axis=1), strict=True)
        in_order = np.arange(width // devices, dtype=backend.index)[None]
        return Burst([Shard(table.select(rows[0]), in_order, kept) for rows, kept in own], steps)
