"""One batch: losses, metrics, the optimizer's update, and the state that they advance."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from keras_dbn import backend, noise
from keras_dbn import corruption as corruptions
from keras_dbn.backend import Tensor
from keras_dbn.training import centering
from keras_dbn.training.serving import Servable
from keras_dbn.training.state import TrainingState
from keras_dbn.weights import TiedWeights


@dataclasses.dataclass
class _Log:
    """What `compile` was given. A plain object, so that Keras neither tracks nor saves the metrics."""

    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    loss: Callable[[Tensor, Tensor], Tensor] | None = None
    measures: dict[str, keras.metrics.Mean] = dataclasses.field(default_factory=dict)
    comparisons: list[keras.Metric] = dataclasses.field(default_factory=list)
    built_optimizer: bool = False


@dataclasses.dataclass
class Batch:
    """What the running loop knows of the current batch, besides its data."""

    has_gaps: bool = False
    number: Tensor = 0
    """Counted from the start of the epoch."""


class _RoundTrip(NamedTuple):
    output: Tensor
    loss: Tensor
    code_field: Tensor
    inputs: list[list[Tensor]]
    """What each level took in on the way up and on the way down."""


class Steps(Servable):
    """`train_step` by automatic differentiation of a reconstruction loss, and `test_step`.

    Both take `(x, y, sample_weight)` or just `x`, and update variables in place on every backend.
    """

    optional_measures: ClassVar[tuple[str, ...]] = ("reconstruction_error",)
    """The names that `compile` takes in `metrics`, besides Keras's own."""

    def __init__(self, seed: int | None = None, centered: bool = True, corruption: Any = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = None if seed is None else noise.resolve_seed(seed)
        self.centered, self.corruption = centered, corruptions.get(corruption)
        self._log, self._batch = _Log(), Batch()

    def _learned_weights(self) -> list[keras.Variable]:
        """The weights that training changes unless they are frozen."""
        return [weight for level in self._stack() for weight in level.learned_weights()]

    def _default_measures(self) -> tuple[str, ...]:
        return ("loss",)

    def _training_only_measures(self) -> tuple[str, ...]:
        return ()

    # Metrics.

    def _set_objectives(self, loss: Any, metrics: Any) -> None:
        given = keras.tree.flatten(metrics or [])
        named = [metric for metric in given if metric in self.optional_measures]
        resolved = [keras.metrics.get(metric) for metric in given if metric not in named]
        function = None if loss is None else keras.losses.get(loss)
        self._log = _Log(
            loss=getattr(function, "call", function),  # before any reduction over rows
            measures={name: keras.metrics.Mean(name) for name in dict.fromkeys([*self._default_measures(), *named])},
            comparisons=[
                metric if isinstance(metric, keras.Metric) else keras.metrics.MeanMetricWrapper(metric, metric.__name__)
                for metric in resolved
            ],
        )

    @property
    def metrics(self) -> list[keras.Metric]:
        return [*self._log.measures.values(), *self._log.comparisons] if self.compiled else []

    def logged_metrics(self, training: bool) -> list[keras.Metric]:
        """@private"""
        return [metric for metric in self.metrics if training or metric.name not in self._training_only_measures()]

    def _record(self, target: Tensor, output: Tensor, weight: Tensor, measures: dict[str, Tensor]) -> None:
        """Adds one batch's reconstruction, and `measures` of it, to the metrics."""
        if "reconstruction_error" in self._log.measures:
            measures = measures | {"reconstruction_error": ops.sum(ops.square(target - output), axis=1)}
        self._track(measures | {"loss": measures["loss"] + self._penalty()}, weight)
        for metric in self._log.comparisons:
            metric.update_state(target, output, weight)

    def _track(self, measures: dict[str, Tensor], weight: Tensor) -> None:
        """Each of `measures` is a value for each row, or one for all of them."""
        for name, value in measures.items():
            self._log.measures[name].update_state(ops.broadcast_to(value, weight.shape), weight)

    # Steps.

    def _unpack(self, data: Any) -> tuple[Tensor, Tensor, Tensor]:
        """Flat inputs, flat targets and row weights."""
        x, y, weight = keras.utils.unpack_x_y_sample_weight(data)
        x, y = (
            ops.reshape(ops.cast(part, self.variable_dtype), (-1, math.prod(self.row_shape)))
            for part in (x, x if y is None else y)
        )
        return x, y, ops.ones_like(x[:, 0]) if weight is None else ops.cast(weight, x.dtype)

    @staticmethod
    def _shares(weight: Tensor) -> Tensor:
        """Each row's share of the whole batch, on all replicas."""
        return ops.divide_no_nan(weight, backend.sum_over_replicas(ops.sum(weight)))

    def _penalty(self) -> Tensor:
        regularized = [weight for weight in self.trainable_weights if weight.regularizer]
        return sum((weight.regularizer(weight.value) for weight in regularized), 0.0)

    @staticmethod
    def _batch_mean(values: Tensor, share: Tensor) -> Tensor:
        return backend.sum_over_replicas(ops.sum(share[:, None] * values, axis=0))

    def _corrupt(self, v: Tensor, draws: noise.Noise) -> Tensor:
        return v if self.corruption is None else self.corruption(v, draws, self.input_units.bounds)

    def _activity_penalty(self, field: Tensor, share: Tensor) -> Tensor:
        """A term to descend, but not to log, given the top level's hidden field."""
        return 0.0

    def _round_trip(self, x: Tensor, target: Tensor, training: bool, nudges: Sequence[Tensor] = ()) -> _RoundTrip:
        """`nudges` are added to the fields in the order they are computed."""
        levels, inputs, nudge = self._stack(), [], iter(nudges)
        for level in levels:
            v = level.standardize(x)
            if training and level is levels[0]:
                v = self._corrupt(v, self._state.step_noise())
            inputs.append([v])
            code_field = level.hidden_field(v) + next(nudge, 0)
            x = level.hidden.mean(code_field)
        for level, taken in zip(reversed(levels), reversed(inputs), strict=True):
            taken.append(x)
            field = level.visible_field(x) + next(nudge, 0)
            x = level.visible_mean(field)
        if self._log.loss is None:
            return _RoundTrip(x, ops.sum(levels[0].visible_losses(field, target), axis=1), code_field, inputs)
        return _RoundTrip(x, self._given_loss(self._log.loss, target, x), code_field, inputs)

    def _given_loss(self, function: Callable[[Tensor, Tensor], Tensor], target: Tensor, output: Tensor) -> Tensor:
        loss = function(*(ops.reshape(part, (-1, *self.row_shape)) for part in (target, output)))
        loss = ops.mean(loss, axis=tuple(range(1, len(loss.shape)))) if len(loss.shape) > 1 else loss
        return ops.cast(ops.broadcast_to(loss, target.shape[:1]), target.dtype)

    def _update(self, gradients: dict[int, Tensor], means: Sequence[Sequence[Tensor]]) -> None:
        """Steps the optimizer, given gradients by the weights' `id`, and each level's visible and hidden means."""
        weights = [weight for weight in self._learned_weights() if weight.trainable]
        for weight in weights:
            if weight.regularizer:
                penalty = backend.input_gradient(weight.regularizer, backend.read(weight))
                gradients[id(weight)] = gradients[id(weight)] + penalty / backend.replica_count()
        with centering.centered(self._stack() if self.centered else [], means, gradients):
            self.optimizer.apply([self.optimizer.scale_loss(gradients[id(weight)]) for weight in weights], weights)
        self._state.steps.assign(self._state.steps + 1)

    def train_step(self, data: Any) -> dict[str, Tensor]:
        """One update on one batch. Returns the metrics so far."""
        x, target, weight = self._unpack(data)
        share = self._shares(weight)
        # Differentiating a sum rather than a mean keeps float16 gradients clear of underflow.
        scale = x.shape[0] * (1 if self._log.loss is None else x.shape[1]) if self.compute_dtype == "float16" else 1

        def objective(nudges: list[Tensor]) -> tuple[Tensor, Any]:
            trip = self._round_trip(x, target, True, nudges)
            return (ops.sum(trip.loss * share) + self._activity_penalty(trip.code_field, share)) * scale, trip

        # Differentiating for the fields, not the weights, lets one product cover both uses of a tied kernel.
        levels = self._stack()
        widths = [level.units for level in levels] + [level.kernel.shape[0] for level in reversed(levels)]
        zeros = [ops.zeros((ops.shape(x)[0], width), x.dtype) for width in widths]
        errors, (output, loss, _, inputs) = backend.gradients(objective, zeros)
        gradients: dict[int, Tensor] = {}
        for index, (level, (v, h)) in enumerate(zip(levels, inputs, strict=True)):
            gradients |= _weight_gradients(level, v, errors[index], h, errors[-1 - index])
        self._record(target, output, weight, {"loss": loss})
        self._update(
            {key: gradient / scale for key, gradient in gradients.items()},
            [[self._batch_mean(values, share) for values in level] for level in inputs],
        )
        return self.get_metrics_result()

    def test_step(self, data: Any) -> dict[str, Tensor]:
        """Adds one batch to the metrics, without noise or learning."""
        x, target, weight = self._unpack(data)
        output, loss, *_ = self._round_trip(x, target, training=False)
        self._record(target, output, weight, {"loss": loss})
        return self.get_metrics_result()

    # State.

    def _build_state(self) -> None:
        self._state = TrainingState(self.seed)

    def save_own_variables(self, store: Any) -> None:
        if self.built:
            self._state.save(store)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):
            self.require_built()
            self._state.load(store)

    def get_config(self) -> dict[str, Any]:
        corruption = keras.saving.serialize_keras_object(self.corruption)
        return super().get_config() | {"seed": self.seed, "centered": self.centered, "corruption": corruption}


def _weight_gradients(
    level: TiedWeights, v: Tensor, up_error: Tensor, h: Tensor, down_error: Tensor
) -> dict[int, Tensor]:
    """By the weights' `id`, from what a level took in each way and the gradients of the fields that it gave."""
    gradients = {id(level.hidden_bias): ops.sum(up_error, axis=0), id(level.visible_bias): ops.sum(down_error, axis=0)}
    if level.down_kernel() is level.kernel:
        factors = {id(level.kernel): (ops.concatenate([v, down_error]), ops.concatenate([up_error, h]))}
    else:
        factors = {id(level.kernel): (v, up_error), id(level.down_kernel()): (down_error, h)}
    return gradients | {key: backend.outer_products(*pair, level.compute_dtype) for key, pair in factors.items()}
