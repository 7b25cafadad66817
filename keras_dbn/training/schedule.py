"""How long a `fit` runs, on which rows, and at what share of the learning rate."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Literal

import numpy as np

from keras_dbn.training.feed import Burst, Feed
from keras_dbn.training.trainable import Logs
from keras_dbn.training.trainer import Trainer


@dataclasses.dataclass(frozen=True)
class Budget:
    """The limits of `epochs="auto"`, which `planning` sets."""

    seconds: float
    """By `search.update_cost`, not by a clock."""
    held_out: int
    """Training rows to judge by instead. With 0, the validation data or else the training rows themselves judge."""
    folds_in: bool
    """Whether a last round also trains on the held-out rows."""
    score: Literal["likelihood", "masked prediction", "reconstruction_error", "loss"]
    least_gain: tuple[float, float]
    """The rise in the score that is worth a longer round: an amount, plus a share of the score."""
    first_epochs: int
    longest_round: int
    tunes_decay: bool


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

    def look(self) -> None:
        """Called after each epoch, and about every 1000 updates."""

    def finish(self) -> None:
        """Called at the end, unless a search has chosen the weights already."""


class Schedule:
    """A whole number of epochs, over which the rate falls once."""

    def __init__(self, trainer: Trainer, length: Length, feed: Feed, shuffle: bool) -> None:
        self.trainer, self.length, self.feed, self._shuffle = trainer, length, feed, shuffle

    def begin(self, epoch: int) -> bool:
        """Prepares this epoch, or returns False if there is none."""
        return epoch < self.length.epochs

    def bursts(self, epoch: int) -> Iterable[Burst]:
        state, steps = self.trainer.state, self.length.steps
        if self.length.whole_passes:
            return self.feed.one_pass(state.shuffler(state.step_count()) if self._shuffle else None)
        shuffler = functools.partial(state.shuffler, (state.step_count() - epoch * steps) % 2**32)
        return self.feed.take(epoch * steps, steps, shuffler if self._shuffle else lambda _: None)

    def lr_scale(self, epochs: np.ndarray) -> np.ndarray:
        """The share of the peak rate after each of these numbers of epochs, which need not be whole."""
        scale = self.trainer.model.optimizer.lr_scale_at(epochs / self.length.epochs)
        # The shares of far-apart modes follow the noise of the last updates, so those are made smaller still.
        return scale * np.minimum(1, 5 * scale) if self.trainer.progress.mixing.tempering else scale

    def end(self, epoch: int, logs: Logs) -> None:
        """Called before the callbacks hear that the epoch is over, so that a backup holds what it does."""

    def finish(self, watch: Watch) -> None:
        """Called once, also if a callback has stopped the training."""
        watch.finish()
