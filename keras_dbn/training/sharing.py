"""Lets alike small models, as a parameter search makes, train without each compiling for itself.

Compiling takes longer than a small job. When a second model with the same description turns up, a stand-in is made
from its config and compiled. That model and later ones lend it their values for each burst.
"""

import functools
import math
import threading
from collections.abc import Hashable
from typing import Any

import keras

from keras_dbn.backend import Variables, backend
from keras_dbn.training.optimizer import DecayingAdam
from keras_dbn.training.runner import Logs, Runner

# A stand-in doubles the memory, and a large model hardly notices compiling.
_MOST_WEIGHTS = 2**20
_MOST_DESCRIPTIONS = 32
OPTIMIZERS = (DecayingAdam, keras.optimizers.Adam, keras.optimizers.SGD)


class _Desk:
    """Where models of one description meet."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.visitors = 0
        self.stand_in: Any = None


@functools.lru_cache(_MOST_DESCRIPTIONS)
def _desk(description: Hashable) -> _Desk:
    return _Desk()


def forget() -> None:
    """Makes the next model compile, as the first of its kind in a process does."""
    _desk.cache_clear()


class Borrower:
    """Has the `run` of a `Runner`."""

    def __init__(self, desk: _Desk, variables: Variables) -> None:
        self._desk, self._runner, self.variables = desk, desk.stand_in._trainer.runner(shared=False), variables

    def run(self, *args: Any) -> Logs:
        with self._desk.lock:
            backend.assign(self._runner.variables, [variable.value for variable in self.variables])
            logs = self._runner.run(*args)
            backend.assign(self.variables, [variable.value for variable in self._runner.variables])
        return logs


def _is_its_config(model: Any) -> bool:
    """Whether a model made from the config would surely take the same steps: no user's code, nothing unsaved."""
    trainer, optimizer, levels = model._trainer, model.optimizer, model._levels()
    classes = [model, *levels, *(side for level in levels for side in (level.visible, level.hidden))]
    classes += filter(None, [model.corruption, getattr(model, "sampler", None)])
    return (
        all(type(one).__module__.startswith("keras_dbn.") for one in classes)
        and not {"train_step", "test_step", "update_step"} & {*vars(model), *vars(optimizer)}
        and not any(level.kernel_initializer or level.bias_initializer for level in levels)
        and not any(level.kernel_constraint or level.bias_constraint for level in levels)
        and not any([*trainer.rule.activity_regularizers, *(weight.regularizer for weight in model.weights)])
        and all(weight.trainable for weight in trainer.learned_weights())
        and not (trainer.options["loss"] or len(model.metrics) > len(trainer.measures))
        and type(optimizer) in OPTIMIZERS
        and optimizer is trainer.built_optimizer
        and not optimizer.weight_decay  # its config leaves out which weights are spared
        and isinstance(optimizer.learning_rate, keras.Variable)
    )


def runner_for(model: Any, description: Hashable, variables: Variables) -> Runner | Borrower:
    is_small = sum(math.prod(weight.shape) for weight in model.weights) <= _MOST_WEIGHTS
    is_alone = model._replicas.count == 1 and not model._replicas.run_apart
    if not (is_small and is_alone and model.jit_compile and _is_its_config(model)):
        return Runner(model, variables)
    desk = _desk((description, tuple((tuple(variable.shape), variable.dtype) for variable in variables)))
    with desk.lock:
        desk.visitors += 1
        if desk.visitors == 1:
            return Runner(model, variables)
        if desk.stand_in is None:
            stand_in = type(model).from_config(model.get_config())
            stand_in.build((None, *model.row_shape))
            stand_in.compile_from_config(model.get_compile_config())
            stand_in.jit_compile, desk.stand_in = True, stand_in
            stand_in.set_weights(model.get_weights())
            stand_in._trainer.notes = dict(model._trainer.notes)
        return Borrower(desk, variables)
