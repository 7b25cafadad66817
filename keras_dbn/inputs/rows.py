"""`Rows`: data that can be read again and again, in flat chunks of any size."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_dbn.inputs import checks

# Arrays up to this size are copied to the device once. Larger ones are read a chunk at a time.
RESIDENT_BYTES = 2**30
_CHUNK_VALUES = 2**18
_EXAMPLES = 100


class Chunk(NamedTuple):
    """Rows of shape (n, features), their reconstruction targets if those differ, and their weights."""

    x: np.ndarray
    y: np.ndarray | None
    weight: np.ndarray

    def map(self, function: Callable[[Any], Any]) -> "Chunk":
        return Chunk(function(self.x), None if self.y is None else function(self.y), function(self.weight))

    def select(self, rows: slice | np.ndarray) -> "Chunk":
        return self.map(lambda part: part[rows])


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


def pad(array: np.ndarray, size: int) -> np.ndarray:
    """`array` lengthened to `size` rows by repeating it, so that one compiled program serves."""
    return array if len(array) == size else array[np.arange(size) % len(array)]


class Survey(NamedTuple):
    """What one pass over the data shows of the targets. `mean` and `spread` are weighted, for each feature."""

    num_rows: int
    low: float
    high: float
    mean: np.ndarray
    spread: np.ndarray
    examples: np.ndarray
    """The first few rows."""


@dataclasses.dataclass(frozen=True)
class Rows:
    shape: tuple[int, ...]
    """The shape of one row."""
    read: Callable[[int, np.random.Generator | None], Iterator[Chunk]]
    """Yields chunks of the given size; shuffled, if given a generator and the source can seek."""
    table: Chunk | None = None
    """All the rows, if they are few enough to keep on the device."""
    batch_size: int | None = None
    """The batch size that a stream came with."""
    missing: bool = False
    """Whether NaN marks a missing entry instead of a fault."""
    endless: bool = False
    surveyed: Survey | None = None
    """What `survey` has found already, which saves a pass."""

    @classmethod
    def from_table(cls, table: Chunk, shape: tuple[int, ...], missing: bool = False) -> "Rows":
        def read(size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
            return map(table.select, selections(len(table.x), size, rng))

        return cls(shape, read, table, missing=missing)

    @classmethod
    def from_array(cls, x: np.ndarray) -> "Rows":
        """Flat rows that need no conversion."""
        return cls.from_table(Chunk(x, None, np.ones(len(x), x.dtype)), x.shape[1:])

    def chunks(self) -> Iterator[Chunk]:
        """The rows in order, in chunks that fit the processor's cache."""
        return self.read(max(1, _CHUNK_VALUES // math.prod(self.shape)), None)

    def first(self, count: int) -> "Rows":
        def read(size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
            for start, chunk in zip(range(0, count, size), self.read(size, None), strict=False):
                yield chunk.select(slice(count - start))

        return dataclasses.replace(self, read=read, table=None, endless=False)

    def checked(self, check: Callable[[Chunk], object]) -> "Rows":
        """Checks a table now, and each chunk of a stream as it is read."""
        if self.table is not None:
            check(self.table)
            return self

        def read(size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
            for chunk in self.read(size, rng):
                check(chunk)
                yield chunk

        return dataclasses.replace(self, read=read)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], width: int) -> "Rows":
        """`function` of each row: computed once if the result fits, otherwise on every pass."""
        table = self.table
        if table is not None and len(table.x) * width * table.x.itemsize <= RESIDENT_BYTES:
            return Rows.from_table(Chunk(function(table.x), None, table.weight), (width,))

        def read(size: int, rng: np.random.Generator | None) -> Iterator[Chunk]:
            return (Chunk(function(chunk.x), None, chunk.weight) for chunk in self.read(size, rng))

        return Rows((width,), read, batch_size=self.batch_size, endless=self.endless)

    def survey(self, limit: int | None = None) -> Survey:
        """Reads the data once, or about `limit` rows of a stream, and refuses NaN and infinity."""
        if self.surveyed:
            return self.surveyed
        count, low, high = 0, math.inf, -math.inf
        total, mean, squares = np.zeros((3, math.prod(self.shape)))
        for given, target, weight in self.chunks():
            x = given if target is None else target
            extremes = checks.finite_range(x, self.missing)
            if not count:
                examples = given[:_EXAMPLES].copy()
            count, low, high = count + len(x), min(low, extremes[0]), max(high, extremes[1])
            added, chunk_mean, chunk_squares = _moments(x, weight, self.missing)
            total = total + added
            share = added / np.where(total > 0, total, 1)
            squares = squares + chunk_squares + (chunk_mean - mean) ** 2 * (total - added) * share
            mean = mean + (chunk_mean - mean) * share
            if self.table is None and limit and count >= limit:
                break
        if not total.any():
            raise ValueError(
                f"There is nothing to learn from: the data gave {count} rows, and none has an observed "
                "value with a weight above zero. Check the data, `sample_weight` and `observed`."
            )
        return Survey(count, low, high, mean, np.sqrt(squares / np.where(total > 0, total, 1)), examples)


def selections(count: int, size: int, rng: np.random.Generator | None) -> Iterator[slice | np.ndarray]:
    order = None if rng is None else rng.permutation(count)
    for start in range(0, count, size):
        yield slice(start, start + size) if order is None else order[start : start + size]


def _moments(x: np.ndarray, weight: np.ndarray, missing: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's total weight, mean and weighted sum of squared deviations."""
    x = x.astype("float64")
    absent = np.isnan(x) if missing else None
    if absent is not None:
        x[absent] = 0
    total = weight.sum(dtype="float64") if absent is None else weight.astype("float64") @ ~absent
    # einsum, since a BLAS product would leave threads spinning against the backend's.
    mean = np.einsum("n,nf->f", weight.astype("float64"), x) / np.where(total > 0, total, 1)
    x -= mean
    if absent is not None:
        x[absent] = 0
    return total, mean, np.einsum("n,nf->f", weight.astype("float64"), np.square(x, out=x))
