"""What `fit` chooses when the user does not."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dbn.backend import backend

# Adam's usual epsilon would give full-sized steps, and so noise, to the weights of inputs that are hardly ever on.
LAYER_EPSILON = 1e-3
_FEWEST_UPDATES_PER_EPOCH = 100
_SEARCH_BATCH = 100
_BURST_VALUES, _BATCH_VALUES = 2**22, 2**23


def batch_size(num_rows: int, model: Any, searches: bool) -> int:
    """Small data gets small batches, so that an epoch still makes enough updates. A search counts updates."""
    largest = min(model._largest_default_batch, max(8, _BATCH_VALUES // model._row_values()))
    if searches:
        return int(np.clip(num_rows // _FEWEST_UPDATES_PER_EPOCH, _SEARCH_BATCH, largest))
    return int(np.clip(num_rows // _FEWEST_UPDATES_PER_EPOCH, min(8, num_rows), largest))


def update_cost(model: Any, batch_size: int) -> float:
    """About the seconds that one update takes on two cores. It sets budgets, which must not depend on a clock."""
    couplings = [level._coupling for level in model._levels()]
    states = sum(math.prod(one.row_shape) + math.prod(one.code_shape) for one in couplings)
    per_row = 3e-9 * states + 1.3e-11 * sum(one.links for one in couplings)
    return 3e-5 * len(couplings) + per_row * model._trainer.rule.rows_per_update(batch_size)


def steps_per_execution(batch_values: int, resident: bool, callbacks: Sequence[keras.callbacks.Callback]) -> int:
    """As many steps as keep a streamed burst small and a progress bar moving."""
    if any(map(_watches_batches, callbacks)):
        return 1
    values = _BURST_VALUES * (1 if not resident else 16 if backend.on_accelerator() else 4)
    return int(np.clip(values // batch_values, 1, 1000))


def _watches_batches(callback: keras.callbacks.Callback) -> bool:
    if isinstance(callback, keras.callbacks.ProgbarLogger | keras.callbacks.TerminateOnNaN):
        return False
    if "epoch" in (getattr(callback, "save_freq", None), getattr(callback, "update_freq", None)):
        return False
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(keras.callbacks.Callback, hook)
        for hook in ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")
    )
