"""The few sizes that arrays are padded to. Each new shape would cost a compiled program, which is never freed."""

import math
from collections.abc import Sequence

import numpy as np

# Past this many values, padding to a power of two would waste too much, so there are four sizes in each doubling.
_LARGE = 2**22


def pad(array: np.ndarray, size: int) -> np.ndarray:
    """`array` brought to `size` rows by repeating it."""
    return array if len(array) == size else array[np.arange(size) % len(array)]


def power_above(count: int, base: int) -> int:
    """The smallest power of `base` that is at least `count`."""
    return base ** math.ceil(math.log2(count) / math.log2(base))


def padded_count(count: int, width: int, smallest: int) -> int:
    """How many rows to pad `count` rows of `width` values to. All that fit in `smallest` values get one size."""
    if count * width <= smallest:
        return smallest // width
    size = power_above(count, 2)
    return size if count * width <= _LARGE else count + -count % max(1, size // 8)


def chunk_size(count: int, sizes: Sequence[int]) -> int:
    """The largest of the ascending `sizes` in whose chunks `count` rows waste at most a quarter; else the first."""
    return max((size for size in sizes if count + -count % size <= 1.25 * count), default=sizes[0])
