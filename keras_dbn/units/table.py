"""`Table` units: what they learn about the columns. `knots.py` has their maths."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.data import Adapter, DataStats, power_above
from keras_dbn.units.base import Units
from keras_dbn.units.bins import DRAWN_VALUES, Bins
from keras_dbn.units.knots import Knots

_IMPOSSIBLE = -1e9
_SHOWN_QUANTILES, _MOST_SHOWN_CLASSES = (0.1, 0.5, 0.9), 50


def _grouped(columns: Sequence[Bins]) -> list[list[int]]:
    """The features of each block: those of one kind whose numbers of knots are within a factor of two."""

    def family(feature: int) -> tuple[bool, int]:
        return columns[feature].kind == "category", max(2, (len(columns[feature].knots) - 1).bit_length())

    return [list(group) for _, group in itertools.groupby(sorted(range(len(columns)), key=family), family)]


def _arrays_of(column: Bins, size: int) -> dict[str, np.ndarray]:
    """What `knots.py` needs of one column, padded to `size` knots."""

    def padded(values: Any, filler: float = 0.0) -> np.ndarray:
        return np.pad(np.asarray(values, float), (0, size - len(values)), constant_values=filler)

    arrays = {"knots": padded(column.knots), "rates": padded(column.rates), "log_widths": padded(column.log_widths())}
    arrays |= {"log_rates": padded(np.log(column.rates), _IMPOSSIBLE), "mean": np.array(column.mean)}
    if column.kind != "category":
        drawn = np.reshape(column.quantiles or np.repeat(column.knots, DRAWN_VALUES), (-1, DRAWN_VALUES))
        arrays["quantiles"] = np.pad(drawn, [(0, size - len(drawn)), (0, 1)], "edge")
        arrays |= {"basis": padded(basis := column.basis()), "slopes": padded(1 / np.diff(column.knots))}
        arrays["inverse"] = padded(np.linalg.pinv(basis - basis.mean(axis=0), 1e-7))
    return arrays | {"is_number": np.array(column.kind == "number"), "continuous": np.array(column.continuous)}


@settings.component
class Table(Knots):
    """Each column takes one of a few values: its classes, or knots along a number's own distribution.

    A feature holds a number or the number of a class. A zero field gives the columns' own distributions, and a zero
    state says nothing about a column. The first `fit` finds `columns`.
    """

    columns: tuple[Bins, ...] = dataclasses.field(default=(), repr=False)
    origin: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """What the model subtracts from very large values before it rounds them."""

    def __post_init__(self) -> None:
        tight = (max(2, *(len(self.columns[one].knots) for one in group)) for group in _grouped(self.columns))
        object.__setattr__(self, "sizes", self.sizes or tuple(tight))

    @classmethod
    def of(cls, stats: DataStats, adapter: Adapter) -> "Table":
        """The units of this data, in blocks of rounded sizes, so that tables of the same columns share programs."""
        x, y, weight = stats.sample
        bins, weight = [], weight / weight[weight > 0].mean()
        for feature, values in enumerate((x if y is None else y).T):
            known, column = ~np.isnan(values) & (weight > 0), adapter.schema and adapter.schema.used[feature]
            data = values[known].astype("float64"), weight[known].astype("float64")
            classes = (len(column.classes), column.kind) if column and column.classes else None
            bins.append(Bins.of_classes(*data, *classes) if classes else Bins.of_numbers(*data))
        steps = {size: power_above(size, 2) // (1 if size <= 16 else 4) for size in cls(tuple(bins)).sizes}
        sizes = tuple(size + -size % steps[size] for size in cls(tuple(bins)).sizes)
        return cls(tuple(bins), () if adapter.origin is None else tuple(adapter.origin.tolist()), sizes=sizes)

    @functools.cached_property
    def _sizes(self) -> dict[int, int]:
        """The number of units of each feature, in the order of the states."""
        return {one: size for group, size in zip(_grouped(self.columns), self.sizes, strict=True) for one in group}

    def in_programs(self) -> tuple[Units, dict[str, np.ndarray]]:
        """There are arrays with a value for each feature, and arrays for each block, whose names end in its number."""
        rows = [(one.mean, one.knots[0], one.knots[-1], one.kind == "number", 1 / one.std) for one in self.columns]
        arrays = dict(zip(("mean", "lowest", "highest", "is_number", "per_std"), np.array(rows).T, strict=True))
        for number, group in enumerate(_grouped(self.columns)):
            own = [_arrays_of(self.columns[one], self.sizes[number]) | {"features": np.array(one)} for one in group]
            arrays |= {f"{name}_{number}": np.stack([one[name] for one in own]) for name in own[0]}
        return Knots(sizes=self.sizes), arrays | {"place": np.argsort(list(self._sizes))}

    def state_features(self, features: int) -> np.ndarray:
        if features != len(self.columns):
            raise ValueError(
                f"These Table units have {len(self.columns)} columns, and the rows have {features}. "
                "They take their columns from the data: call `fit` on a new model before you build it or use it."
            )
        return np.repeat(list(self._sizes), list(self._sizes.values()))

    def unpadded_rows(self) -> np.ndarray | None:
        tight = Table(self.columns)._sizes
        kept = np.concatenate([np.arange(size) < tight[feature] for feature, size in self._sizes.items()])
        return None if kept.all() else kept

    def probabilities(self, v: np.ndarray) -> list[np.ndarray]:
        found, owners = [], self.state_features(len(self.columns))
        for feature, column in enumerate(self.columns):
            arrays, own = _arrays_of(column, self._sizes[feature]), v[:, owners == feature]
            p = (own @ arrays["inverse"] if "inverse" in arrays else own) + arrays["rates"]
            found.append(p.clip(0, 1)[:, : len(column.knots)].astype(v.dtype))
        return found

    def choices(self, width: int) -> tuple[np.ndarray, ...]:
        """The commonest classes, and a low, a middle and a high value of each number."""
        found = []
        for feature, column in enumerate(self.columns):
            rates, knots = np.array(column.rates), np.array(column.knots) + (self.origin or [0] * width)[feature]
            shown = np.sort(np.argsort(-rates, kind="stable")[:_MOST_SHOWN_CLASSES])
            if column.kind == "number" and len(knots) > len(_SHOWN_QUANTILES):
                shown = np.unique(np.searchsorted(rates.cumsum(), _SHOWN_QUANTILES))
                shown = shown if len(shown) > 1 else np.unique([0, *shown, len(knots) // 2])
            found += [(feature, knots[knot], rates[knot]) for knot in shown]
        columns, values, rates = map(np.array, zip(*found, strict=True))
        return columns, columns[:, None], values[:, None], rates

    def start(self, stats: DataStats) -> dict[str, Tensor]:
        return {}

    def learned_range(self) -> tuple[Any, Any, Any] | None:
        ends = np.array([(one.knots[0], one.knots[-1], one.rows) for one in self.columns]).T
        # About 2 / rows of new values are records. Five times that is rare, even after outliers were cut off.
        return (ends[0], ends[1], 10 / (ends[2] + 10) + 0.002) if self.columns else None

    def data_bounds(self) -> None:
        return None

    def fence(self, stats: DataStats) -> None:
        """A value beyond the last knot counts as that knot already."""

    def data_origin(self, read: Callable[[str], Tensor]) -> Tensor | None:
        return np.array(self.origin) if self.origin else None
