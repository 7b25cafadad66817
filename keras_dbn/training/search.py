"""`epochs="auto"`: rounds in which the rate rises and falls, each judged on held-out rows.

Short rounds compare weight decays. Longer and longer ones follow while they gain, and a last one also takes in the
held-out rows. Each round follows from the saved `SearchState` alone, so a search resumes exactly.
"""

import functools
import math
from collections.abc import Callable, Sequence

import keras
import numpy as np

from keras_dbn.couplings import Coupling
from keras_dbn.data import Rows, pad
from keras_dbn.rules import Rule
from keras_dbn.sampling import quick_log_likelihood
from keras_dbn.training import epochs
from keras_dbn.training.feed import Feed
from keras_dbn.training.runner import Logs
from keras_dbn.training.schedule import Budget, Schedule
from keras_dbn.training.state import SearchState

_DECAY_FACTORS, _STRONGEST_DECAY = (3, 1 / 3, 1.7, 1 / 1.7, 1.3, 1 / 1.3), 5.0
_MASKED_ROWS, _LEAST_GAIN, _SHOWN = 6000, 0.003, ("loss", "held_out")


def update_cost(couplings: Sequence[Coupling], rule: Rule, batch_size: int) -> float:
    """About the seconds that one update takes on two cores. It sets budgets, which must not depend on a clock."""
    states = sum(math.prod(one.row_shape) + math.prod(one.code_shape) for one in couplings)
    per_row = 3e-9 * states + 1.3e-11 * sum(one.links for one in couplings)
    return 3e-5 * len(couplings) + per_row * rule.rows_per_update(batch_size)


class Search(Schedule):
    """Trains in rounds, and keeps the weights that score best.

    Args:
        plain: The schedule of the rows that train.
        held_out: A table of the rows that judge.
        whole: Makes the feed of all rows, those included.
    """

    def __init__(self, plain: Schedule, budget: Budget, held_out: Rows, whole: Callable[[], Feed]) -> None:
        super().__init__(plain.trainer, plain.length, plain.fit, plain.watch, plain.feed)
        self._budget, self._held_out, self._whole, self._bar = budget, held_out, functools.cache(whole), None
        self.trainer.progress.search = None

    def begin(self, epoch: int) -> bool:
        trainer = self.trainer
        if trainer.progress.search is None:  # and not restored from a backup
            decay = trainer.kernel_decay or 0.0
            untried = list(_DECAY_FACTORS) if decay and self._budget.tunes_decay else []
            first = "first", epoch, self._budget.first_round, decay
            trainer.progress.search = SearchState(*first, untried, decay, self._score())
            trainer.snapshot("search_start")
            trainer.snapshot("search_best")
        state = self._state = trainer.progress.search
        trainer.model.stop_training = state.kind != "done" and epoch >= self.length.epochs
        if state.kind == "done" or trainer.model.stop_training:
            return False
        self.feed = self._whole() if state.on_all_rows else self.feed
        if epoch == state.first_epoch:
            trainer.restore("search_start" if state.kind == "decay" else "search_best")
            trainer.kernel_decay = state.decay
            # Rows that the model has trained on could no longer judge it against a simpler one.
            is_as_it_came = self.watch.may_replace and max(state.scores, default=math.inf) <= state.starting_score
            if state.kind == "fold" and (is_as_it_came or self.watch.replaces(self._held_out)):
                trainer.snapshot("search_best")
                return False
        if self.fit.verbose and self._bar is None:
            rows = ", with the held-out rows" * state.on_all_rows
            print(f"Round {len(state.scores) + 1}: weight decay {state.decay:.2g}{rows}", flush=True)
            verbose = 1 if self.fit.verbose == "auto" else self.fit.verbose
            self._bar = keras.utils.Progbar(state.epochs, verbose=verbose, stateful_metrics=_SHOWN, unit_name="epoch")
        return True

    def lr_scale(self, epochs: np.ndarray) -> np.ndarray:
        state = self._state
        # Strong decay leaves small weights, which need small steps.
        peak = np.clip(math.sqrt(0.1 / (state.decay or 0.1)), 0.3, 1)
        return peak * self.trainer.model.optimizer.lr_scale_at((epochs - state.first_epoch) / state.epochs)

    def end(self, epoch: int, logs: Logs) -> None:
        state, bar, shown = self._state, self._bar, [("loss", logs["loss"])]
        if (done := epoch + 1 - state.first_epoch) == state.epochs:
            score, self._bar = self._score(), None
            shown += [("held_out", abs(score))] * (not state.on_all_rows)
            # Longer training seldom hurts the likelihood, and its estimate is about this noisy.
            least = -0.1 if self._budget.score == "likelihood" else _LEAST_GAIN * abs(score)
            least, best = max(least, 0) if state.kind == "decay" else least, max(state.scores, default=-math.inf)
            if score > max(best, state.starting_score) + min(least, 0):
                self.trainer.snapshot("search_best")
            couplings = [level.coupling for level in self.trainer.model.network.levels]
            cost = self.length.steps * update_cost(couplings, self.trainer.rule, self.feed.batch_size)
            state.scores, state.spent, state.first_epoch = [*state.scores, score], state.spent + done * cost, epoch + 1
            self._next_round(state, score > best + least, cost)
        if bar:
            bar.update(done, shown)

    def _next_round(self, state: SearchState, gained: bool, epoch_cost: float) -> None:
        """Moves the state on from the round that has just ended."""
        budget, is_short = self._budget, state.kind in ("first", "decay")
        left = min(int((budget.seconds - state.spent) / epoch_cost), budget.longest_round)
        decay = is_short and self._next_decay(state, gained)
        goes_on = is_short or (state.kind == "longer" and gained)
        state.decay = decay or state.best_decay
        if decay:
            state.kind = "decay"
        elif goes_on and left >= 6 * state.epochs:
            state.kind, state.epochs = "longer", 3 * state.epochs
        elif goes_on and left >= state.epochs:
            state.kind, state.fold_epochs, state.epochs = "rest", state.epochs, left
            state.on_all_rows = budget.folds_in and not self.watch.may_replace
        else:
            state.kind = "fold" if budget.folds_in and not state.on_all_rows else "done"
            state.epochs, state.on_all_rows = state.fold_epochs or state.epochs, True

    def _next_decay(self, state: SearchState, gained: bool) -> float | None:
        """The next weight decay to try, if any: coarse steps for as long as they gain, then finer ones."""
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
            size = len(rows.table.x) * (copies if name == "masked prediction" else 1)
            logs = epochs.evaluate(self.trainer, rows.like(rows.table.map(lambda array: pad(array, size))))
            score = -logs[name if name in logs else "loss"]
        return float(np.nan_to_num(score, nan=-math.inf))

    def finish(self) -> None:
        trainer, state = self.trainer, self.trainer.progress.search
        if state and (not trainer.model.stop_training or self._score() < max([state.starting_score, *state.scores])):
            trainer.restore("search_best")
        trainer.progress.search, trainer.progress.snapshots, trainer.progress.mixing.slowed = None, {}, 1.0
        self.watch.replaces(self._held_out)
