"""What every learning rule provides."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from keras_dbn.backend import Noise, Tensor, backend
from keras_dbn.core import Machine, Network, Stack, Wiring
from keras_dbn.corruption import Corruption, Masking
from keras_dbn.data import Batch, DataStats
from keras_dbn.sampling import Generator
from keras_dbn.units import Bernoulli, Units

State = dict[str, Tensor]


class Measurement(NamedTuple):
    """How well some rows of a batch were rebuilt."""

    target: Tensor
    output: Tensor
    values: dict[str, Tensor]
    """Measures by name, for each row."""


class Step(NamedTuple):
    """What a rule makes of one batch."""

    gradients: Sequence[dict[str, Tensor]]
    """For each level, by the weight's name."""
    means: Sequence[Sequence[Tensor]]
    """Each level's visible and hidden means, to center the update on."""
    measure: Callable[[int | None], Measurement]
    """Given a count, measures that many rows from the start of the batch; given None, all of them."""
    state: Mapping[str, Tensor] = {}
    """The entries that have changed."""
    logs: Mapping[str, Tensor] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rule(abc.ABC):
    """One way to learn: a function of its fields and arguments alone, which changes no variable."""

    centered: bool = True
    corruption: Corruption | None = None
    sparsity: float | None = None
    sparsity_cost: float = 1.0
    activity_regularizers: tuple[Any, ...] = ()
    """For each level's hidden means, and then for the reconstruction."""
    measures: tuple[str, ...] = ()
    """The optional ones that the user has asked for."""
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    """The user's, from flat targets and outputs to a number for each row. None for the one that suits the units."""
    learn_parameters: bool = False
    """Whether the visible units' own parameters, such as a noise level, are learned."""

    takes_targets: ClassVar[bool] = True
    measures_cheaply: ClassVar[bool] = True
    optional_measures: ClassVar[tuple[str, ...]] = ("reconstruction_error",)

    @property
    def training_measures(self) -> tuple[str, ...]:
        """The names in `Step.logs`."""
        return ()

    def check(self, visible: Units, hidden: Units, devices: int) -> None:
        """Raises if the fields do not go together, or do not suit the first level's units."""
        if self.sparsity is not None and hidden != Bernoulli():
            raise ValueError(f"`sparsity` needs Bernoulli hidden units. Received: hidden={hidden}")

    def aims_at_likelihood(self, visible: Units, hidden: Units) -> bool:
        """False if it aims at features or predictions."""
        return False

    def wiring(self, visible: Units, hidden: Units) -> Wiring:
        """How a model that learns by this rule fills gaps and scores anomalies."""
        return Wiring(visible.filling_steps)

    def generator(self, network: Network, state: State, is_trained: bool) -> Generator:
        """How such a model draws rows."""
        raise ValueError(f"`{network.name}` only rebuilds its input, and cannot draw rows.")

    def rows_per_update(self, batch_size: int) -> float:
        """A measure of one update's work: how many rows pass through the stack."""
        return 2 * batch_size

    def init(self, stack: Stack) -> dict[str, np.ndarray]:
        """The state that `step` carries."""
        return {}

    def start(self, stack: Stack, stats: DataStats) -> State:
        """Entries of the state for a model that has not yet trained, from the data."""
        return {}

    @abc.abstractmethod
    def step(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Step:
        """The gradients for one batch, and the next state."""

    @abc.abstractmethod
    def measure(self, stack: Stack, batch: Batch, state: State, noise: Noise) -> Measurement:
        """Without corruption or learning."""

    def _corrupt(self, machine: Machine, batch: Batch, v: Tensor, noise: Noise) -> Tensor:
        if isinstance(self.corruption, Masking):  # whole features, which may have many units each
            return machine.visible.masked(batch.x, v, self.corruption(ops.ones_like(batch.x), noise, None))
        return v if self.corruption is None else self.corruption(v, noise, machine.visible.bounds)

    def _sparsity_penalty(self, machine: Machine, h: Tensor, field: Tensor, weight: Tensor) -> Tensor:
        """A term whose gradient is `_sparsity_gradient`."""
        if self.sparsity is None:
            return 0.0
        gradient = self._sparsity_gradient(machine, ops.stop_gradient(h), weight)
        return ops.sum(weight[:, None] * field * ops.stop_gradient(gradient))

    def _sparsity_gradient(self, machine: Machine, h: Tensor, weight: Tensor) -> Tensor:
        """For each hidden field, the gradient of the cross-entropy between target and activity (Hinton 2010)."""
        activity = machine.coupling.broadcast(machine.coupling.pooled(batch_mean(h, weight)))
        return self.sparsity_cost * (activity - self.sparsity)

    def _activity_penalty(self, activities: Sequence[Tensor], weight: Tensor) -> Tensor:
        """This replica's term of Keras's penalty: the regularizer over the number of rows."""
        pairs = [pair for pair in zip(self.activity_regularizers, activities, strict=False) if pair[0]]
        if not pairs:
            return 0.0
        present = ops.cast(weight > 0, weight.dtype)
        total = sum(regularizer(activity * present[:, None]) for regularizer, activity in pairs)
        return ops.divide_no_nan(total, backend.sum_over_replicas(ops.sum(present)))

    def _logged_penalty(self, activities: Sequence[Tensor], weight: Tensor) -> Tensor:
        """`_activity_penalty` over all replicas."""
        is_due = any(self.activity_regularizers)
        return backend.sum_over_replicas(self._activity_penalty(activities, weight)) if is_due else 0.0


def normalized(weight: Tensor) -> Tensor:
    """Row weights that sum to 1 over the whole batch, on all replicas."""
    return ops.divide_no_nan(weight, backend.sum_over_replicas(ops.sum(weight)))


def batch_mean(values: Tensor, weight: Tensor) -> Tensor:
    """The mean row of `values`, given `normalized` weights."""
    return backend.sum_over_replicas(ops.sum(weight[:, None] * values, axis=0))
