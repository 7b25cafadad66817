"""Cuts rows into blocks: runs of equal-sized batches that the device works through in one call."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_dbn.backend import Tensor
from keras_dbn.inputs.rows import Chunk, Rows, pad, rechunk


class Block(NamedTuple):
    """Batch i is the rows `index[i]` of `table`, for i below `steps`.

    A short batch is padded with rows whose `present` is 0, so every block has the same shape.
    """

    table: Chunk
    index: Tensor
    present: Tensor
    steps: int


class Feed:
    """Blocks of one `Rows`. A table goes to the device once; after that only row numbers travel."""

    def __init__(self, rows: Rows, batch_size: int, block_steps: int, devices: int) -> None:
        self.rows, self.batch_size, self.block_steps = rows, batch_size, block_steps
        self._padded_batch = math.ceil(batch_size / devices) * devices
        self._table = None if rows.table is None else rows.table.map(ops.convert_to_tensor)
        self._batches: Iterator[Chunk] | None = None

    def one_pass(self, rng: np.random.Generator | None) -> Iterator[Block]:
        return map(self._block, self._read(self.batch_size * self.block_steps, rng))

    def take(self, steps: int, rng: np.random.Generator | None) -> Iterator[Block]:
        """The next `steps` batches. They carry on from the last call, and start again when the data ends."""
        if self._batches is None:
            self._batches = rechunk(self._endless(rng), self.batch_size)
        batches = itertools.islice(self._batches, steps)
        return map(self._block, rechunk(batches, self.batch_size * self.block_steps))

    def _endless(self, rng: np.random.Generator | None) -> Iterator[Chunk]:
        while True:
            yield from self._read(self.batch_size * self.block_steps, rng)

    def _read(self, size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
        source = self.rows
        if source.table is not None:
            numbers = np.arange(len(source.table.x), dtype="int32")
            source = Rows.from_table(Chunk(numbers, None, numbers), ())
        chunks = source.read(size, rng)
        first = next(chunks, None)
        if first is None:
            raise ValueError(
                "The data gave no rows when it was read again. It must start afresh on every pass: "
                "make the generator inside the function or dataset, not outside it."
            )
        return itertools.chain([first], chunks)

    def _block(self, chunk: Chunk) -> Block:
        count, size = len(chunk.x), self.batch_size * self.block_steps
        if self._table is None:
            table, numbers = chunk.map(lambda part: pad(part, size)), np.arange(count, dtype="int32")
        else:
            table, numbers = self._table, chunk.x
        extra = ((0, 0), (0, self._padded_batch - self.batch_size))
        index = np.pad(pad(numbers, size).reshape(-1, self.batch_size), extra, mode="edge")
        present = np.pad((np.arange(size) < count).reshape(-1, self.batch_size), extra)
        return Block(table, index, present, math.ceil(count / self.batch_size))
