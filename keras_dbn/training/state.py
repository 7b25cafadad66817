"""What training carries from step to step besides the weights."""

import dataclasses
import itertools
import json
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
        self.key = _variable("key", noise.make_key(seed))
        self.steps = _variable("steps", np.zeros((), backend.index))
        self.extra_decay = _variable("extra_decay", np.zeros((), "float32"))
        """What the data needs beyond the default optimizer's `kernel_decay`."""
        self.carried: dict[str, keras.Variable] = {}
        """The rule's own state, such as its chains."""
        self._sampling_calls = itertools.count(1)  # safe for threads to share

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
        """A generator to shuffle rows with. It depends only on saved state, so a resumed epoch sees the same order."""
        return np.random.default_rng([*self._words(), *position])

    def next_sampling_key(self) -> np.ndarray:
        return noise.make_key(*self._words(), next(self._sampling_calls))

    def load(self, saved: Mapping[str, np.ndarray]) -> None:
        """Skips chains that another sampler made: the weights are still good."""
        for name, variable in self.variables.items():
            if name in saved and saved[name].shape == tuple(variable.shape):
                variable.assign(saved[name].astype(variable.dtype))


@dataclasses.dataclass
class Mixing:
    """What `MixingWatch` has found."""

    tempering: bool = False
    looked_at: int = 0
    """The step of its last look at the chains."""
    slowed: float = 1.0
    """What the learning rate is multiplied by, after collapses."""


@dataclasses.dataclass
class SearchState:
    """Where `Search` stands. The first four fields describe the current round."""

    kind: str
    """One of "first"; "decay", to try another; "longer"; "rest", to end the budget; "fold", on all rows; "done"."""
    first_epoch: int
    epochs: int
    decay: float
    untried: list[float]
    """Factors by which the best weight decay has yet to be changed."""
    best_decay: float
    starting_score: float
    """That of the model as it came."""
    scores: list[float] = dataclasses.field(default_factory=list)
    """Those of the finished rounds."""
    spent: float = 0.0
    on_all_rows: bool = False
    fold_epochs: int = 0
    """The length of the round on all rows, if not that of the round before it."""


@dataclasses.dataclass
class Progress:
    """What training has found and decided so far. Saved, so that a resumed run acts alike."""

    epoch: int = 0
    mixing: Mixing = dataclasses.field(default_factory=Mixing)
    search: SearchState | None = None
    snapshots: dict[str, list[np.ndarray]] = dataclasses.field(default_factory=dict)
    """Earlier weights to go back to, by name."""

    def arrays(self) -> dict[str, np.ndarray]:
        notes = {f"{name}_{i}": one for name, weights in self.snapshots.items() for i, one in enumerate(weights)}
        notes |= vars(self.mixing) | ({"search": as_array(vars(self.search))} if self.search else {})
        return {"epoch": np.array(self.epoch)} | {f"note_{name}": np.asarray(one) for name, one in notes.items()}

    @classmethod
    def of(cls, saved: Mapping[str, np.ndarray]) -> "Progress":
        """The inverse of `arrays`."""
        notes = {name.removeprefix("note_"): value for name, value in saved.items() if name.startswith("note_")}
        mixing = Mixing(**{name: notes[name].item() for name in vars(Mixing()) if name in notes})
        search = SearchState(**from_array(notes["search"])) if "search" in notes else None
        progress = cls(int(saved["epoch"]), mixing, search)
        for name in (name[:-2] for name in notes if name.endswith("_0")):
            numbered = (notes.get(f"{name}_{i}") for i in range(len(notes)))
            progress.snapshots[name] = [weight for weight in numbered if weight is not None]
        return progress


def as_array(value: Any) -> np.ndarray:
    """Plain values as the bytes of their JSON, since a weights file holds only arrays."""
    return np.frombuffer(json.dumps(value).encode(), "uint8")


def from_array(array: np.ndarray) -> Any:
    return json.loads(array.astype("uint8").tobytes())
