"""How long a `fit` runs, on which rows, and at what share of the learning rate."""

import functools
import math
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_dbn.data.rows import Rows
from keras_dbn.data.survey import Survey
from keras_dbn.training import defaults
from keras_dbn.training.feed import Burst, Feed, feed_for

_UPDATES_PER_EPOCH = 250
_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_ROWS = 0.1, 2000, 20
# In seconds of `defaults.update_cost`. Large jobs get enough for their passes instead.
_BUDGET = 25.0
_PASSES, _MOST_UPDATES_FOR_PASSES, _MOST_UPDATES = 50, 13_000, 200_000
_LONGEST_ROUND_PASSES, _LONGEST_ROUND_UPDATES = 600, 12_000
_STRONGEST_DECAY = 5.0


class Fixed:
    """A whole number of epochs, over which the rate falls once."""

    def __init__(self, model: Any, feed: Feed, epochs: int, steps: int, stepped: bool, shuffle: bool) -> None:
        self._model, self.feed, self.epochs, self.steps = model, feed, epochs, steps
        self._stepped, self._shuffle = stepped, shuffle

    def begin(self, epoch: int) -> bool:
        """Prepares this epoch, or says that there is none."""
        return epoch < self.epochs

    def bursts(self, epoch: int) -> Iterable[Burst]:
        state = self._model._trainer.state
        if not self._stepped:
            return self.feed.one_pass(state.shuffler(state.step_count()) if self._shuffle else None)
        shuffler = functools.partial(state.shuffler, (state.step_count() - epoch * self.steps) % 2**32)
        return self.feed.take(epoch * self.steps, self.steps, shuffler if self._shuffle else lambda _: None)

    def pace(self, epochs: np.ndarray) -> np.ndarray:
        """The share of the peak rate, when training has come this far."""
        pace = self._model.optimizer.pace_at(epochs / self.epochs)
        # The shares of far-apart modes follow the noise of the last updates, so those are made smaller still.
        return pace * np.minimum(1, 5 * pace) if "tempering" in self._model._trainer.notes else pace

    def end(self, epoch: int, logs: dict[str, Any]) -> None:
        """Called before the callbacks hear of it, so that a backup holds what it does."""

    def finish(self) -> None:
        """Called once, also if a callback has stopped the training."""


class _Round(NamedTuple):
    epochs: int
    decay: float
    restarts: bool = False
    """From the weights that `fit` began with, not from the best so far."""
    on_all_rows: bool = False
    repeats: bool = False
    """Whether it is only there to take in the held-out rows."""


class Search(Fixed):
    """`epochs="auto"`: rounds in which the rate rises and falls, each judged on held-out rows.

    Short rounds compare weight decays. Longer and longer ones follow while they gain, and a last one also takes
    in the held-out rows if those are many. The plan depends on the outcomes alone, which are saved with the model.
    """

    def __init__(
        self,
        model: Any,
        rows: Rows,
        validation: Rows | None,
        survey: Survey,
        batch_size: int,
        steps: int | None,
        shuffle: bool,
        callbacks: list[Any],
        verbose: Any,
    ) -> None:
        count, steps, training = survey.num_rows, steps or _UPDATES_PER_EPOCH, rows
        held = min(math.ceil(_HELD_OUT_SHARE * count), _MOST_HELD_OUT)
        self._folds_in = validation is None and count >= _FEWEST_ROWS and held > _HELD_OUT_SHARE * count / 2
        if validation is not None:
            self._held_out = validation.gathered(_MOST_HELD_OUT)
        elif count < _FEWEST_ROWS:
            self._held_out = Rows.from_table(survey.sample, rows.shape, missing=rows.missing)
        else:
            training, self._held_out = rows.hold_out(held, count, survey.sample, model._trainer.state.shuffler())
        self._feeds = functools.cache(
            lambda whole: feed_for(model, rows if whole else training, batch_size, steps, callbacks)
        )
        passes = count / batch_size
        updates = max(min(_PASSES * passes, _MOST_UPDATES_FOR_PASSES), min(2 * passes, _MOST_UPDATES))
        self._budget = max(_BUDGET, updates * defaults.update_cost(model, batch_size))
        most = math.ceil(self._budget / defaults.update_cost(model, batch_size) / steps)
        super().__init__(model, self._feeds(False), 2 * most, steps, True, shuffle)
        self._survey, self._verbose, self._progress = survey, verbose, None
        self._longest_round = math.ceil(max(_LONGEST_ROUND_PASSES * passes, _LONGEST_ROUND_UPDATES) / steps)
        self._may_fall_back = not model._trainer.state.step_count() and model._competes_with_pca(survey)
        self._first_decay = model._trainer.kernel_decay
        self._first_epochs = min(math.ceil(model._first_round_updates / steps), math.ceil(most / 4))
        model._trainer.forget_notes("search")

    def _plan(self) -> Generator[_Round, tuple[bool, float, float], None]:
        """Is sent whether the round gained, the cost so far, and that of an epoch."""
        epochs, decay = self._first_epochs, self._first_decay or 0.0
        _, spent, cost = yield _Round(epochs, decay)
        weights = sum(math.prod(level.kernel.shape) for level in self._model._levels())
        may_overfit = weights > 0.02 * self._survey.num_rows * len(self._survey.mean)
        weakest = self._model.optimizer.kernel_decay if self._first_decay else math.inf
        for factor in (3, 1.7, 1.3) if self._first_decay and may_overfit else ():
            before = decay
            for step in (factor, 1 / factor):
                while weakest <= decay * step <= _STRONGEST_DECAY and spent < 0.4 * self._budget:
                    gained, spent, cost = yield _Round(epochs, decay * step, restarts=True)
                    decay *= step if gained else 1
                    if not gained or factor < 3:
                        break
                if decay != before:
                    break
            if decay < 2 * weakest:
                break
        while (left := min(int((self._budget - spent) / cost), self._longest_round)) >= epochs:
            if left < 6 * epochs:
                # Rows that the model has trained on could not judge it against a simpler one.
                yield _Round(left, decay, on_all_rows=self._folds_in and not self._may_fall_back)
                if not self._may_fall_back:
                    return
                break
            gained, spent, cost = yield _Round(3 * epochs, decay)
            epochs *= 3
            if not gained:
                break
        if self._folds_in:
            yield _Round(epochs, decay, on_all_rows=True, repeats=True)

    def _gains(self, current: _Round, score: float, best: float) -> bool:
        least = self._model._least_gain(score)
        return score > best + (max(least, 0) if current.restarts else least)

    def _replay(self) -> tuple[_Round | None, int]:
        """The current round, and the epoch at which it starts."""
        notes = self._model._trainer.notes
        plan, start, spent, best = self._plan(), int(notes["search_first_epoch"]), 0.0, -math.inf
        current: _Round | None = next(plan)
        for score, cost in notes["search_outcomes"][1:]:
            assert current is not None
            start, spent = start + current.epochs, spent + current.epochs * cost
            gained = self._gains(current, score, best)
            best = max(best, score)
            try:
                current = plan.send((gained, spent, cost))
            except StopIteration:
                current = None
        return current, start

    def begin(self, epoch: int) -> bool:
        trainer = self._model._trainer
        if "search_outcomes" not in trainer.notes:
            # A score and an epoch's cost for each round, after those of the model as it came.
            trainer.notes |= {"search_outcomes": np.array([[self._score(), 0]]), "search_first_epoch": np.array(epoch)}
            trainer.note_weights("search_start")
            trainer.note_weights("search_best")
        current, self._start = self._replay()
        if current is None:
            return False
        self._round, self.feed = current, self._feeds(current.on_all_rows)
        if epoch == self._start:
            trainer.restore_weights("search_start" if current.restarts else "search_best")
            trainer.kernel_decay = current.decay
            is_as_it_came = self._may_fall_back and not trainer.notes["search_outcomes"][:, 0].argmax()
            if current.repeats and (is_as_it_came or self._fall_back()):
                trainer.note_weights("search_best")
                return False
        if self._verbose and self._progress is None:
            rows = ", with the held-out rows" * current.on_all_rows
            print(f"Round {len(trainer.notes['search_outcomes'])}: weight decay {current.decay:.2g}{rows}", flush=True)
            verbose = 1 if self._verbose == "auto" else self._verbose
            self._progress = keras.utils.Progbar(
                current.epochs, verbose=verbose, stateful_metrics=["loss", "held_out"], unit_name="epoch"
            )
        return True

    def pace(self, epochs: np.ndarray) -> np.ndarray:
        # Strong decay leaves small weights, which need small steps.
        share = np.clip(math.sqrt(0.1 / (self._round.decay or 0.1)), 0.3, 1)
        return share * self._model.optimizer.pace_at((epochs - self._start) / self._round.epochs)

    def _score(self) -> float:
        return float(np.nan_to_num(self._model._held_out_score(self._held_out), nan=-math.inf))

    def end(self, epoch: int, logs: dict[str, Any]) -> None:
        trainer, done, shown = self._model._trainer, epoch + 1 - self._start, [("loss", logs["loss"])]
        if done == self._round.epochs:
            outcomes, score = trainer.notes["search_outcomes"], self._score()
            if score > (best := outcomes[:, 0].max()) or self._gains(self._round, score, best):
                trainer.note_weights("search_best")
            cost = self.steps * defaults.update_cost(self._model, self.feed.batch_size)
            trainer.notes["search_outcomes"] = np.vstack([outcomes, [score, cost]])
            shown.append(("held_out", abs(score)))
        if self._progress:
            self._progress.update(done, shown)
            self._progress = None if done == self._round.epochs else self._progress

    def finish(self) -> None:
        trainer = self._model._trainer
        if not self._model.stop_training or self._score() < trainer.notes["search_outcomes"][:, 0].max():
            trainer.restore_weights("search_best")
        trainer.forget_notes("search")
        self._fall_back()

    def _fall_back(self) -> bool:
        return self._may_fall_back and self._model._fall_back(self._survey, self._held_out)
