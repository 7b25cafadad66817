"""`epochs="auto"`: rounds in which the rate rises and falls, each judged on held-out rows.

Short rounds compare weight decays. Longer and longer ones follow while they gain, and a last one also takes in the
held-out rows. Each round follows from the saved `SearchState` alone, so a search resumes exactly.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_dbn.couplings import Coupling
from keras_dbn.data.rows import Rows
from keras_dbn.data.sizes import pad
from keras_dbn.rules.base import Rule
from keras_dbn.sampling.generators import quick_log_likelihood
from keras_dbn.training import epochs
from keras_dbn.training.feed import Feed
from keras_dbn.training.schedule import Budget, Length, Schedule, Watch
from keras_dbn.training.state import SearchState
from keras_dbn.training.trainable import Logs
from keras_dbn.training.trainer import Trainer

_DECAY_FACTORS, _STRONGEST_DECAY = (3, 1 / 3, 1.7, 1 / 1.7, 1.3, 1 / 1.3), 5.0
_MASKED_ROWS = 6000


def update_cost(couplings: Sequence[Coupling], rule: Rule, batch_size: int) -> float:
    """About the seconds that one update takes on two cores. It sets budgets, which must not depend on a clock."""
    states = sum(math.prod(one.row_shape) + math.prod(one.code_shape) for one in couplings)
    per_row = 3e-9 * states + 1.3e-11 * sum(one.links for one in couplings)
    return 3e-5 * len(couplings) + per_row * rule.rows_per_update(batch_size)


class Search(Schedule):
    """Trains in rounds, and keeps the weights that score best.

    Args:
        feed_of: Makes the feed of some rows.
        split: All the rows, those that train, and a table of those that judge.
        fall_back: Given the judging rows, replaces the model by a simpler one that does as well, and says if it has.
    """

    def __init__(
        self,
        trainer: Trainer,
        length: Length,
        feed_of: Callable[[Rows], Feed],
        shuffle: bool,
        split: tuple[Rows, Rows, Rows],
        fall_back: Callable[[Rows], bool] | None,
        verbose: Any,
    ) -> None:
        assert length.budget is not None
        self._budget: Budget = length.budget
        self._feeds = functools.cache(lambda on_all_rows: feed_of(split[0 if on_all_rows else 1]))
        super().__init__(trainer, length, self._feeds(False), shuffle)
        self._held_out, self._fall_back, self._verbose, self._bar = split[2], fall_back, verbose, None
        trainer.progress.search = None

    @property
    def _state(self) -> SearchState:
        assert self.trainer.progress.search is not None
        return self.trainer.progress.search

    def begin(self, epoch: int) -> bool:
        trainer = self.trainer
        if trainer.progress.search is None:  # and not restored from a backup
            decay = trainer.kernel_decay or 0.0
            untried = list(_DECAY_FACTORS) if decay and self._budget.tunes_decay else []
            first = "first", epoch, self._budget.first_epochs, decay
            trainer.progress.search = SearchState(*first, untried, decay, self._score())
            trainer.snapshot("search_start")
            trainer.snapshot("search_best")
        state = self._state
        trainer.model.stop_training = state.kind != "done" and epoch >= self.length.epochs
        if state.kind == "done" or trainer.model.stop_training:
            return False
        self.feed = self._feeds(self._is_on_all_rows())
        if epoch == state.first_epoch:
            trainer.restore("search_start" if state.kind == "decay" else "search_best")
            trainer.kernel_decay = state.decay
            # Rows that the model has trained on could no longer judge it against a simpler one.
            if (
                state.kind == "fold"
                and self._fall_back
                and (max(state.scores) <= state.starting_score or self._fall_back(self._held_out))
            ):
                trainer.snapshot("search_best")
                return False
        if self._verbose and self._bar is None:
            rows = ", with the held-out rows" * self._is_on_all_rows()
            print(f"Round {len(state.scores) + 1}: weight decay {state.decay:.2g}{rows}", flush=True)
            verbose = 1 if self._verbose == "auto" else self._verbose
            self._bar = keras.utils.Progbar(state.epochs, 30, verbose, 0.05, ["loss", "held_out"], "epoch")
        return True

    def _is_on_all_rows(self) -> bool:
        return self._state.kind == "fold" or (
            self._state.kind == "rest" and self._budget.folds_in and not self._fall_back
        )

    def lr_scale(self, epochs: np.ndarray) -> np.ndarray:
        state = self._state
        # Strong decay leaves small weights, which need small steps.
        peak = np.clip(math.sqrt(0.1 / (state.decay or 0.1)), 0.3, 1)
        return peak * self.trainer.model.optimizer.lr_scale_at((epochs - state.first_epoch) / state.epochs)

    def end(self, epoch: int, logs: Logs) -> None:
        state, bar, shown = self._state, self._bar, [("loss", logs["loss"])]
        if (done := epoch + 1 - state.first_epoch) == state.epochs:
            score, self._bar = self._score(), None
            shown += [("held_out", abs(score))] * (not self._is_on_all_rows())
            least = self._budget.least_gain[0] + self._budget.least_gain[1] * abs(score)
            least, best = max(least, 0) if state.kind == "decay" else least, max(state.scores, default=-math.inf)
            if score > max(best, state.starting_score) + min(least, 0):
                self.trainer.snapshot("search_best")
            couplings = [level.coupling for level in self.trainer.model.network.levels]
            cost = self.length.steps * update_cost(couplings, self.trainer.rule, self.feed.batch_size)
            state.scores, state.spent = [*state.scores, score], state.spent + state.epochs * cost
            state.first_epoch = epoch + 1
            state.kind, state.epochs, state.decay = self._next_round(score > best + least, cost)
        if bar:
            bar.update(done, shown)

    def _next_round(self, gained: bool, epoch_cost: float) -> tuple[str, int, float]:
        """The kind, epochs and weight decay of the round after the one that has just ended."""
        state, budget = self._state, self._budget
        if state.kind in ("first", "decay") and (decay := self._next_decay(gained)):
            return "decay", state.epochs, decay
        left = min(int((budget.seconds - state.spent) / epoch_cost), budget.longest_round)
        if (state.kind in ("first", "decay") or (state.kind == "longer" and gained)) and left >= state.epochs:
            if left >= 6 * state.epochs:
                return "longer", 3 * state.epochs, state.best_decay
            state.fold_epochs = state.epochs
            return "rest", left, state.best_decay
        is_over = not budget.folds_in or self._is_on_all_rows()
        return "done" if is_over else "fold", state.fold_epochs or state.epochs, state.best_decay

    def _next_decay(self, gained: bool) -> float | None:
        """The next weight decay to try, if any: coarse steps for as long as they gain, then finer ones."""
        state = self._state
        if state.kind == "decay":
            factor = state.untried[0]
            if gained:
                state.best_decay = state.decay
                state.untried = [one for one in state.untried if not math.isclose(one * factor, 1)]
            if not gained or factor not in _DECAY_FACTORS[:2]:
                state.untried.pop(0)
        while state.untried and state.spent < 0.4 * self._budget.seconds:
            factor, weakest = state.untried[0], self.trainer.model.optimizer.kernel_decay
            if 1 < factor < 3 and state.best_decay < 2 * weakest:  # so weak a decay is not worth refining
                break
            if weakest <= state.best_decay * factor <= _STRONGEST_DECAY:
                return state.best_decay * factor
            state.untried.pop(0)
        return None

    def _score(self) -> float:
        """How good the model is on the held-out rows. Higher is better."""
        rows, name = self._held_out, self._budget.score
        assert rows.table is not None
        if name == "likelihood" and not rows.has_gaps:
            score = quick_log_likelihood(self.trainer.generator(), rows.table.x, rows.table.weight)
        else:
            # Under masked prediction, few rows are judged many times, with other cells hidden.
            copies = int(np.clip(_MASKED_ROWS // len(rows.table.x), 1, max(1, 2**22 // rows.table.x.size)))
            table = rows.table.map(
                lambda array: pad(array, len(array) * (copies if name == "masked prediction" else 1))
            )
            logs = epochs.evaluate(self.trainer, Rows.from_table(table, rows.shape, has_gaps=rows.has_gaps))
            score = -logs.get(name, logs["loss"])
        return float(np.nan_to_num(score, nan=-math.inf))

    def finish(self, watch: Watch) -> None:
        trainer = self.trainer
        state = trainer.progress.search
        if state and (not trainer.model.stop_training or self._score() < max([state.starting_score, *state.scores])):
            trainer.restore("search_best")
        trainer.progress.search, trainer.progress.snapshots, trainer.progress.mixing.slowed = None, {}, 1.0
        if self._fall_back:
            self._fall_back(self._held_out)
