"""What training carries from step to step besides the weights."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_dbn.backend import Tensor, backend, noise


def _variable(name: str, value: np.ndarray) -> keras.Variable:
    return keras.Variable(lambda *_, **__: value, value.shape, value.dtype.name, False, autocast=False, name=name)


class TrainingState:
    """Variables that are saved with a model but are not among its weights.

    Keras does not look inside this object, so chains and counters stay out of `summary`, `get_weights`,
    exports and the models that hold a layer.
    """

    def __init__(self, seed: int) -> None:
        self.epoch = 0
        self.key = _variable("key", noise.make_key(seed))
        self.steps = _variable("steps", np.zeros((), backend.index))
        self.extra_decay = _variable("extra_decay", np.zeros((), "float32"))
        """What the data needs beyond the default optimizer's `kernel_decay`."""
        self.carried: dict[str, keras.Variable] = {}
        """The rule's own."""
        self._sampling_calls = 0

    @property
    def variables(self) -> dict[str, keras.Variable]:
        return {"key": self.key, "steps": self.steps, "extra_decay": self.extra_decay} | self.carried

    def carry(self, initial: Mapping[str, np.ndarray]) -> None:
        """Takes a rule's entries, and keeps the values of those that it has already."""
        kept = {name: old for name, old in self.carried.items() if name in initial and old.shape == initial[name].shape}
        self.carried = {name: kept[name] if name in kept else _variable(name, initial[name]) for name in initial}

    def values(self) -> dict[str, Tensor]:
        return {name: variable.value for name, variable in self.carried.items()}

    def assign(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self.carried[name].assign(value)

    def step_count(self) -> int:
        return int(backend.to_numpy(self.steps))

    def _words(self) -> list[int]:
        return backend.to_numpy(self.key).astype("uint32").tolist()

    def shuffler(self, *position: int) -> np.random.Generator:
        """Depends only on saved state, so a resumed epoch sees the same order."""
        return np.random.default_rng([*self._words(), *position])

    def sampling_key(self, seed: int | None, is_seeded: bool) -> np.ndarray:
        """A new key for each call, apart from training's noise; or the one that `seed` fixes."""
        if seed is not None or not is_seeded:
            return noise.make_key(noise.resolve_seed(seed), 0)
        self._sampling_calls += 1
        return noise.make_key(*self._words(), self._sampling_calls)

    def save(self, store: Any) -> None:
        store["epoch"] = self.epoch
        for name, variable in self.variables.items():
            store[name] = backend.to_numpy(variable)

    def load(self, store: Any) -> None:
        """Skips chains that another sampler made: the weights are still good."""
        self.epoch = int(np.asarray(store["epoch"]))
        saved = set(store.keys())
        for name, variable in self.variables.items():
            if name in saved and store[name].shape == tuple(variable.shape):
                variable.assign(np.asarray(store[name]).astype(variable.dtype))
