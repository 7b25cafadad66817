"""Reads arrays, frames, sparse matrices, `tf.data`, `PyDataset` and `DataLoader` as `Rows`."""

import dataclasses
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import scipy.sparse

from keras_dbn import settings
from keras_dbn.data import checks, rows, sparse
from keras_dbn.data.adapter import Adapter, find_origin
from keras_dbn.data.rows import Chunk, Rows
from keras_dbn.data.schema import Schema, as_pandas, is_frame, matched

_FEATURE_KEYS = ("image", "features", "x")
_INFINITE_CARDINALITY = -1


def is_stream(x: Any) -> bool:
    is_array = hasattr(x, "__array__") or scipy.sparse.issparse(x) or isinstance(x, list | tuple | Mapping)
    return not is_array and (isinstance(x, Iterable | keras.utils.PyDataset) or callable(x))


@dataclasses.dataclass(slots=True)
class Reader:
    """Turns the user's data into `Rows` for one model."""

    dtype: str
    adapter: Adapter = dataclasses.field(default_factory=Adapter)
    """The model's. Its shape, if it has one, also settles whether a dataset is batched."""
    takes_targets: bool = False
    """Whether a `y` as wide as `x` is the reconstruction target. Any other `y` is labels, and unused."""
    finds_origin: bool = False
    """Whether the model can take on an origin that the data suggests."""
    find_schema: Callable[[Any], Schema] | None = None
    """For a frame, if the model has no schema and can take one on."""
    most_dense_bytes: int = 2**27
    """A sparse matrix up to this size is made dense once, so that training need not wait for the host."""

    def read(self, x: Any, y: Any = None, weight: Any = None, observed: Any = None) -> Rows:
        """The result is always a new object."""
        if isinstance(x, Rows):
            return dataclasses.replace(x)
        if x is None or (isinstance(x, str | os.PathLike | Mapping) and not scipy.sparse.issparse(x)):
            advice = "Read files with `keras_dbn.datasets.load`, and take one split or array from a dictionary."
            raise ValueError(f"Expected an array, a data frame or a dataset. Received: {type(x).__name__}. {advice}")
        if stored := self._for_stored(x, observed):
            return stored._from_arrays(x, y, weight, None, True)
        x, observed = with_gaps(x, observed)
        has_gaps = observed is not None
        if isinstance(observed, str):
            if observed != "nan":
                raise ValueError(f'`observed` must be a mask, "nan" or "stored". Received: observed={observed!r}')
            observed = None
        if not is_stream(x):
            return self._from_arrays(x, y, weight, observed, has_gaps)
        if y is not None or weight is not None or observed is not None:
            raise ValueError(
                "A dataset must bring its own targets, weights and gaps: yield `(x, y, sample_weight)`, "
                'and mark missing values with NaN and `observed="nan"`.'
            )
        if isinstance(x, Iterator):
            raise ValueError(
                "A generator or iterator can be read only once, but training reads the data many times. "
                "Pass a function that makes a new one, such as `lambda: batches(path)`, or a dataset."
            )
        stream = self._from_tf_data(x) if hasattr(x, "element_spec") else self._from_batches(_opener(x))
        endless = stream.endless or (isinstance(x, keras.utils.PyDataset) and x.num_batches is None)
        return dataclasses.replace(stream, has_gaps=has_gaps or stream.has_gaps, endless=endless)

    def _for_stored(self, x: Any, observed: Any) -> "Reader | None":
        """The reader for a sparse matrix in which only the stored entries are known."""
        is_asked, is_sparse = isinstance(observed, str) and observed == "stored", scipy.sparse.issparse(x)
        if is_asked and not is_sparse:
            raise ValueError('`observed="stored"` needs a SciPy sparse matrix. In an array, mark the gaps with NaN.')
        if not (is_asked or (is_sparse and self.adapter.only_stored and isinstance(observed, str | None))):
            return None
        sparse.check_stored(x)
        return dataclasses.replace(self, adapter=dataclasses.replace(self.adapter, absent=math.nan))

    def read_split(self, data: tuple[Any, ...], validation: Any, split: float) -> tuple[Rows, Rows | None]:
        """Training and validation rows from `(x, y, sample_weight, observed)`. A split takes the last rows."""
        x, y, weight, observed = data
        if (stored := self._for_stored(x, observed)) and not self.adapter.only_stored:
            return stored.read_split(data, validation, split)
        if validation is not None or not split:
            training = self.read(*data)
            reader = dataclasses.replace(self, adapter=training.adapter, finds_origin=False, find_schema=None)
            gaps = "nan" if training.has_gaps else None
            return training, None if validation is None else reader.read(*_unpack(validation), gaps)
        if is_stream(x):
            raise ValueError("`validation_split` needs an array. For a dataset, pass `validation_data`.")
        given, observed = with_gaps(x, observed)
        x, adapter = self._array(given, observed)
        y, observed = adapter.arranged_if_alike(y), "nan" if is_frame(given) and np.isnan(x).any() else observed
        reader = dataclasses.replace(self, adapter=adapter, finds_origin=False)
        cut = math.floor(x.shape[0] * (1 - settings.check_between("validation_split", split, 0, 1)))
        if not 0 < cut < x.shape[0]:
            raise ValueError(f"`validation_split={split}` of {x.shape[0]} rows leaves one side empty.")
        if observed is not None and not isinstance(observed, str):
            observed = checks.as_mask(observed, x.shape)

        def side(rows: slice) -> Rows:
            given = (x, y, weight, observed)
            return reader.read(*(one if one is None or isinstance(one, str) else one[rows] for one in given))

        return side(slice(cut)), side(slice(cut, None))

    def _array(self, given: Any, observed: Any = None) -> tuple[Any, Adapter]:
        """The values in the model's column order, and the adapter to read them by."""
        known = self.adapter
        if is_frame(given) and self.find_schema and not known.schema:
            checks.check_has_rows(given.shape)
            known = dataclasses.replace(known, schema=self.find_schema(given))
        x, origin = checks.as_array(known.arranged(given)), known.origin
        checks.check_has_rows(x.shape)
        if self.finds_origin:
            is_mask = observed is not None and not isinstance(observed, str)
            origin = find_origin(x, self.dtype, checks.as_mask(observed, x.shape) if is_mask else None)
        fits = origin is None or origin.size == math.prod(x.shape[1:])  # if not, the width check will say so
        return x, Adapter(x.shape[1:], known.schema, origin if fits else None, known.absent)

    def _targets(self, x: Any, y: Any) -> Any:
        if y is None or y is x or not self.takes_targets or isinstance(y, Mapping):
            return None
        shape = tuple(np.shape(y))
        if shape[:1] != x.shape[:1]:
            raise ValueError(f"`x` has {x.shape[0]} rows but `y` has shape {shape}. Give one `y` for each row.")
        if len(shape) < 2 or math.prod(shape) != math.prod(x.shape):
            return None
        y = checks.as_array(y, "y")
        checks.check_not_labels(x, y)
        return y

    def _flat(self, x: Any, adapter: Adapter) -> np.ndarray:
        if not isinstance(x, np.ndarray):
            x = sparse.dense(x, adapter.absent, self.dtype if adapter.origin is None else "float64")
        x = x.reshape(len(x), math.prod(x.shape[1:]))
        if adapter.origin is None and x.dtype == self.dtype:
            return np.ascontiguousarray(x)
        with np.errstate(over="ignore"):  # the value checks report it
            return np.asarray(x if adapter.origin is None else x - adapter.origin.astype("float64"), self.dtype, "C")

    def _chunk(self, adapter: Adapter, x: Any, y: Any, weight: np.ndarray | None) -> Chunk:
        target = None if y is None else self._flat(y, adapter)
        return Chunk(self._flat(x, adapter), target, self._weights(weight, x.shape[0]))

    def _weights(self, weight: np.ndarray | None, count: int) -> np.ndarray:
        return np.ones(count, self.dtype) if weight is None else weight.astype(self.dtype)

    def _from_arrays(self, given: Any, y: Any, weight: Any, observed: Any, has_gaps: bool) -> Rows:
        x, adapter = self._array(given, observed)
        y = None if y is given else self._targets(x, adapter.arranged_if_alike(y))
        weight = None if weight is None else checks.as_weights(weight, x.shape[0])
        mask = None if observed is None else checks.as_mask(observed, x.shape)
        has_gaps = has_gaps or (is_frame(given) and bool(np.isnan(x).any()))

        def select(index: slice | np.ndarray) -> Chunk:
            chunk = self._chunk(adapter, *(None if one is None else one[index] for one in (x, y, weight)))
            if mask is None:
                return chunk
            known = mask[index].reshape(chunk.x.shape)
            checks.finite_range(np.where(known, chunk.x, 0))
            return chunk._replace(x=np.where(known, chunk.x, np.nan))

        size, most = math.prod(x.shape) * np.dtype(self.dtype).itemsize, rows.RESIDENT_BYTES
        others: dict[str, Any] = {"has_gaps": has_gaps, "adapter": adapter}
        if scipy.sparse.issparse(x):
            most = self.most_dense_bytes
            is_as_stored = y is None and mask is None and adapter.origin is None and not np.isnan(x.data).any()
            if is_as_stored and has_gaps == self.adapter.only_stored:
                others["sparse"] = Chunk(x, None, self._weights(weight, x.shape[0]))
        if size <= most and not isinstance(x, np.memmap):
            return Rows.from_table(select(slice(None)), x.shape[1:], **others)
        return Rows.seekable(x.shape[1:], x.shape[0], select, **others)

    def _from_batches(self, open_batches: Callable[[int | None], Iterable[Any]], fresh: bool = False) -> Rows:
        """`open_batches` is told the chunk size that will be asked for, or None for the source's own.

        Batches are copied unless they are known to be `fresh`, since a source may refill one buffer.
        """
        first = next(iter(open_batches(None)), None)
        if first is None:
            raise ValueError("The dataset is empty. Pass one that yields at least one batch of rows.")
        given = _unpack_batch(first)[0]
        first, adapter = self._array(given)
        batch_shape = first.shape
        if adapter.schema and not self.adapter.schema:
            adapter = dataclasses.replace(adapter, schema=adapter.schema.of_stream())

        def convert(batch: Any) -> Chunk:
            x, y, weight = _unpack_batch(batch)
            x = checks.as_array(adapter.arranged(x))
            checks.check_width(x.shape[1:], batch_shape[1:], "the dataset's first batch")
            weight = None if weight is None else checks.as_weights(weight, x.shape[0])
            chunk = self._chunk(adapter, x, self._targets(x, adapter.arranged_if_alike(y)), weight)
            return chunk if fresh else chunk.map(np.copy)

        def read(size: int, _: object) -> Iterator[Chunk]:
            return rows.rechunk(map(convert, open_batches(size)), size)

        has_gaps = is_frame(given) or (scipy.sparse.issparse(given) and self.adapter.only_stored)
        return Rows(batch_shape[1:], read, batch_size=batch_shape[0], has_gaps=has_gaps, adapter=adapter)

    def _from_tf_data(self, dataset: Any) -> Rows:
        endless = int(dataset.cardinality()) == _INFINITE_CARDINALITY
        batched = self._is_batched(dataset.element_spec)
        if keras.tree.is_nested(dataset.element_spec):
            # Labels may be text or ragged, which would fail to batch or convert.
            dataset = dataset.map(lambda *element: self._used_members(element, batched))

        def open_batches(size: int | None) -> Iterable[Any]:
            if size is None:
                return (dataset if batched else dataset.batch(1)).as_numpy_iterator()
            return (dataset.rebatch(size) if batched else dataset.batch(size)).prefetch(1).as_numpy_iterator()

        stream = self._from_batches(open_batches, fresh=True)
        return dataclasses.replace(stream, endless=endless, batch_size=stream.batch_size if batched else None)

    def _used_members(self, element: tuple[Any, ...], batched: bool) -> tuple[Any, Any, Any]:
        x, y, weight = _unpack_batch(element[0] if len(element) == 1 else element)
        is_target = self.takes_targets and hasattr(y, "shape") and len(y.shape) > batched
        return x, y if is_target else None, weight

    def _is_batched(self, spec: Any) -> bool:
        shape = _unpack_batch(spec)[0].shape
        if shape.rank is None or shape.rank == 0:
            raise ValueError(f"The dataset's elements have shape {shape}. Give them one with `tf.ensure_shape`.")
        if shape.rank == 1 or shape[0] is None:
            return shape.rank > 1
        leading = [leaf.shape[:1] for leaf in keras.tree.flatten(spec) if hasattr(leaf, "shape")]
        if any(size != shape[:1] for size in leading):
            return False
        if self.adapter.shape:
            return shape[1:].num_elements() in (None, math.prod(self.adapter.shape))
        if any(len(getattr(leaf, "shape", ())) == 1 for leaf in keras.tree.flatten(spec)):
            return True  # a label for each row
        raise ValueError(
            f"The dataset's elements of shape {shape} could be single rows or batches of {shape[0]}. "
            "Call `.batch(n)` on it without `drop_remainder`, or `build` the model first."
        )


def with_gaps(x: Any, observed: Any) -> tuple[Any, Any]:
    """A frame takes in its mask, so that what stands under that is never read."""
    if not is_frame(x) or observed is None or isinstance(observed, str):
        return x, observed
    frame = as_pandas(x)
    if is_frame(observed):
        observed = as_pandas(observed)
        observed = observed[matched(list(frame), list(frame), list(observed), "`observed`")]
    return frame.where(checks.as_mask(observed, frame.shape)), "nan"


def _unpack(data: Any) -> tuple[Any, Any, Any]:
    is_list_of_batches = isinstance(data, list) and data and len(getattr(data[0], "shape", ())) > 1
    is_pack = (isinstance(data, tuple) or is_list_of_batches) and 1 <= len(data) <= 3
    x, y, weight, *_ = (*data, None, None) if is_pack else (data, None, None)
    return x, y, weight


def _unpack_batch(batch: Any) -> tuple[Any, Any, Any]:
    x, y, weight = _unpack(batch)
    if isinstance(x, Mapping):
        keys = [key for key in _FEATURE_KEYS if key in x] or list(x)
        if len(keys) != 1:
            raise ValueError(
                f"The dataset yields dictionaries with the keys {list(x)}. Select the features, "
                f"as in `dataset.map(lambda row: row[{keys[0]!r}])`."
            )
        x = x[keys[0]]
    return x, y, weight


def _opener(source: Any) -> Callable[[int | None], Iterable[Any]]:
    if isinstance(source, keras.utils.PyDataset):

        def one_epoch(size: int | None) -> Iterator[Any]:
            source.on_epoch_begin()
            count = source.num_batches
            yield from (source[i] for i in (itertools.count() if count is None else range(count)))
            source.on_epoch_end()

        return one_epoch
    return lambda size: source() if callable(source) else source
