"""`Rows`: data that can be read again and again, in flat chunks of any size."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_dbn.data.adapter import Adapter
from keras_dbn.settings import log

# Arrays up to this size are copied to the device once. Larger ones are read a chunk at a time.
RESIDENT_BYTES = 2**30
_CHUNK_VALUES = 2**18
_BUFFER_VALUES, _BUFFER_ROWS = 2**24, 50_000
# A source that gives more batches than this without ending is taken to be endless.
MOST_BATCHES = 500_000
_ENDLESS_ADVICE = (
    "Pass data with an end, or say how much to read with `steps_per_epoch`, `validation_steps` or `steps`."
)
_SECONDS_BETWEEN_REPORTS = 5


class Chunk(NamedTuple):
    """Rows of shape (n, features), their reconstruction targets if those differ, and their weights."""

    x: np.ndarray
    y: np.ndarray | None
    weight: np.ndarray

    def map(self, function: Callable[[Any], Any]) -> "Chunk":
        return Chunk(function(self.x), None if self.y is None else function(self.y), function(self.weight))

    def select(self, rows: slice | np.ndarray) -> "Chunk":
        return self.map(lambda array: array[rows])


def join(chunks: list[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    x, y, weight = zip(*chunks, strict=True)
    return Chunk(np.concatenate(x), None if y[0] is None else np.concatenate(y), np.concatenate(weight))


def rechunk(chunks: Iterable[Chunk], size: int) -> Iterator[Chunk]:
    """The same rows, `size` at a time; the last chunk may be shorter."""
    pending: list[Chunk] = []
    room = size
    for chunk in chunks:
        while len(chunk.x) >= room:
            yield join([*pending, chunk.select(slice(room))])
            chunk, pending, room = chunk.select(slice(room, None)), [], size
        if len(chunk.x):
            pending.append(chunk)
            room -= len(chunk.x)
    if pending:
        yield join(pending)


def shuffled(chunks: Iterable[Chunk], size: int, rng: np.random.Generator) -> Iterator[Chunk]:
    """The same rows, `size` at a time, mixed through a buffer from which half is drawn whenever it is full."""
    buffered: list[Chunk] = []
    for chunk in chunks:
        buffered.append(chunk)
        count = sum(len(one.x) for one in buffered)
        if count >= max(2 * size, shuffle_buffer(chunk.x.shape[1])):
            pool, order, drawn = join(buffered), rng.permutation(count), count // (2 * size) * size
            yield from (pool.select(order[start : start + size]) for start in range(0, drawn, size))
            buffered = [pool.select(order[drawn:])]
    if buffered:
        pool = join(buffered)
        yield from map(pool.select, selections(len(pool.x), size, rng))


def shuffle_buffer(width: int) -> int:
    """How many rows of this width a stream is shuffled among."""
    return min(_BUFFER_ROWS, _BUFFER_VALUES // width)


@dataclasses.dataclass(slots=True)
class Rows:
    shape: tuple[int, ...]
    """The shape of one row."""
    read: Callable[[int, np.random.Generator | None], Iterator[Chunk]]
    """Yields chunks of the given size; shuffled, if given a generator and the source can seek."""
    count: int | None = None
    select: Callable[[slice | np.ndarray], Chunk] | None = None
    """Gives rows by number, if the source can seek."""
    table: Chunk | None = None
    """All the rows, if they are few enough to keep on the device."""
    batch_size: int | None = None
    """The batch size that a stream came with."""
    has_gaps: bool = False
    """Whether NaN marks a missing entry instead of a fault."""
    endless: bool = False
    adapter: Adapter = dataclasses.field(default_factory=Adapter)
    """What the rows were read by."""
    stats: Any = None
    """Their `DataStats`, if those are known already, which saves a pass."""
    sparse: Chunk | None = None
    """All the rows as a CSR matrix, if they came as one. With `has_gaps`, what it does not store is a gap."""

    @classmethod
    def seekable(cls, shape: tuple[int, ...], count: int, select: Callable[[Any], Chunk], **others: Any) -> "Rows":
        return cls(shape, lambda size, rng: map(select, selections(count, size, rng)), count, select, **others)

    @classmethod
    def from_table(cls, table: Chunk, shape: tuple[int, ...], **others: Any) -> "Rows":
        return cls.seekable(shape, len(table.x), table.select, table=table, **others)

    @classmethod
    def from_array(cls, x: np.ndarray) -> "Rows":
        """Flat rows that need no conversion."""
        return cls.from_table(Chunk(x, None, np.ones(len(x), x.dtype)), x.shape[1:])

    def like(self, table: Chunk) -> "Rows":
        """Other rows of the same kind."""
        return Rows.from_table(table, self.shape, has_gaps=self.has_gaps)

    def chunks(self, size: int | None = None) -> Iterator[Chunk]:
        """All the rows in order, by default in chunks that fit the processor's cache. Long reads are reported."""
        self._require_end()
        count, reported = 0, time.monotonic()
        for chunk in self.read(size or max(1, _CHUNK_VALUES // math.prod(self.shape)), None):
            yield chunk
            count += len(chunk.x)
            if self.count is None and self.batch_size and count > MOST_BATCHES * self.batch_size:
                raise ValueError(f"The data has given {MOST_BATCHES:,} batches without ending. {_ENDLESS_ADVICE}")
            if self.count is None and time.monotonic() > reported + _SECONDS_BETWEEN_REPORTS:
                log.warning("Reading the data: %s rows so far.", f"{count:,}")
                reported = time.monotonic()

    def _require_end(self) -> None:
        if self.endless:
            raise ValueError(f"The dataset repeats for ever. {_ENDLESS_ADVICE}")

    def in_order(self) -> "Rows":
        """These rows, always read as `chunks` reads them."""
        self._require_end()
        return dataclasses.replace(self, read=lambda size, _: self.chunks(size))

    def first(self, count: int) -> "Rows":
        def read(size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
            for start, chunk in zip(range(0, count, size), self.read(size, None), strict=False):
                yield chunk.select(slice(count - start))

        return Rows(self.shape, read, has_gaps=self.has_gaps, adapter=self.adapter)

    def gathered(self, count: int) -> "Rows":
        """A table of up to `count` rows: from all over the data if it can seek, and otherwise the first."""
        if self.count and self.select:
            return self.like(self.select(np.linspace(0, self.count - 1, min(count, self.count)).astype(int)))
        return self.like(join(list(self.first(count).chunks())))

    def hold_out(self, wanted: int, count: int, sample: Chunk, rng: np.random.Generator) -> tuple["Rows", "Rows"]:
        """Training rows, and about `wanted` of the `count` held out. A stream's are among its `sample`."""
        if select := self.select:
            chosen, rest = map(np.sort, np.split(rng.permutation(count), [wanted]))
            training = Rows.seekable(self.shape, len(rest), lambda index: select(rest[index]), has_gaps=self.has_gaps)
            training = training if self.table is None else training.gathered(len(rest))
            return training, self.like(select(chosen))
        # A stream may come in another order each time, so its rows are told apart by their values.
        mixer = rng.integers(2**63, size=math.prod(self.shape), dtype="uint64")

        def hashes(chunk: Chunk) -> np.ndarray:
            return (np.nan_to_num(chunk.x).astype("float32").view("uint32") * mixer).sum(axis=1)

        hashed = hashes(sample)
        values, counts = np.unique(hashed, return_counts=True)
        rare = rng.permutation(values[counts <= max(1, wanted // 20)])  # one common row must not be the whole judge
        chosen = rare[: min(wanted, len(rare) // 10)]
        if not len(chosen):  # too few distinct rows to spare any
            return self, self.like(sample).gathered(wanted)

        def read(size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
            return rechunk((chunk.select(~np.isin(hashes(chunk), chosen)) for chunk in self.read(size, rng)), size)

        return dataclasses.replace(self, read=read), self.like(sample.select(np.isin(hashed, chosen)))

    def transformed(self, function: Callable[[Chunk], Chunk], shape: tuple[int, ...] | None = None) -> "Rows":
        """`function` of each chunk: computed now if the result fits, otherwise on every pass."""
        rows = self if shape is None else Rows(shape, self.read, self.count, None, None, self.batch_size)
        rows = dataclasses.replace(rows, endless=self.endless)
        if self.table and len(self.table.x) * math.prod(rows.shape) * self.table.x.itemsize <= RESIDENT_BYTES:
            new = Rows.from_table(function(self.table), ())
            return dataclasses.replace(rows, read=new.read, select=new.select, table=new.table)
        select = (own := self.select) and (lambda index: function(own(index)))
        return dataclasses.replace(rows, read=lambda *how: map(function, self.read(*how)), select=select, table=None)

    def checked(self, check: Callable[[Chunk], object]) -> "Rows":
        """Checks a table now, and each chunk of a stream as it is read."""
        if self.table is None:
            return self.transformed(lambda chunk: (check(chunk), chunk)[1])
        check(self.table)
        return self

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> "Rows":
        """`function` of each row, without targets."""
        return self.transformed(lambda chunk: Chunk(function(chunk.x), None, chunk.weight), shape)


def selections(count: int, size: int, rng: np.random.Generator | None) -> Iterator[slice | np.ndarray]:
    order = None if rng is None else rng.permutation(count)
    for start in range(0, count, size):
        yield slice(start, start + size) if order is None else order[start : start + size]
