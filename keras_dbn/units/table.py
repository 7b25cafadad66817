"""`Table` units: what they learn about the columns. `knots.py` has their maths."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from keras_dbn import settings
from keras_dbn.backend import Tensor
from keras_dbn.data.schema import Schema
from keras_dbn.data.sizes import power_above
from keras_dbn.data.stats import DataStats
from keras_dbn.units.base import Units
from keras_dbn.units.bins import DRAWN_VALUES, Bins
from keras_dbn.units.knots import COLUMN_ARRAYS, BlockShape, Knots

_IMPOSSIBLE = -1e9
_SHOWN_QUANTILES, _MOST_SHOWN_CLASSES = (0.1, 0.5, 0.9), 50


def _grouped(columns: Sequence[Bins]) -> list[list[int]]:
    """The features of each block: those of one kind whose numbers of knots are within a factor of two."""

    def family(feature: int) -> tuple[bool, int]:
        return columns[feature].kind == "category", max(2, (len(columns[feature].knots) - 1).bit_length())

    return [list(group) for _, group in itertools.groupby(sorted(range(len(columns)), key=family), family)]


def _block_arrays(columns: Sequence[Bins], features: list[int], shape: BlockShape) -> dict[str, np.ndarray]:
    """The arrays that `shape.arrays` names, for these columns."""
    arrays = {name: np.zeros(size) for name, size in shape.arrays().items()}
    arrays["log_rates"][:] = _IMPOSSIBLE
    for row, feature in enumerate(features):
        one = columns[feature]
        own = {"knots": one.knots, "rates": one.rates, "log_rates": np.log(one.rates), "log_widths": one.log_widths()}
        own |= {"mean": one.mean, "is_number": one.kind == "number", "features": feature}
        if shape.is_ordered:
            basis, drawn = (
                one.basis(),
                np.reshape(one.quantiles or np.repeat(one.knots, DRAWN_VALUES), (-1, DRAWN_VALUES)),
            )
            own |= {"basis": basis, "inverse": np.linalg.pinv(basis - basis.mean(axis=0), 1e-7)}
            own |= {"slopes": 1 / np.diff(one.knots), "quantiles": np.column_stack([drawn, drawn[:, -1]])}
            own |= {"continuous": one.continuous}
        for name, values in own.items():
            arrays[name][(row, *map(slice, np.shape(values)))] = values
    return arrays


@settings.register
@dataclasses.dataclass(frozen=True)
class Table(Knots):
    """Each column takes one of a few values: its classes, or knots along a number's own distribution.

    A feature holds a number or the number of a class. A zero field gives the columns' own distributions, and a zero
    state says nothing about a column. The first `fit` finds `columns`.
    """

    columns: tuple[Bins, ...] = dataclasses.field(default=(), repr=False)
    origin: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """What the model subtracts from very large values before it rounds them."""

    def __post_init__(self) -> None:
        blocks = [[self.columns[feature] for feature in group] for group in _grouped(self.columns)]
        shapes = [(own[0].kind != "category", len(own), max(2, *(len(one.knots) for one in own))) for own in blocks]
        object.__setattr__(self, "shapes", self.shapes or tuple(shapes))

    @classmethod
    def of(cls, stats: DataStats, schema: Schema | None, origin: np.ndarray | None) -> "Table":
        """The units of this data, in blocks of rounded sizes, so that tables of the same columns share programs."""
        x, y, weight = stats.sample
        columns, weight = [], weight / weight[weight > 0].mean()
        for feature, values in enumerate((x if y is None else y).T):
            known, column = ~np.isnan(values) & (weight > 0), schema.used[feature] if schema else None
            data = values[known].astype("float64"), weight[known].astype("float64")
            is_class = column and column.classes
            columns.append(
                Bins.of_classes(*data, len(column.classes), column.kind) if is_class else Bins.of_numbers(*data)
            )
        shapes = [
            (is_ordered, count, power_above(size, 2) if size <= 16 else size + -size % (power_above(size, 2) // 4))
            for is_ordered, count, size in cls(tuple(columns)).shapes
        ]
        return cls(tuple(columns), () if origin is None else tuple(origin.tolist()), shapes=tuple(shapes))

    @functools.cached_property
    def _arrays(self) -> list[dict[str, np.ndarray]]:
        blocks = zip(_grouped(self.columns), self.shapes, strict=True)
        return [_block_arrays(self.columns, features, BlockShape(*shape)) for features, shape in blocks]

    def in_programs(self) -> tuple[Units, dict[str, np.ndarray]]:
        by_column = {
            "place": np.concatenate(_grouped(self.columns)).argsort(),
            "mean": [one.mean for one in self.columns],
            "error_scale": [1 / one.std if one.kind == "number" else 1 for one in self.columns],
            "is_number": [one.kind == "number" for one in self.columns],
            "lowest": [one.knots[0] for one in self.columns],
            "highest": [one.knots[-1] for one in self.columns],
        }
        arrays = [*(array for block in self._arrays for array in block.values()), *map(by_column.get, COLUMN_ARRAYS)]
        return Knots(shapes=self.shapes), {"table": np.concatenate(arrays, axis=None)}

    def state_features(self, features: int) -> np.ndarray:
        if features != len(self.columns):
            raise ValueError(
                f"These Table units have {len(self.columns)} columns, and the rows have {features}. "
                "They take their columns from the data: call `fit` on a new model before you build it or use it."
            )
        return np.concatenate(
            [np.repeat(own, shape[2]) for own, shape in zip(_grouped(self.columns), self.shapes, strict=True)]
        )

    def probabilities(self, v: np.ndarray) -> list[np.ndarray]:
        """For each column, the probabilities of its knots under the states `v`, as (rows, knots)."""
        found, owners = {}, self.state_features(len(self.columns))
        for block in self._arrays:
            for row, feature in enumerate(block["features"].astype(int)):
                own = v[:, owners == feature]
                p = (own @ block["inverse"][row] if "inverse" in block else own) + block["rates"][row]
                found[feature] = p.clip(0, 1)[:, : len(self.columns[feature].knots)].astype(v.dtype)
        return [found[feature] for feature in range(len(self.columns))]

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

    def learned_range(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ends = np.array([(one.knots[0], one.knots[-1], one.rows) for one in self.columns]).T
        # About 2 / rows of new values are records. Five times that is rare, even after outliers were cut off.
        return ends[0], ends[1], 10 / (ends[2] + 10) + 0.002

    def data_bounds(self) -> None:
        return None

    def fence(self, stats: DataStats) -> None:
        """A value beyond the last knot counts as that knot already."""

    def data_origin(self, read: Callable[[str], Tensor]) -> Tensor | None:
        return np.array(self.origin) if self.origin else None
