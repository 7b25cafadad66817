"""Inputs whose columns each take one of a few values. Those are tried in turn, since there is no slope to climb."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keras_dbn.units import Categorical, Table, Units

Activations = Callable[[np.ndarray], np.ndarray]
_SHOWN_QUANTILES = (0.1, 0.5, 0.9)
_MOST_CLASSES, _SWEEPS = 50, 3


class Choices(NamedTuple):
    """For each choice, the column that it sets, the features that this has, and their values."""

    columns: np.ndarray
    features: np.ndarray
    values: np.ndarray
    rates: np.ndarray

    @classmethod
    def of(cls, units: Units, width: int) -> "Choices | None":
        if isinstance(units, Categorical):
            size, numbers = units.num_classes, np.arange(width)
            features = (numbers - numbers % size)[:, None] + np.arange(size)
            return cls(numbers // size, features, np.eye(size)[numbers % size], np.full(width, 1 / size))
        if not isinstance(units, Table):
            return None
        found = []
        for feature, column in enumerate(units.columns):
            rates, knots = np.array(column.rates), np.array(column.knots) + (units.origin or [0] * width)[feature]
            shown = np.sort(np.argsort(-rates, kind="stable")[:_MOST_CLASSES])
            if column.kind == "number" and len(knots) > len(_SHOWN_QUANTILES):
                shown = np.unique(np.searchsorted(rates.cumsum(), _SHOWN_QUANTILES))
                shown = shown if len(shown) > 1 else np.unique([0, *shown, len(knots) // 2])
            found += [(feature, knots[knot], rates[knot]) for knot in shown]
        columns, values, rates = map(np.array, zip(*found, strict=True))
        return cls(columns, columns[:, None], values[:, None], rates)

    def tried(self, row: np.ndarray, chosen: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A copy of the flat `row` for each choice."""
        rows = np.tile(row, (len(self.values[chosen]), 1))
        np.put_along_axis(rows, self.features[chosen], self.values[chosen], axis=1)
        return rows

    def random_rows(self, count: int, rng: np.random.Generator) -> np.ndarray:
        rows = np.empty((count, self.features.max() + 1), "float32")
        for column in np.unique(self.columns):
            own = np.flatnonzero(self.columns == column)
            drawn = rng.choice(own, count, p=self.rates[own] / self.rates[own].sum())
            np.put_along_axis(rows, self.features[drawn], self.values[drawn], axis=1)
        return rows

    def responses(self, activations: Activations, rows: np.ndarray) -> np.ndarray:
        """For each choice and unit, its effect on these rows, beside the column's other choices."""
        effects = np.mean([activations(self.tried(row)) for row in rows], axis=0)
        for column in np.unique(self.columns):
            own = self.columns == column
            effects[own] -= np.average(effects[own], axis=0, weights=self.rates[own])
        return effects

    def optima(
        self, activations: Activations, chosen: np.ndarray, restarts: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Random rows, with one column after another set to what most raises their unit, and what that reaches."""
        rows, units = np.tile(self.random_rows(restarts, rng), (len(chosen), 1)), np.repeat(chosen, restarts)
        numbers = np.arange(len(rows))
        for column in np.tile(np.unique(self.columns), _SWEEPS):
            own = np.flatnonzero(self.columns == column)
            tried = np.repeat(rows[:, None], len(own), axis=1)
            tried[:, :, self.features[own[0]]] = self.values[own]
            scores = activations(tried.reshape(-1, rows.shape[1])).reshape(len(rows), len(own), -1)
            rows = tried[numbers, scores[numbers, :, units].argmax(axis=1)]
        return rows, activations(rows)[numbers, units]
