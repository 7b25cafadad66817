"""How long a `fit` runs, on which rows, and at what share of the learning rate."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_dbn.data import Rows
from keras_dbn.training.feed import Burst, Feed
from keras_dbn.training.runner import Logs
from keras_dbn.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class FitSettings:
    """The arguments of one `fit`, besides its data."""

    batch_size: int | None
    epochs: int | str
    steps_per_epoch: int | None = None
    initial_epoch: int = 0
    shuffle: bool = True
    verbose: Any = 0
    callbacks: Sequence[Any] = ()
    validation: str | None = None
    """The name of the argument that gave validation rows, if any did."""
    validation_freq: Any = 1
    limits: tuple[int | None, int | None] = (None, None)
    """The most epochs and the most steps in each, from `keras.config`."""


@dataclasses.dataclass(frozen=True)
class Budget:
    """The limits of `epochs="auto"`, which `planning` sets."""

    seconds: float
    """By `search.update_cost`, not by a clock."""
    first_round: int
    longest_round: int
    """Both in epochs."""
    held_out: int
    """How many rows judge and do not train. With 0, the validation data judges, or else the training rows do."""
    folds_in: bool
    """Whether a last round also trains on the held-out rows."""
    tunes_decay: bool
    score: str
    """What the rows judge by: "likelihood", "masked prediction", or the name of a measure."""


@dataclasses.dataclass(frozen=True)
class Length:
    epochs: int
    """With a `budget`, the most that there can be."""
    steps: int
    """Updates in an epoch."""
    whole_passes: bool
    """Whether an epoch is one pass over the rows. If not, each carries on where the last one stopped."""
    budget: Budget | None = None


class Watch:
    """Something that keeps an eye on a `fit`, and may step in. This base does nothing."""

    may_replace = False

    def replaces(self, held_out: Rows) -> bool:
        """Called by a search. Swaps in a simpler model if that does as well on these rows, and says if it has."""
        return False

    def look(self) -> None:
        """Called after each epoch, and about every 1000 updates."""

    def finish(self) -> None:
        """Called at the end, unless a search has chosen the weights already."""


class Schedule:
    """A whole number of epochs, over which the rate falls once."""

    def __init__(self, trainer: Trainer, length: Length, fit: FitSettings, watch: Watch, feed: Feed) -> None:
        self.trainer, self.length, self.fit, self.watch, self.feed = trainer, length, fit, watch, feed

    def begin(self, epoch: int) -> bool:
        """Prepares this epoch, or returns False if there is none."""
        return epoch < self.length.epochs

    def bursts(self, epoch: int) -> Iterable[Burst]:
        state, steps = self.trainer.state, self.length.steps
        if self.length.whole_passes:
            return self.feed.one_pass(state.shuffler(state.step_count()) if self.fit.shuffle else None)
        shuffler = functools.partial(state.shuffler, (state.step_count() - epoch * steps) % 2**32)
        return self.feed.take(epoch * steps, steps, shuffler if self.fit.shuffle else lambda _: None)

    def lr_scale(self, epochs: np.ndarray) -> np.ndarray:
        """The share of the peak rate after each of these numbers of epochs, which need not be whole."""
        scale = self.trainer.model.optimizer.lr_scale_at(epochs / self.length.epochs)
        # The shares of far-apart modes follow the noise of the last updates, so those are made smaller still.
        return scale * np.minimum(1, 5 * scale) if self.trainer.progress.mixing.tempering else scale

    def end(self, epoch: int, logs: Logs) -> None:
        """Called before the callbacks hear that the epoch is over, so that a backup holds what it does."""

    def finish(self) -> None:
        """Called once, also if a callback has stopped the training."""
        self.watch.finish()
