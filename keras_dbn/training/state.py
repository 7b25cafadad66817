"""What training carries from step to step besides the weights."""

from typing import Any

import keras
import numpy as np

from keras_dbn import backend, noise


class TrainingState:
    """Variables that are saved with a model but are not among its weights.

    Keras does not look inside this object, so chains and counters stay out of `summary`, `get_weights`,
    exports and the models that hold a layer.
    """

    def __init__(self, seed: int | None) -> None:
        self.seed = noise.resolve_seed(seed)
        self.epoch = 0
        self.variables: dict[str, keras.Variable] = {}
        self.key = self.add("key", noise.make_key(self.seed))
        self.steps = self.add("steps", np.zeros((), "int32"))
        self._sampling_calls = 0

    def add(self, name: str, value: np.ndarray) -> keras.Variable:
        self.variables[name] = keras.Variable(
            lambda shape, dtype: value, value.shape, value.dtype.name, trainable=False, autocast=False, name=name
        )
        return self.variables[name]

    def step_noise(self) -> noise.Noise:
        """The noise of the current training step."""
        return noise.Noise(self.key.value).at(self.steps.value)

    def _words(self) -> list[int]:
        return backend.to_numpy(self.key).view("uint32").tolist()

    def shuffler(self) -> np.random.Generator:
        """Depends only on saved state, so a resumed epoch sees the same order."""
        return np.random.default_rng([*self._words(), int(backend.to_numpy(self.steps))])

    def sampling_key(self, seed: int | None = None) -> np.ndarray:
        """A new key for each call, apart from training's noise; or the one that `seed` fixes."""
        if seed is not None:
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
                variable.assign(np.asarray(store[name]))
