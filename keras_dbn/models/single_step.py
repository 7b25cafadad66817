"""`train_step` and `test_step`: from whatever they are given to one batch for the `Trainer`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import keras
from keras import ops

from keras_dbn.backend import Tensor, backend
from keras_dbn.core import Network
from keras_dbn.data import Batch, join
from keras_dbn.models.fitting import Fitter
from keras_dbn.models.level import Level
from keras_dbn.training import Logs, current_turn

if TYPE_CHECKING:
    from keras_dbn.models.base import Model


def run(model: "Model", levels: Sequence[Level], data: Any, training: bool) -> Logs:
    """Takes one step for any of three callers: the loop in `fit`, the user's own traced function, or plain code."""
    trainer, turn = model.trainer, current_turn.get()
    step = trainer.train_step if training else trainer.test_step
    if turn and turn.model is model:  # an overridden step may have made a tuple of its own from the batch
        has_gaps, number = turn.batch.observed is not None, turn.batch.number
        return step(turn.network, data if isinstance(data, Batch) else _batch(turn.network, data, has_gaps, number))

    x, y, weight = keras.utils.unpack_x_y_sample_weight(data)
    if backend.is_traced(x):
        # Nothing can look at the values, so the model must have met its data already.
        def traced_step(network: Network) -> Logs:
            return step(network, _batch(network, data, network.schema is not None, origin=network.levels[0].origin()))

        return backend.in_users_program(traced_step, lambda: trainer.runner().network)

    rows = Fitter(model, levels).batch(training, x, y, weight)
    network, chunk = trainer.runner().network, join(list(rows.chunks()))
    return backend.eagerly(lambda: step(network, _batch(network, tuple(chunk), rows.has_gaps)))


def _batch(network: Network, data: Any, has_gaps: bool, number: Tensor = 0, origin: Tensor = None) -> Batch:
    def flat(given: Tensor) -> Tensor:
        rows = ops.reshape(ops.cast(given, network.dtype), (-1, network.width))
        return rows if origin is None else rows - origin

    x, y, weight = keras.utils.unpack_x_y_sample_weight(data)
    x, is_target = flat(x), y is not None and tuple(y.shape[1:]) in (network.levels[0].row_shape, (network.width,))
    weight = ops.ones_like(x[:, 0]) if weight is None else ops.cast(weight, network.dtype)
    return Batch(x, flat(y) if is_target else None, weight, ops.logical_not(ops.isnan(x)) if has_gaps else None, number)
