"""The weights of one layer, run upwards or downwards."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dbn import backend, parts
from keras_dbn import units as unit_types
from keras_dbn.backend import Tensor
from keras_dbn.inputs import checks
from keras_dbn.inputs.rows import Survey
from keras_dbn.units import Units

# A column that the hidden units explain perfectly would otherwise drive its variance to zero.
_SMALLEST_LOG_STD = math.log(0.05)
_WEIGHT_OPTIONS = {
    "kernel_initializer": keras.initializers,
    "bias_initializer": keras.initializers,
    "kernel_regularizer": keras.regularizers,
    "bias_regularizer": keras.regularizers,
    "kernel_constraint": keras.constraints,
    "bias_constraint": keras.constraints,
}


class _AboveFloor(keras.constraints.Constraint):
    def __call__(self, log_std: Tensor) -> Tensor:
        return ops.maximum(log_std, _SMALLEST_LOG_STD)


class TiedWeights(keras.Layer):
    """`kernel`, of shape (visible, hidden), with `visible_bias` and `hidden_bias`.

    Real-valued input x reaches them as

        v = (x - visible_offset) / (visible_scale * exp(visible_log_std)).

    The first `fit` takes offset and scale from the data. Only an RBM learns `visible_log_std`.
    """

    def __init__(self, units: int, visible: Any, hidden: Any, **kwargs: Any) -> None:
        options = {name: kwargs.pop(name, None) for name in _WEIGHT_OPTIONS}
        super().__init__(**kwargs)
        for name, value in options.items():
            setattr(self, name, None if value is None else _WEIGHT_OPTIONS[name].get(value))
        self.units = parts.check_count("units", units)
        self._awaits_data = visible == "auto"
        self.visible = unit_types.get("gaussian" if self._awaits_data else visible, "visible")
        self.hidden = unit_types.get(hidden, "hidden")
        self.hidden.check_width(self.units)
        if not self.visible.has_energy:
            raise ValueError(f'{self.visible} units can only be hidden. Use `visible="gaussian"` for real values.')

    def _add_weights(
        self, input_shape: tuple[Any, ...], seed: int, stddev: float, scaled: bool, learn_variance: bool = False
    ) -> None:
        if len(input_shape) < 2 or None in input_shape[1:]:
            raise ValueError(f"`{self.name}` needs a batch axis, then axes of known size. Received: {input_shape}")
        width = math.prod(input_shape[1:])
        self.visible.check_width(width)
        self._row_shape = tuple(map(int, input_shape[1:]))

        def small_normal(shape: tuple[int, int], dtype: str) -> Tensor:
            return ops.convert_to_tensor(np.random.default_rng(seed).normal(0, stddev, shape), dtype)

        self.kernel = self._add_kernel("kernel", (width, self.units), self.kernel_initializer or small_normal)
        self.visible_bias, self.hidden_bias = (
            self._add(name, (size,), self.bias_initializer or "zeros", self.bias_regularizer, self.bias_constraint)
            for name, size in [("visible_bias", width), ("hidden_bias", self.units)]
        )
        self._scaled, self._learns_variance = scaled, scaled and learn_variance
        if scaled:
            self.visible_log_std = self._add("visible_log_std", (width,), "zeros", None, _AboveFloor(), learn_variance)
            self.visible_offset = self._add("visible_offset", (width,), "zeros", trainable=False)
            self.visible_scale = self._add("visible_scale", (width,), "ones", trainable=False)

    def _add(
        self,
        name: str,
        shape: tuple[int, ...],
        initializer: Any,
        regularizer: Any = None,
        constraint: Any = None,
        trainable: bool = True,
    ) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=initializer,
            regularizer=regularizer,
            constraint=constraint,
            trainable=trainable,
            autocast=False,
        )

    def _add_kernel(self, name: str, shape: tuple[int, int], initializer: Any) -> keras.Variable:
        return self._add(name, shape, initializer, self.kernel_regularizer, self.kernel_constraint)

    @property
    def row_shape(self) -> tuple[int, ...]:
        """The shape of one input row."""
        return tuple(self._row_shape)

    @property
    def is_standardized(self) -> bool:
        """Whether input is shifted and scaled on its way in."""
        return self.visible.bounds is None

    def learned_weights(self) -> list[keras.Variable]:
        """@private"""
        variance = [self.visible_log_std] if self._learns_variance else []
        return [self.kernel, self.visible_bias, self.hidden_bias, *variance]

    # The two directions, on flat rows.

    def input_scale(self) -> Tensor:
        """How much of x one unit of v is. @private"""
        return self.visible_scale * ops.exp(self.visible_log_std)

    def standardize(self, x: Tensor) -> Tensor:
        """@private"""
        return (x - self.visible_offset.value) / self.input_scale() if self.is_standardized else x

    def restore(self, v: Tensor) -> Tensor:
        """The inverse of `standardize`. @private"""
        return v * self.input_scale() + self.visible_offset.value if self.is_standardized else v

    def hidden_field(self, v: Tensor) -> Tensor:
        """@private"""
        return backend.product(v, self.kernel.value, self.compute_dtype) + self.hidden_bias.value

    def visible_field(self, h: Tensor) -> Tensor:
        """@private"""
        return backend.product(h, self.down_kernel().value, self.compute_dtype, True) + self.visible_bias.value

    def down_kernel(self) -> keras.Variable:
        """@private"""
        return self.kernel

    def up(self, x: Tensor) -> Tensor:
        """Hidden means. @private"""
        return self.hidden.mean(self.hidden_field(self.standardize(x)))

    def down(self, h: Tensor) -> Tensor:
        """@private"""
        return self.visible_mean(self.visible_field(h))

    def visible_mean(self, field: Tensor) -> Tensor:
        """In the data's units. @private"""
        return self.restore(self.visible.mean(field))

    def visible_losses(self, field: Tensor, target: Tensor) -> Tensor:
        """For each feature. Squared error is in units of the data's spread. @private"""
        losses = self.visible.loss(self.standardize(target), field)
        return losses * ops.exp(2 * self.visible_log_std) if self.is_standardized else losses

    # Starting values from the data.

    def _is_new(self) -> bool:
        """Whether neither training nor the user has set anything that the data would."""
        if not self.built:
            return True
        offset = [self.visible_offset] if self._scaled else []
        bias = [self.visible_bias] if self.bias_initializer is None else []
        return not any(backend.to_numpy(weight).any() for weight in offset + bias)

    def units_for(self, survey: Survey) -> Units:
        """@private"""
        if self._awaits_data and self._is_new():
            return checks.units_for_range(survey.low, survey.high)
        return self.visible

    def adapt_to(self, survey: Survey) -> None:
        """Chooses visible units, standardises real values and starts the bias at the base rates. @private"""
        self.visible, self._awaits_data = self.units_for(survey), False
        if not self._is_new() or not self.trainable:
            return
        if self.is_standardized:
            constant = survey.spread <= 1e-9 * np.abs(survey.mean)
            self.visible_offset.assign(survey.mean)
            typical = 1 if constant.all() else np.median(survey.spread[~constant])
            self.visible_scale.assign(np.where(constant, typical, survey.spread))
        elif self.bias_initializer is None and self.visible_bias.trainable:
            self.visible_bias.assign(self.visible.field_for(ops.convert_to_tensor(survey.mean, self.variable_dtype)))

    # Saving. Weights are stored by name, so a file does not depend on the order they were made in.

    def _weights_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {name: serialize(getattr(self, name)) for name in _WEIGHT_OPTIONS} | {
            "units": self.units,
            "visible": "auto" if self._awaits_data else serialize(self.visible),
            "hidden": serialize(self.hidden),
        }

    def _save_weights_to(self, store: Any) -> None:
        for weight in self.weights:
            store[weight.name] = backend.to_numpy(weight)
        if self.built:
            store["real_valued"] = -1 if self._awaits_data else int(self.is_standardized)

    def _load_weights_from(self, store: Any) -> None:
        if self._awaits_data and self.built and (real_valued := int(np.asarray(store["real_valued"]))) >= 0:
            self.visible, self._awaits_data = unit_types.get("gaussian" if real_valued else "bernoulli"), False
        for weight in self.weights:
            weight.assign(np.asarray(store[weight.name]))
