"""Inputs whose columns each take one of a few values. Those are tried in turn, since there is no slope to climb."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Activations = Callable[[np.ndarray], np.ndarray]
_SWEEPS = 3


class Choices(NamedTuple):
    """For each choice, the column that it sets, the features that this has, and their values."""

    columns: np.ndarray
    features: np.ndarray
    values: np.ndarray
    rates: np.ndarray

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

    def optima(self, activations: Activations, chosen: np.ndarray, restarts: int, rng: Any) -> np.ndarray:
        """Sets one column after another of random rows to what most raises their unit. Adds what they reach."""
        rows, units = np.tile(self.random_rows(restarts, rng), (len(chosen), 1)), np.repeat(chosen, restarts)
        numbers = np.arange(len(rows))
        for column in np.tile(np.unique(self.columns), _SWEEPS):
            own = np.flatnonzero(self.columns == column)
            tried = np.repeat(rows[:, None], len(own), axis=1)
            tried[:, :, self.features[own[0]]] = self.values[own]
            scores = activations(tried.reshape(-1, rows.shape[1])).reshape(len(rows), len(own), -1)
            rows = tried[numbers, scores[numbers, :, units].argmax(axis=1)]
        return np.column_stack([rows, activations(rows)[numbers, units]])
