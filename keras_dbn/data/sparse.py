"""Sparse matrices, without making them dense."""

from collections.abc import Iterator
from typing import Any

import numpy as np

_PACKED_VALUES = 2**15


def check_stored(x: Any) -> None:
    """Conversion would add up entries that are stored twice, which is right for counts but not for ratings."""
    entries = x.tocoo()
    places = np.sort(entries.row.astype("int64") * x.shape[1] + entries.col)
    if (repeated := places[1:][places[1:] == places[:-1]]).size:
        row, column = divmod(int(repeated[0]), x.shape[1])
        raise ValueError(f"The matrix stores several values at row {row}, column {column}. Keep one for each place.")


def dense(x: Any, absent: float, dtype: Any) -> np.ndarray:
    """A CSR matrix with `absent` wherever nothing is stored."""
    rows = np.full(x.shape, absent, dtype)
    rows[np.repeat(np.arange(x.shape[0]), np.diff(x.indptr)), x.indices] = x.data
    return rows


def packed(x: Any, dtype: str) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Row numbers, and those rows' columns and values, padded with NaN to one of a few shapes."""
    lengths = np.diff(x.indptr)
    widths = 2 ** np.ceil(np.log2(np.maximum(lengths, 32))).astype(int)
    for width in np.unique(widths):
        own, most = np.flatnonzero(widths == width), max(1, _PACKED_VALUES // width)
        size = min(most, 4 ** int(np.ceil(np.log2(len(own)) / 2)))
        for start in range(0, len(own), size):
            numbers = np.resize(own[start : start + size], size)
            is_stored = np.arange(width) < lengths[numbers, None]
            columns, values = np.zeros(is_stored.shape, "int64"), np.full(is_stored.shape, np.nan, dtype)
            at = (x.indptr[numbers, None] + np.arange(width))[is_stored]
            columns[is_stored], values[is_stored] = x.indices[at], x.data[at]
            yield numbers, columns, values
